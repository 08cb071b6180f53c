"""What is removed leaves the files, in time, cheaply, and through any crash."""

import errno
import re

import pytest

from cordwood.cli.verify import verify_directory
from cordwood.platform import LocalFileSystem
from cordwood.records import Codec
from cordwood.service.access import ANONYMOUS
from cordwood_client.errors import StorageError
from support.disk_contents import du
from support.faults import crashes_during
from support.memory_fs import MemoryFileSystem
from support.world import DATA, World

HOUR, DAY = 3_600_000, 86_400_000
FOREVER = {"retention.ms": -1}


def value(number, size=0):
    return (b"<value %d>" % number).ljust(size, b".")


def stored(world):
    return sorted({int(each) for each in re.findall(rb"<value (\d+)>", world.on_disk())})


async def readable(world):
    records = await world.read("t")
    assert all(each.value.startswith(value(each.offset)) for each in records)
    return [each.offset for each in records]


async def write(world, count, size=0, per_batch=1, **options):
    for _ in range(count):
        first = world.log("t").end_offset
        await world.produce("t", *((None, value(first + at, size)) for at in range(per_batch)), **options)


async def hourly(world, hours, size=0):
    for _ in range(hours):
        await write(world, 1, size)
        await world.advance(HOUR)


@pytest.mark.parametrize("limit", [500_000, 8_000_000])
async def test_a_size_limit_holds_by_du_after_it_is_set_and_as_writes_go_on(tmp_path, limit):
    async with World({"log.dirs": tmp_path}, fs=LocalFileSystem()) as world:
        await world.create("t", FOREVER)
        await write(world, 100, 100_000)
        await world.alter("t", {"retention.bytes": limit})
        await world.settle()
        await world.advance(10_000)
        assert limit - 101_000 < du(tmp_path / "t-0") < limit + 40_000
        for _ in range(30):
            await write(world, 1, 100_000)
            await world.settle()
            assert du(tmp_path / "t-0") < limit * 1.1 + 101_000 + 12_288 * len(world.log("t").view().segments)
    assert verify_directory(world.fs, world.clock, tmp_path, repair=False).is_sound


@pytest.mark.parametrize("codec", Codec)
@pytest.mark.parametrize("before", [3, 4, 11])
async def test_delete_records_leaves_nothing_even_inside_a_batch(codec, before):
    async with World() as world:
        await world.create("t", FOREVER)
        await write(world, 4, per_batch=3, codec=codec)
        await world.delete_records("t", before)
        await world.settle()
        assert stored(world) == await readable(world) == list(range(before, 12))
        await world.restart()
        writes = world.fs.fail(lambda call: call.path.suffix == ".cleaned")
        await world.settle()
        assert not writes


async def test_requests_in_quick_succession_are_all_off_the_disk_within_ten_seconds():
    async with World() as world:
        await world.create("t", FOREVER)
        await write(world, 5)
        for before in (1, 2, 3):
            await world.delete_records("t", before)
            await world.settle()
        assert stored(world) == [1, 2, 3, 4]
        report = await world.service.insight.explain(ANONYMOUS, "t", offset=2)
        assert report["on_disk"]
        left_ms = report["off_disk_at_ms"] - world.now_ms
        assert 0 < left_ms < 10_000
        await world.advance(left_ms)
        assert stored(world) == [3, 4]
        assert not (await world.service.insight.explain(ANONYMOUS, "t", offset=2))["on_disk"]


async def test_a_shorter_time_limit_frees_at_once_what_would_only_just_have_expired():
    async with World() as world:
        await world.create("t", FOREVER)
        await hourly(world, 3)
        await world.advance(5 * DAY - 3 * HOUR + 1)
        await world.alter("t", {"retention.ms": 5 * DAY})
        await world.settle()
        assert stored(world) == [1, 2]


async def test_mode_kafka_frees_only_whole_segments():
    async with World({"cordwood.mode": "kafka"}) as world:
        await world.create("t", FOREVER)
        await write(world, 3)
        await world.delete_records("t", 2)
        await world.clean("t")
        await world.advance(DAY)
        assert stored(world) == [0, 1, 2]
        (partition,) = (await world.service.insight.explain(ANONYMOUS, "t"))["partitions"]
        assert partition["removed_bytes_on_disk"] > 0
        assert partition["off_disk_at_ms"] is None


async def test_a_week_of_retention_costs_few_files_and_little_writing():
    async with World() as world:
        await world.create("t", {"retention.ms": 7 * DAY})
        written = []

        class Counting:
            def __init__(self, file):
                self._file = file

            def __getattr__(self, name):
                return getattr(self._file, name)

            def write(self, position, data):
                written.append(len(data))
                self._file.write(position, data)

        open_file = world.fs.open
        world.fs.open = lambda path, **options: Counting(open_file(path, **options))
        await hourly(world, 7 * 24, 40_000)
        written.clear()
        for hour in range(7 * 24, 10 * 24):
            await hourly(world, 1, 40_000)
            assert stored(world)[0] >= hour - 7 * 24
        assert 1 < sum(written) / (3 * 24 * 40_000) < 1.2
        assert len(world.log("t").view().segments) <= 14
        assert await readable(world) == list(range(3 * 24, 10 * 24))


