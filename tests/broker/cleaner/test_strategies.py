"""Compaction by timestamp and by a version header."""

import random

import pytest

from cordwood.records import Codec
from cordwood_client.errors import InvalidConfig
from support.world import World

DAY = 86_400_000
STRATEGY = "cordwood.compaction.strategy"
pytestmark = pytest.mark.parametrize("strategy", ["timestamp", "header"])


async def create(world, strategy, **config):
    config |= {"cleanup.policy": "compact", STRATEGY: strategy, "cordwood.compaction.header": "version"}
    await world.create("t", config)


def record(strategy, key, version, value=b"v"):
    """The other strategy would rank them the other way round."""
    timestamp, header = (version, 1000 - version) if strategy == "timestamp" else (1000 - version, version)
    return key, value, timestamp, [("version", b"%d" % header)]


@pytest.mark.parametrize("mode", ["exact", "kafka"])
async def test_a_stale_update_loses_also_to_a_value_that_an_earlier_round_kept(world, strategy, mode):
    await create(world, strategy, **{"cordwood.mode": mode})
    await world.produce("t", record(strategy, b"a", 5), record(strategy, b"b", 5))
    await world.clean("t")
    await world.restart()
    await world.produce("t", record(strategy, b"b", 5), record(strategy, b"a", 4))
    await world.clean("t")
    assert await world.offsets("t") == [0, 2, 3]  # A tie goes to the offset, and the last record stays.
    assert (await world.explain("t", offset=3))["reason"] == "last-record"
    assert (await world.explain("t", key=b"a"))["partitions"][0]["latest"]["offset"] == 0

    await world.produce("t", record(strategy, b"c", 1))
    reason = (await world.explain("t", offset=3))["reason"]
    assert reason == ("superseded" if mode == "exact" else "active-segment")
    await world.clean("t")
    assert await world.offsets("t") == [0, 2, 4]


async def test_a_tombstone_outlives_every_stale_value_that_it_beats(world, strategy):
    await create(world, strategy)
    await world.produce("t", record(strategy, b"a", 5, None))
    await world.clean("t")
    await world.produce("t", record(strategy, b"a", 4))
    await world.jump(30 * DAY)
    await world.clean("t")
    assert await world.offsets("t") == [0, 1]
    await world.produce("t", record(strategy, b"b", 1))
    await world.jump(DAY)
    assert await world.offsets("t") == [2]


@pytest.mark.parametrize("seed", range(12))
async def test_the_highest_version_is_left_whatever_the_rounds_and_the_size_of_the_map(strategy, seed):
    chance = random.Random(seed)
    async with World({"log.cleaner.io.buffer.load.factor": chance.choice([0.0000016, 0.9])}) as world:
        mode = chance.choice(["exact", "kafka"])
        await create(world, strategy, **{"cordwood.mode": mode, "internal.segment.bytes": 600})
        best = {}
        for _ in range(40):
            pairs = [
                (b"%d" % chance.randrange(15), chance.randrange(20)) for _ in range(chance.randint(1, 4))
            ]
            rows = [record(strategy, *each, chance.choice([b"v", None])) for each in pairs]
            first = await world.produce("t", *rows, codec=chance.choice([Codec.NONE, Codec.LZ4]))
            for offset, (key, version) in enumerate(pairs, first):
                best[key] = max(best.get(key, (0, 0)), (version, offset))
            if chance.random() < 0.2:
                await world.clean("t")
                assert set(await world.offsets("t")) == {offset, *(each[1] for each in best.values())}


async def test_a_dry_run_sees_that_another_strategy_keeps_other_records(world, strategy):
    await world.create("t", {"cleanup.policy": "compact"})
    await world.produce("t", record(strategy, b"a", 5), record(strategy, b"a", 4), record(strategy, b"b", 1))
    config = {"cleanup.policy": "compact", STRATEGY: strategy, "cordwood.compaction.header": "version"}
    report = await world.insight.dry_run_topic(world.principal, "t", config)
    assert (report["records_lost"], report["records_left"]) == (1, 2)


async def test_a_strategy_that_cannot_work_is_refused(world, strategy):
    with pytest.raises(
        InvalidConfig, match="cordwood.compaction.header" if strategy == "header" else "one of"
    ):
        await world.create("t", {STRATEGY: strategy.replace("timestamp", "time")})
