import asyncio
import errno

import pytest

from cordwood.records import stamp
from cordwood.replica import group_commit
from cordwood.service.access import ANONYMOUS
from cordwood.storage.rewrite import Rewrite
from cordwood_client.errors import StorageError
from support.faults import crashes_during
from support.logs import encoded
from support.waiting import PATIENCE_SECONDS
from support.world import DATA, World

PARTITIONS = range(group_commit.MAX_LONE_SYNCS + 1)
SECRET = b"her address"


@pytest.fixture
async def world(monkeypatch):
    """With a journal that ends only when something ends it, and holds the last record of each partition."""
    monkeypatch.setattr(group_commit, "_JOURNAL_SECONDS", 3600)
    async with World() as world:
        await world.create("t", partitions=len(PARTITIONS))
        await until_journaled(world)
        yield world


async def write_all(world, value, key=b"k"):
    return await asyncio.gather(*(world.produce("t", (key, value), partition=each) for each in PARTITIONS))


async def until_journaled(world):
    async with asyncio.timeout(PATIENCE_SECONDS):
        logs = [world.log("t", each) for each in PARTITIONS]
        while not all(log.synced_offset < log.durable_offset for log in logs):
            await write_all(world, b"filler")


async def values(world, partition):
    return [each.value for each in await world.read("t", partition) if each.value != b"filler"]


def journals(world):
    return [name for name in world.fs.names(DATA) if name.startswith("journal")]


async def test_partitions_that_are_written_together_share_one_sync(world):
    synced = []
    world.fs.hooks.append(lambda call: call.kind == "sync" and synced.append(call.path.name))
    await write_all(world, b"v")
    assert synced == journals(world) and len(synced) == 1


async def test_a_lone_writer_and_large_writes_are_not_written_twice():
    async with World() as world:
        await world.create("t", partitions=len(PARTITIONS))
        for _ in range(5):
            await world.produce("t", (b"k", b"v"))
            await write_all(world, bytes(group_commit.MAX_TAIL_BYTES))
        assert journals(world) == []


async def test_no_crash_loses_what_was_acknowledged_not_even_one_during_the_replay(world):
    await write_all(world, b"first")
    with crashes_during(world.fs, power_cuts=3) as crashes:
        await write_all(world, b"second")
        await world.node.replicas.group_commit.drain()
    fs = crashes[0].fs.after_power_cut(0)
    assert b"first" not in b"".join(fs.contents(DATA / "t-0").values())
    with crashes_during(fs, kills=False) as in_replay:
        async with World(fs=fs):
            pass
    for crash in crashes + [each for each in in_replay if journals(each)]:
        with crash.blamed() as fs:
            async with World(fs=fs) as after:
                for partition in PARTITIONS:
                    found = await values(after, partition)
                    assert found == [b"first", b"second"] or (crash.call and found == [b"first"])
                assert journals(after) == []


async def test_a_replay_does_not_bring_back_what_was_cut(world):
    log, end = world.log("t"), world.log("t").end_offset
    await write_all(world, b"cut")
    await asyncio.to_thread(log.truncate, end)
    assert log.durable_offset == end
    await world.crash(seed=0)
    assert [await values(world, each) for each in (0, 1)] == [[], [b"cut"]]


async def test_a_segment_that_lost_journaled_records_counts_as_damaged(world):
    await write_all(world, b"v")
    end, path = world.log("t").end_offset, world.log("t").active.files.path
    world.fs = world.fs.after_power_cut(0)
    world.fs.put(path, None)
    await world.restart()
    assert world.replica("t").damaged and world.log("t").end_offset == end


async def erase(world):
    assert (await world.erase("t", b"ann"))["complete"]


async def delete_and_clean(world):
    for partition in PARTITIONS:
        await world.delete_records("t", world.log("t", partition).end_offset, partition)
    await world.clean("t")


async def delete_topic(world):
    await world.service.topics.delete(ANONYMOUS, "t")


async def expire(world):
    await world.jump(8 * 86_400_000)


@pytest.mark.parametrize("remove", [erase, delete_and_clean, delete_topic, expire])
async def test_removed_bytes_are_in_no_journal(world, remove):
    await write_all(world, SECRET, b"ann")
    assert SECRET in world.fs.contents(DATA)[DATA / journals(world)[0]]
    await remove(world)
    assert SECRET not in world.on_disk()


@pytest.mark.parametrize("limit", ["_JOURNAL_SECONDS", "_MAX_JOURNAL_BYTES"])
async def test_a_journal_ends_by_itself(world, monkeypatch, limit):
    await world.node.replicas.group_commit.drain()
    monkeypatch.setattr(group_commit, limit, 0.05 if limit == "_JOURNAL_SECONDS" else 300_000)
    await until_journaled(world)
    before = set(journals(world))
    async with asyncio.timeout(PATIENCE_SECONDS):
        while before & set(journals(world)):
            await write_all(world, bytes(10_000))


@pytest.mark.parametrize("kind", ["write", "sync"])
async def test_when_the_journal_fails_each_log_is_synced_by_itself(world, kind):
    failed = world.fs.fail(lambda call: call.kind == kind and call.path.name.startswith("journal"))
    await write_all(world, b"v")
    await world.crash(seed=0)
    assert failed and [await values(world, each) for each in PARTITIONS] == [[b"v"]] * len(PARTITIONS)


async def test_only_the_records_of_a_log_that_cannot_be_synced_are_kept_for_the_next_start(world):
    await asyncio.gather(world.produce("t", (b"k", b"kept")), world.produce("t", (b"k", SECRET), partition=1))
    world.fs.fail(lambda call: call.kind == "sync" and call.path.parent.name == "t-0", errno.EIO)
    await world.node.replicas.group_commit.drain()
    with pytest.raises(StorageError, match="offline"):
        await world.produce("t", (b"k", b"refused"))
    [name] = journals(world)
    assert SECRET not in world.fs.contents(DATA)[DATA / name]
    await world.crash(seed=0)
    assert (await values(world, 0), await values(world, 1)) == ([b"kept"], [SECRET])


async def test_a_clean_stop_leaves_no_journal(world):
    await world.stop()
    assert journals(world) == []


@pytest.mark.parametrize(("others_write", "syncs"), [(False, 0), (True, 2)])
async def test_a_rewrite_is_synced_in_steps_only_while_writers_wait_for_the_disk(world, others_write, syncs):
    log, synced = world.log("t"), []
    world.fs.hooks.append(lambda call: call.kind == "sync" and synced.append(call.path.suffix))
    with Rewrite(log, [log.active]) as rewrite:
        if others_write:
            await world.produce("t", (b"k", b"v"), partition=1)
        for offset in range(5):
            stamp(batch := encoded((b"k", bytes(1 << 20))), offset, 0)
            rewrite.append(batch)
    assert synced.count(".cleaned") == syncs
