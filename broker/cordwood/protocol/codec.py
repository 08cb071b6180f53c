"""Turns a schema into a reader and a writer of plain dicts. Requests, replies and stored records all use it.

A field that a dict leaves out is written as its default. A tagged field (KIP-482) is in a dict only if it was
sent, and an unknown tag is passed over. Ids are text, as Kafka prints them.
"""

import base64
import functools
from collections.abc import Callable, Sequence
from struct import Struct
from typing import Any, NamedTuple, TypeAlias

from cordwood.protocol.wire import BadRequest, Encoding, Reader, varint

Message: TypeAlias = dict[str, Any]

_CODES = {"bool": "?", "int8": "b", "int16": "h", "uint16": "H", "int32": "i", "int64": "q", "float64": "d"}
NUMBERS = {name: Struct(f">{code}") for name, code in _CODES.items()}
_NO_ID = bytes(16)
_CACHED_IDS = 4096


class Codec(NamedTuple):
    read: Callable[[Reader], Any]
    write: Callable[[Any], bytes]


class Field(NamedTuple):
    name: str
    type: "str | Codec | list[Field]"
    """A primitive by its name in Kafka's schemas, or a structure."""
    is_array: bool = False
    nullable: bool = False
    default: object = None
    tag: int | None = None
    versions: range = range(1 << 15)


def structure(fields: Sequence[Field], version: int, encoding: Encoding) -> Codec:
    present = [(each, _field(each, version, encoding)) for each in fields if version in each.versions]
    plain = [(each.name, codec, each.default) for each, codec in present if each.tag is None]
    tagged = dict(sorted((each.tag, (each.name, codec)) for each, codec in present if each.tag is not None))

    def read(reader: Reader) -> Message:
        message = {name: codec.read(reader) for name, codec, _ in plain}
        for tag, content in reader.tags():
            if tag in tagged:
                name, codec = tagged[tag]
                message[name] = codec.read(content)
        return message

    def write(message: Message) -> bytes:
        parts = [codec.write(message.get(name, default)) for name, codec, default in plain]
        if not (tagged and encoding.end):
            return b"".join(parts) + encoding.end
        given = {tag: (codec, message.get(name)) for tag, (name, codec) in tagged.items()}
        contents = {tag: codec.write(value) for tag, (codec, value) in given.items() if value is not None}
        tags = (varint(tag) + varint(len(content)) + content for tag, content in contents.items())
        return b"".join((*parts, varint(len(contents)), *tags))

    return Codec(read, write)


def _field(field: Field, version: int, encoding: Encoding) -> Codec:
    kind, nullable = field.type, field.nullable
    if field.is_array:
        return _array(_field(Field("", kind), version, encoding), nullable, encoding)
    if isinstance(kind, Codec):
        return kind
    if isinstance(kind, list):
        return (
            _optional(structure(kind, version, encoding)) if nullable else structure(kind, version, encoding)
        )
    if kind == "string" and nullable:
        return Codec(Reader.nullable_string, encoding.string)
    if kind == "string":
        return Codec(Reader.string, lambda text: encoding.string(text or ""))
    if kind in ("bytes", "records"):
        return _bytes(nullable, encoding)
    if kind == "uuid":
        return Codec(read_id, id_bytes)
    number = NUMBERS[kind]
    return Codec(lambda reader: reader.unpack(number)[0], number.pack)


def _array(item: Codec, nullable: bool, encoding: Encoding) -> Codec:
    def read(reader: Reader) -> list[Any] | None:
        count = reader.nullable_count() if nullable else reader.count()
        return None if count is None else [item.read(reader) for _ in range(count)]

    def write(items: Any) -> bytes:
        if items is None:
            return encoding.length(-1 if nullable else 0)
        return encoding.length(len(items)) + b"".join(map(item.write, items))

    return Codec(read, write)


def _optional(inner: Codec) -> Codec:
    return Codec(
        lambda reader: None if reader.unpack(NUMBERS["int8"])[0] < 0 else inner.read(reader),
        lambda message: b"\xff" if message is None else b"\1" + inner.write(message),
    )


def _bytes(nullable: bool, encoding: Encoding) -> Codec:
    def read(reader: Reader) -> bytes | None:
        data = reader.nullable_bytes()
        if data is None and not nullable:
            raise BadRequest("it has a null where bytes are required")
        return None if data is None else bytes(data)

    def write(data: bytes | None) -> bytes:
        return encoding.length(-1 if nullable else 0) if data is None else encoding.length(len(data)) + data

    return Codec(read, write)


def read_id(reader: Reader) -> str | None:
    return _id_text(bytes(reader.take(len(_NO_ID))))


@functools.lru_cache(_CACHED_IDS)
def id_bytes(text: str | None) -> bytes:
    return base64.urlsafe_b64decode(f"{text}==") if text else _NO_ID


@functools.lru_cache(_CACHED_IDS)
def _id_text(data: bytes) -> str | None:
    return None if data == _NO_ID else base64.urlsafe_b64encode(data).decode().rstrip("=")
