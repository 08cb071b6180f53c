"""Reads the records of `__consumer_offsets` and `__transaction_state`, for the tools to print."""

import base64
import json
from collections.abc import Callable, Container
from typing import Any, NamedTuple

from kio.serial import readers
from kio.serial.errors import SerialError

from cordwood_client.errors import InvalidRecord

Fields = dict[str, Any]

_ANY = range(2**15)


def _since(version: int) -> range:
    return _ANY[version:]


class _Field(NamedTuple):
    name: str
    type: "str | list[str] | list[_Field]"
    """A primitive; a list of one primitive, for an array of it; or the fields of an array's entries."""
    versions: Container[int] = _ANY
    tag: int | None = None


class Kind(NamedTuple):
    type: int
    key: list[_Field]
    value: list[_Field]
    first_flexible: int
    newest: int


OFFSET = Kind(
    1,
    [_Field("group", "string"), _Field("topic", "string"), _Field("partition", "int32")],
    [
        _Field("offset", "int64"),
        _Field("leaderEpoch", "int32", _since(3)),
        _Field("metadata", "string"),
        _Field("commitTimestamp", "int64"),
        _Field("expireTimestamp", "int64", (1,)),
        _Field("topicId", "uuid", tag=0),
    ],
    first_flexible=4,
    newest=4,
)
_MEMBER = [
    _Field("memberId", "string"),
    _Field("groupInstanceId", "string", _since(3)),
    _Field("clientId", "string"),
    _Field("clientHost", "string"),
    _Field("rebalanceTimeout", "int32", _since(1)),
    _Field("sessionTimeout", "int32"),
    _Field("subscription", "bytes"),
    _Field("assignment", "bytes"),
]
GROUP = Kind(
    2,
    [_Field("group", "string")],
    [
        _Field("protocolType", "string"),
        _Field("generation", "int32"),
        _Field("protocol", "string"),
        _Field("leader", "string"),
        _Field("currentStateTimestamp", "int64", _since(2)),
        _Field("members", _MEMBER),
    ],
    first_flexible=4,
    newest=4,
)
TRANSACTION = Kind(
    0,
    [_Field("transactionalId", "string")],
    [
        _Field("producerId", "int64"),
        _Field("previousProducerId", "int64", tag=0),
        _Field("nextProducerId", "int64", tag=1),
        _Field("producerEpoch", "int16"),
        _Field("nextProducerEpoch", "int16", tag=3),
        _Field("transactionTimeoutMs", "int32"),
        _Field("transactionStatus", "status"),
        _Field("transactionPartitions", [_Field("topic", "string"), _Field("partitionIds", ["int32"])]),
        _Field("transactionLastUpdateTimestampMs", "int64"),
        _Field("transactionStartTimestampMs", "int64"),
        _Field("clientTransactionVersion", "int16", tag=2),
    ],
    first_flexible=1,
    newest=1,
)
_STATUSES = (
    "Empty", "Ongoing", "PrepareCommit", "PrepareAbort", "CompleteCommit", "CompleteAbort", "Dead",
    "PrepareEpochFence",
)  # fmt: skip
_PARTITIONS = [_Field("topic", "string"), _Field("partitions", ["int32"])]
_CONSUMER_PROTOCOL = {
    "subscription": [
        _Field("topics", ["string"]),
        _Field("userData", "bytes"),
        _Field("ownedPartitions", _PARTITIONS, _since(1)),
        _Field("generationId", "int32", _since(2)),
        _Field("rackId", "string", _since(3)),
    ],
    "assignment": [_Field("assignedPartitions", _PARTITIONS), _Field("userData", "bytes")],
}


class Decoded(NamedTuple):
    key: Fields
    version: int
    value: Fields | None
    """None for a tombstone."""


def decode(kind: Kind, key: bytes | None, value: bytes | None) -> Decoded | None:
    """None for a record of another kind."""
    if key is None or key[:2] != kind.type.to_bytes(2):
        return None
    try:
        name = _Reader(key).struct(kind.key)
        if value is None:
            return Decoded(name, -1, None)
        reader = _Reader(value, kind.first_flexible)
        if not 0 <= reader.version <= kind.newest:
            raise InvalidRecord(f"The record has the unknown version {reader.version}")
        return Decoded(name, reader.version, reader.struct(kind.value))
    except (SerialError, ValueError):
        raise InvalidRecord("The record is not one that a coordinator wrote") from None


def expand_members(group: Fields) -> None:
    """Replace the bytes of each consumer's subscription and assignment with their fields."""
    for member in (group["protocolType"] == "consumer" and group["members"]) or ():
        for name, fields in _CONSUMER_PROTOCOL.items():
            try:
                member[name] = _Reader(member[name] or b"").struct(fields)
            except (SerialError, ValueError):
                continue  # A member may put anything there.


def as_json(fields: Fields) -> str:
    return json.dumps(
        fields,
        separators=(",", ":"),
        ensure_ascii=False,
        default=lambda data: base64.b64encode(data).decode(),
    )


class _Reader:
    """Reads a message that starts with its version."""

    def __init__(self, data: bytes, first_flexible: int = _ANY.stop) -> None:
        self._data, self._position = data, 0
        self.version: int = self._read(readers.read_int16)
        self._flexible = self.version >= first_flexible

    def struct(self, fields: list[_Field]) -> Fields:
        plain = (field for field in fields if field.tag is None and self.version in field.versions)
        found = {field.name: self._value(field.type) for field in plain}
        tagged = {field.tag: field for field in fields}
        for _ in range(self._read(readers.read_unsigned_varint) if self._flexible else 0):
            field = tagged.get(self._read(readers.read_unsigned_varint))
            size = self._read(readers.read_unsigned_varint)
            end = self._position + size
            if field and size:
                found[field.name] = self._value(field.type)
            self._position = end
        return {field.name: found[field.name] for field in fields if field.name in found}

    def _value(self, type: Any) -> Any:
        flexible = self._flexible
        match type:
            case "string":
                return self._read(
                    readers.read_compact_string_nullable if flexible else readers.read_nullable_legacy_string
                )
            case "bytes" if flexible:
                return self._read(readers.read_compact_string_as_bytes_nullable)
            case "bytes":
                return self._read(readers.read_nullable_legacy_bytes)
            case "uuid":
                id = self._read(readers.read_uuid)
                return base64.urlsafe_b64encode(id.bytes if id else bytes(16)).decode().rstrip("=")
            case "status":
                number = self._read(readers.read_int8)
                return dict(enumerate(_STATUSES)).get(number, number)
            case str():
                return self._read(getattr(readers, f"read_{type}"))
        count = self._read(
            readers.read_compact_array_length if flexible else readers.read_legacy_array_length
        )
        if count is None or count < 0:
            return None
        return [self._value(type[0]) if isinstance(type[0], str) else self.struct(type) for _ in range(count)]

    def _read(self, reader: Callable[[bytes, int], tuple[Any, int]]) -> Any:
        value, size = reader(self._data, self._position)
        self._position += size
        return value
