"""Pure functions from a view of a log, its settings and the time to verdicts with reasons."""

from cordwood.cleaner.planner.ages import expires_ms
from cordwood.cleaner.planner.cadence import CheckIntervals
from cordwood.cleaner.planner.compaction import (
    CompactionState,
    first_dirty,
    plan_compaction,
    plan_groups,
    plan_sweep,
    tombstones_go_below,
)
from cordwood.cleaner.planner.holds import held_from
from cordwood.cleaner.planner.oldest import readable_bytes
from cordwood.cleaner.planner.reclaim import ReclaimState, plan_reclaim, plan_trim
from cordwood.cleaner.planner.retention import (
    deciding_timestamp,
    disk_bound,
    hidden_before,
    plan_retention,
)

__all__ = [
    "CheckIntervals",
    "CompactionState",
    "ReclaimState",
    "deciding_timestamp",
    "disk_bound",
    "expires_ms",
    "first_dirty",
    "held_from",
    "hidden_before",
    "plan_compaction",
    "plan_groups",
    "plan_reclaim",
    "plan_retention",
    "plan_sweep",
    "plan_trim",
    "readable_bytes",
    "tombstones_go_below",
]
