"""The cleaner's thread under failures, long rounds and changes that come in the middle of one."""

import asyncio
import errno
import random
import threading

import pytest

from cordwood.records import Codec
from cordwood.service.access import ANONYMOUS
from cordwood_client.errors import StorageError
from support.memory_fs import os_error
from support.waiting import PATIENCE_SECONDS, until
from support.world import World

COMPACT = {"cleanup.policy": "compact"}
BACKOFF_MS = 15_000


async def offsets(world, topic):
    return [record.offset for record in await world.read(topic)]


async def overwrite(world, topic, times=2, value=b"v"):
    for _ in range(times):
        await world.produce(topic, (b"k", value))


class Gate:
    """Stops the cleaner at each write of its output, until the test lets it take a step."""

    def __init__(self, world):
        self.reached = 0
        self._steps = threading.Semaphore(0)
        self._hooks = world.fs.hooks

    def __enter__(self):
        self._hooks.append(self._wait)
        return self

    def __exit__(self, *_):
        self._hooks.remove(self._wait)
        self.step()

    def step(self):
        self._steps.release()

    def _wait(self, call):
        if call.kind == "write" and call.path.suffix == ".cleaned":
            self.reached += 1
            assert self._steps.acquire(timeout=PATIENCE_SECONDS)


async def test_a_small_key_map_takes_several_rounds_and_stays_within_its_bound(caplog):
    caplog.set_level("DEBUG", "cordwood.cleaner")
    fifty_keys = {"log.cleaner.dedupe.buffer.size": 2_400_000, "log.cleaner.io.buffer.load.factor": 0.0005}
    async with World(fifty_keys) as world:
        await world.create("t", COMPACT)
        for version in range(3):
            await world.produce("t", *((b"%d" % key, b"%d" % version) for key in range(200)))
        await world.advance(BACKOFF_MS)
        assert await offsets(world, "t") == list(range(400, 600))
    keys_per_round = [record.args[5] for record in caplog.records if record.msg.startswith("Compacted")]
    assert len(keys_per_round) >= 12
    assert max(keys_per_round) <= 50


async def test_more_keys_than_fit_are_compacted_in_one_rewrite_to_the_same_records(caplog):
    async def survivors(load_factor):
        chance, rewrites = random.Random(1), []
        settings = {
            "log.cleaner.dedupe.buffer.size": 2_400_000,
            "log.cleaner.io.buffer.load.factor": load_factor,
        }
        async with World(settings) as world:
            await world.create("t", COMPACT)
            for _ in range(2):  # The second round also has a clean part.
                for _ in range(60):
                    keys = [b"%d" % chance.randrange(5000) for _ in range(100)]
                    values = chance.choices([b"value", None], [50, 1], k=len(keys))
                    await world.produce(
                        "t", *zip(keys, values, strict=True), codec=chance.choice(list(Codec))
                    )
                caplog.clear()
                await world.clean("t")
                rewrites += [
                    record.args[6] for record in caplog.records if record.msg.startswith("Compacted")
                ]
            return await world.read("t"), rewrites

    caplog.set_level("DEBUG", "cordwood.cleaner")
    (expected, roomy_bytes), (found, tight_bytes) = await survivors(0.9), await survivors(0.012)
    assert found == expected
    assert len(tight_bytes) == 2
    assert 2 * max(tight_bytes) < min(roomy_bytes)


async def test_small_segments_merge_so_that_an_idle_log_keeps_few_files():
    async with World() as world:
        await world.create("t", COMPACT)
        for key in range(20):
            await world.produce("t", (b"%d" % key, b"v"))
            await world.advance(BACKOFF_MS)
        assert await offsets(world, "t") == list(range(20))
        assert sum(name.endswith(".log") for name in world.fs.names(world.log("t").directory.path)) == 2


async def test_a_failing_partition_is_reported_and_retried_while_others_go_on(caplog):
    def fail(call):
        if call.path.suffix == ".cleaned" and call.path.parent.name == "sick-0" and call.kind == "write":
            raise os_error(errno.ENOSPC, call.path)

    async with World() as world:
        for topic in ("sick", "well"):
            await world.create(topic, COMPACT)
            await overwrite(world, topic)
        world.fs.hooks.append(fail)
        await world.advance(BACKOFF_MS)
        await world.advance(60_000)
        assert (await offsets(world, "sick"), await offsets(world, "well")) == ([0, 1], [1])
        assert world.node.cleaner.failures >= 2
        assert caplog.text.count("The compaction of sick-0 failed") == 1
        [note] = (await world.service.insight.explain(ANONYMOUS, "sick"))["notes"]
        assert note["code"] == "cleaner-failing"
        with pytest.raises(StorageError, match="No space left"):
            await world.clean("sick")

        world.fs.hooks.remove(fail)
        await world.advance(60_000)
        assert await offsets(world, "sick") == [1]
        assert (await world.service.insight.explain(ANONYMOUS, "sick"))["notes"] == []


