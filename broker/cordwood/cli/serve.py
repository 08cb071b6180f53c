"""`cordwood serve`."""

import argparse
import asyncio
import contextlib
import gc
import logging
import os
import shlex
import signal
from collections.abc import Iterable, Mapping
from pathlib import Path

import uvloop

from cordwood.cli import READY
from cordwood.cli.logs import start_logging
from cordwood.cli.systemd import notify
from cordwood.config import BrokerLayers, Checked, check_static, fallback_settings, resolve_broker
from cordwood.config.kafka_env import KafkaEnvironment, WantedTopic, is_kafkas, read_kafka_environment
from cordwood.controller.topics import NewTopic
from cordwood.listener import run_broker
from cordwood.listener.process import prepare_process
from cordwood.metadata.recovery import PAUSED, RESUME_COMMAND
from cordwood.node.membership import BrokerForgotten
from cordwood.node.rebuilding import Joining
from cordwood.platform import system_environment
from cordwood.platform.tls import reload_certificates
from cordwood.service import Service
from cordwood.service.access import ANONYMOUS, Principal
from cordwood.service.faults import Tally
from cordwood_client.errors import CordwoodError, InvalidConfig, TopicAlreadyExists
from cordwood_client.properties import read_properties, read_text
from cordwood_client.tools.arguments import Parser, broker_ids, notice, with_plain_numbers

logger = logging.getLogger("cordwood")

_MOUNTED_FILE = "/mnt/shared/config/server.properties"
_VOLUMES = (
    "/var/lib/kafka/data",
    "/var/lib/kafka",
    "/bitnami/kafka/data",
    "/bitnami/kafka",
    "/bitnami",
    "/kafka",
)


def main(argv: list[str]) -> int:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    arguments = (parser := _parser()).parse(argv)
    if arguments.without and not arguments.recover:
        parser.error("--without goes with --recover")
    form = arguments.log_format
    try:
        kafkas = read_kafka_environment(os.environ if arguments.kafka_env else {}, read_text)
        settings = _settings(arguments, kafkas.settings)
        config = resolve_broker(BrokerLayers(settings.values))
        start_logging(config.log_level, form := config.log_format)
        for warning in (*kafkas.warnings, *settings.warnings):
            logger.warning("%s", warning)
        prepare_process()
        if not settings.values.get("cordwood.etcd"):
            # A third of aiohttp's import goes to the system's certificates, and a lone broker calls nobody.
            os.environ["SSL_CERT_FILE"] = os.devnull
        uvloop.run(_serve(settings, arguments, kafkas))
    except CordwoodError as error:
        failure = str(error)
    except OSError as error:
        failure = f"{error.filename or 'The data directory'}: {error.strerror or error}. Check the disk."
    else:
        return 0
    if form == "json":
        start_logging("error", form)
        logger.error("%s", failure)
    else:
        notice(f"Error: {failure}")
    return 1


def _parser() -> Parser:
    parser = Parser(
        "serve", "Start a broker. Settings come from the file, CORDWOOD_* variables and the flags."
    )
    parser.add_argument(
        "file", nargs="?", metavar="server.properties", help="broker settings, with Kafka's names"
    )
    parser.add_argument("--data-dir", metavar="DIR", help="where the data is kept (default: ./cordwood-data)")
    parser.add_argument(
        "--listen", metavar="HOST:PORT", help="default: 127.0.0.1:9092; port 0 picks a free one"
    )
    parser.add_pairs("--override", help="a broker setting; may be repeated")
    parser.add_argument("--node-id", metavar="N", help="this broker's id (default: 1)")
    parser.add_argument(
        "--etcd", metavar="URL[,URL...]", help="join the cluster whose metadata is in this etcd"
    )
    once = parser.add_mutually_exclusive_group().add_argument
    once("--adopt", action="store_true", help="make this lone broker the first member of a new cluster")
    once("--recover", action="store_true", help="rebuild a lost or outdated etcd from the brokers' copies")
    parser.add_argument(
        "--without", type=broker_ids, default=[], metavar="N[,N...]", help="recover without these brokers"
    )
    parser.add_argument(
        "--log-level", type=str.lower, metavar="LEVEL", help="debug, info (default), warning or error"
    )
    parser.add_argument("--log-format", type=str.lower, metavar="FORMAT", help="text (default) or json")
    parser.add_argument(
        "--simulated-clock", action="store_true", help="allow the broker's clock to be advanced"
    )
    parser.add_argument("--allow-faults", action="store_true", help="for tests: let clients make it fail")
    parser.add_argument("--kafka-env", action="store_true", help="also read the variables of Kafka's images")
    return parser


