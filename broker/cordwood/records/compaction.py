"""Compaction of batches of any kind. The loops sift data records; codecs and markers are settled here."""

from collections.abc import Callable
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple, TypeAlias

from cordwood.records import engine
from cordwood.records.codecs import Buffer
from cordwood.records.header import (
    HEADER_SIZE,
    INT64_MAX,
    BatchHeader,
    deflated,
    emptied,
    inflated,
    read_header,
)
from cordwood.records.key_map import KeyMap
from cordwood.records.record import parse_records
from cordwood.records.twin.compaction import horizon_passed, rebuilt
from cordwood.records.values import CompactionRules


class BatchDecision(Enum):
    ORDINARY = auto()
    """Data is compacted like any other; a marker stays as it is."""
    ABORTED = auto()
    """All of the batch's records go."""
    SPENT = auto()
    """A marker whose data is gone. It gets a delete horizon, and goes once that has passed."""


DecideBatch: TypeAlias = Callable[[BatchHeader, memoryview], BatchDecision]
"""Sees each transactional or control batch, in order."""


class Compacted(NamedTuple):
    data: bytes
    records_removed: int
    """Data records, tombstones included. Markers are not counted."""
    tombstones_removed: int
    """Those that expired or were superseded."""


def compact_batches(
    data: Buffer, key_map: KeyMap | None, rules: CompactionRules, decide: DecideBatch | None = None
) -> Compacted:
    """Rewrite whole, verified batches without what the round removes. No map means no key is superseded."""
    rewrite = _Rewrite(key_map, replace(rules, horizon_ms=min(rules.horizon_ms, INT64_MAX)))
    parts: list[Buffer] = []
    for header, piece in engine.pieces(data):
        if header is None:
            parts.append(rewrite.sieve.sift(piece))
        elif decide is not None and (header.is_transactional or header.is_control):
            parts.append(rewrite.batch(header, piece, decide(header, piece)))
        else:
            parts.append(rewrite.batch(header, piece, BatchDecision.ORDINARY))
    removed = rewrite.sieve.records_removed + rewrite.removed_unread
    return Compacted(b"".join(parts), removed, rewrite.sieve.tombstones_removed)


def without_records_before(batch: Buffer, offset: int) -> Buffer:
    """One batch of data, with only its records from `offset` on."""
    stored = read_header(batch)
    header = read_header(plain := inflated(batch, stored))
    kept = [record for record in parse_records(plain, 0, header) if record.offset >= offset]
    if not kept:
        return emptied(header)
    plain = rebuilt(header, kept, header.delete_horizon)
    return deflated(plain, stored.codec) if stored.codec else plain


def from_offset(data: Buffer, offset: int) -> Buffer:
    """Whole batches, without any record before `offset`."""
    rest = memoryview(data)[engine.loops.seek(data, offset=offset)[0] :]
    if not rest or (first := read_header(rest)).base_offset >= offset or first.is_control:
        return rest
    return b"".join((without_records_before(rest[: first.size], offset), rest[first.size :]))


class _Rewrite:
    """Settles the batches that are compressed, transactional or control."""

    def __init__(self, key_map: KeyMap | None, rules: CompactionRules) -> None:
        self._table = None if key_map is None else key_map.table
        self._rules = rules
        self.sieve = engine.loops.Sieve(self._table, rules)
        self.removed_unread = 0

    def batch(self, header: BatchHeader, batch: memoryview, decision: BatchDecision) -> Buffer:
        if header.last_offset >= self._rules.end_offset:
            straddles = header.base_offset < self._rules.end_offset
            is_data = decision is BatchDecision.ORDINARY and not header.is_control
            return self._sifted(header, batch) if straddles and is_data else batch
        if header.record_count == 0:
            return self._without_records(header)
        if header.is_control:
            return self._spent_marker(header, batch) if decision is BatchDecision.SPENT else batch
        survivors = 0 if decision is BatchDecision.ABORTED else self._known_survivors(header)
        if survivors == 0:
            self.removed_unread += header.record_count
            return self._without_records(header)
        if survivors == header.record_count and header.delete_horizon is None:
            return batch
        return self._sifted(header, batch)

    def _known_survivors(self, header: BatchHeader) -> int | None:
        if self._table is None:
            return None
        return self._table.known_survivors(header.base_offset, header.last_offset, header.record_count)

    def _without_records(self, header: BatchHeader) -> Buffer:
        stays = self._rules.erases or header.last_offset in self._rules.keep_headers
        return emptied(header) if stays else b""

    def _sifted(self, header: BatchHeader, batch: memoryview) -> Buffer:
        plain = inflated(batch, header)
        sifted = self.sieve.sift(plain)
        if plain is batch or len(sifted) <= HEADER_SIZE:
            return sifted
        return batch if plain == sifted else deflated(sifted, header.codec)

    def _spent_marker(self, header: BatchHeader, batch: memoryview) -> Buffer:
        if header.delete_horizon is not None:
            return self._without_records(header) if horizon_passed(header, self._rules) else batch
        plain = inflated(batch, header)
        header = read_header(plain)
        return rebuilt(header, list(parse_records(plain, 0, header)), self._rules.horizon_ms)
