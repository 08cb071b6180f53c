"""Faults strike both protocols as asked, and one that never strikes is noticed."""

import json
import socket
import time
from types import SimpleNamespace

import pytest

from cordwood.http.faults import API_OF_ROUTE
from cordwood.kafka.api import APIS
from cordwood.testing import FaultNeverStruck, TemporaryBroker
from cordwood_client import IllegalState, blocking, errors
from support.broker import BrokerProcess
from support.http_client import request
from support.operations import HTTP_OPERATIONS, call_route, error_codes, kafka_operations, served_routes
from support.record_batches import batch
from support.waiting import eventually
from support.wire import Wire, fetch_request, produce_request

POLICY_VIOLATION, NOT_ENOUGH_REPLICAS, STORAGE_ERROR = 44, 19, 56


def record(value="v"):
    return batch(0, ("k", value, int(time.time() * 1000)))


@pytest.fixture
def kit(cordwood_broker):
    cordwood_broker.create_topic("t")
    cordwood_broker.address = cordwood_broker.bootstrap_servers
    return cordwood_broker


@pytest.fixture
def wire(kit):
    with Wire(kit.address) as wire:
        yield wire


def test_every_version_of_every_api_can_be_refused_and_then_does_nothing(kit, wire):
    operations = kafka_operations(wire.topic_id("t"))
    extra = {
        "add_partitions_to_txn": {"transactions": [{"topics": [{"name": "t", "partitions": [0]}]}]},
        "delete_topics": {"topics": [{"name": "t"}], "topic_names": ["t"]},
        "describe_log_dirs": {"topics": [{"topic": "t", "partitions": [0]}]},
        "describe_user_scram_credentials": {"users": [{"name": "u"}]},
    }
    for api in APIS.values():
        kit.fail_next(api.title, "POLICY_VIOLATION", times=len(api.versions))
        for version in api.versions:
            fields = {**(operations[api.name].request or {}), **extra.get(api.name, {})}
            reply = wire.call(api.name, version, **fields)
            assert error_codes(reply) == {POLICY_VIOLATION}, (api.name, version, reply)
    assert kit.state() == "Topic 't': partition 0 is empty at offset 0."


def test_every_twin_is_a_route_and_can_be_refused(kit):
    assert API_OF_ROUTE.keys() <= {*served_routes(), "GET /v1/api-versions"}
    assert {*API_OF_ROUTE.values()} <= {each.title for each in APIS.values()}
    for route in HTTP_OPERATIONS:
        if api := API_OF_ROUTE.get(route.partition("?")[0]):
            kit.fail_next(api, "eligible_leaders_not_available")
            answer = call_route(SimpleNamespace(port=int(kit.address.split(":")[1])), route, {})
            assert (answer.status, answer.body["code"]) == (503, 83), route
    assert kit.read("t") == []


def test_an_error_strikes_its_topic_in_turn_among_pipelined_writes(kit, wire):
    kit.create_topic("other")
    kit.fail_next("produce", errors.NotEnoughReplicas, times=2, topic="t")
    topics = ["other", "t", "other", "t", "t"]
    wire.socket.sendall(
        b"".join(wire.frame("produce", 9, **produce_request(each, record())) for each in topics)
    )
    replies = [wire.receive("produce", 9)[1]["responses"][0] for _ in topics]
    assert [each["name"] for each in replies] == topics
    assert [each["partition_responses"][0]["base_offset"] for each in replies] == [0, -1, 1, -1, 0]
    seen = kit.requests("Produce", topic="t")
    assert [each.fault for each in seen] == ["NOT_ENOUGH_REPLICAS"] * 2 + [None]
    assert (seen[0].client_id, seen[0].version, seen[0].fields["acks"]) == ("tests", 9, -1)


def test_an_error_reaches_a_partition_that_rests_in_a_fetch_session(kit, wire):
    session = wire.call("fetch", 12, session_epoch=0, **fetch_request("t"))["session_id"]
    kit.fail_next("Fetch", "OFFSET_OUT_OF_RANGE", topic="t")
    reply = wire.call("fetch", 12, session_id=session, session_epoch=1)
    assert (reply["error_code"], reply["responses"][0]["topic"], error_codes(reply)) == (0, "t", {1})


@pytest.mark.parametrize(("error", "codes"), [("NOT_COORDINATOR", [16]), ("UNSTABLE_OFFSET_COMMIT", [0, 88])])
def test_an_error_in_fetching_offsets_is_the_groups_or_the_partitions(kit, wire, error, codes):
    kit.fail_next("OffsetFetch", error)
    (group,) = wire.call("offset_fetch", 9, **kafka_operations()["offset_fetch"].request)["groups"]
    partitions = (each for topic in group["topics"] for each in topic["partitions"])
    assert [each["error_code"] for each in (group, *partitions)] == codes


