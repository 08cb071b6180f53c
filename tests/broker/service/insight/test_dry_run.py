import pytest

from cordwood.service.access import ANONYMOUS
from cordwood_client.errors import InvalidConfig
from support.memory_fs import READS

MINUTE, HOUR, MIB = 60_000, 3_600_000, 1 << 20


async def test_it_gives_records_bytes_dates_and_unread_loss_and_writes_nothing(world):
    await world.create("t")
    first_ms = world.now_ms
    for _ in range(6):
        await world.write("t", 1)
        await world.jump(HOUR)
    for group, offset in (("slow", 1), ("fast", 5)):
        await world.commit(group, "t", offset)
    calls = []
    world.fs.hooks.append(calls.append)
    report = await world.insight.dry_run_topic(ANONYMOUS, "t", {"retention.ms": str(150 * MINUTE)})
    assert {call.kind for call in calls if "t-0" in str(call.path)} <= READS
    assert world.node.metadata.topic("t").overrides == {}
    assert (report["records_lost"], report["bytes_lost"]) == (4, 4 * world.log("t").size // 6)
    assert (report["first_ms"], report["newest_ms"]) == (first_ms, first_ms + 3 * HOUR)
    assert report["unread_lost"] == {"slow": 3}
    assert report["next_removal_at_ms"] == world.now_ms + 30 * MINUTE + 1
    assert "Group slow would lose 3 unread records." in report["text"]


@pytest.mark.parametrize(("mode", "segment_bytes"), [("kafka", 1 << 30), ("exact", MIB // 10)])
async def test_the_size_limit_is_per_partition(world, mode, segment_bytes):
    await world.create("t", partitions=4)
    report = await world.insight.dry_run_topic(
        ANONYMOUS, "t", {"cordwood.mode": mode, "retention.bytes": str(MIB)}
    )
    assert report["worst_case_disk_bytes"] == 4 * (MIB + segment_bytes)
    assert "times 4 partition replicas" in report["text"]
    assert (await world.insight.dry_run_topic(ANONYMOUS, "t", {}))["worst_case_disk_bytes"] is None


async def test_a_change_of_policy_counts_what_compaction_would_take(world):
    await world.create("t")
    for minute, key in enumerate((b"a", b"b", b"c", b"b", b"c")):
        await world.produce("t", (key, b"v", world.now_ms + minute * MINUTE))
    await world.commit("g", "t", 2)
    report = await world.insight.dry_run_topic(ANONYMOUS, "t", {"cleanup.policy": "compact"})
    assert (report["records_lost"], report["unread_lost"]) == (2, {"g": 1})
    assert (report["first_ms"], report["newest_ms"]) == (world.now_ms + MINUTE, world.now_ms + 2 * MINUTE)
    assert len(await world.read("t")) == 5


async def test_what_would_go_anyway_is_not_blamed_on_the_change(world):
    settings = {"cordwood.mode": "kafka", "retention.ms": "1000"}
    await world.create("t", settings)
    await world.write("t", 3)
    report = await world.insight.dry_run_topic(ANONYMOUS, "t", settings | {"max.message.bytes": "5000"})
    assert (report["records_lost"], report["records_left"]) == (0, 0)
    assert "Due to go even without the change: 3 records." in report["text"]


@pytest.mark.parametrize("node_id", [None, "own"])
async def test_a_broker_setting_reaches_the_topics_that_inherit_it(world, node_id):
    for topic, config in (
        ("inherits", {}),
        ("own", {"retention.ms": -1}),
        ("keyed", {"cleanup.policy": "compact"}),
    ):
        await world.create(topic, config)
        await world.write(topic, 2)
    await world.jump(HOUR)
    report = await world.insight.dry_run_broker(
        ANONYMOUS, node_id and world.node.node_id, {"log.retention.ms": "1000"}
    )
    assert [(each["topic"], each["records_lost"]) for each in report["topics"]] == [("inherits", 2)]
    assert report["records_lost"] == len(await world.read("inherits")) == 2


async def test_a_bad_change_is_refused_as_it_would_be_for_real(world):
    await world.create("t")
    with pytest.raises(InvalidConfig, match=r"retention\.ms"):
        await world.insight.dry_run_topic(ANONYMOUS, "t", {"retention.time": "1"})
