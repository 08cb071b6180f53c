"""One partition's log: its segments, its marks and its producers.

Methods that say they block wait for the disk: call them off the event loop. They run one at a time.
The others wait only for a short lock.
"""

import contextlib
import math
from collections.abc import Collection, Mapping, Sequence

from cordwood.config import NEVER, TopicConfig
from cordwood.platform import BrokerClock
from cordwood.storage.checkpoint import LogState
from cordwood.storage.epochs import Epochs
from cordwood.storage.hold import Hold, Timeline
from cordwood.storage.holes import punch_hole
from cordwood.storage.producers import ProducerState, ProducerStates
from cordwood.storage.reserve import is_full
from cordwood.storage.segment import Hole, LogDirectory, Segment, StaleView
from cordwood.storage.truncation import state_before
from cordwood.storage.view import LogView
from cordwood.storage.writable_log import WritableLog

CHECKPOINT_BYTES = 32 << 20
"""Bounds how much a restart after a crash has to read."""


class Log(WritableLog):
    """Always: start_offset <= stable_offset <= high_watermark <= end_offset, and synced_offset <= end_offset.

    Only `truncate` and `reset` lower any of them, except that the start may go back as far as `kept_from`.
    """

    def __init__(
        self, directory: LogDirectory, state: LogState, config: TopicConfig, clock: BrokerClock
    ) -> None:
        super().__init__(directory, state, config, clock)
        self.hold = Hold()
        self.arrivals: Timeline = ()

    @property
    def disk_bytes(self) -> int:
        closed = self._closed
        return self.size - (closed[0] if closed else self._active).files.hole.size

    @property
    def has_unsaved_state(self) -> bool:
        return not self.failure and self._saved_at != (self.end_offset, self.high_watermark)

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

    def sync_journaled(self) -> None:
        """Stop depending on any journal, which takes no space on the disk. Blocks."""
        with self._disk_lock:
            self._sync_to(self._journaled_offset)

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
