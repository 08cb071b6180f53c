"""The part of a log that the event loop uses: appends, marks and views. It waits only for a short lock."""

import contextlib
import threading
from collections.abc import Sequence
from typing import NamedTuple

from cordwood.config import TopicConfig
from cordwood.platform import BrokerClock
from cordwood.records import BatchHeader, Writable, read_header, read_marker, stamp
from cordwood.storage.admission import admission_rules
from cordwood.storage.checkpoint import LogState
from cordwood.storage.disk import LogDisk
from cordwood.storage.epochs import Epochs
from cordwood.storage.producers import ProducerStates, are_new_and_in_turn, find_duplicate
from cordwood.storage.replay import note_producers
from cordwood.storage.rolling import RollLimits
from cordwood.storage.segment import LogDirectory, Segment
from cordwood.storage.view import LogView
from cordwood_client.errors import CordwoodError, RecordListTooLarge, StorageError

_MAX_JOINED_BYTES = 1 << 20


class Appended(NamedTuple):
    base_offset: int
    next_offset: int
    max_timestamp: int


class LiveLog:
    def __init__(
        self, directory: LogDirectory, state: LogState, config: TopicConfig, clock: BrokerClock
    ) -> None:
        self.directory = directory
        self.name = directory.path.name
        self.configure(config)
        self._clock = clock
        self._lock = threading.Lock()
        self._disk = LogDisk(directory, state.sequence)
        self._adopt(state)
        self.uncheckpointed_bytes = 0

    def configure(self, config: TopicConfig) -> None:
        self.config = config
        self.admission_rules = admission_rules(self.name, config)
        self._limits = RollLimits(config)

    def _adopt(self, state: LogState) -> None:
        """Become `state`, all of which is synced."""
        self._closed = tuple(state.segments[:-1])
        self._active = state.segments[-1]
        self._active.files.pinned_index = self._active.sparse_index()
        self.epochs = state.epochs
        self.producers = state.producers
        self.start_offset = state.start_offset
        self.end_offset = state.end_offset
        self.cleaned_to = state.cleaned_to
        self.synced_offset = state.end_offset
        self.high_watermark = min(max(state.high_watermark, state.start_offset), state.end_offset)
        self.stable_offset = max(self.start_offset, self.producers.settle(self.high_watermark))
        self.size = sum(segment.size for segment in state.segments)
        self._saved_at = (state.end_offset, self.high_watermark)
        self.unrecoverable_tail = False
        """The tail has a gap or a new epoch, which recovery accepts only from a checkpoint."""

    @property
    def failure(self) -> str | None:
        """Why the log is offline. Set for good once the disk's state is unknown."""
        return self._disk.failure

    @property
    def active(self) -> Segment:
        return self._active

    @property
    def has_unsaved_state(self) -> bool:
        return not self.failure and self._saved_at != (self.end_offset, self.high_watermark)

    @property
    def has_unsynced_roll(self) -> bool:
        return self.synced_offset < self._active.base_offset

    def view(self) -> LogView:
        with self._lock:
            self._disk.require_online()
            return LogView(
                (*self._closed, self._active),
                self.start_offset,
                self.high_watermark,
                self.stable_offset,
                self.cleaned_to,
                self.epochs,
                self.producers.aborted,
            )

    def append(self, batch: Writable) -> Appended:
        """Give an admitted batch its offsets and write it. A retry gets the offsets that it had before."""
        header = read_header(batch)
        if len(batch) > self.config.segment_bytes:
            raise RecordListTooLarge(
                f"{self.name} refused a batch of {len(batch):,} bytes because its segment.bytes is "
                f"{self.config.segment_bytes:,}. Send smaller batches, or raise segment.bytes."
            )
        with self._lock:
            self._disk.require_online()
            if header.base_sequence >= 0 and (
                first := find_duplicate(self.producers.by_id.get(header.producer_id), header)
            ):
                return Appended(first.base_offset, first.last_offset + 1, first.timestamp)
            base_offset = self.end_offset
            stamp(batch, base_offset, self.epochs.latest)
            self._write(batch, header)
            if header.producer_id >= 0:
                marker = read_marker(batch) if header.is_control else None
                self.producers.record(read_header(batch), marker, self._clock.wall.now_ms())
            return Appended(base_offset, self.end_offset, header.max_timestamp)

    def append_all(self, batches: Sequence[Writable]) -> Sequence[Appended | CordwoodError]:
        """What `append` would return or raise for each in turn. If they can, they share one write."""
        if len(batches) > 1:
            with contextlib.suppress(StorageError):  # Some may fit where all do not.
                if joined := self._append_joined(batches):
                    return joined
        outcomes: list[Appended | CordwoodError] = []
        for batch in batches:
            try:
                outcomes.append(self.append(batch))
            except CordwoodError as error:
                outcomes.append(error.with_traceback(None))
        return outcomes

    def append_copied(self, data: memoryview, leader_epochs: Epochs) -> None:
        """Write verified batches from the leader, as they are."""
        with self._lock:
            self._disk.require_online()
            for run, last in self._limits.runs_that_fit(data, self._active, self._clock.now_ms()):
                before = self._active
                self._write(run, last)
                note_producers(run, self.producers, self._clock.wall.now_ms())
                # Taken from the leader, since compaction may have removed all that an epoch wrote.
                epochs = leader_epochs.cut_at(last.next_offset)
                gaps_before = before.summary.gaps if before.files is self._active.files else 0
                self.unrecoverable_tail |= epochs != self.epochs or self._active.summary.gaps > gaps_before
                self.epochs = epochs

    def roll(self) -> None:
        with self._lock:
            self._disk.require_online()
            if self._active.size:
                self._roll()

    def advance_high_watermark(self, offset: int) -> None:
        with self._lock:
            if offset > self.high_watermark:
                self.high_watermark = offset if offset < self.end_offset else self.end_offset
            stable = self.producers.settle(self.high_watermark)
            self.stable_offset = stable if stable > self.start_offset else self.start_offset

    def advance_start(self, offset: int) -> None:
        """Hide everything before `offset`. The caller has made the move durable."""
        with self._lock:
            self.start_offset = max(self.start_offset, min(offset, self.end_offset))
            self.high_watermark = max(self.high_watermark, self.start_offset)
            self.stable_offset = max(self.stable_offset, self.start_offset)

    def producer_snapshot(self) -> ProducerStates:
        with self._lock:
            return self.producers.copy()

    def expire_producers(self, seen_before_ms: int) -> None:
        with self._lock:
            self.producers.expire(seen_before_ms, self._clock.wall.now_ms())

    def _roll(self) -> None:
        self._disk.end_writing(self._active.files)
        self._closed = (*self._closed, self._active)
        self._active = Segment.empty(self.directory, self.end_offset, self._clock.now_ms())

    def _append_joined(self, batches: Sequence[Writable]) -> list[Appended] | None:
        headers, size, now_ms = list(map(read_header, batches)), sum(map(len, batches)), self._clock.now_ms()
        with self._lock:
            self._disk.require_online()
            fits = size <= _MAX_JOINED_BYTES and self._limits.takes_all(self._active, headers, size, now_ms)
            if not (fits and are_new_and_in_turn(self.producers.by_id, headers)):
                return None
            appended, offset, epoch = [], self.end_offset, self.epochs.latest
            for batch, header in zip(batches, headers, strict=True):
                stamp(batch, offset, epoch)
                appended.append(
                    Appended(offset, offset := offset + header.record_count, header.max_timestamp)
                )
            data = memoryview(b"".join(batches))
            self._extend(data, now_ms)
            if headers[0].producer_id >= 0:
                note_producers(data, self.producers, self._clock.wall.now_ms())
            return appended

    def _write(self, data: bytearray | memoryview, last: BatchHeader) -> None:
        now_ms = self._clock.now_ms()
        if self._limits.must_roll(self._active, last, len(data), now_ms):
            self._roll()
        self._extend(data, now_ms)

    def _extend(self, data: bytearray | memoryview, now_ms: int) -> None:
        self._disk.append(self._active, data)
        self._active = self._active.extended(data, self.config.index_interval_bytes, now_ms)
        self.end_offset = self._active.summary.next_offset
        self.size += len(data)
        self.uncheckpointed_bytes += len(data)
