"""A backup and a restore beside a copy of the files, and a move beside replication."""

import os
import shutil
import statistics
import subprocess
import time

from cordwood_client import TopicPartition
from cordwood_client.blocking import Admin
from harness import data, load
from harness.meter import MB, await_quiet, resident_bytes, timed, warm_memory
from harness.stage import run_parts
from support.broker import CORDWOOD
from support.waiting import eventually

_PARTITIONS = 4


def _command(*arguments):
    """Its seconds and its peak memory, from launch to exit."""
    started = time.perf_counter()
    process = subprocess.Popen(
        [CORDWOOD, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    peak = 0
    while process.poll() is None:
        peak = max(peak, resident_bytes([process.pid]))
        time.sleep(0.02)
    assert process.returncode == 0, arguments
    return time.perf_counter() - started, peak / MB


def backup(stage):
    broker, size = stage.broker, stage.scaled(2000 * MB)
    server = ("--bootstrap-server", broker.address)

    def copy(target):
        for folder in broker.data_dir.glob(f"{topic.name}-*"):
            shutil.copytree(folder, target / folder.name)
        os.sync()

    def prepared():
        await_quiet()
        warm_memory(size)

    def run():
        prepared()
        copying = timed(lambda: copy(target))
        shutil.rmtree(target)
        prepared()
        taking, memory = _command("backup", *server, "--to", target)
        again, _ = _command("backup", *server, "--to", target)
        prepared()
        restoring, more = _command(
            "restore", *server, "--from", target, "--topic", topic.name, "--as", "copy"
        )
        with Admin(broker.address) as admin:
            assert admin.offset("copy", 0, "latest") == admin.offset(topic.name, 0, "latest")
            admin.delete_topic("copy")
        shutil.rmtree(target)
        return size / MB / copying, copying / taking, copying / again, copying / restoring, max(memory, more)

    with broker.topic(_PARTITIONS) as topic:
        load.fill(topic, data.stream(size // _PARTITIONS, 1000, data.SMALL_BATCH))
        target = stage.directory()
        speed, *ratios, memory = map(
            statistics.median, zip(*stage.repeat(run, times=3, warm_ups=0), strict=True)
        )
    print(f"Copying the files of {size // MB} MB and syncing them: {speed:.0f} MB/s")
    print("Of that speed: a backup {:.2f} (goal 0.5), a second one {:.2f}, a restore {:.2f}".format(*ratios))
    print(f"Peak memory of either command: {memory:.0f} MB")


def move(stage):
    batches = data.stream(stage.scaled(100 * MB), 1000, data.SMALL_BATCH)

    def reassign(admin, topic):
        partitions = admin.describe_topic(topic.name).partitions
        others = {
            TopicPartition(topic.name, each.partition): [each.leader, *({1, 2, 3} - set(each.replicas))]
            for each in partitions
        }
        admin.reassign_partitions(others)
        eventually(lambda: not admin.list_reassignments())

    def run():
        with cluster.topic(3, replicas=2) as topic, Admin(cluster.address) as admin:
            await_quiet()
            replicating = timed(lambda: load.fill(topic, batches))
            await_quiet()
            return replicating, timed(lambda: reassign(admin, topic))

    with stage.contender.cluster(stage.directory()) as cluster:
        runs = stage.repeat(run, times=3, warm_ups=0)
    size, (replicating, moving) = (
        3 * sum(map(len, batches)) / MB,
        map(statistics.median, zip(*runs, strict=True)),
    )
    print(
        f"A move copies {size / moving:.0f} MB/s: {replicating / moving:.2f} of producing to two "
        "replicas (goal 0.5)"
    )


if __name__ == "__main__":
    run_parts(__doc__, {"backup": backup, "move": move})
