import asyncio
import json

import pytest

from cordwood.metadata import history
from cordwood.metadata.history import CHANGE_SLOTS
from cordwood.peers.calls import GROUP_POSITIONS
from cordwood.service.access import ANONYMOUS
from cordwood_client.errors import UnknownTopicOrPartition
from support.world import World

MINUTE, HOUR = 60_000, 3_600_000


async def entries(world, *fields, topic=None):
    report = await world.insight.history(world.principal, topic, limit=1000)
    return [tuple(each[name] for name in fields) for each in report["entries"]]


async def test_removals_for_one_reason_merge_and_name_who_had_not_read_them(world):
    await world.create("t", {"retention.ms": HOUR})
    began_ms, heard = world.now_ms, []
    world.node.recorder.listeners.append(heard.append)
    for _ in range(5):
        await world.write("t", 2)
        await world.jump(MINUTE)
    for group, offset in (("slow", 3), ("done", 10)):
        await world.commit(group, "t", offset)
    for _ in range(40):
        await world.jump(2 * MINUTE)
    assert await entries(
        world, "start_offset", "end_offset", "records", "reason", "unread", "since_ms", "at_ms"
    ) == [(0, 10, 10, "retention.ms", {"slow": 7}, began_ms + HOUR + 1, began_ms + HOUR + 4 * MINUTE + 1)]
    assert len(heard) > 1
    assert sum(each.unread.get("slow", 0) for each in heard) == 7


async def test_a_removal_is_not_dated_before_the_change_that_caused_it(world):
    await world.create("t")
    await world.write("t", 1)
    await world.jump(HOUR)
    world.principal = ANONYMOUS._replace(client_id="ops", host="10.0.0.7")
    await world.alter("t", {"retention.ms": 1000})
    await world.settle()
    assert await entries(world, "kind", "since_ms", "client", "changes") == [
        ("config", world.now_ms, "ops at 10.0.0.7", {"retention.ms": [None, "1000"]}),
        ("removal", world.now_ms, None, {}),
    ]


async def test_requests_compaction_and_deletion_are_recorded_without_keys_or_values(world):
    await world.create("t", {"cleanup.policy": "compact,delete"})
    for _ in range(5):
        await world.produce("t", (b"secret-key", b"secret-value"))
    await world.commit("g", "t", 1)
    world.principal = ANONYMOUS._replace(client_id="ops")
    await world.delete_records("t", 2)
    await world.clean("t")
    assert await entries(world, "reason", "records", "client", "unread") == [
        ("delete-records", 2, "ops", {"g": 1}),
        ("compaction", 2, None, {}),
    ]
    await world.service.settings.alter_broker(world.principal, None, {"acme.plugin.token": "secret-token"})
    assert "secret" not in json.dumps(await world.insight.history(world.principal))

    await world.service.topics.delete(world.principal, "t")
    assert (await entries(world, "kind", "records", "client", "unread", topic="t"))[-1] == (
        "topic-deleted",
        1,
        "ops",
        {"g": 1},
    )
    await world.restart()
    await world.create("t")
    kept = await world.service.insight.history(world.principal, "t")
    kinds = [each["kind"] for each in kept["entries"] if each["topic"]]
    assert kinds == ["removal", "compaction", "topic-deleted"]
    with pytest.raises(UnknownTopicOrPartition):
        await world.insight.history(world.principal, "never-was")


async def test_a_busy_partition_keeps_an_entry_for_every_offset_in_bounded_space(world):
    await world.create("t", {"retention.ms": MINUTE, "retention.bytes": 100}, partitions=2)
    await world.write("t", 1, partition=1)
    await world.write("t", 1)
    await world.delete_records("t", 1)
    for _ in range(40):
        await world.write("t", 2)  # The first goes by size, and the second by time.
        await world.jump(2 * MINUTE)
    busy = [
        each[1:]
        for each in await entries(world, "partition", "start_offset", "end_offset", "records", "reason")
        if each[0] == 0
    ]
    assert len(busy) == history.REMOVAL_SLOTS
    assert [offset for start, end, *_ in busy for offset in range(start, end)] == list(range(81))
    assert sum(each[2] for each in busy) == 81
    reasons = [
        (await world.insight.explain(world.principal, "t", 0, offset))["reason"] for offset in (0, 1, 79, 80)
    ]
    assert reasons == ["delete-records", "retention", "retention.bytes", "retention.ms"]
    assert (await world.insight.explain(world.principal, "t", 1, 0))["reason"] == "retention.ms"


async def test_only_the_latest_changes_are_kept(world):
    await world.create("t")
    total = history.CHANGE_SLOTS + 5
    for number in range(1, total + 1):
        await world.alter("t", {"max.message.bytes": number})
    await world.alter("t", {"max.message.bytes": total})  # No change, so no entry.
    assert [int(each["max.message.bytes"][1]) for (each,) in await entries(world, "changes")] == list(
        range(6, total + 1)
    )
    latest = await world.insight.history(world.principal, limit=2)
    assert (len(latest["entries"]), latest["omitted"]) == (2, history.CHANGE_SLOTS - 2)


