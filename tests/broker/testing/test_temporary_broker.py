import ctypes
import os
import signal
import socket
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
from aiokafka import AIOKafkaProducer
from confluent_kafka import Producer

from cordwood.testing import TemporaryBroker
from cordwood_client import IllegalState, errors
from cordwood_client.blocking import Admin
from support.waiting import PATIENCE_SECONDS, eventually

DAY_MS = 86_400_000


def values(broker, topic):
    return [record.value for record in broker.read(topic)]


def test_a_week_of_retention_with_a_kafka_client(cordwood_broker):
    cordwood_broker.create_topic("orders", config={"retention.ms": "7d"})
    producer = Producer({"bootstrap.servers": cordwood_broker.bootstrap_servers})
    producer.produce("orders", b"two teas")
    assert producer.flush(PATIENCE_SECONDS) == 0
    cordwood_broker.advance(timedelta(days=6))
    assert values(cordwood_broker, "orders") == [b"two teas"]
    assert cordwood_broker.explain("orders", offset=0)["state"] == "retained"
    cordwood_broker.advance("2d")
    assert values(cordwood_broker, "orders") == []
    assert cordwood_broker.explain("orders", offset=0)["state"] == "removed"


async def test_the_helpers_work_within_a_running_event_loop(cordwood_broker):
    async with AIOKafkaProducer(bootstrap_servers=cordwood_broker.bootstrap_servers) as producer:
        await producer.send_and_wait("orders", b"before")
        cordwood_broker.restart()
        cordwood_broker.advance("1h")
    assert values(cordwood_broker, "orders") == [b"before"]


def test_it_answers_a_client_that_holds_the_gil(cordwood_broker):
    host, port = cordwood_broker.bootstrap_servers.split(":")
    libc = ctypes.PyDLL(None)  # Calls through PyDLL keep the GIL.
    request, reply = b"GET /v1/health HTTP/1.0\r\n\r\n", ctypes.create_string_buffer(12)
    with socket.create_connection((host, port)) as connection:
        libc.write(connection.fileno(), request, len(request))
        libc.read(connection.fileno(), reply, len(reply))
    assert reply.raw == b"HTTP/1.0 200"


def test_a_restart_keeps_the_port_the_data_and_the_clock(cordwood_broker):
    address = cordwood_broker.bootstrap_servers
    cordwood_broker.produce("orders", "kept")
    before_ms = cordwood_broker.now_ms()
    cordwood_broker.advance("3d")
    cordwood_broker.restart()
    assert cordwood_broker.bootstrap_servers == address
    assert values(cordwood_broker, "orders") == [b"kept"]
    assert 3 * DAY_MS <= cordwood_broker.now_ms() - before_ms < 4 * DAY_MS
    assert cordwood_broker.log.count("Ready on") == 2


def test_clean_compacts_and_read_steps_over_the_gaps(cordwood_broker):
    cordwood_broker.create_topic("users", 3, config={"cleanup.policy": "compact"})
    for key, value in [("ann", "1"), ("bob", "1"), ("ann", "2"), ("bob", None)]:
        cordwood_broker.produce("users", value, key=key, headers={"by": "test"})
    cordwood_broker.clean("users")
    records = cordwood_broker.read("users")
    assert {record.key: record.value for record in records} == {b"ann": b"2", b"bob": None}
    assert len(records) == 2
    assert records[0].headers == (("by", b"test"),)
    assert "ann" in cordwood_broker.explain("users", key="ann")["text"]


def test_keys_go_where_the_java_client_would_put_them(cordwood_broker):
    cordwood_broker.create_topic("users", 7)
    producer = Producer({"bootstrap.servers": cordwood_broker.bootstrap_servers, "partitioner": "murmur2"})
    for key in "abcdefgh":
        producer.produce("users", b"theirs", key=key)
        cordwood_broker.produce("users", "ours", key=key)
    assert producer.flush(PATIENCE_SECONDS) == 0
    assert len({(record.key, record.partition) for record in cordwood_broker.read("users")}) == 8


