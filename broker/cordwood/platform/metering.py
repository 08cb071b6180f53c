"""A file system that counts what one directory takes, as `du` would, and can refuse to let it grow."""

import contextlib
import errno
import threading
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from cordwood.platform.filesystem import File, FileSystem

BLOCK_BYTES = 4096


class OverBudget(OSError):
    """To those who meet it, the disk is full."""

    def __init__(self, limit_bytes: int) -> None:
        super().__init__(errno.ENOSPC, f"cordwood.disk.budget ({limit_bytes:,} bytes) is used up")


class _Usage(NamedTuple):
    size: int = 0
    hole_bytes: int = 0

    @property
    def counted(self) -> int:
        return max(0, _in_blocks(self.size) - self.hole_bytes)


def _in_blocks(size: int) -> int:
    return -(-size // BLOCK_BYTES) * BLOCK_BYTES


class MeteredFileSystem:
    """It counts nothing until `measure` is called."""

    def __init__(self, fs: FileSystem) -> None:
        self.is_counting = False
        self.used_bytes = 0
        self.limit_bytes: int | None = None
        """No write may cross it. Those that find it crossed already go through, or nothing could be freed."""
        self._fs = fs
        self._lock = threading.Lock()
        self._by_directory: defaultdict[Path, dict[str, _Usage]] = defaultdict(dict)
        self.names, self.exists, self.status = fs.names, fs.exists, fs.status
        self.free_bytes_at, self.total_bytes_at = fs.free_bytes_at, fs.total_bytes_at
        self.sync_directory, self.lock, self.mutex = fs.sync_directory, fs.lock, fs.mutex
        self.wait_for_descriptors = fs.wait_for_descriptors

    def measure(self, path: Path) -> None:
        """Count all under `path`, and each change from now on. Others may write meanwhile. Blocks."""
        self.is_counting = True
        with contextlib.suppress(FileNotFoundError, PermissionError):
            for name in self._fs.names(path) if self.recount(path) else ():
                self.measure(path / name)

    def recount(self, path: Path) -> bool:
        """Ask the disk what `path` takes, and return whether it is a directory."""
        with self._lock:
            size, allocated, is_directory = self._fs.status(path)
            size = max(size, self._usage(path).size)  # A write may be counted and not yet done.
            holes = 0 if is_directory else max(0, _in_blocks(size) - _in_blocks(allocated))
            self._set(path, _Usage(max(size, is_directory), holes))
        return is_directory

    def resize(self, path: Path, size: int, *, only_up: bool) -> None:
        with self._lock:
            before = self._usage(path)
            if size > before.size or not only_up:
                after = _Usage(size, before.hole_bytes if size else 0)
                limit, used = self.limit_bytes, self.used_bytes
                if limit is not None and used <= limit < used + after.counted - before.counted:
                    raise OverBudget(limit)
                self._set(path, after)

    def open(self, path: Path, *, write: bool = False) -> File:
        file = self._fs.open(path, write=write)
        return MeteredFile(self, path, file) if write else file

    def make_directory(self, path: Path) -> None:
        self._fs.make_directory(path)
        if self.is_counting:
            self.recount(path)

    def rename(self, source: Path, target: Path) -> None:
        self._fs.rename(source, target)
        if self.is_counting:
            with self._lock:
                moved = self._usage(source)
                self._set(source, None)
                self._set(target, moved)
                if inside := self._by_directory.pop(source, None):
                    self._by_directory[target] = inside
            self.measure(target)  # A first count that is under way may have missed both names.

    def remove(self, path: Path) -> None:
        self._fs.remove(path)
        self._forget(path)

    def remove_directory(self, path: Path) -> None:
        self._fs.remove_directory(path)
        self._forget(path)

    def _forget(self, path: Path) -> None:
        if self.is_counting:
            with self._lock:
                self._set(path, None)
                self.used_bytes -= sum(each.counted for each in self._by_directory.pop(path, {}).values())

    def _usage(self, path: Path) -> _Usage:
        return self._by_directory[path.parent].get(path.name, _Usage())

    def _set(self, path: Path, usage: _Usage | None) -> None:
        files = self._by_directory[path.parent]
        self.used_bytes -= files.pop(path.name, _Usage()).counted
        if usage is not None:
            files[path.name] = usage
            self.used_bytes += usage.counted


class MeteredFile:
    def __init__(self, meter: MeteredFileSystem, path: Path, file: File) -> None:
        self.unmetered = file
        self._meter, self._path = meter, path
        self._has_holes = False
        self.read, self.is_cached, self.send, self.size = file.read, file.is_cached, file.send, file.size
        self.start_writeback, self.sync, self.close = file.start_writeback, file.sync, file.close

    def write(self, position: int, data: bytes | bytearray | memoryview) -> None:
        if self._meter.is_counting:
            self._meter.resize(self._path, position + len(data), only_up=True)
        self.unmetered.write(position, data)
        if self._has_holes and self._meter.is_counting:
            self._meter.recount(self._path)

    def punch_hole(self, position: int, size: int) -> bool:
        """It is counted with the next write, which may take some of the space back."""
        self._has_holes = self.unmetered.punch_hole(position, size)
        return self._has_holes

    def truncate(self, size: int) -> None:
        self.unmetered.truncate(size)
        if self._meter.is_counting:
            self._meter.resize(self._path, size, only_up=False)


def unmetered(file: File) -> File:
    return file.unmetered if isinstance(file, MeteredFile) else file
