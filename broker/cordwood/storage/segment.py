"""One segment: an immutable description, and the files that all its descriptions share."""

import contextlib
import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

from cordwood.platform import File, FileClosed, FileSystem
from cordwood.records import (
    HEADER_SIZE,
    BatchHeader,
    SegmentSummary,
    crc32c,
    index_batches,
    read_header,
    seek,
)
from cordwood.storage.budget import DiskBudget
from cordwood.storage.durable import read_file
from cordwood.storage.index import OFFSET_ENTRY, TIME_ENTRY, IndexCache, IndexStamp, SparseIndex
from cordwood.storage.reserve import Reserve
from cordwood.storage.scanner import CHUNK_BYTES, Chunk, Damage, Scanner

logger = logging.getLogger(__name__)

LOG_SUFFIX = ".log"
INDEX_SUFFIXES = (".index", ".timeindex")
CLEANED_SUFFIX = ".cleaned"
DAMAGED_SUFFIX, OVERLAP_SUFFIX = ".damaged", ".overlap"
REBUILT_INDEX_INTERVAL_BYTES = 4096
_UNSAVED = IndexStamp(offset_crc=1)
"""No file matches it, so the index is rebuilt."""

T = TypeVar("T")


class StaleView(Exception):
    """A segment was removed or rewritten after the view of its log was taken. Take a new view."""


@dataclass(slots=True)
class SyncCount:
    """How often the logs of one disk have asked for a sync, which tells whether writers wait for it."""

    requests: int = 0


@dataclass(frozen=True, slots=True)
class LogDirectory:
    fs: FileSystem
    path: Path
    index_cache: IndexCache
    reserve: Reserve
    budget: DiskBudget = field(default_factory=DiskBudget)
    syncs: SyncCount = field(default_factory=SyncCount)

    def segment_path(self, base_offset: int, suffix: str = LOG_SUFFIX) -> Path:
        return self.path / f"{base_offset:020d}{suffix}"

    def cleaned_path(self, base_offset: int, generation: int) -> Path:
        return self.segment_path(base_offset, f"{LOG_SUFFIX}.{generation}{CLEANED_SUFFIX}")

    def remove_segment(self, base_offset: int) -> None:
        for suffix in (*INDEX_SUFFIXES, LOG_SUFFIX):
            self.fs.remove(self.segment_path(base_offset, suffix))


class Hole(NamedTuple):
    """The start of a segment's file, where removed batches were. Nothing reads it."""

    size: int
    next_offset: int


class Sightings(NamedTuple):
    """Adjacent batches that were read, and where in the file."""

    offsets: range
    batches: list[tuple[int, BatchHeader]]


class SegmentFiles:
    """A reader holds the file open only during each call, so no reader can keep removed data on disk."""

    def __init__(self, directory: LogDirectory, base_offset: int, generation: int = 0) -> None:
        self.directory = directory
        self.base_offset = base_offset
        self.generation = generation
        """How many times the cleaner has rewritten the file."""
        self.path = directory.segment_path(base_offset)
        self.cleaned_path: Path | None = None
        """Where the file may still be, while the cleaner's output is being renamed."""
        self.hole = Hole(0, base_offset)
        self.sightings: tuple[Sightings, ...] = ()
        """From the last two searches by time. Retention's next ones then seldom need the disk."""
        self.lent_at = -math.inf
        """When a socket was last offered pages of the file, in monotonic time."""
        self.stamp = IndexStamp()
        self.pinned_index: SparseIndex | None = None
        """The index, while it is growing or is not yet saved."""
        self.writer: File | None = None
        self._retired = self._has_index_files = False

    def retire(self) -> None:
        """Turn new readers away. Call it before the file is unlinked, cut or replaced."""
        self._retired = True
        writer, self.writer = self.writer, None
        if writer:
            writer.close()
        self.directory.index_cache.discard(self)

    def read(self, position: int, size: int) -> bytes:
        data = self._with_file(lambda file: file.read(position, size))
        self._require_current()  # A truncation may have overtaken the read.
        return data

    def is_cached(self, position: int, *others: int) -> bool:
        try:
            return self._with_file(lambda file: all(map(file.is_cached, (position, *others))))
        except (OSError, StaleView):
            return False

    def send(self, socket: int, position: int, size: int) -> int:
        try:
            return self._with_file(lambda file: file.send(socket, position, size))
        except (OSError, StaleView):
            return 0

    def _with_file(self, call: Callable[[File], T]) -> T:
        if writer := self.writer:
            try:
                return call(writer)
            except FileClosed:
                pass  # The segment has rolled or gone meanwhile.
        try:
            file = self._open()
        except FileNotFoundError:
            self._require_current()
            raise
        try:
            # Checked after opening, as by then the name may belong to the segment's successor.
            self._require_current()
            return call(file)
        finally:
            file.close()

    def _open(self) -> File:
        if cleaned_path := self.cleaned_path:
            with contextlib.suppress(FileNotFoundError):
                return self.directory.fs.open(cleaned_path)
        return self.directory.fs.open(self.path)

    def _require_current(self) -> None:
        if self._retired:
            raise StaleView

    def load_index(self) -> SparseIndex | None:
        """The saved index, or None if it does not match its stamp."""
        stamp = self.stamp
        offsets, times = (
            read_file(self.directory.fs, self.directory.segment_path(self.base_offset, suffix))[:size]
            for suffix, size in zip(INDEX_SUFFIXES, (stamp.offset_bytes, stamp.time_bytes), strict=True)
        )
        found = IndexStamp(len(offsets), crc32c(offsets), len(times), crc32c(times))
        is_whole = len(offsets) % OFFSET_ENTRY.size == len(times) % TIME_ENTRY.size == 0
        return SparseIndex(self.base_offset, offsets, times) if found == stamp and is_whole else None

    def save_index(self, index: SparseIndex, old: IndexStamp, sizes: tuple[int, int], *, sync: bool) -> None:
        """Write what the index has gained since `old`, up to those sizes."""
        offset_bytes, time_bytes = sizes
        if old == _UNSAVED:
            old, self._has_index_files = IndexStamp(), False
        offsets, times = (
            index.offsets[old.offset_bytes : offset_bytes],
            index.times[old.time_bytes : time_bytes],
        )
        parts = zip(INDEX_SUFFIXES, (old.offset_bytes, old.time_bytes), (offsets, times), strict=True)
        for suffix, position, entries in parts:
            if entries or (position == 0 and not self._has_index_files):
                path = self.directory.segment_path(self.base_offset, suffix)
                with contextlib.closing(self.directory.fs.open(path, write=True)) as file:
                    file.write(position, entries)
                    file.truncate(position + len(entries))
                    if sync and entries:
                        file.sync()
        self._has_index_files = True
        self.stamp = IndexStamp(
            offset_bytes, crc32c(offsets, old.offset_crc), time_bytes, crc32c(times, old.time_crc)
        )


