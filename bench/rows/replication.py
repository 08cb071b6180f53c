"""Three brokers that each hold every partition."""

from functools import partial

from harness import data, load
from harness.contest import contest
from harness.meter import MB
from rows.produce import throughput
from rows.read import reading


def contests(stage):
    total, config = stage.scaled(60 * MB), {"min.insync.replicas": 3}
    batches = data.idempotent(total // 3, 100, data.SMALL_BATCH)
    with stage.contender.cluster(stage.directory()) as cluster:
        stage.warm_up(cluster, replicas=3)
        run = partial(throughput, cluster, batches, producers=3, replicas=3, config=config)
        title = f"Produce {total // MB} MB: replication factor 3, acks=all, 16 KB batches"
        yield contest(run, title, "MB/s", None, times=3, warm_ups=2)
        # If Kafka is slow here too, that comes from three brokers on one machine and not from copying.
        run = partial(throughput, cluster, batches, producers=3)
        yield contest(
            run, "The same on those three brokers, with replication factor 1", "MB/s", None, times=3
        )
        with cluster.topic(3, config, replicas=3) as topic:
            load.fill(topic, batches)
            yield from reading(
                cluster, topic, batches, 20, " of replicated partitions", stage.goal(defaults=1)
            )
