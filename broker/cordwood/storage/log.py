"""One partition's log: its segments, its marks and its producers.

Methods that say they block wait for the disk: call them off the event loop. They run one at a time.
The others wait only for a short lock.
"""

import contextlib
import math
import threading
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from cordwood.config import NEVER, TopicConfig
from cordwood.platform import BrokerClock, SyncJob
from cordwood.records import BatchHeader, Writable, read_header, read_marker, stamp
from cordwood.storage.admission import admission_rules
from cordwood.storage.checkpoint import LogState
from cordwood.storage.disk import DiskLock, LogDisk
from cordwood.storage.epochs import Epochs
from cordwood.storage.hold import Hold, Timeline
from cordwood.storage.holes import punch_hole
from cordwood.storage.journal import Tail
from cordwood.storage.producers import ProducerState, ProducerStates, are_new_and_in_turn, find_duplicate
from cordwood.storage.replay import note_producers
from cordwood.storage.reserve import is_full
from cordwood.storage.rolling import RollLimits
from cordwood.storage.segment import Hole, LogDirectory, Segment, StaleView
from cordwood.storage.truncation import state_before
from cordwood.storage.view import LogView
from cordwood.storage.write_rate import WriteRate
from cordwood_client.errors import CordwoodError, RecordListTooLarge, StorageError

CHECKPOINT_BYTES = 32 << 20
"""Bounds how much a restart after a crash has to read."""
_MAX_JOINED_BYTES = 1 << 20
_MAX_MARKER_BYTES = 128


class Appended(NamedTuple):
    base_offset: int
    next_offset: int
    max_timestamp: int


