import asyncio

import pytest

from cordwood.peers.calls import COMMITS
from cordwood.service.access import ANONYMOUS
from cordwood_client.errors import CoordinatorLoadInProgress, InvalidConfig, StorageError
from support.waiting import until
from support.world import World

MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000
HOLD, OVERFLOW = "cordwood.retention.hold.groups", "cordwood.retention.hold.overflow"
CONSUMED, CAP = "cordwood.retention.consumed.ms", "cordwood.retention.topic.bytes"
ONE_BATCH_A_SEGMENT = {"internal.segment.bytes": 100}
both_modes = pytest.mark.parametrize("mode", ["exact", "kafka"])


@both_modes
async def test_only_what_the_slowest_group_has_committed_expires(world, mode):
    await world.create(
        "t", {HOLD: "fast,slow", "retention.ms": HOUR, "cordwood.mode": mode} | ONE_BATCH_A_SEGMENT
    )
    await world.write("t", 6)
    await world.commit("fast", "t", 6)
    await world.jump(DAY)
    assert await world.offsets("t") == [0, 1, 2, 3, 4, 5]
    notes = (await world.explain("t"))["notes"]
    assert ["slow" in each["message"] for each in notes if each["code"] == "hold-without-commit"] == [True]

    await world.commit("slow", "t", 4)
    await world.jump(5 * MINUTE)
    assert await world.offsets("t") == [4, 5]
    fate = await world.explain("t", offset=4)
    assert (fate["reason"], fate["removal_at_ms"], fate["setting"]["name"]) == ("held", None, HOLD)
    assert "group slow" in fate["text"]


async def test_a_commit_lets_records_go_without_any_other_event(world):
    await world.create("t", {HOLD: "g", "retention.ms": 0})
    await world.write("t", 3)
    await world.advance(1)
    await world.commit("g", "t", 2)
    await until(lambda: world.log("t").start_offset == 2)


async def test_a_holding_groups_offsets_never_expire(world):
    await world.create("held", {HOLD: "g", "retention.ms": DAY})
    await world.create("free")
    for topic in ("held", "free"):
        await world.write(topic, 3)
        await world.commit("g", topic, 1)
    await world.jump(100 * DAY)
    await world.restart()
    await world.jump(DAY)
    assert (await world.committed("g"), await world.offsets("held")) == ({("held", 0): 1}, [1, 2])


async def test_a_group_that_was_set_back_holds_again_before_the_next_poll(world):
    await world.create("t", {HOLD: "g", "retention.ms": HOUR})
    await world.write("t", 4)
    await world.commit("g", "t", 4)
    await world.catch_up()
    await world.commit("g", "t", 1)
    await world.advance(DAY)
    await world.catch_up()
    assert await world.offsets("t") == [1, 2, 3]


async def test_nothing_goes_while_the_positions_are_unknown(world, monkeypatch):
    await world.create("t", {HOLD: "g", "retention.ms": HOUR})
    await world.write("t", 3)
    await world.commit("g", "t", 3)
    await world.catch_up()
    call = world.node.peers.call

    async def loading(node_id, which, *arguments, **options):
        if which is COMMITS:
            raise CoordinatorLoadInProgress("Loading.")
        return await call(node_id, which, *arguments, **options)

    monkeypatch.setattr(world.node.peers, "call", loading)
    await world.advance(DAY)
    await world.clean("t")
    assert await world.offsets("t") == [0, 1, 2]
    assert (await world.explain("t", offset=0))["reason"] == "hold-unknown"
    monkeypatch.undo()
    await world.catch_up()
    assert await world.offsets("t") == []


@pytest.mark.parametrize("seed", [None, 1])
async def test_a_broker_that_starts_long_after_the_limit_removes_nothing_held(world, seed):
    await world.create("t", {HOLD: "g", "retention.ms": HOUR})
    await world.write("t", 3)
    await world.commit("g", "t", 1)
    world.fs = world.fs.after_kill() if seed is None else world.fs.after_power_cut(seed)
    await world.stop()
    world.clock.advance(30 * DAY)
    await world.start()
    await world.settle()
    assert world.log("t").start_offset <= 1
    await world.jump(1)
    assert await world.offsets("t") == [1, 2]


async def test_an_offset_in_a_former_topic_of_the_name_releases_nothing(world):
    await world.create("t")
    await world.write("t", 2)
    await world.commit("g", "t", 2)
    await world.service.topics.delete(ANONYMOUS, "t")
    await world.create("t", {HOLD: "g", "retention.ms": 1})
    await world.write("t", 2)
    await world.jump(DAY)
    assert await world.offsets("t") == [0, 1]


@both_modes
async def test_an_unread_tombstone_stays(world, mode):
    config = {HOLD: "g", "cleanup.policy": "compact", "delete.retention.ms": 0, "cordwood.mode": mode}
    await world.create("t", config)
    for record in ((b"a", b"1"), (b"a", None), (b"b", b"1"), (b"b", None), (b"c", b"1")):
        await world.produce("t", record)
    await world.commit("g", "t", 2)
    for _ in range(3):
        await world.jump(DAY)
        await world.clean("t")
    assert await world.offsets("t") == [3, 4]
    assert (await world.explain("t", offset=3))["reason"] == "held"
    await world.commit("g", "t", 4)
    await world.clean("t")
    assert await world.offsets("t") == [4]


async def test_a_request_removes_what_is_held(world):
    await world.create("t", {HOLD: "g"})
    await world.write("t", 3)
    await world.delete_records("t", 1)
    await world.erase("t", b"key1")
    assert await world.offsets("t") == [2]


