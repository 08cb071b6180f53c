"""A bare Kafka connection for tests. It speaks through kio's own codec, so it shares no code with the door.

Messages are dicts keyed by kio's field names, with durations and times in milliseconds.
"""

import dataclasses
import datetime
import enum
import importlib
import io
import itertools
import socket
import struct
from typing import get_args, get_origin

from kio.serial import entity_reader, entity_writer

from support.waiting import PATIENCE_SECONDS

_MILLISECOND = datetime.timedelta(milliseconds=1)
_BLANKS = {"string": "", "bytes": b"", "records": None, "uuid": None}


def schemas(api, version):
    """The classes of the request and of the response."""
    package = importlib.import_module(f"kio.schema.{api}.v{version}")
    return tuple(getattr(package, name) for name in sorted(package.__all__))


def encode(entity):
    buffer = io.BytesIO()
    entity_writer(type(entity))(buffer, entity)
    return buffer.getvalue()


def build(schema, fields):
    """Fields that this version lacks are dropped, and those left out are blank."""
    values = {}
    for field in dataclasses.fields(schema):
        if field.name in fields:
            values[field.name] = _converted(field.type, field, fields[field.name])
        elif field.default is dataclasses.MISSING:
            kind = field.metadata.get("kafka_type")
            blank = None if type(None) in get_args(field.type) else _BLANKS.get(kind, 0)
            values[field.name] = (
                () if get_origin(field.type) is tuple else _converted(field.type, field, blank)
            )
    return schema(**values)


def _converted(annotation, field, value):
    if value is None:
        return None
    if type(None) in get_args(annotation):
        annotation = get_args(annotation)[0]
    if get_origin(annotation) is tuple:
        return tuple(_converted(get_args(annotation)[0], field, item) for item in value)
    if dataclasses.is_dataclass(annotation):
        return build(annotation, value)
    if field.metadata["kafka_type"].startswith("timedelta"):
        return value * _MILLISECOND
    if field.metadata["kafka_type"].startswith("datetime"):
        return datetime.datetime.fromtimestamp(0, datetime.UTC) + value * _MILLISECOND
    return bytes(value) if isinstance(value, bytearray) else value


def plain(value):
    """An entity as dicts, lists and numbers."""
    if dataclasses.is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, tuple):
        return [plain(item) for item in value]
    if isinstance(value, datetime.timedelta):
        return value // _MILLISECOND
    if isinstance(value, datetime.datetime):
        return round(value.timestamp() * 1000)
    return int(value) if isinstance(value, enum.IntEnum) else value


def framed(payload):
    return struct.pack(">i", len(payload)) + payload


def decode_reply(api, version, payload):
    """The correlation id and the fields of a reply, which must have no byte to spare."""
    schema = schemas(api, version)[1]
    header, start = entity_reader(schema.__header_schema__)(payload, 0)
    reply, size = entity_reader(schema)(payload, start)
    assert start + size == len(payload)
    return header.correlation_id, plain(reply)


class Wire:
    def __init__(self, address, client_id="tests", tls=None):
        host, _, port = address.rpartition(":")
        self.socket = socket.create_connection((host, int(port)), timeout=PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname=host)
        self.client_id = client_id
        self._incoming = self.socket.makefile("rb")
        self._correlation_ids = itertools.count(1)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._incoming.close()
        self.socket.close()

    def frame(self, api, version, /, **fields):
        """The bytes of a request, to send by hand."""
        schema = schemas(api, version)[0]
        header = {
            "request_api_key": schema.__api_key__,
            "request_api_version": version,
            "correlation_id": next(self._correlation_ids),
            "client_id": self.client_id,
        }
        return framed(encode(build(schema.__header_schema__, header)) + encode(build(schema, fields)))

    def send(self, api, version, /, **fields):
        """Returns the correlation id."""
        frame = self.frame(api, version, **fields)
        self.socket.sendall(frame)
        return struct.unpack_from(">i", frame, 8)[0]

    def receive_frame(self):
        size = self._incoming.read(4)
        if not size:
            raise ConnectionError("the broker closed the connection")
        return self._incoming.read(*struct.unpack(">i", size))

    def receive(self, api, version):
        """The correlation id and the fields of the next reply."""
        return decode_reply(api, version, self.receive_frame())

    def call(self, api, version, /, **fields):
        sent = self.send(api, version, **fields)
        correlation_id, reply = self.receive(api, version)
        assert correlation_id == sent
        return reply

    def is_closed_by_broker(self):
        """Waits for the next byte, or for the end."""
        try:
            return self._incoming.read(1) == b""
        except ConnectionResetError:
            return True

    def create_topic(self, name, partitions=1, config=None):
        configs = [{"name": key, "value": value} for key, value in (config or {}).items()]
        topic = {"name": name, "num_partitions": partitions, "replication_factor": -1, "configs": configs}
        (result,) = self.call("create_topics", 7, topics=[topic])["topics"]
        assert result["error_code"] == 0, result["error_message"]
        return name

    def produce(self, topic, batch, version=9, **options):
        """The reply for the one partition."""
        request = produce_request(topic, batch, **options)
        if version >= 13:
            request["topic_data"][0]["topic_id"] = self.topic_id(topic)
        reply = self.call("produce", version, **request)
        return reply["responses"][0]["partition_responses"][0]

    def fetch(self, topic, offset=0, version=12, **options):
        """The reply for the one partition."""
        request = fetch_request(topic, offset, **options)
        if version >= 13:
            request["topics"][0]["topic_id"] = self.topic_id(topic)
        return self.call("fetch", version, **request)["responses"][0]["partitions"][0]

    def topic_id(self, topic):
        asked = {"topics": [{"name": topic}], "allow_auto_topic_creation": False}
        return self.call("metadata", 12, **asked)["topics"][0]["topic_id"]


def produce_request(topic, batch, partition=0, acks=-1):
    data = {"name": topic, "partition_data": [{"index": partition, "records": batch}]}
    return {"acks": acks, "timeout": PATIENCE_SECONDS * 1000, "topic_data": [data]}


def fetch_request(topic, offset=0, partition=0, wait_ms=0, max_bytes=1 << 24):
    asked = {"partition": partition, "fetch_offset": offset, "partition_max_bytes": max_bytes}
    return {"max_wait": wait_ms, "min_bytes": 1, "topics": [{"topic": topic, "partitions": [asked]}]}
