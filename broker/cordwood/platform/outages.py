"""What only a process can do to itself, for a broker that allows faults: fill its disk, freeze, or die."""

import errno
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from cordwood.platform.descriptors import Descriptor
from cordwood.platform.filesystem import LocalFile, LocalFileSystem

_AS_IF_KILLED = 137


class FillableFileSystem(LocalFileSystem):
    def __init__(self) -> None:
        super().__init__()
        self.room_bytes: int | None = None
        """Set while the disk is full. Only cutting a file short adds to it."""
        self.on_refusal: Callable[[], object] = lambda: None

    def open(self, path: Path, *, write: bool = False) -> LocalFile:
        file = super().open(path, write=write)
        return _FillableFile(file.descriptor, self) if write else file

    def free_bytes_at(self, path: Path) -> int:
        return super().free_bytes_at(path) if self.room_bytes is None else self.room_bytes


class _FillableFile(LocalFile):
    __slots__ = ("_fs",)

    def __init__(self, descriptor: Descriptor, fs: FillableFileSystem) -> None:
        super().__init__(descriptor)
        self._fs = fs

    def write(self, position: int, data: bytes | bytearray | memoryview) -> None:
        if self._fs.room_bytes is not None:
            self._take(max(0, position + len(data) - self.size()))
        super().write(position, data)

    def truncate(self, size: int) -> None:
        if self._fs.room_bytes is not None:
            self._take(min(0, size - self.size()))
        super().truncate(size)

    def _take(self, size_bytes: int) -> None:
        if (room := self._fs.room_bytes) is not None:
            if size_bytes > room:
                self._fs.on_refusal()
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            self._fs.room_bytes = room - size_bytes


def freeze(seconds: float) -> None:
    """On the event loop, this stops the broker from answering anyone."""
    time.sleep(seconds)


def die() -> NoReturn:
    """Not by a signal, which the first process of a container cannot send to itself."""
    os._exit(_AS_IF_KILLED)
