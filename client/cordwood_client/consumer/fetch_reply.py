"""Reads the reply to a fetch, and leaves its records packed until they are taken.

So the next fetch can start at once, and each row is gone before the garbage collector has to look at it.
"""

from collections.abc import Callable, Iterator
from typing import Any

import msgpack


class PackedRows:
    def __init__(self, packed: memoryview) -> None:
        self._unpacker = _unpacker(packed)
        self._count: int = self._unpacker.read_array_header()

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        """Each row comes only once."""
        return iter(self._unpacker)


def unpack_fetch_reply(payload: bytes) -> dict[str, Any]:
    """Raises ValueError if it is garbled."""
    source = _unpacker(payload)

    def read_map(special: str, read_special: Callable[[], Any]) -> dict[str, Any]:
        keys = (source.unpack() for _ in range(source.read_map_header()))
        return {key: read_special() if key == special else source.unpack() for key in keys}

    def read_partitions() -> list[dict[str, Any]]:
        return [read_map("records", read_rows) for _ in range(source.read_array_header())]

    def read_rows() -> PackedRows:
        start = source.tell()
        source.skip()
        return PackedRows(memoryview(payload)[start : source.tell()])

    try:
        return read_map("partitions", read_partitions)
    except (msgpack.OutOfData, TypeError) as error:
        raise ValueError(error) from None


def _unpacker(data: bytes | memoryview) -> msgpack.Unpacker:
    unpacker = msgpack.Unpacker(use_list=False, max_buffer_size=len(data) + 1)
    unpacker.feed(data)
    return unpacker
