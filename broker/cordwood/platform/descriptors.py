"""Keeps the descriptors of data files within their share of `ulimit -n`, by closing idle ones."""

import contextlib
import errno
import os
import resource
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Shares(NamedTuple):
    """How many descriptors each use may hold. The rest are spare, for other brokers, etcd and imports."""

    connections: int
    data_files: int
    removed_files: int


def descriptor_shares() -> Shares:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    limit = sys.maxsize if limit == resource.RLIM_INFINITY else limit
    return Shares(limit // 2, limit // 4, limit // 32)


def lacks_descriptors(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE)


class FileClosed(OSError):
    def __init__(self, path: Path) -> None:
        super().__init__(errno.EBADF, os.strerror(errno.EBADF), str(path))


class DescriptorCache:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        """Never held across a system call."""
        self.count = 0
        self.idle: OrderedDict[Descriptor, None] = OrderedDict()
        """Those that may be closed and opened again, least recently used first."""

    def with_room(self, call: Callable[[], T]) -> T:
        """Make a call that needs a descriptor."""
        share = descriptor_shares().data_files
        while self.count >= share and self._close_oldest():
            pass
        while True:
            try:
                return call()
            except OSError as error:
                if not (lacks_descriptors(error) and self._close_oldest()):
                    raise

    def _close_oldest(self) -> bool:
        with self.lock:
            if not self.idle:
                return False
            number = self.idle.popitem(last=False)[0].detach()
        _close(number)
        return True


class Descriptor:
    """`with` gives its number, and no thread can close it before the block ends.

    One for writing may be closed while it is idle, and is then opened again by name.
    """

    __slots__ = ("_cache", "_is_closed", "_number", "_path", "_reopens", "_users")

    def __init__(self, cache: DescriptorCache, path: Path, *, write: bool) -> None:
        self._cache = cache
        self._path = path
        self._reopens = write
        self._number: int | None = None
        self._is_closed = False
        self._users = 1
        self._open(os.O_RDWR | os.O_CREAT if write else os.O_RDONLY)
        self.release()

    def hold(self) -> int:
        with self._cache.lock:
            if self._is_closed:
                raise FileClosed(self._path)
            self._users += 1
            if self._number is not None:
                self._cache.idle.pop(self, None)
                return self._number
        try:
            return self._open(os.O_RDWR)
        except OSError:
            self.release()
            if self._is_closed:
                raise FileClosed(self._path) from None
            raise

    __enter__ = hold

    def release(self, *_: object) -> None:
        with self._cache.lock:
            self._users -= 1
            if self._users or self._number is None:
                return
            if not self._is_closed:
                if self._reopens:
                    self._cache.idle[self] = None
                return
            number = self.detach()
        _close(number)

    __exit__ = release

    def close(self) -> None:
        """At once, or else when the calls under way have ended."""
        with self._cache.lock:
            self._is_closed = True
            self._users += 1
            self._cache.idle.pop(self, None)
        self.release()

    def detach(self) -> int:
        """Give up the number, for the caller to close. Hold the cache's lock."""
        number, self._number = self._number, None
        assert number is not None
        self._cache.count -= 1
        return number

    def _open(self, flags: int) -> int:
        number = self._cache.with_room(lambda: os.open(self._path, flags, 0o644))
        with self._cache.lock:
            # Once it is closed, the name may belong to another file.
            if self._number is None and not self._is_closed:
                self._number = number
                self._cache.count += 1
                return number
            first = self._number
        _close(number)
        if first is None:
            raise FileClosed(self._path)
        return first


def _close(number: int) -> None:
    with contextlib.suppress(
        OSError
    ):  # The descriptor is gone all the same, and only a sync vouches for data.
        os.close(number)
