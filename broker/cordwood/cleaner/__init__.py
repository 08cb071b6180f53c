"""Retention and compaction: a pure planner, and the one thread that applies its verdicts."""

from cordwood.cleaner.compaction import RoundResult
from cordwood.cleaner.removals import PartitionId, Recorder, Removal
from cordwood.cleaner.schedule import CleanerState
from cordwood.cleaner.thread import Cleaner
from cordwood.cleaner.worker import Cleaned

__all__ = ["Cleaned", "Cleaner", "CleanerState", "PartitionId", "Recorder", "Removal", "RoundResult"]
