"""Request and reply bodies, in msgpack or JSON."""

import asyncio
import base64
import difflib
import json
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, overload

import msgpack
from aiohttp import web

from cordwood.http.context import service_of
from cordwood.http.decoding import JSON, MSGPACK, decode_body
from cordwood_client.errors import CordwoodError, InvalidRequest, MessageTooLarge

INT32 = range(-(1 << 31), 1 << 31)
INT64 = range(-(1 << 63), 1 << 63)
BODY = web.RequestKey[bytes]("body")
"""Set if a middleware has had to read it."""
_REQUIRED: Any = object()
_KINDS: dict[type, str] = {
    int: "a whole number",
    bool: "true or false",
    str: "a string",
    list: "a list",
    dict: "a map",
}

T = TypeVar("T")
D = TypeVar("D")


class Fields:
    """A map from a request, read field by field. A wrong or unknown field raises `InvalidRequest`."""

    def __init__(self, values: object, known: Iterable[str], what: str = "the request body") -> None:
        if not isinstance(values, dict):
            raise InvalidRequest(f"Expected a map as {what}, with the fields: {', '.join(known)}.")
        if unknown := values.keys() - known:
            name = str(next(iter(unknown)))[:80]
            near = difflib.get_close_matches(name, list(known), n=1)
            remedy = (
                f"Did you mean {near[0]!r}?" if near else f"The fields are: {', '.join(known) or 'none'}."
            )
            raise InvalidRequest(f"Unknown field {name!r} in {what}. {remedy}")
        self.values: dict[str, Any] = values

    @overload
    def get(self, name: str, kind: type[T]) -> T: ...
    @overload
    def get(self, name: str, kind: type[T], default: D) -> T | D: ...
    def get(self, name: str, kind: type[T], default: Any = _REQUIRED) -> Any:
        """Without a default the field is required. Null counts as absent."""
        value = self.values.get(name)
        if value is None:
            if default is _REQUIRED:
                raise InvalidRequest(f"The field {name!r} is missing. Give {_KINDS.get(kind, 'a value')}.")
            return default
        if type(value) is not kind:
            raise InvalidRequest(f"The field {name!r} must be {_KINDS.get(kind, kind.__name__)}.")
        return value

    def number(self, name: str, default: int = _REQUIRED, within: range = INT32) -> int:
        return _within(name, self.get(name, int, default), within)

    def list_of(self, name: str, kind: type[T]) -> list[T] | None:
        items = self.get(name, list, None)
        if items is not None and any(type(item) is not kind for item in items):
            raise InvalidRequest(f"Each item of {name!r} must be {_KINDS.get(kind, kind.__name__)}.")
        return items


async def read_fields(request: web.Request, *known: str) -> Fields:
    data = request.get(BODY) or await read_bytes(request)
    return Fields(decode_body(data, request.content_type) if data else {}, known)


async def read_bytes(request: web.Request) -> bytes:
    if (request.content_length or 0) > request.client_max_size:
        raise _too_large(request)
    return request.content.read_nowait() if request.content.is_eof() else await _receive(request)


async def _receive(request: web.Request) -> bytes:
    service, transport = service_of(request), request.transport
    if transport is None:
        raise ConnectionResetError
    parts, size = [], 0
    try:
        async with asyncio.timeout(service.config.idle_seconds):
            while part := await request.content.readany():
                parts.append(part)
                size += len(part)
                if size > request.client_max_size:
                    raise _too_large(request)
                service.buffers.note_request(transport, size)
        return b"".join(parts)
    except TimeoutError:
        raise InvalidRequest(
            "The body did not arrive within connections.max.idle.ms. Send it again."
        ) from None
    finally:
        parts.clear()  # aiohttp keeps the error, and with it this frame, until a full garbage collection.
        service.buffers.forget(transport)


def _too_large(request: web.Request) -> MessageTooLarge:
    return MessageTooLarge(
        f"The request is over the broker's socket.request.max.bytes of {request.client_max_size:,}. "
        "Send less."
    )


def partition_of(request: web.Request) -> tuple[str, int]:
    return request.match_info["topic"], parse_number("The partition", request.match_info["partition"])


def query_fields(request: web.Request, *known: str) -> Mapping[str, str]:
    return Fields(dict(request.query), known, "the query string").values


def parse_number(name: str, text: str, within: range = INT32) -> int:
    digits = text.removeprefix("-")
    if not (digits.isascii() and digits.isdecimal() and len(digits) < 20):
        raise InvalidRequest(f"{name} must be a whole number, not {text[:40]!r}.")
    return _within(name, int(text), within)


def wants_msgpack(request: web.Request) -> bool:
    accept = request.headers.get("Accept", "")
    return MSGPACK in accept or (request.content_type == MSGPACK and JSON not in accept)


def reply(request: web.Request, body: object, status: int = 200) -> web.Response:
    if wants_msgpack(request):
        data, content_type = msgpack.packb(body), MSGPACK
    else:
        data, content_type = (
            f"{json.dumps(body, default=_bytes_in_json, separators=(',', ':'))}\n".encode(),
            JSON,
        )
    return web.Response(body=data, status=status, content_type=content_type)


def error_fields(error: CordwoodError) -> dict[str, object]:
    # A message may quote a request's text, and JSON can carry lone surrogates that msgpack cannot.
    return {"error": error.name, "code": error.code, "message": str(error).encode(errors="replace").decode()}


def _within(name: str, value: int, allowed: range) -> int:
    if value not in allowed:
        raise InvalidRequest(f"{name} must be from {allowed.start} to {allowed.stop - 1}, not {value}.")
    return value


def _bytes_in_json(data: bytes) -> object:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data).decode()}
