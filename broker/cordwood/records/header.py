"""The 61-byte header of a Kafka v2 record batch."""

import struct
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

from fastcrc import crc32

from cordwood.records.codecs import (
    MAX_STORED_INFLATED_BYTES,
    Buffer,
    Codec,
    Writable,
    compress,
    decompress_any_lz4_onto,
    decompress_onto,
)
from cordwood_client.errors import CorruptMessage, UnsupportedCompressionType

W = TypeVar("W", bound=Writable)

HEADER_SIZE = 61
PREFIX_SIZE = 12
"""The base offset and the length, which the length does not count."""
MAGIC = 2
MAGIC_AT = 16
CHECKSUMMED_FROM = 21

CODEC_MASK = 0x07
LOG_APPEND_TIME = 0x08
TRANSACTIONAL = 0x10
CONTROL = 0x20
DELETE_HORIZON = 0x40

NO_TIMESTAMP = -1
INT64_MAX = 2**63 - 1
MAX_BASE_OFFSET = 2**62
"""Far past any real log, and low enough that sums of offsets cannot overflow."""

_HEADER = struct.Struct(">qiibIhiqqqhii")
_INT16 = struct.Struct(">h")
_INT32 = struct.Struct(">i")
_UINT32 = struct.Struct(">I")
_INT64 = struct.Struct(">q")
_LENGTH_AT, _LEADER_EPOCH_AT, _CRC_AT, _ATTRIBUTES_AT = 8, 12, 17, 21
_CODECS = tuple(Codec)


class BatchHeader(NamedTuple):
    base_offset: int
    length: int
    leader_epoch: int
    magic: int
    crc: int
    attributes: int
    last_offset_delta: int
    base_timestamp: int
    max_timestamp: int
    producer_id: int
    producer_epoch: int
    base_sequence: int
    record_count: int

    @property
    def size(self) -> int:
        return self.length + PREFIX_SIZE

    @property
    def last_offset(self) -> int:
        return self.base_offset + self.last_offset_delta

    @property
    def next_offset(self) -> int:
        return self.base_offset + self.last_offset_delta + 1

    @property
    def last_sequence(self) -> int:
        return self.sequence_at(self.last_offset)

    @property
    def codec(self) -> Codec:
        number = self.attributes & CODEC_MASK
        if number >= len(_CODECS):
            raise UnsupportedCompressionType(
                f"The batch names compression codec {number}. Use none, gzip, snappy, lz4 or zstd."
            )
        return _CODECS[number]

    @property
    def is_log_append_time(self) -> bool:
        return bool(self.attributes & LOG_APPEND_TIME)

    @property
    def is_transactional(self) -> bool:
        return bool(self.attributes & TRANSACTIONAL)

    @property
    def is_control(self) -> bool:
        return bool(self.attributes & CONTROL)

    @property
    def delete_horizon(self) -> int | None:
        return self.base_timestamp if self.attributes & DELETE_HORIZON else None

    def sequence_at(self, offset: int) -> int:
        """The producer's sequence number for the record at `offset`, or -1. Sequences wrap to 0."""
        return -1 if self.base_sequence < 0 else (self.base_sequence + offset - self.base_offset) % 2**31


def read_header(data: Buffer, position: int = 0) -> BatchHeader:
    try:
        return tuple.__new__(BatchHeader, _HEADER.unpack_from(data, position))
    except struct.error:
        raise CorruptMessage(f"The batch at byte {position} is cut short inside its header.") from None


def iter_headers(data: Buffer, start: int = 0) -> Iterator[tuple[int, BatchHeader]]:
    """Yield the position and header of each whole batch. A last batch that is cut short is left out."""
    position = start
    while len(data) - position >= HEADER_SIZE:
        header = read_header(data, position)
        if (
            header.size < HEADER_SIZE
            or not 0 <= header.base_offset <= MAX_BASE_OFFSET
            or header.last_offset_delta < 0
            or header.record_count < 0
        ):
            raise bad_header(position)
        if header.size > len(data) - position:
            return
        yield position, header
        position += header.size


def bad_header(position: int) -> CorruptMessage:
    return CorruptMessage(f"The batch at byte {position} has an impossible length, offset or count.")


