"""A small durable map. Each commit is one appended frame and one sync, so it is all or nothing."""

import contextlib
import shlex
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from cordwood.platform import File, FileSystem
from cordwood.storage.durable import (
    Synced,
    SyncedMark,
    frame,
    publish_draft,
    read_file,
    replace_file,
    unframe,
    write_draft,
)
from cordwood.storage.reserve import Reserve
from cordwood_client.errors import StorageError

_MIN_REWRITE_BYTES = 1 << 20
_FULL_DISK_REWRITE_BYTES = 128 << 10


class LedgerContents(NamedTuple):
    values: dict[str, Any]
    sequence: int
    snapshot_bytes: int
    synced_bytes: int
    size: int
    """Without any torn tail."""


def read_ledger(fs: FileSystem, path: Path) -> LedgerContents:
    """The first frame holds a sequence number and the whole map; each later one holds a commit."""
    data = read_file(fs, path)
    match unframe(data):
        case ([int(sequence), dict(values)], int(snapshot_bytes)) if _is_snapshot(sequence, values):
            end = snapshot_bytes
        case _:
            raise _unusable(path, "is missing or damaged")
    while found := unframe(data, end):
        if not _is_map(found[0]):
            raise _unusable(path, f"is damaged at byte {end}")
        changes, end = found
        _apply(changes, values)
    synced = max(_mark_of(fs, path).read() or Synced(0, 0), Synced(sequence, snapshot_bytes))
    # Each commit is synced before the next is written, so only the last can be torn.
    if synced > (sequence, end) or any(unframe(data, at) for at in range(end + 1, len(data))):
        raise _unusable(path, f"is damaged at byte {end}, or is an old copy")
    return LedgerContents(values, sequence, snapshot_bytes, synced.point, end)


def salvage_ledger(fs: FileSystem, path: Path) -> dict[str, Any]:
    """What the frames of a damaged ledger that can still be read add up to."""
    data, values, at = read_file(fs, path), dict[str, Any](), 0
    while at < len(data):
        match unframe(data, at):
            case ([int(), dict(changes)], int(end)) | (dict(changes), int(end)) if _is_map(changes):
                _apply(changes, values)
                at = end
            case _:
                at += 1
    return values


def replace_ledger(fs: FileSystem, path: Path, values: Mapping[str, Any]) -> Path:
    replace_file(fs, kept := path.with_name(f"{path.name}.damaged"), read_file(fs, path))
    synced = _mark_of(fs, path).read() or Synced(0, 0)
    replace_file(fs, path, frame([synced.sequence + 1, values]))
    return kept


class Ledger:
    def __init__(self, fs: FileSystem, path: Path, *, create: bool, reserve: Reserve | None = None) -> None:
        self._fs = fs
        self._path = path
        self._reserve = reserve or Reserve(fs)
        self._mark = _mark_of(fs, path)
        self._values_lock = threading.Lock()
        self._lock = fs.mutex()
        self._file: File | None = None
        """None after a failure: the file's cached pages cannot be trusted, so only a new file will do."""
        self._values: dict[str, Any] = {}
        self._sequence = self._size = self._snapshot_bytes = 0
        self._is_closed = False
        try:
            if create:
                self._rewrite()
            else:
                self._resume(read_ledger(fs, path))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Waits for a commit that is under way."""
        with self._lock:
            self._is_closed = True
            self._close_file()
            self._mark.close()

    def values(self) -> dict[str, Any]:
        """Does not wait for a commit that is under way, so the event loop may call it."""
        with self._values_lock:
            return dict(self._values)

    def commit(self, changes: Mapping[str, Any]) -> None:
        """Set each key, or remove it where the value is None. Blocks until that is durable."""
        data = frame(changes)
        with self._lock:
            if self._is_closed:
                raise StorageError(f"Cannot write {self._path}: the broker is stopping.")
            try:
                self._append(data)
            except OSError as error:
                self._close_file()
                # At once, or a restart might find a commit that was refused.
                with contextlib.suppress(OSError):
                    self._rewrite()
                raise StorageError(
                    f"Cannot write {self._path}: {error.strerror}. Free some space or repair the disk."
                ) from error
            with self._values_lock:
                _apply(changes, self._values)

    def _resume(self, found: LedgerContents) -> None:
        """Make durable what may be only in the page cache: in place, so that a full disk can start."""
        self._values, self._sequence, self._snapshot_bytes = found[:3]
        file = self._file = self._fs.open(self._path, write=True)
        file.write(found.synced_bytes, file.read(found.synced_bytes, found.size - found.synced_bytes))
        file.truncate(found.size)
        file.sync()
        self._fs.sync_directory(self._path.parent)
        self._note_synced(file, found.size)

    def _append(self, data: bytes) -> None:
        if self._size > max(_MIN_REWRITE_BYTES, 4 * self._snapshot_bytes):
            with contextlib.suppress(OSError):  # It can wait, and this commit may be the one that makes room.
                self._rewrite()
        elif self._reserve.is_short and self._size > self._snapshot_bytes + _FULL_DISK_REWRITE_BYTES:
            # Left to grow, the ledger would use up the reserve.
            self._snapshot_bytes = self._size  # So that a rewrite that fails is not tried at each commit.
            with contextlib.suppress(OSError):
                self._reserve.spend(self._rewrite)
        file = self._file or self._reserve.spend(self._rewrite)
        self._reserve.spend(lambda: file.write(self._size, data))
        file.sync()
        self._note_synced(file, self._size + len(data))

    def _rewrite(self) -> File:
        data = frame([self._sequence + 1, self._values])
        draft = write_draft(self._fs, self._path, data)
        self._close_file()
        self._sequence += 1
        publish_draft(self._fs, draft, self._path)
        file = self._fs.open(self._path, write=True)
        self._snapshot_bytes = len(data)
        self._note_synced(file, len(data))
        return file

    def _close_file(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    def _note_synced(self, file: File, size: int) -> None:
        self._file, self._size = file, size
        with contextlib.suppress(OSError):  # An older mark is still a true one.
            self._mark.write(Synced(self._sequence, size))


def _is_snapshot(sequence: int, values: object) -> bool:
    return 0 <= sequence < 2**62 and _is_map(values)


def _is_map(stored: object) -> bool:
    return isinstance(stored, dict) and all(isinstance(key, str) for key in stored)


def _apply(changes: Mapping[str, Any], values: dict[str, Any]) -> None:
    for key, value in changes.items():
        if value is None:
            values.pop(key, None)
        else:
            values[key] = value


def _mark_of(fs: FileSystem, path: Path) -> SyncedMark:
    return SyncedMark(fs, path.with_name(path.name + ".synced"))


def _unusable(path: Path, why: str) -> StorageError:
    return StorageError(
        f"{path} {why}. It holds the topics and their settings, so the broker will not guess. "
        "Nothing was changed. To save what can be saved, run: "
        f"cordwood verify {shlex.quote(str(path.parent))} --repair"
    )
