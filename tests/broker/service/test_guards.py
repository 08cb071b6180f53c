import pytest

from cordwood.service.access import ANONYMOUS
from cordwood_client.errors import PolicyViolation, StorageError
from support.world import World

HOUR, DAY = 3_600_000, 86_400_000
PROTECTION, PAUSED = "cordwood.deletion.protection", "cordwood.removal.paused"


@pytest.mark.parametrize("guard", [PROTECTION, PAUSED])
async def test_deletions_are_refused_also_after_a_restart_until_the_guard_is_lifted(world, guard):
    await world.create("t", {guard: "true"})
    await world.write("t", 2)
    await world.restart()
    requests = (lambda: world.delete_records("t", 1), lambda: world.service.topics.delete(ANONYMOUS, "t"))
    for request in requests:
        with pytest.raises(PolicyViolation, match=f"{guard}=false"):
            await request()
    assert await world.offsets("t") == [0, 1]
    await world.alter("t", {guard: "false"})
    for request in requests:
        await request()


@pytest.mark.parametrize(
    "change",
    [
        {"retention.ms": DAY},
        {"retention.ms": None},
        {"retention.bytes": 10**9},
        {"cordwood.retention.topic.bytes": 10**9},
        {"cleanup.policy": "compact"},
        {"cordwood.retention.hold.groups": "a"},
        {"cordwood.retention.hold.overflow": "drop"},
        {"cordwood.retention.consumed.ms": DAY},
        {"cordwood.retention.clock": "arrival"},
        {"retention.ms": DAY, PROTECTION: "false"},
    ],
    ids=str,
)
async def test_protection_refuses_whatever_lets_records_go_sooner(world, change):
    await world.create(
        "t", {PROTECTION: "true", "retention.ms": 30 * DAY, "cordwood.retention.hold.groups": "a,b"}
    )
    with pytest.raises(PolicyViolation, match=next(iter(change))):
        await world.alter("t", change)


async def test_protection_covers_the_defaults_that_the_topic_inherits(world):
    await world.create("t", {PROTECTION: "true"})
    change = {"log.retention.ms": "1"}
    report = await world.insight.dry_run_broker(ANONYMOUS, None, change)
    assert [each["code"] for each in report["notes"]] == ["protected"]
    with pytest.raises(PolicyViolation, match="'t'"):
        await world.service.settings.alter_broker(ANONYMOUS, None, change)


async def test_under_protection_limits_erasure_and_harmless_changes_go_on(world):
    await world.create("t", {PROTECTION: "true", "retention.ms": HOUR})
    await world.alter("t", {"retention.ms": DAY, "cordwood.retention.hold.groups": "", "segment.ms": HOUR})
    await world.write("t", 2)
    await world.erase("t", b"key0")
    assert await world.offsets("t") == [1]
    await world.jump(DAY + 1)
    assert await world.offsets("t") == []


@pytest.mark.parametrize("mode", ["exact", "kafka"])
@pytest.mark.parametrize("scope", ["topic", "broker"])
async def test_a_pause_stops_every_removal_and_its_end_is_rehearsed(world, mode, scope):
    async def pause(value):
        if scope == "topic":
            await world.alter("t", {PAUSED: value})
        else:
            await world.service.settings.alter_broker(ANONYMOUS, None, {PAUSED: value})

    limits = {"retention.ms": HOUR, "retention.bytes": 1, "cordwood.retention.topic.bytes": 1}
    await world.create("t", {**limits, "cleanup.policy": "compact,delete", "cordwood.mode": mode})
    await pause("true")
    for value in (b"1", b"2", None):
        await world.produce("t", (b"k", value))
    await world.jump(30 * DAY)
    await world.crash()
    await world.clean("t")
    with pytest.raises(PolicyViolation, match=PAUSED):
        await world.erase("t", b"k")
    assert await world.offsets("t") == [0, 1, 2]
    assert {(await world.explain("t", offset=each))["reason"] for each in range(3)} == {"paused"}

    overrides = {**world.node.metadata.topic("t").overrides, PAUSED: "false"}
    assert (await world.insight.dry_run_topic(ANONYMOUS, "t", overrides))["records_lost"] == 3
    await pause("false")
    await world.jump(HOUR)
    assert await world.offsets("t") == []


@pytest.mark.parametrize("guard", [PROTECTION, PAUSED])
async def test_the_budget_refuses_writes_rather_than_take_from_a_guarded_topic(guard):
    async with World({"cordwood.disk.budget": "16MiB"}) as world:
        await world.create("t", {guard: "true"})
        with pytest.raises(StorageError):
            for _ in range(200):
                await world.service.writes.await_readiness([("t", 0)])
                await world.produce("t", (None, bytes(100_000)))
        assert world.log("t").start_offset == 0
