"""`cordwood configs`: describe and alter the settings of topics and brokers."""

import argparse
import contextlib
import re
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from cordwood_client.errors import InvalidConfig, InvalidRequest, UnknownTopicOrPartition
from cordwood_client.model import ConfigEntry
from cordwood_client.properties import read_properties
from cordwood_client.tools import connect
from cordwood_client.tools.arguments import Parser, broker_beside, notice, with_plain_numbers
from cordwood_client.tools.idle import add_idle_flags
from cordwood_client.tools.losses import tell_of_change, tell_of_undo
from cordwood_client.tools.reports import WOULD_LOSE_DATA, print_report
from cordwood_client.tools.runner import run

if TYPE_CHECKING:
    from cordwood_client.blocking import Admin

# Kafka's other entity types, by the flag that names one. Cordwood has no settings for them.
_IDLE_TYPES = {
    "broker-logger": "broker-loggers", "client": "clients", "client-metrics": "client-metrics",
    "group": "groups", "ip": "ips", "user": "users",
}  # fmt: skip
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^\[]*\])")


class Entity(NamedTuple):
    """A topic or a broker. No name means all of them or, with `default`, the defaults for all brokers."""

    type: str
    name: str | None = None
    default: bool = False

    @property
    def broker_id(self) -> int | None:
        return None if self.name is None else int(self.name)

    @property
    def own_source(self) -> str:
        """The source of the settings that were made on this entity itself."""
        if self.type == "topic":
            return "DYNAMIC_TOPIC_CONFIG"
        return "DYNAMIC_DEFAULT_BROKER_CONFIG" if self.default else "DYNAMIC_BROKER_CONFIG"


def main(argv: list[str]) -> int:
    parser = _parser()
    arguments = parser.parse(argv)
    changes = arguments.add_config or arguments.add_config_file or arguments.delete_config
    if arguments.describe == arguments.alter:
        parser.error("Command must include exactly one action: --describe, --alter")
    if arguments.describe and changes:
        parser.error("--add-config, --add-config-file and --delete-config need --alter")
    if arguments.dry_run and not arguments.alter:
        parser.error("--dry-run needs --alter")
    if arguments.json and not arguments.dry_run:
        parser.error("--json needs --dry-run")
    if arguments.alter and not changes:
        parser.error("--alter needs --add-config, --add-config-file or --delete-config")
    if idle := [kind for kind in arguments.entity_type if kind in _IDLE_TYPES.values()]:
        if len(idle) < len(arguments.entity_type) or arguments.topic or arguments.broker:
            parser.error(f"The settings of {idle[0]} cannot be named together with others")
        return run(lambda: _pass_over(idle, arguments))
    entity = _entity(parser, arguments)
    if arguments.alter and entity.name is None and not entity.default:
        parser.error("--alter needs --entity-name, or for brokers --entity-default")
    action = _dry_run if arguments.dry_run else _alter if arguments.alter else _describe
    if arguments.bootstrap_controller and (arguments.bootstrap_server or arguments.zookeeper):
        parser.error("Only one of --bootstrap-server or --bootstrap-controller can be specified")

    def act() -> int | None:
        if arguments.bootstrap_controller:
            arguments.bootstrap_server = broker = str(broker_beside(arguments.bootstrap_controller))
            notice(
                f"Note: Cordwood's brokers take these requests; using --bootstrap-server {broker} instead."
            )
        return action(entity, arguments)

    return run(act)


