"""Where brokers are."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from cordwood_client.errors import InvalidConfig

DEFAULT_PORT = 9092
_ADDRESS = re.compile(
    r"(?:(?i:plaintext|http)://)?(?:\[(?P<ipv6>[0-9A-Fa-f:.]+)\]|(?P<host>(?:[\w-]{1,63}\.?)*+))"
    r"(?::(?P<port>[0-9]{1,5}))?/?",
    re.ASCII,
)


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def default_bootstrap_servers() -> str:
    return os.environ.get("CORDWOOD_BOOTSTRAP_SERVER", "").strip() or f"localhost:{DEFAULT_PORT}"


def parse_addresses(servers: str | Iterable[str]) -> tuple[Address, ...]:
    """Read `host:port[,host:port...]`, or a list of such."""
    text = servers if isinstance(servers, str) else ",".join(servers)
    parts = [part.strip() for part in text.split(",") if part.strip()] or [""]
    return tuple(dict.fromkeys(map(_parse_address, parts)))


def _parse_address(text: str) -> Address:
    match = _ADDRESS.fullmatch(text)
    if match is None or not match["port"] or not 0 < int(match["port"]) < 65536:
        raise InvalidConfig(f"{text!r} is not a broker address. Write HOST:PORT, as in localhost:9092.")
    return Address(match["ipv6"] or match["host"] or "localhost", int(match["port"]))