class Segment(NamedTuple):
    base_offset: int
    summary: SegmentSummary
    first_write_ms: int
    last_write_ms: int
    files: SegmentFiles

    @staticmethod
    def empty(directory: LogDirectory, base_offset: int, now_ms: int, generation: int = 0) -> "Segment":
        files = SegmentFiles(directory, base_offset, generation)
        files.pinned_index = SparseIndex(base_offset)
        return Segment(base_offset, SegmentSummary.empty(base_offset), now_ms, now_ms, files)

    @property
    def size(self) -> int:
        return self.summary.size

    @property
    def newest_ms(self) -> int:
        """The highest timestamp, or the time of the last write if no batch has one."""
        return self.summary.max_timestamp if self.summary.max_timestamp >= 0 else self.last_write_ms

    def extended(self, data: bytes | bytearray | memoryview, index_interval: int, now_ms: int) -> "Segment":
        """Account for batches that were just written at the end of the file."""
        summary, offsets, times = index_batches(data, self.base_offset, index_interval, self.summary)
        if offsets or times:
            self.sparse_index().extend(offsets, times)
        first_write_ms = self.first_write_ms if self.summary.size else now_ms
        return Segment(self.base_offset, summary, first_write_ms, now_ms, self.files)

    def with_damage(self, damage: Damage) -> "Segment":
        """Account for unreadable bytes at the end, so that their offsets are never given out again."""
        size = damage.position + damage.size
        return self._replace(summary=self.summary._replace(size=size, next_offset=damage.next_offset))

    def starting_with(self, hole: Hole, first_timestamp: int = -1) -> "Segment":
        """Account for a hole in a segment that is empty so far."""
        self.files.hole = hole
        return self._replace(summary=self.summary._replace(**hole._asdict(), first_timestamp=first_timestamp))

    def with_hole(self, hole: Hole) -> "Segment":
        """The same file under a new description, whose indexes leave the hole out."""
        files = SegmentFiles(self.files.directory, self.base_offset, self.files.generation)
        files.hole, files.pinned_index = hole, self.sparse_index().from_batch(*hole)
        return self._replace(files=files)

    def sighted_from(self, offset: int) -> Iterator[tuple[int, BatchHeader]]:
        """Some batches, from the first that ends at or after `offset`, as far as they are in memory."""
        for offsets, batches in self.files.sightings:
            if offset in offsets:
                for position, header in batches:
                    # Another description of the segment may have seen further than this one goes.
                    if (
                        header.base_offset + header.last_offset_delta >= offset
                        and position < self.summary.size
                    ):
                        yield position, header
                return

    def sparse_index(self) -> SparseIndex:
        files = self.files
        index = files.pinned_index or files.directory.index_cache.get(files)
        if index is None:
            index = files.load_index() or self._rebuild_index()
            files.directory.index_cache.put(files, index)
        return index

    def is_cached(self, offset: int, size: int) -> bool:
        """Whether about `size` bytes from `offset` on are in memory, going by both ends of them."""
        files = self.files
        index = files.pinned_index or files.directory.index_cache.get(files)
        if index is None:
            return False
        start = max(index.around_offset(offset)[0], files.hole.size)
        return files.is_cached(start, max(start, min(start + size, self.size) - 1))

    @property
    def saved_stamp(self) -> IndexStamp:
        """What vouches for the index files. It rejects them if they lack entries that are only in memory."""
        stamp, index = self.files.stamp, self.files.pinned_index
        sizes = stamp.offset_bytes, stamp.time_bytes
        return (
            stamp
            if index is None or index.sizes_at(self.size, self.summary.next_offset) == sizes
            else _UNSAVED
        )

    def save_index(self, *, keep_in_memory: bool) -> None:
        """Write out an index that is only in memory, as far as this description of the segment goes."""
        if index := self.files.pinned_index:
            sizes = index.sizes_at(self.size, self.summary.next_offset)
            # A lost index is rebuilt. But where there are gaps, only this one can vouch for base offsets.
            self.files.save_index(index, self.files.stamp, sizes, sync=self.summary.gaps > 0)
            if not keep_in_memory:
                self.files.pinned_index = None

    def scanner(self, index: SparseIndex | None, epochs: bytes | None) -> Scanner:
        files = self.files
        return Scanner(
            files, files.path, self.base_offset, self.size, self.summary.next_offset, index, epochs
        )

    def walk(
        self, offset: int, epochs: bytes | None, chunk_bytes: int = CHUNK_BYTES
    ) -> Iterator[Chunk | Damage]:
        """Yield the segment from the first batch that ends at or after `offset`."""
        if offset >= self.summary.next_offset:
            return
        index = self.sparse_index()
        scanner = self.scanner(index, epochs)
        position, following = index.around_offset(offset)
        if following is not None and following < self.size:
            # Large batches are all indexed. Peeking saves reading the whole of the one before.
            try:
                header = self.files.read(following, HEADER_SIZE)
            except FileNotFoundError:
                header = b""  # The scanner reports it.
            if len(header) == HEADER_SIZE and read_header(header).base_offset == offset:
                position = following
        for part in self._walk_from(scanner, position, chunk_bytes):
            if part.next_offset <= offset:
                continue
            if isinstance(part, Chunk) and (start := seek(part.data, offset=offset)[0]):
                part = Chunk(part.position + start, part.data[start:], part.next_offset, part.file)
            yield part

    def walk_near(self, position: int, epochs: bytes | None, chunk_bytes: int) -> Iterator[Chunk | Damage]:
        """Yield the segment from the last indexed batch at or before `position`."""
        index = self.sparse_index()
        return self._walk_from(self.scanner(index, epochs), index.around_position(position)[0], chunk_bytes)

    def _walk_from(self, scanner: Scanner, position: int, chunk_bytes: int) -> Iterator[Chunk | Damage]:
        hole = self.files.hole
        parts = scanner.walk(max(position, hole.size), hole.next_offset, chunk_bytes)
        first = next(parts, None)
        if isinstance(first, Damage) and position > hole.size:
            # Only the batches before the damage can say at which offset it starts.
            parts = self._walk_from(
                scanner, self.sparse_index().around_position(position - 1)[0], chunk_bytes
            )
        elif first is not None:
            yield first
        yield from parts

    def reindexed(self, epochs: bytes | None = None) -> "Segment":
        """The same bytes, with a summary and an index made afresh from the file."""
        files = self.files
        fresh = Segment.empty(files.directory, self.base_offset, self.first_write_ms, files.generation)
        gapless = None if self.summary.gaps else SparseIndex(self.base_offset)
        if files.hole.size:
            fresh = fresh.starting_with(files.hole, self.summary.first_timestamp)
        for part in self.scanner(gapless, epochs).walk(*files.hole):
            if isinstance(part, Damage):
                fresh = fresh.with_damage(part)
            else:
                fresh = fresh.extended(part.data, REBUILT_INDEX_INTERVAL_BYTES, self.first_write_ms)
        return fresh._replace(last_write_ms=self.last_write_ms)

    def _rebuild_index(self) -> SparseIndex:
        index = self.reindexed().sparse_index()
        logger.info("Rebuilt the indexes of %s", self.files.path)
        with contextlib.suppress(OSError):  # Reads must go on when the disk is full.
            self.files.directory.reserve.refill()
            self.files.save_index(index, _UNSAVED, (len(index.offsets), len(index.times)), sync=False)
        return index
