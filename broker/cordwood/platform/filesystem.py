"""Every file call that the broker makes, so that a test can fail any one of them or cut the power."""

import contextlib
import errno
import fcntl
import functools
import os
import stat
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from cordwood.platform.descriptors import Descriptor, DescriptorCache
from cordwood.platform.reclaimer import Reclaimer

_DESCRIPTOR_WAIT_SECONDS = 0.05
_UNSUPPORTED = (errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY, errno.EINVAL)
_KEEP_SIZE_AND_PUNCH = 0x01 | 0x02


class FileStatus(NamedTuple):
    size: int
    allocated_bytes: int
    """What `du` counts."""
    is_directory: bool


class Readable(Protocol):
    def read(self, position: int, size: int) -> bytes:
        """Return `size` bytes, or fewer at the end of the file."""

    def is_cached(self, position: int) -> bool:
        """Whether that byte can be read without waiting for the disk. False if the system cannot tell."""

    def send(self, socket: int, position: int, size: int) -> int:
        """Lend a socket as many of those bytes as it takes now, and return how many. It never fails.

        They are not copied, so they must not change for as long as the socket may hold them.
        """


class File(Readable, Protocol):
    """An open file, which its owner must close. Close one that is open for writing before its name changes.

    A call on that kind may fail for lack of descriptors, and has then done nothing.
    """

    def write(self, position: int, data: bytes | bytearray | memoryview) -> None: ...

    def start_writeback(self, position: int, size: int) -> None:
        """Hint that a sync will follow, so that the disk can begin. It promises nothing, and never fails."""

    def punch_hole(self, position: int, size: int) -> bool:
        """Turn that range into zeros that take no space. False if the file system cannot."""

    def truncate(self, size: int) -> None: ...
    def size(self) -> int: ...

    def sync(self) -> None:
        """Make the contents durable. The file's name needs `sync_directory` too."""

    def close(self) -> None:
        """Calls under way in other threads finish, and later ones raise `FileClosed`. It never fails."""


class Mutex(Protocol):
    def acquire(self, blocking: bool = True) -> bool: ...
    def release(self) -> None: ...
    def __enter__(self) -> bool: ...
    def __exit__(self, kind: Any, error: Any, traceback: Any, /) -> None: ...


class FileSystem(Protocol):
    def open(self, path: Path, *, write: bool = False) -> File:
        """Open a file; with `write`, create it if it is missing."""

    def names(self, directory: Path) -> list[str]: ...
    def exists(self, path: Path) -> bool: ...
    def status(self, path: Path) -> FileStatus: ...
    def free_bytes_at(self, path: Path) -> int: ...
    def total_bytes_at(self, path: Path) -> int: ...
    def make_directory(self, path: Path) -> None: ...
    def rename(self, source: Path, target: Path) -> None: ...

    def remove(self, path: Path) -> None:
        """Unlink a file. A missing one is no error. Space that is not needed yet may be freed later."""

    def remove_directory(self, path: Path) -> None: ...
    def sync_directory(self, path: Path) -> None: ...

    def lock(self, path: Path) -> Callable[[], None]:
        """Take an exclusive lock and return its release, or raise `BlockingIOError`."""

    def mutex(self, *, reentrant: bool = False) -> Mutex:
        """For a lock that is held across a sync, and so waits as long as the disk does."""

    def wait_for_descriptors(self) -> None:
        """Give other threads a moment to close theirs."""


