"""All that a forecast knows of one partition."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from cordwood.cleaner.entries import HistoryEntry
from cordwood.cleaner.planner import CheckIntervals, CompactionState, ReclaimState
from cordwood.config import TopicConfig
from cordwood.forecast.formatting import Caveats, ReportFormatter
from cordwood.storage import LogView, ProducerStates

Reply: TypeAlias = dict[str, Any]


class SharedLimit(NamedTuple):
    """A size limit on the whole topic or disk, as it stands."""

    setting: str
    limit_bytes: int
    free_bytes: int
    """Until it next removes something."""
    size_bytes: int
    """Of all that it may take from."""
    bytes_per_second: float
    step_bytes: int = 0
    """How much more it takes than it must."""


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
    shared_limits: Sequence[SharedLimit] = ()
    """The budget among them is the leader's."""
    was_erased_from: bool = False
    bytes_per_second: float = 0
    """How fast the partition was written to lately."""

    @property
    def name(self) -> str:
        return f"{self.topic}-{self.partition}"

    @property
    def formatter(self) -> ReportFormatter:
        return ReportFormatter(
            self.topic, self.config, self.now_ms, self.cadence.started_ms is None, self.caveats
        )
