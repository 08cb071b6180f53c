"""A lone broker crashes at each file call of each kind of work, and then has each of those calls fail.

A run without faults says what a client sees before and after each step. Whatever goes wrong during the
step, a client must afterwards see something between the two, and must go on seeing it.
"""

import asyncio
import contextlib
import errno
import functools
from typing import NamedTuple

import pytest

from cordwood.cli.verify import verify_directory
from cordwood.service.access import ANONYMOUS
from cordwood_client.errors import NotLeaderOrFollower, StorageError
from support.clock import ManualClock
from support.faults import ROUNDS, crashes_during
from support.memory_fs import MemoryFileSystem
from support.waiting import until
from support.world import DATA, World

VALUE = b"v" * 70
PRODUCER = {"producer_id": 7, "producer_epoch": 0}
SETTINGS = {"log.cleaner.backoff.ms": 10**9, "log.segment.bytes": 400}


async def write_idempotently(world):
    return await world.produce("events", (b"k", VALUE, world.now_ms - 900), base_sequence=0, **PRODUCER)


async def fill_events(world):
    for number in range(5):
        await world.produce("events", (b"%d" % number, VALUE, world.now_ms - 500 + 100 * number))


async def fill_table(world):
    await world.create("table", {"cleanup.policy": "compact", "delete.retention.ms": 1000})
    for key, value in zip(b"ababcadb", [VALUE] * 7 + [None], strict=True):
        await world.produce("table", (bytes([key]), value))


async def add_to_table(world):
    await world.produce("table", (b"c", VALUE), (b"e", VALUE))


# Those marked False only prepare for the next.
STEPS = {
    "create a topic": (True, lambda world: world.create("events", {"retention.ms": 10**5})),
    "first append": (True, write_idempotently),
    "fill": (False, fill_events),
    "append and roll": (True, lambda world: world.produce("events", (b"k", VALUE), (b"l", VALUE * 2))),
    "delete records": (True, lambda world: world.delete_records("events", 3)),
    "shorten retention": (True, lambda world: world.alter("events", {"retention.ms": 150})),
    "expire everything": (True, lambda world: world.advance(10**6)),
    "append to an emptied log": (True, lambda world: world.produce("events", (b"k", VALUE))),
    "fill a table": (False, fill_table),
    "compact, some to nothing": (True, lambda world: world.clean("table")),
    "add to the table": (False, add_to_table),
    "pass the horizon": (False, lambda world: world.advance(1000)),
    "merge and drop a tombstone": (True, lambda world: world.clean("table")),
    "append after compaction": (True, lambda world: world.produce("table", (b"z", VALUE))),
    "stop and start": (True, lambda world: world.restart()),
    "delete a topic": (True, lambda world: world.service.topics.delete(ANONYMOUS, "events")),
    "create it again": (True, lambda world: world.create("events")),
}
TESTED = [name for name, (tested, _) in STEPS.items() if tested]
BY_THE_CLEANER = ("delete records", "shorten retention", "expire everything")


class Seen(NamedTuple):
    overrides: dict
    start: int
    end: int
    records: frozenset

    @property
    def table(self):
        latest = {record.key: record.value for record in sorted(self.records)}
        return {key: value for key, value in latest.items() if value is not None}


class Stage(NamedTuple):
    fs: MemoryFileSystem
    now_ms: int
    before: dict
    after: dict
    crashes: list


async def observe(world):
    await world.settle()
    seen = {}
    for name, topic in world.node.metadata.topics.items():
        records, fetched = await world.read(name), await world.fetch(name, world.log(name).end_offset)
        marks = fetched.log_start_offset, fetched.high_watermark
        seen[name] = Seen(dict(topic.overrides), *marks, frozenset(records))
    return seen


@functools.cache
def stages():
    async def run():
        found = {}
        async with World(SETTINGS) as world:
            for name, (tested, step) in STEPS.items():
                fs, before = world.fs.after_kill(), await observe(world)
                began_ms = world.now_ms
                with crashes_during(world.fs) if tested else contextlib.nullcontext([]) as crashes:
                    await step(world)
                    await world.settle()
                found[name] = Stage(fs, began_ms, before, await observe(world), crashes), world.now_ms
        return found

    return asyncio.run(run())


@pytest.fixture
def stage(step):
    return stages()[step][0]


@pytest.fixture
def clock_after(step):
    return ManualClock(stages()[step][1])


def assert_between(seen, before, after):
    assert set(seen) in (set(before), set(after)), "a topic came or went"
    for name, now in seen.items():
        old, new = before.get(name) or after[name], after.get(name) or before[name]
        assert now.overrides in (old.overrides, new.overrides)
        assert old.start <= now.start <= new.start
        assert now.end in (old.end, new.end)
        assert now.records <= old.records | new.records, "a record came back, or changed"
        kept = {record for record in new.records if record.offset < now.end}
        assert kept <= now.records, "a record was lost"
        if old.table == new.table:
            assert now.table == old.table


