"""Every fault at once, under load. CHAOS_SEEDS (such as 1,2,3) and CHAOS_STEPS make the run longer.

A seed fixes the faults and the records, but not how real processes interleave.
"""

import asyncio
import os

import pytest

from support.cluster import HASTY, Cluster
from support.history import History, check
from support.nemesis import Nemesis
from support.waiting import eventually
from support.workload import Workload

SEEDS = [int(seed) for seed in os.environ.get("CHAOS_SEEDS", "1").split(",")]
STEPS = int(os.environ.get("CHAOS_STEPS", "12"))

SMALL_SEGMENTS = {"segment.bytes": 16_384}
COMPACTED = {**SMALL_SEGMENTS, "cleanup.policy": "compact", "delete.retention.ms": 500}
TOPICS = {
    "plain": ([[1, 2, 3], [2, 3, 1], [3, 1, 2]], {**SMALL_SEGMENTS, "min.insync.replicas": 2}),
    "paired": ([[2, 1], [3, 2]], {}),
    "compacted": ([[1, 3, 2], [3, 2, 1]], COMPACTED),
    "trimmed": ([[2, 1, 3]], SMALL_SEGMENTS),
}


@pytest.mark.slow
@pytest.mark.timeout(300 + 10 * STEPS)
@pytest.mark.parametrize("seed", SEEDS)
async def test_mixed_faults_lose_double_and_reorder_nothing(tmp_path, seed):
    with Cluster(tmp_path, settings={**HASTY, "log.cleaner.backoff.ms": 500}, proxied=True) as cluster:
        histories = {}
        for name, (assignment, config) in TOPICS.items():
            cluster.create_topic(name, assignment, config)
            histories |= {(name, at): History(compacted=config is COMPACTED) for at in range(len(assignment))}

        async with Workload(cluster.bootstrap_servers, histories, seed, trimmed=["trimmed"]).running():
            await asyncio.to_thread(eventually, lambda: all(each.acknowledged for each in histories.values()))
            await asyncio.to_thread(Nemesis(cluster, list(histories), seed).run, STEPS)

        for partition, history in histories.items():
            state = cluster.state(*partition)
            print(
                f"{partition}: {len(history.acknowledged)} records acknowledged, {state['epoch']} elections"
            )
            assert check(history, _final_logs(cluster, partition, history)) == []
            assert len(history.acknowledged) == len(history.writes)
            assert state["unclean_epoch"] == -1
        assert any(cluster.state(*partition)["epoch"] > 0 for partition in histories), (
            "no fault had an effect"
        )


def _final_logs(cluster, partition, history):
    last = max(entry.offset for entry in history.acknowledged)

    def complete():
        logs = cluster.replica_logs(*partition)
        return all(log.entries and log.entries[-1].offset >= last for log in logs.values()) and logs

    return eventually(complete)
