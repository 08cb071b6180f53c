"""The settings that a test's brokers are started with."""

from collections.abc import Mapping
from datetime import timedelta

from cordwood_client.errors import InvalidConfig
from cordwood_client.units import expand_units, parse_duration_ms

Settings = Mapping[str, str | int | float | bool]
Duration = str | timedelta

OWN_LISTENER = "CORDWOOD_TESTING"
_PROTOCOL_MAP = "listener.security.protocol.map"
_RESERVED = ("listeners", "log.dirs", "log.dir", "cordwood.etcd")
_RESERVED_IN_A_CLUSTER = (
    "node.id",
    "broker.id",
    "advertised.listeners",
    "inter.broker.listener.name",
    "cordwood.etcd.prefix",
)
_DEFAULTS = {
    "cordwood.mode": "kafka",
    "cordwood.ack.fsync": "false",
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.num.partitions": "1",
    "group.consumer.min.heartbeat.interval.ms": "100",
    "group.consumer.heartbeat.interval.ms": "100",
    "group.consumer.assignment.interval.ms": "0",
}


def shared_settings(
    given: Settings, brokers: int | None, protocol: str, *, has_users: bool
) -> dict[str, str]:
    """`brokers` is None for a lone one."""
    own = as_text(given)
    if reserved := [key for key in (*_RESERVED, *(_RESERVED_IN_A_CLUSTER if brokers else ())) if key in own]:
        raise InvalidConfig(f"A temporary broker chooses {reserved[0]} itself. Leave that setting out.")
    settings = dict(_DEFAULTS)
    if brokers:
        settings["default.replication.factor"] = str(min(3, brokers))
        settings["auto.leader.rebalance.enable"] = "false"  # A leader stays where the test has put it.
        settings["inter.broker.listener.name"] = OWN_LISTENER
    if has_users:
        settings["authorizer.class.name"] = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
    settings |= own
    if protocol.startswith("SASL") or "SASL" in own.get(_PROTOCOL_MAP, "").upper():
        settings["super.users"] = ";".join(filter(None, (own.get("super.users"), "User:ANONYMOUS")))
        if "authorizer.class.name" not in settings:
            del settings["super.users"]
    settings[_PROTOCOL_MAP] = ",".join(filter(None, (own.get(_PROTOCOL_MAP), f"{OWN_LISTENER}:PLAINTEXT")))
    return settings


def as_text(settings: Settings) -> dict[str, str]:
    return {
        key: str(value).lower() if isinstance(value, bool) else expand_units(key, str(value))
        for key, value in settings.items()
    }


def in_ms(duration: Duration) -> int:
    if isinstance(duration, timedelta):
        return round(duration / timedelta(milliseconds=1))
    if isinstance(duration, str):
        return parse_duration_ms(duration)
    raise InvalidConfig(f"{duration!r} has no unit. Give a timedelta, or text such as '7d' or '90s'.")
