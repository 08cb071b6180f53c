"""Metadata names a leader before its log is open. Requests that come meanwhile wait, and keep their order."""

import asyncio
import contextlib
import errno
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest

from cordwood.listener import run_broker
from cordwood.platform import system_environment
from support.http_client import request
from support.memory_fs import MemoryFileSystem, os_error
from support.record_batches import batch
from support.waiting import PATIENCE_SECONDS, eventually
from support.wire import Wire, fetch_request, produce_request

STORAGE_ERROR = 56


class SlowDisk(MemoryFileSystem):
    """Work in the folder `slow-0` waits until `proceed` is set, and then fails if `error` is."""

    def __init__(self):
        super().__init__()
        self.reached, self.proceed, self.error = threading.Event(), threading.Event(), None
        self.hooks.append(self._delay)

    def _delay(self, call):
        if "slow-0" in call.path.parts:
            self.reached.set()
            assert self.proceed.wait(PATIENCE_SECONDS)
            if self.error:
                raise os_error(self.error)


async def while_opening(scenario, partitions=1):
    """Run `scenario(disk, connect, broker)` once Metadata names the leader of a log that is not yet open."""
    disk = SlowDisk()

    def run(address):
        with contextlib.ExitStack() as stack:
            stack.callback(disk.proceed.set)

            def connect():
                wire = stack.enter_context(Wire(str(address)))
                wire.call("api_versions", 0)
                return wire

            def leader():
                reply = other.call("metadata", 12, topics=[{"name": "slow"}], allow_auto_topic_creation=False)
                return [each["leader_id"] for each in reply["topics"][0]["partitions"][:1]]

            creator, other = connect(), connect()
            topic = {"name": "slow", "num_partitions": partitions, "replication_factor": 1}
            creator.send("create_topics", 7, topics=[topic])
            eventually(lambda: leader() == [1])
            assert disk.reached.wait(PATIENCE_SECONDS)
            scenario(disk, connect, SimpleNamespace(port=address.port, creator=creator))

    static = {"log.dirs": "/data", "listeners": "PLAINTEXT://127.0.0.1:0"}
    async with run_broker(static, replace(system_environment(), fs=disk)) as broker:
        await asyncio.to_thread(run, broker.addresses[0])


def one_record(value):
    return batch(0, ("k", value, int(time.time() * 1000)))


def produced(wire):
    result = wire.receive("produce", 9)[1]["responses"][0]["partition_responses"][0]
    return result["error_code"], result["base_offset"]


async def test_writes_wait_for_the_log_and_keep_their_order():
    def scenario(disk, connect, _):
        wire = connect()
        for value in "ab":
            wire.send("produce", 9, **produce_request("slow", one_record(value)))
        connect()  # Others are served, and by now the broker has read both.
        disk.proceed.set()
        wire.send("produce", 9, **produce_request("slow", one_record("c")))
        assert [produced(wire) for _ in range(3)] == [(0, 0), (0, 1), (0, 2)]

    await while_opening(scenario)


async def test_a_write_without_acks_outlasts_its_connection():
    def scenario(disk, connect, _):
        wire = connect()
        wire.send("produce", 9, **produce_request("slow", one_record("a"), acks=0))
        wire.close()
        reader = connect()
        disk.proceed.set()
        assert reader.fetch("slow", wait_ms=PATIENCE_SECONDS * 500)["high_watermark"] == 1

    await while_opening(scenario)


async def test_a_write_is_refused_once_the_log_proves_not_to_open():
    def scenario(disk, connect, _):
        wire = connect()
        wire.send("produce", 9, **produce_request("slow", one_record("a")))
        connect()
        disk.error = errno.EIO
        disk.proceed.set()
        assert produced(wire) == (STORAGE_ERROR, -1)

    await while_opening(scenario)


async def test_other_requests_for_the_log_wait_too():
    def of(**partition):
        return {"topics": [{"name": "slow", "partitions": [{"partition_index": 0, **partition}]}]}

    requests = {
        ("fetch", 12): fetch_request("slow"),
        ("list_offsets", 7): of(timestamp=-1, current_leader_epoch=-1),
        ("delete_records", 2): of(offset=0),
        ("describe_producers", 0): {"topics": [{"name": "slow", "partition_indexes": [0]}]},
    }

    def scenario(disk, connect, _):
        wires, sizes = {api: connect() for api in requests}, connect()
        for api, wire in wires.items():
            wire.send(*api, **requests[api])
        sizes.send("describe_log_dirs", 4, topics=None)
        connect()
        disk.proceed.set()
        for api, wire in wires.items():
            reply = wire.receive(*api)[1]
            (topic,) = reply.get("topics") or reply["responses"]
            assert topic["partitions"][0]["error_code"] == 0, api
        assert sizes.receive("describe_log_dirs", 4)[1]["results"][0]["topics"][0]["name"] == "slow"

    await while_opening(scenario)


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "/partitions/0/records", {"records": [{"value": "a"}]}),
        ("GET", "/partitions/0/records", None),
        ("GET", "/partitions/0/offset", None),
        ("DELETE", "/partitions/0/records?before=0", None),
        ("POST", "/clean", None),
        ("GET", "/explain", None),
    ],
)
async def test_http_requests_wait_too(method, path, body):
    def scenario(disk, _, broker):
        with ThreadPoolExecutor(1) as pool:
            request(broker, "GET", "/v1/health")
            answer = pool.submit(request, broker, method, f"/v1/topics/slow{path}", body)
            with contextlib.suppress(TimeoutError):
                answer.result(0.2)
            disk.proceed.set()
            assert answer.result().status == 200, answer.result().body
            assert "NOT_LEADER" not in str(answer.result().body)

    await while_opening(scenario)


async def test_neither_the_creation_nor_other_partitions_wait_for_a_slow_log():
    def scenario(disk, connect, broker):
        assert broker.creator.receive("create_topics", 7)[1]["topics"][0]["error_code"] == 0
        assert connect().produce("slow", one_record("a"), partition=59)["base_offset"] == 0
        assert not disk.proceed.is_set()

    await while_opening(scenario, partitions=60)
