"""The two passes of compaction over uncompressed data batches: map the keys, then sift the records."""

import os
import sys
from functools import partial
from hashlib import blake2b

from cordwood.records.codecs import Buffer
from cordwood.records.header import (
    DELETE_HORIZON,
    HEADER_SIZE,
    BatchHeader,
    emptied,
    iter_headers,
    write_header,
)
from cordwood.records.record import StoredRecord, parse_records, rebased, version_of
from cordwood.records.twin.siphash import key_digest
from cordwood.records.values import DIGEST_BYTES, HASH_COUNT, MAX_OFFSET_SPAN, CompactionRules, Ranking

_OBJECT_BYTES_PER_KEY = sys.getsizeof(bytes(DIGEST_BYTES)) + sys.getsizeof(2**32)


class KeyTable:
    """The highest offset of each key, by a keyed 128-bit hash, so that chosen keys cannot collide."""

    def __init__(self, first_offset: int, max_keys: int, span: int = 0) -> None:
        """Given the `span` of all its offsets, it remembers which are superseded even after `select`."""
        self.end_offset = first_offset
        self.looks_only = False
        """While set, `add` notes which records are superseded, and takes in no key."""
        self._max_keys = max_keys
        self._digest = partial(_quick_digest, os.urandom(DIGEST_BYTES))
        self._origin = first_offset
        self._latest: dict[bytes, int] = {}
        self._selected = range(HASH_COUNT)
        self._superseded = bytearray(-(-span // 8))
        self.spared_is_stale = False
        """Whether the record that `rank_by` spares would have been superseded."""
        self._ranking: Ranking | None = None
        self._spared = -1
        self._versions: dict[bytes, int] = {}

    def rank_by(self, ranking: Ranking, spared: int) -> None:
        """Make an empty table keep each key's highest version. Nothing supersedes the offset `spared`.

        With `looks_only`, an earlier record of a known key then takes its place if it has a higher version.
        """
        self._ranking, self._spared = ranking, spared

    @property
    def keys(self) -> int:
        return len(self._latest)

    @property
    def memory_bytes(self) -> int:
        return sys.getsizeof(self._latest) + self.keys * _OBJECT_BYTES_PER_KEY + len(self._superseded)

    def add(self, data: Buffer) -> bool:
        """Map the records from `end_offset` on. Return False at the first keyed one that does not fit."""
        for position, header in iter_headers(data):
            if header.last_offset < self.end_offset:
                continue
            for record in parse_records(data, position, header):
                if record.offset < self.end_offset:
                    continue
                if record.key is not None and not self._take(record.key, record, header):
                    return False
                self.end_offset = record.offset + 1
            self.end_offset = header.next_offset
        return True

    def load(self, secret: bytes, digests: bytes) -> None:
        """Make an empty table hold the keys with these `key_digest`s, each at its first offset."""
        self._digest = partial(key_digest, secret)
        starts = range(0, len(digests), DIGEST_BYTES)
        self._latest = {digests[at : at + DIGEST_BYTES]: self._origin for at in starts}

    def select(self, low: int, high: int) -> None:
        """Forget the keys whose hash is not in that range, and pass such keys over from now on."""
        self._selected = range(low, high)
        self._latest = {
            digest: offset for digest, offset in self._latest.items() if self._is_selected(digest)
        }

    def known_survivors(self, base_offset: int, last_offset: int, record_count: int) -> int | None:
        """How many of a batch's records survive, if that is known without reading them.

        Only the kernel keeps the bitmap that can tell, and only for batches of keys with values.
        """
        return None

    def supersedes(self, key: bytes, offset: int) -> bool:
        if self._superseded:
            at, bit = divmod(offset - self._origin, 8)
            return bool(self._superseded[at] >> bit & 1)
        latest = self._latest.get(self._digest(key), offset)
        return offset not in (latest, self._spared) if self._ranking else latest > offset

    def _take(self, key: bytes, record: StoredRecord, header: BatchHeader) -> bool:
        offset = record.offset
        if not (self._latest or self._superseded):
            self._origin = offset
        if (self.keys >= self._max_keys and not self.looks_only) or offset - self._origin >= MAX_OFFSET_SPAN:
            return False
        digest = self._digest(key)
        if self._ranking:
            timestamp = header.max_timestamp if header.is_log_append_time else record.timestamp
            self._rank(digest, version_of(self._ranking, timestamp, record.headers), offset)
        elif self._is_selected(digest):
            if self._superseded and (known := self._latest.get(digest, offset)) != offset:
                at, bit = divmod(min(known, offset) - self._origin, 8)
                self._superseded[at] |= 1 << bit
            if not self.looks_only:
                self._latest[digest] = offset
        return True

    def _rank(self, digest: bytes, version: int, offset: int) -> None:
        ranks = {(version, offset)}
        if digest in self._latest:
            ranks.add((self._versions[digest], self._latest[digest]))
        elif self.looks_only:
            return
        self.spared_is_stale |= len(ranks) > 1 and min(ranks)[1] == self._spared
        self._versions[digest], self._latest[digest] = max(ranks)

    def _is_selected(self, digest: bytes) -> bool:
        return int.from_bytes(digest[:8]) % HASH_COUNT in self._selected


def _quick_digest(secret: bytes, key: bytes) -> bytes:
    return blake2b(key, digest_size=DIGEST_BYTES, key=secret).digest()


class Sieve:
    """Rewrites batches without the records that one round removes, and counts those."""

    def __init__(self, table: KeyTable | None, rules: CompactionRules) -> None:
        self._table = table
        self._rules = rules
        self.records_removed = 0
        self.tombstones_removed = 0

    def sift(self, data: Buffer) -> bytes:
        return b"".join(self._sift_batch(data, position, header) for position, header in iter_headers(data))

    def _sift_batch(self, data: Buffer, position: int, header: BatchHeader) -> Buffer:
        rules, unchanged = self._rules, data[position : position + header.size]
        if header.base_offset >= rules.end_offset:
            return unchanged
        kept = [record for record in parse_records(data, position, header) if self._keeps(record, header)]
        covered = header.last_offset < rules.end_offset and not rules.erases
        if not kept:
            return emptied(header) if not covered or header.last_offset in rules.keep_headers else b""
        horizon = header.delete_horizon
        if not any(record.is_tombstone for record in kept):
            horizon = None
        elif horizon is None and covered:
            horizon = rules.horizon_ms
        if len(kept) == header.record_count and horizon == header.delete_horizon:
            return unchanged
        return rebuilt(header, kept, horizon)

    def _keeps(self, record: StoredRecord, header: BatchHeader) -> bool:
        if record.offset >= self._rules.end_offset:
            return True
        if record.key is None:
            goes = self._rules.drop_keyless
        elif record.is_tombstone and horizon_passed(header, self._rules):
            goes = True
        else:
            goes = self._table is not None and self._table.supersedes(record.key, record.offset)
        self.records_removed += goes
        self.tombstones_removed += goes and record.is_tombstone
        return not goes


def horizon_passed(header: BatchHeader, rules: CompactionRules) -> bool:
    horizon = header.delete_horizon
    return horizon is not None and rules.now_ms >= horizon and header.last_offset < rules.removable_below


def rebuilt(header: BatchHeader, records: list[StoredRecord], horizon: int | None) -> bytearray:
    """An uncompressed batch of `records`, with the offsets and producer of `header` and this horizon."""
    batch = bytearray(HEADER_SIZE)
    if horizon == header.delete_horizon:
        batch += b"".join(record.encoded for record in records)
    else:
        base_timestamp = records[0].timestamp if horizon is None else horizon
        batch += b"".join(rebased(record, base_timestamp) for record in records)
        header = header._replace(attributes=header.attributes ^ DELETE_HORIZON, base_timestamp=base_timestamp)
    if not header.is_log_append_time:
        header = header._replace(max_timestamp=max(record.timestamp for record in records))
    return write_header(batch, header._replace(record_count=len(records)))
