"""A lone broker loads its HTTP server just after it has started to serve."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cordwood.config import check_static
from cordwood.listener import lazy_http, run_broker
from cordwood.platform import system_environment
from support.waiting import eventually


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_it_is_loaded_before_any_client_asks(broker):
    eventually(lambda: "aiohttp" in Path(f"/proc/{broker.process.pid}/maps").read_text())


def test_all_who_come_while_it_loads_are_served(broker):
    with ThreadPoolExecutor(8) as pool:
        assert all(b'"topics"' in body for body in pool.map(broker.get, ["/page/overview"] * 8))


async def test_a_failure_to_load_it_turns_away_only_those_who_wait(tmp_path, monkeypatch, caplog):
    async def status_line():
        reader, writer = await asyncio.open_connection(*broker.addresses[0])
        writer.write(b"GET /v1/health HTTP/1.1\r\nHost: localhost\r\n\r\n")
        try:
            return await reader.readline()
        finally:
            writer.close()

    static = check_static({}, {}, {"log.dirs": str(tmp_path), "listeners": "PLAINTEXT://127.0.0.1:0"}).values
    async with run_broker(static, system_environment()) as broker:
        with monkeypatch.context() as patch:
            patch.setattr(lazy_http, "import_http", (tmp_path / "missing").read_text)
            assert await status_line() == b""
        assert "Cannot serve HTTP" in caplog.text
        assert await status_line() == b"HTTP/1.1 200 OK\r\n"