async def test_a_move_that_cannot_be_stored_hides_nothing_and_is_retried():
    def fail(call):
        if call.path.parent == world.node.path and call.kind in ("write", "create"):
            raise os_error(errno.EIO, call.path)

    async with World() as world:
        await world.create("t", {"retention.ms": 1000})
        await overwrite(world, "t")
        world.fs.hooks.append(fail)
        await world.advance(2000)
        assert await offsets(world, "t") == [0, 1]
        world.fs.hooks.remove(fail)
        await world.advance(60_000)
        assert await offsets(world, "t") == []
        assert [each["records"] for each in (await world.service.insight.history(ANONYMOUS))["entries"]] == [
            2
        ]


async def test_retention_runs_between_the_chunks_of_a_long_round():
    async with World() as world:
        await world.create("long", COMPACT)
        await world.create("brief", {"retention.ms": 60_000})
        await overwrite(world, "brief")
        for key in range(12):
            await world.produce("long", (b"%d" % key, bytes(900_000)))
        await overwrite(world, "long")
        await world.settle()
        with Gate(world) as gate:
            world.clock.advance(BACKOFF_MS)
            await until(lambda: gate.reached == 1)
            world.clock.advance(60_000)
            await asyncio.sleep(0.25)  # Passes are at least a tick of real time apart.
            gate.step()
            await until(lambda: gate.reached == 2)
            assert await offsets(world, "brief") == []
            assert world.log("long").cleaned_to == 0
        await world.settle()
        assert await offsets(world, "long") == [*range(12), 13]


async def test_removing_compact_in_the_middle_of_a_round_loses_nothing():
    async with World() as world:
        await world.create("t", COMPACT)
        await overwrite(world, "t")
        with Gate(world) as gate:
            world.clock.advance(BACKOFF_MS)
            await until(lambda: gate.reached)
            await world.alter("t", {"cleanup.policy": "delete"})
        await world.advance(BACKOFF_MS)
        assert (await offsets(world, "t"), world.log("t").cleaned_to) == ([0, 1], 0)
        assert not any("cleaned" in name for name in world.fs.names(world.log("t").directory.path))


async def test_a_topic_deleted_in_the_middle_of_a_round_comes_back_empty():
    async with World() as world:
        await world.create("t", COMPACT)
        await overwrite(world, "t")
        folder = world.log("t").directory.path
        with Gate(world) as gate:
            world.clock.advance(BACKOFF_MS)
            await until(lambda: gate.reached)
            cleaner_state, deletion = (
                world.replica("t").cleaner_state,
                asyncio.create_task(world.service.topics.delete(ANONYMOUS, "t")),
            )
            await until(lambda: cleaner_state.released)
        await deletion
        assert not world.fs.exists(folder)
        await world.create("t", COMPACT)
        assert await offsets(world, "t") == []
        await overwrite(world, "t")
        await world.advance(BACKOFF_MS)
        assert (await offsets(world, "t"), world.node.cleaner.failures) == ([1], 0)


@pytest.mark.parametrize("mode", ["kafka", "exact"])
async def test_nothing_at_or_past_the_high_watermark_is_removed(mode):
    def stall(call):
        if call.kind == "sync" and call.path.suffix == ".log":
            assert disk.wait(PATIENCE_SECONDS)

    disk = threading.Event()
    async with World({"cordwood.mode": mode}) as world:
        await world.create("t", {"retention.ms": 1000, "retention.bytes": 1})
        world.fs.hooks.append(stall)
        try:
            await world.produce("t", (b"k", b"v"), acks=1)
            await world.advance(3_600_000)
            assert (world.log("t").start_offset, world.log("t").high_watermark) == (0, 0)
            assert (await world.service.insight.explain(ANONYMOUS, "t", offset=0))["reason"] == "uncommitted"
        finally:
            disk.set()
        await until(lambda: world.log("t").high_watermark == 1)
        await world.advance(3_600_000)
        assert world.log("t").start_offset == 1


async def test_the_moves_of_one_pass_share_one_commit():
    async with World() as world:
        await world.create("t", {"retention.ms": 1000}, partitions=30)
        for partition in range(30):
            await world.produce("t", (b"k", b"v"), partition=partition)
        await world.advance(2000)
        store, topic = world.node.metadata.store, world.node.metadata.topic("t")
        assert [world.log("t", partition).start_offset for partition in range(30)] == [1] * 30
        assert len({store.revision(f"starts/{topic.id}/{partition}") for partition in range(30)}) == 1


async def test_records_hidden_by_delete_records_are_not_counted_again_by_compaction():
    async with World() as world:
        await world.create("t", {"cleanup.policy": "compact,delete"})
        await overwrite(world, "t", times=5)
        await world.delete_records("t", 2)
        [result] = await world.clean("t")
        assert (result.records_removed, await offsets(world, "t")) == (2, [4])
