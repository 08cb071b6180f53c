"""Files that hold copies of many logs' newest bytes, so that one sync makes all of them durable.

A journal is a run of frames, each a list of `Tail`. Only the last can be torn, since each is synced before
the next is written. It is needed until its logs are synced, and is read only after a crash.
"""

import contextlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from cordwood.platform import File, FileSystem
from cordwood.storage.checkpoint import STATE_FILE, SYNCED_FILE, decode_state
from cordwood.storage.durable import (
    Synced,
    SyncedMark,
    frame,
    read_file,
    replace_file,
    sync_directory,
    unframe,
)
from cordwood.storage.segment import LogDirectory

_JOURNAL_FILE = re.compile(r"journal\.(\d+)(\.tmp)?")


class Tail(NamedTuple):
    """Bytes at the end of a segment. All that precede them are durable, or are in an earlier tail."""

    folder: str
    sequence: int
    """Of `log.state`. A later state was saved after a sync, perhaps of a log that was cut, and voids this."""
    base_offset: int
    position: int
    data: bytes
    next_offset: int


class Journal:
    def __init__(self, fs: FileSystem, directory: Path, number: int) -> None:
        self.path = directory / f"journal.{number}"
        self.size = 0
        self._fs = fs
        self._file: File | None = None
        self._kept: Collection[str] | None = None
        self._lock = fs.mutex()

    def create(self) -> None:
        """Blocks."""
        with self._lock:
            if self._kept is None:
                self._file = self._fs.open(self.path, write=True)
                sync_directory(self._fs, self.path.parent)

    def append(self, tails: Sequence[Tail]) -> File:
        """Returns the file to sync. After a failure of either, nothing more may be appended."""
        assert self._file
        self._file.write(self.size, data := frame(tails))
        self.size += len(data)
        return self._file

    def keep_only(self, folders: Collection[str]) -> None:
        """Remove it for good, but for the tails of those logs. Blocks."""
        with self._lock:
            if self._file:
                self._file.close()
            if not folders:
                self._fs.remove(self.path)
                sync_directory(self._fs, self.path.parent)
            elif folders != self._kept:
                kept = [each for each in _tails_in(self._fs, self.path) if each.folder in folders]
                replace_file(self._fs, self.path, frame(kept))
            self._kept = folders


def unreplayed(fs: FileSystem, directory: Path) -> tuple[list[Path], dict[str, list[Tail]]]:
    """The journals that a crash left, and their tails by folder, oldest first."""
    found = sorted(filter(None, map(_JOURNAL_FILE.fullmatch, fs.names(directory))), key=lambda it: int(it[1]))
    by_folder = defaultdict(list)
    for tail in (each for it in found if not it[2] for each in _tails_in(fs, directory / it[0])):
        by_folder[tail.folder].append(tail)
    return [directory / each[0] for each in found], by_folder


def replay(directory: LogDirectory, tails: Sequence[Tail]) -> None:
    """Put one log's tails back, and sync them. It can be interrupted and repeated."""
    fs = directory.fs
    with contextlib.closing(SyncedMark(fs, directory.path / SYNCED_FILE)) as mark:
        state = decode_state(read_file(fs, directory.path / STATE_FILE), directory)
        synced = mark.read() or Synced(0, 0)
        sequence = max(state.sequence if state else 0, synced.sequence)
        valid = [each for each in tails if each.sequence == sequence]
        for base_offset in sorted({each.base_offset for each in valid}):
            if fs.exists(path := directory.segment_path(base_offset)):
                with contextlib.closing(fs.open(path, write=True)) as file:
                    for tail in valid:
                        if tail.base_offset == base_offset and tail.position <= file.size():
                            file.write(tail.position, tail.data)
                    file.sync()
        if valid and valid[-1].next_offset > synced.point:
            # Whatever is missing below it is then reported as damage.
            mark.write(Synced(synced.sequence, valid[-1].next_offset), sync=True)


def _tails_in(fs: FileSystem, path: Path) -> Iterator[Tail]:
    data, position = read_file(fs, path), 0
    while found := unframe(data, position):
        tails, position = found
        yield from map(Tail._make, tails)
