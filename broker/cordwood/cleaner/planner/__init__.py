"""Pure functions from a view of a log, its settings and the time to verdicts with reasons."""

from cordwood.cleaner.planner.cadence import CheckIntervals
from cordwood.cleaner.planner.compaction import (
    CompactionState,
    first_dirty,
    plan_compaction,
    plan_groups,
    plan_sweep,
)
from cordwood.cleaner.planner.retention import (
    deciding_timestamp,
    disk_bound,
    expires_ms,
    hidden_before,
    plan_retention,
)

__all__ = [
    "CheckIntervals",
    "CompactionState",
    "deciding_timestamp",
    "disk_bound",
    "expires_ms",
    "first_dirty",
    "hidden_before",
    "plan_compaction",
    "plan_groups",
    "plan_retention",
    "plan_sweep",
]
