"""Records as a test writes them down, turned into rows for the broker."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple, TypeAlias

from cordwood_client.errors import InvalidConfig, InvalidRecord
from cordwood_client.key_hash import partition_for_key

Data: TypeAlias = bytes | str | None
Headers: TypeAlias = Mapping[str, Data] | Sequence[tuple[str, Data]]
Seed: TypeAlias = Data | tuple[Data, Data] | Mapping[str, Any]
"""A value, a key and a value, or the arguments of `produce`."""
Partitioner: TypeAlias = str | Callable[[bytes, int], int]

_PARTITIONERS: dict[str, Callable[[bytes, int], int]] = {
    **dict.fromkeys(("java", "murmur2", "murmur2_random"), partition_for_key),
    **dict.fromkeys(
        ("librdkafka", "consistent", "consistent_random"), lambda key, count: zlib.crc32(key) % count
    ),
}
_FIELDS = ("key", "value", "timestamp", "headers", "partition")
_BATCH_BYTES = 256 << 10
_RECORD_OVERHEAD_BYTES = 20


class Row(NamedTuple):
    key: bytes | None
    value: bytes | None
    timestamp: int | None
    headers: list[tuple[str, bytes | None]]


def as_bytes(data: object, what: str) -> bytes | None:
    if data is None or isinstance(data, bytes | bytearray | memoryview):
        return None if data is None else bytes(data)
    if isinstance(data, str):
        return data.encode()
    raise InvalidRecord(
        f"A {what} is bytes, text or None, not {type(data).__name__}. Encode it as your application does, "
        "with str(), json.dumps() or to_bytes()."
    )


def row_of(seed: Seed) -> tuple[Row, int | None]:
    """And the partition, if it names one."""
    fields: Mapping[str, Any] = seed if isinstance(seed, Mapping) else {"value": seed}
    if isinstance(seed, tuple) and len(seed) == 2:
        fields = dict(zip(_FIELDS, seed, strict=False))
    if not fields.keys() <= {*_FIELDS} or not fields.keys() & {"key", "value"}:
        raise InvalidRecord(
            f"A dict gives a record's {', '.join(_FIELDS)}. To send it as the value, use json.dumps()."
        )
    key, value, timestamp, headers, partition = map(fields.get, _FIELDS)
    if isinstance(timestamp, datetime):
        timestamp = round(timestamp.timestamp() * 1000)
    if not isinstance(timestamp, int | None):
        raise InvalidRecord(
            f"A timestamp is a datetime, or whole milliseconds since 1970, not {timestamp!r}."
        )
    if not isinstance(partition, int | None):
        raise InvalidRecord(f"A partition is a whole number, not {partition!r}.")
    pairs = headers.items() if isinstance(headers, Mapping) else headers or ()
    encoded = [(name, as_bytes(each, "header's value")) for name, each in pairs]
    return Row(as_bytes(key, "key"), as_bytes(value, "value"), timestamp, encoded), partition


def partitioner_named(partitioner: Partitioner) -> Callable[[bytes, int], int]:
    if callable(partitioner):
        return partitioner
    if partitioner not in _PARTITIONERS:
        raise InvalidConfig("The partitioner is 'java', 'librdkafka', or a function of a key and a count.")
    return _PARTITIONERS[partitioner]


def in_batches(rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    start = size = 0
    for at, row in enumerate(rows):
        size += _RECORD_OVERHEAD_BYTES + len(row.key or b"") + len(row.value or b"")
        if size > _BATCH_BYTES or at == len(rows) - 1:
            yield rows[start : at + 1]
            start, size = at + 1, 0
