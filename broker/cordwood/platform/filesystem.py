"""Every file call that the broker makes, so that a test can fail any one of them or cut the power."""

import contextlib
import fcntl
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from cordwood.platform.reclaimer import Reclaimer


class File(Protocol):
    """An open file. It closes when the last reference goes, so no thread can close it under another."""

    def read(self, position: int, size: int) -> bytes:
        """Return `size` bytes, or fewer at the end of the file."""

    def is_cached(self, position: int) -> bool:
        """Whether that byte can be read without waiting for the disk. False if the system cannot tell."""

    def send(self, socket: int, position: int, size: int) -> int:
        """Lend a socket as many of those bytes as it takes now, and return how many. It never fails.

        They are not copied, so they must not change for as long as the socket may hold them.
        """

    def write(self, position: int, data: bytes | bytearray | memoryview) -> None: ...

    def start_writeback(self, position: int, size: int) -> None:
        """Hint that a sync will follow, so that the disk can begin. It promises nothing, and never fails."""

    def truncate(self, size: int) -> None: ...
    def size(self) -> int: ...

    def sync(self) -> None:
        """Make the contents durable. The file's name needs `sync_directory` too."""


class FileSystem(Protocol):
    def open(self, path: Path, *, write: bool = False) -> File:
        """Open a file; with `write`, create it if it is missing."""

    def names(self, directory: Path) -> list[str]: ...
    def exists(self, path: Path) -> bool: ...
    def make_directory(self, path: Path) -> None: ...
    def rename(self, source: Path, target: Path) -> None: ...

    def remove(self, path: Path) -> None:
        """Unlink a file. A missing one is no error. Space that is not needed yet may be freed later."""

    def remove_directory(self, path: Path) -> None: ...
    def sync_directory(self, path: Path) -> None: ...

    def lock(self, path: Path) -> Callable[[], None]:
        """Take an exclusive lock and return its release, or raise `BlockingIOError`."""


class LocalFile:
    __slots__ = ("descriptor",)

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        # `close` is bound early because module globals may be gone when the interpreter exits.
        close(self.descriptor)

    def read(self, position: int, size: int) -> bytes:
        return os.pread(self.descriptor, size, position)

    def is_cached(self, position: int) -> bool:
        if sys.platform == "linux":
            with contextlib.suppress(OSError):
                return os.preadv(self.descriptor, [bytearray(1)], position, os.RWF_NOWAIT) == 1
        return False

    def send(self, socket: int, position: int, size: int) -> int:
        if sys.platform == "linux":
            with contextlib.suppress(OSError):
                return os.sendfile(socket, self.descriptor, position, size)
        return 0

    def write(self, position: int, data: bytes | bytearray | memoryview) -> None:
        written = os.pwrite(self.descriptor, data, position)
        while written < len(data):
            written += os.pwrite(self.descriptor, memoryview(data)[written:], position + written)

    def start_writeback(self, position: int, size: int) -> None:
        if sys.platform == "linux":
            # Linux answers this advice by writing dirty pages out. Python has no sync_file_range.
            with contextlib.suppress(OSError):
                os.posix_fadvise(self.descriptor, position, size, os.POSIX_FADV_DONTNEED)

    def truncate(self, size: int) -> None:
        os.ftruncate(self.descriptor, size)

    def size(self) -> int:
        return os.fstat(self.descriptor).st_size

    def sync(self) -> None:
        if sys.platform == "darwin":
            # Plain fsync stops at the drive's cache there.
            fcntl.fcntl(self.descriptor, fcntl.F_FULLFSYNC)
        else:
            os.fdatasync(self.descriptor)


class LocalFileSystem:
    def __init__(self) -> None:
        self._reclaimer = Reclaimer(self.sync_directory)

    def open(self, path: Path, *, write: bool = False) -> LocalFile:
        return LocalFile(os.open(path, os.O_RDWR | os.O_CREAT if write else os.O_RDONLY, 0o644))

    def names(self, directory: Path) -> list[str]:
        return sorted(os.listdir(directory))

    def exists(self, path: Path) -> bool:
        return path.exists()

    def make_directory(self, path: Path) -> None:
        path.mkdir()

    def rename(self, source: Path, target: Path) -> None:
        with self._reclaimer.taking(target):
            source.replace(target)

    def remove(self, path: Path) -> None:
        with self._reclaimer.taking(path):
            path.unlink(missing_ok=True)

    def remove_directory(self, path: Path) -> None:
        path.rmdir()

    def sync_directory(self, path: Path) -> None:
        directory = self.open(path)
        if sys.platform == "darwin":
            directory.sync()
        else:
            os.fsync(directory.descriptor)

    def lock(self, path: Path) -> Callable[[], None]:
        file = self.open(path, write=True)
        fcntl.flock(file.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return lambda: fcntl.flock(file.descriptor, fcntl.LOCK_UN)
