"""Whether a change of settings can remove a record sooner than it would have gone."""

from cordwood.config.resolve import TopicConfig
from cordwood.config.table import NEVER

_LIMITS = ("retention.ms", "retention.bytes", "cordwood.retention.topic.bytes")


def tightened(old: TopicConfig, new: TopicConfig) -> list[str]:
    """The settings by which it can. It goes by the settings alone, so it holds for later records too."""
    removes = new.has_limit or (new.delete and new.retention_consumed_ms is not None)
    compacts = old.compact and new.compact
    found = {
        "cleanup.policy": (removes and not old.delete) or (new.compact and not old.compact),
        **{
            name: old.delete and _is_lower(after, before)
            for name, before, after in zip(_LIMITS, old.limits, new.limits, strict=True)
        },
        "cordwood.retention.consumed.ms": new.delete
        and _is_lower(new.retention_consumed_ms, old.retention_consumed_ms),
        "cordwood.retention.clock": new.limits[0] is not None and old.by_arrival != new.by_arrival,
        "cordwood.retention.hold.groups": (removes or new.compact)
        and not {*old.retention_hold_groups} <= {*new.retention_hold_groups},
        "cordwood.retention.hold.overflow": removes
        and bool(old.retention_hold_groups)
        and new.hold_gives_way > old.hold_gives_way,
        "cordwood.mode": old.mode != new.mode and (new.compact or (removes and old.by_segment)),
        "delete.retention.ms": compacts and new.delete_retention_ms < old.delete_retention_ms,
        "min.compaction.lag.ms": compacts and new.min_compaction_lag_ms < old.min_compaction_lag_ms,
        "cordwood.compaction.strategy": compacts and old.compaction_strategy != new.compaction_strategy,
        "cordwood.compaction.header": compacts
        and old.compaction_strategy == "header"
        and old.compaction_header != new.compaction_header,
    }
    return [name for name, is_tighter in found.items() if is_tighter]


def may_lose(old: TopicConfig, new: TopicConfig) -> bool:
    """The same, or the end of a pause, which lets the limits that were there act."""
    return bool(tightened(old, new)) or old.removal_paused > new.removal_paused


def _is_lower(new: int | None, old: int | None) -> bool:
    return new is not None and new < (NEVER if old is None else old)
