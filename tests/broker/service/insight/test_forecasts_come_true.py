"""Over seeded random logs and settings, what is forecast is what the cleaner then does."""

import contextlib
import random

import pytest

from cordwood.records import Codec
from cordwood.service.access import ANONYMOUS
from cordwood_client.errors import InvalidRequest, PolicyViolation, StorageError
from support.world import World

TOPIC = "t"
SECOND, MINUTE, HOUR, DAY = 1000, 60_000, 3_600_000, 86_400_000
SEEDS = range(120)
FIRST_WITH_ALL_RULES = 50
REFUSALS = (StorageError, PolicyViolation, InvalidRequest)
"""By a hold, by a pause, and of an undo."""
OWN_RULES = {
    "cordwood.retention.clock": [None, "arrival"],
    "cordwood.retention.hold.groups": [None, "g", "g,h"],
    "cordwood.retention.hold.overflow": [None, "drop"],
    "cordwood.retention.consumed.ms": [None, None, 0, 8 * MINUTE],
    "cordwood.retention.topic.bytes": [None, None, None, 1000],
    "cordwood.undo.window.ms": [None, None, 15 * MINUTE],
    "cordwood.removal.paused": ["false"] * 9 + ["true"],
    "cordwood.compaction.strategy": [None, "timestamp"],
}


