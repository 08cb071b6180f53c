"""The first pass of compaction: which records a later one with the same key supersedes."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

from cordwood.records import engine
from cordwood.records.batches import Skip, holds_wanted_data
from cordwood.records.codecs import Buffer
from cordwood.records.header import inflated
from cordwood.records.values import HASH_COUNT, MAX_KEYS, MAX_OFFSET_SPAN, Ranking

Read: TypeAlias = Callable[[int, int], Iterable[Buffer]]
"""Gives the whole, verified batches between two offsets."""

_OFFSETS_PER_KEY = 190
"""So many offsets take as much memory, at a bit each, as one key does."""
_MIN_SLICE_KEYS = 1000


class KeyMap:
    """The highest offset of each key from `first_offset` on. For use by one thread at a time."""

    def __init__(self, first_offset: int, max_keys: int, span: int = 0) -> None:
        # Room for one key at least, so that every round makes progress.
        self.table = engine.loops.KeyTable(first_offset, min(max(max_keys, 1), MAX_KEYS), span)
        self._has_room = True

    @property
    def end_offset(self) -> int:
        """The last offset covered, plus one."""
        return self.table.end_offset

    @property
    def keys(self) -> int:
        return self.table.keys

    @property
    def memory_bytes(self) -> int:
        return self.table.memory_bytes

    def add(self, data: Buffer, skip: Skip | None = None) -> bool:
        """Take in whole, verified batches, in offset order. Return False once a key did not fit."""
        for header, piece in engine.pieces(data):
            if not self._has_room:
                break
            if header is None:
                self._has_room = self.table.add(piece)
            elif holds_wanted_data(header, piece, skip) and header.last_offset >= self.end_offset:
                self._has_room = self.table.add(inflated(piece, header))
            else:
                self.table.end_offset = max(self.end_offset, header.next_offset)
        return self._has_room


class RankedKeyMap(KeyMap):
    """The record of each key with the highest version. An earlier record can then supersede a later one."""

    def __init__(self, first_offset: int, max_keys: int, ranking: Ranking, spared: int) -> None:
        """`max_keys` is what a plain map would hold in the same memory. Nothing supersedes `spared`."""
        super().__init__(first_offset, max(2, max_keys * 3 // 5))
        self.table.rank_by(ranking, spared)

    def compare_with(self, earlier: Iterable[Buffer], start: int, skip: Skip | None = None) -> None:
        """Let the records from `start` on that precede the mapped ones compete for the keys it has."""
        table, end_offset = self.table, self.end_offset
        table.end_offset, table.looks_only, self._has_room = start, True, True
        for data in earlier if self.keys else ():
            self.add(data, skip)
        table.end_offset = end_offset


def keys_per_slice(offsets: range, max_keys: int) -> int | None:
    """What a `SlicedKeyMap` holds in the memory of `max_keys`. None if the offsets would take most of it."""
    keys = max_keys - len(offsets) // _OFFSETS_PER_KEY
    return keys if keys >= max(max_keys // 2, _MIN_SLICE_KEYS) and len(offsets) <= MAX_OFFSET_SPAN else None


class SlicedKeyMap(KeyMap):
    """For more keys than fit. It reads the log once for each slice of their hashes."""

    def __init__(self, offsets: range, max_keys: int) -> None:
        super().__init__(offsets.start, max_keys, len(offsets))
        self._offsets = offsets
        self._max_keys = max_keys
        self._all_keys = self._peak_bytes = 0

    @property
    def keys(self) -> int:
        return self._all_keys

    @property
    def memory_bytes(self) -> int:
        return self._peak_bytes

    def fill(self, read: Read, dirty_from: int, skip: Skip | None = None) -> None:
        """A batch starts at `dirty_from`, and no key occurs twice before it."""
        table, low, width = self.table, 0, HASH_COUNT
        while low < HASH_COUNT:
            table.select(low, high := min(low + width, HASH_COUNT))
            table.end_offset, table.looks_only = dirty_from, False
            for data in read(dirty_from, self._offsets.stop):
                while not self.add(data, skip):
                    table.select(low, high := high - (high - low) // 8)
                    self._has_room = True
            table.end_offset, table.looks_only = self._offsets.start, True
            for data in read(self._offsets.start, dirty_from):
                self.add(data, skip)
            table.end_offset = self._offsets.stop
            self._all_keys += table.keys
            self._peak_bytes = max(self._peak_bytes, table.memory_bytes)
            # Hashes are spread evenly, so this slice tells how wide the next may be.
            low, width = high, (high - low) * self._max_keys * 49 // (50 * max(table.keys, 1))
