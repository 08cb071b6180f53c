"""Order, back-pressure and leaving. The broker runs in this process, on a disk whose syncs can be held."""

import asyncio
import contextlib
import logging
import random
import socket
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest
import uvloop

from cordwood.config import check_static
from cordwood.kafka import connection
from cordwood.kafka.connection import MAX_OWED_REPLIES
from cordwood.listener import run_broker
from cordwood.platform import LocalFileSystem, system_environment
from support.record_batches import batch
from support.security import Secrets
from support.waiting import PATIENCE_SECONDS, eventually
from support.wire import Wire, fetch_request, framed, produce_request

FOREVER_MS = 2**31 - 1
SMALL = batch(0, ("key", "value"))
LARGE = batch(0, ("key", b"x" * 1_000_000))


class HeldDisk(LocalFileSystem):
    def __init__(self):
        super().__init__()
        self.may_sync = threading.Event()
        self.may_sync.set()
        self.log_syncs = self.bytes_lent = 0

    def open(self, path, *, write=False):
        file = super().open(path, write=write)
        return HeldFile(file, self) if path.suffix == ".log" else file


class HeldFile:
    def __init__(self, file, disk):
        self._file, self._disk = file, disk

    def __getattr__(self, name):
        return getattr(self._file, name)

    def send(self, *arguments):
        self._disk.bytes_lent += (size := self._file.send(*arguments))
        return size

    def sync(self):
        assert self._disk.may_sync.wait(PATIENCE_SECONDS)
        self._disk.log_syncs += 1
        self._file.sync()


@pytest.fixture(params=[uvloop.new_event_loop, asyncio.new_event_loop], ids=["uvloop", "asyncio"])
def start(request, tmp_path, caplog):
    """Starts a broker that has the topic `t`. The two event loops read sockets in different ways."""
    disk, started, stopped = HeldDisk(), Future(), Future()

    async def serve(settings):
        given = {"log.dirs": str(tmp_path), "listeners": "PLAINTEXT://127.0.0.1:0", "log.retention.ms": "-1"}
        async with run_broker(
            check_static({}, {}, given | settings).values, replace(system_environment(), fs=disk)
        ) as running:
            started.set_result(running)
            await asyncio.wrap_future(stopped)

    def run(settings):
        with asyncio.Runner(loop_factory=request.param) as runner:
            runner.run(serve(settings))

    def start(settings=None):
        stack.callback(pool.submit(run, settings or {}).result, PATIENCE_SECONDS)
        stack.callback(stopped.set_result, None)
        stack.callback(disk.may_sync.set)
        running = started.result(PATIENCE_SECONDS)

        def connect(listener=0):
            return stack.enter_context(Wire(str(running.addresses[listener])))

        connect().create_topic("t")
        node = running.node
        replica = node.replicas.held[node.metadata.partition("t", 0)]
        return SimpleNamespace(connect=connect, disk=disk, replica=replica, log=replica.log)

    with ThreadPoolExecutor(1) as pool, contextlib.ExitStack() as stack:
        yield start
    assert not [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR]


def base_offset(reply):
    return reply["responses"][0]["partition_responses"][0]["base_offset"]


def let_the_loop_turn(broker, turns=50):
    wire = broker.connect()
    for _ in range(turns):
        wire.call("api_versions", 0)


def test_pipelined_produces_are_appended_at_once_and_share_a_sync(start):
    broker = start()
    wire, syncs_before = broker.connect(), broker.disk.log_syncs
    broker.disk.may_sync.clear()
    sent = [wire.send("produce", 9, **produce_request("t", SMALL, acks=(-1, 1)[n % 2])) for n in range(100)]
    eventually(lambda: broker.log.end_offset == 100)
    broker.disk.may_sync.set()
    replies = [wire.receive("produce", 9) for _ in sent]
    assert [(n, base_offset(reply)) for n, reply in replies] == list(zip(sent, range(100), strict=True))
    assert broker.disk.log_syncs - syncs_before <= 2


def test_requests_that_arrive_together_each_get_their_own_outcome(start):
    broker = start()
    wire = broker.connect()
    wire.create_topic("u")
    damaged = SMALL[:-1] + b"\1"
    sent = [("t", SMALL), ("u", SMALL), ("t", damaged), ("missing", SMALL), ("t", SMALL), ("u", SMALL)] * 2
    wire.socket.sendall(b"".join(wire.frame("produce", 9, **produce_request(*each)) for each in sent))
    replies = [wire.receive("produce", 9)[1]["responses"][0]["partition_responses"][0] for _ in sent]
    assert [each["error_code"] for each in replies] == [0, 0, 2, 3, 0, 0] * 2
    assert [each["base_offset"] for each in replies] == [0, 0, -1, -1, 1, 1, 2, 2, -1, -1, 3, 3]


