"""Turning records into batches and back."""

import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

from cordwood.records import engine
from cordwood.records.codecs import MAX_INFLATED_BYTES, Buffer, Codec
from cordwood.records.header import (
    CONTROL,
    HEADER_SIZE,
    MAGIC,
    TRANSACTIONAL,
    BatchHeader,
    deflated,
    inflated,
    read_header,
    write_header,
)
from cordwood.records.record import Row
from cordwood_client.errors import InvalidRecord, MessageTooLarge

Skip: TypeAlias = Callable[[BatchHeader, memoryview], bool]
"""Sees each transactional or control batch, in order. True leaves the batch out."""

_DECODE_BUDGET_BYTES = 16 << 20
_MARKER_KEY = struct.Struct(">hh")  # Version, then type.
_MARKER_VALUE = struct.Struct(">hi")  # Version, then coordinator epoch.
_ABORT, _COMMIT = 0, 1
_ARRAY_HEADER, _ARRAY_TAG = struct.Struct(">BI"), 0xDD


class Marker(NamedTuple):
    commit: bool
    coordinator_epoch: int


def encode_batch(
    records: object,
    *,
    now_ms: int,
    codec: Codec = Codec.NONE,
    producer_id: int = -1,
    producer_epoch: int = -1,
    base_sequence: int = -1,
    transactional: bool = False,
) -> bytearray:
    """Encode a list of (key, value, timestamp, headers), which may come unchecked from a client."""
    if not isinstance(records, list | tuple) or not records:
        raise InvalidRecord("A batch needs a list of at least one record.")
    batch, base_timestamp, max_timestamp = engine.loops.encode_records(records, now_ms)
    attributes, count = TRANSACTIONAL if transactional else 0, len(records)
    contents = (attributes, count - 1, base_timestamp, max_timestamp)
    header = BatchHeader(0, 0, -1, MAGIC, 0, *contents, producer_id, producer_epoch, base_sequence, count)
    try:
        write_header(batch, header)
    except struct.error:
        raise InvalidRecord(
            "The producer id, epoch and base sequence must be integers of 64, 16 and 32 bits."
        ) from None
    return recoded(batch, codec) if codec else batch


def recoded(plain: Buffer, codec: Codec, level: int | None = None) -> bytearray:
    """Compress a new batch, unless no reader would be allowed to inflate it again."""
    if len(plain) - HEADER_SIZE > MAX_INFLATED_BYTES:
        raise MessageTooLarge(
            f"A compressed batch may hold at most {MAX_INFLATED_BYTES:,} bytes. Send smaller batches."
        )
    return deflated(plain, codec, level)


def decode_batches(data: Buffer, from_offset: int = 0, skip: Skip | None = None) -> tuple[list[Row], int]:
    """Return the data records from `from_offset` on, and the offset to read next.

    Stops early, after a whole batch, once about 16 MiB have been inflated.
    """
    rows: list[Row] = []
    decode = engine.loops.decode_records
    return rows, _read_data(data, from_offset, skip, lambda plain: decode(plain, from_offset, rows))


def pack_batches(data: Buffer, from_offset: int = 0, skip: Skip | None = None) -> tuple[bytearray, int]:
    """Like `decode_batches`, with the rows as one msgpack array."""
    packed, total = bytearray(_ARRAY_HEADER.size), 0

    def pack(plain: Buffer) -> int:
        nonlocal total
        count, next_offset = engine.loops.pack_records(plain, from_offset, packed)
        total += count
        return next_offset

    next_offset = _read_data(data, from_offset, skip, pack)
    _ARRAY_HEADER.pack_into(packed, 0, _ARRAY_TAG, total)
    return packed, next_offset


def _read_data(data: Buffer, from_offset: int, skip: Skip | None, read: Callable[[Buffer], int]) -> int:
    """Give `read` the wanted batches, uncompressed. Like it, return the offset to read next."""
    next_offset, inflated_bytes = from_offset, 0
    for header, piece in engine.pieces(data):
        if header is None:
            next_offset = max(next_offset, read(piece))
            continue
        next_offset = max(next_offset, header.next_offset)
        if holds_wanted_data(header, piece, skip) and header.last_offset >= from_offset:
            read(plain := inflated(piece, header))
            inflated_bytes += len(plain)
            if inflated_bytes >= _DECODE_BUDGET_BYTES:
                break
    return next_offset


def holds_wanted_data(header: BatchHeader, batch: memoryview, skip: Skip | None) -> bool:
    if not header.attributes & (TRANSACTIONAL | CONTROL):
        return True
    skipped = skip is not None and skip(header, batch)
    return not skipped and not header.is_control


def iter_records(batch: Buffer) -> Iterator[Row]:
    """The records of one batch of any kind."""
    header = read_header(batch)
    rows: list[Row] = []
    if header.record_count:  # An empty batch may be padded, to stand for a hole in its file.
        engine.loops.decode_records(inflated(memoryview(batch)[: header.size], header), 0, rows)
    return iter(rows)


def encode_marker(
    producer_id: int, producer_epoch: int, *, commit: bool, coordinator_epoch: int, now_ms: int
) -> bytearray:
    """The control batch that ends a transaction."""
    key = _MARKER_KEY.pack(0, _COMMIT if commit else _ABORT)
    record = (key, _MARKER_VALUE.pack(0, coordinator_epoch), None, None)
    batch = encode_batch([record], now_ms=now_ms, producer_id=producer_id, producer_epoch=producer_epoch)
    return write_header(batch, read_header(batch)._replace(attributes=TRANSACTIONAL | CONTROL))


def read_marker(batch: Buffer) -> Marker | None:
    """None for anything but a commit or abort marker that still has its record."""
    if not read_header(batch).is_control:
        return None
    for _, _, key, value, *_ in iter_records(batch):
        if key and value and len(key) >= _MARKER_KEY.size and len(value) >= _MARKER_VALUE.size:
            kind = _MARKER_KEY.unpack_from(key)[1]
            if kind in (_ABORT, _COMMIT):
                return Marker(kind == _COMMIT, _MARKER_VALUE.unpack_from(value)[1])
    return None
