"""A log's dealings with the disk: what awaits a sync, the saved state, and which failures are final."""

import contextlib
import logging
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from cordwood.platform import File, FileSystem, SyncJob, lacks_descriptors
from cordwood.storage.checkpoint import STATE_FILE, SYNCED_FILE, LogState, encode_state
from cordwood.storage.durable import (
    Synced,
    SyncedMark,
    publish_draft,
    sync_directory,
    write_draft,
)
from cordwood.storage.journal import Tail
from cordwood.storage.reserve import is_full
from cordwood.storage.segment import LogDirectory, Segment, SegmentFiles
from cordwood_client.errors import StorageError

logger = logging.getLogger(__name__)


class DiskLock:
    """A re-entrant lock that can also be had without waiting, though never ahead of somebody who waits."""

    def __init__(self, fs: FileSystem) -> None:
        self._lock = fs.mutex(reentrant=True)
        self._claims: list[None] = []

    def __enter__(self) -> None:
        self._claims.append(None)
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()
        self._claims.pop()

    def take_if_free(self) -> bool:
        return not self._claims and self._lock.acquire(blocking=False)

    def give_back(self) -> None:
        self._lock.release()


class LogDisk:
    """`writer`, `append` and `end_writing` may run beside the rest, which block and must take turns."""

    def __init__(self, directory: LogDirectory, sequence: int) -> None:
        self.failure: str | None = None
        self._directory = directory
        self._sequence = sequence
        self._mark = SyncedMark(directory.fs, directory.path / SYNCED_FILE)
        self._lock = threading.Lock()
        self._unsynced_files: list[File] = []
        self._unsynced_names = False
        self._unjournaled_at: int | None = None
        """Where the bytes of the first unsynced file start that are in no journal either."""
        self._rolled_files: list[File] = []
        """The next sync closes them."""

    def require_online(self) -> None:
        if self.failure:
            raise StorageError(self.failure)

    @contextlib.contextmanager
    def offline_on_error(self) -> Iterator[None]:
        """For calls after whose failure the disk's state is unknown. A failed sync must never be retried."""
        try:
            yield
        except OSError as error:
            self.go_offline(error)
            raise StorageError(self.failure) from error

    def go_offline(self, error: Exception) -> None:
        path, why = self._directory.path, getattr(error, "strerror", error)
        self.failure = (
            f"{path.name} is offline because its disk failed ({why}). Repair the disk under {path.parent}, "
            "then restart the broker."
        )
        logger.error("%s", self.failure)

    def writer(self, files: SegmentFiles) -> File:
        if files.writer is None:
            files.writer = self._directory.fs.open(files.path, write=True)
            with self._lock:
                self._unsynced_names = True
        return files.writer

    def end_writing(self, files: SegmentFiles) -> None:
        writer, files.writer = files.writer, None
        if writer:
            with self._lock:
                self._rolled_files.append(writer)

    def append(self, segment: Segment, data: bytearray | memoryview) -> None:
        """Write all of `data` at the end of the segment, or none of it."""
        try:
            self._directory.reserve.refill()
            file = segment.files.writer or self.writer(segment.files)
            file.write(segment.summary.size, data)
        except OSError as error:
            if is_full(error):
                self._directory.reserve.note_refusal(len(data))
            if (partial := segment.files.writer) and not lacks_descriptors(error):
                with self.offline_on_error():
                    partial.truncate(segment.size)
            name = self._directory.path.name
            raise StorageError(
                f"Cannot write to {name}: {error.strerror}. {_remedy(error)}, then retry."
            ) from error
        with self._lock:
            if not self._unsynced_files:
                self._unjournaled_at = segment.summary.size
            if not self._unsynced_files or self._unsynced_files[-1] is not file:
                self._unsynced_files.append(file)

    def sync(self) -> None:
        self.require_online()
        with self._lock:
            files, self._unsynced_files = self._unsynced_files, []
            names, self._unsynced_names = self._unsynced_names, False
            rolled = len(self._rolled_files)
        try:
            for file in files:
                file.sync()
        except OSError as error:
            self.sync_failed(error, files, names)
            self.require_online()
            raise
        self._close_rolled(rolled)
        if names:
            self.sync_names()

    def sync_failed(self, error: Exception, files: Sequence[File], names: bool = False) -> None:
        """Go offline, unless the sync was never begun and so may be retried."""
        if not lacks_descriptors(error):
            self.go_offline(error)
            return
        with self._lock:
            self._unsynced_files[:0] = files
            self._unsynced_names |= names
            self._unjournaled_at = None

    def take_plain_sync(self, offset: int) -> SyncJob | None:
        """What `sync` and `note_synced` would do, if that concerns one file only. The caller must do it."""
        with self._lock:
            if self.failure or self._unsynced_names or len(self._unsynced_files) != 1:
                return None
            if sync := self._mark.after_sync_of(self._unsynced_files[0], self._sequence, offset):
                self._unsynced_files.clear()
            return sync

    def unjournaled_bytes(self, active: Segment) -> int | None:
        """None unless they are all that a sync would have to make durable."""
        with self._lock:
            if self.failure or self._unsynced_names or self._unsynced_files != [active.files.writer]:
                return None
            return None if self._unjournaled_at is None else active.summary.size - self._unjournaled_at

    def take_tail(self, active: Segment, max_bytes: int) -> Tail | None:
        """Those bytes. If no journal then makes them durable, the caller must sync."""
        if not (size := self.unjournaled_bytes(active)) or size > max_bytes:
            return None
        end, next_offset = active.summary.size, active.summary.next_offset
        try:
            data = self._unsynced_files[0].read(end - size, size)
        except OSError:
            return None
        self._unjournaled_at = end
        tail = Tail(
            self._directory.path.name, self._sequence, active.base_offset, end - size, data, next_offset
        )
        return tail if len(data) == size else None

    def sync_names(self) -> None:
        try:
            sync_directory(self._directory.fs, self._directory.path)
        except OSError as error:
            self.sync_failed(error, (), names=True)
            self.require_online()
            raise

    def note_synced(self, offset: int) -> None:
        with contextlib.suppress(OSError):  # An older mark is still a true one.
            self._mark.write(Synced(self._sequence, offset))

    def lower_mark(self, offset: int) -> None:
        self._mark.write(Synced(self._sequence, offset), sync=True)

    def save(self, state: LogState, *, urgent: bool) -> None:
        """Sync, then replace `log.state`. After an `OSError` the old state stands, and the log is online.

        Only an urgent save draws on the reserve, and never for indexes, which can be rebuilt.
        """
        self.sync()
        state.sequence = self._sequence + 1
        try:
            self._directory.reserve.refill()
            for segment in state.segments:
                segment.save_index(keep_in_memory=segment is state.segments[-1])
            draft = self._write_draft(state)
        except OSError as error:
            if not (urgent and is_full(error)):
                raise
            draft = self._directory.reserve.spend(lambda: self._write_draft(state))
        with self.offline_on_error():
            publish_draft(self._directory.fs, draft, self._directory.path / STATE_FILE)
        self._sequence = state.sequence

    def confirm(self, state: LogState) -> None:
        """Tell the next start that `state` is durable, and that the active segment's file agrees with it."""
        with contextlib.suppress(OSError):
            # The first is synced, so that a state which is later lost cannot pass for one never saved.
            self._mark.write(Synced(state.sequence, state.end_offset), sync=state.sequence == 1)

    def close(self, reason: str) -> None:
        self.failure = self.failure or reason
        self._unsynced_files.clear()
        self._close_rolled(len(self._rolled_files))
        self._mark.close()

    def _close_rolled(self, count: int) -> None:
        with self._lock:
            files, self._rolled_files = self._rolled_files[:count], self._rolled_files[count:]
        for file in files:
            file.close()

    def _write_draft(self, state: LogState) -> Path:
        return write_draft(self._directory.fs, self._directory.path / STATE_FILE, encode_state(state))


def _remedy(error: OSError) -> str:
    if is_full(error):
        return "Free some space, or lower a retention limit"
    return "Raise the limit on open files (ulimit -n)" if lacks_descriptors(error) else "Check the disk"
