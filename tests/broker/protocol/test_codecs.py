"""Our readers and writers against kio's, for every version that we serve."""

import base64
import contextlib
import dataclasses
import random
import subprocess
import sys
import uuid
from functools import partial
from types import SimpleNamespace
from typing import get_args, get_origin

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cordwood.kafka import fetch, produce
from cordwood.kafka.api import APIS
from cordwood.kafka.frames import Frames, ReadSpace
from cordwood.kafka.leader_hints import LeaderHints
from cordwood.protocol.messages import layout_of
from cordwood.protocol.wire import MAX_ITEMS, BadRequest, Reader
from cordwood.service.fetched import Fetched, FetchTarget
from cordwood.service.produce import Produced
from cordwood.storage import AbortedTransaction
from cordwood_client.errors import InvalidRecord, StorageError
from support.wire import build, decode_reply, encode, framed, schemas

HAND_WRITTEN = {"produce": APIS[0].versions, "fetch": APIS[1].versions}
LAID_OUT = [api for api in APIS.values() if api.name not in HAND_WRITTEN]


def sample(annotation, kind, chance, ids):
    """A random value for a field of kio's, with each id in the form that `ids` gives."""
    if type(None) in get_args(annotation):
        return None if chance.random() < 0.3 else sample(get_args(annotation)[0], kind, chance, ids)
    if get_origin(annotation) is tuple:
        return [sample(get_args(annotation)[0], kind, chance, ids) for _ in range(chance.randrange(3))]
    if dataclasses.is_dataclass(annotation):
        fields = (field for field in dataclasses.fields(annotation) if "tag" not in field.metadata)
        return {each.name: sample(each.type, each.metadata.get("kafka_type"), chance, ids) for each in fields}
    number = chance.randrange(-100, 100)
    if kind == "error_code":
        return annotation(abs(number))
    texts = {"string": "é" * abs(number), "bytes": chance.randbytes(2 * abs(number)), "bool": number > 0}
    return {**texts, "uuid": ids(chance.randbytes(16))}.get(kind, number)


def both_forms(schema, seed):
    def as_text(raw):
        return base64.urlsafe_b64encode(raw).decode().rstrip("=")

    theirs = sample(schema, None, random.Random(seed), lambda raw: uuid.UUID(bytes=raw))
    return sample(schema, None, random.Random(seed), as_text), encode(build(schema, theirs))


def read(api, version, data):
    reader, layout = Reader(memoryview(data)), layout_of(api, version)
    reader.flexible = layout.flexible
    return layout.read_request(reader)


def after_client_id(api, version, fields):
    schema = schemas(api, version)[0]
    return b"\0" * schema.__flexible__ + encode(build(schema, fields))


def decoded(api, version, reply):
    return decode_reply(api, version, bytes(4) + b"".join(reply))[1]


@pytest.mark.parametrize("api", LAID_OUT, ids=lambda api: api.name)
def test_every_version_is_read_and_written_as_kio_does(api):
    for version in api.versions:
        request, reply = schemas(api.name, version)
        assert request.__api_key__ == api.key
        for seed in range(10):
            message, data = both_forms(request, seed)
            assert read(api.name, version, data) == message
            message, data = both_forms(reply, seed)
            assert layout_of(api.name, version).write_reply(message) == data


def topic_refs(version):
    """Both APIs name topics by id from version 13 on."""
    return [f"{each * 21}A" for each in "abc"] if version >= 13 else ["a", "é", "c"]


def named(topic, version):
    given = uuid.UUID(bytes=base64.urlsafe_b64decode(f"{topic}==")) if version >= 13 else topic
    return dict.fromkeys(("name", "topic", "topic_id"), given)


