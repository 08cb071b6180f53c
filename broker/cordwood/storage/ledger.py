"""A small durable map. Each commit is one appended frame and one sync, so it is all or nothing."""

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cordwood.platform import File, FileSystem
from cordwood.storage.durable import Synced, SyncedMark, frame, publish_draft, read_file, unframe, write_draft
from cordwood_client.errors import StorageError

_MIN_REWRITE_BYTES = 1 << 20


class Ledger:
    """The first frame holds a sequence number and the whole map; each later one holds a commit."""

    _file: File
    _size: int
    _rewrite_at: int
    _suspect: bool

    def __init__(self, fs: FileSystem, path: Path, *, create: bool) -> None:
        self._fs = fs
        self._path = path
        self._mark = SyncedMark(fs, path.with_name(path.name + ".synced"))
        self._lock = threading.Lock()
        self._values: dict[str, Any] = {}
        self._sequence = 0
        if not create:
            self._replay()
        # Rewriting drops a torn tail, and makes durable whatever was only in the page cache.
        self._rewrite()

    def values(self) -> dict[str, Any]:
        with self._lock:
            return dict(self._values)

    def commit(self, changes: Mapping[str, Any]) -> None:
        """Set each key, or remove it where the value is None. Blocks until that is durable."""
        data = frame(changes)
        with self._lock:
            try:
                if self._suspect or self._size > self._rewrite_at:
                    self._rewrite()
                self._suspect = True
                self._file.write(self._size, data)
                self._file.sync()
                self._mark.write(Synced(self._sequence, self._size + len(data)))
            except OSError as error:
                raise StorageError(
                    f"Cannot write {self._path}: {error.strerror}. Free some space or repair the disk."
                ) from error
            self._suspect = False
            self._size += len(data)
            self._apply(changes)

    def _apply(self, changes: Mapping[str, Any]) -> None:
        for key, value in changes.items():
            if value is None:
                self._values.pop(key, None)
            else:
                self._values[key] = value

    def _replay(self) -> None:
        data = read_file(self._fs, self._path)
        first = unframe(data)
        if first is None:
            raise self._unusable("is missing or damaged")
        (self._sequence, self._values), end = first
        while found := unframe(data, end):
            changes, end = found
            self._apply(changes)
        synced = self._mark.read()
        if synced and synced > (self._sequence, end):
            raise self._unusable(f"is damaged at byte {end}, or is an old copy")

    def _unusable(self, why: str) -> StorageError:
        return StorageError(
            f"{self._path} {why}. It holds the topics and their settings, so the broker will not guess. "
            "Restore the data directory from a backup, or start with an empty one. Nothing was changed."
        )

    def _rewrite(self) -> None:
        data = frame([self._sequence + 1, self._values])
        draft = write_draft(self._fs, self._path, data)
        # After a failed write or sync the file's cached pages cannot be trusted, so only a new file will do.
        self._suspect = True
        self._sequence += 1
        publish_draft(self._fs, draft, self._path)
        self._file = self._fs.open(self._path, write=True)
        self._size = len(data)
        self._rewrite_at = max(_MIN_REWRITE_BYTES, 4 * len(data))
        self._mark.write(Synced(self._sequence, self._size))
        self._suspect = False
