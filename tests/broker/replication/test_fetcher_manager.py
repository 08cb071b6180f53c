"""What the check of its logs costs a broker that returns."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pytest

from cordwood.platform.tasks import BackgroundTasks
from cordwood.replication import fetcher_manager
from support.waiting import until
from support.world import World

PARTITIONS = 40


@pytest.mark.parametrize(
    ("small", "reports"), [(True, range(1, 2)), (False, range(PARTITIONS // 2, PARTITIONS + 1))]
)
async def test_small_logs_share_one_new_poll_and_large_ones_do_not_wait(monkeypatch, small, reports):
    """Each poll names every partition. The leader here is a stand-in, which notes how many were checked."""

    def note_poll(followers):
        checked.append(sum(each.checked for each in followers))

    checked, tasks = [], BackgroundTasks()
    monkeypatch.setattr(fetcher_manager, "ReplicaFetcher", lambda *_: SimpleNamespace(assign=note_poll))
    if not small:
        monkeypatch.setattr(fetcher_manager, "STEP_BYTES", 100)
    async with World() as world:
        await world.create("t", partitions=PARTITIONS)
        await asyncio.gather(*(world.produce("t", ("k", "v"), partition=at) for at in range(PARTITIONS)))
        node = world.node
        for replica in node.replicas.held.values():
            replica.state = replace(replica.state, replicas=(2, 1), leader=2, isr=(2,))
        nothing_outdated = SimpleNamespace(listeners=[], partitions=())
        fetcher_manager.ReplicaFetcherManager(
            node.metadata, node.replicas, nothing_outdated, node.peers, tasks, node.env.clock
        ).start()
        try:
            await until(lambda: PARTITIONS in checked)
        finally:
            await tasks.cancel()
    assert len(set(checked) - {0}) in reports
