"""The primitive types of Kafka's protocol, in their legacy and flexible forms."""

import struct
from collections.abc import Iterator
from struct import Struct
from typing import Any

INT16 = Struct(">h")
INT32 = Struct(">i")

MAX_ITEMS = 100_000
"""Array items and tagged fields in one request. Each becomes an object far larger than its bytes."""
MAX_STRING_BYTES = 32_767
_MAX_VARINT_BYTES = 5
_SINGLE_BYTES = [each.to_bytes() for each in range(0x80)]


class BadRequest(Exception):
    """Says why some bytes are not the message expected. A client that sends such is disconnected."""


class Reader:
    """Reads one frame from front to back, and trusts no length or count in it."""

    __slots__ = ("_data", "_position", "flexible", "items")

    def __init__(self, data: memoryview) -> None:
        self.flexible = False
        self._data = data
        self._position = 0
        self.items = 0

    def unpack(self, layout: Struct) -> tuple[Any, ...]:
        start = self._position
        self._position = start + layout.size
        try:
            return layout.unpack_from(self._data, start)
        except struct.error:
            raise self._cut_short() from None

    def take(self, size: int) -> memoryview:
        """A view into the frame, which is overwritten once the request has been started."""
        start = self._position
        end = self._position = start + size
        if end > len(self._data):
            raise self._cut_short()
        return self._data[start:end]

    def nullable_bytes(self) -> memoryview | None:
        size = self._length(INT32)
        return None if size < 0 else self.take(size)

    def nullable_string(self) -> str | None:
        size = self._length(INT16)
        if size > MAX_STRING_BYTES:
            raise BadRequest(f"it has a string of {size:,} bytes, and the limit is {MAX_STRING_BYTES:,}")
        try:
            return None if size < 0 else str(self.take(size), "utf-8")
        except UnicodeDecodeError:
            raise BadRequest("it has a string that is not UTF-8") from None

    def string(self) -> str:
        if (text := self.nullable_string()) is None:
            raise BadRequest("it has a null where a string is required")
        return text

    def nullable_count(self) -> int | None:
        count = self._length(INT32)
        return None if count < 0 else self._admit(count)

    def count(self) -> int:
        if (count := self._length(INT32)) < 0:
            raise BadRequest("it has a null where an array is required")
        return self._admit(count)

    def skip_tags(self) -> None:
        if self.flexible and (count := self._varint()):
            for _ in range(self._admit(count)):
                self._varint()
                self.take(self._varint())

    def tags(self) -> Iterator[tuple[int, "Reader"]]:
        """The tagged fields that end a flexible structure: each tag, and a reader of its content."""
        for _ in range(self._admit(self._varint()) if self.flexible else 0):
            tag, content = self._varint(), Reader(self.take(self._varint()))
            content.flexible, content.items = True, self.items
            yield tag, content
            self.items = content.items

    def _length(self, legacy: Struct) -> int:
        length: int = self._varint() - 1 if self.flexible else self.unpack(legacy)[0]
        return length

    def _varint(self) -> int:
        value = shift = 0
        while shift < 7 * _MAX_VARINT_BYTES:
            try:
                byte = self._data[self._position]
            except IndexError:
                raise self._cut_short() from None
            self._position += 1
            if byte < 0x80:
                return value | byte << shift
            value |= (byte & 0x7F) << shift
            shift += 7
        raise BadRequest(f"it has a varint of more than {_MAX_VARINT_BYTES} bytes")

    def _cut_short(self) -> BadRequest:
        return BadRequest(f"it ends after {len(self._data):,} bytes, in the middle of a field")

    def _admit(self, count: int) -> int:
        if count > len(self._data) - self._position:
            raise BadRequest(f"it announces {count:,} items, which its {len(self._data):,} bytes cannot hold")
        self.items += count
        if self.items > MAX_ITEMS:
            raise BadRequest(f"it has more than {MAX_ITEMS:,} items")
        return count


def varint(value: int) -> bytes:
    if 0 <= value < 0x80:
        return _SINGLE_BYTES[value]
    encoded = b""
    while value >= 0x80:
        encoded += (value & 0x7F | 0x80).to_bytes()
        value >>= 7
    return encoded + value.to_bytes()


def fits_string(text: str) -> bool:
    try:
        return len(text.encode()) <= MAX_STRING_BYTES
    except UnicodeEncodeError:
        return False


class Legacy:
    """Writes lengths at a fixed width."""

    end = b""
    """What closes each structure, and the header of a reply."""

    def length(self, length: int) -> bytes:
        """Of an array or of bytes. -1 is null."""
        return INT32.pack(length)

    def string(self, text: str | None) -> bytes:
        encoded = (text or "").encode()
        return INT16.pack(-1 if text is None else len(encoded)) + encoded


class Flexible:
    """Writes lengths as varints, and closes each structure with an empty list of tagged fields."""

    end = b"\0"

    def length(self, length: int) -> bytes:
        return varint(length + 1)

    def string(self, text: str | None) -> bytes:
        encoded = (text or "").encode()
        return self.length(-1 if text is None else len(encoded)) + encoded


Encoding = Legacy | Flexible
LEGACY, FLEXIBLE = Legacy(), Flexible()