def test_only_so_many_replies_are_owed(start):
    broker = start()
    wire, count = broker.connect(), MAX_OWED_REPLIES + 200
    broker.disk.may_sync.clear()
    wire.socket.sendall(
        b"".join(wire.frame("produce", 9, **produce_request("t", SMALL)) for _ in range(count))
    )
    eventually(lambda: broker.log.end_offset >= MAX_OWED_REPLIES)
    let_the_loop_turn(broker)
    assert broker.log.end_offset == MAX_OWED_REPLIES
    broker.disk.may_sync.set()
    assert [base_offset(wire.receive("produce", 9)[1]) for _ in range(count)] == list(range(count))


def test_each_request_sees_those_before_it_and_none_after(start):
    wire = start().connect()
    requests = [("produce", produce_request("t", SMALL)), ("fetch", fetch_request("t"))] * 40
    wire.socket.sendall(b"".join(wire.frame(api, 9, **fields) for api, fields in requests))
    for written in range(1, 41):
        assert base_offset(wire.receive("produce", 9)[1]) == written - 1
        assert wire.receive("fetch", 9)[1]["responses"][0]["partitions"][0]["high_watermark"] == written


def test_acks_0_gets_no_reply_and_an_error_closes_the_connection(start, caplog):
    broker = start()
    wire = broker.connect()
    wire.send("produce", 9, **produce_request("t", SMALL, acks=0))
    assert wire.produce("t", SMALL)["base_offset"] == 1
    wire.send("produce", 9, **produce_request("missing", SMALL, acks=0))
    assert wire.is_closed_by_broker()
    assert "acks=0 failed with UNKNOWN_TOPIC_OR_PARTITION" in caplog.text


def test_what_a_producer_sent_before_leaving_is_written(start):
    broker = start()
    wire = broker.connect()
    waits = wire.frame("fetch", 12, **fetch_request("t", wait_ms=FOREVER_MS))
    wire.socket.sendall(waits + wire.frame("produce", 9, **produce_request("t", SMALL, acks=0)) * 200)
    wire.close()
    eventually(lambda: broker.log.end_offset == 200)


def test_a_long_poll_ends_with_a_record_or_when_its_client_leaves(start):
    broker = start()
    stays, leaves = broker.connect(), broker.connect()
    for wire in (stays, leaves):
        wire.send("fetch", 12, **fetch_request("t", wait_ms=FOREVER_MS))
    eventually(lambda: len(broker.replica.commit_watchers) == 2)
    leaves.close()
    eventually(lambda: len(broker.replica.commit_watchers) == 1)
    broker.connect().produce("t", SMALL)
    assert len(stays.receive("fetch", 12)[1]["responses"][0]["partitions"][0]["records"]) == len(SMALL)


def test_a_client_that_does_not_read_is_not_served_until_it_does(start):
    broker = start()
    wire = broker.connect()
    wire.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 18)
    wire.produce("t", LARGE)
    for _ in range(60):
        wire.send("fetch", 12, **fetch_request("t"))
    wire.send("produce", 9, **produce_request("t", SMALL))
    let_the_loop_turn(broker, 300)
    assert broker.log.end_offset == 1
    for _ in range(60):
        assert wire.receive("fetch", 12)[1]["responses"][0]["partitions"][0]["records"][61:] == LARGE[61:]
    assert base_offset(wire.receive("produce", 9)[1]) == 1


@pytest.mark.parametrize("buffer_bytes", [1 << 14, 1 << 23])
def test_records_sent_from_their_files_are_whole_however_much_the_socket_takes(start, buffer_bytes):
    broker, chance = start(), random.Random(buffer_bytes)
    wire = broker.connect()
    wire.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, buffer_bytes)
    wire.create_topic("u", partitions=4)
    sent = [batch(0, ("key", chance.randbytes(size))) for size in (900_000, 10, 200_000, 900_000)]
    for index, each in enumerate(sent):
        wire.produce("u", SMALL, partition=index)
        wire.produce("u", each, partition=index)
    request = fetch_request("u", offset=1) | {"max_bytes": 1 << 23}
    (first,) = request["topics"][0]["partitions"]
    request["topics"][0]["partitions"] = [first | {"partition": index} for index in range(4)]
    for _ in range(5):
        wire.send("fetch", 12, **request)
    for _ in range(5):
        partitions = wire.receive("fetch", 12)[1]["responses"][0]["partitions"]
        assert [each["records"][21:] for each in partitions] == [each[21:] for each in sent]
    assert broker.disk.bytes_lent > 0 or sys.platform != "linux"


