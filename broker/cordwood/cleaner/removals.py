"""What the cleaner reports to the layer above, which makes each move of a log's start durable."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from cordwood.cleaner.compaction import RoundResult
from cordwood.cleaner.planner.verdicts import Remove, Round
from cordwood.config import TopicConfig
from cordwood.storage import LogView


class PartitionId(NamedTuple):
    topic_id: str
    partition: int


@dataclass(frozen=True, slots=True)
class Removal:
    partition: PartitionId
    verdict: Remove
    view: LogView
    config: TopicConfig
    """With `view`, what the verdict was reached on."""
    records: int
    size_bytes: int

    @staticmethod
    def of(partition: PartitionId, verdict: Remove, view: LogView, config: TopicConfig) -> "Removal":
        size = view.place_of(verdict.end).bytes_before - view.place_of(verdict.start).bytes_before
        return Removal(partition, verdict, view, config, view.count_records(verdict.start, verdict.end), size)


class Recorder(Protocol):
    """Called on the cleaner's thread. Both methods block."""

    def move_starts(self, removals: Sequence[Removal]) -> None:
        """Store the moves in one write and apply them to the logs. `StaleView` if settings or leaders
        changed.
        """

    def round_finished(self, partition: PartitionId, verdict: Round, result: RoundResult) -> None:
        """Also called for a round that was cut short, with what it had done."""
