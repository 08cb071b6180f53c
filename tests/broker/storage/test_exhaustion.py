"""Many partitions on a full disk or with few descriptors: on the disk in memory, and then for real."""

import asyncio
import contextlib
import errno
import gc
import os
import resource
import socket
import sys
from pathlib import Path

import aiohttp
import pytest

from cordwood.platform import LocalFileSystem
from cordwood.service.access import ANONYMOUS
from cordwood.storage.reserve import PARTITIONS_PER_RESERVE, RESERVE_BYTES
from cordwood_client import Admin, Producer
from cordwood_client.errors import StorageError
from support.broker import CORDWOOD, BrokerProcess
from support.small_disk import free_bytes, small_disk, take_the_rest
from support.waiting import until
from support.world import DATA, World

VALUE = b"v" * 5000
DAY_MS = 86_400_000
PARTITIONS = 120
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@pytest.fixture
def no_garbage_collection():
    gc.disable()
    yield
    gc.enable()


async def write_to_all(world, topic, partitions):
    await asyncio.gather(*(world.produce(topic, (b"k", VALUE), partition=at) for at in range(partitions)))


async def checkpoint_all(world):
    for replica in world.node.replicas.held.values():
        with contextlib.suppress(OSError):
            await asyncio.to_thread(replica.log.checkpoint)


async def delete_all_records(world):
    for partition in range(PARTITIONS):
        await world.delete_records("events", -1, partition)


WAYS_TO_FREE_SPACE = {
    "time": lambda world: world.advance(8 * DAY_MS),
    "delete-records": delete_all_records,
    "deleting the topic": lambda world: world.service.topics.delete(ANONYMOUS, "events"),
}


@pytest.mark.parametrize(
    ("way", "restarts"), [("time", 0), ("time", 2), ("delete-records", 0), ("deleting the topic", 1)]
)
async def test_a_real_full_disk_with_many_partitions_can_be_freed(tmp_path, way, restarts):
    with small_disk(tmp_path / "disk", 8 << 20) as disk:
        async with World({"log.dirs": disk / "data"}, fs=LocalFileSystem()) as world:
            await world.create("other")
            await world.create("events", partitions=PARTITIONS)
            for _ in range(2):
                await write_to_all(world, "events", PARTITIONS)
            take_the_rest(disk)
            await checkpoint_all(world)
            assert (disk / "data" / "reserve").stat().st_size == RESERVE_BYTES
            for _ in range(restarts):
                await world.restart()
            assert len(await world.read("events", PARTITIONS - 1)) == 2
            with pytest.raises(StorageError, match="No space left"):
                await world.produce("other", (b"k", VALUE))

            await WAYS_TO_FREE_SPACE[way](world)
            await world.settle()
            assert await world.produce("other", (b"k", VALUE)) == 0
            assert free_bytes(disk) > PARTITIONS * len(VALUE)


async def test_only_what_frees_space_draws_on_the_reserve():
    async with World() as world:
        await world.create("events", {"segment.bytes": 12_000}, partitions=3)
        for _ in range(6):
            await write_to_all(world, "events", 3)
        world.fs.capacity = world.fs.used_bytes
        await checkpoint_all(world)
        assert len(world.fs.contents()[DATA / "reserve"]) == RESERVE_BYTES

        await world.alter("events", {"retention.ms": DAY_MS})
        await checkpoint_all(world)
        with contextlib.suppress(StorageError):
            await world.create("new")
        written = [path for path, data in world.fs.contents().items() if data]
        assert not [path for path in written if path.suffix == ".index" or "new-0" in path.parts]

        await world.delete_records("events", 2)
        await world.settle()
        assert DATA / "events-0" / f"{0:020d}.log" not in world.fs.contents()
        await world.crash(0)
        assert [record.offset for record in await world.read("events")] == [2, 3, 4, 5]


async def test_changes_on_a_full_disk_cannot_use_up_the_reserve():
    async with World() as world:
        await world.create("events")
        await world.produce("events", (b"k", VALUE))
        world.fs.capacity = world.fs.used_bytes
        for number in range(150):
            await world.node.metadata.store.commit({"filler": f"{number:010000}"}, {})
        assert len(world.fs.contents()[DATA / "reserve"]) > RESERVE_BYTES // 2


async def test_the_reserve_grows_with_the_partitions():
    async with World() as world:
        await world.create("events", partitions=PARTITIONS_PER_RESERVE)
        await world.node.settled()
        assert len(world.fs.contents()[DATA / "reserve"]) == 2 * RESERVE_BYTES


@pytest.mark.usefixtures("no_garbage_collection")
async def test_deleting_a_topic_frees_a_real_disk_while_its_refusal_is_remembered(tmp_path):
    with small_disk(tmp_path / "disk", 4 << 20) as disk:
        async with World({"log.dirs": disk / "data"}, fs=LocalFileSystem()) as world:
            await world.create("events")
            view = world.log("events").view
            with pytest.raises(StorageError, match="No space left") as refusal:
                for _ in range(100):
                    await world.produce("events", (b"k", VALUE * 20))
            paused_reader = view().batches(0, 5, 1)
            next(paused_reader)
            await world.service.topics.delete(ANONYMOUS, "events")
            await world.node.settled()
            assert free_bytes(disk) > 2 << 20, refusal


