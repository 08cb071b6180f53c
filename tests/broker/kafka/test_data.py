"""Producing, fetching and offsets, on the wire."""

import urllib.request

import msgpack
import pytest

from cordwood.kafka.api import APIS
from cordwood.records import Codec, decode_batches, read_header
from support.record_batches import batch, flipped
from support.wire import framed

RECORDS = [
    [bytes(range(256)), b"\xff\x00" * 50_000, 0, [["é", b"\x80"], ["twice", None], ["twice", b""]]],
    [None, b"", 1_700_000_000_123, []],
    [b"", None, 5, []],
]


@pytest.fixture(scope="module", autouse=True)
def keep_old_records(shared_broker):
    http(shared_broker, "PATCH", "brokers/default/config", {"set": {"log.retention.ms": -1}})


def http(broker, method, path, body=None):
    headers = {"Content-Type": "application/msgpack", "Accept": "application/msgpack"}
    data = body and msgpack.packb(body)
    request = urllib.request.Request(f"http://{broker.address}/v1/{path}", data, headers, method=method)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return msgpack.unpackb(reply.read())


def list_offsets(wire, topic, *times, version=9, **fields):
    partitions = [{"timestamp": time, **fields} for time in times]
    reply = wire.call("list_offsets", version, topics=[{"name": topic, "partitions": partitions}])
    return [
        (each["error_code"], each["offset"], each["timestamp"]) for each in reply["topics"][0]["partitions"]
    ]


@pytest.mark.parametrize("codec", Codec, ids=lambda codec: codec.name.lower())
def test_a_record_reads_back_the_same_through_either_door(shared_broker, wire, topic, codec):
    path = f"topics/{topic}/partitions/0/records"
    wire.produce(topic, batch(0, *RECORDS, codec=codec))
    http(shared_broker, "POST", path, {"records": RECORDS, "compression": codec.name.lower()})

    over_http = http(shared_broker, "GET", path)["records"]
    assert [
        [each[name] for name in ("key", "value", "timestamp", "headers")] for each in over_http
    ] == RECORDS * 2
    rows, _ = decode_batches(wire.fetch(topic)["records"])
    assert [[row[2], row[3], row[1], [list(pair) for pair in row[4]]] for row in rows] == RECORDS * 2


def test_every_version_writes_and_every_version_reads(wire, topic):
    for offset, version in enumerate(APIS[0].versions):
        assert wire.produce(topic, batch(0, ("k", str(version))), version)["base_offset"] == offset
    for version in APIS[1].versions:
        rows, _ = decode_batches(wire.fetch(topic, version=version)["records"])
        assert [int(row[3]) for row in rows] == list(APIS[0].versions)


def test_each_partition_of_a_request_has_its_own_outcome(wire, topic):
    good = batch(0, ("k", "v"))
    partitions = [{"index": n, "records": each} for n, each in ((0, flipped(good, 64)), (1, good), (2, good))]
    data = [{"name": topic, "partition_data": partitions}, {"name": "absent", "partition_data": [{}]}]
    known, absent = wire.call("produce", 9, acks=-1, timeout=60_000, topic_data=data)["responses"]
    assert [each["error_code"] for each in known["partition_responses"]] == [2, 0, 3]
    assert "checksum" in known["partition_responses"][0]["error_message"]
    assert absent["partition_responses"][0]["error_code"] == 3
    assert wire.produce(topic, None)["error_code"] == 87
    assert wire.produce(topic, good, acks=2)["error_code"] == 21


def test_an_idempotent_producer_may_repeat_a_batch_but_not_skip_one(wire, topic):
    first, second = (wire.call("init_producer_id", version) for version in (0, 4))
    assert first["producer_id"] != second["producer_id"]

    def write(sequence):
        producer = {name: second[name] for name in ("producer_id", "producer_epoch")}
        reply = wire.produce(topic, batch(0, ("k", "v"), base_sequence=sequence, **producer))
        return reply["error_code"], reply["base_offset"]

    assert [write(0), write(1), write(0), write(5)] == [(0, 0), (0, 1), (0, 0), (45, -1)]


def test_a_fetch_gives_one_whole_batch_however_small_its_limit(wire, topic):
    for value in ("a", "b"):
        wire.produce(topic, batch(0, ("k", value)))
    reply = wire.fetch(topic, max_bytes=1)
    assert read_header(reply["records"]).size == len(reply["records"])
    assert (reply["log_start_offset"], reply["last_stable_offset"], reply["high_watermark"]) == (0, 2, 2)
    assert [wire.fetch(topic, offset)["error_code"] for offset in (2, 3, -1)] == [0, 1, 1]


def test_offsets_are_found_by_mark_and_by_time(wire, topic):
    wire.produce(topic, batch(0, ("a", "", 100), ("b", "", 300), ("c", "", 200)))
    found = {-1: (3, -1), -2: (0, -1), -3: (1, 300), -4: (0, -1), -5: (-1, -1), 150: (1, 300), 301: (-1, -1)}
    for time, expected in found.items():
        assert list_offsets(wire, topic, time) == [(0, *expected)]
    for time, version in ((-3, 6), (-4, 7), (-5, 8), (-6, 9)):
        assert list_offsets(wire, topic, time, version=version) == [(35, -1, -1)]
    assert list_offsets(wire, topic, -1, -2) == [(42, -1, -1)] * 2
    assert list_offsets(wire, "absent", -1, version=1) == [(3, -1, -1)]
    assert list_offsets(wire, topic, -1, current_leader_epoch=9) == [(75, -1, -1)]


def test_an_epoch_ends_where_the_log_does(wire, topic):
    wire.produce(topic, batch(0, ("a", "1"), ("b", "2")))
    partitions = [{"partition": index, "leader_epoch": epoch} for index, epoch in ((0, 0), (1, 3), (5, 0))]
    asked = [{"topic": topic, "partitions": partitions}]
    assert wire.call("offset_for_leader_epoch", 4, topics=asked)["topics"][0]["partitions"] == [
        {"error_code": 0, "partition": 0, "leader_epoch": 0, "end_offset": 2},
        {"error_code": 0, "partition": 1, "leader_epoch": -1, "end_offset": -1},
        {"error_code": 3, "partition": 5, "leader_epoch": -1, "end_offset": -1},
    ]


def test_deleting_records_moves_the_start(wire, topic):
    wire.produce(topic, batch(0, ("a", "1"), ("b", "2")))
    asked = [{"name": topic, "partitions": [{"partition_index": index, "offset": 1} for index in (0, 1)]}]
    assert wire.call("delete_records", 2, topics=asked)["topics"][0]["partitions"] == [
        {"partition_index": 0, "low_watermark": 1, "error_code": 0},
        {"partition_index": 1, "low_watermark": -1, "error_code": 1},
    ]
    assert wire.fetch(topic, 0)["error_code"] == 1


def test_api_versions_that_is_too_new_is_told_what_to_use(wire):
    wire.socket.sendall(framed(b"\x00\x12\x00\x63" + (77).to_bytes(4) + b"anything at all"))
    offered = {"api_key": 18, "min_version": 0, "max_version": 4}
    assert wire.receive("api_versions", 0) == (77, {"error_code": 35, "api_keys": [offered]})
    assert offered in wire.call("api_versions", 4)["api_keys"]
