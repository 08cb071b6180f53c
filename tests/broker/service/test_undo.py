import asyncio

import pytest

from cordwood.service.access import ANONYMOUS
from cordwood_client.errors import (
    InvalidRequest,
    PolicyViolation,
    TopicAlreadyExists,
    UnknownTopicOrPartition,
)
from support.world import World

SECOND, MINUTE, HOUR, DAY = 1000, 60_000, 3_600_000, 86_400_000
WINDOW = "cordwood.undo.window.ms"
SETTINGS = {WINDOW: HOUR, "offsets.topic.num.partitions": 1}
CONFIG = {"retention.ms": 30 * DAY, "internal.segment.bytes": 200}
MISTAKES = {
    "time": lambda world: world.alter("t", {"retention.ms": 1}),
    "size": lambda world: world.alter("t", {"retention.bytes": 0}),
    "cap": lambda world: world.alter("t", {"cordwood.retention.topic.bytes": 1}),
    "records": lambda world: world.delete_records("t", 5),
    "topic": lambda world: world.service.topics.delete(ANONYMOUS, "t"),
}
every_mistake = pytest.mark.parametrize("mistake", MISTAKES)


@pytest.fixture
async def world():
    async with World(SETTINGS) as running:
        await prepare(running)
        yield running


async def prepare(world, config=CONFIG):
    await world.create("t", config, partitions=2)
    for partition in (0, 1):
        await world.write("t", 6, partition)
    await world.commit("g", "t", 2)
    await world.jump(MINUTE)


async def state(world):
    records = [await world.read("t", each) for each in (0, 1)]
    return records, dict(world.node.metadata.topic("t").overrides), await world.committed("g")


async def listed(world, topic=None):
    return (await world.service.undo.listing(ANONYMOUS, topic))["changes"]


async def make(world, mistake):
    await MISTAKES[mistake](world)
    await world.jump(5 * MINUTE)
    assert "t" not in world.node.metadata.topics or 0 not in await world.offsets("t")


@every_mistake
@pytest.mark.parametrize("mode", ["exact", "kafka"])
@pytest.mark.parametrize("crashes", [False, True])
async def test_all_comes_back_as_it_was(mistake, mode, crashes):
    async with World({**SETTINGS, "cordwood.mode": mode}) as world:
        await prepare(world)
        before, until_ms = await state(world), world.now_ms + HOUR
        await make(world, mistake)
        if mistake != "topic":
            await world.clean("t")
        if crashes:
            await world.crash(1)
        assert [each["until_ms"] for each in await listed(world, "t")] == [until_ms]
        await world.jump(until_ms - 1 - world.now_ms)
        await world.undo("t")
        assert await state(world) == before
        if crashes:
            await world.crash(2)
        await world.jump(DAY)
        assert (await state(world), await listed(world)) == (before, [])
        assert await world.produce("t", (b"k", b"v")) == 6
        kinds = [each["kind"] for each in await world.history("t")]
        assert (kinds[-1], "removal" in kinds) == ("undo", False)


@every_mistake
@pytest.mark.parametrize("how", ["time", "discard"])
async def test_once_the_window_has_ended_the_bytes_are_off_the_disk(world, mistake, how):
    await make(world, mistake)
    assert b"key0" in world.on_disk()
    if mistake == "records":
        await world.delete_records("t", 1, partition=1)
    await (world.jump(HOUR) if how == "time" else world.service.undo.discard(ANONYMOUS, None))
    await world.jump(10 * SECOND)
    assert b"key0" not in world.on_disk()
    with pytest.raises(InvalidRequest, match="No change can be undone"):
        await world.undo()


@every_mistake
async def test_a_power_cut_anywhere_in_an_undo_leaves_it_done_or_still_possible(world, mistake):
    before = await state(world)
    await make(world, mistake)
    disks = []
    world.fs.hooks.append(lambda _: disks.append(world.fs.after_power_cut(len(disks))))
    await world.undo()
    await world.settle()
    world.fs.hooks.clear()
    assert disks
    for disk in disks:
        async with World(SETTINGS, fs=disk, clock=world.clock) as after:
            if await listed(after):
                await after.undo()
            await after.jump(MINUTE)
            assert await state(after) == before


async def test_changes_are_taken_back_latest_first(world):
    states = []
    for mistake in (lambda world: world.delete_records("t", 2), MISTAKES["time"], MISTAKES["topic"]):
        states.append(await state(world))
        await mistake(world)
        await world.jump(MINUTE)
    changes = await listed(world)
    assert [each["kind"] for each in changes] == ["topic-deleted", "config", "delete-records"]
    with pytest.raises(InvalidRequest, match="no longer the latest"):
        await world.service.undo.take_back(ANONYMOUS, None, changes[-1]["id"])
    for expected in reversed(states):
        await world.undo()
        assert await state(world) == expected


async def test_one_commands_requests_for_several_partitions_are_one_change(world):
    before = await state(world)
    await asyncio.gather(*(world.delete_records("t", 3, each) for each in (0, 1)))
    [change] = await listed(world)
    assert (change["partitions"], change["offsets"]) == (2, 6)
    await world.undo()
    assert await state(world) == before


