"""What limits Cordwood with its defaults: the cores, the syncs of the disk, or the work for each request."""

import os
import statistics
from pathlib import Path

import psutil

from harness import data
from harness.brokers import CORDWOOD_DEFAULTS
from harness.meter import MB
from harness.stage import Stage, run_parts
from rows import compaction, produce, producers

_IN_MEMORY = Path("/dev/shm")


def _work(stage):
    small = data.idempotent(stage.scaled(25 * MB), 100, data.SMALL_BATCH)
    return {
        "librdkafka, MB/s": lambda broker: producers.stream(broker, stage.scaled(50_000))[0],
        "Raw frames of 16 KB, MB/s": lambda broker: produce.throughput(broker, small),
        "One record a request, records/s": lambda broker: producers.scattered(broker, stage.scaled(5000)),
    }


def _compare(stage, work, one, other, names):
    """`one` and `other` each give the broker to use next."""
    for title, run in work.items():
        pairs = stage.repeat(lambda run=run: (run(one()).value, run(other()).value), times=3, warm_ups=0)
        first, second = map(statistics.median, zip(*pairs, strict=True))
        print(
            f"{title}: {first:,.4g} {names[0]}, {second:,.4g} {names[1]}; ratio {second / first:.2f}",
            flush=True,
        )


def cores(stage):
    """The clients may use every core in both cases."""
    every = sorted(os.sched_getaffinity(0))

    def on(allowed):
        for thread in psutil.Process(stage.broker.pids[0]).threads():
            os.sched_setaffinity(thread.id, allowed)
        return stage.broker

    large = data.idempotent(stage.scaled(100 * MB), 1000, data.LARGE_BATCH)
    updates = data.updates(stage.scaled(2_000_000), 100)
    work = _work(stage) | {
        "Raw frames of 1 MB, MB/s": lambda broker: produce.throughput(broker, large),
        "Compaction, million records/s": lambda broker: compaction.rate(broker, updates),
    }
    _compare(stage, work, lambda: on(every[:1]), lambda: on(every), ("on one core", f"on {len(every)}"))


def disk(stage):
    """In memory a sync costs nothing, but is still asked for and waited for."""
    with Stage(CORDWOOD_DEFAULTS, stage.quick, _IN_MEMORY) as other:
        _compare(
            stage, _work(stage), lambda: stage.broker, lambda: other.broker, ("on the disk", "in memory")
        )


if __name__ == "__main__":
    run_parts(__doc__, {"cores": cores, "disk": disk})
