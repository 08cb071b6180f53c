"""Producing and consuming as docs/http.md describes them, with no client library."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from cordwood.records import Codec, read_header
from support.http_client import JSON, MSGPACK, request


@pytest.fixture
def topic(request):
    return re.sub(r"[^A-Za-z0-9]+", "-", request.node.name)[:100]


@pytest.fixture
def records(topic):
    return f"/v1/topics/{topic}/partitions/0/records"


def values(broker, path):
    return [(record["offset"], record["value"]) for record in request(broker, "GET", path).body["records"]]


def test_msgpack_in_gives_msgpack_out_and_creates_the_topic(shared_broker, records):
    body = {"records": [{"key": b"k", "value": b"\xff\x00"}, {"value": "text"}]}
    assert request(shared_broker, "POST", records, body, MSGPACK) == (
        200,
        {"base_offset": 0, "log_append_time": None, "log_start_offset": 0},
        MSGPACK,
    )
    read = request(shared_broker, "GET", records, headers={"Accept": MSGPACK}).body
    assert [(each["key"], each["value"]) for each in read["records"]] == [
        (b"k", b"\xff\x00"),
        (None, b"text"),
    ]
    assert (read["next_offset"], read["high_watermark"]) == (2, 2)


def test_json_carries_any_bytes_and_both_forms_of_record(shared_broker, records):
    binary = {"base64": "/wA="}
    as_map = {
        "key": "é",
        "value": binary,
        "timestamp": 1_900_000_000_000 - 2 * 10**11,
        "headers": {"h": binary},
    }
    request(
        shared_broker, "POST", "/v1/topics", {"name": records.split("/")[3], "config": {"retention.ms": -1}}
    )
    request(shared_broker, "POST", records, {"records": [as_map, [None, None, 5, [["a", "1"], ["a", None]]]]})
    first, second = request(shared_broker, "GET", records).body["records"]
    assert first == {
        **as_map,
        "offset": 0,
        "headers": [["h", binary]],
        "timestamp_type": 0,
        "leader_epoch": 0,
    }
    assert (second["value"], second["timestamp"], second["headers"]) == (None, 5, [["a", "1"], ["a", None]])


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_a_batch_is_stored_in_the_codec_asked_for(shared_broker, topic, records, codec):
    request(shared_broker, "POST", records, {"records": [{"value": "x" * 999}], "compression": codec})
    assert values(shared_broker, records) == [(0, "x" * 999)]
    stored = (shared_broker.data_dir / f"{topic}-0" / f"{0:020d}.log").read_bytes()
    assert read_header(stored).codec is Codec.named(codec)


def test_a_retry_gets_its_first_offset_and_a_gap_is_refused(shared_broker, records):
    producer = request(shared_broker, "POST", "/v1/producers").body

    def send(sequence):
        return request(
            shared_broker, "POST", records, {"records": [{"value": "v"}], **producer, "sequence": sequence}
        )

    assert [send(sequence).body["base_offset"] for sequence in (0, 1, 0, 1, 2)] == [0, 1, 0, 1, 2]
    assert (send(4).status, send(4).body["error"]) == (409, "OUT_OF_ORDER_SEQUENCE_NUMBER")
    assert len(values(shared_broker, records)) == 3


def test_a_long_poll_is_answered_by_a_write(shared_broker, records):
    request(shared_broker, "POST", records, {"records": [{"value": "old"}]})
    assert values(shared_broker, f"{records}?offset=1&wait_ms=50") == []
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(values, shared_broker, f"{records}?offset=1&wait_ms=3600000")
        request(shared_broker, "POST", records, {"records": [{"value": "new"}]})
        assert waiting.result() == [(1, "new")]


def test_offsets_by_time_and_delete_records(shared_broker, topic, records):
    request(shared_broker, "POST", "/v1/topics", {"name": topic, "config": {"retention.ms": -1}})
    request(shared_broker, "POST", records, {"records": [{"timestamp": ms} for ms in (10, 30, 20, 40)]})

    def offset(at):
        return request(shared_broker, "GET", f"/v1/topics/{topic}/partitions/0/offset?at={at}").body["offset"]

    assert [offset(at) for at in ("earliest", "latest", "max-timestamp", 0, 20, 31, 41)] == [
        0,
        4,
        3,
        0,
        1,
        3,
        None,
    ]
    assert request(shared_broker, "DELETE", f"{records}?before=2").body == {"log_start_offset": 2}
    assert [offset(at) for at in ("earliest", 20)] == [2, 2]
    assert [each[0] for each in values(shared_broker, records)] == [2, 3]
    assert request(shared_broker, "GET", f"{records}?offset=0").status == 416
    assert request(shared_broker, "DELETE", f"{records}?before=5").body["error"] == "OFFSET_OUT_OF_RANGE"


def test_one_partitions_error_does_not_fail_a_fetch(shared_broker, topic, records):
    request(shared_broker, "POST", records, {"records": [["k", "v", None, None]]})
    wanted = [{"topic": topic, "partition": partition, "offset": 0} for partition in (7, 0)]
    missing, found = request(shared_broker, "POST", "/v1/fetch", {"partitions": wanted}).body["partitions"]
    assert (missing["partition"], missing["error"]) == (7, "UNKNOWN_TOPIC_OR_PARTITION")
    assert [row[2:4] for row in found["records"]] == [["k", "v"]]


@pytest.mark.parametrize(
    ("body", "content_type", "status", "says"),
    [
        (b"\xc1", MSGPACK, 400, "not valid application/msgpack"),
        (b"\x81\xa7records\x91", MSGPACK, 400, "not valid application/msgpack"),
        (b"\x81\x90\x01", MSGPACK, 400, "not valid application/msgpack"),
        (b"\xdd\xff\xff\xff\xff", MSGPACK, 400, "not valid application/msgpack"),
        (b"{", JSON, 400, "not valid application/json"),
        (b"[" * 100_000, JSON, 400, "not valid application/json"),
        (
            b"value=1",
            "application/x-www-form-urlencoded",
            400,
            "Send application/msgpack or application/json",
        ),
        ([], JSON, 400, "Expected a map"),
        ({}, JSON, 400, "'records' is missing"),
        ({"record": []}, JSON, 400, "Did you mean 'records'?"),
        ({"records": []}, JSON, 400, "record"),
        ({"records": [{"vale": "x"}]}, JSON, 400, "in record 0. Did you mean 'value'?"),
        ({"records": [{"value": "x"}, {"value": {"a": 1}}]}, JSON, 400, "ecord 1"),
        ({"records": [{"value": {"base64": "!"}}]}, JSON, 400, "not valid base64"),
        (b'{"records": [{"value": "\\ud800"}]}', JSON, 400, "ecord 0"),
        ({"records": [{"timestamp": 1 << 70}]}, JSON, 400, "ecord 0"),
        ({"records": [{"timestamp": 1 << 60}]}, JSON, 400, "message.timestamp.after.max.ms"),
        ({"records": [{}], "acks": 2}, JSON, 400, "acks must be 0, 1 or all"),
        ({"records": [{}], "compression": "brotli"}, JSON, 400, "brotli"),
        ({"records": [{}], "sequence": 0}, JSON, 400, "Give all of"),
        ({"records": [{"value": b"x" * 2_000_000}]}, MSGPACK, 413, "max.message.bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) and "/" not in value else "",
)
def test_a_bad_write_is_explained_and_changes_nothing(shared_broker, body, content_type, status, says):
    answer = request(shared_broker, "POST", "/v1/topics/refused/partitions/0/records", body, content_type)
    assert answer.status == status
    assert says in answer.body["message"]
    assert request(shared_broker, "GET", "/v1/topics/refused").status == 404


@pytest.mark.parametrize(
    ("method", "path", "status", "says"),
    [
        ("GET", "/v2/topics", 404, "There is no route"),
        ("PUT", "/v1/topics", 405, "Use GET or HEAD or POST"),
        ("GET", "/v1/topics/a%20b", 400, "Topic name is invalid"),
        ("GET", "/v1/topics/%2E%2E%2Fx", 400, "Topic name is invalid"),
        ("GET", "/v1/topics/t/partitions/first/records", 400, "must be a whole number"),
        ("GET", "/v1/topics/t/partitions/0/records?ofset=1", 400, "Did you mean 'offset'?"),
        ("GET", "/v1/topics/t/partitions/0/offset?at=soon", 400, "earliest, latest"),
        ("DELETE", "/v1/topics/t/partitions/0/records", 400, "?before=OFFSET"),
    ],
)
def test_a_bad_address_is_explained(shared_broker, method, path, status, says):
    answer = request(shared_broker, method, path)
    assert answer.status == status
    assert says in answer.body["message"]
