"""Clients that stop sending or reading cost a bounded amount of memory, and others are still served."""

import contextlib
import json
import random
import signal
import socket
import ssl
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.broker import BrokerProcess
from support.ports import reserve_port
from support.record_batches import batch
from support.security import Secrets
from support.waiting import PATIENCE_SECONDS, eventually
from support.wire import Wire, decode_reply, fetch_request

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


def stop_reading_and_end_own_side(wire):
    stop_reading(wire)
    with contextlib.suppress(OSError):
        wire.socket.shutdown(socket.SHUT_WR)


@pytest.mark.parametrize("stall", [stop_sending, stop_reading, stop_reading_and_end_own_side])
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


def peak_mib(broker):
    status = Path(f"/proc/{broker.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) // 1024


def kafka_fetch(wire):
    asked = [{"partition": index, "partition_max_bytes": EACH_HOLDS_MIB * MIB} for index in range(2)]
    return wire.frame("fetch", 12, topics=[{"topic": "t", "partitions": asked}])


def http_fetch(_):
    asked = [{"topic": "t", "partition": index, "offset": 0, "max_bytes": 2 * MIB} for index in range(2)]
    body = json.dumps({"partitions": asked})
    headers = f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    return f"POST /v1/fetch HTTP/1.1\r\n{headers}\r\n\r\n{body}".encode()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize(("fetch", "cold"), [(kafka_fetch, False), (kafka_fetch, True), (http_fetch, False)])
def test_fetches_that_come_together_are_not_all_read_at_once(limited, fetch, cold):
    large = batch(0, ("k", b"x" * 1_000_000, int(time.time() * 1000)))
    with Wire(limited.address) as wire:
        wire.create_topic("t", partitions=2)
        for number in range(EACH_HOLDS_MIB):
            wire.produce("t", large, partition=number % 2)
    if cold:  # It then reads in threads.
        limited.restart()
    with contextlib.ExitStack() as stack:
        wires = [stack.enter_context(Wire(limited.address)) for _ in range(STALLED)]
        limited.get("/v1/health")
        before = peak_mib(limited)
        limited.process.send_signal(signal.SIGSTOP)
        for wire in wires:
            wire.socket.sendall(fetch(wire))
        limited.process.send_signal(signal.SIGCONT)
        for wire in wires:
            with contextlib.suppress(ConnectionError):
                wire.socket.recv(1)
        assert peak_mib(limited) - before < 3 * BUDGET_MIB


def test_unread_replies_count_under_tls_too_and_a_reader_gets_all_of_its_own(tmp_path):
    def connect():
        plain = socket.create_connection(("127.0.0.1", tls_port), timeout=PATIENCE_SECONDS)
        return stack.enter_context(context.wrap_socket(plain))

    port, tls_port = reserve_port(), reserve_port()
    settings = {
        **Secrets(tmp_path).broker_settings("SSL"),
        "listeners": f"PLAINTEXT://127.0.0.1:{port},SSL://127.0.0.1:{tls_port}",
        "queued.max.request.bytes": BUDGET_MIB * MIB,
    }
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    large = batch(0, ("k", random.Random(1).randbytes(1_000_000), int(time.time() * 1000)))
    with BrokerProcess(tmp_path, settings, port=port) as broker, contextlib.ExitStack() as stack:
        wire = stack.enter_context(Wire(broker.address))
        wire.create_topic("t")
        for _ in range(EACH_HOLDS_MIB):
            wire.produce("t", large)
        fetch, stored = wire.frame("fetch", 12, **fetch_request("t")), wire.fetch("t")["records"]
        before = resident_mib(broker)
        for _ in range(STALLED // 2):
            (stalled := connect()).sendall(fetch)
            stalled.recv(1)
        assert resident_mib(broker) - before < 3 * BUDGET_MIB
        (reader := connect()).sendall(fetch * 2)
        incoming = stack.enter_context(reader.makefile("rb"))
        for _ in range(2):
            _, reply = decode_reply("fetch", 12, incoming.read(int.from_bytes(incoming.read(4))))
            assert reply["responses"][0]["partitions"][0]["records"] == stored


def test_a_size_that_lies_costs_no_memory(limited):
    with contextlib.ExitStack() as stack:
        before = resident_mib(limited)
        for _ in range(STALLED):
            stack.enter_context(Wire(limited.address)).socket.sendall((100 * MIB).to_bytes(4) + bytes(100))
        assert stack.enter_context(Wire(limited.address)).call("api_versions", 0)["error_code"] == 0
        assert resident_mib(limited) - before < 20
        assert "Closing" not in limited.log
