"""Loops over the batch headers of a segment."""

import struct
from bisect import bisect_left, bisect_right

from fastcrc import crc32

from cordwood.records.codecs import Buffer
from cordwood.records.header import (
    CHECKSUMMED_FROM,
    CODEC_MASK,
    CONTROL,
    HEADER_SIZE,
    MAGIC,
    MAX_BASE_OFFSET,
    PREFIX_SIZE,
    TRANSACTIONAL,
    BatchHeader,
    iter_headers,
    read_header,
)
from cordwood.records.values import Fault, SegmentSummary, Verified, segment_overflow

_PREFIX = struct.Struct(">qi")
_OFFSET_ENTRY = struct.Struct(">ii")
_TIME_ENTRY = struct.Struct(">qi")
_EPOCH_ENTRY = struct.Struct("=qq")


def first_entry(index: Buffer, by_position: bool, at_least: int) -> int:
    """The number of the first offset entry whose relative offset, or position, is at least that."""
    starts = range(0, len(index) - _OFFSET_ENTRY.size + 1, _OFFSET_ENTRY.size)
    return bisect_left(starts, at_least, key=lambda at: _OFFSET_ENTRY.unpack_from(index, at)[by_position])


def crc32c(data: Buffer, initial: int = 0) -> int:
    return crc32.iscsi(data, initial)


def plain_run_end(data: Buffer, start: int) -> int:
    """The end of the run of whole batches that are not compressed, transactional or control."""
    end = start
    for _, header in iter_headers(data, start):
        if header.attributes & (CODEC_MASK | TRANSACTIONAL | CONTROL):
            break
        end += header.size
    return end


def verify(
    data: Buffer,
    *,
    position: int,
    next_offset: int,
    base_offset: int,
    index: Buffer | None,
    epochs: Buffer | None,
    exact: bool = True,
) -> Verified:
    """Check the batches read from `position` of the segment at `base_offset`, up to the first bad one.

    The checksum leaves out the base offset and the leader epoch. A batch must therefore start at the
    running `next_offset`, unless the segment's offset `index` has an entry for it, which then decides.
    Without an index, or for the first batch if not `exact`, any later offset within the segment passes.
    `epochs` holds ascending pairs of native int64: the first offset of a leader epoch, and that epoch.
    """
    view, size = memoryview(data), 0
    while len(view) - size >= PREFIX_SIZE:
        end = size + PREFIX_SIZE + _PREFIX.unpack_from(view, size)[1]
        if end - size < HEADER_SIZE:
            return Verified(size, next_offset, Fault.LENGTH.value)
        if end > len(view):
            break
        header = read_header(view, size)
        relative_last = header.last_offset - base_offset
        indexed = None if index is None else _indexed_offset(index, position + size)
        if indexed is not None:
            placed = relative_last == indexed
        elif index is None or (size == 0 and not exact):
            placed = header.base_offset >= next_offset
        else:
            placed = header.base_offset == next_offset
        if fault := _fault(view[size:end], header, placed and relative_last < 2**31, epochs):
            return Verified(size, next_offset, fault.value)
        size, next_offset = end, header.next_offset
    return Verified(size, next_offset, None)


def _fault(batch: memoryview, header: BatchHeader, placed: bool, epochs: Buffer | None) -> Fault | None:
    if header.magic != MAGIC:
        return Fault.MAGIC
    if header.crc != crc32c(batch[CHECKSUMMED_FROM:]):
        return Fault.CHECKSUM
    if header.last_offset_delta < 0 or header.record_count < 0:
        return Fault.COUNT
    if not placed or not 0 <= header.base_offset <= MAX_BASE_OFFSET:
        return Fault.OFFSET
    if epochs is not None and header.leader_epoch != _epoch_at(epochs, header.base_offset):
        return Fault.EPOCH
    return None


def _indexed_offset(index: Buffer, position: int) -> int | None:
    starts = range(0, len(index) - _OFFSET_ENTRY.size + 1, _OFFSET_ENTRY.size)
    found = bisect_left(starts, position, key=lambda start: _OFFSET_ENTRY.unpack_from(index, start)[1])
    if found == len(starts):
        return None
    relative_offset, entry_position = _OFFSET_ENTRY.unpack_from(index, starts[found])
    return relative_offset if entry_position == position else None


def _epoch_at(epochs: Buffer, offset: int) -> int | None:
    starts = range(0, len(epochs) - _EPOCH_ENTRY.size + 1, _EPOCH_ENTRY.size)
    after = bisect_right(starts, offset, key=lambda start: _EPOCH_ENTRY.unpack_from(epochs, start)[0])
    return _EPOCH_ENTRY.unpack_from(epochs, starts[after - 1])[1] if after else None


def seek(
    data: Buffer,
    start: int = 0,
    *,
    offset: int | None = None,
    timestamp: int | None = None,
    position: int | None = None,
) -> tuple[int, int]:
    """Find the first batch that reaches `offset`, `timestamp` or `position`, else the end of the last.

    Return its position and the number of records passed on the way, control records aside.
    """
    end, passed = start, 0
    for _, header in iter_headers(data, start):
        if (
            (offset is not None and header.last_offset >= offset)
            or (timestamp is not None and header.max_timestamp >= timestamp)
            or (position is not None and end >= position)
        ):
            break
        end += header.size
        passed += 0 if header.is_control else header.record_count
    return end, passed


def index_batches(
    data: Buffer, base_offset: int, interval_bytes: int, summary: SegmentSummary
) -> tuple[SegmentSummary, bytes, bytes]:
    """Fold appended batches into a segment's summary. Return it, with the new offset and time entries.

    Beyond Kafka's sparse entries, each batch after a gap gets one, so that `verify` can vouch for it.
    """
    offset_entries, time_entries = bytearray(), bytearray()
    for _, header in iter_headers(data):
        relative_last = header.last_offset - base_offset
        if summary.size >= 2**31 or not 0 <= relative_last < 2**31:
            raise segment_overflow()
        is_due = summary.unindexed_bytes > interval_bytes
        if is_due or header.base_offset != summary.next_offset:
            offset_entries += _OFFSET_ENTRY.pack(relative_last, summary.size)
        summary = _with_batch(summary, header)
        if is_due:
            if summary.max_timestamp > summary.indexed_timestamp:
                time_entries += _TIME_ENTRY.pack(
                    summary.max_timestamp, summary.max_timestamp_offset - base_offset
                )
                summary = summary._replace(indexed_timestamp=summary.max_timestamp)
            summary = summary._replace(unindexed_bytes=header.size, sparse_entries=summary.sparse_entries + 1)
    return summary, bytes(offset_entries), bytes(time_entries)


def _with_batch(summary: SegmentSummary, header: BatchHeader) -> SegmentSummary:
    is_newest = header.max_timestamp > summary.max_timestamp
    horizon = header.delete_horizon
    if horizon is None or -1 != summary.earliest_horizon <= horizon:
        horizon = summary.earliest_horizon
    return summary._replace(
        size=summary.size + header.size,
        next_offset=header.next_offset,
        records=summary.records + (0 if header.is_control else header.record_count),
        first_timestamp=summary.first_timestamp if summary.size else header.max_timestamp,
        max_timestamp=header.max_timestamp if is_newest else summary.max_timestamp,
        max_timestamp_offset=header.last_offset if is_newest else summary.max_timestamp_offset,
        earliest_horizon=horizon,
        unindexed_bytes=summary.unindexed_bytes + header.size,
        gaps=summary.gaps + (header.base_offset != summary.next_offset),
        untimed=summary.untimed + (header.max_timestamp < 0),
    )
