"""Misuse and late requests through each door, and Kafka's own tools. The parity suite has Kafka's errors."""

import itertools

import pytest

from support.broker import BrokerProcess
from support.http_client import request
from support.kafka import run_tool
from support.programs import require
from support.transactions import Transactor, produce_code
from support.wire import Wire

_numbers = itertools.count()


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    settings = {"offsets.topic.num.partitions": 1, "transaction.state.log.num.partitions": 1}
    with BrokerProcess(tmp_path_factory.mktemp("broker"), settings) as process:
        yield process


@pytest.fixture
def wire(broker):
    with Wire(broker.address) as wire:
        yield wire


@pytest.fixture
def topic(wire):
    return wire.create_topic(f"t{next(_numbers)}")


@pytest.fixture
def producer(wire, topic):
    producer = Transactor(wire, topic)
    assert producer.init() == 0
    return producer


class Session:
    """A transactional id over HTTP, named like its topic."""

    def __init__(self, broker, name):
        self.broker, self.name = broker, name
        self.records = f"/v1/topics/{name}/partitions/0/records"

    def post(self, action, producer, **fields):
        return request(self.broker, "POST", f"/v1/transactions/{self.name}/{action}", {**producer, **fields})

    def add(self, producer):
        return self.post("partitions", producer, partitions=[{"topic": self.name, "partition": 0}])

    def write(self, producer, value, sequence=0, **fields):
        body = {**producer, "transactional_id": self.name, "sequence": sequence, **fields}
        return request(self.broker, "POST", self.records, {**body, "records": [{"value": value}]})

    def read(self):
        return request(self.broker, "GET", f"{self.records}?isolation_level=read_committed").body


def refusal(answer):
    return answer.status, answer.body["error"]


def test_over_http_late_requests_cannot_fall_into_the_next_transaction(broker, topic):
    session = Session(broker, topic)
    first = session.post("init", {}).body
    session.add(first)
    session.write(first, "aborted")
    second = session.post("abort", first).body
    session.add(second)
    assert refusal(session.write(first, "late", 1)) == (409, "INVALID_PRODUCER_EPOCH")
    session.write(second, "committed")
    assert refusal(session.write(first, "later", 1)) == (409, "INVALID_PRODUCER_EPOCH")
    for late in (session.post("abort", first), session.post("commit", first), session.add(first)):
        assert refusal(late) == (409, "PRODUCER_FENCED")
    assert session.read()["last_stable_offset"] == 2
    assert session.post("commit", second).body == session.post("commit", second).body
    assert [each["value"] for each in session.read()["records"]] == ["committed"]
    listed = request(broker, "GET", "/v1/transactions").body["transactions"]
    assert [each["state"] for each in listed if each["transactional_id"] == topic] == ["CompleteCommit"]


def test_misuse_over_http_writes_nothing(broker, topic):
    session = Session(broker, topic)
    assert refusal(request(broker, "GET", f"/v1/transactions/{topic}")) == (404, "TRANSACTIONAL_ID_NOT_FOUND")
    assert refusal(session.post("init", {}, timeout_ms=10**9)) == (400, "INVALID_TRANSACTION_TIMEOUT")
    assert refusal(session.post("init", {"producer_id": 1})) == (400, "INVALID_REQUEST")
    producer = session.post("init", {}).body
    assert refusal(session.write(producer, "outside")) == (409, "INVALID_TXN_STATE")
    assert refusal(session.write({}, "anonymous", None)) == (400, "INVALID_RECORD")
    assert refusal(session.write(producer, "v", transactional_id="other")) == (
        409,
        "INVALID_PRODUCER_ID_MAPPING",
    )
    assert refusal(session.write(producer, "v", transactional_id="\ud800")) == (400, "INVALID_REQUEST")
    assert refusal(session.post("commit", producer)) == (409, "INVALID_TXN_STATE")
    for name, error in (
        ("missing", "UNKNOWN_TOPIC_OR_PARTITION"),
        ("__consumer_offsets", "INVALID_TOPIC_EXCEPTION"),
    ):
        partitions = [{"topic": each, "partition": 0} for each in (topic, name)]
        assert session.post("partitions", producer, partitions=partitions).body["error"] == error
    offsets = {**producer, "offsets": [{"topic": topic, "partition": 0, "offset": 1}]}
    for extra, error in (({}, "INVALID_REQUEST"), ({"transactional_id": topic}, "INVALID_TXN_STATE")):
        assert request(broker, "POST", f"/v1/groups/{topic}/offsets", offsets | extra).body["error"] == error
    assert refusal(request(broker, "GET", f"{session.records}?isolation_level=1")) == (400, "INVALID_REQUEST")
    assert request(broker, "GET", f"/v1/transactions/{topic}").body["state"] == "Empty"
    assert request(broker, "GET", f"/v1/groups/{topic}/offsets").body == {"offsets": [], "unstable": []}
    assert session.read()["high_watermark"] == 0