async def fill(world, partitions=1):
    """Returns how many batches of about 1,000 bytes were taken."""
    for number in range(100):
        try:
            await world.produce("t", (None, b"v" * 930), partition=number % partitions)
        except StorageError as error:
            assert error.retriable and "group 'g' has yet to read" in str(error)
            return number
    raise AssertionError("nothing was refused")


@pytest.mark.parametrize(("limit", "partitions"), [("retention.bytes", 1), (CAP, 2)])
async def test_writes_are_refused_at_a_size_limit_until_the_group_reads_on(world, limit, partitions, caplog):
    await world.create("t", {HOLD: "g", limit: 10_500}, partitions)
    await world.commit("g", "t", 0)
    await world.catch_up()
    assert await fill(world, partitions) == 10
    await world.catch_up()
    assert f"are refused: what group 'g' has yet to read has reached {limit}" in caplog.text
    await world.restart()
    await world.catch_up()
    assert await fill(world, partitions) == 0
    assert await world.offsets("t") == list(range(10 // partitions))

    await world.commit("g", "t", 3)
    await world.catch_up()
    assert await fill(world, partitions) == 3
    await world.catch_up()
    assert world.log("t").start_offset == 3


@pytest.mark.parametrize("limit", ["retention.bytes", CAP])
async def test_a_hold_that_gives_way_says_so_and_still_holds_against_time(world, limit, caplog):
    await world.create("t", {HOLD: "g", OVERFLOW: "drop", limit: 5_500, "retention.ms": HOUR})
    await world.commit("g", "t", 1)
    await world.write("t", 8, size=926)
    await world.jump(DAY)
    assert await world.offsets("t") == [3, 4, 5, 6, 7]
    entry = (await world.history("t"))[-1]
    assert (entry["reason"], entry["broke_hold"], entry["unread"]) == (limit, True, {"g": 2})
    assert "The hold on t-0 gave way" in caplog.text


async def test_a_cap_takes_what_was_read_before_anything_older_that_is_held(world):
    await world.create("t", {HOLD: "g", OVERFLOW: "drop"}, partitions=2)
    for partition in (0, 1):
        await world.write("t", 4, partition, size=926)
        await world.advance(1)
    await world.commit("g", "t", 4, partition=1)
    await world.alter("t", {CAP: 5_500})
    await world.catch_up()
    assert [await world.offsets("t", each) for each in (0, 1)] == [[0, 1, 2, 3], [3]]


@pytest.mark.parametrize("overflow", ["refuse", "drop"])
async def test_the_disk_budget_obeys_the_hold(overflow):
    async with World({"cordwood.disk.budget": "16MiB", "offsets.topic.num.partitions": 1}) as world:
        await world.create("t", {HOLD: "g", OVERFLOW: overflow})
        await world.commit("g", "t", 10)

        async def write():
            await world.service.writes.await_readiness([("t", 0)])
            await world.produce("t", (None, bytes(100_000)))

        outcomes = [(await asyncio.gather(write(), return_exceptions=True))[0] for _ in range(200)]
        await world.catch_up()
        refusals, start = list(filter(None, outcomes)), world.log("t").start_offset
        if overflow == "refuse":
            assert (start, {isinstance(each, StorageError) for each in refusals}) == (10, {True})
        else:
            assert start > 10 and not refusals


@both_modes
async def test_a_queue_empties_as_it_is_read(world, mode):
    await world.create("t", {HOLD: "a,b", CONSUMED: HOUR, "cordwood.mode": mode} | ONE_BATCH_A_SEGMENT)
    await world.write("t", 5)
    await world.commit("a", "t", 5)
    await world.jump(DAY)
    await world.commit("b", "t", 2)
    await world.jump(30 * MINUTE)
    await world.commit("b", "t", 4)
    first, second = [await world.explain("t", offset=each) for each in (0, 2)]
    assert first["reason"] == second["reason"] == CONSUMED
    for fate, before, after in ((first, 0, 2), (second, 2, 4)):
        await world.jump(fate["removal_at_ms"] - 1 - world.now_ms)
        assert world.log("t").start_offset == before
        await world.jump(1)
        assert world.log("t").start_offset == after
    assert (await world.history("t"))[-1]["reason"] == CONSUMED


async def test_a_restart_neither_hastens_nor_restarts_the_wait_after_reading(world):
    await world.create("t", {HOLD: "g", CONSUMED: HOUR})
    await world.write("t", 2)
    await world.commit("g", "t", 2)
    await world.jump(HOUR - 1)
    await world.restart()
    await world.catch_up()
    assert await world.offsets("t") == [0, 1]
    await world.jump(1)
    assert await world.offsets("t") == []


async def test_a_dry_run_counts_what_lifting_or_changing_the_hold_loses(world):
    await world.create("t", {HOLD: "slow", "retention.ms": HOUR})
    await world.write("t", 5)
    await world.commit("fast", "t", 3)
    await world.jump(DAY)
    for groups, lost in (("", 5), ("fast", 3), ("fast,slow", 0), ("other", 0)):
        report = await world.insight.dry_run_topic(ANONYMOUS, "t", {HOLD: groups, "retention.ms": str(HOUR)})
        assert report["records_lost"] == lost


async def test_the_brokers_own_topics_take_no_hold(world):
    await world.create("t")
    await world.commit("g", "t", 0)
    with pytest.raises(InvalidConfig, match="broker's own state"):
        await world.alter("__consumer_offsets", {HOLD: "g"})