class Chance(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.has_all_rules = seed >= FIRST_WITH_ALL_RULES


def random_config(rng):
    choices = {
        "cordwood.mode": ["kafka", "exact"],
        "cleanup.policy": ["delete", "compact", "compact,delete"],
        "retention.ms": [-1, 10 * MINUTE, HOUR, HOUR, DAY],
        "retention.bytes": [-1, -1, 400, 1500],
        "internal.segment.bytes": [300, 600, 1 << 20],
        "segment.ms": [5 * MINUTE, 7 * DAY],
        "delete.retention.ms": [0, MINUTE, 2 * HOUR],
        "min.compaction.lag.ms": [0, 0, 5 * MINUTE, 20 * MINUTE],
        "max.compaction.lag.ms": [None, None, 30 * MINUTE],
        "min.cleanable.dirty.ratio": [None, None, 0.01, 0.3, 0.7, 1],
        **(OWN_RULES if rng.has_all_rules else {}),
    }
    return {name: value for name, values in choices.items() if (value := rng.choice(values)) is not None}


@contextlib.asynccontextmanager
async def random_world(seed):
    """The same seed gives the same broker, down to its segments and its checkpoint."""
    rng = Chance(seed)
    broker = {"log.cleaner.io.buffer.load.factor": rng.choice([0.0000008, 0.9, 0.9])}  # The first is 4 keys.
    async with World({**broker, "offsets.topic.num.partitions": 1}) as world:
        await world.create(TOPIC, random_config(rng))
        for _ in range(rng.randint(5, 40)):
            with contextlib.suppress(*(REFUSALS if rng.has_all_rules else ())):
                await random_step(world, rng)
            await world.catch_up()
            await world.node.arrivals.stored()
        yield world, rng


async def random_step(world, rng):
    config, log = world.log(TOPIC).config, world.log(TOPIC)
    weights = {"write": 30, "advance": 10, "alter": 1, "clean": 1, "delete": 1}
    weights |= {"commit": 10, "undo": 1} if rng.has_all_rules else {}
    step = rng.choices(list(weights), weights.values())[0]
    if step == "write":
        keys = [
            b"a",
            b"b",
            b"c",
            b"d",
            b"e",
            b"f",
            *([] if config.compact and config.mode == "kafka" else [None]),
        ]
        skews = [0, 0, 0, 0, 0, -3 * MINUTE, -2 * HOUR, 7 * MINUTE]
        records = [
            (rng.choice(keys), rng.choice([None, b"", b"v", b"v" * 30]), world.now_ms + rng.choice(skews))
            for _ in range(rng.randint(1, 3))
        ]
        await world.produce(TOPIC, *records, codec=rng.choice([Codec.NONE, Codec.NONE, Codec.LZ4]))
    elif step == "advance":
        await world.service.clock.advance(ANONYMOUS, rng.choice([1, 7 * SECOND, 2 * MINUTE, 6 * MINUTE]))
    elif step == "alter":
        await world.alter(TOPIC, random_config(rng))
    elif step == "clean":
        await world.clean(TOPIC)
    elif step == "commit":
        await world.commit(rng.choice("ggh"), TOPIC, max(0, log.high_watermark - rng.choice([0, 0, 1, 4])))
    elif step == "undo":
        await world.undo()
    elif config.delete:
        await world.delete_records(TOPIC, min(log.start_offset + rng.randint(1, 3), log.high_watermark))


async def readable(world):
    return {record.offset for record in await world.read(TOPIC)}


async def advance_to(world, moment_ms):
    await world.service.clock.advance(ANONYMOUS, moment_ms - world.now_ms)


@pytest.mark.parametrize("seed", SEEDS)
async def test_each_record_is_present_just_before_its_time_and_gone_at_it(seed):
    async with random_world(seed) as (world, _):
        insight, present = world.service.insight, await readable(world)
        fates = [
            await insight.explain(ANONYMOUS, TOPIC, offset=each)
            for each in range(world.log(TOPIC).end_offset)
        ]
        assert {each["offset"] for each in fates if each["state"] == "retained"} == present
        assert not any(each["reason"] == "unknown" or each.get("approximate") for each in fates)
        [outlook] = (await insight.explain(ANONYMOUS, TOPIC))["partitions"]
        assert outlook["records"] == len(present)

        goes = {each["offset"]: each["removal_at_ms"] for each in fates if each["offset"] in present}
        passed = {row["next_offset"] - 1: row["removal_at_ms"] for row in outlook["segments"]}
        moments = {at + step for at in (*goes.values(), *passed.values()) if at for step in (-1, 0)}
        for moment in sorted({*moments, world.now_ms + 100 * DAY}):
            await advance_to(world, moment)
            assert await readable(world) == {offset for offset, at in goes.items() if not at or at > moment}
            start = world.log(TOPIC).start_offset
            assert all((start > offset) == bool(at and at <= moment) for offset, at in passed.items())


@pytest.mark.parametrize("seed", SEEDS)
async def test_a_dry_run_equals_the_real_run(seed):
    async with random_world(seed) as (changed, rng), random_world(seed) as (unchanged, _):
        config = {name: str(value) for name, value in random_config(rng).items()}
        before, files = await readable(changed), changed.log(TOPIC).view()
        report = await changed.service.insight.dry_run_topic(ANONYMOUS, TOPIC, config)
        assert changed.log(TOPIC).view() == files

        await changed.service.settings.alter_topic(ANONYMOUS, TOPIC, config)
        for world in (changed, unchanged):
            # A dry run also counts what compaction removes only once a window has ended.
            await world.service.undo.discard(ANONYMOUS, None)
            await advance_to(world, report["at_ms"])
        left, kept = await readable(changed), await readable(unchanged)
        new, old = (each.log(TOPIC).config for each in (changed, unchanged))
        # Other groups are taken to have read long ago, and a cap not to put off a round.
        has_other_groups = new.retention_hold_groups != old.retention_hold_groups
        if (new.retention_consumed_ms and has_other_groups) or (new.compact and new.topic_cap):
            assert report["records_lost"] >= len(kept - left)
            return
        assert (report["records"], report["records_left"]) == (len(before), len(left))
        assert report["records_lost"] == len(kept - left)
        assert report["topics"][0]["partitions"][0]["new_start_offset"] == changed.log(TOPIC).start_offset
        if kept == before and left < before:
            [now], [then] = [
                (await each.service.insight.explain(ANONYMOUS, TOPIC))["partitions"]
                for each in (changed, unchanged)
            ]
            assert report["bytes_lost"] == max(0, then["size_bytes"] - now["size_bytes"])


@pytest.mark.parametrize("seed", SEEDS)
async def test_one_long_jump_equals_many_short_ones(seed):
    async with random_world(seed) as (once, rng), random_world(seed) as (often, _):
        for longest in (MINUTE, 5 * MINUTE, HOUR):
            steps = [rng.randint(1, longest) for _ in range(12)]
            await once.service.clock.advance(ANONYMOUS, sum(steps))
            for step in steps:
                await often.service.clock.advance(ANONYMOUS, step)
            assert await once.read(TOPIC) == await often.read(TOPIC)