@pytest.mark.parametrize("version", HAND_WRITTEN["produce"])
def test_produce_is_read_and_written_as_kio_does(version):
    a, b, c = topic_refs(version)
    batches = [(a, [(3, b"x" * 300), (1, None)]), (b, []), (c, [(0, b"")])]
    topics = [
        {
            **named(name, version),
            "partition_data": [{"index": index, "records": batch} for index, batch in partitions],
        }
        for name, partitions in batches
    ]
    fields = {"transactional_id": "t", "acks": -1, "timeout": 250, "topic_data": topics}
    reader = Reader(memoryview(after_client_id("produce", version, fields)))
    request = produce.read_request(reader, version, correlation_id=1)
    assert (request.terms, request.batches) == (("t", -1, 250), batches)

    outcomes = [
        Produced(7, 9000, 2, None),
        Produced(8, None, 3, None),
        InvalidRecord("no"),
        StorageError("ill"),
    ]
    request.ids = {a: a, b: b} if version >= 13 else None
    hints, written = (
        LeaderHints(None, SimpleNamespace(listener="")),
        [(a, list(enumerate(outcomes[:2]))), (b, [])],
    )
    assert produce.write_reply(request, written) == produce.write_failures(request, written, hints)
    reply = decoded(
        "produce", version, produce.write_failures(request, [(a, list(enumerate(outcomes))), (b, [])], hints)
    )
    assert [each.get("name", each.get("topic_id")) for each in reply["responses"]] == [
        named(each, version)["name"] for each in (a, b)
    ]
    expected = {
        "index": [0, 1, 2, 3],
        "error_code": [0, 0, 87, 56 if version > 3 else 6],
        "base_offset": [7, 8, -1, -1],
        "log_append_time": [9000, None, None, None],
        "log_start_offset": [2, 3, -1, -1],
        "record_errors": [[], [], [], []],
        "error_message": [None, None, "no", "ill"],
    }
    partitions = reply["responses"][0]["partition_responses"]
    for name in partitions[0].keys() - {"current_leader"}:
        assert [each[name] for each in partitions] == expected[name]


@pytest.mark.parametrize("read_committed", [False, True])
@pytest.mark.parametrize("version", HAND_WRITTEN["fetch"])
def test_fetch_is_read_and_written_as_kio_does(version, read_committed):
    epoch = 4 if version >= 9 else -1
    a, b, c = topic_refs(version)
    targets = [
        FetchTarget(*each, epoch, version >= 13) for each in ((a, 2, 50, 900), (a, 0, 7, 1), (b, 1, 2**40, 8))
    ]
    partitions = [
        {"partition": index, "fetch_offset": offset, "partition_max_bytes": size, "current_leader_epoch": 4}
        for _, index, offset, size, *_ in targets
    ]
    topics = [
        {**named(a, version), "partitions": partitions[:2]},
        {**named(b, version), "partitions": partitions[2:]},
    ]
    fields = {"max_wait": 500, "min_bytes": 3, "max_bytes": 70, "isolation_level": int(read_committed)}
    session = {
        "session_id": 9,
        "session_epoch": 2,
        "forgotten_topics_data": [{**named(c, version), "partitions": [4, 5]}],
    }
    data = after_client_id("fetch", version, {**fields, **session, "topics": topics})
    request = fetch.read_request(Reader(memoryview(data)), version)
    assert request == (
        version,
        targets,
        500,
        3,
        70,
        read_committed,
        *((9, 2, [(c, 4), (c, 5)]) if version >= 7 else (0, -1, [])),
    )

    records = memoryview(b"r" * 200)
    results = [
        Fetched(memoryview(b""), 50, 50, 1, 50, 49, (), has_more=False),
        StorageError("ill"),
        Fetched(records, 5, 9, 2, 30, 20, [AbortedTransaction(11, 6, 8, 6)], has_more=True),
    ]
    pieces = fetch.write_reply(request, list(zip(targets, results, strict=True)), fetch.ReplyHead())
    assert any(piece is records for piece in pieces), "the records were copied"
    first, second = decoded("fetch", version, pieces)["responses"]
    assert [each.get("topic", each.get("topic_id")) for each in (first, second)] == [
        named(each, version)["name"] for each in (a, b)
    ]
    aborted = [[], [], [{"producer_id": 11, "first_offset": 6}]]
    expected = {
        "partition_index": [2, 0, 1],
        "error_code": [0, 56 if version > 5 else 6, 0],
        "high_watermark": [50, -1, 30],
        "last_stable_offset": [49, -1, 20],
        "log_start_offset": [1, -1, 2],
        "aborted_transactions": aborted if read_committed else [None] * 3,
        "preferred_read_replica": [-1] * 3,
        "records": [b"", b"", records],
    }
    replies = [*first["partitions"], *second["partitions"]]
    for name in replies[0].keys() - {"diverging_epoch", "current_leader", "snapshot_id"}:
        assert [each[name] for each in replies] == expected[name]


