"""Sets and clears the limit on how fast replicas are moved."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from cordwood_client.model import ConfigEntry

if TYPE_CHECKING:
    from cordwood_client.blocking import Admin

_RATES = ("leader.replication.throttled.rate", "follower.replication.throttled.rate")
_LISTS = ("leader.replication.throttled.replicas", "follower.replication.throttled.replicas")


def set_throttle(admin: "Admin", bytes_per_second: int) -> None:
    admin.alter_broker_config(None, dict.fromkeys(_RATES, bytes_per_second))


def clear_throttles(admin: "Admin", topics: Iterable[str] = ()) -> list[int]:
    """Also those that Kafka's own tool sets. Returns the brokers that run."""
    running = [each.id for each in admin.brokers()]
    for broker_id in (None, *running):
        if _overrides(admin.describe_broker_config(broker_id), _RATES):
            admin.alter_broker_config(broker_id, delete=_RATES)
    for topic in topics:
        if _overrides(admin.describe_topic_config(topic), _LISTS):
            admin.alter_topic_config(topic, delete=_LISTS)
    return running


def _overrides(entries: Iterable[ConfigEntry], names: tuple[str, ...]) -> bool:
    return any(each.name in names and each.source.upper().startswith("DYNAMIC") for each in entries)
