"""Read four partitions from the beginning, out of the page cache, 1 MiB at a time."""

from harness import data, load
from harness.contest import contest
from harness.meter import MB, Meter, await_quiet
from harness.report import Goal, Sample

_PARTITIONS, _PASSES = 4, 4


def contests(stage):
    batches = data.stream(stage.scaled(500 * MB) // _PARTITIONS, 100, data.SMALL_BATCH)
    megabytes = _PASSES * _PARTITIONS * sum(map(len, batches)) / MB

    def run():
        with Meter(stage.broker.pids) as meter:
            for _ in range(_PASSES):
                load.replay(readers)
        return Sample(megabytes / meter.seconds, meter)

    with stage.broker.topic(_PARTITIONS) as topic, load.connections(load.Reader, topic) as readers:
        load.fill(topic, batches)
        load.check(readers, batches)
        await_quiet()
        yield contest(
            run, f"Read {megabytes:,.0f} MB from the beginning", "MB/s", Goal(1), times=9, warm_ups=3
        )