async def assert_recovers(fs, clock, before, after):
    """Start on `fs`. What is then seen must outlast a power cut, and the logs must take new records."""
    async with World(SETTINGS, fs=fs, clock=clock) as world:
        seen = await observe(world)
        assert_between(seen, before, after)
        if "events" in before and "events" in seen and before["events"].end:
            assert await write_idempotently(world) == 0
        quiet = fs.after_power_cut(0)
        for name, topic in seen.items():
            assert await world.produce(name, (b"new", b"")) == topic.end
        busy = fs.after_power_cut(0)
    assert not [path for path in fs.contents() if path.suffix in (".tmp", ".cleaned", ".overlap")]
    assert not [name for name in fs.names(DATA) if name.endswith(("-delete", "-stray"))]
    assert verify_directory(busy, clock, DATA, repair=False).is_sound
    async with World(SETTINGS, fs=quiet, clock=clock) as world:
        assert await observe(world) == seen


@pytest.mark.parametrize("step", TESTED)
async def test_a_crash_at_any_call(step, stage, clock_after, record_property):
    assert stage.before != stage.after or step == "stop and start"
    for crash in stage.crashes:
        with crash.blamed() as fs:
            # Once the step has returned, its result is a promise.
            before = stage.before if crash.call else stage.after
            await assert_recovers(fs.after_kill(), clock_after, before, stage.after)
    record_property("crashes", len(stage.crashes))


@pytest.mark.parametrize("step", TESTED)
async def test_a_crash_at_any_call_of_the_recovery(step, stage, clock_after, record_property):
    count, stride = 0, max(1, 24 // ROUNDS)
    for first in stage.crashes[len(step) % stride :: stride]:
        with first.blamed(), crashes_during(fs := first.fs.after_kill(), kills=False) as crashes:
            async with World(SETTINGS, fs=fs, clock=clock_after) as world:
                await world.settle()
        for crash in crashes:
            with first.blamed(), crash.blamed() as fs:
                async with World(SETTINGS, fs=fs, clock=clock_after) as world:
                    assert_between(await observe(world), stage.before, stage.after)
        count += len(crashes)
    record_property("crashes", count)


async def test_a_crash_at_any_call_of_the_first_start(record_property):
    world = World({"log.dirs": "/deep/down/data"})
    with crashes_during(world.fs) as crashes:
        await world.start()
    await world.stop()
    for crash in crashes:
        with crash.blamed() as fs:
            async with World(world.settings, fs=fs) as again:
                await again.create("events")
                await again.produce("events", (b"k", VALUE))
                await again.crash(0)
                assert len(await again.read("events")) == 1
    record_property("crashes", len(crashes))


async def fail_one_call(step, stage, clock_after, number, error):
    """Run the step with its call `number` failing. Return that call, or None if there were fewer."""
    world = World(SETTINGS, fs=stage.fs.after_kill(), clock=ManualClock(stage.now_ms))
    async with world:
        await world.settle()
        kinds = ("create", "write", "make_directory", "rename", "sync") if error == errno.ENOSPC else None
        calls = iter(range(10**6))
        failed = world.fs.fail(
            lambda call: (not kinds or call.kind in kinds) and next(calls) == number, error
        )
        before = stage.before
        refusals = (StorageError, OSError if step == "stop and start" else NotLeaderOrFollower)
        with contextlib.suppress(*refusals):
            await STEPS[step][1](world)
            await world.settle()
            if step not in BY_THE_CLEANER:
                before = stage.after
        world.fs.hooks.clear()
        if not failed:
            return None
        try:
            if world.node:
                await assert_goes_on(world, failed[0], stage)
            # After a kill, recovery finds pages that the failure left in the cache alone.
            for fs in (world.fs.after_kill(), *map(world.fs.after_power_cut, range(ROUNDS - 1))):
                await assert_recovers(fs, clock_after, before, stage.after)
        except BaseException as problem:
            problem.add_note(f"After {errno.errorcode[error]} in {failed[0]}")
            raise
    return failed[0]


async def assert_goes_on(world, failed, stage):
    """Only a call that leaves the disk in an unknown state may take a log offline."""
    replicas = world.node.replicas
    if any(replica.log.failure for replica in replicas.held.values()):
        assert failed.kind in ("sync", "sync_directory", "rename")
        return
    await world.node.settled()
    partitions = list(world.node.metadata.all_partitions())
    await until(lambda: all(each in replicas.held and replicas.held[each].leadership for each in partitions))
    assert_between(await observe(world), stage.before, stage.after)


@pytest.mark.parametrize("error", [errno.EIO, errno.ENOSPC], ids=errno.errorcode.get)
@pytest.mark.parametrize("step", TESTED)
async def test_a_failure_of_any_call(step, stage, clock_after, error, record_property):
    number = 0
    while await fail_one_call(step, stage, clock_after, number, error):
        number += 1
    assert number > 0
    record_property("failures", number)
