"""Says what the cleaner will do, and why, by running its own planner and compaction ahead of time.

Nothing here changes a log or needs a broker. Replies are plain maps, which docs/explain.md describes.
"""

from cordwood.forecast.audit import audit_report
from cordwood.forecast.browse import RecordQuery, partition_records
from cordwood.forecast.commands import addressed, limits_of
from cordwood.forecast.explain_record import explain_key, explain_offset
from cordwood.forecast.formatting import Caveats, ReportFormatter
from cordwood.forecast.loss import partition_loss
from cordwood.forecast.outlook import Risk, partition_holdings, partition_outlook, partition_survey, risks
from cordwood.forecast.receipts import deletion_dry_run, erasure_dry_run, erasure_receipt
from cordwood.forecast.reports import (
    copy_report,
    dry_run_report,
    group_report,
    history_report,
    key_report,
    offset_report,
    topic_report,
)
from cordwood.forecast.snapshot import PartitionSnapshot, Reply, SharedLimit
from cordwood.forecast.undo import nothing_to_undo, undo_discarded, undo_listing, undo_receipt

__all__ = [
    "Caveats",
    "PartitionSnapshot",
    "RecordQuery",
    "Reply",
    "ReportFormatter",
    "Risk",
    "SharedLimit",
    "addressed",
    "audit_report",
    "copy_report",
    "deletion_dry_run",
    "dry_run_report",
    "erasure_dry_run",
    "erasure_receipt",
    "explain_key",
    "explain_offset",
    "group_report",
    "history_report",
    "key_report",
    "limits_of",
    "nothing_to_undo",
    "offset_report",
    "partition_holdings",
    "partition_loss",
    "partition_outlook",
    "partition_records",
    "partition_survey",
    "risks",
    "topic_report",
    "undo_discarded",
    "undo_listing",
    "undo_receipt",
]
