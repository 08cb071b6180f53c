"""A segment's sparse offset and time indexes, in Kafka's formats, and a bounded cache of them."""

import struct
import threading
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Hashable
from typing import NamedTuple

from cordwood.records import first_entry

OFFSET_ENTRY = struct.Struct(">ii")  # A batch's last offset, less the segment's base; its position.
TIME_ENTRY = struct.Struct(">qi")  # The highest timestamp so far; the relative offset that reached it.
_CACHE_BYTES = 32 << 20
_ENTRY_OVERHEAD_BYTES = 512


class IndexStamp(NamedTuple):
    """How much of each index file is vouched for, and the checksums of those parts."""

    offset_bytes: int = 0
    offset_crc: int = 0
    time_bytes: int = 0
    time_crc: int = 0


class SparseIndex:
    """Only ever appended to, so other threads may search it meanwhile."""

    __slots__ = ("base_offset", "offsets", "times")

    def __init__(self, base_offset: int, offsets: bytes = b"", times: bytes = b"") -> None:
        self.base_offset = base_offset
        self.offsets = bytearray(offsets)
        self.times = bytearray(times)

    def extend(self, offsets: bytes, times: bytes) -> None:
        self.offsets += offsets
        self.times += times

    def around_offset(self, offset: int) -> tuple[int, int | None]:
        """The positions of the last indexed batch that ends before `offset` (else 0), and of the next."""
        slot = first_entry(self.offsets, False, offset - self.base_offset)
        return self._position(slot - 1) or 0, self._position(slot)

    def around_position(self, position: int) -> tuple[int, int | None]:
        """The positions of the last indexed batch at or before `position` (else 0), and of the next."""
        slot = self._slot_at(position + 1)
        return self._position(slot - 1) or 0, self._position(slot)

    def entries_between(self, start: int, end: int) -> bytes:
        """The offset entries for that range of the file: a copy, since a lent bytearray cannot grow."""
        size = OFFSET_ENTRY.size
        return bytes(self.offsets[self._slot_at(start) * size : self._slot_at(end) * size])

    def from_batch(self, position: int, offset: int) -> "SparseIndex":
        """Without the entries before the batch at that position and offset."""
        offset_bytes, time_bytes = self.sizes_at(position, offset)
        return SparseIndex(
            self.base_offset, bytes(self.offsets[offset_bytes:]), bytes(self.times[time_bytes:])
        )

    def sizes_at(self, position: int, offset: int) -> tuple[int, int]:
        """How long the two indexes were when the segment ended at that position and offset."""
        starts = range(0, len(self.times), TIME_ENTRY.size)
        relative = offset - self.base_offset
        times = bisect_left(starts, relative, key=lambda at: TIME_ENTRY.unpack_from(self.times, at)[1])
        return self._slot_at(position) * OFFSET_ENTRY.size, times * TIME_ENTRY.size

    def offset_older_than(self, timestamp: int) -> int:
        """An offset before which every batch is older than `timestamp`."""
        size = TIME_ENTRY.size
        starts = range(0, len(self.times), size)
        slot = bisect_left(starts, timestamp, key=lambda at: TIME_ENTRY.unpack_from(self.times, at)[0])
        if slot == 0:
            return self.base_offset
        return self.base_offset + int(TIME_ENTRY.unpack_from(self.times, (slot - 1) * size)[1]) + 1

    def _slot_at(self, position: int) -> int:
        return first_entry(self.offsets, True, position)

    def _position(self, slot: int) -> int | None:
        at = slot * OFFSET_ENTRY.size
        return OFFSET_ENTRY.unpack_from(self.offsets, at)[1] if 0 <= at < len(self.offsets) else None


class IndexCache:
    """Keeps the indexes of recently read closed segments, so that memory does not grow with the logs."""

    def __init__(self) -> None:
        self._indexes: OrderedDict[Hashable, tuple[SparseIndex, int]] = OrderedDict()
        """With its weight when it came, since the index of an active segment grows."""
        self._bytes = 0
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> SparseIndex | None:
        with self._lock:
            if key not in self._indexes:
                return None
            self._indexes.move_to_end(key)
            return self._indexes[key][0]

    def put(self, key: Hashable, index: SparseIndex) -> None:
        with self._lock:
            if key not in self._indexes:
                weight = len(index.offsets) + len(index.times) + _ENTRY_OVERHEAD_BYTES
                self._indexes[key] = index, weight
                self._bytes += weight
            while self._bytes > _CACHE_BYTES and len(self._indexes) > 1:
                self._bytes -= self._indexes.popitem(last=False)[1][1]

    def discard(self, key: Hashable) -> None:
        with self._lock:
            if key in self._indexes:
                self._bytes -= self._indexes.pop(key)[1]