class LocalFile:
    __slots__ = ("descriptor",)

    def __init__(self, descriptor: Descriptor) -> None:
        self.descriptor = descriptor

    def read(self, position: int, size: int) -> bytes:
        with self.descriptor as number:
            return os.pread(number, size, position)

    def is_cached(self, position: int) -> bool:
        if sys.platform == "linux":
            with contextlib.suppress(OSError), self.descriptor as number:
                return os.preadv(number, [bytearray(1)], position, os.RWF_NOWAIT) == 1
        return False

    def send(self, socket: int, position: int, size: int) -> int:
        if sys.platform == "linux":
            with contextlib.suppress(OSError), self.descriptor as number:
                return os.sendfile(socket, number, position, size)
        return 0

    def write(self, position: int, data: bytes | bytearray | memoryview) -> None:
        with self.descriptor as number:
            written = os.pwrite(number, data, position)
            while written < len(data):
                written += os.pwrite(number, memoryview(data)[written:], position + written)

    def start_writeback(self, position: int, size: int) -> None:
        if sys.platform == "linux":
            # Linux answers this advice by writing dirty pages out. Python has no sync_file_range.
            with contextlib.suppress(OSError), self.descriptor as number:
                os.posix_fadvise(number, position, size, os.POSIX_FADV_DONTNEED)

    def punch_hole(self, position: int, size: int) -> bool:
        if sys.platform == "linux":
            with self.descriptor as number:
                error = _fallocate()(number, _KEEP_SIZE_AND_PUNCH, position, size)
            if error and error not in (*_UNSUPPORTED, errno.ENOSYS):
                raise OSError(error, os.strerror(error))
            return not error
        return False

    def truncate(self, size: int) -> None:
        with self.descriptor as number:
            os.ftruncate(number, size)

    def size(self) -> int:
        with self.descriptor as number:
            return os.fstat(number).st_size

    def sync(self) -> None:
        with self.descriptor as number:
            _sync(number, getattr(os, "fdatasync", os.fsync))

    def close(self) -> None:
        self.descriptor.close()


@functools.cache
def _fallocate() -> Callable[[int, int, int, int], int]:
    """Gives the error's number, or 0. Python's own `posix_fallocate` takes no mode."""
    import ctypes  # Only here, so that a broker starts sooner.

    call = ctypes.CDLL(None, use_errno=True).fallocate
    call.argtypes = ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64
    return lambda *arguments: ctypes.get_errno() if call(*arguments) else 0


def _sync(number: int, plain_sync: Callable[[int], None]) -> None:
    """On macOS a plain sync stops at the drive's cache, but some file systems there offer no other."""
    if hasattr(fcntl, "F_FULLFSYNC"):
        try:
            fcntl.fcntl(number, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
    plain_sync(number)


class LocalFileSystem:
    def __init__(self) -> None:
        self._descriptors = DescriptorCache()
        self._reclaimer = Reclaimer(self.sync_directory)

    def open(self, path: Path, *, write: bool = False) -> LocalFile:
        return LocalFile(Descriptor(self._descriptors, path, write=write))

    def names(self, directory: Path) -> list[str]:
        return sorted(self._descriptors.with_room(os.listdir, directory))

    def exists(self, path: Path) -> bool:
        return path.exists()

    def status(self, path: Path) -> FileStatus:
        found = path.lstat()
        return FileStatus(found.st_size, found.st_blocks * 512, stat.S_ISDIR(found.st_mode))

    def free_bytes_at(self, path: Path) -> int:
        disk = os.statvfs(path)
        return disk.f_bavail * disk.f_frsize

    def total_bytes_at(self, path: Path) -> int:
        disk = os.statvfs(path)
        return disk.f_blocks * disk.f_frsize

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
        with contextlib.closing(self.open(path)) as directory, directory.descriptor as number:
            _sync(number, os.fsync)

    def lock(self, path: Path) -> Callable[[], None]:
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(contextlib.closing(self.open(path, write=True)))
            number = stack.enter_context(file.descriptor)  # Held, since the lock goes with the descriptor.
            fcntl.flock(number, fcntl.LOCK_EX | fcntl.LOCK_NB)
            stack.callback(fcntl.flock, number, fcntl.LOCK_UN)
            return stack.pop_all().close

    def mutex(self, *, reentrant: bool = False) -> Mutex:
        return threading.RLock() if reentrant else threading.Lock()

    def wait_for_descriptors(self) -> None:
        time.sleep(_DESCRIPTOR_WAIT_SECONDS)
