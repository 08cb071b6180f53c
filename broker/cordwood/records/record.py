"""Single records inside an uncompressed batch: their varints, their fields and the input they are made of."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from cordwood.records.codecs import Buffer
from cordwood.records.header import HEADER_SIZE, INT64_MAX, NO_TIMESTAMP, BatchHeader
from cordwood.records.values import MAX_VERSION_DIGITS, NO_VERSION, Ranking
from cordwood_client.errors import CorruptMessage, InvalidRecord

Headers: TypeAlias = Sequence[tuple[str, bytes | None]]
Row: TypeAlias = tuple[int, int, bytes | None, bytes | None, Headers, int, int]
"""Offset, timestamp, key, value, headers, timestamp type (1 is LogAppendTime) and leader epoch."""

RawHeaders: TypeAlias = list[tuple[bytes, bytes | None]]


class StoredRecord(NamedTuple):
    offset: int
    timestamp: int
    """The producer's, even in a LogAppendTime batch."""
    key: bytes | None
    value: bytes | None
    headers: RawHeaders
    encoded: bytes

    @property
    def is_tombstone(self) -> bool:
        return self.key is not None and self.value is None


class NewRecord(NamedTuple):
    key: bytes | None
    value: bytes | None
    timestamp: int
    headers: RawHeaders


def wrap_int64(number: int) -> int:
    """Timestamps and their deltas overflow as Java's do, so any base can express any timestamp."""
    return (number + 2**63) % 2**64 - 2**63


def version_of(ranking: Ranking, timestamp: int, headers: Iterable[tuple[bytes, bytes | None]]) -> int:
    """The last header of that name counts. It holds up to 18 decimal digits, or a big-endian long."""
    if ranking.header is None:
        return timestamp
    value = dict(headers).get(ranking.header) or b""
    if value.isdigit() and len(value) <= MAX_VERSION_DIGITS:
        return int(value)
    return int.from_bytes(value, signed=True) if len(value) == 8 else NO_VERSION


def bad_records(base_offset: int) -> CorruptMessage:
    return CorruptMessage(f"The records of the batch at offset {base_offset} are malformed.")


class _Reader:
    """Reads fields from `data`, raising IndexError for any that is cut short or out of range."""

    def __init__(self, data: bytes, position: int = 0) -> None:
        self.data = data
        self.position = position

    def varint(self, bits: int = 32) -> int:
        number = 0
        for shift in range(0, bits, 7):
            byte = self.data[self.position]
            self.position += 1
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                if number >> bits:
                    break
                return (number >> 1) ^ -(number & 1)
        raise IndexError

    def take(self, size: int) -> bytes:
        if not 0 <= size <= len(self.data) - self.position:
            raise IndexError
        self.position += size
        return self.data[self.position - size : self.position]

    def nullable(self) -> bytes | None:
        size = self.varint()
        return None if size == -1 else self.take(size)

    def record(self, header: BatchHeader) -> StoredRecord:
        start = self.position
        size = self.varint()
        end = self.position + size
        self.position += 1  # The record's attributes, which Kafka does not use.
        timestamp = wrap_int64(header.base_timestamp + self.varint(64))
        offset = header.base_offset + self.varint()
        key, value = self.nullable(), self.nullable()
        header_count = self.varint()
        headers = [(self.take(self.varint()), self.nullable()) for _ in range(header_count)]
        if header_count < 0 or self.position != end:
            raise IndexError
        return StoredRecord(offset, timestamp, key, value, headers, self.data[start:end])


def parse_records(data: Buffer, position: int, header: BatchHeader) -> Iterator[StoredRecord]:
    """Yield the records of the uncompressed batch at `position`, checking every length and offset."""
    reader = _Reader(bytes(data[position + HEADER_SIZE : position + header.size]))
    previous = header.base_offset - 1
    for _ in range(header.record_count):
        try:
            record = reader.record(header)
        except IndexError:
            raise bad_records(header.base_offset) from None
        if not previous < record.offset <= header.last_offset:
            raise bad_records(header.base_offset)
        previous = record.offset
        yield record
    if reader.position != len(reader.data):
        raise bad_records(header.base_offset)


def encode_record(record: NewRecord, offset_delta: int, timestamp_delta: int) -> bytes:
    parts = [b"\0", _varint(timestamp_delta), _varint(offset_delta)]
    parts += _nullable(record.key), _nullable(record.value), _varint(len(record.headers))
    parts += [_nullable(field) for pair in record.headers for field in pair]
    return _nullable(b"".join(parts))


def rebased(record: StoredRecord, base_timestamp: int) -> bytes:
    """The record's bytes, with its timestamp counted from another base."""
    reader = _Reader(record.encoded)
    reader.varint()
    attributes = reader.take(1)
    reader.varint(64)
    delta = _varint(wrap_int64(record.timestamp - base_timestamp))
    return _nullable(attributes + delta + record.encoded[reader.position :])


def _varint(number: int) -> bytes:
    number = (number << 1) ^ (number >> 64)
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def _nullable(field: bytes | None) -> bytes:
    return b"\x01" if field is None else _varint(len(field)) + field


def checked_record(index: int, record: object, now_ms: int) -> NewRecord:
    """Make a record of whatever a client sent, or say what is wrong with it."""
    if not isinstance(record, list | tuple) or len(record) != 4:
        raise InvalidRecord(f"Record {index} must be a list of key, value, timestamp and headers.")
    key, value, timestamp, headers = record
    if timestamp is None:
        timestamp = now_ms
    elif type(timestamp) is not int or not NO_TIMESTAMP <= timestamp <= INT64_MAX:
        raise InvalidRecord(
            f"Record {index} has the timestamp {timestamp!r:.40}. "
            "Give whole milliseconds since 1970, or null for the present."
        )
    return NewRecord(
        _checked_bytes(index, "key", key),
        _checked_bytes(index, "value", value),
        timestamp,
        [] if headers is None else _checked_headers(index, headers),
    )


def _checked_headers(index: int, headers: object) -> RawHeaders:
    if not isinstance(headers, list | tuple) or not all(
        isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], str) for pair in headers
    ):
        raise InvalidRecord(f"Record {index} must have headers that are [name, value] pairs, named by text.")
    return [
        (_utf8(index, "header name", name), _checked_bytes(index, "header value", value))
        for name, value in headers
    ]


def _checked_bytes(index: int, part: str, field: object) -> bytes | None:
    if field is None:
        return None
    if isinstance(field, str):
        return _utf8(index, part, field)
    if isinstance(field, bytes | bytearray | memoryview):
        return bytes(field)
    raise InvalidRecord(
        f"Record {index} has a {part} of type {type(field).__name__}. Send bytes, text or null."
    )


def _utf8(index: int, part: str, text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise InvalidRecord(f"Record {index} has a {part} that is not valid Unicode. Send bytes.") from None
