"""Gives the space of large removed files back a little at a time, in the background.

Freed in one go, a segment can hold up every sync on its disk for tenths of a second.
"""

import contextlib
import fcntl
import mmap
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from cordwood.platform.descriptors import descriptor_shares

STEP_BYTES = mmap.PAGESIZE**2 // 8
"""The largest unit of the page cache, 2 MiB on most machines. Cutting one in two would write to it."""
_MIN_BYTES = 2 * STEP_BYTES
_MAX_WAITING_FILES = 64
_MAX_WAITING_BYTES = 4 << 30
_READER_WAITS = 100
_READER_WAIT_SECONDS = 0.01


def can_wait(size: int, waiting: list[int], free_bytes: int) -> bool:
    """Whether a file is worth freeing slowly, and its space will not be missed meanwhile."""
    held = size + sum(waiting)
    has_room = len(waiting) < _MAX_WAITING_FILES and held <= min(_MAX_WAITING_BYTES, free_bytes // 4)
    return size > _MIN_BYTES and has_room


class _Held(NamedTuple):
    descriptor: int
    size: int
    directory: Path


class Reclaimer:
    def __init__(self, sync_directory: Callable[[Path], None]) -> None:
        self._sync_directory = sync_directory
        self._waiting: deque[_Held] = deque()
        """The thread runs for as long as there are any."""
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def taking(self, path: Path) -> Iterator[None]:
        """Around a call that unlinks or replaces `path`."""
        held = self._hold(path)
        try:
            yield
        finally:
            if held:
                with self._lock:
                    self._waiting.append(held)
                    if len(self._waiting) == 1:
                        threading.Thread(target=self._work, name="cordwood-reclaim", daemon=True).start()

    def _hold(self, path: Path) -> _Held | None:
        if sys.platform == "linux":  # Elsewhere nothing tells whether a file is still being read.
            with contextlib.suppress(OSError):
                if (size := path.lstat().st_size) <= _MIN_BYTES:
                    return None
                disk = os.statvfs(path)
                with self._lock:
                    waiting = [each.size for each in self._waiting]
                has_descriptor = len(waiting) < descriptor_shares().removed_files
                if has_descriptor and can_wait(size, waiting, disk.f_bavail * disk.f_frsize):
                    return _Held(os.open(path, os.O_WRONLY | os.O_NOFOLLOW), size, path.parent)
        return None

    def _work(self) -> None:
        while True:
            descriptor, size, directory = self._waiting[0]
            with contextlib.suppress(OSError):  # Closing frees whatever is left.
                if _is_abandoned(descriptor):
                    # First, or a power cut could bring the name back with half a file behind it.
                    with contextlib.suppress(FileNotFoundError):
                        self._sync_directory(directory)
                    _shrink(descriptor, size)
            with contextlib.suppress(OSError):
                os.close(descriptor)
            with self._lock:
                self._waiting.popleft()
                if not self._waiting:
                    return


def _is_abandoned(descriptor: int) -> bool:
    """Whether the file has no name left, and no reader in any process, such as a backup."""
    if sys.platform == "linux" and os.fstat(descriptor).st_nlink == 0:
        # A lease is granted only to a file's sole user. Its default signal would end this process.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        for _ in range(_READER_WAITS):
            with contextlib.suppress(BlockingIOError):
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK)
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
                return True
            time.sleep(_READER_WAIT_SECONDS)
    return False


def _shrink(descriptor: int, size: int) -> None:
    for left in reversed(range(0, size, STEP_BYTES)):
        began = time.monotonic()
        os.ftruncate(descriptor, left)
        time.sleep(time.monotonic() - began)  # The disk is left to others for half of the time.