def stamp(batch: Writable, base_offset: int, leader_epoch: int) -> None:
    """Give a batch its place in a log. The checksum covers neither field."""
    _INT64.pack_into(batch, 0, base_offset)
    _INT32.pack_into(batch, _LEADER_EPOCH_AT, leader_epoch)


def write_header(batch: W, header: BatchHeader) -> W:
    """Overwrite the batch's header, with the length and checksum that its bytes call for."""
    _HEADER.pack_into(batch, 0, *header)
    return _seal(batch)


def emptied(header: BatchHeader) -> bytearray:
    """What stays of a batch that lost every record but must still vouch for its offsets and producer."""
    attributes = header.attributes & ~(CODEC_MASK | DELETE_HORIZON)
    header = header._replace(attributes=attributes, base_timestamp=NO_TIMESTAMP, record_count=0)
    return write_header(bytearray(HEADER_SIZE), header)


def blank_header(offset: int, leader_epoch: int, timestamp: int, size: int) -> bytearray:
    """The start of a batch of `size` bytes that has no records, and only zeros behind its header."""
    header = BatchHeader(offset, 0, leader_epoch, MAGIC, 0, 0, 0, NO_TIMESTAMP, timestamp, -1, -1, -1, 0)
    return write_header(bytearray(size), header)[:HEADER_SIZE]


def inflated(batch: Buffer, header: BatchHeader, limit: int = MAX_STORED_INFLATED_BYTES) -> Buffer:
    """A stored batch with its records uncompressed. A copy's checksum is stale: `deflated` renews it."""
    if not header.attributes & CODEC_MASK:
        return batch
    try:
        plain, standard = inflated_as_by_kafka(batch, header, limit)
        if standard or header.codec is not Codec.LZ4 or _holds_its_records(plain, header):
            return plain
    except CorruptMessage:
        if header.codec is not Codec.LZ4:
            raise
    # Logs of format 1 may hold LZ4 that is no longer admitted: linked blocks, or records in several frames.
    view = memoryview(batch)
    plain = bytearray(view[:HEADER_SIZE])
    decompress_any_lz4_onto(plain, view[HEADER_SIZE : header.size], limit)
    return _marked_uncompressed(plain, header)


def inflated_as_by_kafka(batch: Buffer, header: BatchHeader, limit: int) -> tuple[Buffer, bool]:
    """Like `inflated`, but only as far as Kafka reads. Also says whether the framing is standard."""
    if not header.attributes & CODEC_MASK:
        return batch, True
    view = memoryview(batch)
    plain = bytearray(view[:HEADER_SIZE])
    standard = decompress_onto(plain, header.codec, view[HEADER_SIZE : header.size], limit)
    return _marked_uncompressed(plain, header), standard


def _marked_uncompressed(plain: bytearray, header: BatchHeader) -> bytearray:
    _INT32.pack_into(plain, _LENGTH_AT, len(plain) - PREFIX_SIZE)
    _INT16.pack_into(plain, _ATTRIBUTES_AT, header.attributes & ~CODEC_MASK)
    return plain


def _holds_its_records(plain: Buffer, header: BatchHeader) -> bool:
    """Whether the records' lengths, which are zigzag varints, lead exactly to its end."""
    at, count, length, shift = HEADER_SIZE, 0, 0, 0
    while at < len(plain) and shift < 35:
        byte, at = plain[at], at + 1
        length, shift = length | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            at, count, length, shift = at + (length >> 1), count + 1, 0, 0
    return (at, count, shift) == (len(plain), header.record_count, 0)


def deflated(plain: Buffer, codec: Codec, level: int | None = None) -> bytearray:
    """An uncompressed batch, written anew with `codec`."""
    view = memoryview(plain)
    batch = bytearray(view[:HEADER_SIZE])
    batch[_ATTRIBUTES_AT + 1] |= codec
    batch += compress(codec, view[HEADER_SIZE:], level)
    return _seal(batch)


def _seal(batch: W) -> W:
    _INT32.pack_into(batch, _LENGTH_AT, len(batch) - PREFIX_SIZE)
    _UINT32.pack_into(batch, _CRC_AT, crc32.iscsi(memoryview(batch)[CHECKSUMMED_FROM:]))
    return batch
