"""Takes every record of some keys out of batches. Each batch keeps its header, and with it its producer."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass

from cordwood.records import engine
from cordwood.records.codecs import Buffer
from cordwood.records.compaction import Compacted, compact_batches
from cordwood.records.header import HEADER_SIZE, MAX_BASE_OFFSET, iter_headers, read_header
from cordwood.records.key_map import KeyMap
from cordwood.records.values import DIGEST_BYTES, CompactionRules

_TAIL_BYTES = 8 << 10
_SLOTS_PER_KEY = 8


@dataclass(frozen=True)
class HashedKeys:
    """Keys in a form that can be stored while some replica has yet to erase them."""

    salt: bytes
    digests: bytes

    @staticmethod
    def of(salt: bytes, keys: Iterable[bytes]) -> "HashedKeys":
        return HashedKeys(salt, b"".join(sorted({engine.loops.key_digest(salt, key) for key in keys})))

    @functools.cached_property
    def key_map(self) -> KeyMap:
        """As if each key had been written past the end of every log. Threads may share it."""
        # Nearly every key that is looked up is absent, which a sparse table tells at its first slot.
        key_map = KeyMap(MAX_BASE_OFFSET, _SLOTS_PER_KEY * len(self.digests) // DIGEST_BYTES)
        key_map.table.load(self.salt, self.digests)
        return key_map


@dataclass(frozen=True, slots=True)
class Eraser:
    """For the records of one partition that were written before an offset of a leader epoch.

    The epoch is there because an offset that was not yet committed may be given out again by a later leader.
    """

    keys: HashedKeys
    leader_epoch: int = 2**31
    end_offset: int = MAX_BASE_OFFSET

    def covers(self, data: Buffer, position: int = 0) -> bool:
        header = read_header(data, position)
        return (header.leader_epoch, header.base_offset) < (self.leader_epoch, self.end_offset)

    def erase(self, data: Buffer) -> Compacted:
        """From whole, verified batches."""
        if len(data) < HEADER_SIZE or not self.covers(data):
            return Compacted(bytes(data), 0, 0)
        rules = CompactionRules(self._first_uncovered(data), 0, 0, 0, False, frozenset(), erases=True)
        return compact_batches(data, self.keys.key_map, rules)

    def _first_uncovered(self, data: Buffer) -> int:
        # Epochs and offsets only rise, so a sample near the end spares a look at each of many small batches.
        tail = engine.loops.seek(data, position=len(data) - _TAIL_BYTES)[0]
        start = tail if tail < len(data) and self.covers(data, tail) else 0
        later = (header.base_offset for at, header in iter_headers(data, start) if not self.covers(data, at))
        return next(later, MAX_BASE_OFFSET)


def without_erased(data: Buffer, erasers: Iterable[Eraser]) -> memoryview:
    for eraser in erasers:
        data = eraser.erase(data).data
    return memoryview(data)