def _parser() -> Parser:
    parser = Parser("configs", "Describe or alter the settings of topics and brokers.")
    parser.add_connection_options()
    add = parser.add_argument
    add("--describe", action="store_true", help="show the settings that were made on the entity")
    add("--all", action="store_true", help="with --describe: also those that it inherits")
    add("--alter", action="store_true", help="change settings, all or nothing")
    add("--entity-type", action="append", default=[], metavar="topics|brokers")
    add("--entity-name", metavar="NAME", help="a topic's name or a broker's id")
    add("--entity-default", action="store_true", help="the defaults for all brokers")
    which = parser.add_mutually_exclusive_group().add_argument
    which("--topic", metavar="NAME", help="short for --entity-type topics --entity-name NAME")
    which("--broker", metavar="ID", help="short for --entity-type brokers --entity-name ID")
    which("--broker-defaults", action="store_true", help="short for --entity-type brokers --entity-default")
    source = parser.add_mutually_exclusive_group().add_argument
    source("--add-config", action="append", metavar="K=V,K=[A,B]", help="settings to make")
    source("--add-config-file", metavar="FILE", help="a properties file of settings to make")
    add("--delete-config", action="append", metavar="K,K", help="settings to return to their defaults")
    add("--dry-run", action="store_true", help="with --alter: show what would be lost, and exit 3 if any")
    add("--json", action="store_true", help="with --dry-run: print the result as JSON")
    add("--force", action="store_true", help=argparse.SUPPRESS)
    for flag, kind in _IDLE_TYPES.items():
        add(
            f"--{flag}",
            dest="entity_type",
            action="append",
            type=partial(_type_of, kind),
            help=argparse.SUPPRESS,
        )
    for flag in ("client", "ip", "user"):
        add(
            f"--{flag}-defaults",
            dest="entity_type",
            action="append_const",
            const=f"{flag}s",
            help=argparse.SUPPRESS,
        )
    add("--bootstrap-controller", help=argparse.SUPPRESS)
    add_idle_flags(parser, "--zk-tls-config-file=")
    return parser


def _type_of(kind: str, _name: str) -> str:
    return kind


def _pass_over(kinds: list[str], arguments: argparse.Namespace) -> None:
    if arguments.alter:
        config, delete = _edits(arguments)
        if any(key.upper().startswith("SCRAM-") for key in (*config, *delete)):
            raise InvalidConfig("Passwords are in the broker's users file. Change them with: cordwood users")
    notice(f"Note: Cordwood has no settings for {' and '.join(kinds)}, so this command has no effect.")


def _entity(parser: Parser, arguments: argparse.Namespace) -> Entity:
    kind = arguments.entity_type[-1] if arguments.entity_type else ""
    names = (arguments.entity_name, arguments.topic, arguments.broker)
    if sum(name is not None for name in names) + arguments.entity_default + arguments.broker_defaults > 1:
        parser.error(
            "Give only one of --entity-name, --entity-default, --topic, --broker and --broker-defaults"
        )
    if arguments.topic is not None:
        entity = Entity("topic", arguments.topic)
    elif arguments.broker is not None or arguments.broker_defaults:
        entity = Entity("broker", arguments.broker, arguments.broker_defaults)
    elif kind in ("topics", "brokers"):
        entity = Entity(kind[:-1], arguments.entity_name, arguments.entity_default)
    else:
        parser.error("Give --entity-type topics or --entity-type brokers, or else --topic or --broker")
    if kind not in ("", f"{entity.type}s"):
        parser.error(f"--entity-type {kind} cannot be used with --{entity.type}")
    if entity.type == "topic" and entity.default:
        parser.error("Topics take their defaults from the brokers: use --broker-defaults")
    if entity.type == "broker" and entity.name is not None and not entity.name.isdecimal():
        parser.error(f"The entity name for brokers must be a valid integer broker id, found: {entity.name}")
    return entity


def parse_add_config(text: str) -> list[tuple[str, str]]:
    """Read `k=v,k=[a,b]`. The brackets may be left out of `cleanup.policy=compact,delete`."""
    pairs: list[tuple[str, str]] = []
    for part in filter(str.strip, _COMMA_OUTSIDE_BRACKETS.split(text)):
        key, equals, value = (each.strip() for each in part.partition("="))
        if equals and key:
            pairs.append((key, value.removeprefix("[").removesuffix("]")))
        elif pairs and pairs[-1][0].endswith("cleanup.policy") and key in ("compact", "delete"):
            pairs[-1] = (pairs[-1][0], f"{pairs[-1][1]},{key}")
        else:
            raise InvalidConfig(
                'Invalid entity config: all configs to be added must be in the format "key=val". '
                f"{part.strip()!r} is not. Put a value that has commas in brackets: key=[a,b]."
            )
    return pairs


