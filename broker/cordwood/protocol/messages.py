"""Requests and replies as plain dicts, laid out by kio's schemas and keyed by its field names.

A request has the fields of its version. A reply may have those of any version: the ones that the client's
version lacks are dropped, and the ones left out take their default. Durations and times are milliseconds,
and error codes are numbers.

kio's own reader is not used. It allocates whatever an array's count announces, so four bytes from a client
can abort the process, and it refuses the unknown tagged fields that newer clients are free to send.
"""

import dataclasses
import functools
import importlib
import sys
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Any, NamedTuple, get_args, get_origin

from cordwood.protocol.codec import NUMBERS, Codec, Field, Message, structure
from cordwood.protocol.wire import FLEXIBLE, LEGACY, Reader

_AS_NUMBERS = {
    "error_code": "int16",
    "timedelta_i32": "int32",
    "timedelta_i64": "int64",
    "datetime_i64": "int64",
}


class Layout(NamedTuple):
    """One version of one API."""

    flexible: bool
    read_request: Callable[[Reader], Message]
    write_reply: Callable[[Message], bytes]
    reply_fields: list[Field]


@functools.cache
def layout_of(api: str, version: int) -> Layout:
    """Loaded on first use: importing every version of every API would double the time to start."""
    _import_kio()
    package = importlib.import_module(f"kio.schema.{api}.v{version}")
    request, reply = (getattr(package, name) for name in sorted(package.__all__))
    return Layout(request.__flexible__, codec_of(request).read, codec_of(reply).write, _fields(reply))


@functools.cache
def kafka_errors() -> dict[str, tuple[int, bool]]:
    """All of Kafka's, by name: the code, and whether clients retry."""
    _import_kio()
    codes = importlib.import_module("kio.schema.errors").ErrorCode
    return {each.name.upper(): (int(each), each.retriable) for each in codes if each}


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


def codec_of(schema: Any) -> Codec:
    """For one of kio's classes."""
    return structure(_fields(schema), schema.__version__, FLEXIBLE if schema.__flexible__ else LEGACY)


def _fields(schema: Any) -> list[Field]:
    return [_field(each) for each in dataclasses.fields(schema)]


def _field(field: dataclasses.Field[Any]) -> Field:
    annotation, kind = field.type, field.metadata.get("kafka_type", "")
    if nullable := get_origin(annotation) is UnionType:
        (annotation,) = (each for each in get_args(annotation) if each is not NoneType)
    if is_array := get_origin(annotation) is tuple:
        annotation = get_args(annotation)[0]
    kind = _AS_NUMBERS.get(kind, kind)
    default: object = 0 if kind in NUMBERS else None
    if isinstance(field.default, int | str):
        default = field.default
    elif is_array:
        default = None if field.default is None else ()
    return Field(
        field.name, kind or _fields(annotation), is_array, nullable, default, field.metadata.get("tag")
    )