async def test_after_a_power_cut_at_any_step_the_history_matches_the_log(world):
    await world.create("t")
    await world.write("t", 3)
    await world.jump(HOUR)
    disks = []
    world.fs.hooks.append(lambda call: disks.append(world.fs.after_power_cut(len(disks))))
    await world.alter("t", {"retention.ms": 1000})
    await world.settle()
    world.fs.hooks.clear()
    outcomes = set()
    for disk in disks:
        async with type(world)(world.settings, fs=disk, clock=world.clock) as survivor:
            await survivor.settle()
            altered = bool(survivor.node.metadata.topic("t").overrides)
            assert survivor.log("t").start_offset == 3 * altered
            assert await entries(survivor, "kind", "records") == [("config", None), ("removal", 3)] * altered
            outcomes.add(altered)
    assert outcomes == {False, True}


async def test_groups_that_do_not_answer_do_not_hold_up_retention(world):
    await world.create("t", {"retention.ms": MINUTE})
    await world.write("t", 1)
    await world.commit("g", "t", 0)
    world.node.peers.serve(GROUP_POSITIONS, lambda _: asyncio.Event().wait())
    await world.jump(HOUR)
    assert await entries(world, "records", "unread") == [(1, {})]


async def test_a_coordinator_that_fails_to_answer_leaves_the_last_known_positions(world):
    async def no_answer(_):
        return [None]

    await world.create("t")
    await world.write("t", 3)
    await world.commit("g", "t", 0)
    await world.delete_records("t", 1)
    world.node.peers.serve(GROUP_POSITIONS, no_answer)
    await world.delete_records("t", 3)
    assert sum(unread["g"] for (unread,) in await entries(world, "unread")) == 3


@pytest.mark.parametrize("mode", ["kafka", "exact"])
@pytest.mark.parametrize("shortened", ["on the topic", "by the policy", "for all brokers", "at a restart"])
async def test_only_what_was_past_the_limit_of_its_time_expired_on_arrival(world, caplog, mode, shortened):
    lenient = {"cleanup.policy": "compact", "retention.ms": HOUR} if shortened == "by the policy" else {}
    await world.create("t", {"cordwood.mode": mode, **lenient})
    await world.produce("t", (b"k", b"v", world.now_ms - 5 * HOUR))
    if shortened == "for all brokers":
        await world.service.settings.alter_broker(world.principal, None, {"log.retention.ms": str(HOUR)})
    elif shortened == "at a restart":
        world.settings["log.retention.ms"] = HOUR
        await world.restart()
    else:
        await world.alter("t", {"cleanup.policy": "delete", "retention.ms": HOUR})
    await world.jump(10 * MINUTE)
    assert world.log("t").start_offset == 1
    assert "arriv" not in (await world.insight.history(world.principal, "t"))["text"] + caplog.text

    await world.produce("t", (b"k", b"v", world.now_ms - 5 * HOUR))
    await world.jump(10 * MINUTE)
    assert (await entries(world, "start_offset", "on_arrival"))[-2:] == [(0, None), (1, "backdated")]


async def test_a_deleted_topic_outlasts_any_number_of_changes_but_not_of_deleted_partitions():
    async with World({"cordwood.max.partitions": 3}) as world:

        async def kinds(topic):
            report = await world.service.insight.history(world.principal, topic)
            return [each["kind"] for each in report["entries"]]

        await world.create("busy")
        for name in ("first", "second"):
            await world.create(name, partitions=2)
            await world.produce(name, (b"k", b"v"))
            await world.delete_records(name, 1)
            await world.service.topics.delete(world.principal, name)
            for number in range(CHANGE_SLOTS + 1):
                await world.alter("busy", {"retention.ms": 10**9 + number})
            assert await kinds(name) == ["removal", "topic-deleted"]
        assert await kinds("first") == ["topic-deleted"]
        assert sum(key.startswith("history/") for key in world.node.metadata.store.entries) == 1


async def test_the_audit_log_gets_every_entry_as_json_once_it_is_on(caplog):
    caplog.set_level("INFO", "cordwood.audit")
    async with World() as world:
        await world.create("t", {"cleanup.policy": "compact,delete"})
        await world.alter("t", {"retention.ms": HOUR})
        assert not [each for each in caplog.records if each.name == "cordwood.audit"]
        await world.service.settings.alter_broker(world.principal, None, {"cordwood.audit.log": "true"})
        for key in (b"a", b"b", b"b", b"secret", b"c"):
            await world.produce("t", (key, b"v"))
        await world.delete_records("t", 1)
        await world.clean("t")
        await world.erase("t", b"secret")
        await world.advance(2 * HOUR)
        await world.service.topics.delete(world.principal, "t")
    lines = [each.getMessage() for each in caplog.records if each.name == "cordwood.audit"]
    assert [(each["kind"], each.get("reason"), each.get("records")) for each in map(json.loads, lines)] == [
        ("config", None, None),
        ("removal", "delete-records", 1),
        ("compaction", "compaction", 1),
        ("erasure", "erase", None),
        ("erasure", "erase", 1),
        ("removal", "retention.ms", 2),
        ("topic-deleted", None, 0),
    ]
    assert "secret" not in caplog.text
