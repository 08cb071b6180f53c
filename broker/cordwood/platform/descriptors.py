"""Keeps the descriptors of data files within their share of `ulimit -n`, by closing idle ones."""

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
        self.writers: OrderedDict[Descriptor, None] = OrderedDict()
        """The open ones. Readers are not counted, since they stay open only briefly."""

    def open(self, path: Path, flags: int) -> int:
        if flags != os.O_RDONLY:
            share = descriptor_shares().data_files
            while len(self.writers) >= share and self._close_idle():
                pass
        return self.with_room(os.open, path, flags, 0o644)

    def with_room(self, call: Callable[..., T], *arguments: object) -> T:
        """Make a call that needs a descriptor."""
        while True:
            try:
                return call(*arguments)
            except OSError as error:
                if not (lacks_descriptors(error) and self._close_idle()):
                    raise

    def _close_idle(self) -> bool:
        """Take them in turn. One that was used since its last turn gets a second chance."""
        with self.lock:
            for _ in range(2 * len(self.writers)):
                writer = self.writers.popitem(last=False)[0]
                was_used, writer.was_used = writer.was_used, False
                if not was_used and (number := writer.take_if_idle()) is not None:
                    break
                self.writers[writer] = None
            else:
                return False
        _close(number)
        return True


class Descriptor:
    """`with` gives its number, and no thread can close it before the block ends.

    One for writing may be closed while it is idle, and is then opened again by name.

    Each append passes through here, so a user takes no lock. It enters `_users` and then reads `_number`,
    while whoever closes clears `_number` and then reads `_users`. So at least one of them sees the other.
    """

    __slots__ = ("_cache", "_closing", "_is_closed", "_number", "_path", "_users", "was_used")

    def __init__(self, cache: DescriptorCache, path: Path, *, write: bool) -> None:
        self._cache = cache
        self._path = path
        self._number: int | None = cache.open(path, os.O_RDWR | os.O_CREAT if write else os.O_RDONLY)
        self._closing: int | None = None
        """The number after `close`, until its last user has left."""
        self._is_closed = False
        self._users: list[None] = []
        self.was_used = True
        if write:
            with cache.lock:
                cache.writers[self] = None

    def hold(self) -> int:
        self._users.append(None)
        self.was_used = True
        if (number := self._number) is not None:
            return number
        try:
            return self._reopen()
        except OSError:
            self.release()
            if self._is_closed:
                raise FileClosed(self._path) from None
            raise

    __enter__ = hold

    def release(self, *_: object) -> None:
        self._users.pop()
        if self._is_closed:
            self.close()

    __exit__ = release

    def close(self) -> None:
        """At once, or else when the calls under way have ended."""
        with self._cache.lock:
            self._is_closed = True
            if self._number is not None:
                self._closing, self._number = self._number, None
                self._cache.writers.pop(self, None)
            if self._users or (number := self._closing) is None:
                return
            self._closing = None
        _close(number)

    def take_if_idle(self) -> int | None:
        """Give up the number, for the caller to close. Hold the cache's lock."""
        number, self._number = self._number, None
        if self._users:
            self._number = number
            return None
        return number

    def _reopen(self) -> int:
        opened = None if self._is_closed else self._cache.open(self._path, os.O_RDWR)
        with self._cache.lock:
            # Once it is closed, the name may belong to another file.
            if self._number is None and not self._is_closed:
                self._number, opened = opened, None
                self._cache.writers[self] = None
            number = self._number
        if opened is not None:
            _close(opened)
        if number is None:
            raise FileClosed(self._path)
        return number


def _close(number: int) -> None:
    try:  # noqa: SIM105 - each read of a closed segment comes here.
        os.close(number)
    except OSError:
        pass  # The descriptor is gone all the same, and only a sync vouches for data.
