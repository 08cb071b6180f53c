"""Disk space held back for the small writes that free more: without it a full disk would stay full."""

import errno
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from cordwood.platform import File, FileSystem

T = TypeVar("T")

RESERVE_BYTES = 1 << 20
_STEP_BYTES = 32 << 10


def is_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


class Reserve:
    """A file that shrinks to make room for metadata. Records wait until it has grown back."""

    def __init__(self) -> None:
        self._file: File | None = None
        self._is_short = False
        self._lock = threading.Lock()

    def open(self, fs: FileSystem, path: Path) -> None:
        """Until this is called there is nothing to spend, and nothing to wait for. Blocks."""
        try:
            self._file = fs.open(path, write=True)
            self._is_short = self._file.size() < RESERVE_BYTES
            if self._is_short:
                self.refill()
                self._file.sync()
        except OSError as error:
            if not is_full(error):
                raise

    def refill(self) -> None:
        """Call before writing records. Raises as a full disk does if the reserve cannot be made whole."""
        if not self._is_short or self._file is None:
            return
        if not self._lock.acquire(blocking=False):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        try:
            for position in range(self._file.size(), RESERVE_BYTES, _STEP_BYTES):
                # Not zeros, which take no space on a file system that compresses.
                self._file.write(position, os.urandom(min(_STEP_BYTES, RESERVE_BYTES - position)))
        except OSError as error:
            # Any other failure, such as a limit on the size of files, is no reason to refuse records.
            if is_full(error):
                raise
        else:
            self._is_short = False
        finally:
            self._lock.release()

    def spend(self, write: Callable[[], T]) -> T:
        """Call `write`, and again with more room for as long as it finds the disk full. Blocks."""
        try:
            return write()
        except OSError as error:
            if not is_full(error) or self._file is None:
                raise
        with self._lock:
            self._is_short = True
            while True:
                # A little at a time, since another program may take whatever is let go.
                self._file.truncate(size := max(0, self._file.size() - _STEP_BYTES))
                try:
                    return write()
                except OSError as error:
                    if not is_full(error) or size == 0:
                        raise
