"""Produce to three brokers that each hold every partition."""

from functools import partial

from harness import data
from harness.contest import contest
from harness.meter import MB
from harness.report import Goal
from rows.produce import throughput


def contests(stage):
    total = stage.scaled(150 * MB)
    batches = data.stream(total // 3, 100, data.SMALL_BATCH)
    with stage.contender.cluster(stage.directory()) as cluster:
        stage.warm_up(cluster, replicas=3)
        run = partial(
            throughput, cluster, batches, producers=3, replicas=3, config={"min.insync.replicas": 3}
        )
        title = f"Produce {total // MB} MB: replication factor 3, acks=all, 16 KB batches"
        yield contest(run, title, "MB/s", Goal(1), times=3)
