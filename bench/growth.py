"""Whether any cost grows faster than the job: each is measured at the usual size, and at ten times that.

Costs are the broker's CPU time. It needs about 7 GB under TMPDIR.
"""

import argparse
import contextlib
import os
import resource
import statistics
import time

import psutil

from harness import data, load
from harness.brokers import CORDWOOD, CORDWOOD_DEFAULTS, Cordwood
from harness.meter import MB, Meter, resident_bytes
from harness.report import rounded
from harness.stage import Stage
from rows.compaction import ON_REQUEST_ONLY, dirty_topic

_MAP_BYTES_PER_KEY = 24 / 0.9  # How log.cleaner.dedupe.buffer.size is turned into keys.


def compare(title, usual, large):
    print(f"\n{title}")
    for label in usual:
        ratio = f"{large[label] / usual[label]:.2f}" if usual[label] > 0 else ""
        print(f"  {label:<44}{rounded(usual[label]):>10}{rounded(large[label]):>10}{ratio:>8}", flush=True)


def bytes_read(process):
    """Through any system call, imports included. Only Linux counts them."""
    return psutil.Process(process.process.pid).io_counters().read_chars


def bytes_from_disk(process):
    return psutil.Process(process.process.pid).io_counters().read_bytes


def evict(folder):
    """Else the small log would be read from memory, and the large one perhaps from the disk."""
    for path in folder.glob("*.log"):
        with path.open("rb") as segment:
            os.posix_fadvise(segment.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def long_log(stage, copies):
    updates = data.updates(stage.scaled(5_000_000), 100)
    batches, records = updates.batches * copies, updates.records * copies
    with CORDWOOD_DEFAULTS.process(stage.directory()) as process:
        at_first_start = bytes_read(process)
        broker = CORDWOOD_DEFAULTS.running(process)
        with broker.topic(config=ON_REQUEST_ONLY) as topic:
            with Meter(broker.pids) as writing:
                load.fill(topic, batches)
            process.kill()
            started = time.perf_counter()
            broker = CORDWOOD_DEFAULTS.running(process.start())
            restart_seconds, recovered = time.perf_counter() - started, bytes_read(process) - at_first_start
            evict(broker.data_dir / f"{topic.name}-0")
            before = bytes_from_disk(process)
            with load.connections(load.Reader, topic) as readers, Meter(broker.pids) as reading:
                load.check(readers, batches)
            uncached = (bytes_from_disk(process) - before) / sum(map(len, batches))
            with Meter(broker.pids) as compacting:
                broker.compact(topic)
    return {
        "Produce, ns a record": 1e9 * writing.broker_cpu_seconds / records,
        "Read, ns a record": 1e9 * reading.broker_cpu_seconds / records,
        "Of that read from the disk, %": 100 * uncached,
        "Compact, ns a record": 1e9 * compacting.broker_cpu_seconds / records,
        "Peak memory while producing, MB": writing.peak_bytes / MB,
        "Peak memory while reading, MB": reading.peak_bytes / MB,
        "Peak memory while compacting, MB": compacting.peak_bytes / MB,
        "Restart after SIGKILL, s": restart_seconds,
        "Read by that restart, MB": recovered / MB,
    }


def small_key_map(stage, share):
    """The map holds that share of the keys."""
    updates = data.updates(stage.scaled(5_000_000), 100)
    size = max(2 << 20, int(len(updates.last_offsets) * share * _MAP_BYTES_PER_KEY))
    contender = Cordwood("Cordwood", {"log.cleaner.dedupe.buffer.size": size})
    with contender.process(stage.directory()) as process:
        broker = contender.running(process)
        with dirty_topic(broker, updates) as topic:
            before = resident_bytes(broker.pids)
            with Meter(broker.pids, sample_seconds=0.002) as meter:
                broker.compact(topic)
    return {
        "Compact, ns a record": 1e9 * meter.broker_cpu_seconds / updates.records,
        "log.cleaner.dedupe.buffer.size, MB": size / MB,
        "Peak growth of memory, MB": (meter.peak_bytes - before) / MB,
    }


def cost_of_rounds(stage, broker, one_round, size):
    """`one_round` writes `size` batches. Then the broker is left alone."""
    one_round()
    rounds = max(1, stage.scaled(20_000) // size)

    def run():
        with Meter(broker.pids) as meter:
            for _ in range(rounds):
                one_round()
        return 1e6 * meter.broker_cpu_seconds / (rounds * size)

    cost = statistics.median(stage.repeat(run, times=3, warm_ups=0))
    with Meter(broker.pids) as idle:
        time.sleep(0.2 if stage.quick else 4)
    return {
        "Produce, µs a batch of 2 KB": cost,
        "Idle, % of a core": 100 * idle.broker_cpu_seconds / idle.seconds,
        "Memory, MB": idle.peak_bytes / MB,
    }


def many_partitions(stage, count):
    (batch,) = data.encode(range(16), 100, data.SMALL_BATCH)

    def one_round():
        for partition in range(count):
            writer.aim_at(partition)
            writer.send(batch)
            writer.await_replies(leaving=load.IN_FLIGHT - 1)
        writer.await_replies()

    with CORDWOOD.process(stage.directory()) as process:
        broker = CORDWOOD.running(process)
        with broker.topic(count) as topic, contextlib.closing(load.Writer(topic, 0)) as writer:
            return cost_of_rounds(stage, broker, one_round, count)


def many_connections(stage, count):
    (batch,) = data.encode(range(16), 100, data.SMALL_BATCH)

    def one_round():
        for writer in writers:
            writer.send(batch)
        for writer in writers:
            writer.await_replies()

    with CORDWOOD.process(stage.directory()) as process, contextlib.ExitStack() as stack:
        broker = CORDWOOD.running(process)
        topic = stack.enter_context(broker.topic())
        writers = [stack.enter_context(contextlib.closing(load.Writer(topic, 0))) for _ in range(count)]
        return cost_of_rounds(stage, broker, one_round, count)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only check that it works")
    quick = parser.parse_args().quick
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 4096), hard))
    print("Goals: cost within 1.5 times, memory flat in the size of the log, idle under 1 % of a core")
    with Stage(CORDWOOD, quick) as stage:
        for what, check, usual in (
            ("partitions", many_partitions, 200),
            ("connections", many_connections, 100),
        ):
            few, many = stage.scaled(usual), stage.scaled(10 * usual)
            compare(f"{few:,} and {many:,} {what}", check(stage, few), check(stage, many))
        compare(
            "A key map for all the keys, and for half", small_key_map(stage, 1.1), small_key_map(stage, 0.5)
        )
        records = stage.scaled(5_000_000)
        compare(f"{records:,} and {10 * records:,} records", long_log(stage, 1), long_log(stage, 10))


if __name__ == "__main__":
    main()
