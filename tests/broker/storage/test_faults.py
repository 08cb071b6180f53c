"""A lone broker on a disk that is full, slow or failing, with a cleaner that races and a jumping clock."""

import asyncio
import errno
import itertools
import threading

import pytest

from cordwood.service.access import ANONYMOUS
from cordwood.storage import DamagedLog, StaleView
from cordwood.storage.reserve import RESERVE_BYTES
from cordwood_client.errors import CordwoodError, InvalidTimestamp, StorageError
from support.logs import segment_files
from support.waiting import until
from support.world import DATA, World

VALUE = b"v" * 2000
DAY_MS = 86_400_000
PRODUCER = {"producer_id": 7, "producer_epoch": 0}
TABLE = {"cleanup.policy": "compact", "segment.bytes": 200}


@pytest.fixture
async def world():
    async with World() as world:
        yield world


async def fill_disk(world, room=300_000):
    """Write to `events` until it refuses, and return how many records it took."""
    await world.create("events", {"segment.bytes": 20_000})
    await world.create("other")
    world.fs.capacity = world.fs.used_bytes + room
    for count in range(room):
        try:
            await world.produce("events", (b"k", VALUE))
        except StorageError as error:
            assert "events-0: No space left on device. Free some space" in str(error)
            # Another program takes the rest.
            world.fs.capacity = world.fs.used_bytes
            return count
    raise AssertionError("the disk never filled")


async def expire(world):
    await world.advance(8 * DAY_MS)


WAYS_TO_FREE_SPACE = {
    "time": expire,
    "a lower limit": lambda world: world.alter("events", {"retention.bytes": 50_000}),
    "delete-records": lambda world: world.delete_records("events", 100),
    "deleting the topic": lambda world: world.service.topics.delete(ANONYMOUS, "events"),
}


@pytest.mark.parametrize("stop", [None, "restart", "kill", "power cut"])
@pytest.mark.parametrize("way", WAYS_TO_FREE_SPACE)
async def test_a_full_disk_serves_reads_frees_space_and_recovers(world, way, stop):
    count = await fill_disk(world)
    if stop:
        await (world.restart() if stop == "restart" else world.crash(None if stop == "kill" else 0))
    assert len(await world.read("events")) == count > 100
    with pytest.raises(StorageError, match="No space left"):
        await world.produce("other", (b"k", VALUE * 2))

    await WAYS_TO_FREE_SPACE[way](world)
    await world.settle()
    assert await world.produce("other", (b"k", VALUE * 2)) == 0
    assert len(world.fs.contents()[DATA / "reserve"]) == RESERVE_BYTES
    await world.crash(0)
    assert len(await world.read("other")) == 1


async def test_records_cannot_take_the_space_that_the_reserve_lets_go(world):
    await fill_disk(world)
    for limit in range(200):
        await world.alter("other", {"retention.ms": DAY_MS + limit})
        with pytest.raises(StorageError, match="No space left"):
            await world.produce("events", (b"k", VALUE))
    await world.crash(0)
    assert world.log("other").config.retention_ms == DAY_MS + 199


async def test_a_broker_starts_and_serves_when_even_the_reserve_is_gone(world):
    count = await fill_disk(world)
    world.fs = world.fs.after_kill()
    world.fs.put(DATA / "reserve", None)
    world.fs.capacity = world.fs.used_bytes
    await world.restart()
    assert len(await world.read("events")) == count

    world.fs.capacity = None
    assert await world.produce("events", (b"k", VALUE)) == count
    await world.crash(0)
    assert len(await world.read("events")) == count + 1


async def test_a_compaction_that_finds_no_room_leaves_nothing_behind_and_is_retried(world):
    await world.create("table", {"cleanup.policy": "compact"})
    for number in range(20):
        await world.produce("table", (b"%d" % (number % 10), VALUE))
    world.fs.capacity = world.fs.used_bytes + 5000
    with pytest.raises(StorageError, match="No space left"):
        await world.clean("table")
    assert len(await world.read("table")) == 20
    assert not [path for path in world.fs.contents() if path.suffix == ".cleaned"]

    world.fs.capacity = None
    await world.advance(60_000)
    assert len(await world.read("table")) == 10


