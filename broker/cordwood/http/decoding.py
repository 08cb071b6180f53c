"""Turns a request's bytes into values, within limits on what that may cost."""

import json
from collections.abc import Sized
from typing import Any, TypeVar

import msgpack

from cordwood_client.errors import InvalidRequest, MessageTooLarge

MSGPACK = "application/msgpack"
JSON = "application/json"
MAX_VALUES = 1_500_000
"""In one body. A value of one byte can become an object of sixty."""

S = TypeVar("S", bound=Sized)


def decode_body(data: bytes | bytearray, content_type: str) -> Any:
    if content_type not in (MSGPACK, JSON):
        raise InvalidRequest(f"Cannot read a body of type {content_type[:80]!r}. Send {MSGPACK} or {JSON}.")
    try:
        return _from_msgpack(data) if content_type == MSGPACK else _from_json(data)
    except (RecursionError, msgpack.StackError):
        why = "it nests too deeply"
    except msgpack.OutOfData:
        why = "it is cut short"
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        why = str(error)[:120] or type(error).__name__
    raise InvalidRequest(f"The body is not valid {content_type} ({why}). Send one map.")


def _from_msgpack(data: bytes | bytearray) -> Any:
    # Unpacking reserves room for as many items as an array announces. Skipping first proves that they exist.
    prover = msgpack.Unpacker(max_buffer_size=len(data), read_size=len(data))
    prover.feed(data)
    prover.skip()
    del prover
    if len(data) <= MAX_VALUES:
        return msgpack.unpackb(data)
    values = 0

    def count(container: S) -> S:
        nonlocal values
        values += len(container) + 1
        if values > MAX_VALUES:
            raise _too_many()
        return container

    # The hooks see a container only when it is complete, so each open level needs a bound of its own.
    most = MAX_VALUES // 15
    return msgpack.unpackb(data, list_hook=count, object_hook=count, max_array_len=most, max_map_len=most)


def _from_json(data: bytes | bytearray) -> Any:
    if len(data) > MAX_VALUES and sum(map(data.count, (b",", b"[", b"{"))) > MAX_VALUES:
        raise _too_many()
    return json.loads(data)


def _too_many() -> MessageTooLarge:
    return MessageTooLarge(f"The body holds more than {MAX_VALUES:,} values. Send fewer records at a time.")
