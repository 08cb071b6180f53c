"""Clients that stop sending or reading cost a bounded amount of memory, and others are still served."""

import contextlib
import subprocess
import time

import pytest

from support.broker import BrokerProcess
from support.record_batches import batch
from support.waiting import eventually
from support.wire import Wire, fetch_request

MIB = 1 << 20
STALLED = 60
EACH_HOLDS_MIB = 12
BUDGET_MIB = 48


@pytest.fixture
def limited(tmp_path):
    with BrokerProcess(tmp_path, {"queued.max.request.bytes": BUDGET_MIB * MIB}) as broker:
        yield broker


def resident_mib(broker):
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(broker.process.pid)])) // 1024


def stop_sending(wire):
    with contextlib.suppress(ConnectionError):
        wire.socket.sendall((EACH_HOLDS_MIB * MIB + 1).to_bytes(4) + bytes(EACH_HOLDS_MIB * MIB))


def stop_reading(wire):
    wire.send("fetch", 12, **fetch_request("t", max_bytes=EACH_HOLDS_MIB * MIB))
    with contextlib.suppress(ConnectionError):
        wire.socket.recv(1)


@pytest.mark.parametrize("stall", [stop_sending, stop_reading])
def test_the_longest_stalled_are_closed_and_others_are_served(limited, stall):
    large = batch(0, ("k", bytes(1_000_000), int(time.time() * 1000)))
    with contextlib.ExitStack() as stack:
        healthy = stack.enter_context(Wire(limited.address))
        healthy.create_topic("t")
        for _ in range(EACH_HOLDS_MIB):
            healthy.produce("t", large)
        before = resident_mib(limited)
        for _ in range(STALLED):
            stall(stack.enter_context(Wire(limited.address)))
            assert len(healthy.fetch("t", max_bytes=1)["records"]) == len(large)
        eventually(lambda: limited.log.count("over queued.max.request.bytes") >= STALLED * 3 // 4)
        assert resident_mib(limited) - before < STALLED * EACH_HOLDS_MIB // 3
        assert healthy.produce("t", large)["base_offset"] == EACH_HOLDS_MIB


def test_a_size_that_lies_costs_no_memory(limited):
    with contextlib.ExitStack() as stack:
        before = resident_mib(limited)
        for _ in range(STALLED):
            stack.enter_context(Wire(limited.address)).socket.sendall((100 * MIB).to_bytes(4) + bytes(100))
        assert stack.enter_context(Wire(limited.address)).call("api_versions", 0)["error_code"] == 0
        assert resident_mib(limited) - before < 20
        assert "Closing" not in limited.log
