"""Loops over the records of uncompressed batches."""

from collections.abc import Sequence

import msgpack

from cordwood.records.codecs import Buffer
from cordwood.records.header import HEADER_SIZE, NO_TIMESTAMP, iter_headers
from cordwood.records.record import Row, checked_record, encode_record, parse_records, wrap_int64


def encode_records(records: Sequence[object], now_ms: int) -> tuple[bytearray, int, int]:
    """Return room for a header followed by the records, then the base and max timestamps."""
    batch = bytearray(HEADER_SIZE)
    base_timestamp = max_timestamp = NO_TIMESTAMP
    for index, given in enumerate(records):
        record = checked_record(index, given, now_ms)
        if index == 0:
            base_timestamp = record.timestamp
        max_timestamp = max(max_timestamp, record.timestamp)
        batch += encode_record(record, index, wrap_int64(record.timestamp - base_timestamp))
    return batch, base_timestamp, max_timestamp


def decode_records(data: Buffer, from_offset: int, rows: list[Row]) -> int:
    """Append the records from `from_offset` on to `rows`. Return the offset after the last batch, or 0."""
    next_offset = 0
    for position, header in iter_headers(data):
        next_offset = header.next_offset
        if next_offset <= from_offset:
            continue
        timestamp_type = int(header.is_log_append_time)
        for offset, timestamp, key, value, raw_headers, _ in parse_records(data, position, header):
            if offset >= from_offset:
                headers = tuple((name.decode(errors="replace"), field) for name, field in raw_headers)
                shown = header.max_timestamp if timestamp_type else timestamp
                rows.append((offset, shown, key, value, headers, timestamp_type, header.leader_epoch))
    return next_offset


def pack_records(data: Buffer, from_offset: int, packed: bytearray) -> tuple[int, int]:
    """Append the rows of `decode_records` in msgpack. Return their number, and the offset after them."""
    rows: list[Row] = []
    next_offset = decode_records(data, from_offset, rows)
    packed += b"".join(map(msgpack.Packer().pack, rows))
    return len(rows), next_offset


def match_key(data: Buffer, key: bytes | None, start: int, end: int) -> tuple[int, int, int]:
    """How many records in that range of offsets have the key, then the first and last of them (or -1)."""
    offsets = [
        record.offset
        for position, header in iter_headers(data)
        for record in parse_records(data, position, header)
        if record.key == key and start <= record.offset < end
    ]
    return (len(offsets), offsets[0], offsets[-1]) if offsets else (0, -1, -1)