def test_read_returns_more_than_one_fetch_holds(cordwood_broker):
    offsets = [cordwood_broker.produce("big", bytes([n]) * 400_000) for n in range(7)]
    assert offsets == [record.offset for record in cordwood_broker.read("big", 0)] == list(range(7))


def test_altering_a_topic_applies_to_what_it_holds(cordwood_broker):
    cordwood_broker.produce("orders", "old", timestamp=cordwood_broker.now_ms() - 2 * DAY_MS)
    cordwood_broker.alter_topic("orders", {"retention.ms": "1d"})
    cordwood_broker.clean("orders")
    assert values(cordwood_broker, "orders") == []


def test_brokers_are_apart_and_ignore_the_environment(cordwood_broker, monkeypatch):
    monkeypatch.setenv("CORDWOOD_NUM_PARTITIONS", "5")
    with TemporaryBroker({"auto.create.topics.enable": False}) as other:
        cordwood_broker.produce("orders", "here")
        with pytest.raises(errors.UnknownTopicOrPartition):
            other.produce("orders", "there", key="k")
        other.create_topic("orders")
        other.advance("30d")
        with Admin(other.bootstrap_servers) as admin:
            assert len(admin.describe_topic("orders").partitions) == 1
    assert values(cordwood_broker, "orders") == [b"here"]
    assert "in kafka mode" in other.log
    with pytest.raises(IllegalState, match="not running"):
        other.read("orders")


@pytest.mark.parametrize(
    ("settings", "hint"),
    [({"retention.ms": 5}, "log.retention.ms"), ({"listeners": "PLAINTEXT://:1"}, "chooses listeners")],
)
@pytest.mark.usefixtures("_cordwood_hosts")
def test_a_bad_setting_is_refused_with_the_remedy(settings, hint):
    with pytest.raises(errors.InvalidConfig, match=hint), TemporaryBroker(settings):
        pass


def test_mistakes_raise_typed_errors(cordwood_broker):
    cordwood_broker.create_topic("orders")
    with pytest.raises(errors.UnknownTopicOrPartition, match="Did you mean 'orders'"):
        cordwood_broker.read("ordres")
    with pytest.raises(errors.InvalidConfig, match="not a duration"):
        cordwood_broker.advance("a week")
    with pytest.raises(errors.InvalidConfig, match="no unit"):
        cordwood_broker.advance(7)
    with pytest.raises(errors.InvalidRequest, match="only moves forward"):
        cordwood_broker.advance(timedelta(days=-1))


def test_a_broker_that_died_is_reported_with_its_log():
    with pytest.raises(errors.BrokerNotAvailable, match="Ready on"), TemporaryBroker() as broker:
        os.kill(broker._scope[0].host._process.pid, signal.SIGKILL)


def run_python(script, temporary):
    environment = {**os.environ, "TMPDIR": str(temporary)}
    command = [sys.executable, "-W", "error", "-c", script]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE_SECONDS)


def test_nothing_is_left_behind(tmp_path):
    script = """
import logging, os, signal, socket, sys, threading
from cordwood.testing import TemporaryBroker

def state():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    logs = logging.root.handlers[:], logging.root.level
    return threading.enumerate(), handlers, logs, sys.getswitchinterval(), os.listdir("/dev/fd")

before = state()
with TemporaryBroker() as broker:
    broker.produce("orders", "x")
    broker.restart()
    host, port = broker.bootstrap_servers.split(":")
assert state() == before
socket.create_server((host, int(port))).close()
try:
    os.wait()
except ChildProcessError:
    print("no child")
"""
    result = run_python(script, tmp_path)
    assert (result.stdout, result.stderr) == ("no child\n", "")
    assert list(tmp_path.iterdir()) == []


def test_the_broker_clears_up_after_a_test_process_that_was_killed(tmp_path):
    script = """
import os, tempfile
from cordwood.testing import TemporaryBroker

with TemporaryBroker() as broker:
    print(*os.listdir(tempfile.gettempdir()), flush=True)
    os.kill(os.getpid(), 9)
"""
    name = run_python(script, tmp_path).stdout.strip()
    assert name.startswith("cordwood-")
    eventually(lambda: not Path(tmp_path, name).exists())
