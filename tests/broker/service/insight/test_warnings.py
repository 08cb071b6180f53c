"""A group is warned before it loses records, by the limit that will strike."""

import pytest

from cordwood.service.access import ANONYMOUS
from support.world import World

SECOND, MINUTE, DAY = 1000, 60_000, 86_400_000
CAP, BUDGET = "cordwood.retention.topic.bytes", "cordwood.disk.budget"


async def reading(world):
    """What the metrics are made from, for the only group."""
    found = [group for each in await world.service.monitor.replicas(ANONYMOUS) for group in each.groups]
    return found[0] if found else None


async def write_steadily(world, count, size):
    """A batch of `size` bytes a second."""
    for _ in range(count):
        await world.service.writes.await_readiness([("t", 0)])
        await world.produce("t", (None, bytes(size - 72)))
        await world.advance(SECOND)
        await world.catch_up()


async def seconds_until_loss(world, size):
    for seconds in range(400):
        if world.log("t").start_offset:
            return seconds
        await write_steadily(world, 1, size)
    raise AssertionError("nothing was lost")


@pytest.mark.parametrize("limit", ["retention.bytes", CAP])
async def test_a_nearly_full_size_limit_is_named_with_its_headroom_and_its_time(world, limit):
    await world.create("t", {limit: 1_000_000, "retention.ms": 7 * DAY})
    await world.commit("g", "t", 0)
    await write_steadily(world, 95, 10_000)
    report, group = await world.explain("t", group="g"), await reading(world)
    [position] = report["partitions"]
    assert (position["loss_by"], report["loss_at_ms"] - world.now_ms) == (limit, 5 * SECOND)
    assert position["headroom"][limit]["bytes"] == group.headroom_bytes[limit] == 50_000
    assert f"{limit}=2000000" in report["text"] and "retention.ms=" not in position["command"]
    assert min(group.ms_until_loss, key=group.ms_until_loss.get) == limit
    assert await seconds_until_loss(world, 10_000) == 6


async def test_without_recent_writes_the_headroom_stays_and_the_time_limit_is_the_next(world):
    await world.create("t", {"retention.bytes": 100_000})
    await world.commit("g", "t", 0)
    await write_steadily(world, 9, 10_000)
    await world.jump(10 * MINUTE)
    group = await reading(world)
    assert (list(group.ms_until_loss), group.headroom_bytes) == (
        ["retention.ms"],
        {"retention.bytes": 10_000},
    )


async def test_in_kafka_mode_the_headroom_reaches_to_where_a_whole_segment_can_go(world):
    await world.create(
        "t", {"retention.bytes": 100_000, "internal.segment.bytes": 50_000, "cordwood.mode": "kafka"}
    )
    await world.commit("g", "t", 0)
    await write_steadily(world, 3, 10_000)
    assert (await reading(world)).headroom_bytes == {"retention.bytes": 120_000}
    for count, start in ((11, 0), (1, 5)):
        await write_steadily(world, count, 10_000)
        await world.jump(5 * MINUTE)
        assert world.log("t").start_offset == start


async def test_the_disk_budget_is_foreseen_too():
    async with World({BUDGET: "16MiB", "offsets.topic.num.partitions": 1}) as world:
        await world.create("t")
        await world.commit("g", "t", 0)
        await write_steadily(world, 60, 100_000)
        [position] = (await world.explain("t", group="g"))["partitions"]
        assert position["loss_by"] == BUDGET
        foreseen = (position["loss_at_ms"] - world.now_ms) / SECOND
        assert await seconds_until_loss(world, 100_000) == pytest.approx(foreseen, rel=0.1)


async def test_a_held_record_is_at_no_risk(world):
    await world.create("t", {"retention.bytes": 100_000, "cordwood.retention.hold.groups": "g"})
    await world.commit("g", "t", 0)
    await write_steadily(world, 9, 10_000)
    group = await reading(world)
    assert (group.lag, group.ms_until_loss, group.headroom_bytes) == (9, {}, {})


@pytest.fixture
async def stalled(world):
    await world.create("t", {"retention.ms": 30 * DAY})
    await world.write("t", 5)
    await world.commit("g", "t", 2)
    await world.jump(8 * DAY)
    await world.crash(1)
    await world.jump(DAY)
    assert await world.committed("g") == {}
    return world


async def test_a_group_whose_offsets_expired_is_warned_of_and_named_in_the_history(stalled):
    world = stalled
    group = await reading(world)
    assert (group.lag, group.ms_until_loss) == (3, {"retention.ms": 21 * DAY + 1})
    report = await world.explain("t", group="g")
    assert report["partitions"][0]["offsets_expired"] and "expired" in report["text"]
    await world.write("t", 1)
    await world.jump(21 * DAY + 1)
    assert (await world.history("t"))[-1]["unread"] == {"g": 3}
    await world.jump(DAY)
    assert (await reading(world), await world.offsets("t")) == (None, [5])


@pytest.mark.parametrize("ending", ["group deleted", "topic deleted", "new commit"])
async def test_the_remembered_position_ends(stalled, ending):
    world = stalled
    if ending == "group deleted":
        await world.service.groups.delete(ANONYMOUS, "g")
    elif ending == "topic deleted":
        await world.service.topics.delete(ANONYMOUS, "t")
        await world.create("t")
    else:
        await world.commit("g", "t", 5)
    await world.restart()
    await world.jump(8 * DAY)
    assert await reading(world) is None
