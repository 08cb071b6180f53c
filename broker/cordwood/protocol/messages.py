"""Requests and replies as plain dicts, laid out by kio's schemas and keyed by its field names.

A request has the fields of its version. A reply may have those of any version: the ones that the client's
version lacks are dropped, and the ones left out take their default. Durations and times are milliseconds,
error codes are numbers, and topic ids are text as Kafka prints it.

kio's own reader is not used. It allocates whatever an array's count announces, so four bytes from a client
can abort the process, and it refuses the unknown tagged fields that newer clients are free to send.
"""

import base64
import dataclasses
import functools
import importlib
import sys
from collections.abc import Callable
from struct import Struct
from types import NoneType, UnionType
from typing import Any, NamedTuple, TypeAlias, get_args, get_origin

from cordwood.protocol.wire import FLEXIBLE, LEGACY, BadRequest, Encoding, Reader

Message: TypeAlias = dict[str, Any]

_INT8 = Struct(">b")
_NUMBERS = {
    kind: Struct(f">{code}")
    for code, kinds in {
        "?": ["bool"],
        "b": ["int8"],
        "h": ["int16", "error_code"],
        "i": ["int32", "timedelta_i32"],
        "q": ["int64", "timedelta_i64", "datetime_i64"],
    }.items()
    for kind in kinds
}
_NO_ID = bytes(16)


class _Codec(NamedTuple):
    read: Callable[[Reader], Any]
    write: Callable[[Any], bytes]


class Layout(NamedTuple):
    """One version of one API."""

    flexible: bool
    read_request: Callable[[Reader], Message]
    write_reply: Callable[[Message], bytes]


@functools.cache
def layout_of(api: str, version: int) -> Layout:
    """Loaded on first use: importing every version of every API would double the time to start."""
    _import_kio()
    package = importlib.import_module(f"kio.schema.{api}.v{version}")
    request, reply = (getattr(package, name) for name in sorted(package.__all__))
    return Layout(request.__flexible__, _structure(request).read, _structure(reply).write)


@functools.cache
def _import_kio() -> None:
    # Where hypothesis is installed, kio imports it to register strategies, which stalls the first request.
    hidden = "hypothesis" not in sys.modules
    if hidden:
        sys.modules["hypothesis"] = None  # type: ignore[assignment]
    try:
        importlib.import_module("kio.static.primitive")
    finally:
        if hidden:
            del sys.modules["hypothesis"]


def _structure(schema: Any) -> _Codec:
    encoding = FLEXIBLE if schema.__flexible__ else LEGACY
    fields = [
        (field.name, _codec(field.type, field.metadata.get("kafka_type"), encoding), _default(field))
        for field in dataclasses.fields(schema)
        if "tag" not in field.metadata
    ]

    def read(reader: Reader) -> Message:
        message = {name: codec.read(reader) for name, codec, _ in fields}
        reader.skip_tags()
        return message

    def write(message: Message) -> bytes:
        parts = [codec.write(message.get(name, default)) for name, codec, default in fields]
        return b"".join(parts) + encoding.end

    return _Codec(read, write)


def _default(field: dataclasses.Field[Any]) -> object:
    if isinstance(field.default, int | str):
        return field.default
    kind = field.metadata.get("kafka_type")
    if tuple in map(get_origin, (field.type, *get_args(field.type))):
        return None if field.default is None else ()
    return 0 if kind in _NUMBERS else None


def _codec(annotation: Any, kind: str | None, encoding: Encoding) -> _Codec:
    nullable = get_origin(annotation) is UnionType
    if nullable:
        (annotation,) = (each for each in get_args(annotation) if each is not NoneType)
    if get_origin(annotation) is tuple:
        return _array(_codec(get_args(annotation)[0], kind, encoding), nullable, encoding)
    if kind is None:
        return _optional(_structure(annotation)) if nullable else _structure(annotation)
    if kind == "string" and nullable:
        return _Codec(Reader.nullable_string, encoding.string)
    if kind == "string":
        return _Codec(Reader.string, lambda text: encoding.string(text or ""))
    if kind in ("bytes", "records"):
        return _bytes(nullable, encoding)
    if kind == "uuid":
        return _Codec(read_id, lambda text: base64.urlsafe_b64decode(f"{text}==") if text else _NO_ID)
    number = _NUMBERS[kind]
    return _Codec(lambda reader: reader.unpack(number)[0], number.pack)


def _array(item: _Codec, nullable: bool, encoding: Encoding) -> _Codec:
    def read(reader: Reader) -> list[Any] | None:
        count = reader.nullable_count() if nullable else reader.count()
        return None if count is None else [item.read(reader) for _ in range(count)]

    def write(items: Any) -> bytes:
        if items is None:
            return encoding.length(-1 if nullable else 0)
        return encoding.length(len(items)) + b"".join(map(item.write, items))

    return _Codec(read, write)


def _optional(structure: _Codec) -> _Codec:
    return _Codec(
        lambda reader: None if reader.unpack(_INT8)[0] < 0 else structure.read(reader),
        lambda message: _INT8.pack(-1) if message is None else _INT8.pack(1) + structure.write(message),
    )


def _bytes(nullable: bool, encoding: Encoding) -> _Codec:
    def read(reader: Reader) -> bytes | None:
        data = reader.nullable_bytes()
        if data is None and not nullable:
            raise BadRequest("it has a null where bytes are required")
        return None if data is None else bytes(data)

    def write(data: bytes | None) -> bytes:
        return encoding.length(-1 if nullable else 0) if data is None else encoding.length(len(data)) + data

    return _Codec(read, write)


def read_id(reader: Reader) -> str | None:
    data = reader.take(len(_NO_ID))
    return None if data == _NO_ID else base64.urlsafe_b64encode(data).decode().rstrip("=")