async def test_every_file_is_closed_whichever_call_fails():
    async def life(world):
        await world.create("table", {"cleanup.policy": "compact,delete", "segment.bytes": 150})
        for key in b"aba":
            await world.produce("table", (bytes([key]), b"v"))
        await world.clean("table")
        await world.restart()
        await world.delete_records("table", 2)
        await world.settle()
        await world.service.topics.delete(ANONYMOUS, "table")

    async with World() as world:
        first = world.fs.calls
        await life(world)
    assert world.fs.open_files == []
    for number in range(first, world.fs.calls, 7):
        async with World() as world:
            world.fs.fail_at(number, errno.EIO if number % 2 else errno.ENOSPC)
            with contextlib.suppress(Exception):
                await life(world)
        assert world.fs.open_files == [], number


async def test_a_sync_that_finds_no_descriptor_is_retried_with_one_warning(caplog):
    async with World() as world:
        await world.create("events")
        await world.produce("events", (b"a", VALUE))
        failed = []

        def refuse_twice():
            if len(failed) < 2:
                failed.append(None)
                raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
            sync()

        writer = world.log("events").active.files.writer
        sync, writer.sync = writer.sync, refuse_twice
        assert await world.produce("events", (b"b", VALUE)) == 1
        assert len(failed) == 2 and len(caplog.records) == 1
        await world.crash(0)
        assert len(await world.read("events")) == 2


def descriptors_of(broker):
    return {int(path.name) for path in Path(f"/proc/{broker.process.pid}/fd").iterdir()}


@needs_linux
async def test_200_partitions_work_under_a_limit_of_256_descriptors(tmp_path):
    program = tmp_path / "limited"
    program.write_text(f'#!/bin/sh\nulimit -n 256 && exec "{CORDWOOD}" "$@"\n')
    program.chmod(0o755)
    with BrokerProcess(tmp_path, program=program) as broker:
        async with Admin(broker.address) as admin, Producer(broker.address) as producer:
            await admin.create_topic("events", partitions=200)
            sent = [await producer.send("events", b"v", partition=at) for at in range(200)]
            assert {(await delivery).offset for delivery in sent} == {0}
        async with aiohttp.ClientSession(f"http://{broker.address}") as session:
            with contextlib.ExitStack() as crowd:
                for at in range(200):
                    path = f"/v1/topics/events/partitions/{at}/records"
                    async with session.post(path, json={"records": [{"value": "v"}]}) as response:
                        assert (await response.json())["base_offset"] == 1
                    for _ in range(0 if at else 300):
                        crowd.enter_context(socket.create_connection(("127.0.0.1", broker.port)))
                assert len(descriptors_of(broker)) < 230
        broker.kill()
        async with Admin(broker.start().address) as admin:
            assert {await admin.offset("events", at, "latest") for at in range(200)} == {2}
            await admin.delete_topic("events")
        assert "Too many open files" not in broker.log


@needs_linux
async def test_a_request_that_needs_an_import_is_answered_when_no_descriptor_is_left(broker):
    async def ask(api, version, body):
        frame = api.to_bytes(2) + version.to_bytes(2) + bytes(4) + b"\xff\xff" + body
        writer.write(len(frame).to_bytes(4) + frame)
        return await reader.readexactly(int.from_bytes(await reader.readexactly(4)))

    api_versions, describe_groups, delete_topics = 18, 15, 20
    reader, writer = await asyncio.open_connection("127.0.0.1", broker.port)
    with contextlib.closing(writer):
        await ask(api_versions, 0, b"")
        used = descriptors_of(broker)
        usual = resource.prlimit(broker.process.pid, resource.RLIMIT_NOFILE)
        first_free = min(set(range(len(used) + 1)) - used)
        resource.prlimit(broker.process.pid, resource.RLIMIT_NOFILE, (first_free, usual[1]))
        assert await ask(describe_groups, 0, bytes(4)) == bytes(8)
        assert b"gone" in await ask(delete_topics, 1, b"\0\0\0\1\0\4gone\0\0\x27\x10")
        assert resource.prlimit(broker.process.pid, resource.RLIMIT_NOFILE, usual)[0] == first_free


async def test_a_lone_broker_says_when_its_disk_is_full_and_when_it_has_room(caplog):
    caplog.set_level("INFO", "cordwood.node.disk_monitor")
    async with World() as world:
        await world.create("events")
        world.fs.capacity = world.fs.used_bytes
        for _ in range(3):
            with pytest.raises(StorageError):
                await world.produce("events", (b"k", VALUE))
        await until(lambda: "is full" in caplog.text)
        world.fs.capacity = None
        await until(lambda: "has room again" in caplog.text)
        assert not world.node.disk.is_full and len(caplog.records) == 2
        assert len(world.fs.contents()[DATA / "reserve"]) == RESERVE_BYTES
