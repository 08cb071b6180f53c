"""The body of a produce request, in JSON or msgpack, through to a batch and back to records."""

import json

import msgpack

from cordwood.http.bodies import Fields, error_fields
from cordwood.http.decoding import JSON, MSGPACK, decode_body
from cordwood.http.produce import _PRODUCER_FIELDS, _batch
from cordwood.records import decode_batches, is_intact, read_header
from cordwood_client.errors import CordwoodError
from targets.engines import on_both_engines
from targets.inputs import pick, split

_BODIES = (
    {"records": [{"key": "k", "value": {"base64": "AP8="}, "timestamp": 5, "headers": {"h": "v"}}]},
    {"records": [["k", None, None, [["h", None]]], [None, "\u00e9", -1, []]], "compression": "snappy"},
    {"records": [{}], "producer_id": 2**40, "producer_epoch": 0, "sequence": 7},
)


def seeds():
    for body in _BODIES:
        yield b"\0" + json.dumps(body).encode()
        yield b"\1" + msgpack.packb(body)
    yield b"\1" + msgpack.packb({"records": [[b"k", b"v" * 70, 2**63 - 1, [["h", b"\xff"]]]] * 2})


def check(data):
    (choice,), body = split(data, 1)
    if body:  # An empty body is never decoded.
        on_both_engines(lambda: _produce(body, pick((JSON, MSGPACK), choice)))


def _produce(body, content_type):
    try:
        fields = Fields(decode_body(body, content_type), ("records", "compression", *_PRODUCER_FIELDS))
        batch = _batch(fields, 1000, from_json=content_type == JSON)
    except CordwoodError as error:
        return msgpack.packb(error_fields(error))
    assert is_intact(batch, read_header(batch))
    for row, given in zip(decode_batches(batch)[0], fields.values["records"], strict=True):
        key, value = (given.get("key"), given.get("value")) if isinstance(given, dict) else given[:2]
        for stored, sent in ((row[2], key), (row[3], value)):
            assert isinstance(sent, dict) or stored == (sent.encode() if isinstance(sent, str) else sent)
    return batch
