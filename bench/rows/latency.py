"""From produce to consume at 10,000 records/s, for as long as another topic is being compacted.

Each batch is timed from when it was due, not from when it was sent, so a stall counts in full.
"""

import contextlib
import select
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from cordwood.records import Codec
from harness import data, load
from harness.contest import contest
from harness.meter import Meter
from harness.report import Sample
from rows.compaction import dirty_topic
from support.waiting import PATIENCE_SECONDS

_RECORDS_PER_BATCH, _INTERVAL_SECONDS = 10, 0.001


def _delays(topic, is_over):
    """Send a batch at each interval until `is_over`, and return how late each reached the consumer."""
    (batch,) = data.encode(range(_RECORDS_PER_BATCH), 100, data.SMALL_BATCH)
    delays = []
    with (
        contextlib.closing(load.Writer(topic, 0)) as writer,
        contextlib.closing(load.Reader(topic, 0, wait_ms=500)) as reader,
    ):
        reader.ask()
        started = time.perf_counter()
        while (sending := writer.sent < 2 or not is_over()) or len(delays) < writer.sent:
            wait = (
                started + writer.sent * _INTERVAL_SECONDS - time.perf_counter()
                if sending
                else PATIENCE_SECONDS
            )
            if wait <= 0:
                writer.send(batch)
            ready, _, _ = select.select([reader, writer], [], [], max(wait, 0))
            assert ready or sending, "a record never arrived"
            if writer in ready:
                writer.collect()
            for reply in reader.replies() if reader in ready else ():
                elapsed = time.perf_counter() - started
                for header, _ in reader.take(reply):
                    assert header.base_offset == len(delays) * _RECORDS_PER_BATCH, "a batch is out of place"
                    delays.append(elapsed - len(delays) * _INTERVAL_SECONDS)
                reader.ask()
    return delays


def contests(stage):
    broker, updates = stage.broker, data.updates(stage.scaled(5_000_000), 100, Codec.NONE)

    def run():
        with dirty_topic(broker, updates) as dirty, broker.topic() as live, ThreadPoolExecutor(1) as pool:
            compaction = pool.submit(broker.compact, dirty)
            with Meter(broker.pids) as meter:
                delays = _delays(live, compaction.done)
            compaction.result()
        return Sample(1000 * statistics.quantiles(delays, n=100, method="inclusive")[-1], meter)

    with broker.topic() as topic:
        warm_at = time.monotonic() + (0.1 if stage.quick else 8 if broker.is_kafka else 1)
        _delays(topic, lambda: time.monotonic() > warm_at)
    title = "Produce to consume at 10,000 records/s while compacting, 99th percentile"
    yield contest(run, title, "ms", stage.goal(defaults=0.5, at_most=True), times=3, warm_ups=0)