def test_unknown_tagged_fields_are_skipped():
    tags = b"\x02" + b"\x55\x03abc" + b"\x80\x01\x00"
    request = read("metadata", 9, b"\x02" + b"\x02a" + tags + b"\x01\x00\x00" + tags)
    assert request["topics"] == [{"name": "a"}]
    assert request["allow_auto_topic_creation"] is True


@pytest.mark.parametrize(
    ("version", "data", "flaw"),
    [
        (1, b"\x7f\xff\xff\xff", "announces 2,147,483,647 items"),
        (9, b"\x01\x00\x00\x00\xff\xff\xff\xff\x07", "announces 2,147,483,647 items"),
        (1, (MAX_ITEMS + 1).to_bytes(4) + bytes(2 * MAX_ITEMS + 2), "more than 100,000 items"),
        (9, b"\xff" * 9, "varint of more than 5 bytes"),
        (1, b"\0\0\0\x01\x00\x09short", "in the middle of a field"),
        (1, b"\0\0\0\x01\x00\x01\xff", "not UTF-8"),
        (1, b"\0\0\0\x01\xff\xff", "null where a string"),
        (0, b"\xff\xff\xff\xff", "null where an array"),
        (9, b"\x02\x81\x80\x02" + bytes(40_000), "string of 32,768 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_flaw_is_named(version, data, flaw):
    with pytest.raises(BadRequest, match=flaw):
        read("metadata", version, data)


@pytest.mark.parametrize("api", APIS.values(), ids=lambda api: api.name)
def test_damaged_requests_are_read_or_refused_and_nothing_else(api):
    chance = random.Random(api.key)
    topics = [{"partitions": [{}], "partition_data": [{"records": b"abc"}]}]
    by_hand = {"produce": partial(produce.read_request, correlation_id=1), "fetch": fetch.read_request}.get(
        api.name
    )
    for version in api.versions:
        if by_hand:
            whole = after_client_id(api.name, version, {"topics": topics, "topic_data": topics})
        else:
            whole = both_forms(schemas(api.name, version)[0], seed=5)[1]
        for _ in range(100 if whole else 0):
            data = bytearray(whole)
            data[chance.randrange(len(data))] = chance.choice([0, 1, 0x7F, 0x80, 0xFF])
            del data[chance.randrange(2 * len(data)) :]
            with contextlib.suppress(BadRequest):
                request = (
                    by_hand(Reader(memoryview(data)), version) if by_hand else read(api.name, version, data)
                )
                assert isinstance(request, dict | fetch.FetchRequest | produce.ProduceRequest)


@given(st.lists(st.binary(max_size=600), max_size=6), st.randoms(use_true_random=False))
def test_frames_survive_any_cuts_and_other_connections(payloads, chance):
    space, sent = ReadSpace(scratch_bytes=64), [payloads, payloads[::-1]]
    connections = [(Frames(space), bytearray().join(map(framed, each)), []) for each in sent]
    while unfinished := [each for each in connections if each[1]]:
        frames, stream, received = chance.choice(unfinished)
        room = frames.room()
        count = chance.randint(1, min(len(room), len(stream)))
        room[:count] = stream[:count]
        del stream[:count]
        received += map(bytes, frames.received(count, 600))
    assert [received for _, _, received in connections] == sent


def test_a_frame_gets_room_only_as_it_arrives():
    frames = Frames(ReadSpace())
    frames.room()[:10] = (100 << 20).to_bytes(4) + bytes(6)
    assert list(frames.received(10, 100 << 20)) == []
    assert len(frames.room()) < 1000


def test_kio_is_imported_late_and_only_for_its_schemas():
    program = """
import sys
from cordwood.kafka.api import APIS
from cordwood.protocol.messages import layout_of
assert "kio" not in sys.modules
for api in APIS.values():
    layout_of(api.name, api.versions[-1])
assert not {"kio.records", "crc32c", "hypothesis"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
