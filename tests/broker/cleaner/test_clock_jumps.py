"""The wall clock goes a year ahead and comes back. Nothing that the cleaner plans may stay behind."""

import errno

import pytest

from support.clock import START_MS, ManualClock
from support.world import World

MINUTE_MS = 60_000
YEAR_MS = 365 * 86_400_000
TABLE = {"cleanup.policy": "compact", "internal.segment.bytes": 100, "min.cleanable.dirty.ratio": 0.01}
modes = pytest.mark.parametrize("mode", ["exact", "kafka"])


async def overwrite(world, times=3):
    """The client's clock stays right throughout."""
    for _ in range(times):
        await world.produce("table", (b"k", b"v", START_MS))


@modes
async def test_compaction_goes_on_after_a_round_in_the_future(mode):
    async with World({"cordwood.mode": mode}) as world:
        await world.create("table", TABLE)
        await overwrite(world)
        await world.advance(YEAR_MS)
        await overwrite(world)
        await world.settle()
        await world.advance(-YEAR_MS)
        await overwrite(world)
        await world.advance(MINUTE_MS)
        assert [record.offset for record in await world.read("table")] == ([8] if mode == "exact" else [7, 8])


@pytest.mark.parametrize("restart", [False, True])
async def test_a_segment_that_was_begun_in_the_future_is_compacted(restart):
    async with World() as world:
        await world.create("table", {"cleanup.policy": "compact"})
        await world.advance(YEAR_MS)
        await overwrite(world)
        world.clock.advance(-YEAR_MS)
        await (world.restart() if restart else world.settle())
        await world.advance(MINUTE_MS)
        assert len(await world.read("table")) == 1


@modes
async def test_retention_goes_on_in_a_broker_that_started_in_the_future(mode):
    async with World({"cordwood.mode": mode}, clock=ManualClock(START_MS + YEAR_MS)) as world:
        await world.create("table", {"retention.ms": 1000})
        await world.settle()
        await world.advance(-YEAR_MS)
        await overwrite(world)
        await world.advance(6 * MINUTE_MS)
        assert await world.read("table") == []


async def test_a_round_that_failed_in_the_future_is_retried():
    async with World() as world:
        await world.create("table", TABLE)
        await overwrite(world)
        failed = world.fs.fail(lambda call: call.path.suffix == ".cleaned", errno.ENOSPC, times=None)
        await world.advance(YEAR_MS)
        assert failed and len(await world.read("table")) == 3
        world.fs.hooks.clear()
        await world.advance(-YEAR_MS)
        await world.advance(MINUTE_MS)
        assert len(await world.read("table")) == 1


async def test_a_segment_without_timestamps_that_was_begun_in_the_future_rolls():
    async with World() as world:
        await world.create("table", {"segment.ms": MINUTE_MS, "retention.ms": -1})
        for step_ms in (YEAR_MS, -YEAR_MS + 2 * MINUTE_MS):
            await world.advance(step_ms)
            await world.produce("table", (b"k", b"v", -1))
        assert len(world.log("table").view().segments) == 2
