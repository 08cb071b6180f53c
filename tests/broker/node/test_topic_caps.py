from random import Random

import pytest

from cordwood.platform import LocalFileSystem
from cordwood.records import encode_batch
from cordwood.service.access import ANONYMOUS
from support.disk_contents import du
from support.world import World

CAP = "cordwood.retention.topic.bytes"


async def write(world, chance, count, weights, max_size=3000):
    """Returns the partition, offset and size of each batch, oldest first."""
    written = []
    for _ in range(count):
        (index,) = chance.choices(range(len(weights)), weights)
        world.clock.advance(1)
        value = chance.randbytes(chance.randrange(max_size))
        offset = await world.produce("t", (None, value), partition=index)
        written.append((index, offset, len(encode_batch([(None, value, None, None)], now_ms=0))))
    return written


def newest_that_fit(written, cap):
    kept = []
    for index, offset, size in reversed(written):
        if (cap := cap - size) < 0 and kept:
            break
        kept.append((index, offset))
    return sorted(kept)


async def held(world):
    await world.node.apply_shared_limits()
    partitions = range(len(world.node.metadata.topic("t").assignment))
    return [(index, each.offset) for index in partitions for each in await world.read("t", index)]


@pytest.mark.parametrize("mode", ["exact", "kafka"])
@pytest.mark.parametrize("seed", range(3))
async def test_exactly_the_oldest_batches_go_as_the_dry_run_said(mode, seed):
    chance = Random(seed)
    async with World({"cordwood.mode": mode}) as world:
        await world.create("t", partitions=4)
        written = await write(world, chance, 300, (1, 1, 0, 30)) + await write(
            world, chance, 300, (30, 1, 0, 0)
        )
        cap = chance.randrange(100_000, 700_000)
        report = await world.service.insight.dry_run_topic(ANONYMOUS, "t", {CAP: str(cap)})
        await world.alter("t", {CAP: cap})
        assert await held(world) == newest_that_fit(written, cap)
        assert report["records_lost"] == 600 - len(await held(world))
        assert report["worst_case_disk_bytes"] == cap + cap // 10

        await world.service.topics.add_partitions(ANONYMOUS, "t", 6)
        written += await write(world, chance, 100, (0, 1, 1, 0, 5, 5))
        assert await held(world) == newest_that_fit(written, cap)
        gone = await world.service.insight.explain(ANONYMOUS, "t", written[0][0], 0)
        assert (gone["reason"], gone["removed_by"]["limit"]) == (CAP, cap)


async def test_the_newest_batch_stays_and_compact_alone_loses_nothing():
    async with World() as world:
        await world.create("t", {CAP: 0, "cleanup.policy": "compact"}, partitions=2)
        written = await write(world, Random(0), 10, (1, 1))
        assert len(await held(world)) == 10
        await world.alter("t", {"cleanup.policy": "delete"})
        assert await held(world) == [written[-1][:2]]


async def test_what_a_partition_loses_to_its_own_limit_costs_the_others_nothing():
    async with World() as world:
        await world.create("t", partitions=2)
        old = await write(world, Random(0), 5, (1, 0))
        await write(world, Random(0), 200, (0, 1))
        await world.alter("t", {CAP: 70_000, "retention.bytes": 50_000})
        await world.node.apply_shared_limits()
        await world.settle()
        assert (await held(world))[:5] == [each[:2] for each in old]


@pytest.mark.parametrize("mode", ["exact", "kafka"])
async def test_it_holds_by_du_within_a_tenth(tmp_path, mode):
    cap, chance = 4_000_000, Random(0)
    async with World({"log.dirs": tmp_path, "cordwood.mode": mode}, fs=LocalFileSystem()) as world:
        await world.create("t", partitions=3)
        await write(world, chance, 150, (1, 2, 6), 100_000)
        await world.alter("t", {CAP: cap})
        for _ in range(8):
            await write(world, chance, 10, (6, 2, 1), 100_000)
            await world.node.apply_shared_limits()
            files = len(list(tmp_path.glob("t-*/*")))
            assert cap - 100_000 < sum(map(du, tmp_path.glob("t-*"))) < cap * 1.1 + 100_000 + 4096 * files
