"""Read partitions from the beginning, out of the page cache, 1 MiB at a time."""

from dataclasses import replace

from harness import data, load
from harness.contest import contest
from harness.meter import MB, Meter, await_quiet
from harness.report import Sample

_PARTITIONS = 4


def reading(broker, topic, batches, passes, how, goal):
    """A contest over a topic that holds those batches in each partition."""
    megabytes = passes * len(topic.leaders) * sum(map(len, batches)) / MB

    def run():
        with Meter(broker.pids) as meter:
            for _ in range(passes):
                load.replay(readers)
        return Sample(megabytes / meter.seconds, meter)

    with load.connections(load.Reader, topic) as readers:
        load.check(readers, batches)
        await_quiet()
        yield contest(
            run, f"Read {megabytes:,.0f} MB from the beginning{how}", "MB/s", goal, times=7, warm_ups=3
        )


def contests(stage):
    broker, batches = stage.broker, data.stream(stage.scaled(400 * MB) // _PARTITIONS, 100, data.SMALL_BATCH)
    with broker.topic(_PARTITIONS) as topic:
        load.fill(topic, batches)
        yield from reading(broker, topic, batches, 4, "", stage.goal(defaults=1.1))
        address, context = broker.tls
        secured = replace(topic, leaders=[address] * _PARTITIONS, tls=context)
        yield from reading(broker, secured, batches, 1, ", over TLS", stage.goal(defaults=1))
