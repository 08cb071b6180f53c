"""Real brokers on a real disk: SIGKILL, limits of the system, damage, and `cordwood verify`."""

import asyncio
import contextlib
import itertools
import json
import random
import resource
import sys

import aiohttp
import pytest

from cordwood_client import Admin, Consumer, Producer
from support.broker import BrokerProcess
from support.faults import ROUNDS
from support.waiting import until

needs_prlimit = pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits a running process")


async def read_all(broker, topic):
    async with Admin(broker.address) as admin:
        end = await admin.offset(topic, 0, "latest")
    records = []
    async with Consumer(broker.address, {"auto.offset.reset": "earliest"}) as consumer:
        await consumer.assign([(topic, 0)])
        while not records or records[-1].offset < end - 1:
            records += await consumer.poll()
    return records


@pytest.mark.timeout(300 * ROUNDS)
async def test_kills_under_load_and_during_recovery_lose_and_repeat_nothing(tmp_path, record_property):
    chance, kills = random.Random(1), 3 * ROUNDS
    settings = {"log.segment.bytes": 20_000, "log.cleaner.backoff.ms": 20}
    acknowledged = {"stream": [], "table": []}

    async def write(producer, topic):
        for first in itertools.count(step=20):
            numbers = range(first, first + 20)
            sent = [await producer.send(topic, b"%0100d" % each, key=b"%d" % (each % 50)) for each in numbers]
            acknowledged[topic] += [(await delivery).offset for delivery in sent]
            if not kills:
                return

    async def progress():
        goals = {topic: len(offsets) + chance.randrange(100, 600) for topic, offsets in acknowledged.items()}
        await until(lambda: writing.done() or all(len(acknowledged[t]) > goal for t, goal in goals.items()))

    with BrokerProcess(tmp_path, settings) as broker:
        async with Admin(broker.address) as admin:
            await admin.create_topic("stream")
            await admin.create_topic("table", config={"cleanup.policy": "compact"})
        async with Producer(broker.address, {"retry.backoff.max.ms": 100, "linger.ms": 0}) as producer:
            writing = asyncio.gather(*(write(producer, topic) for topic in acknowledged))
            while kills:
                await progress()
                broker.kill()
                # Recovery begins with the ledger, so the next kill lands in it or soon after.
                mark = broker.data_dir / "ledger.synced"
                written_ns = mark.stat().st_mtime_ns
                broker.spawn()
                while mark.stat().st_mtime_ns == written_ns and broker.running:
                    await asyncio.sleep(0.001)
                await asyncio.sleep(chance.random() / 100)
                broker.kill()
                await asyncio.to_thread(broker.start)
                kills -= 1
            await writing
        found = {topic: await read_all(broker, topic) for topic in acknowledged}
    for topic, offsets in acknowledged.items():
        assert offsets == list(range(len(offsets)))
        assert all(int(record.value) == record.offset for record in found[topic])
        kept = offsets if topic == "stream" else offsets[-50:]
        assert [record.offset for record in found[topic]][-len(kept) :] == kept
    assert "damaged" not in broker.log
    assert broker.run("verify", broker.data_dir).returncode == 0
    record_property("kills", 6 * ROUNDS)


@contextlib.asynccontextmanager
async def poster(broker):
    """Posts records over one connection, with no retries. Yields the reply."""
    async with aiohttp.ClientSession(f"http://{broker.address}") as session:

        async def post(topic, value):
            path = f"/v1/topics/{topic}/partitions/0/records"
            async with session.post(path, json={"records": [{"value": value}]}) as response:
                return await response.json()

        yield post


@contextlib.contextmanager
def limited(broker, kind, limit):
    before = resource.prlimit(broker.process.pid, kind)
    resource.prlimit(broker.process.pid, kind, (limit, before[1]))
    yield
    resource.prlimit(broker.process.pid, kind, before)


@needs_prlimit
async def test_a_short_write_is_undone(broker):
    segment = broker.data_dir / "events-0" / f"{0:020d}.log"
    async with poster(broker) as post:
        await post("events", "a" * 90_000)
        size = segment.stat().st_size
        with limited(broker, resource.RLIMIT_FSIZE, size + 1000):
            assert "Cannot write to events-0: File too large" in str(await post("events", "b" * 2000))
            assert segment.stat().st_size == size
            assert len(await read_all(broker, "events")) == 1
        assert (await post("events", "c"))["base_offset"] == 1
    broker.kill()
    assert [record.value[:1] for record in await read_all(broker.start(), "events")] == [b"a", b"c"]


@needs_prlimit
async def test_running_out_of_descriptors_passes(tmp_path):
    with BrokerProcess(tmp_path, {"log.segment.bytes": 1000}) as broker:
        async with poster(broker) as post:
            await post("events", "a" * 600)
            with limited(broker, resource.RLIMIT_NOFILE, 3):
                assert "Too many open files" in str(await post("events", "b" * 600))
            assert (await post("events", "c" * 600))["base_offset"] == 1
        assert [record.value[:1] for record in await read_all(broker, "events")] == [b"a", b"c"]


def files_of(directory):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in directory.rglob("*") if path.is_file()
    }


async def test_damage_from_its_discovery_to_its_repair(broker):
    async with poster(broker) as post:
        for topic, value in itertools.product(("events", "other"), ("first", "second", "third")):
            await post(topic, value)
    refused = broker.run("verify", broker.data_dir, "--repair")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "is in use by another broker. Stop that one first." in refused.stderr
    broker.stop()
    segment = broker.data_dir / "events-0" / f"{0:020d}.log"
    segment.write_bytes(segment.read_bytes().replace(b"second", b"secand"))
    segment.with_suffix(".index").unlink()

    consume = ("console-consumer", "--from-beginning", "--exit-at-end", "--topic")
    consumed = broker.start().run(*consume, "events")
    assert (consumed.returncode, consumed.stdout) == (1, "first\n")
    assert f"{segment} is damaged at byte 73 (checksum mismatch), so offsets 1 to 1" in consumed.stderr
    assert f"cordwood verify {broker.data_dir} --repair" in consumed.stderr
    assert len(await read_all(broker, "other")) == 3
    broker.stop()

    files = files_of(broker.data_dir)
    checked = broker.run("verify", broker.data_dir)
    assert (checked.returncode, checked.stderr) == (1, "")
    assert checked.stdout.startswith(f"{segment} at byte 73: checksum mismatch; offset 1 is unreadable.\n")
    assert files_of(broker.data_dir) == files

    repaired = broker.run("verify", broker.data_dir, "--repair", "--json")
    [damage] = json.loads(repaired.stdout)["damage"]
    assert (repaired.returncode, damage["first_offset"], damage["next_offset"]) == (0, 1, 2)
    assert damage["set_aside"] == str(segment.with_name(f"{1:020d}.damaged"))
    assert b"secand" in segment.with_name(f"{1:020d}.damaged").read_bytes()
    assert [record.value for record in await read_all(broker.start(), "events")] == [b"first", b"third"]
