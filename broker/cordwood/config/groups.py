"""The settings of one group under the consumer protocol. Each has a default and bounds on the broker."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from cordwood.config.check import normalise
from cordwood.config.describe import ConfigDescription, Synonym, entry_for
from cordwood.config.layers import BrokerLayers, ConfigSource
from cordwood.config.resolve import BrokerConfig
from cordwood.config.table import BROKER, Mode
from cordwood.config.values import Range, quoted
from cordwood_client.errors import InvalidConfig

_NAMES = ("session.timeout.ms", "heartbeat.interval.ms", "assignment.interval.ms")
GROUP = {
    f"consumer.{each}": replace(BROKER[f"group.consumer.{each}"], name=f"consumer.{each}") for each in _NAMES
}


class GroupConfig(NamedTuple):
    session_timeout_ms: int
    heartbeat_interval_ms: int
    assignment_interval_ms: int
    max_size: int
    assignors: tuple[str, ...]
    """As they were written: by name, or by Kafka's class."""
    may_upgrade: bool
    may_downgrade: bool


def resolve_group(overrides: Mapping[str, str], broker: BrokerConfig) -> GroupConfig:
    session_ms, heartbeat_ms, assignment_ms = (
        int(overrides.get(name, getattr(broker, f"group.{name}".replace(".", "_")))) for name in GROUP
    )
    policy = broker.group_consumer_migration_policy.lower()
    return GroupConfig(
        session_ms,
        heartbeat_ms,
        assignment_ms,
        broker.group_consumer_max_size,
        broker.group_consumer_assignors,
        may_upgrade=policy in ("bidirectional", "upgrade"),
        may_downgrade=policy in ("bidirectional", "downgrade"),
    )


def check_group(values: Mapping[str, str | None], broker: BrokerConfig) -> dict[str, str]:
    checked = {}
    for name, text in values.items():
        if name not in GROUP:
            raise InvalidConfig(
                f"Unknown group config name: {quoted(name)}. Cordwood has {', '.join(GROUP)}."
            )
        low, high = (f"group.{name}".replace("consumer.", f"consumer.{each}.") for each in ("min", "max"))
        least, most = (getattr(broker, each.replace(".", "_")) for each in (low, high))
        bounds = Range(least, most, f"Change it, or the broker's {low} or {high}.")
        checked[name] = normalise(replace(GROUP[name], rule=bounds), text or "", Mode.EXACT)
    config = resolve_group(checked, broker)
    if checked and config.session_timeout_ms <= config.heartbeat_interval_ms:
        raise InvalidConfig("consumer.session.timeout.ms must be greater than consumer.heartbeat.interval.ms")
    return checked


def describe_group(overrides: Mapping[str, str], layers: BrokerLayers) -> list[ConfigDescription]:
    entries = []
    for name, row in sorted(GROUP.items()):
        own = [Synonym(name, overrides[name], ConfigSource.DYNAMIC_GROUP_CONFIG)] if name in overrides else []
        synonyms = (
            *own,
            *(Synonym(each.name, each.value, each.source) for each in layers.origins(f"group.{name}")),
        )
        entries.append(entry_for(row, synonyms[0].value, synonyms, read_only=False))
    return entries
