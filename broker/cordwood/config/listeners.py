"""The addresses on which a broker listens, and those that it gives to clients."""

import re
from dataclasses import dataclass, replace

from cordwood.config.layers import BrokerLayers
from cordwood.config.table import BROKER
from cordwood.config.values import invalid
from cordwood_client.errors import InvalidConfig

_PROTOCOL_MAP = "listener.security.protocol.map"
_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_ENDPOINT = re.compile(r"([\w-]+)://(?:\[([0-9A-Za-z:.%]+)\]|([0-9A-Za-z._-]*)):([0-9]{1,5})", re.ASCII)


@dataclass(frozen=True, slots=True)
class Endpoint:
    name: str
    """In capitals, since Kafka ignores the case of listener names."""
    host: str
    """Empty for every interface. An IPv6 address has no brackets."""
    port: int
    protocol: str = "PLAINTEXT"

    @property
    def uses_tls(self) -> bool:
        return self.protocol.endswith("SSL")

    @property
    def needs_sign_in(self) -> bool:
        return self.protocol.startswith("SASL_")


def endpoints(key: str, layers: BrokerLayers) -> tuple[Endpoint, ...]:
    """The entries of `listeners` or `advertised.listeners`, without those of Kafka's controller."""
    controllers = {name.upper() for name in _items("controller.listener.names", layers)}
    parsed = (_parse(key, text) for text in _items(key, layers))
    protocols = _protocols(layers)
    return tuple(
        replace(each, protocol=protocols.get(each.name, ""))
        for each in parsed
        if each.name not in controllers
    )


def inter_broker_listener_name(layers: BrokerLayers) -> str | None:
    return str(layers.value("inter.broker.listener.name") or "").upper() or None


def check_listeners(layers: BrokerLayers) -> None:
    listeners = endpoints("listeners", layers)
    advertised = endpoints("advertised.listeners", layers)
    if not listeners:
        raise InvalidConfig(
            "listeners has no entry for clients. Add one, such as PLAINTEXT://127.0.0.1:9092."
        )
    for key, entries in (("listeners", listeners), ("advertised.listeners", advertised)):
        if len({entry.name for entry in entries}) < len(entries):
            raise InvalidConfig(f"{key} uses a listener name twice. Give each entry its own name.")
    fixed = [(entry.host, entry.port) for entry in listeners if entry.port != 0]
    if len(set(fixed)) < len(fixed):
        raise InvalidConfig("listeners uses an address twice. Give each entry its own port.")
    _check_protocols(listeners)

    names = [entry.name for entry in listeners]
    for key, name in (
        *(("advertised.listeners", entry.name) for entry in advertised),
        ("inter.broker.listener.name", inter_broker_listener_name(layers)),
    ):
        if name is not None and name not in names:
            raise invalid(key, name, "No such listener", f"Use a name from listeners: {', '.join(names)}.")
    for entry in advertised:
        if entry.host in ("0.0.0.0", "::"):
            why = "Clients cannot connect to this address"
            raise invalid("advertised.listeners", entry.host, why, "Give a host name that they can reach.")


def _protocols(layers: BrokerLayers) -> dict[str, str]:
    protocols = {}
    for pair in f"{BROKER[_PROTOCOL_MAP].default},{layers.value(_PROTOCOL_MAP)}".upper().split(","):
        name, colon, protocol = (part.strip() for part in pair.partition(":"))
        if name and not colon:
            raise invalid(_PROTOCOL_MAP, pair, "Expected NAME:PROTOCOL")
        protocols[name] = protocol
    return protocols


def _check_protocols(listeners: tuple[Endpoint, ...]) -> None:
    for listener in listeners:
        if not listener.protocol:
            raise InvalidConfig(
                f"No security protocol defined for listener {listener.name}. "
                f"Add {listener.name}:PLAINTEXT to {_PROTOCOL_MAP}."
            )
        if listener.protocol not in _PROTOCOLS:
            raise invalid(
                _PROTOCOL_MAP, listener.protocol, "No such protocol", f"Use {', '.join(_PROTOCOLS)}."
            )


def _items(key: str, layers: BrokerLayers) -> tuple[str, ...]:
    value = layers.value(key)
    return tuple(filter(None, value)) if isinstance(value, tuple) else ()


def _parse(key: str, text: str) -> Endpoint:
    match = _ENDPOINT.fullmatch(text)
    if match is None or int(match[4]) > 65535:
        remedy = "For example: PLAINTEXT://127.0.0.1:9092 or PLAINTEXT://[::1]:9092."
        raise invalid(key, text, "Expected NAME://HOST:PORT", remedy)
    return Endpoint(match[1].upper(), match[2] or match[3], int(match[4]))
