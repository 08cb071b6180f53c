"""The two passes of compaction over uncompressed data batches: map the keys, then sift the records."""

import os
import sys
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
from cordwood.records.record import StoredRecord, parse_records, rebased
from cordwood.records.values import MAX_OFFSET_SPAN, CompactionRules

_DIGEST_BYTES = 16
_OBJECT_BYTES_PER_KEY = sys.getsizeof(bytes(_DIGEST_BYTES)) + sys.getsizeof(2**32)


class KeyTable:
    """The highest offset of each key, by a keyed 128-bit hash, so that chosen keys cannot collide."""

    def __init__(self, first_offset: int, max_keys: int) -> None:
        self.end_offset = first_offset
        self._max_keys = max_keys
        self._secret = os.urandom(_DIGEST_BYTES)
        self._origin = first_offset
        self._latest: dict[bytes, int] = {}

    @property
    def keys(self) -> int:
        return len(self._latest)

    @property
    def memory_bytes(self) -> int:
        return sys.getsizeof(self._latest) + self.keys * _OBJECT_BYTES_PER_KEY

    def add(self, data: Buffer) -> bool:
        """Map the records from `end_offset` on. Return False at the first keyed one that does not fit."""
        for position, header in iter_headers(data):
            if header.last_offset < self.end_offset:
                continue
            for record in parse_records(data, position, header):
                if record.offset < self.end_offset:
                    continue
                if record.key is not None:
                    if not self._latest:
                        self._origin = record.offset
                    if self.keys >= self._max_keys or record.offset - self._origin >= MAX_OFFSET_SPAN:
                        return False
                    self._latest[self._digest(record.key)] = record.offset
                self.end_offset = record.offset + 1
            self.end_offset = header.next_offset
        return True

    def known_survivors(self, base_offset: int, last_offset: int, record_count: int) -> int | None:
        """How many of a batch's records survive, if that is known without reading them.

        Only the kernel keeps the bitmap that can tell, and only for batches of keys with values.
        """
        return None

    def supersedes(self, key: bytes, offset: int) -> bool:
        return self._latest.get(self._digest(key), -1) > offset

    def _digest(self, key: bytes) -> bytes:
        return blake2b(key, digest_size=_DIGEST_BYTES, key=self._secret).digest()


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
        covered = header.last_offset < rules.end_offset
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
