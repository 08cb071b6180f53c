"""What the cleaner reports to the layer above, which makes each move of a log's start durable."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from cordwood.cleaner.compaction import RoundResult
from cordwood.cleaner.entries import Arrival, Cause, EntryKind, HistoryEntry, worst_affected
from cordwood.cleaner.planner import deciding_timestamp, expires_ms
from cordwood.cleaner.planner.verdicts import (
    Consumed,
    Expired,
    OverDiskBudget,
    OverSize,
    OverTopicSize,
    RemovalReason,
    Remove,
    Requested,
)
from cordwood.config import TopicConfig
from cordwood.storage import DamagedLog, LogView

SECONDS_SINCE_1970 = range(10**8, 10**10)
"""Read as seconds these are the years 1973 to 2286; as milliseconds, the first months of 1970."""
_MIN_BACKDATING_MS = 60_000  # Less is just the way from the producer, under a tiny limit.
_MIN_JUMP_MS = 5_000  # A cleaner that is merely behind must not spend time on working out by how much.
_SIZE_CAUSES = {OverSize: Cause.SIZE, OverTopicSize: Cause.TOPIC_SIZE, OverDiskBudget: Cause.BUDGET}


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
    came_due_ms: int | None
    """The deadline that the cleaner was acting on, if any."""
    written_under_limit: bool
    """The time limit has not been shortened since the records were written."""

    @staticmethod
    def of(
        partition: PartitionId,
        verdict: Remove,
        view: LogView,
        config: TopicConfig,
        came_due_ms: int | None = None,
        written_under_limit: bool = False,
    ) -> "Removal":
        records = view.count_records(verdict.start, verdict.end)
        size = view.place_of(verdict.end).bytes_before - view.place_of(verdict.start).bytes_before
        return Removal(partition, verdict, view, config, records, size, came_due_ms, written_under_limit)

    @property
    def is_for_size(self) -> bool:
        return type(self.verdict.reason) in _SIZE_CAUSES

    def entry(
        self, topic: str, now_ms: int, client: str | None, positions: Mapping[str, int]
    ) -> HistoryEntry:
        """Its entry in the history, given each group's offset. It reads the log, so it blocks."""
        start, end = self.verdict.start, self.verdict.end
        (cause, limit), holders = cause_of(self.verdict.reason), self.config.retention_hold_groups
        if self.view.hold.groups == holders and end <= self.view.hold.offset:
            holders = ()
        unread: dict[str, int] = {}
        since_ms, at_ms, arrival = now_ms, now_ms, None
        # These need the log, and a segment that cannot be read must not stop its own removal.
        with contextlib.suppress(OSError, DamagedLog):
            unread = {
                group: self.records if offset <= start else self.view.count_records(offset, end)
                for group, offset in positions.items()
                if offset < end
            }
            unread = worst_affected(unread) if unread else {}
            arrival = self._arrival()
            since_ms, at_ms = self._moment(start, now_ms), self._moment(end - 1, now_ms)
        return HistoryEntry(
            EntryKind.REMOVAL.value,
            at_ms,
            since_ms,
            topic,
            self.partition.partition,
            start_offset=start,
            end_offset=end,
            records=self.records,
            size_bytes=self.size_bytes,
            reason=cause.value,
            limit=limit,
            on_arrival=arrival.value if arrival else None,
            client=client,
            unread=unread,
            broke_hold=self.is_for_size and any(positions.get(each, 0) < end for each in holders),
        )

    def _moment(self, offset: int, now_ms: int) -> int:
        """A jump of the clock expires many batches in one move. Each is dated when it came due."""
        reason = self.verdict.reason
        if self.came_due_ms is None or self.config.acts_at_checks or not isinstance(reason, Expired):
            return now_ms
        if now_ms - self.came_due_ms < _MIN_JUMP_MS:
            return now_ms
        due_ms = expires_ms(deciding_timestamp(self.view, self.config, offset), reason.limit_ms)
        return min(max(due_ms, self.came_due_ms), now_ms)

    def _arrival(self) -> Arrival | None:
        view, verdict = self.view, self.verdict
        if not isinstance(verdict.reason, Expired) or not self.records or not self.written_under_limit:
            return None
        if self.config.by_arrival:
            return None

        def all_older_than(timestamp_ms: int) -> bool:
            return view.first_as_new_as(timestamp_ms, verdict.start).offset >= verdict.end

        written_ms = view.segments[view.slot_of(verdict.start)].first_write_ms
        if not all_older_than(written_ms - max(verdict.reason.limit_ms, _MIN_BACKDATING_MS)):
            return None
        in_seconds = view.place_of(verdict.start).timestamp_ms in SECONDS_SINCE_1970
        return (
            Arrival.SECONDS if in_seconds and all_older_than(SECONDS_SINCE_1970.stop) else Arrival.BACKDATED
        )


def cause_of(reason: RemovalReason) -> tuple[Cause, int | None]:
    """The name of a reason, and the limit behind it."""
    if isinstance(reason, Expired):
        return Cause.TIME, reason.limit_ms
    if isinstance(reason, Consumed):
        return Cause.CONSUMED, reason.limit_ms
    if isinstance(reason, Requested):
        return Cause.REQUEST, None
    return _SIZE_CAUSES[type(reason)], reason.limit_bytes


class Trimmable(Protocol):
    def view(self) -> LogView: ...
    def roll(self) -> None: ...
    def drop_segments(self, count: int) -> None: ...


def has_segments_before(view: LogView, offset: int) -> bool:
    """Whether `unlink_before` has anything to do."""
    offset = min(offset, view.kept_from)
    return view.slot_of(offset) > 0 or (offset == view.end_offset and view.active.size > 0)


def unlink_before(log: Trimmable, offset: int) -> None:
    """Free the segments that end by `offset`, as far as the start of the log has passed them."""
    view = log.view()
    offset = min(offset, view.kept_from)
    if offset == view.end_offset:
        log.roll()
    if count := log.view().slot_of(offset):
        log.drop_segments(count)


class Recorder(Protocol):
    """Called on the cleaner's thread. Both methods block."""

    def move_starts(self, removals: Sequence[Removal]) -> Collection[PartitionId]:
        """Store and apply the moves, but not where settings or leaders have changed. Return where it did."""

    def round_finished(self, partition: PartitionId, result: RoundResult) -> None:
        """Also called for a round that was cut short, with what it had done."""
