"""One partition's log.

The event loop appends and takes views, which only ever waits for the short `_lock`. Methods that say
they block wait for the disk: call them from another thread. They run one at a time, under `_disk_lock`.
"""

import contextlib
import errno
import logging
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from cordwood.config import TopicConfig
from cordwood.platform import BrokerClock, File
from cordwood.records import BatchHeader, iter_headers, read_header, read_marker, stamp
from cordwood.storage.checkpoint import STATE_FILE, SYNCED_FILE, LogState, encode_state
from cordwood.storage.durable import Synced, SyncedMark, publish_draft, write_draft
from cordwood.storage.epochs import Epochs
from cordwood.storage.producers import Producer, Producers, find_duplicate
from cordwood.storage.replay import note_producers
from cordwood.storage.rolling import must_roll
from cordwood.storage.segment import LogDirectory, Segment, StaleView
from cordwood.storage.view import LogView
from cordwood_client.errors import RecordListTooLarge, StorageError

logger = logging.getLogger(__name__)

CHECKPOINT_BYTES = 32 << 20
"""Bounds how much a restart after a crash has to read."""


class Appended(NamedTuple):
    base_offset: int
    next_offset: int
    max_timestamp: int


class Log:
    def __init__(
        self, directory: LogDirectory, state: LogState, config: TopicConfig, clock: BrokerClock
    ) -> None:
        self.directory = directory
        self.config = config
        self.failure: str | None = None
        """Why the log is offline. Set for good once the disk's state is unknown."""
        self._clock = clock
        self._lock = threading.Lock()
        self._disk_lock = threading.RLock()
        self._mark = SyncedMark(directory.fs, directory.path / SYNCED_FILE)
        self._sequence = state.sequence
        self._closed = tuple(state.segments[:-1])
        self._active = state.segments[-1]
        self._active.files.pinned_index = self._active.sparse_index()
        self._unsynced_files: list[File] = []
        self._unsynced_names = False
        self.epochs = state.epochs
        self.producers = state.producers
        self.start_offset = state.start_offset
        self.cleaned_to = state.cleaned_to
        self.synced_offset = state.end_offset
        self.high_watermark = min(max(state.high_watermark, state.start_offset), state.end_offset)
        self.stable_offset = self.producers.settle(self.high_watermark)
        self.size = sum(segment.size for segment in state.segments)
        self._saved_at = (state.end_offset, self.high_watermark)
        self.uncheckpointed_bytes = 0
        self.unrecoverable_tail = False
        """The tail has a gap or a new epoch, which recovery accepts only from a checkpoint."""

    @property
    def name(self) -> str:
        return self.directory.path.name

    @property
    def end_offset(self) -> int:
        return self._active.summary.next_offset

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
            self._require_online()
            return LogView(
                (*self._closed, self._active),
                self.start_offset,
                self.high_watermark,
                self.stable_offset,
                self.cleaned_to,
                self.epochs,
                self.producers.aborted,
            )

    def append(self, batch: bytearray) -> Appended:
        """Give an admitted batch its offsets and write it. A retry gets the offsets that it had before."""
        header = read_header(batch)
        if len(batch) > self.config.segment_bytes:
            raise RecordListTooLarge(
                f"{self.name} refused a batch of {len(batch):,} bytes because its segment.bytes is "
                f"{self.config.segment_bytes:,}. Send smaller batches, or raise segment.bytes."
            )
        with self._lock:
            self._require_online()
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

    def append_copied(self, data: memoryview, leader_epochs: Epochs) -> None:
        """Write verified batches from the leader, as they are."""
        with self._lock:
            self._require_online()
            for run, last in _runs_that_fit(data, self._active, self.config, self._clock.now_ms()):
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
            self._require_online()
            if self._active.size:
                self._roll()

    def advance_high_watermark(self, offset: int) -> None:
        with self._lock:
            self.high_watermark = max(self.high_watermark, min(offset, self.end_offset))
            self.stable_offset = max(self.start_offset, self.producers.settle(self.high_watermark))

    def advance_start(self, offset: int) -> None:
        """Hide everything before `offset`. The caller has made the move durable."""
        with self._lock:
            self.start_offset = max(self.start_offset, min(offset, self.end_offset))
            self.high_watermark = max(self.high_watermark, self.start_offset)
            self.stable_offset = max(self.stable_offset, self.start_offset)

    def mark_cleaned(self, offset: int) -> None:
        """Record the end of a round of compaction. Blocks."""
        self.cleaned_to = offset
        self.checkpoint()

    def producer_snapshot(self) -> Producers:
        with self._lock:
            return self.producers.copy()

    def expire_producers(self, seen_before_ms: int) -> None:
        with self._lock:
            self.producers.expire(seen_before_ms)

    def begin_epoch(self, epoch: int) -> None:
        """Stamp later batches with `epoch`. Blocks."""
        if epoch != self.epochs.latest:
            with self._lock:
                self.epochs = self.epochs.beginning(epoch, self.end_offset)
            self.checkpoint()

    def sync(self) -> None:
        """Make all that was appended so far durable. Blocks."""
        with self._disk_lock:
            if self.unrecoverable_tail:
                self.checkpoint()
            elif self.synced_offset < self.end_offset:
                with self._lock:
                    end_offset = self.end_offset
                self._sync_files()
                self._publish_synced(end_offset)

    def checkpoint(self) -> None:
        """Sync, and save the state so that a restart need not read what precedes it. Blocks."""
        with self._disk_lock:
            self._save(self._capture())

    def drop_segments(self, count: int) -> None:
        """Unlink the oldest closed segments, which lie before the start of the log. Blocks."""
        with self._disk_lock:
            with self._lock:
                dropped, self._closed = self._closed[:count], self._closed[count:]
                self.size -= sum(segment.size for segment in dropped)
                self.producers.forget_aborted(self.start_offset)
            try:
                # First, because what the producers wrote there must be remembered.
                self.checkpoint()
            finally:
                # Also when that failed: on a full disk, this is what makes room.
                self._unlink(dropped)

    def swap(self, old: Sequence[Segment], new: Segment, spent_markers: Collection[int] = ()) -> None:
        """Replace adjacent closed segments with the cleaner's synced output. Blocks."""
        fs = self.directory.fs
        with self._disk_lock:
            state = self._capture()
            first = next((at for at, each in enumerate(self._closed) if each.files is old[0].files), None)
            if first is None or self._closed[first : first + len(old)] != tuple(old):
                raise StaleView
            state.segments[first : first + len(old)] = [new]
            state.producers.forget_aborted(0, spent_markers)
            fs.sync_directory(self.directory.path)
            self._save(state)
            with self._offline_on_error():
                # Held open so that freeing its blocks, which is slow, happens outside the lock.
                replaced = old[0].files.open()
                with self._lock:
                    for segment in old:
                        segment.files.retire()
                    fs.rename(
                        self.directory.cleaned_path(new.base_offset, new.files.generation), new.files.path
                    )
                    self._closed = (*self._closed[:first], new, *self._closed[first + len(old) :])
                    self.size += new.size - sum(segment.size for segment in old)
                    self.producers.forget_aborted(0, spent_markers)
                del replaced
            self._unlink(old[1:])

    def truncate(self, offset: int) -> None:
        """Remove the batches that end at or after `offset`. Only a follower may. Blocks."""
        with self._disk_lock:
            view = self.view()
            if offset >= view.end_offset:
                return
            slot = view.slot_of(offset)
            cut = view.segments[slot]
            size = view.place_of(offset).bytes_before - sum(each.size for each in view.segments[:slot])
            kept = cut._replace(summary=cut.summary._replace(size=min(size, cut.size))).reindexed()
            end_offset = kept.summary.next_offset
            segments = [*view.segments[:slot], kept]
            producers = self.producer_snapshot()
            producers.roll_back(end_offset)
            state = LogState(segments, epochs=self.epochs.cut_at(end_offset), producers=producers)
            state.start_offset = min(self.start_offset, end_offset)
            state.high_watermark = min(self.high_watermark, end_offset)
            state.cleaned_to = min(self.cleaned_to, end_offset)
            self._restart_from(state, view.segments[slot:])

    def reset(self, offset: int, producers: Mapping[int, Producer], epochs: Epochs) -> None:
        """Discard everything and go on from `offset`. Only a follower may. Blocks."""
        with self._disk_lock:
            empty = Segment.empty(self.directory, offset, self._clock.now_ms())
            state = LogState(
                [empty], start_offset=offset, epochs=epochs.cut_at(offset), producers=Producers(producers)
            )
            self._restart_from(state, self.view().segments)

    def close(self, reason: str) -> None:
        """Refuse all further use, without saving anything. Blocks until the disk is idle."""
        with self._disk_lock, self._lock:
            self.failure = self.failure or reason
            for segment in (*self._closed, self._active):
                segment.files.retire()
                segment.files.writer = None
            self._unsynced_files.clear()
            self._mark.close()

    def _require_online(self) -> None:
        if self.failure:
            raise StorageError(self.failure)

    @contextlib.contextmanager
    def _offline_on_error(self) -> Iterator[None]:
        """For calls after whose failure the disk's state is unknown. A failed sync must never be retried."""
        try:
            yield
        except OSError as error:
            self.failure = (
                f"{self.name} is offline because its disk failed ({error.strerror}). Repair the disk under "
                f"{self.directory.path.parent}, then restart the broker."
            )
            logger.error("%s", self.failure)
            raise StorageError(self.failure) from error

    def _roll(self) -> None:
        self._active.files.writer = None
        self._closed = (*self._closed, self._active)
        self._active = Segment.empty(self.directory, self.end_offset, self._clock.now_ms())

    def _writer(self) -> File:
        files = self._active.files
        if files.writer is None:
            files.writer = self.directory.fs.open(files.path, write=True)
            self._unsynced_names = True
        return files.writer

    def _write(self, data: bytearray | memoryview, last: BatchHeader) -> None:
        if must_roll(self._active, last, len(data), self.config, self._clock.now_ms()):
            self._roll()
        try:
            file = self._writer()
            file.write(self._active.size, data)
        except OSError as error:
            if partial := self._active.files.writer:
                with self._offline_on_error():
                    partial.truncate(self._active.size)
            remedy = (
                "Free some space, or lower a retention limit"
                if error.errno == errno.ENOSPC
                else "Check the disk"
            )
            raise StorageError(
                f"Cannot write to {self.name}: {error.strerror}. {remedy}, then retry."
            ) from error
        if not self._unsynced_files or self._unsynced_files[-1] is not file:
            self._unsynced_files.append(file)
        self._active = self._active.extended(data, self.config.index_interval_bytes, self._clock.now_ms())
        self.size += len(data)
        self.uncheckpointed_bytes += len(data)

    def _sync_files(self) -> None:
        with self._lock:
            self._require_online()
            files, self._unsynced_files = self._unsynced_files, []
            names, self._unsynced_names = self._unsynced_names, False
        with self._offline_on_error():
            for file in files:
                file.sync()
            if names:
                self.directory.fs.sync_directory(self.directory.path)

    def _publish_synced(self, offset: int) -> None:
        # An older mark is still a true one.
        with contextlib.suppress(OSError):
            self._mark.write(Synced(self._sequence, offset))
        self.synced_offset = offset

    def _capture(self) -> LogState:
        with self._lock:
            self._require_online()
            # An empty active segment has a file too: its name says where the log ends if all else is lost.
            self._writer()
            self.uncheckpointed_bytes = 0
            return LogState(
                [*self._closed, self._active],
                start_offset=self.start_offset,
                high_watermark=self.high_watermark,
                cleaned_to=self.cleaned_to,
                epochs=self.epochs,
                producers=self.producers.copy(),
            )

    def _save(self, state: LogState) -> None:
        self._sync_files()
        for segment in state.segments:
            segment.save_index(keep_in_memory=segment is state.segments[-1])
        state.sequence = self._sequence + 1
        path = self.directory.path / STATE_FILE
        draft = write_draft(self.directory.fs, path, encode_state(state))
        with self._offline_on_error():
            publish_draft(self.directory.fs, draft, path)
        self._sequence = state.sequence
        self._saved_at = (state.end_offset, state.high_watermark)
        with self._lock:
            self.unrecoverable_tail &= self.end_offset > state.end_offset
        self._publish_synced(state.end_offset)

    def _unlink(self, segments: Sequence[Segment]) -> None:
        for segment in segments:
            segment.files.retire()
            self.directory.remove_segment(segment.base_offset)

    def _restart_from(self, state: LogState, discarded: Sequence[Segment]) -> None:
        active = state.segments[-1]
        with self._offline_on_error():
            # Lowered first, or a crash would make the missing tail look like damage.
            self._mark.write(Synced(self._sequence, min(self.synced_offset, state.end_offset)), sync=True)
            self._save(state)
            with self._lock:
                for segment in discarded:
                    segment.files.retire()
                self._closed, self._active = tuple(state.segments[:-1]), active
                self.epochs, self.producers = state.epochs, state.producers
                self.start_offset, self.cleaned_to = state.start_offset, state.cleaned_to
                self.high_watermark = max(state.high_watermark, state.start_offset)
                self.stable_offset = self.producers.settle(self.high_watermark)
                self.size = sum(segment.size for segment in state.segments)
                self.unrecoverable_tail = False
                file = self._writer()
            self._unlink(
                [segment for segment in reversed(discarded) if segment.base_offset != active.base_offset]
            )
            file.truncate(active.size)
            file.sync()
            self.directory.fs.sync_directory(self.directory.path)


def _runs_that_fit(
    data: memoryview, active: Segment, config: TopicConfig, now_ms: int
) -> Iterator[tuple[memoryview, BatchHeader]]:
    """Yield `data` whole if it fits the active segment, else batch by batch, each with its last header."""
    headers = list(iter_headers(data))
    last = headers[-1][1]
    if active.size and not must_roll(active, last, len(data), config, now_ms):
        yield data, last
    else:
        yield from ((data[position : position + header.size], header) for position, header in headers)