@pytest.mark.parametrize(
    ("config", "lag_ms"),
    [({}, HOUR), ({"cordwood.reclaim.lag.ms": 60_000}, 60_000), ({"retention.ms": 100_000}, 10_000)],
)
async def test_what_a_limit_removed_stays_no_longer_than_the_lag_and_explain_says_when(config, lag_ms):
    async with World() as world:
        await world.create("t", {**FOREVER, "retention.bytes": 20_000, **config})
        await write(world, 19, 1000)
        await world.settle()
        assert (await readable(world))[0] == 1
        (partition,) = (await world.service.insight.explain(ANONYMOUS, "t"))["partitions"]
        (reading,) = await world.service.monitor.replicas(ANONYMOUS)
        assert 1000 < partition["removed_bytes_on_disk"] == reading.start.removed_bytes < 1100
        left_ms = partition["off_disk_at_ms"] - world.now_ms
        assert 0 < left_ms < lag_ms
        assert left_ms == reading.start.ms_until_off_disk
        await world.advance(left_ms - 1)
        assert stored(world)[0] == 0
        await world.advance(1)
        assert stored(world)[0] == 1


@pytest.mark.parametrize("how", ["clean", "restart", "jump"])
async def test_the_lag_is_cut_short(how):
    async with World() as world:
        await world.create("t", {"retention.ms": DAY})
        await write(world, 1)
        await world.advance(HOUR * 3 // 2)
        await write(world, 1)
        await world.advance(DAY - (HOUR // 3 if how == "jump" else HOUR * 3 // 2 - 1))
        assert stored(world) == ([1] if how == "jump" else [0, 1])
        await (world.clean("t") if how == "clean" else world.restart())
        await world.settle()
        assert stored(world) == [1]


async def holed(world):
    """The oldest of ten records, which share a segment, is about to expire and be overdue."""
    await world.create("t", {"retention.ms": 100 * DAY, "index.interval.bytes": 100})
    await hourly(world, 10, 300)
    await world.advance(100 * DAY - 10 * HOUR)


def hole(world):
    return world.log("t").view().segments[0].files.hole


@pytest.mark.parametrize("how", ["hole", "copy"])
async def test_a_crash_at_any_call_loses_nothing_and_leaves_nothing(how):
    async with World() as world:
        await holed(world)
        await world.advance(HOUR)
        await world.advance(10_000)
        with crashes_during(world.fs) as crashes:
            await (world.advance(2 * HOUR) if how == "hole" else world.delete_records("t", 4))
            await world.settle()
        assert (hole(world).size > 0) == (how == "hole")
    for crash in crashes:
        with crash.blamed() as fs:
            async with World(fs=fs, clock=world.clock) as after:
                await after.settle()
                assert stored(after) == await readable(after) in (list(range(4, 10)), list(range(2, 10)))
            assert verify_directory(fs, after.clock, DATA, repair=False).is_sound


async def test_a_failure_of_any_call_is_retried_or_mended_by_a_restart():
    for number in range(200):
        async with World() as world:
            await holed(world)
            failed = world.fs.fail_at(world.fs.calls + number)
            await world.advance(2 * HOUR)
            world.fs.hooks.clear()
            if world.log("t").failure:
                await world.crash()
            await world.advance(60_000)
            await world.advance(HOUR - 60_000)
            assert stored(world) == await readable(world) == list(range(3, 10)), failed
        if not failed:
            break
    assert 10 < number < 199


@pytest.mark.parametrize("lost", ["log.state", "*.index", "*.timeindex"])
async def test_a_segment_with_a_hole_needs_no_side_file(lost, caplog):
    async with World() as world:
        await holed(world)
        await world.advance(3 * HOUR)
        assert hole(world).size
        await world.stop()
        for path in world.fs.contents(DATA / "t-0"):
            if path.match(lost):
                world.fs.put(path, None)
        await world.start()
        assert await readable(world) == list(range(3, 10))
        await world.alter("t", {"cleanup.policy": "compact,delete"})
        await world.clean("t")
        assert stored(world) == list(range(3, 10))
    assert not [each for each in caplog.records if each.levelname == "ERROR"]


async def test_a_file_system_without_holes_gets_a_copy():
    fs = MemoryFileSystem()
    fs.has_holes = False
    async with World(fs=fs) as world:
        await holed(world)
        await world.advance(2 * HOUR)
        assert (stored(world), hole(world).size) == (list(range(2, 10)), 0)


async def test_pages_that_a_socket_may_hold_are_never_changed():
    async with World() as world:
        await world.create("t", {"retention.ms": 100 * DAY})
        await hourly(world, 6, 200_000)
        assert (await world.fetch("t", 0)).source
        punched = world.fs.fail(lambda call: call.kind == "punch_hole")
        world.node.clock.offset_ms += 100 * DAY - 5 * HOUR  # No monotonic time passes.
        await world.settle()
        assert (stored(world), punched) == ([1, 2, 3, 4, 5], [])
        assert not (await world.fetch("t", 1)).source


async def test_without_room_for_a_copy_whole_batches_still_go_and_clean_says_what_is_left():
    async with World() as world:
        await world.create("t", FOREVER)
        await write(world, 4, per_batch=2)
        world.fs.fail(
            lambda call: call.path.suffix == ".cleaned" and call.kind == "write", errno.ENOSPC, None
        )
        await world.delete_records("t", 2)
        await world.clean("t")
        assert stored(world)[0] == 2
        await world.delete_records("t", 5)
        with pytest.raises(StorageError, match="freeing of disk space of t-0 failed"):
            await world.clean("t")
        assert stored(world)[0] == 4
        world.fs.hooks.clear()
        await world.advance(10_000)
        assert stored(world) == await readable(world) == [5, 6, 7]
