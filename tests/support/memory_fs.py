"""A file system in memory that knows what is not yet synced, and can fail any call.

It promises only what POSIX does. Until a file is synced, each block of each write may be lost on its own.
Until a directory is synced, each create, rename and remove in it may be undone on its own.
"""

import contextlib
import errno
import os
import random
import threading
from pathlib import Path
from typing import NamedTuple

from cordwood.platform import FileClosed
from cordwood.platform.filesystem import FileStatus

BLOCK_BYTES = 64
"""Far below a real sector, so that the small batches of a test are torn as large ones would be."""

READS = frozenset(("open", "read", "size", "names", "exists"))
"""The kinds of call that leave the disk as it was."""


class Call(NamedTuple):
    number: int
    kind: str
    """The method's name; `create` for opening to write."""
    path: Path


def os_error(number, path=None):
    return OSError(number, os.strerror(number), path and str(path))


def _blocks(size):
    return -(-size // BLOCK_BYTES)


def _resize(data, size):
    data[size:] = bytes(max(0, size - len(data)))


def _overwrite(data, position, piece):
    _resize(data, max(len(data), position))
    data[position : position + len(piece)] = piece


class _Inode:
    def __init__(self, data=b""):
        self.data = self.durable = bytes(data)
        self.unsynced = []
        """(position, bytes) for a write, and (size, None) for a truncation."""

    def change(self, position, piece):
        if isinstance(self.data, bytes):
            self.data = bytearray(self.data)
        if piece is None:
            _resize(self.data, position)
        else:
            _overwrite(self.data, position, piece)
        self.unsynced.append((position, piece))

    def sync(self):
        if isinstance(self.durable, bytes):
            self.durable = bytearray(self.durable)
        for position, piece in self.unsynced:
            if piece is None:
                _resize(self.durable, position)
            else:
                _overwrite(self.durable, position, piece)
        _resize(self.durable, len(self.data))
        self.unsynced = []

    def copy(self):
        # As bytes, the contents are shared by all copies until one of them is changed.
        self.data, self.durable = bytes(self.data), bytes(self.durable)
        twin = _Inode(self.data)
        twin.durable, twin.unsynced = self.durable, list(self.unsynced)
        return twin

    def survivor(self, chance, odds):
        self.durable = bytes(self.durable)
        data = bytearray(self.durable) if self.unsynced else self.durable
        for position, piece in self.unsynced:
            if piece is None:
                if chance.random() < odds:
                    _resize(data, position)
                continue
            end = position + len(piece)
            for block in range(position // BLOCK_BYTES, _blocks(end)):
                low, high = max(position, block * BLOCK_BYTES), min(end, (block + 1) * BLOCK_BYTES)
                if chance.random() < odds:
                    _overwrite(data, low, piece[low - position : high - position])
                elif chance.random() < odds:
                    _resize(data, max(len(data), high))  # The new size was stored, but not the block.
        return _Inode(data)


class _Directory:
    def __init__(self, entries=()):
        self.entries = dict(entries)
        self.durable = dict(self.entries)
        self.unsynced = []
        """Each maps names to what they now hold, or to None, and happens whole or not at all."""

    def change(self, names):
        self.unsynced.append(names)
        _apply(self.entries, names)

    def sync(self):
        self.durable, self.unsynced = dict(self.entries), []

    def survivor(self, chance, odds):
        entries = dict(self.durable)
        for names in self.unsynced:
            if chance.random() < odds:
                _apply(entries, names)
        return _Directory((name, node.survivor(chance, odds)) for name, node in sorted(entries.items()))


def _apply(entries, names):
    for name, node in names.items():
        if node is None:
            entries.pop(name, None)
        else:
            entries[name] = node


def _copy(node, copies):
    if node is not None and node not in copies:
        if isinstance(node, _Inode):
            copies[node] = node.copy()
        else:
            twin = copies[node] = _Directory()
            twin.entries, twin.durable, *twin.unsynced = (
                {name: _copy(each, copies) for name, each in names.items()}
                for names in (node.entries, node.durable, *node.unsynced)
            )
    return copies.get(node)


class MemoryFile:
    def __init__(self, fs, path, inode, writable):
        self._fs = fs
        self._path = path
        self._writable = writable
        self.inode = inode

    def read(self, position, size):
        with self._call("read"):
            return bytes(self.inode.data[position : position + size])

    def is_cached(self, position):
        return False

    def send(self, socket, position, size):
        return 0

    def start_writeback(self, position, size):
        """A power cut may already keep any part of what is not synced."""

    def size(self):
        with self._call("size"):
            return len(self.inode.data)

    def write(self, position, data):
        data = bytes(data)
        with self._call("write", on_failure=lambda: self._put(position, data, short=True)):
            self._put(position, data)

    def punch_hole(self, position, size):
        with self._call("punch_hole"):
            assert self._writable
            if self._fs.has_holes:
                self.inode.change(position, bytes(size))
            return self._fs.has_holes

    def truncate(self, size):
        with self._call("truncate"):
            assert self._writable
            self.inode.change(size, None)

    def sync(self):
        # Like Linux, a failed sync marks the pages clean: they can be read, but will never be written.
        with self._call("sync", on_failure=lambda: self.inode.unsynced.clear()):
            self.inode.sync()

    def close(self):
        with self._fs._lock:
            self._fs._open_files.discard(self)

    def _call(self, kind, **options):
        if self not in self._fs._open_files:
            raise FileClosed(self._path)
        return self._fs.call(kind, self._path, **options)

    def _put(self, position, data, short=False):
        assert self._writable
        if short:
            data = data[: len(data) // 2 // BLOCK_BYTES * BLOCK_BYTES]
        fitting = data
        if self._fs.capacity is not None:
            most = _blocks(len(self.inode.data)) * BLOCK_BYTES + self._fs.free_bytes
            fitting = data[: max(0, most - position)]
        if fitting:
            self.inode.change(position, fitting)
        if len(fitting) < len(data):
            raise os_error(errno.ENOSPC, self._path)


class MemoryFileSystem:
    has_holes = True

    def __init__(self, capacity=None):
        self.capacity = capacity
        """In bytes. A write that does not fit is cut short, then fails with ENOSPC."""
        self.calls = 0
        self.hooks = []
        """Each sees every `Call` before it acts, outside the lock. It may block, or raise `OSError`."""
        self._root = _Directory()
        self._lock = threading.RLock()
        self._locked = set()
        self._open_files = set()

    # What a test does to the disk. None of this counts as a call.

    def after_power_cut(self, seed):
        """A new file system with what might survive now. Seed 0 loses all that it may, and 1 nothing."""
        chance = random.Random(seed)
        odds = seed if seed in (0, 1) else chance.choice((0.2, 0.5, 0.8, 0.95))
        survivor = type(self)(self.capacity)
        with self._lock:
            survivor._root = self._root.survivor(chance, odds)
        return survivor

    def after_kill(self):
        """A new file system as the next process would find this one: whole, but no more durable."""
        twin = type(self)(self.capacity)
        with self._lock:
            twin._root = _copy(self._root, {})
        return twin

    def fail(self, matches, error=errno.EIO, times=1):
        """Fail the calls that `matches` picks; for ever if `times` is None. Returns those failed so far."""
        failed = []

        def hook(call):
            if (times is None or len(failed) < times) and matches(call):
                failed.append(call)
                raise os_error(error, call.path)

        self.hooks.append(hook)
        return failed

    def fail_at(self, number, error=errno.EIO):
        return self.fail(lambda call: call.number == number, error)

    def crash_at(self, number):
        """Let no call through from that one on. Then take `after_power_cut` or `after_kill`."""
        return self.fail(lambda call: call.number >= number, times=None)

    @contextlib.contextmanager
    def stalled(self, matches):
        """Hold the calls that `matches` picks until the block ends. Yields those held so far."""
        held, resume = [], threading.Event()

        def hook(call):
            if not resume.is_set() and matches(call):
                held.append(call)
                resume.wait()

        self.hooks.append(hook)
        try:
            yield held
        finally:
            resume.set()

    def contents(self, directory="/"):
        """Every file under `directory`, by path."""
        with self._lock:
            nodes = self._walk(Path(directory), self._find(Path(directory)))
            return {path: bytes(node.data) for path, node in nodes if isinstance(node, _Inode)}

    def put(self, path, data):
        """Make a file hold `data`, durably. None removes it, or a whole directory."""
        with self._lock:
            parent = self._root
            for name in Path(path).parts[1:-1]:
                parent.durable[name] = parent.entries.setdefault(name, _Directory())
                parent = parent.entries[name]
            parent.change({Path(path).name: None if data is None else _Inode(data)})
            parent.sync()

    @property
    def used_bytes(self):
        """A removed file counts for as long as it is open, and a directory as one block."""
        with self._lock:
            nodes = {node for _, node in self._walk(Path("/"), self._root)}
            nodes.update(file.inode for file in self._open_files)
            return BLOCK_BYTES * sum(_blocks(len(n.data)) if isinstance(n, _Inode) else 1 for n in nodes)

    @property
    def free_bytes(self):
        return max(0, self.capacity - self.used_bytes) // BLOCK_BYTES * BLOCK_BYTES

    @property
    def open_files(self):
        """The paths of those that nobody has closed. Dropping a reference closes nothing."""
        with self._lock:
            return sorted(file._path for file in self._open_files)

    # What the broker does.

    def open(self, path, *, write=False):
        with self.call("create" if write else "open", path):
            if write and path.name not in (parent := self._directory(path.parent)).entries:
                parent.change({path.name: _Inode()})
            if not isinstance(inode := self._find(path), _Inode):
                raise os_error(errno.EISDIR, path)
            self._open_files.add(file := MemoryFile(self, path, inode, write))
            return file

    def names(self, directory):
        with self.call("names", directory):
            return sorted(self._directory(directory).entries)

    def exists(self, path):
        with self.call("exists", path):
            try:
                return bool(self._find(path))
            except (FileNotFoundError, NotADirectoryError):
                return False

    def status(self, path):
        """Long runs of zeros pass for holes."""
        with self._lock:
            if not isinstance(node := self._find(path), _Inode):
                return FileStatus(BLOCK_BYTES, BLOCK_BYTES, True)
            return FileStatus(len(node.data), len(node.data.replace(bytes(4096), b"")), False)

    def total_bytes_at(self, path):
        return self.capacity or 1 << 40

    def free_bytes_at(self, path):
        return 1 << 40 if self.capacity is None else self.free_bytes

    def make_directory(self, path):
        with self.call("make_directory", path):
            parent = self._directory(path.parent)
            if path.name in parent.entries:
                raise os_error(errno.EEXIST, path)
            if self.capacity is not None and not self.free_bytes:
                raise os_error(errno.ENOSPC, path)
            parent.change({path.name: _Directory()})

    def rename(self, source, target):
        assert source.parent == target.parent, "a rename between directories is not atomic in a power cut"
        with self.call("rename", source):
            self._directory(source.parent).change({source.name: None, target.name: self._find(source)})

    def remove(self, path):
        with self.call("remove", path), contextlib.suppress(FileNotFoundError):
            if not isinstance(self._find(path), _Inode):
                raise os_error(errno.EISDIR, path)
            self._directory(path.parent).change({path.name: None})

    def remove_directory(self, path):
        with self.call("remove_directory", path):
            if self._directory(path).entries:
                raise os_error(errno.ENOTEMPTY, path)
            self._directory(path.parent).change({path.name: None})

    def sync_directory(self, path):
        with self.call("sync_directory", path):
            self._directory(path).sync()

    def lock(self, path):
        with contextlib.closing(self.open(path, write=True)) as file:
            inode = file.inode
        with self._lock:
            if inode in self._locked:
                raise os_error(errno.EWOULDBLOCK, path)
            self._locked.add(inode)
        return lambda: self._locked.discard(inode)

    def mutex(self, *, reentrant=False):
        return threading.RLock() if reentrant else threading.Lock()

    def wait_for_descriptors(self):
        """A test gives them back by the count of calls, not by time."""

    @contextlib.contextmanager
    def call(self, kind, path, on_failure=lambda: None):
        with self._lock:
            call = Call(self.calls, kind, path)
            self.calls += 1
        try:
            for hook in list(self.hooks):
                hook(call)
        except OSError:
            with self._lock:
                on_failure()
            raise
        with self._lock:
            yield

    def _find(self, path):
        node = self._root
        for name in path.parts[1:]:
            if not isinstance(node, _Directory):
                raise os_error(errno.ENOTDIR, path)
            if (node := node.entries.get(name)) is None:
                raise os_error(errno.ENOENT, path)
        return node

    def _directory(self, path):
        if not isinstance(node := self._find(path), _Directory):
            raise os_error(errno.ENOTDIR, path)
        return node

    def _walk(self, path, node):
        yield path, node
        if isinstance(node, _Directory):
            for name, child in sorted(node.entries.items()):
                yield from self._walk(path / name, child)
