"""Every version of every request. Produce and Fetch, which are read by hand, must agree with their schema."""

import dataclasses
import importlib
from types import SimpleNamespace
from typing import get_args, get_origin

from cordwood.kafka import fetch, produce
from cordwood.kafka.api import APIS
from cordwood.kafka.leader_hints import LeaderHints
from cordwood.protocol.messages import codec_of, layout_of
from cordwood.protocol.wire import BadRequest, Reader
from cordwood_client.errors import InvalidTopic
from targets.inputs import pick, split

_SAMPLES = {"string": "näme", "bytes": b"bytes", "records": b"batch", "uuid": "A" * 21 + "Q", "bool": True}


def _schema(api, version):
    layout_of(api, version)
    package = importlib.import_module(f"kio.schema.{api}.v{version}")
    return getattr(package, min(package.__all__))


_REQUESTS = [
    (api.name, version, schema := _schema(api.name, version), codec_of(schema).write)
    for _, api in sorted(APIS.items())
    for version in api.versions
]


def seeds():
    for choice, (_, _, schema, write) in enumerate(_REQUESTS):
        yield choice.to_bytes(2) + b"\0" * schema.__flexible__ + write(_sample(schema, None))


def check(data):
    choice, data = split(data, 2)
    api, version, schema, write = pick(_REQUESTS, int.from_bytes(choice))
    message = _read(api, version, data)
    if message is not None:
        assert _plain(_read(api, version, b"\0" * schema.__flexible__ + write(message))) == _plain(message)
    if api in _BY_HAND:
        try:
            _BY_HAND[api](Reader(memoryview(data)), version, message)
        except BadRequest:
            assert message is None


def _plain(value):
    """A tagged field that is null reads back as absent, and NaN is unequal to itself."""
    if isinstance(value, dict):
        return {name: _plain(each) for name, each in value.items() if each is not None}
    if isinstance(value, list):
        return list(map(_plain, value))
    return repr(value) if isinstance(value, float) else value


def _read(api, version, data):
    reader, layout = Reader(memoryview(data)), layout_of(api, version)
    reader.flexible = layout.flexible
    try:
        reader.skip_tags()
        return layout.read_request(reader)
    except BadRequest:
        return None


def _produce(reader, version, message):
    request = produce.read_request(reader, version, correlation_id=1)
    (_, acks, timeout_ms), batches = request.terms, request.batches
    assert (acks, timeout_ms) == (message["acks"], message["timeout"])
    assert batches == [
        (
            topic.get("name", topic.get("topic_id")) or "",
            [(each["index"], each["records"]) for each in topic["partition_data"]],
        )
        for topic in message["topic_data"]
    ]
    refusals = [(topic, [(index, InvalidTopic(topic)) for index, _ in each]) for topic, each in batches]
    request.ids = {topic: topic for topic, _ in batches} if version >= produce.IDS_SINCE else None
    produce.write_failures(request, refusals, LeaderHints(None, SimpleNamespace(listener="")))


def _fetch(reader, version, message):
    request = fetch.read_request(reader, version)
    fetch.write_reply(request, [(each, InvalidTopic("")) for each in request.targets], fetch.ReplyHead())
    if message is not None:  # The end of a fetch is left unread, so only the schema can fault it.
        assert [target[:4] for target in request.targets] == [
            (
                topic.get("topic", topic.get("topic_id")) or "",
                each["partition"],
                each["fetch_offset"],
                each["partition_max_bytes"],
            )
            for topic in message["topics"]
            for each in topic["partitions"]
        ]


def _sample(annotation, kind):
    if type(None) in get_args(annotation):
        return _sample(get_args(annotation)[0], kind)
    if get_origin(annotation) is tuple:
        return [_sample(get_args(annotation)[0], kind)] * 2
    if dataclasses.is_dataclass(annotation):
        fields = dataclasses.fields(annotation)
        return {field.name: _sample(field.type, field.metadata.get("kafka_type")) for field in fields}
    return _SAMPLES.get(kind, 1)


_BY_HAND = {"produce": _produce, "fetch": _fetch}
