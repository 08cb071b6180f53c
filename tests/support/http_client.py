"""Plain HTTP requests to a broker, without the bundled client."""

import contextlib
import json
from http.client import HTTPConnection
from typing import Any, NamedTuple

import msgpack

from support.waiting import PATIENCE_SECONDS

JSON, MSGPACK = "application/json", "application/msgpack"


class Answer(NamedTuple):
    status: int
    body: Any
    content_type: str


def request(broker, method, path, body=None, content_type=JSON, headers=None):
    """`body` is sent as it is if it is bytes, and else encoded as `content_type`."""
    if body is not None and not isinstance(body, bytes):
        body = msgpack.packb(body) if content_type == MSGPACK else json.dumps(body).encode()
    sent = {**({} if body is None else {"Content-Type": content_type}), **(headers or {})}
    with contextlib.closing(HTTPConnection("127.0.0.1", broker.port, timeout=PATIENCE_SECONDS)) as connection:
        connection.request(method, path, body, sent)
        response = connection.getresponse()
        data, kind = response.read(), response.headers.get_content_type()
    decode = {JSON: json.loads, MSGPACK: msgpack.unpackb}.get(kind, bytes)
    return Answer(response.status, decode(data), kind)
