"""Settings of earlier Kafka releases, rewritten as those that replaced them."""

from collections.abc import Mapping
from typing import NamedTuple

from cordwood.config.table import BROKER_ALIASES
from cordwood.config.values import invalid
from cordwood_client.errors import InvalidConfig

_ADVERTISED = ("advertised.host.name", "advertised.port")
_DIFFERENCE = "message.timestamp.difference.max.ms"
_BOUNDS = ("message.timestamp.before.max.ms", "message.timestamp.after.max.ms")
_IDLE_FOR_TOPICS = ("message.downconversion.enable", "message.format.version")
_INTER_BROKER = "security.inter.broker.protocol"

OLD_BROKER_KEYS = ("host.name", "port", *_ADVERTISED, f"log.{_DIFFERENCE}", _INTER_BROKER)


class Rewritten(NamedTuple):
    settings: dict[str, str]
    idle: list[str]
    """The keys that were dropped, since a newer one overrules them or they ask for nothing."""


def without_aliases(source: Mapping[str, str]) -> Rewritten:
    """One source of settings, with each alias replaced by the name that it stands for."""
    settings, idle = dict(source), []
    for name in ("broker.id", "node.id"):
        if settings.get(name, "").strip() == "-1":  # Kafka's way to say "not set".
            idle.append(name)
            del settings[name]
    for alias, main in BROKER_ALIASES.items():
        if (text := settings.pop(alias, None)) is None or settings.setdefault(
            main, text
        ).strip() == text.strip():
            continue
        if main == "node.id":  # Kafka refuses this too.
            raise InvalidConfig(
                f"{main} and {alias} are one setting, but have different values. Remove {alias}."
            )
        idle.append(alias)
    return Rewritten(settings, idle)


def without_old_broker_keys(given: Mapping[str, str]) -> Rewritten:
    settings = {name: text for name, text in given.items() if name not in OLD_BROKER_KEYS}
    old = {name: given[name].strip() for name in OLD_BROKER_KEYS if name in given}
    used: set[str] = set()

    def supply(name: str, text: str, *sources: str) -> None:
        if name not in settings and old.keys() & sources:
            settings[name] = text
            used.update(sources)

    for name in old.keys() & ("port", "advertised.port"):
        if not (old[name].isascii() and old[name].isdecimal() and len(old[name]) < 6):
            raise invalid(name, old[name], "Expected a port number")
    host, port = old.get("host.name"), old.get("port", "9092")
    # As for `listeners`, a broker that is given no host stays on loopback.
    supply("listeners", _plaintext("127.0.0.1" if host is None else host, port), "host.name", "port")
    advertised = _plaintext(old.get(_ADVERTISED[0], host or ""), old.get(_ADVERTISED[1], port))
    supply("advertised.listeners", advertised, *_ADVERTISED)
    for bound in _BOUNDS:
        supply(f"log.{bound}", old.get(f"log.{_DIFFERENCE}", ""), f"log.{_DIFFERENCE}")
    if (protocol := old.get(_INTER_BROKER, "").upper()) not in ("", "PLAINTEXT"):
        supply("inter.broker.listener.name", protocol, _INTER_BROKER)
        if settings["inter.broker.listener.name"].strip().upper() != protocol:
            raise InvalidConfig(f"Only one of inter.broker.listener.name and {_INTER_BROKER} should be set.")
    return Rewritten(settings, sorted(old.keys() - used))


def _plaintext(host: str, port: str) -> str:
    return f"PLAINTEXT://[{host}]:{port}" if ":" in host else f"PLAINTEXT://{host}:{port}"


def without_old_topic_keys(given: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """The overrides to store, and a warning for each key that Kafka 4 dropped."""
    overrides = {name: text for name, text in given.items() if name not in (_DIFFERENCE, *_IDLE_FOR_TOPICS)}
    warnings = [f"{name} has no effect, and is not stored." for name in _IDLE_FOR_TOPICS if name in given]
    if _DIFFERENCE in given:
        overrides |= dict.fromkeys(_BOUNDS, given[_DIFFERENCE])
        warnings.append(f"Kafka 4 would refuse {_DIFFERENCE}. It is stored as {' and '.join(_BOUNDS)}.")
    return overrides, warnings