async def test_a_failed_sync_is_never_retried_and_recovery_does_not_trust_the_cache(world):
    await world.create("events", partitions=2)
    await world.produce("events", (b"a", VALUE))
    [path] = segment_files(world.fs)
    with world.fs.stalled(lambda call: call.kind == "sync"):
        world.fs.fail(lambda call: call.kind == "sync")
        doomed = asyncio.create_task(world.produce("events", (b"b", VALUE)))
        await asyncio.sleep(0)
    with pytest.raises(StorageError, match="events-0 is offline because its disk failed"):
        await doomed
    retried = world.fs.fail(lambda call: call.kind == "sync" and call.path == path)
    with pytest.raises(StorageError, match="offline"):
        await world.produce("events", (b"c", VALUE))
    assert await world.produce("events", (b"d", VALUE), partition=1) == 0
    await world.stop()
    assert not retried

    world.fs.hooks.clear()
    await world.start()
    await world.produce("events", (b"e", VALUE))
    await world.crash(0)
    assert [record.key for record in await world.read("events")] == [b"a", b"b", b"e"]


async def test_a_lack_of_descriptors_passes_without_a_restart(world):
    await world.create("events", {"segment.bytes": 3000})
    await world.produce("events", (b"a", VALUE))
    world.fs.fail(lambda call: call.kind == "create", errno.EMFILE)
    with pytest.raises(StorageError, match=r"Too many open files\. Raise the limit"):
        await world.produce("events", (b"b", VALUE))
    world.fs.fail(lambda call: call.kind == "sync_directory", errno.EMFILE, times=3)
    assert await world.produce("events", (b"c", VALUE)) == 1
    await world.crash(0)
    assert len(await world.read("events")) == 2


async def test_a_slow_sync_holds_up_only_those_who_wait_for_it(world):
    await world.create("slow")
    await world.create("quick")
    await world.produce("slow", (b"a", VALUE))
    with world.fs.stalled(lambda call: call.kind == "sync" and "slow-0" in call.path.parts) as held:
        waiting = asyncio.create_task(world.produce("slow", (b"b", VALUE)))
        await until(lambda: held)
        assert await world.produce("slow", (b"c", VALUE), acks=1) == 2
        assert await world.produce("quick", (b"d", VALUE)) == 0
        await world.alter("slow", {"retention.ms": DAY_MS})
        assert [record.key for record in await world.read("slow")] == [b"a"]
        assert not waiting.done()
    assert await waiting == 1


async def test_an_unsynced_value_does_not_supersede_a_synced_one():
    async with World({"cordwood.ack.fsync": "false"}) as world:
        await world.create("table", {"cleanup.policy": "compact"})
        await world.produce("table", (b"k", b"old"))
        await world.restart()
        await world.produce("table", (b"k", b"new"))
        survivors = []
        world.fs.hooks.append(lambda _, fs=world.fs: survivors.append(fs.after_power_cut(0)))
        await world.clean("table")
    found = set()
    for fs in survivors:
        async with World(fs=fs) as again:
            found.add(tuple(record.value for record in await again.read("table")))
    assert found == {(b"old",), (b"old", b"new"), (b"new",)}


async def test_without_fsync_a_kill_loses_nothing_and_a_power_cut_only_the_tail():
    async with World({"cordwood.ack.fsync": "false"}) as world:
        await world.create("events")
        for _ in range(3):
            await world.produce("events", (b"k", VALUE))
        await world.crash()
        await world.produce("events", (b"k", VALUE))
        assert len(await world.read("events")) == 4
        await world.crash(0)
        assert len(await world.read("events")) == 3


