"""Produce with acks=all, each connection to a partition of its own."""

from functools import partial

from harness import data, load
from harness.contest import contest
from harness.meter import MB, Meter, await_quiet, warm_memory
from harness.report import Goal, Sample

PRODUCERS = 4


def throughput(broker, batches, producers=PRODUCERS, in_flight=load.IN_FLIGHT, **topic_options):
    size = producers * sum(map(len, batches))
    with broker.topic(producers, **topic_options) as topic:
        await_quiet()
        warm_memory(2 * size * topic_options.get("replicas", 1))
        with load.connections(load.Writer, topic) as writers, Meter(broker.pids) as meter:
            load.produce(writers, batches, in_flight)
        with load.connections(load.Reader, topic) as readers:
            load.check(readers, batches)
    return Sample(size / MB / meter.seconds, meter)


def contests(stage):
    total = stage.scaled(500 * MB)
    for value_size, record in ((100, "100 B"), (1000, "1 KB")):
        for batch_bytes, batch in ((data.SMALL_BATCH, "16 KB"), (data.LARGE_BATCH, "1 MB")):
            run = partial(throughput, stage.broker, data.stream(total // PRODUCERS, value_size, batch_bytes))
            title = f"Produce {total // MB} MB: {record} records, {batch} batches"
            yield contest(run, title, "MB/s", Goal(1.2))

    # With this setting both brokers sync before they answer.
    synced = {"config": {"flush.messages": 1}, "producers": 16, "in_flight": 1}
    total = stage.scaled(100 * MB)
    run = partial(throughput, stage.broker, data.stream(total // 16, 100, data.SMALL_BATCH), **synced)
    title = f"Produce {total // MB} MB with fsync before the reply: 16 producers, 16 KB batches"
    yield contest(run, title, "MB/s", Goal(2))
