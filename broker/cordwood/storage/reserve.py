"""Disk space held back for the small writes that free more: without it a full disk would stay full."""

import errno
import os
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import TypeVar

from cordwood.platform import File, FileSystem

T = TypeVar("T")

RESERVE_BYTES = 1 << 20
"""And as much again for each `PARTITIONS_PER_RESERVE` partitions."""
PARTITIONS_PER_RESERVE = 256
ROOM_BYTES = 2 << 20
"""A full disk counts as such until this much can be written, so that it does not change back and forth."""
_STEP_BYTES = 32 << 10


def is_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


class Reserve:
    """A file that shrinks to make room for urgent metadata. All other writes wait until it has grown back."""

    def __init__(self, fs: FileSystem) -> None:
        self._fs = fs
        self.is_short = False
        self.disk_is_full = False
        """Records were refused for lack of space, and `look_for_room` has found none since."""
        self.listeners: list[Callable[[], None]] = []
        """Called when `disk_is_full` becomes true."""
        self._file: File | None = None
        self._free_bytes: Callable[[], int] = lambda: 0
        self._whole_bytes = RESERVE_BYTES
        self._room_bytes = ROOM_BYTES
        self._lock = fs.mutex()

    def open(self, path: Path) -> None:
        """Until this is called there is nothing to spend, and nothing to wait for. Blocks."""
        self._free_bytes = lambda: self._fs.free_bytes_at(path.parent)
        try:
            self._file = self._fs.open(path, write=True)
            self.is_short = self._file.size() < self._whole_bytes
            if self.is_short:
                self.refill()
                self._file.sync()
        except OSError as error:
            if not is_full(error):
                raise

    def close(self) -> None:
        if self._file:
            self._file.close()

    def cover(self, partitions: int) -> None:
        """Grow, so that a change can be stored for each of that many partitions. Blocks."""
        whole_bytes = RESERVE_BYTES * (1 + partitions // PARTITIONS_PER_RESERVE)
        if whole_bytes > self._whole_bytes and self._file:
            with self._lock:
                self._whole_bytes = whole_bytes
                self.is_short = not self._grow(self._file, whole_bytes)

    def refill(self) -> None:
        """Call before a write that can wait. Raises as a full disk does unless the reserve is whole."""
        if not self.is_short or self._file is None:
            return
        if self._lock.acquire(blocking=False):
            try:
                self.is_short = not self._grow(self._file, self._whole_bytes)
            finally:
                self._lock.release()
        if self.is_short:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def spend(self, write: Callable[[], T]) -> T:
        """Call `write`, and again with more room for as long as it finds the disk full. Blocks."""
        try:
            return write()
        except OSError as error:
            if not is_full(error) or self._file is None:
                raise
        with self._lock:
            self.is_short = True
            while True:
                # A little at a time, since another program may take whatever is let go.
                self._file.truncate(size := max(0, self._file.size() - _STEP_BYTES))
                try:
                    return write()
                except OSError as error:
                    if not is_full(error) or size == 0:
                        self._grow(self._file, self._whole_bytes)
                        raise

    def note_refusal(self, size: int) -> None:
        """That many bytes of records found no space."""
        self._room_bytes = max(self._room_bytes, size)
        if not self.disk_is_full:
            self.disk_is_full = True
            for listener in self.listeners:
                listener()

    def look_for_room(self) -> None:
        """Clear `disk_is_full` if there is room again. Blocks."""
        with self._lock:
            if self._file is None:
                return
            wanted = self._whole_bytes + self._room_bytes
            # Free space does not show a quota, so only a write is proof. It must leave room for others.
            if self._free_bytes() < wanted - self._file.size() + self._room_bytes:
                return
            has_room = self._grow(self._file, wanted)
            self._file.truncate(size := min(self._file.size(), self._whole_bytes))
            self.is_short &= size < self._whole_bytes
            if has_room:
                self.disk_is_full, self._room_bytes = False, ROOM_BYTES

    def _grow(self, file: File, size: int) -> bool:
        """False if the disk is full. Another failure, such as a limit on file size, refuses no records."""
        try:
            for position in range(file.size(), size, _STEP_BYTES):
                # Not zeros, which take no space on a file system that compresses.
                file.write(position, Random(position).randbytes(min(_STEP_BYTES, size - position)))
        except OSError as error:
            return not is_full(error)
        return True
