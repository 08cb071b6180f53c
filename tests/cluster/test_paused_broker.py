"""`clock advance`, `clean` and `explain` while a broker is paused: an answer comes, and it is true."""

import json
import signal
import socket

import pytest

from cordwood_client.blocking import Admin
from cordwood_client.errors import RequestTimedOut
from support.cluster import Cluster
from support.waiting import eventually

DAY = 86_400_000
SETTINGS = {"broker.session.timeout.ms": 3000, "broker.heartbeat.interval.ms": 200}
NEVER_DUE = {"cleanup.policy": "compact", "cordwood.mode": "kafka"}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), 2, SETTINGS, ["--simulated-clock"]) as started:
        yield started


@pytest.fixture
def cluster(running):
    yield running
    running.heal()


def write_twice(cluster, topic):
    leader = cluster.await_leader(topic)
    records = {"records": [{"key": "k", "value": "v"}] * 2}
    assert "base_offset" in cluster.ask(leader, "POST", f"/topics/{topic}/partitions/0/records", records)


def offset_ms(cluster):
    return cluster.etcd.get("clock-offset") or 0


def send_and_leave(broker, path, body):
    content = json.dumps(body)
    head = f"POST {path} HTTP/1.1\r\nHost: {broker.address}\r\nContent-Type: application/json\r\n"
    with socket.create_connection(("127.0.0.1", broker.port)) as connection:
        connection.sendall(f"{head}Content-Length: {len(content)}\r\n\r\n{content}".encode())


def test_the_clock_moves_once_and_names_the_broker_that_was_not_waited_for(cluster):
    before = offset_ms(cluster)
    cluster.pause(2)
    result = cluster[1].run("clock", "advance", "1d", "--json")
    assert (result.returncode, json.loads(result.stdout)["offset_ms"]) == (0, before + DAY)
    assert "The clock has moved, but broker 2 may have yet to do what came due" in result.stderr
    cluster.heal()
    eventually(lambda: cluster.ask(2, "GET", "/clock")["offset_ms"] == before + DAY)


def test_the_clock_stays_if_its_caller_leaves_during_the_wait(cluster):
    before = offset_ms(cluster)
    cluster.pause(2)
    assert cluster.ask(1, "POST", "/clock/advance", {"duration_ms": DAY}, timeout=0.5) is None
    cluster.heal()
    assert cluster.ask(1, "POST", "/clock/advance", {"duration_ms": 1})["offset_ms"] == before + 1


def test_a_client_gives_up_on_the_paused_broker_that_it_asked_which_then_drops_the_request(cluster):
    before = offset_ms(cluster)
    with Admin(cluster[2].address, {"request.timeout.ms": 2000}) as admin:
        admin.clock()
        cluster.pause(2)
        with pytest.raises(RequestTimedOut):
            admin.advance_clock("1d")
    cluster.heal()
    assert cluster.ask(2, "POST", "/clock/advance", {"duration_ms": 1})["offset_ms"] == before + 1


def test_the_clock_stays_when_etcd_is_paused(cluster):
    before = offset_ms(cluster)
    cluster.etcd.send_signal(signal.SIGSTOP)
    assert (
        "The clock has not moved" in cluster.ask(1, "POST", "/clock/advance", {"duration_ms": DAY})["message"]
    )
    cluster.heal()
    assert offset_ms(cluster) == before


def test_a_paused_leader_fails_clean_and_explain_and_does_not_clean_when_it_resumes(cluster):
    cluster.create_topic("led", [[2]], NEVER_DUE)
    write_twice(cluster, "led")
    cluster.pause(2)
    send_and_leave(cluster[2], "/v1/topics/led/clean", {})
    with cluster.in_background(cluster.ask, 1, "GET", "/topics/led/explain") as explained:
        assert cluster.ask(1, "POST", "/topics/led/clean", {})["error"] == "LEADER_NOT_AVAILABLE"
        assert "error" in explained.result()["partitions"][0]
    cluster.heal()
    cluster.await_leader("led")
    [result] = cluster.ask(1, "POST", "/topics/led/clean", {})["partitions"]
    assert result["records_removed"] == 1


def test_a_paused_follower_is_named_in_a_warning(cluster):
    cluster.create_topic("followed", [[1, 2]], NEVER_DUE)
    write_twice(cluster, "followed")
    leader = cluster.await_leader("followed")
    cluster.pause(3 - leader)
    reply = cluster.ask(leader, "POST", "/topics/followed/clean", {})
    assert [(each["node_id"], each["records_removed"]) for each in reply["partitions"]] == [(leader, 1)]
    assert f"may not have been cleaned. Broker {3 - leader} " in reply["warnings"][0]
