import pytest

from cordwood.service.access import ANONYMOUS
from support.waiting import until

MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000
CLOCK = "cordwood.retention.clock"
WEEK_FROM_ARRIVAL = {CLOCK: "arrival", "retention.ms": 7 * DAY}


async def backfill(world, *keys, age=365 * DAY):
    for key in keys:
        await world.produce("t", (key, b"v", world.now_ms - age))


@pytest.mark.parametrize("mode", ["exact", "kafka"])
@pytest.mark.parametrize("age", [365 * DAY, -HOUR])
async def test_records_keep_their_timestamps_and_age_from_their_arrival(world, mode, age):
    await world.create("t", {**WEEK_FROM_ARRIVAL, "cordwood.mode": mode})
    stamped_ms = world.now_ms - age
    await backfill(world, b"a", age=age)
    await world.jump(7 * DAY)
    assert [each.timestamp for each in await world.read("t")] == [stamped_ms]
    assert not (await world.explain("t", offset=0))["notes"]
    await world.jump(1 if mode == "exact" else 5 * MINUTE)
    assert await world.read("t") == []
    assert not (await world.history("t"))[-1]["on_arrival"]


@pytest.mark.parametrize("upheaval", ["restart", "kill", "power cut", "compaction"])
async def test_the_time_of_arrival_survives(world, upheaval):
    await world.create("t", {**WEEK_FROM_ARRIVAL, "cleanup.policy": "compact,delete"})
    began_ms = world.now_ms
    for keys in ((b"a", b"x"), (b"b", b"x"), (b"c",)):
        await backfill(world, *keys)
        await world.jump(DAY)
    if upheaval == "compaction":
        await world.clean("t")
    await (
        world.restart()
        if upheaval in ("restart", "compaction")
        else world.crash({"kill": None}.get(upheaval, 1))
    )
    for days, left in ((7, [2, 3, 4]), (8, [4]), (9, [])):
        first = (await world.offsets("t"))[0]
        assert (await world.explain("t", offset=first))["removal_at_ms"] == began_ms + days * DAY + 1
        await world.jump(began_ms + days * DAY - world.now_ms)
        assert first in await world.offsets("t")
        await world.jump(1)
        assert await world.offsets("t") == left


async def test_a_time_that_a_crash_kept_from_being_stored_is_never_early(world):
    await world.create("t", WEEK_FROM_ARRIVAL)
    await backfill(world, b"a")
    await until(lambda: world.log("t").arrivals)
    await world.advance(HOUR)
    await backfill(world, b"b")
    await world.crash()
    await world.jump(7 * DAY)
    assert await world.offsets("t") == [1]
    await world.jump(MINUTE)
    assert await world.offsets("t") == []


async def test_with_many_arrivals_none_is_early_or_more_than_two_percent_late(world):
    await world.create("t", {CLOCK: "arrival", "retention.ms": 500 * MINUTE})
    for written in range(1, 701):
        await backfill(world, None)
        await world.jump(MINUTE)
        assert min(written, 500) <= written - world.log("t").start_offset <= 510
    assert len(world.log("t").arrivals) <= 200


async def test_the_warning_names_the_setting_and_turning_it_on_loses_nothing(world, caplog):
    await world.create("t", {"retention.ms": 7 * DAY})
    await backfill(world, b"lost")
    await world.jump(1)
    assert f"set {CLOCK}=arrival" in caplog.text
    [note] = (await world.explain("t"))["notes"]
    assert f"{CLOCK}=arrival" in note["command"]

    await backfill(world, b"kept", age=6 * DAY)
    await world.alter("t", {CLOCK: "arrival"})
    await world.jump(6 * DAY)
    assert (await world.offsets("t"), (await world.explain("t"))["notes"]) == ([1], [])
    back = await world.insight.dry_run_topic(ANONYMOUS, "t", {"retention.ms": str(7 * DAY)})
    assert back["records_lost"] == 1


async def test_a_cap_takes_what_arrived_first(world):
    await world.create("t", {CLOCK: "arrival"}, partitions=2)
    for partition, age in ((0, 0), (1, DAY)):
        await world.produce("t", (None, bytes(1000), world.now_ms - age), partition=partition)
        await world.jump(MINUTE)
    await world.alter("t", {"cordwood.retention.topic.bytes": 1500})
    await world.catch_up()
    assert [await world.offsets("t", each) for each in (0, 1)] == [[], [0]]
