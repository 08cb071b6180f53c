"""What the budget for requests and replies keeps of connections that have gone."""

import asyncio
import gc
import time

import pytest

from cordwood.listener import run_broker
from cordwood.platform import system_environment
from support.http_client import request
from support.record_batches import batch
from support.waiting import until
from support.wire import Wire


def over_kafka(address):
    with Wire(str(address)) as wire:
        assert wire.produce("t", batch(0, ("k", bytes(100_000), int(time.time() * 1000))))["error_code"] == 0
        assert len(wire.fetch("t", max_bytes=1)["records"]) > 100_000


def over_http(address):
    path = "/v1/topics/t/partitions/0/records"
    assert request(address, "POST", path, {"records": [{"value": "x" * 100_000}]}).status == 200
    assert request(address, "GET", f"{path}?max_bytes=1").body["records"]


def transports():
    gc.collect()
    return sum(isinstance(each, asyncio.Transport) for each in gc.get_objects())


@pytest.mark.parametrize("use", [over_kafka, over_http])
async def test_without_a_limit_no_connection_is_kept_once_closed(tmp_path, use):
    def run(address):
        with Wire(str(address)) as wire:
            wire.create_topic("t")
        for _ in range(40):
            use(address)

    static = {
        "log.dirs": str(tmp_path),
        "listeners": "PLAINTEXT://127.0.0.1:0",
        "queued.max.request.bytes": "-1",
    }
    async with run_broker(static, system_environment()) as broker:
        before = transports()
        await asyncio.to_thread(run, broker.addresses[0])
        # The count of open connections drops its closed ones only now and then.
        await until(lambda: transports() < before + 25, 10)
