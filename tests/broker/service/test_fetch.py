"""A fetch that waits looks only at what each commit adds, and is answered when Kafka would answer it."""

import asyncio

import pytest

from cordwood.replica.replica import Replica
from cordwood.service.access import ANONYMOUS
from cordwood.service.fetched import Fetched, FetchTarget
from cordwood.storage import LogView
from support.waiting import PATIENCE_SECONDS
from support.world import World

VALUE = bytes(1000)


@pytest.fixture
async def world():
    async with World() as running:
        await running.create("t", partitions=20)
        yield running


async def waiting(world, *, min_bytes, max_bytes=1 << 20, partition_bytes=1 << 20):
    targets = [FetchTarget("t", index, 0, partition_bytes) for index in range(20)]
    limits = {"max_bytes": max_bytes, "min_bytes": min_bytes, "wait_ms": 10 * PATIENCE_SECONDS * 1000}
    task = asyncio.create_task(world.service.reads.fetch(ANONYMOUS, targets, **limits))
    await asyncio.sleep(0)
    return task


async def write(world, partition):
    await world.produce("t", ("k", VALUE), partition=partition)
    for _ in range(5):  # The fetch's turn.
        await asyncio.sleep(0)


async def records_of(task):
    return [len(each.decode()[0]) for each in await asyncio.wait_for(task, PATIENCE_SECONDS)]


async def test_a_commit_costs_one_read_of_what_it_added(world, monkeypatch):
    def examine(replica, *arguments, **options):
        examined.append(replica.partition.partition)
        return original_examine(replica, *arguments, **options)

    def read(view, offset, *limits):
        offsets.append(offset)
        return original_read(view, offset, *limits)

    task = await waiting(world, min_bytes=10_500)
    examined, offsets, original_examine, original_read = [], [], Replica.examine, LogView.read
    monkeypatch.setattr(Replica, "examine", examine)
    monkeypatch.setattr(LogView, "read", read)
    for _ in range(9):
        await write(world, 3)
    assert (examined, offsets, task.done()) == ([3] * 9, list(range(9)), False)
    await write(world, 7)
    counts = await records_of(task)
    assert (counts[3], counts[7], sum(counts)) == (9, 1, 10)


@pytest.mark.parametrize("limit", ["max_bytes", "partition_bytes"])
async def test_it_ends_once_no_more_fits(world, limit):
    task = await waiting(world, min_bytes=1 << 20, **{limit: 2500})
    for _ in range(3):
        assert not task.done()
        await write(world, 0)
    assert sum(await records_of(task)) == 2


async def test_it_ends_when_its_topic_goes(world):
    task = await waiting(world, min_bytes=1 << 20)
    await write(world, 0)
    await world.service.topics.delete(ANONYMOUS, "t")
    assert not any(isinstance(each, Fetched) for each in await asyncio.wait_for(task, PATIENCE_SECONDS))
