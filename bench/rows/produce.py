"""Produce with acks=all, each connection to a partition of its own."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from harness import data, load
from harness.contest import contest
from harness.meter import MB, Meter, await_quiet, timed, warm_memory
from harness.report import Sample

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
    total = stage.scaled(400 * MB)
    for value_size, batch_bytes, sizes, goal in (
        (100, data.SMALL_BATCH, "100 B records, 16 KB batches", stage.goal(defaults=1.2, unsynced=2.5)),
        (1000, data.LARGE_BATCH, "1 KB records, 1 MB batches", stage.goal(defaults=1)),
    ):
        run = partial(throughput, stage.broker, data.idempotent(total // PRODUCERS, value_size, batch_bytes))
        yield contest(run, f"Produce {total // MB} MB in idempotent raw frames: {sizes}", "MB/s", goal)
    # Beside the last row, and as often. It is the same for every contender.
    run = partial(_disk, stage.directory(), total // PRODUCERS)
    yield contest(
        run, "Write and sync as much to four files, without a broker", "MB/s", None, times=2, warm_ups=0
    )
    # With this setting Kafka too syncs before it answers.
    synced = {"config": {"flush.messages": 1}, "producers": 16, "in_flight": 1}
    total = stage.scaled(50 * MB)
    run = partial(throughput, stage.broker, data.idempotent(total // 16, 100, data.SMALL_BATCH), **synced)
    title = f"Produce {total // MB} MB with fsync before the reply: 16 producers, 16 KB batches"
    yield contest(run, title, "MB/s", stage.goal(defaults=4))


def _disk(directory, size):
    """As many megabytes between syncs as a connection has in flight."""
    block = b"".join(data.stream(load.IN_FLIGHT * data.LARGE_BATCH, 1000, data.LARGE_BATCH))

    def write(number):
        with open(directory / str(number), "wb", buffering=0) as file:
            for _ in range(count):
                file.write(block)
                os.fsync(file.fileno())

    count = max(1, size // len(block))
    await_quiet()
    warm_memory(2 * PRODUCERS * size)
    with ThreadPoolExecutor(PRODUCERS) as pool:
        seconds = timed(lambda: list(pool.map(write, range(PRODUCERS))))
    for path in directory.iterdir():
        path.unlink()
    return Sample(PRODUCERS * count * len(block) / MB / seconds)
