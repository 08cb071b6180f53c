from random import Random

import pytest

from cordwood.groups.messages import Commit, MemberIdentity
from cordwood.platform import LocalFileSystem
from cordwood.service.access import ANONYMOUS
from cordwood_client.errors import InvalidRequest, StorageError
from support.disk_contents import du
from support.memory_fs import MemoryFileSystem
from support.waiting import until
from support.world import World

NAME, BUDGET = "cordwood.disk.budget", 16 << 20
VALUE = Random(0).randbytes(100_000)
FOREVER = {"retention.ms": -1}


async def write(world, topic, count, partitions=1, key=None):
    """As a door does it, waiting for room that is on its way."""
    for number in range(count):
        world.clock.advance(1)
        await world.service.writes.await_readiness([(topic, number % partitions)])
        await world.produce(topic, (key and key(number), VALUE), partition=number % partitions)


def watch_peak(world):
    """The most that the disk in memory has held between any two calls."""
    peak = [0]
    world.fs.hooks.append(
        lambda call: call.kind == "sync" and peak.append(max(peak.pop(), world.fs.used_bytes))
    )
    return peak


@pytest.mark.parametrize("mode", ["exact", "kafka"])
async def test_the_oldest_data_of_topics_with_a_limit_makes_room(tmp_path, mode):
    settings = {"log.dirs": tmp_path, NAME: "16MiB", "cordwood.mode": mode}
    async with World(settings, fs=LocalFileSystem()) as world:
        spared = {"forever": FOREVER, "table": {"cleanup.policy": "compact"}}
        for name, config in {**spared, "old": {}}.items():
            await world.create(name, config)
            await write(world, name, 10, key=lambda number: b"%d" % number)
        await world.create("busy", partitions=3)
        for _ in range(40):
            await write(world, "busy", 9, partitions=3)
            assert du(tmp_path) <= BUDGET
        await world.node.apply_shared_limits()
        await world.settle()
        assert 0.65 * BUDGET < du(tmp_path) < 0.85 * BUDGET
        assert abs((await world.node.disk.read()).used_bytes - du(tmp_path)) < BUDGET / 100
        assert [len(await world.read(name)) for name in (*spared, "old")] == [10, 10, 0]
        starts = [world.log("busy", index).start_offset for index in range(3)]
        assert 0 < min(starts) >= max(starts) - 3  # A segment has three.
        assert (await world.service.insight.explain(ANONYMOUS, "old", offset=0))["reason"] == NAME


async def test_when_nothing_may_go_writes_are_refused_and_all_else_goes_on(caplog):
    async with World({NAME: BUDGET}) as world:
        peak = watch_peak(world)
        await world.create("t", FOREVER)
        with pytest.raises(
            StorageError, match=r"cordwood\.disk\.budget \(16,777,216 bytes\) is used up"
        ) as refusal:
            await write(world, "t", 200, key=lambda number: b"%d" % number)
        assert refusal.value.retriable
        for restart in (False, True):
            if restart:
                await world.restart()
                with pytest.raises(StorageError):
                    await write(world, "t", 1)
            await until(lambda: world.node.disk.is_full)
            assert len(await world.read("t")) > 120
            offsets = {("t", 0): Commit(1)}
            await world.service.groups.coordinator(ANONYMOUS, "g", "PLAINTEXT")
            assert not any(
                (await world.service.groups.commit(ANONYMOUS, "g", MemberIdentity(), offsets)).values()
            )
        assert "has used up cordwood.disk.budget" in caplog.text
        await world.alter("t", {"segment.ms": 10**9})
        assert (await world.erase("t", b"7"))["complete"]
        await world.delete_records("t", 50)
        await world.settle()
        await write(world, "t", 10)
        await until(lambda: not world.node.disk.is_full)
        assert peak[0] <= BUDGET


async def test_compaction_has_room_at_the_edge():
    async with World({NAME: BUDGET}) as world:
        peak = watch_peak(world)
        await world.create("t", {"cleanup.policy": "compact"})
        with pytest.raises(StorageError):
            await write(world, "t", 200, key=lambda number: b"%d" % (number % 100))
        await world.clean("t")
        await write(world, "t", 5, key=lambda number: b"new")
        assert (len({each.key for each in await world.read("t")}), peak[0] <= BUDGET) == (101, True)


async def test_a_budget_below_what_is_held_takes_what_the_dry_run_said(tmp_path):
    async with World({"log.dirs": tmp_path}, fs=LocalFileSystem()) as world:
        await world.create("t")
        await write(world, "t", 300)
        report = await world.service.insight.dry_run_broker(ANONYMOUS, None, {NAME: "16MiB"})
        assert du(tmp_path) > 30_000_000
        await world.service.settings.alter_broker(ANONYMOUS, None, {NAME: "16MiB"})
        await world.node.apply_shared_limits()
        assert 0.65 * BUDGET < du(tmp_path) < 0.8 * BUDGET
        assert abs(report["records_lost"] - world.log("t").start_offset) <= 1
        await write(world, "t", 1)


async def test_a_share_of_the_disk_is_read_as_such():
    async with World({NAME: "12.5%"}, fs=MemoryFileSystem(capacity=800 << 20)) as world:
        reading = await world.node.disk.read()
        assert (reading.total_bytes, reading.budget_bytes) == (800 << 20, 100 << 20)
        for text in ("0%", "101%", "5MB", "0", "-2", "lots", ""):
            with pytest.raises(InvalidRequest, match="a size such as 50GiB"):
                await world.service.settings.alter_broker(ANONYMOUS, None, {NAME: text})
        await world.service.settings.alter_broker(ANONYMOUS, None, {NAME: "-1"})
        assert (await world.node.disk.read()).budget_bytes is None
