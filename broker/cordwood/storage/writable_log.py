"""The part of a log that each write passes through: appending, and knowing how much is durable."""

import threading
from collections.abc import Sequence

from cordwood.config import NEVER, TopicConfig
from cordwood.platform import BrokerClock, SyncJob
from cordwood.records import BatchHeader, Writable, read_header, read_marker, stamp
from cordwood.records.header import CONTROL
from cordwood.storage.admission import admission_rules
from cordwood.storage.checkpoint import LogState
from cordwood.storage.disk import DiskLock, LogDisk
from cordwood.storage.epochs import Epochs
from cordwood.storage.journal import Tail
from cordwood.storage.producers import are_new_and_in_turn, find_duplicate
from cordwood.storage.replay import note_producers
from cordwood.storage.rolling import RollLimits
from cordwood.storage.segment import LogDirectory, Segment
from cordwood.storage.write_rate import WriteRate
from cordwood_client.errors import CordwoodError, RecordListTooLarge, StorageError

_MAX_JOINED_BYTES = 1 << 20
_MAX_MARKER_BYTES = 128


class Appended:
    def __init__(self, base_offset: int, next_offset: int, max_timestamp: int) -> None:
        self.base_offset, self.next_offset, self.max_timestamp = base_offset, next_offset, max_timestamp

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Appended) and self._fields() == other._fields()

    def __repr__(self) -> str:
        return f"Appended{self._fields()}"

    def _fields(self) -> tuple[int, int, int]:
        return self.base_offset, self.next_offset, self.max_timestamp


