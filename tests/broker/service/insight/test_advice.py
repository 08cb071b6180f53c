"""Advice is judged by running the command that it gives."""

import asyncio
import shlex
import threading

import pytest

from cordwood import forecast
from cordwood.service.access import ANONYMOUS
from cordwood_client.errors import CoordinatorNotAvailable
from cordwood_client.tools.configs import parse_add_config
from support.waiting import PATIENCE_SECONDS

HOUR, DAY = 3_600_000, 86_400_000
KAFKA = {"cordwood.mode": "kafka"}


async def follow(world, command):
    words = shlex.split(command)
    await world.alter("t", dict(parse_add_config(words[words.index("--add-config") + 1])))


async def test_saving_keyless_records_does_not_expose_the_rest_to_a_limit(world):
    await world.create("t", {**KAFKA, "retention.ms": -1, "segment.ms": HOUR})
    await world.produce("t", (b"k", b"v"), (None, b"v"))
    await world.jump(30 * DAY)
    await world.produce("t", (b"other", b"v"))
    await world.alter("t", {"cleanup.policy": "compact", "retention.ms": None, "retention.bytes": 1})
    fate = await world.insight.explain(ANONYMOUS, "t", offset=1)
    assert "To keep it longer" in fate["text"]
    notes = {each["code"]: each for each in (await world.insight.explain(ANONYMOUS, "t"))["notes"]}
    assert notes["no-key"]["command"] == fate["command"]
    await follow(world, fate["command"])
    await world.jump(100 * DAY)
    assert len(await world.read("t")) == 3


async def test_a_longer_lag_keeps_an_old_record(world):
    await world.create("t", {**KAFKA, "segment.ms": HOUR})
    await world.produce("t", (b"k", b"1"), (b"k", b"2"))
    await world.jump(3 * DAY)
    await world.produce("t", (b"other", b"v"))
    await world.alter("t", {"cleanup.policy": "compact"})
    await follow(world, (await world.insight.explain(ANONYMOUS, "t", offset=0))["command"])
    await world.jump(DAY - 1)
    assert len(await world.read("t")) == 3


@pytest.mark.parametrize("limit", [{"max.compaction.lag.ms": HOUR}, {"retention.bytes": 1000}])
async def test_no_lag_is_advised_that_would_be_refused_or_push_other_records_out(world, limit):
    await world.create("t", {"cleanup.policy": "compact,delete", "min.compaction.lag.ms": 1000, **limit})
    await world.produce("t", (b"k", b"1"), (b"k", b"2"))
    fate = await world.insight.explain(ANONYMOUS, "t", offset=0)
    assert (fate["reason"], fate["command"]) == ("superseded", None)


@pytest.mark.parametrize("group", [None, "g"])
async def test_one_command_saves_every_partition(world, group):
    await world.create("t", {**KAFKA, "retention.ms": HOUR}, partitions=3)
    for partition in range(3):
        await world.commit("g", "t", 0, partition)
    for partition, age_ms in enumerate((0, 30 * DAY, 0)):
        await world.produce("t", (None, b"v", world.now_ms - age_ms), partition=partition)
    await world.settle()
    text = (await world.insight.explain(ANONYMOUS, "t", group=group))["text"]
    [command] = (line for line in text.splitlines() if line.startswith("  $ "))
    await follow(world, command)
    await world.jump(DAY)
    assert [len(await world.read("t", partition)) for partition in range(3)] == [1, 1, 1]


async def test_a_dry_run_says_what_goes_later_and_gives_no_command_for_settings_not_in_force(world):
    await world.create("t", KAFKA)
    await world.produce("t", (None, b"v"), (b"k", b"1"), (b"k", b"2"))
    report = await world.insight.dry_run_topic(
        ANONYMOUS, "t", {**KAFKA, "cleanup.policy": "compact", "retention.ms": "1"}
    )
    assert report["records_lost"] == 0
    assert {each["code"]: each["command"] for each in report["notes"]} == dict.fromkeys(
        ("limit-without-delete", "no-key", "compaction-pending")
    )


async def test_groups_whose_coordinator_is_silent_are_said_to_be_unknown(world):
    await world.create("t")
    await world.write("t", 1)
    await world.commit("g", "t", 0)
    assert (await world.insight.dry_run_topic(ANONYMOUS, "t", {}))["notes"] == []
    world.service.stop_waiting()
    for report in (
        await world.insight.dry_run_topic(ANONYMOUS, "t", {}),
        await world.insight.explain(ANONYMOUS, "t"),
    ):
        assert [each["code"] for each in report["notes"]] == ["groups-unknown"]
    with pytest.raises(CoordinatorNotAvailable):
        await world.insight.explain(ANONYMOUS, "t", group="g")


async def test_a_scrape_neither_exceeds_the_limit_on_scans_nor_waits_for_them(world, monkeypatch):
    await world.create("t")
    await world.write("t", 1)
    await world.commit("g", "t", 0)
    scanning, finish = threading.Semaphore(0), threading.Event()

    def long_scan(subject, key):
        scanning.release()
        finish.wait(PATIENCE_SECONDS)
        return {"partition": 0, "records": 0}

    async def ms_until_loss():
        [group] = (group for each in await world.service.monitor.replicas(ANONYMOUS) for group in each.groups)
        return group.ms_until_loss

    monkeypatch.setattr(forecast, "explain_key", long_scan)
    scans = [asyncio.create_task(world.insight.explain(ANONYMOUS, "t", key=b"k")) for _ in range(2)]
    try:
        for _ in scans:
            assert await asyncio.to_thread(scanning.acquire, timeout=PATIENCE_SECONDS)
        assert await ms_until_loss() == {}
    finally:
        finish.set()
        await asyncio.gather(*scans)
    assert await ms_until_loss() == {"retention.ms": 7 * DAY + 1}