class Log:
    """Always: start_offset <= stable_offset <= high_watermark <= end_offset, and synced_offset <= end_offset.

    Only `truncate` and `reset` lower any of them, except that the start may go back as far as `kept_from`.
    """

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
        self.hold = Hold()
        self.arrivals: Timeline = ()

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
    def disk_bytes(self) -> int:
        closed = self._closed
        return self.size - (closed[0] if closed else self._active).files.hole.size

    @property
    def durable_offset(self) -> int:
        """What precedes it is synced, in the segments or in a journal."""
        return max(self.synced_offset, self._journaled_offset)

    @property
    def unjournaled_bytes(self) -> int | None:
        """None if a journal cannot stand in for the next sync."""
        return None if self.unrecoverable_tail else self._disk.unjournaled_bytes(self._active)

    @property
    def has_unsaved_state(self) -> bool:
        return not self.failure and self._saved_at != (self.end_offset, self.high_watermark)

    @property
    def has_unsynced_roll(self) -> bool:
        return self.synced_offset < self._active.base_offset

    def was_lent_from(self, offset: int) -> bool:
        """Whether a socket was ever given pages of the segment that holds `offset`."""
        view = self.view()
        return view.segments[view.slot_of(offset)].files.lent_at > -math.inf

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
                self.max_segment_bytes,
                self.kept_from if self.kept_from < self.start_offset else NEVER,
                self.hold,
                self.arrivals,
            )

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

    def advance_start(self, offset: int, kept_from: int = NEVER) -> None:
        """Hide everything before `offset`. The caller has made the move durable."""
        with self._lock:
            self.kept_from = max(self.kept_from, min(offset, kept_from, self.end_offset))
            self.start_offset = max(self.kept_from, min(offset, self.end_offset))
            self.high_watermark = max(self.high_watermark, self.start_offset)
            self.stable_offset = max(self.stable_offset, self.start_offset)

    def producer_snapshot(self) -> ProducerStates:
        with self._lock:
            return self.producers.copy()

    def expire_producers(self, seen_before_ms: int) -> None:
        with self._lock:
            self.producers.expire(seen_before_ms, self._clock.wall.now_ms())

    def mark_cleaned(self, offset: int) -> None:
        """Record the end of a round of compaction. Blocks."""
        with self._disk_lock:
            self.cleaned_to = min(offset, self.end_offset)
            self.checkpoint()

    def begin_epoch(self, epoch: int) -> None:
        """Stamp later batches with `epoch`. Blocks."""
        with self._disk_lock:
            with self._lock:
                if epoch != self.epochs.latest:
                    self.epochs = self.epochs.beginning(epoch, self.end_offset)
                    # So that if this save fails, the next sync makes up for it.
                    self.unrecoverable_tail = True
            try:
                self.sync()
            except OSError as error:
                if not is_full(error):  # Only a leader can free space, so it must not wait for any.
                    raise

    def sync(self) -> None:
        """Make all that was appended so far durable. Blocks."""
        with self._disk_lock:
            with self._lock:
                end_offset, needs_state = self.end_offset, self.unrecoverable_tail
            if needs_state:
                self.checkpoint()
            else:
                self._sync_to(end_offset)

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

    def sync_journaled(self) -> None:
        """Stop depending on any journal, which takes no space on the disk. Blocks."""
        with self._disk_lock:
            self._sync_to(self._journaled_offset)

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

    def checkpoint(self) -> None:
        """Sync, and save the state so that a restart need not read what precedes it. Blocks."""
        with self._disk_lock:
            state = self._capture()
            self._save(state, urgent=self.unrecoverable_tail and self.synced_offset < state.end_offset)

    def drop_segments(self, count: int) -> None:
        """Unlink up to `count` of the oldest closed segments, as far as they precede the start. Blocks."""
        with self._disk_lock:
            state = self._capture()
            count = sum(each.base_offset <= state.start_offset for each in state.segments[1 : count + 1])
            dropped, state.segments = state.segments[:count], state.segments[count:]
            state.producers.forget_aborted(state.start_offset)
            try:
                # First, because what the producers wrote there must be remembered.
                self._save(state, urgent=True)
            except OSError as error:
                if not is_full(error):
                    raise
                # Even the reserve is gone, and only this can make room.
                self._drop(dropped)
                self._save(state, urgent=True)
            else:
                self._drop(dropped)

    def swap(self, old: Sequence[Segment], new: Segment, spent_markers: Collection[int] = ()) -> None:
        """Replace adjacent closed segments with the cleaner's synced output. Blocks."""
        with self._disk_lock:
            state = self._capture()
            first = next((at for at, each in enumerate(self._closed) if each.files is old[0].files), None)
            if first is None or self._closed[first : first + len(old)] != tuple(old):
                raise StaleView
            state.segments[first : first + len(old)] = [new]
            state.producers.forget_aborted(0, spent_markers)
            self._disk.sync_names()
            self._save(state, urgent=True)
            output = new.files.cleaned_path = self.directory.cleaned_path(
                new.base_offset, new.files.generation
            )
            with self._lock:
                self._closed = (*self._closed[:first], new, *self._closed[first + len(old) :])
                self.size += new.size - sum(segment.size for segment in old)
                self.producers.forget_aborted(0, spent_markers)
            for segment in old:
                segment.files.retire()
            with self._disk.offline_on_error():
                self.directory.fs.rename(output, new.files.path)
            new.files.cleaned_path = None
            self._unlink(old[1:])

    def punch_hole(self, oldest: Segment, hole: Hole) -> bool:
        """Free the start of the oldest closed segment. False if the file system cannot. Blocks."""
        with self._disk_lock:
            state = self._capture()
            if self._closed[:1] != (oldest,):
                raise StaleView
            if hole != oldest.files.hole:
                # The state goes first, so that what a crash leaves of those bytes is never read.
                state.segments[0] = oldest.with_hole(hole)
                self._save(state, urgent=True)
                with self._lock:
                    self._closed = (state.segments[0], *self._closed[1:])
                oldest.files.retire()
            return punch_hole(state.segments[0], state.epochs)

    def sync_names(self) -> None:
        """Make sure that no power cut brings back a file that was unlinked or replaced. Blocks."""
        with self._disk_lock:
            self._disk.require_online()
            self._disk.sync_names()

    def truncate(self, offset: int) -> None:
        """Remove the batches that end at or after `offset`. Only a follower may. Blocks."""
        with self._disk_lock:
            view = self.view()
            if offset < view.end_offset:
                state = state_before(offset, view, self.epochs, self.producer_snapshot())
                self._restart_from(state, view.segments[view.slot_of(offset) :])

    def reset(self, offset: int, producers: Mapping[int, ProducerState], epochs: Epochs) -> None:
        """Discard everything and go on from `offset`. Only a follower may. Blocks."""
        with self._disk_lock:
            empty = Segment.empty(self.directory, offset, self._clock.now_ms())
            state = LogState(
                [empty],
                start_offset=offset,
                epochs=epochs.cut_at(offset),
                producers=ProducerStates(producers),
            )
            self._restart_from(state, self.view().segments)

    def close(self, reason: str) -> None:
        """Refuse all further use, without saving anything. Blocks until the disk is idle."""
        with self._disk_lock, self._lock:
            self._disk.close(reason)
            for segment in (*self._closed, self._active):
                segment.files.retire()

    def _sync_to(self, offset: int) -> None:
        if self.synced_offset < offset:
            self._disk.sync()
            self._disk.note_synced(offset)
            self.synced_offset = offset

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
                for header in map(read_header, batches):
                    self.producers.record(header, None, now_ms - self._clock.offset_ms)
            return appended

    def _write(self, data: bytearray | memoryview, last: BatchHeader) -> None:
        now_ms = self._clock.now_ms()
        if self._limits.must_roll(self._active, last, len(data), now_ms):
            self._roll()
        self._extend(data, now_ms, is_marker=last.is_control)

    def _extend(self, data: bytearray | memoryview, now_ms: int, *, is_marker: bool = False) -> None:
        if self.directory.budget.levels:
            internal = self.config.internal or (is_marker and len(data) < _MAX_MARKER_BYTES)
            self.directory.budget.admit_records(self.name, len(data), internal=internal)
        self._disk.append(self._active, data)
        self._active = self._active.extended(data, self.config.index_interval_bytes, now_ms)
        self.end_offset = self._active.summary.next_offset
        self.size += len(data)
        self.uncheckpointed_bytes += len(data)
        self.written.note(len(data), now_ms)

    def _capture(self) -> LogState:
        with self._lock:
            self._disk.require_online()
            # An empty active segment has a file too: its name says where the log ends if all else is lost.
            # That is worth less than the checkpoint, which may be what frees a full disk.
            with contextlib.suppress(OSError):
                self._disk.writer(self._active.files)
            self.uncheckpointed_bytes = 0
            return LogState(
                [*self._closed, self._active],
                start_offset=self.kept_from,
                high_watermark=self.high_watermark,
                cleaned_to=self.cleaned_to,
                epochs=self.epochs,
                producers=self.producers.copy(),
            )

    def _save(self, state: LogState, *, urgent: bool) -> None:
        self._disk.save(state, urgent=urgent)
        self._disk.confirm(state)
        self._saved_at = (state.end_offset, state.high_watermark)
        with self._lock:
            self.unrecoverable_tail &= self.end_offset > state.end_offset
            self.synced_offset = state.end_offset

    def _drop(self, oldest: Sequence[Segment]) -> None:
        with self._lock:
            self._closed = self._closed[len(oldest) :]
            self.size -= sum(segment.size for segment in oldest)
            self.producers.forget_aborted(self.kept_from)
        self._unlink(oldest)

    def _unlink(self, segments: Sequence[Segment]) -> None:
        for segment in segments:
            segment.files.retire()
            self.directory.remove_segment(segment.base_offset)

    def _restart_from(self, state: LogState, discarded: Sequence[Segment]) -> None:
        active = state.segments[-1]
        with self._disk.offline_on_error():
            # Lowered first, or a crash would make the missing tail look like damage.
            self._disk.lower_mark(min(self.synced_offset, state.end_offset))
            self._disk.save(state, urgent=True)
            with self._lock:
                for segment in discarded:
                    segment.files.retire()
                self._adopt(state)
                file = self._disk.writer(active.files)
            self._unlink([each for each in reversed(discarded) if each.base_offset != active.base_offset])
            file.truncate(active.size)
            file.sync()
            self._disk.sync_names()
        self._disk.confirm(state)
