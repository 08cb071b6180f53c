"""The settings of Kafka that bear on a forecast. Its others may have values that Cordwood does not take."""

from collections.abc import Mapping

from cordwood.config.table import BROKER_FORMS, TOPIC

RETENTION = ("retention.ms", "retention.bytes")
COMPACTION = (
    "delete.retention.ms",
    "min.compaction.lag.ms",
    "max.compaction.lag.ms",
    "min.cleanable.dirty.ratio",
    "segment.ms",
)
TOPIC_KEYS = {
    "cleanup.policy",
    *RETENTION,
    *COMPACTION,
    "segment.bytes",
    "internal.segment.bytes",
}
BROKER_KEYS = {"log.cleaner.enable"}.union(
    *(BROKER_FORMS[name] for key in TOPIC_KEYS if (name := TOPIC[key].broker))
)


def only(names: set[str], settings: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in settings.items() if name in names}