def test_requests_that_must_wait_are_left_in_the_socket(start):
    broker = start()
    wire = broker.connect()
    wire.send("fetch", 12, **fetch_request("t", wait_ms=FOREVER_MS))
    frame = wire.frame("produce", 9, **produce_request("t", LARGE))
    wire.socket.settimeout(0.5)
    with pytest.raises(TimeoutError):
        for _ in range(100):
            wire.socket.sendall(frame)


def test_a_bad_frame_closes_only_its_connection_with_one_line(start, caplog):
    broker = start({"socket.request.max.bytes": "10000"})
    bystander = broker.connect()
    write = bystander.frame("produce", 9, **produce_request("t", SMALL))
    bad_frames = {
        (10_001).to_bytes(4): "announces 10,001 bytes, and the limit is 10,000",
        b"\xff\xff\xff\xff": "announces -1 bytes",
        framed(b""): "ends after 0 bytes",
        framed(b"\x03\xe7" + bytes(8)): "API key 999 is not supported",
        framed(b"\x00\x03\x00\x63" + bytes(6)): "Metadata v99 is not supported",
        framed(b"\x00\x00\x00\x02" + bytes(20)): "Produce v2 is not supported, only v3 to",
        framed(b"\x00\x03\x00\x01" + bytes(6) + b"\x7f\xff\xff\xff"): "cannot hold (Metadata v1)",
        framed(write[4:-1]): "in the middle of a field (Produce v9)",
    }
    for frame, cause in bad_frames.items():
        caplog.clear()
        wire = broker.connect()
        wire.socket.sendall(frame + write)
        assert wire.is_closed_by_broker()
        (line,) = (record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING)
        assert cause in line
        assert f"127.0.0.1:{wire.socket.getsockname()[1]}" in line
    assert bystander.produce("t", SMALL)["base_offset"] == 0


def test_a_write_before_a_bad_frame_is_still_acknowledged(start):
    wire = start().connect()
    wire.socket.sendall(wire.frame("produce", 9, **produce_request("t", SMALL)) + framed(b""))
    assert base_offset(wire.receive("produce", 9)[1]) == 0
    assert wire.is_closed_by_broker()


def test_a_write_that_is_not_synced_in_time_is_reported(start):
    broker = start()
    broker.disk.may_sync.clear()
    reply = broker.connect().call("produce", 9, **{**produce_request("t", SMALL), "timeout": 20})
    assert reply["responses"][0]["partition_responses"][0]["error_code"] == 7


@pytest.mark.parametrize("first_timeout_ms", [500, FOREVER_MS])
def test_a_write_has_its_own_timeout_whatever_that_of_an_earlier_one(start, first_timeout_ms):
    def error_code(timeout_ms):
        reply = wire.call("produce", 9, **{**produce_request("t", SMALL), "timeout": timeout_ms})
        return reply["responses"][0]["partition_responses"][0]["error_code"]

    broker = start()
    wire = broker.connect()
    eventually(lambda: error_code(first_timeout_ms) == 0)
    broker.disk.may_sync.clear()
    began = time.monotonic()
    assert error_code(1000) == 7
    assert time.monotonic() - began > 0.9


def test_a_silent_connection_is_closed_even_in_the_middle_of_a_frame(start):
    wire = start({"connections.max.idle.ms": "2000"}).connect()
    wire.socket.sendall(wire.frame("api_versions", 0)[:-1])
    assert wire.is_closed_by_broker()


def test_a_client_that_never_signs_in_is_closed_however_busy_it_is(start, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(connection, "SIGN_IN_SECONDS", 0.3)
    users = Secrets(tmp_path_factory.mktemp("secrets")).users
    listeners = "PLAINTEXT://127.0.0.1:0,SASL_PLAINTEXT://127.0.0.1:0"
    wire = start({"listeners": listeners, "cordwood.users.file": str(users)}).connect(listener=1)
    with pytest.raises(ConnectionError):
        eventually(lambda: not wire.call("api_versions", 0))
