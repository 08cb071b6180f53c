"""What one HTTP client can cost. The broker runs under a cap on memory, and must stay well below it."""

import contextlib
import resource
import socket
import struct
import sys

import psutil
import pytest

from support.broker import BrokerProcess
from support.http_client import JSON, MSGPACK, request
from support.waiting import PATIENCE_SECONDS, eventually

MIB = 1 << 20
RECORDS = "/v1/topics/t/partitions/0/records"
MEMORY_CAP = 1024 * MIB
LIMITED = {"queued.max.request.bytes": 128 * MIB}


@contextlib.contextmanager
def capped(directory, settings):
    with BrokerProcess(directory, settings) as broker:
        if sys.platform == "linux":
            resource.prlimit(broker.process.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        yield broker


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    with capped(tmp_path_factory.mktemp("limited"), LIMITED) as broker:
        yield broker


@pytest.fixture
def fresh(tmp_path):
    """For a test that bounds resident memory, which would include what earlier tests left in the heap."""
    with capped(tmp_path, LIMITED) as broker:
        yield broker


def connect(broker, first_bytes=b""):
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.settimeout(PATIENCE_SECONDS)
    connection.connect(("127.0.0.1", broker.port))
    connection.sendall(first_bytes)
    return connection


def head(method, path, length=0):
    headers = f"Host: localhost\r\nContent-Type: {MSGPACK}\r\nContent-Length: {length}\r\n"
    return f"{method} {path} HTTP/1.1\r\n{headers}\r\n".encode()


def array(count):
    return b"\xdd" + struct.pack(">I", count)


BOMBS = {
    "many empty lists": (lambda: array(50 * MIB) + b"\x90" * (50 * MIB), MSGPACK, "exceeds max_array_len"),
    "lists of lists": (lambda: array(500) + (array(99_000) + b"\x90" * 99_000) * 500, MSGPACK, "values"),
    "counts that lie": (lambda: array(MIB - 5000) * 1000 + b"\xc0" * (MIB - 5000), MSGPACK, "cut short"),
    "deep msgpack": (lambda: b"\x91" * MIB, MSGPACK, "nests too deeply"),
    "deep JSON": (lambda: b"[" * MIB, JSON, "nests too deeply"),
    "many JSON lists": (lambda: b"[" + b"[]," * (20 * MIB) + b"[]]", JSON, "values"),
    "a long number": (lambda: b"1" * (10 * MIB), JSON, "not valid"),
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_body_that_would_swell_is_refused(limited, name):
    make, content_type, says = BOMBS[name]
    answer = request(limited, "POST", RECORDS, make(), content_type)
    assert answer.status in (400, 413)
    assert says in answer.body["message"]


def test_a_body_that_is_too_large_is_refused_before_it_is_sent(limited):
    with connect(limited, head("POST", RECORDS, 101 * MIB)) as connection:
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_a_compressed_body_is_not_inflated(limited):
    gzipped = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x02\x03\xab\xae\x05\x00C\xbf\xa6\xa3\x02\x00\x00\x00"  # {}
    assert (
        request(limited, "POST", "/v1/producers", gzipped, headers={"Content-Encoding": "gzip"}).status == 400
    )


def test_a_malformed_request_costs_one_log_line_that_does_not_quote_it(limited):
    with connect(limited, b"GET / HTTP/1.1\r\nAuthorization: Basic hunter2\x00\r\n\r\n") as connection:
        assert b" 400 " in connection.recv(4096)
    eventually(lambda: "Refused a malformed HTTP request" in limited.log)
    assert "hunter2" not in limited.log


def test_senders_that_stall_are_closed_oldest_first(fresh):
    with contextlib.ExitStack() as stack:
        stalled = []
        for _ in range(60):  # 1.2 GB in all.
            stalled.append(stack.enter_context(connect(fresh, head("POST", RECORDS, 90 * MIB))))
            stalled[-1].sendall(bytes(20 * MIB))
        assert request(fresh, "POST", RECORDS, {"records": [{"value": "x" * 900_000}]}).status == 200
        with contextlib.suppress(ConnectionResetError):
            assert stalled[0].recv(1) == b""
        stalled[-1].sendall(b"still open")
        assert psutil.Process(fresh.process.pid).memory_info().rss < 500 * MIB


def test_readers_that_stall_delay_no_one(fresh):
    path = "/v1/topics/large/partitions/0/records"
    request(fresh, "POST", "/v1/topics", {"name": "large", "config": {"max.message.bytes": 30 * MIB}})
    request(fresh, "POST", path, {"records": [{"value": bytes(20 * MIB)}]}, MSGPACK)
    with contextlib.ExitStack() as stack:
        for _ in range(60):
            assert stack.enter_context(connect(fresh, head("GET", path))).recv(12) == b"HTTP/1.1 200"
        assert (
            len(request(fresh, "GET", path, headers={"Accept": MSGPACK}).body["records"][0]["value"])
            == 20 * MIB
        )
        assert psutil.Process(fresh.process.pid).memory_info().rss < 500 * MIB
        # As JSON it takes most of the budget, and must not be counted twice.
        assert len(request(fresh, "GET", path).body["records"][0]["value"]) == 20 * MIB


def test_connections_past_the_limit_are_turned_away(tmp_path):
    with capped(tmp_path, {"max.connections": 20}) as broker, contextlib.ExitStack() as stack:
        for _ in range(20):
            assert stack.enter_context(connect(broker, head("GET", "/v1/health"))).recv(12) == b"HTTP/1.1 200"
        refused = request(broker, "GET", "/v1/health")
        assert refused.status == 503
        assert b"max.connections" in refused.body
        stack.close()
        eventually(lambda: request(broker, "GET", "/v1/health").status == 200)


def test_a_connection_that_falls_silent_at_any_point_is_closed(tmp_path):
    starts = [b"", b"GET /v1/hea", head("GET", "/v1/health"), head("POST", RECORDS, 100) + b"\x80"]
    with capped(tmp_path, {"connections.max.idle.ms": 300}) as broker:
        for connection in [connect(broker, start) for start in starts]:
            with connection, contextlib.suppress(ConnectionResetError):
                assert b"" in (connection.recv(65536) for _ in range(5))


def test_partitions_past_the_limit_are_refused(tmp_path):
    with capped(tmp_path, {"cordwood.max.partitions": 5}) as broker:
        assert request(broker, "POST", "/v1/topics", {"name": "a", "partitions": 3}).status == 201
        for path, body in (("", {"name": "b", "partitions": 2**31 - 1}), ("/a/partitions", {"count": 6})):
            assert (
                "cordwood.max.partitions=5"
                in request(broker, "POST", f"/v1/topics{path}", body).body["message"]
            )
        assert request(broker, "POST", "/v1/topics/a/partitions", {"count": 5}).status == 200