async def test_what_was_written_meanwhile_comes_back_too_and_the_old_limit_then_applies(world):
    await world.alter("t", {"retention.ms": 30 * MINUTE})
    await world.jump(MINUTE)
    await make(world, "time")
    await world.write("t", 2)
    await world.jump(25 * MINUTE)
    await world.undo()
    await world.jump(1)
    assert await world.offsets("t") == [6, 7]


async def test_a_change_of_broker_settings_is_taken_back_for_every_topic(world):
    await world.create("plain")
    await world.write("plain", 2)
    await world.service.settings.alter_broker(ANONYMOUS, None, {"log.retention.ms": "1"})
    await world.jump(MINUTE)
    assert (await world.offsets("plain"), await listed(world, "t")) == ([], [])
    with pytest.raises(InvalidRequest, match="name no topic"):
        await world.undo("plain")
    await world.undo()
    await world.jump(DAY)
    assert await world.offsets("plain") == [0, 1]


async def test_compaction_waits_while_turning_it_on_can_be_undone(world):
    await world.write("t", 1)
    await world.produce("t", (b"key0", b"newer"))
    await world.alter("t", {"cleanup.policy": "compact"})
    await world.clean("t")
    goes_ms = (await world.explain("t", partition=0, offset=0))["removal_at_ms"]
    assert goes_ms == world.now_ms + HOUR
    await world.jump(HOUR - 1)
    assert 0 in await world.offsets("t")
    await world.jump(1)
    assert 0 not in await world.offsets("t")


async def test_an_undo_that_would_itself_lose_records_is_refused(world):
    await world.jump(30 * DAY - 10 * MINUTE)
    await world.alter("t", {"retention.ms": -1})
    await world.jump(20 * MINUTE)
    with pytest.raises(PolicyViolation, match="would remove 12 record"):
        await world.undo()


@pytest.mark.parametrize("raised_to", [MINUTE, 30 * DAY, -1])
async def test_a_limit_that_was_raised_again_in_a_hurry_is_undone_with_the_mistake(world, raised_to):
    await make(world, "time")
    await world.alter("t", {"retention.ms": raised_to})
    await world.write("t", 2)
    await world.jump(SECOND)
    assert len((await world.undo())["undone"]) == 2
    await world.jump(DAY)
    assert (await world.offsets("t"), await listed(world)) == (list(range(8)), [])
    assert world.log("t").config.retention_ms == 30 * DAY


async def test_a_name_that_was_taken_meanwhile_is_freed_by_the_advice(world):
    before = await state(world)
    await make(world, "topic")
    await world.create("t")
    await world.write("t", 1)
    assert await world.committed("g") == {}
    with pytest.raises(TopicAlreadyExists, match=f"{WINDOW}=0 on the new topic"):
        await world.undo("t")
    await world.alter("t", {WINDOW: 0})
    await world.service.topics.delete(ANONYMOUS, "t")
    await world.undo("t")
    assert await state(world) == before


async def test_no_client_sees_a_deleted_topic(world):
    await make(world, "topic")
    [hidden] = world.node.metadata.deleted_topics
    assert [each.topic.name for each in world.service.topics.all(ANONYMOUS)] == ["__consumer_offsets"]
    with pytest.raises(UnknownTopicOrPartition):
        await world.fetch(hidden, 0)


@every_mistake
async def test_an_erasure_reaches_what_is_kept_and_is_not_undone(world, mistake):
    await make(world, mistake)
    assert (await world.erase("t", b"key1"))["complete"]
    assert b"key1" not in world.on_disk()
    await world.undo()
    assert await world.offsets("t") == [0, 2, 3, 4, 5]


async def test_a_retried_batch_is_still_known_after_its_topic_came_back(world):
    producer = {"producer_id": 7, "producer_epoch": 0, "base_sequence": 0}
    offset = await world.produce("t", (b"k", b"once"), **producer)
    await make(world, "topic")
    await world.undo()
    assert await world.produce("t", (b"k", b"once"), **producer) == offset


@pytest.mark.parametrize("mistake", ["records", "topic"])
async def test_what_is_kept_goes_first_when_the_budget_is_short(mistake, caplog):
    async with World({**SETTINGS, "cordwood.disk.budget": "16MiB"}) as world:
        for topic in ("t", "live"):
            await world.create(topic)
        await world.write("t", 5, size=1_000_000)
        await MISTAKES[mistake](world)
        for _ in range(90):
            await world.service.writes.await_readiness([("live", 0)])
            await world.write("live", 1, size=100_000)
        await world.catch_up()
        assert (await listed(world), world.log("live").start_offset) == ([], 0)
        assert "can no longer be undone" in caplog.text


async def test_explain_and_a_dry_run_say_until_when(world):
    until_ms = world.now_ms + HOUR
    report = await world.insight.dry_run_topic(ANONYMOUS, "t", {"retention.ms": "1"})
    assert report["off_disk_at_ms"] == until_ms + 10 * SECOND
    await make(world, "time")
    fate = await world.explain("t", partition=0, offset=0)
    assert (fate["state"], fate["on_disk"], fate["off_disk_at_ms"]) == ("removed", True, until_ms)
    assert "`cordwood undo` can bring it back" in fate["text"]


async def test_without_a_window_nothing_is_kept():
    async with World({"offsets.topic.num.partitions": 1}) as world:
        await prepare(world)
        await make(world, "time")
        assert b"key0" not in world.on_disk()
        with pytest.raises(InvalidRequest, match=WINDOW):
            await world.undo("t")
