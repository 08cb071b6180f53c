"""What removal costs: erasing against compacting, writing under a full budget, and expiry at scale."""

import contextlib
import itertools
import random
import statistics
import threading
import time
from collections import defaultdict

from cordwood.records import HEADER_SIZE, encode_batch, read_header
from cordwood_client.blocking import Admin
from harness import data, load
from harness.brokers import CORDWOOD_DEFAULTS, Cordwood
from harness.meter import MB, Meter, await_quiet, timed
from harness.stage import run_parts
from rows.compaction import ON_REQUEST_ONLY
from support.disk_contents import du
from support.wire import Wire

BUDGET = 2000 * MB
RETENTION_MS = 5000
WRITE_SECONDS = 0.5
"""How often each partition gets a record."""
PER_REQUEST = 100


def erasure(stage):
    updates = data.updates(stage.scaled(8_200_000), 100)
    keys = [data.key_of(number) for number in range(10_000)]
    with CORDWOOD_DEFAULTS.process(stage.directory()) as process, Admin(process.address) as admin:
        broker = CORDWOOD_DEFAULTS.running(process)
        jobs = {
            "Compact": admin.clean,
            "Erase 1 key": lambda name: admin.erase(name, keys[:1]),
            "Erase 10,000 keys": lambda name: admin.erase(name, keys),
        }

        def run(job):
            with broker.topic(config=ON_REQUEST_ONLY) as topic:
                load.fill(topic, updates.batches)
                await_quiet()
                return timed(lambda: job(topic.name))

        runs = stage.repeat(lambda: [run(job) for job in jobs.values()], 3, warm_ups=0)
    print(f"{sum(map(len, updates.batches)) // MB:,} MB in one partition")
    medians = list(map(statistics.median, zip(*runs, strict=True)))
    for label, seconds in zip(jobs, medians, strict=True):
        print(f"  {label:<24}{seconds:6.2f} s  {seconds / medians[0]:5.2f} of compacting")


def budget(stage):
    limit = max(stage.scaled(BUDGET), 50 * MB)
    contenders = (CORDWOOD_DEFAULTS, Cordwood("Budget", {"cordwood.disk.budget": limit}))
    for label, batch_bytes in (("16 KB", data.SMALL_BATCH), ("1 MB", data.LARGE_BATCH)):
        batches = data.stream(limit // 8, 1000, batch_bytes)
        with contextlib.ExitStack() as stack:
            processes = [stack.enter_context(each.process(stage.directory())) for each in contenders]
            brokers = list(map(Cordwood.running, contenders, processes))
            topics = [stack.enter_context(broker.topic(4)) for broker in brokers]

            def run(topic, batches=batches):
                await_quiet()
                return 4 * sum(map(len, batches)) / MB / timed(lambda: load.fill(topic, batches))

            runs = stage.repeat(lambda topics=topics: list(map(run, topics)), warm_ups=2)
            used = du(processes[1].data_dir)
        free, full = map(statistics.median, zip(*runs, strict=True))
        print(
            f"{label} batches: {free:,.0f} MB/s without a budget, and {full:,.0f} under a full one: "
            f"{full / free:.2f}. It then used {used / limit:.0%} of {limit // MB} MB"
        )


def write_to_all(address, topic, partitions, stop, written):
    batch = bytes(encode_batch([(None, bytes(100), None, None)], now_ms=data.NOW_MS))
    runs = [partitions[at : at + PER_REQUEST] for at in range(0, len(partitions), PER_REQUEST)]
    with Wire(address) as wire:

        def frame(run):
            wanted = [{"name": topic, "partition_data": [{"index": each, "records": batch} for each in run]}]
            return wire.frame("produce", 7, acks=-1, timeout=60_000, topic_data=wanted)

        frames, due = list(map(frame, runs)), time.monotonic()
        for run, request in itertools.cycle(zip(runs, frames, strict=True)):
            if stop.wait(max(0, due - time.monotonic())):
                return
            wire.socket.sendall(request)
            wire.receive_frame()
            due = max(due + WRITE_SECONDS / len(runs), time.monotonic() - WRITE_SECONDS)
            written.append(len(run))


def overdue_seconds(wire, topic, partitions):
    """How far past the limit the oldest readable record of each partition was when it was asked for."""
    asked = [
        {"name": topic, "partitions": [{"partition_index": each, "timestamp": 0} for each in partitions]}
    ]
    now_ms = time.time() * 1000
    found = wire.call("list_offsets", 5, replica_id=-1, topics=asked)["topics"][0]["partitions"]
    return [(now_ms - each["timestamp"] - RETENTION_MS) / 1000 for each in found if each["offset"] >= 0]


def overdue_on_disk_seconds(folder):
    oldest = min(folder.glob("*.log"), default=folder / "none yet")
    with contextlib.suppress(FileNotFoundError), oldest.open("rb") as segment:
        while len(raw := segment.read(HEADER_SIZE)) == HEADER_SIZE:
            if (header := read_header(raw)).record_count:
                return time.time() - (header.max_timestamp + RETENTION_MS) / 1000
            segment.seek(header.size - HEADER_SIZE, 1)
    return 0


def expire(label, broker, count, replicas, seconds):
    config, chance = (
        {"retention.ms": RETENTION_MS, "message.timestamp.type": "LogAppendTime"},
        random.Random(0),
    )
    with broker.topic(count, config, replicas) as topic, contextlib.ExitStack() as stack:
        led, stop, written, readable, stored = defaultdict(list), threading.Event(), [], [], []
        for index, address in enumerate(topic.leaders):
            led[address].append(index)
        writers = [
            threading.Thread(target=write_to_all, args=(at, topic.name, led[at], stop, written)) for at in led
        ]
        wires = {address: stack.enter_context(Wire(address)) for address in led}
        with Meter(broker.pids) as meter:
            for writer in writers:
                writer.start()
            until = time.monotonic() + seconds
            while time.monotonic() < until:
                for address, wire in wires.items():
                    readable += overdue_seconds(wire, topic.name, chance.sample(led[address], 5))
                folder = broker.data_dir / f"{topic.name}-{chance.choice(led[broker.address])}"
                stored.append(overdue_on_disk_seconds(folder))
                time.sleep(0.1)
            stop.set()
            for writer in writers:
                writer.join()
    rate, late = sum(written) / meter.seconds, sorted(readable)
    print(
        f"{label}, {count:,} partitions, {rate:,.0f} records/s: readable {late[len(late) * 99 // 100]:.2f} s "
        f"past the limit at p99, and {late[-1]:.2f} s at worst; on disk {max(stored):.1f} s at worst; "
        f"{meter.broker_cpu_seconds / meter.seconds:.2f} cores"
    )


def expiry(stage):
    with CORDWOOD_DEFAULTS.process(stage.directory()) as process:
        expire("Alone", CORDWOOD_DEFAULTS.running(process), stage.scaled(2000), 1, 8 if stage.quick else 40)


def expiry_in_a_cluster(stage):
    for count, replicas in ((2000, 1), (300, 3)):
        with CORDWOOD_DEFAULTS.cluster(stage.directory()) as cluster:
            count = max(stage.scaled(count), 30)
            expire(f"3 brokers, {replicas} of each", cluster, count, replicas, 8 if stage.quick else 40)


PARTS = {"erase": erasure, "budget": budget, "expiry": expiry, "cluster": expiry_in_a_cluster}


if __name__ == "__main__":
    run_parts(__doc__, PARTS)
