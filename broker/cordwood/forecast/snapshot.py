"""All that a forecast knows of one partition."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from cordwood.cleaner.entries import HistoryEntry
from cordwood.cleaner.planner import CheckIntervals, CompactionState, ReclaimState
from cordwood.config import TopicConfig
from cordwood.forecast.formatting import Caveats, ReportFormatter
from cordwood.storage import LogView, ProducerStates

Reply: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class PartitionSnapshot:
    topic: str
    partition: int
    view: LogView
    config: TopicConfig
    producers: ProducerStates
    pacing: CompactionState
    cadence: CheckIntervals
    now_ms: int
    positions: Mapping[str, int] = field(default_factory=dict)
    """Each group's committed offset."""
    removals: Sequence[HistoryEntry] = ()
    absent_replicas: Sequence[int] = ()
    failures: Sequence[str] = ()
    """What the cleaner is failing to do here."""
    caveats: Caveats = field(default_factory=Caveats)
    reclaim: ReclaimState = field(default_factory=ReclaimState)
    budget_bytes: int | None = None
    """The leader's `cordwood.disk.budget`."""
    was_erased_from: bool = False

    @property
    def name(self) -> str:
        return f"{self.topic}-{self.partition}"

    @property
    def formatter(self) -> ReportFormatter:
        return ReportFormatter(
            self.topic, self.config, self.now_ms, self.cadence.started_ms is None, self.caveats
        )
