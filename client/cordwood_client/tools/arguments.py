"""The argument parser that every command shares."""

import argparse
import difflib
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn

from cordwood_client.errors import InvalidConfig
from cordwood_client.properties import read_properties
from cordwood_client.tools.pasted import repair
from cordwood_client.transport.addresses import Address, default_bootstrap_servers, parse_addresses
from cordwood_client.units import expand_units, parse_duration_ms, parse_size
from cordwood_client.version import VERSION


def notice(message: str) -> None:
    """Tell the user something on stderr, so that stdout stays as scripts expect it."""
    print(message, file=sys.stderr, flush=True)


class Parser(argparse.ArgumentParser):
    """The parser of `cordwood <command>`. A usage error prints one line and exits 1."""

    def __init__(self, command: str, description: str) -> None:
        super().__init__(prog=f"cordwood {command}".strip(), description=description, allow_abbrev=False)
        self.add_argument("--version", action="version", version=VERSION)

    def add_connection_options(
        self, *, server_aliases: Sequence[str] = (), config_aliases: Sequence[str] = ()
    ) -> None:
        """Add the flags that `bootstrap_servers` and `client_properties` read."""
        where = self.add_mutually_exclusive_group()
        where.add_argument(
            "--bootstrap-server",
            *server_aliases,
            metavar="HOST:PORT",
            help="brokers, separated by commas (default: $CORDWOOD_BOOTSTRAP_SERVER, else localhost:9092)",
        )
        where.add_argument(
            "--zookeeper", metavar="HOST:PORT", help="for old command lines: use the broker on this host"
        )
        self.add_argument("--command-config", *config_aliases, metavar="FILE", help="client properties")

    def add_pairs(self, *flags: str, help: str) -> None:
        """Add a flag that takes `KEY=VALUE` and may be repeated. Its value is a list of pairs."""
        self.add_argument(*flags, type=key_value, action="append", default=[], metavar="KEY=VALUE", help=help)

    def parse(self, argv: Sequence[str]) -> argparse.Namespace:
        options = [option for option in self._option_string_actions if option.startswith("--")]
        repaired = repair(argv, options)
        if repaired != list(argv):
            notice("Note: the command has typographic dashes, quotes or spaces; reading them as plain ones.")
        arguments, unknown = self.parse_known_args(repaired)
        if unknown:
            nearest = difflib.get_close_matches(unknown[0].partition("=")[0], options, n=1)
            hint = f" Did you mean {nearest[0]}?" if nearest else ""
            self.error(f"{unknown[0]!r} is not a recognized option.{hint}")
        return arguments

    def error(self, message: str) -> NoReturn:
        stop = "" if message.endswith((".", "?")) else "."
        self.exit(1, f"{self.prog}: {message}{stop} See '{self.prog} --help'.\n")


def _argument_type(parse: Callable[[str], int]) -> Callable[[str], int]:
    def convert(text: str) -> int:
        try:
            return parse(text)
        except InvalidConfig as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


duration_ms = _argument_type(parse_duration_ms)
size_bytes = _argument_type(parse_size)


def broker_ids(text: str) -> list[int]:
    items = text.replace(",", " ").split()
    if not items or not all(item.isascii() and item.isdecimal() and len(item) < 10 for item in items):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of broker ids, such as 1,2,3")
    return list(dict.fromkeys(map(int, items)))


def key_value(text: str) -> tuple[str, str]:
    """The type of a `KEY=VALUE` argument. The value keeps its blanks, since a separator may be one."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise argparse.ArgumentTypeError(f"{text!r} must be in the format key=value")
    return key.strip(), value


def with_plain_numbers(settings: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Trim the values of settings and expand their units, telling the user each number that results."""
    plain: dict[str, str] = {}
    for key, typed in settings:
        value = expand_units(key, typed.strip())
        if plain.setdefault(key, value) != value:
            raise InvalidConfig(f"{key} is given twice, as {plain[key]} and {value}. Keep one.")
        if value != typed.strip():
            notice(f"Note: {key}={typed.strip()} is {key}={value}.")
    return plain


def bootstrap_servers(arguments: argparse.Namespace) -> str | None:
    """The brokers that the flags name, or None to leave it to the client's properties and default."""
    if (controller := getattr(arguments, "bootstrap_controller", None)) and not arguments.bootstrap_server:
        arguments.bootstrap_server = beside = str(broker_beside(controller))
        notice(f"Note: Cordwood's brokers take these requests; using --bootstrap-server {beside} instead.")
    if arguments.zookeeper is None:
        servers: str | None = arguments.bootstrap_server
        return servers
    broker = broker_beside(arguments.zookeeper)
    notice(f"Note: Cordwood has no ZooKeeper; using --bootstrap-server {broker} instead.")
    arguments.bootstrap_server = str(broker)  # For the commands that a report suggests.
    return str(broker)


def broker_beside(servers: str) -> Address:
    """The broker on the first host of a list of ZooKeeper servers or controllers."""
    first = servers.split(",")[0].split("/")[0]
    host = parse_addresses(first if first.rpartition(":")[2].isdigit() else f"{first}:2181")[0].host
    return Address(host, parse_addresses(default_bootstrap_servers())[0].port)


def client_properties(arguments: argparse.Namespace) -> dict[str, str]:
    """The properties in the `--command-config` file."""
    return {} if arguments.command_config is None else read_properties(arguments.command_config)