class WritableLog:
    """The base of `Log`. None of its methods waits for the disk."""

    def __init__(
        self, directory: LogDirectory, state: LogState, config: TopicConfig, clock: BrokerClock
    ) -> None:
        self.directory = directory
        self.name = directory.path.name
        self.configure(config)
        self._clock = clock
        self._lock = threading.Lock()
        self._disk = LogDisk(directory, state.sequence)
        self._disk_lock = DiskLock(directory.fs)
        self._syncing_to = 0
        self._syncing: SyncJob | None = None
        self._adopt(state)
        self.uncheckpointed_bytes = 0
        self.written = WriteRate()

    def configure(self, config: TopicConfig, max_segment_bytes: int = NEVER) -> None:
        self.config, self.max_segment_bytes = config, max_segment_bytes
        self.admission_rules = admission_rules(self.name, config)
        self._limits = RollLimits(config, max_segment_bytes)

    def _adopt(self, state: LogState) -> None:
        """Become `state`, all of which is synced."""
        self._closed = tuple(state.segments[:-1])
        self._active = state.segments[-1]
        self._active.files.pinned_index = self._active.sparse_index()
        self.epochs = state.epochs
        self.producers = state.producers
        self.start_offset = self.kept_from = state.start_offset
        """The files lose only what precedes `kept_from`, which is the start that `log.state` holds."""
        self.end_offset = state.end_offset
        self.cleaned_to = state.cleaned_to
        self.synced_offset = state.end_offset
        self._journaled_offset = 0
        self._journaling: Tail | None = None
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
    def durable_offset(self) -> int:
        """What precedes it is synced, in the segments or in a journal."""
        return max(self.synced_offset, self._journaled_offset)

    @property
    def unjournaled_bytes(self) -> int | None:
        """None if a journal cannot stand in for the next sync."""
        return None if self.unrecoverable_tail else self._disk.unjournaled_bytes(self._active)

    @property
    def has_unsynced_roll(self) -> bool:
        return self.synced_offset < self._active.base_offset

    def append(self, batch: Writable) -> Appended:
        """Give an admitted batch its offsets and write it. A retry gets the offsets that it had before."""
        header = read_header(batch)
        if len(batch) > self.config.segment_bytes and not self.config.internal:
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
            base_offset, wall_ms = self.end_offset, self._clock.wall.now_ms()
            stamp(batch, base_offset, self.epochs.latest)
            self._write(batch, header, wall_ms + self._clock.offset_ms)
            if header.producer_id >= 0:
                marker = read_marker(batch) if header.attributes & CONTROL else None
                self.producers.record(header, base_offset, marker, wall_ms)
            return Appended(base_offset, self.end_offset, header.max_timestamp)

    def append_all(self, batches: Sequence[Writable]) -> Sequence[Appended | CordwoodError]:
        """What `append` would return or raise for each in turn. If they can, they share one write."""
        if len(batches) > 1:
            try:
                if joined := self._append_joined(batches):
                    return joined
            except StorageError:
                pass  # Some may fit where all do not.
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
                self._write(run, last, self._clock.now_ms())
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

    def take_tail(self, max_bytes: int) -> Tail | None:
        """What a journal must hold to stand in for `sync`, if it can. Only for the appending thread."""
        if not self._disk_lock.take_if_free():
            return None
        try:
            self._journaling = (
                None if self.unrecoverable_tail else self._disk.take_tail(self._active, max_bytes)
            )
            return self._journaling
        finally:
            self._disk_lock.give_back()

    def note_journaled(self, tail: Tail) -> None:
        with self._lock:
            if tail is self._journaling:  # Or else the log was cut meanwhile.
                self._journaled_offset, self._journaling = tail.next_offset, None

    def begin_sync(self) -> SyncJob | None:
        """The work of `sync`, if it is of the plainest kind, for the appending thread to have done elsewhere.

        That thread must then call `end_sync`. Until it does, the methods that block wait.
        """
        if not self._disk_lock.take_if_free():
            return None
        self._syncing_to = self.end_offset
        if not self.unrecoverable_tail and (sync := self._disk.take_plain_sync(self._syncing_to)):
            self._syncing = sync
            return sync
        self._disk_lock.give_back()
        return None

    def end_sync(self, error: Exception | None) -> None:
        assert self._syncing
        if error:
            self._disk.sync_failed(error, [self._syncing.file])
        else:
            self.synced_offset = self._syncing_to
        self._disk_lock.give_back()

    def _roll(self) -> None:
        self._disk.end_writing(self._active.files)
        self._closed = (*self._closed, self._active)
        self._active = Segment.empty(self.directory, self.end_offset, self._clock.now_ms())

    def _append_joined(self, batches: Sequence[Writable]) -> list[Appended] | None:
        headers, size, now_ms = [], 0, self._clock.now_ms()
        for batch in batches:
            headers.append(read_header(batch))
            size += len(batch)
        with self._lock:
            self._disk.require_online()
            fits = size <= _MAX_JOINED_BYTES and self._limits.takes_all(self._active, headers, size, now_ms)
            if not (fits and are_new_and_in_turn(self.producers.by_id, headers)):
                return None
            appended, offset, epoch = [], self.end_offset, self.epochs.latest
            for at, header in enumerate(headers):
                stamp(batches[at], offset, epoch)
                appended.append(each := Appended(offset, offset + header.record_count, header.max_timestamp))
                offset = each.next_offset
            data = memoryview(b"".join(batches))
            self._extend(data, now_ms, False)
            if headers[0].producer_id >= 0:
                wall_ms = now_ms - self._clock.offset_ms
                for at, each in enumerate(appended):
                    self.producers.record(headers[at], each.base_offset, None, wall_ms)
            return appended

    def _write(self, data: bytearray | memoryview, last: BatchHeader, now_ms: int) -> None:
        if self._limits.must_roll(self._active, last, len(data), now_ms):
            self._roll()
        self._extend(data, now_ms, bool(last.attributes & CONTROL))

    def _extend(self, data: bytearray | memoryview, now_ms: int, is_marker: bool) -> None:
        if self.directory.budget.levels:
            internal = self.config.internal or (is_marker and len(data) < _MAX_MARKER_BYTES)
            self.directory.budget.admit_records(self.name, len(data), internal=internal)
        self._disk.append(self._active, data)
        self._active = self._active.extended(data, self.config.index_interval_bytes, now_ms)
        self.end_offset = self._active.summary.next_offset
        self.size += len(data)
        self.uncheckpointed_bytes += len(data)
        self.written.note(len(data), now_ms)