def _edits(arguments: argparse.Namespace) -> tuple[dict[str, str], list[str]]:
    """The settings to make, and those to delete."""
    if arguments.add_config_file is None:
        pairs = parse_add_config(",".join(arguments.add_config or ()))
    else:
        pairs = list(read_properties(arguments.add_config_file).items())
    config = with_plain_numbers(pairs)
    delete = [key.strip() for key in ",".join(arguments.delete_config or ()).split(",") if key.strip()]
    if not config and not delete:
        raise InvalidConfig("No setting is given, so nothing changed. Give at least one key=value.")
    return config, delete


def _rehearse(
    admin: "Admin", entity: Entity, config: dict[str, str], delete: list[str], *, quick: bool
) -> dict[str, Any]:
    if entity.type == "topic" and entity.name is not None:
        return admin.dry_run_topic_config(entity.name, config, delete=delete, quick=quick)
    return admin.dry_run_broker_config(entity.broker_id, config, delete=delete, quick=quick)


def _dry_run(entity: Entity, arguments: argparse.Namespace) -> int:
    config, delete = _edits(arguments)
    with connect.admin(arguments) as admin:
        report = _rehearse(admin, entity, config, delete, quick=False)
    print_report(report, arguments)
    return WOULD_LOSE_DATA if report["records_lost"] else 0


def _alter(entity: Entity, arguments: argparse.Namespace) -> None:
    config, delete = _edits(arguments)
    with connect.admin(arguments) as admin:
        topic, foreseen = entity.name if entity.type == "topic" else None, {}
        with contextlib.suppress(InvalidConfig, InvalidRequest, UnknownTopicOrPartition):  # The change tells.
            foreseen = _rehearse(admin, entity, config, delete, quick=True)
        if topic is not None:
            admin.alter_topic_config(topic, config, delete=delete)
        else:
            admin.alter_broker_config(entity.broker_id, config, delete=delete)
        if tell_of_change(foreseen):
            tell_of_undo(admin, topic, "config", arguments)
    if entity.default:
        print("Completed updating default config for brokers in the cluster.")
    elif arguments.zookeeper is not None:
        kind = "topic" if entity.type == "topic" else "brokers"
        print(f"Completed Updating config for entity: {kind} '{entity.name}'.")
    else:
        print(f"Completed updating config for {entity.type} {entity.name}.")


def _describe(selected: Entity, arguments: argparse.Namespace) -> None:
    with connect.admin(arguments) as admin:
        for entity in _each(admin, selected):
            if entity.type == "topic" and entity.name is not None:
                entries = admin.describe_topic_config(entity.name)
            else:
                entries = admin.describe_broker_config(entity.broker_id)
            if entity.default:
                print("Default configs for brokers in the cluster are:")
            else:
                print(f"{'All' if arguments.all else 'Dynamic'} configs for {entity.type} {entity.name} are:")
            for entry in entries:
                if arguments.all or entry.source == entity.own_source:
                    print(_entry_line(entry))


def _each(admin: "Admin", entity: Entity) -> list[Entity]:
    if entity.name is not None or entity.default:
        return [entity]
    if entity.type == "topic":
        return [Entity("topic", topic.name) for topic in admin.describe_topics()]
    return [*(Entity("broker", str(broker.id)) for broker in admin.brokers()), Entity("broker", default=True)]


def _entry_line(entry: ConfigEntry) -> str:
    def shown(value: str | None) -> str:
        return "null" if value is None else value

    synonyms = ", ".join(f"{each.source}:{each.name}={shown(each.value)}" for each in entry.synonyms)
    sensitive = str(entry.sensitive).lower()
    return f"  {entry.name}={shown(entry.value)} sensitive={sensitive} synonyms={{{synonyms}}}"