async def test_without_fsync_a_write_that_reaches_flush_messages_waits_for_its_sync():
    async with World({"cordwood.ack.fsync": "false"}) as world:
        await world.create("events", {"flush.messages": 2})
        with world.fs.stalled(lambda call: call.kind == "sync" and "events-0" in call.path.parts) as held:
            assert await world.produce("events", (b"a", VALUE)) == 0
            waiting = asyncio.create_task(world.produce("events", (b"b", VALUE)))
            await until(lambda: held)
            assert not waiting.done()
        assert await waiting == 1
        await world.crash(0)
        assert len(await world.read("events")) == 2


async def fill_table(world, name="table"):
    await world.create(name, TABLE)
    for number, key in enumerate(b"abacbdab"):
        await world.produce(name, (bytes([key]), b"%d" % number))


async def recreate(world):
    await world.service.topics.delete(ANONYMOUS, "table")
    await world.create("table", TABLE)
    await world.produce("table", (b"new", b"topic"))


LATEST = {b"c": 3, b"d": 5, b"a": 6, b"b": 7}
RIVALS = {
    "a fetch": (lambda world: world.read("table"), LATEST),
    "an append": (lambda world: world.produce("table", (b"e", b""), acks=1), {**LATEST, b"e": 8}),
    "a change of policy": (lambda world: world.alter("table", {"cleanup.policy": "delete"}), LATEST),
    "a new topic of the same name": (recreate, {b"new": 0}),
}


def nth_write_of_the_cleaner(number):
    counter = itertools.count()
    return lambda call: (
        threading.current_thread().name == "cordwood-cleaner"
        and call.kind in ("write", "sync", "remove")
        and next(counter) == number
    )


@pytest.mark.parametrize("rival", RIVALS)
async def test_the_cleaner_is_overtaken_at_each_of_its_writes(rival, record_property):
    act, expected = RIVALS[rival]
    for number in itertools.count():
        async with World() as world:
            await fill_table(world)
            with world.fs.stalled(nth_write_of_the_cleaner(number)) as held:
                cleaning = asyncio.create_task(world.clean("table"))
                while not (held or cleaning.done()):
                    await asyncio.sleep(0.001)
                if not held:
                    break
                acting = asyncio.create_task(act(world))
                # Only a deletion has to wait for the cleaner.
                await asyncio.wait([acting], timeout=0.01 if act is recreate else None)
            await acting
            [outcome] = await asyncio.gather(cleaning, return_exceptions=True)
            assert isinstance(outcome, list | CordwoodError)
            await world.crash()
            assert {record.key: record.offset for record in await world.read("table")} == expected
    assert number > 10
    record_property("races", number)


async def test_a_fetch_finishes_although_its_segment_is_replaced(world):
    await fill_table(world)
    await world.restart()
    first_read = itertools.count()
    with world.fs.stalled(
        lambda call: (
            call.kind == "read"
            and call.path.name == f"{0:020d}.log"
            and threading.current_thread().name != "cordwood-cleaner"
            and next(first_read) == 0
        )
    ) as held:
        reading = asyncio.create_task(world.read("table"))
        await until(lambda: held)
        await world.clean("table")
    assert {record.key: record.offset for record in await reading} == LATEST


async def test_a_reader_that_pauses_holds_no_file_and_learns_that_its_segment_is_replaced(world):
    await fill_table(world)
    view = world.log("table").view()
    chunks = view.batches(0, 2, 1)
    assert next(chunks).next_offset == 1
    assert view.segments[0].files.path not in world.fs.open_files
    await world.clean("table")
    with pytest.raises(StaleView):
        next(chunks)


