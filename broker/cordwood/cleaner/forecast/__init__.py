"""Says what the cleaner will do, and why, by running its own planner and sieve ahead of time on a sketch.

Nothing here changes a log or needs a broker. Replies are plain maps, which docs/explain.md describes.
"""

from cordwood.cleaner.forecast.commands import addressed, limits_of
from cordwood.cleaner.forecast.fate import explain_key, explain_offset
from cordwood.cleaner.forecast.loss import partition_loss
from cordwood.cleaner.forecast.outlook import loss_times, partition_holdings, partition_outlook
from cordwood.cleaner.forecast.reports import (
    copy_report,
    dry_run_report,
    group_report,
    history_report,
    key_report,
    offset_report,
    topic_report,
)
from cordwood.cleaner.forecast.subject import Reply, Subject
from cordwood.cleaner.forecast.words import Caveats, Voice

__all__ = [
    "Caveats",
    "Reply",
    "Subject",
    "Voice",
    "addressed",
    "copy_report",
    "dry_run_report",
    "explain_key",
    "explain_offset",
    "group_report",
    "history_report",
    "key_report",
    "limits_of",
    "loss_times",
    "offset_report",
    "partition_holdings",
    "partition_loss",
    "partition_outlook",
    "topic_report",
]