def test_a_dropped_reply_leaves_the_work_done_and_a_delay_holds_up_nobody_else(kit, wire):
    kit.drop_next_reply("Produce", times=2)
    wire.send("produce", 9, **produce_request("t", record()))
    assert wire.is_closed_by_broker()
    with blocking.Producer(kit.address) as producer:
        producer.send("t", "retried once")
    assert [each.value for each in kit.read("t")] == [b"v", b"retried once"]
    assert [each.fault for each in kit.requests("Produce")] == ["drop-reply", "drop-reply", None]
    kit.delay("ListOffsets", "1h")
    with Wire(kit.address) as late, Wire(kit.address) as other:
        late.send("list_offsets", 7)
        eventually(lambda: kit.requests("ListOffsets"))
        assert other.call("list_offsets", 7)["topics"] == []
        with pytest.raises(BlockingIOError):
            late.socket.setblocking(False) or late.socket.recv(1)


def test_a_full_disk_refuses_writes_until_the_block_ends_also_after_a_restart(kit):
    kit.produce("t", "before")
    with kit.disk_full():
        with pytest.raises(errors.StorageError):
            kit.produce("t", "refused")
        kit.restart()
        with Wire(kit.address) as wire:
            assert wire.produce("t", record())["error_code"] == STORAGE_ERROR
    kit.produce("t", "after")
    assert [each.value for each in kit.read("t")] == [b"before", b"after"]


def test_a_pause_answers_nothing_until_it_ends(kit, wire):
    wire.topic_id("t")
    with kit.paused():
        wire.send("produce", 9, **produce_request("t", record()))
        wire.socket.settimeout(0.3)
        with pytest.raises(TimeoutError):
            wire.socket.recv(1)
        with pytest.raises(IllegalState, match="paused"):
            kit.read("t")
    assert len(kit.wait_for_records("t")) == 1


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_an_outage_keeps_the_port_the_data_the_faults_and_the_requests(kit, wire, end):
    kit.fail_next("Produce", "NOT_ENOUGH_REPLICAS", times=2)
    kit.produce("t", "helpers meet no fault")
    assert wire.produce("t", record())["error_code"] == NOT_ENOUGH_REPLICAS
    getattr(kit, end)()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(kit.address.split(":"))
    assert len(kit.requests("Produce")) == 1
    kit.start()
    with Wire(kit.address) as again:
        assert [again.produce("t", record())["error_code"] for _ in range(2)] == [NOT_ENOUGH_REPLICAS, 0]
    assert (len(kit.requests("Produce")), len(kit.read("t"))) == (3, 2)


@pytest.mark.usefixtures("_cordwood_hosts")
def test_a_fault_that_never_strikes_fails_the_block():
    said = r"(?s)for Produce on 'ordres' struck 0 of 1.*1 x Produce \['orders'\]"
    with pytest.raises(FaultNeverStruck, match=said), TemporaryBroker() as broker:
        with pytest.raises(FaultNeverStruck, match="disk-full"), broker.disk_full():
            pass
        broker.fail_next("Produce", "NOT_ENOUGH_REPLICAS", topic="ordres")
        with blocking.Producer(broker.bootstrap_servers) as producer:
            producer.send("orders", "x")


def test_a_mistaken_fault_is_refused_with_the_remedy(kit):
    for mistake, said in (
        (lambda: kit.fail_next("Producer", "NOT_ENOUGH_REPLICAS"), "Did you mean Produce"),
        (lambda: kit.fail_next("Produce", "NOT_LEADER_FOR_PARTITION"), "Did you mean"),
        (lambda: kit.fail_next("Produce", "NOT_ENOUGH_REPLICAS", times=0), "1 to"),
        (lambda: kit.delay("Produce", 5), "no unit"),
        (lambda: kit.requests("Fetsh"), "Did you mean Fetch"),
        (kit.start, "already running"),
    ):
        with pytest.raises(errors.CordwoodError, match=said):
            mistake()


def test_the_command_works_only_under_the_flag(tmp_path, shared_broker):
    assert "--allow-faults" in shared_broker.run("faults", "--add", "kill").stderr
    with BrokerProcess(tmp_path, arguments=["--allow-faults"]) as broker, Wire(broker.address) as wire:
        wire.create_topic("t")
        asked = ("--add", "error", "--api", "Produce", "--error", "NOT_ENOUGH_REPLICAS", "--times", "2")
        assert broker.run("faults", *asked).returncode == 0
        assert wire.produce("t", record())["error_code"] == NOT_ENOUGH_REPLICAS
        seen = json.loads(broker.run("faults", "--requests", "--json").stdout)["requests"]
        assert [each["topics"] for each in seen if each["fault"]] == [["t"]]
        cleared = broker.run("faults", "--clear")
        assert cleared.returncode == 1 and "did not strike" in cleared.stderr
        request(broker, "POST", "/v1/faults", {"kind": "pause", "duration_ms": 1000})
        wire.socket.settimeout(0.5)
        with pytest.raises(TimeoutError):
            for _ in range(10_000):
                wire.call("api_versions", 3)
        assert broker.run("faults", "--add", "kill").returncode == 0
        assert broker.process.wait(60) == 137
        broker.kill()
