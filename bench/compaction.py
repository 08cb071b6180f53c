"""Compaction through a real broker, against a plain copy of the same files, and its memory for each key."""

import argparse
import os
import shutil
import statistics
import time

from harness import data
from harness.brokers import CORDWOOD_DEFAULTS
from harness.meter import Meter, resident_bytes, warm_memory
from harness.report import summary
from harness.stage import Stage
from rows.compaction import dirty_topic


def seconds_to_copy(source, target):
    """By plain reads and writes, since a file system may answer a request to copy by sharing the blocks."""
    warm_memory(2 * sum(segment.stat().st_size for segment in source.glob("*.log")))
    started = time.perf_counter()
    for segment in source.glob("*.log"):
        with segment.open("rb") as original, (target / segment.name).open("wb") as copy:
            shutil.copyfileobj(original, copy, 1 << 20)
    seconds = time.perf_counter() - started
    shutil.rmtree(target)
    os.sync()
    return seconds


def one_round(stage, updates):
    """In a broker that has never compacted, so that no memory of an earlier round can be reused."""
    with stage.contender.process(stage.directory()) as process:
        broker = stage.contender.running(process)
        with dirty_topic(broker, updates) as topic:
            copying = seconds_to_copy(broker.data_dir / f"{topic.name}-0", stage.directory())
            before = resident_bytes(broker.pids)
            with Meter(broker.pids, sample_seconds=0.002) as meter:
                compacting = broker.compact(topic)
    return copying, compacting, (meter.peak_bytes - before) / len(updates.last_offsets)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only check that it works")
    with Stage(CORDWOOD_DEFAULTS, parser.parse_args().quick) as stage:
        updates = data.updates(stage.scaled(5_000_000), 100)
        copying, compacting, per_key = zip(
            *stage.repeat(lambda: one_round(stage, updates), warm_ups=0), strict=True
        )
    print(f"{updates.records:,} records, {len(updates.last_offsets):,} keys, 100 B values; median (range)")
    print(f"Plain copy, not synced  {summary(copying)} s")
    print(f"Compaction, synced      {summary(compacting)} s")
    ratio = statistics.median(compacting) / statistics.median(copying)
    print(f"Ratio                   {ratio:.1f}; goal: at most 8")
    print(f"Peak resident growth    {summary(per_key)} B a key; goal: at most 40")


if __name__ == "__main__":
    main()
