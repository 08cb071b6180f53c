"""The primitive types of Kafka's stored records and embedded protocols."""

import struct
from collections.abc import Collection, Mapping

MAX_STRING_BYTES = 32767


def int16(number: int) -> bytes:
    return struct.pack(">h", number)


def int32(number: int) -> bytes:
    return struct.pack(">i", number)


def int64(number: int) -> bytes:
    return struct.pack(">q", number)


def varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def string(text: str | None) -> bytes:
    return int16(-1) if text is None else int16(len(data := text.encode())) + data


def blob(data: bytes | None) -> bytes:
    return int32(-1) if data is None else int32(len(data)) + data


def array(items: Collection[bytes]) -> bytes:
    return int32(len(items)) + b"".join(items)


def compact_string(text: str) -> bytes:
    return varint(len(data := text.encode()) + 1) + data


def compact_array(items: Collection[bytes]) -> bytes:
    return varint(len(items) + 1) + b"".join(items)


def tags(fields: Mapping[int, bytes]) -> bytes:
    tagged = (varint(tag) + varint(len(data)) + data for tag, data in sorted(fields.items()))
    return varint(len(fields)) + b"".join(tagged)


def fits_string(text: str) -> bool:
    try:
        return len(text.encode()) <= MAX_STRING_BYTES
    except UnicodeEncodeError:
        return False


class RecordReader:
    """Raises ValueError for anything that is cut short or malformed."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._position = 0

    def take(self, size: int) -> bytes:
        if not 0 <= size <= len(self._data) - self._position:
            raise ValueError("it ends too soon")
        self._position += size
        return self._data[self._position - size : self._position]

    def int16(self) -> int:
        return int.from_bytes(self.take(2), signed=True)

    def int32(self) -> int:
        return int.from_bytes(self.take(4), signed=True)

    def int64(self) -> int:
        return int.from_bytes(self.take(8), signed=True)

    def varint(self) -> int:
        number = 0
        for shift in range(0, 35, 7):
            byte = self.take(1)[0]
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return number
        raise ValueError("a number is too long")

    def string(self) -> str:
        return self.take(self.int16()).decode()

    def nullable_string(self) -> str | None:
        size = self.int16()
        return None if size == -1 else self.take(size).decode()

    def blob(self) -> bytes:
        return self.take(max(0, self.int32()))

    def items(self) -> range:
        return range(self.int32())

    def compact_string(self) -> str:
        return self.take(self.varint() - 1).decode()

    def compact_items(self) -> range:
        return range(self.varint() - 1)

    def tags(self) -> dict[int, bytes]:
        return {self.varint(): self.take(self.varint()) for _ in range(self.varint())}

    def expect_version(self, expected: int) -> None:
        if (version := self.int16()) != expected:
            raise ValueError(f"its version is {version}, not {expected}")