async def test_damage_stops_the_cleaning_and_reading_of_only_its_own_partition(world):
    await fill_table(world, "bad")
    await fill_table(world, "good")
    await world.stop()
    path, data = next(iter(segment_files(world.fs, DATA / "bad-0").items()))
    world.fs.put(path, data[:-1] + b"\xff")
    await world.start()
    await world.advance(60_000)
    assert len(await world.read("good")) == 4
    with pytest.raises(DamagedLog, match=f"{path} is damaged at byte 70 .* offsets 1 to 1"):
        await world.read("bad")
    assert len(await world.read("bad", offset=2)) == 6
    assert await world.produce("bad", (b"k", b"")) == 8


async def test_retention_passes_over_damage(world):
    await world.create("events", {"retention.ms": 1000})
    for _ in range(3):
        await world.produce("events", (b"k", VALUE))
    await world.stop()
    [(path, data)] = segment_files(world.fs).items()
    world.fs.put(path, data[:3000] + b"?" + data[3001:])
    await world.start()
    await world.advance(1001)
    assert await world.read("events") == []
    assert path not in world.fs.contents()


async def test_a_missing_folder_takes_only_its_partition_offline(world):
    await world.create("events", partitions=2)
    for partition in (0, 1):
        await world.produce("events", (b"k", VALUE), partition=partition)
    await world.stop()
    world.fs.put(DATA / "events-0", None)
    await world.start()
    with pytest.raises(StorageError, match="events-0 is offline: its folder is missing"):
        await world.produce("events", (b"k", VALUE))
    assert len(await world.read("events", 1)) == 1
    await world.service.topics.delete(ANONYMOUS, "events")
    await world.create("events")
    assert await world.produce("events", (b"k", VALUE)) == 0


@pytest.mark.parametrize("mode", ["exact", "kafka"])
async def test_a_tombstone_keeps_its_horizon_through_restarts_and_a_lost_state(mode):
    async with World({"cordwood.mode": mode}) as world:
        await world.create("table", {"cleanup.policy": "compact", "delete.retention.ms": 1000})
        await world.produce("table", (b"k", b"v"), (b"k", None))
        await world.clean("table")
        await world.alter("table", {"delete.retention.ms": 0})
        await world.stop()
        world.fs.put(DATA / "table-0" / "log.state", None)
        world.clock.advance(999)
        await world.start()
        await world.clean("table")
        assert [record.value for record in await world.read("table")] == [None]
        await world.crash(0)
        world.clock.advance(1)
        await world.clean("table")
        assert await world.read("table") == []


@pytest.mark.parametrize("policy", ["delete", "compact"])
async def test_a_retry_is_known_after_its_records_are_gone(world, policy):
    await world.create("events", {"cleanup.policy": policy, "retention.ms": 1000, "delete.retention.ms": 0})
    for sequence in range(3):
        await world.produce("events", (b"k", None), base_sequence=sequence, **PRODUCER)
    for _ in range(2):
        await world.advance(2000)
        await world.clean("events")
    await world.crash(0)
    assert await world.read("events") == []
    assert await world.produce("events", (b"k", None), base_sequence=1, **PRODUCER) == 1
    assert await world.produce("events", (b"k", b"v")) == 3


async def test_a_clock_that_goes_back_neither_removes_records_nor_returns_them(world):
    await world.create("events", {"retention.ms": DAY_MS})
    await world.produce("events", (b"old", b""))
    await world.advance(2 * DAY_MS)
    await world.produce("events", (b"new", b""))
    await world.advance(-5 * DAY_MS)
    await world.crash(0)
    await world.produce("events", (b"earlier", b""))
    await world.settle()
    assert [record.key for record in await world.read("events")] == [b"new", b"earlier"]


async def test_absurd_timestamps_cannot_block_retention(world):
    await world.create("events", {"retention.ms": 1000})
    with pytest.raises(InvalidTimestamp):
        await world.produce("events", (b"k", b"", world.now_ms * 1_000_000))
    await world.produce("events", (b"k", b"", world.now_ms + 3_600_000))
    await world.produce("events", (b"k", b"", -1))
    await world.advance(3_601_001)
    assert await world.read("events") == []