def test_pipelined_batches_stay_in_order(wire, topic, producer):
    for first in (0, 21):
        assert producer.add((topic, 0)) == [0]
        wire.socket.sendall(
            b"".join(wire.frame("produce", 9, **producer.request(topic, "k=v")) for _ in range(20))
        )
        replies = [wire.receive("produce", 9)[1]["responses"][0]["partition_responses"][0] for _ in range(20)]
        assert [each["base_offset"] for each in replies] == list(range(first, first + 20))
        assert producer.commit() == 0


def test_a_late_produce_cannot_hang_the_stable_offset(wire, topic, producer):
    producer.write(topic, "k=v")
    late = producer.request(topic, "k=late")
    assert producer.abort() == 0
    assert producer.add((wire.create_topic(f"{topic}-other"), 0)) == [0]
    assert produce_code(wire.call("produce", 9, **late)) == 48
    fetched = wire.fetch(topic)
    assert fetched["last_stable_offset"] == fetched["high_watermark"] == 2


def test_lists_can_be_filtered(wire, topic, producer):
    def listed(**filters):
        reply = wire.call("list_transactions", 1, **filters)
        return topic in [each["transactional_id"] for each in reply["transaction_states"]]

    producer.write(topic, "k=v")
    assert listed(state_filters=["Ongoing"], producer_id_filters=[producer.producer_id])
    assert not any(listed(**each) for each in ({"state_filters": ["Empty"]}, {"duration_filter": 10**7}))
    assert not listed(producer_id_filters=[10**9])
    assert wire.call("list_transactions", 1, state_filters=["Odd"])["unknown_state_filters"] == ["Odd"]


def test_kafkas_tools_read_and_end_transactions(broker, wire, topic):
    require("java", "mvn")

    def rows(*arguments):
        lines = run_tool("transactions", "--bootstrap-server", broker.address, *arguments).stdout.splitlines()
        return [line.split() for line in lines[1:]]

    producer = Transactor(wire, topic)
    producer.init(900_000)
    producer.write(topic, "k=v")
    key, partition = str(producer.producer_id), ("--topic", topic, "--partition", 0)
    assert [topic, "1", key, "Ongoing"] in rows("list")
    [described] = rows("describe", "--transactional-id", topic)
    assert [*described[:6], described[-1]] == ["1", topic, key, "0", "Ongoing", "900000", f"{topic}-0"]
    [active] = rows("describe-producers", *partition)
    assert (active[0], active[-1]) == (key, "0")
    rows("abort", *partition, "--start-offset", 0)
    assert wire.fetch(topic)["last_stable_offset"] == 2

    [segment] = (broker.data_dir / "__transaction_state-0").glob("*.log")
    producer.init()
    dump = run_tool("dump-log", "--transaction-log-decoder", "--files", segment).stdout
    assert all(
        part in dump for part in (f'"transactionalId":"{topic}"', f'"topic":"{topic}","partitionIds":[0]')
    )
    assert "Error" not in dump