def _settings(arguments: argparse.Namespace, kafkas: Mapping[str, str]) -> Checked:
    if arguments.listen and ("://" in arguments.listen or ":" not in arguments.listen):
        raise InvalidConfig(f"--listen takes HOST:PORT, as in 127.0.0.1:9092, not {arguments.listen!r}.")
    flags = {
        "log.dirs": arguments.data_dir,
        "listeners": arguments.listen and f"PLAINTEXT://{arguments.listen}",
        "node.id": arguments.node_id,
        "cordwood.etcd": arguments.etcd,
        "cordwood.log.level": arguments.log_level,
        "cordwood.log.format": arguments.log_format,
    }
    given = [*arguments.override, *((key, value) for key, value in flags.items() if value is not None)]
    path = arguments.file or (arguments.kafka_env and os.path.exists(_MOUNTED_FILE) and _MOUNTED_FILE)
    file = read_properties(path) if path else {}
    if kafkas:  # As in Kafka's images, the variables beat the file.
        file = _in_mounted_volume(file | dict(kafkas))
    if arguments.listen:
        # The file's advertised addresses go with the file's listeners.
        file = {key: value for key, value in file.items() if not key.startswith("advertised.")}
    variables = {
        name: text for name, text in os.environ.items() if not (arguments.kafka_env and is_kafkas(name))
    }
    settings = check_static(file, variables, with_plain_numbers(given))
    fallback, chosen = fallback_settings(os.environ).get("log.dirs"), settings.values.get("log.dirs")
    if fallback and chosen and chosen in (file.get(name, "").strip() for name in ("log.dirs", "log.dir")):
        warnings = _check_directory_of_file(Path(chosen), Path(fallback), insisted=bool(arguments.data_dir))
        return Checked(settings.values, (*warnings, *settings.warnings))
    return settings


def _in_mounted_volume(settings: dict[str, str]) -> dict[str, str]:
    """A service that mounts a volume where its old image kept the data expects to find the data there."""
    if not settings.keys() & {"log.dirs", "log.dir"} and (
        volume := next(filter(os.path.ismount, _VOLUMES), None)
    ):
        return {**settings, "log.dirs": f"{volume}/cordwood"}
    return settings


def _check_directory_of_file(chosen: Path, fallback: Path, *, insisted: bool) -> list[str]:
    """The fallback is an image's volume, and a file from elsewhere often names some other directory."""
    if insisted or chosen == fallback:
        return []
    if (fallback / "meta.properties").exists() and not (chosen / "meta.properties").exists():
        keep, leave = (f"--data-dir {shlex.quote(str(each))}" for each in (fallback, chosen))
        raise InvalidConfig(
            f"The file sets log.dirs to {chosen}, but this broker's data is in {fallback}. "
            f"Go on with {keep}, or start empty with {leave}."
        )
    if chosen.is_relative_to(fallback):
        return []
    return [f"The file puts the data in {chosen}, not in {fallback}. Make sure that it is kept."]


async def _create_topics(topics: Iterable[WantedTopic], service: Service) -> None:
    operator = Principal(ANONYMOUS.account, client_id="KAFKA_CREATE_TOPICS")
    for name, partitions, factor, policy in topics:
        try:
            config = {"cleanup.policy": policy} if policy else {}
            await service.topics.create(operator, NewTopic(name, partitions, factor, config=config))
        except TopicAlreadyExists:
            pass
        except CordwoodError as error:
            logger.error("KAFKA_CREATE_TOPICS cannot create %r: %s", name, error)


def _reload() -> None:
    try:
        logger.info("Reloaded the certificates of %d TLS context(s)", reload_certificates())
    except InvalidConfig as error:
        logger.error("%s The certificates from before stay in use.", error)


async def _serve(settings: Checked, arguments: argparse.Namespace, kafkas: KafkaEnvironment) -> None:
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None
    signals = (signal.SIGINT, signal.SIGTERM)

    def interrupt() -> None:
        for number in signals:
            loop.add_signal_handler(number, logger.info, "Still stopping")
        notify("STOPPING=1")
        task.cancel()

    for number in signals:
        loop.add_signal_handler(number, interrupt)
    loop.add_signal_handler(signal.SIGHUP, _reload)
    with contextlib.suppress(asyncio.CancelledError):
        async with run_broker(
            settings.values,
            system_environment(allow_faults=arguments.allow_faults),
            simulated_clock=arguments.simulated_clock,
            faults=Tally() if arguments.allow_faults else None,
            passwords=kafkas.passwords,
            joining=Joining(arguments.adopt, arguments.recover, arguments.without),
            prepare=lambda _, service: _create_topics(kafkas.topics, service),
        ) as broker:
            node = broker.node
            logger.info(
                "Broker %d keeps its data in %s, in %s mode",
                node.node_id,
                node.path,
                node.metadata.broker_config.mode,
            )
            if arguments.allow_faults:
                logger.warning(
                    "Faults are allowed: any admin can make this broker fail. Use it only for tests"
                )
            if node.metadata.layers.cluster.get(PAUSED) == "true":
                logger.warning(
                    "Removal is paused, as it is after a recovery. Check the topics and their "
                    "settings, and then "
                    "resume it with: %s --bootstrap-server %s",
                    *(
                        RESUME_COMMAND,
                        node.metadata.address(node.node_id, node.static_config.listeners[0].name),
                    ),
                )
            gc.freeze()  # Walking thousands of open logs would make each full collection a pause.
            print(f"{READY}{broker.addresses[0]}", flush=True)
            notify("READY=1", f"STATUS=Serving on {broker.addresses[0]}")
            if not isinstance(reason := await node.halted, BrokerForgotten):
                raise reason
            logger.warning("%s", reason)
    logger.info("Stopped")
