"""From launch to the first acknowledged record, and resident memory just after."""

import time

from harness import data, load
from harness.contest import Contest, Measure
from harness.meter import MB, await_quiet, resident_bytes
from harness.report import Sample


def contests(stage):
    batches = data.encode(range(1), 100, data.SMALL_BATCH)

    def start_again():
        process.stop()
        await_quiet()
        started = time.perf_counter()
        process.start()
        broker = stage.contender.running(process)
        with broker.topic() as topic:
            load.fill(topic, batches)
            seconds = time.perf_counter() - started
            with load.connections(load.Reader, topic) as readers:
                load.check(readers, batches)
        broker.load_everything()
        return Sample(seconds), Sample(resident_bytes(broker.pids) / MB)

    # The first start is not timed, since Kafka's includes formatting its storage.
    with stage.contender.process(stage.directory()) as process:
        measures = [
            Measure("Start to first acknowledged record", "s", stage.goal(defaults=0.1, at_most=True)),
            Measure("Resident memory, idle", "MB", stage.goal(defaults=0.13, at_most=True)),
        ]
        yield Contest(start_again, measures, warm_ups=0)
