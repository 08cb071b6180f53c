"""How long writes stop when a leader goes, and what a cluster costs idle. Three brokers and three of etcd."""

import argparse
import contextlib
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from cordwood_client.blocking import Admin, Producer

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support.cluster import Cluster
from support.waiting import eventually

GOALS = {"SIGKILL": 5, "SIGTERM": 1}
WIDE_PARTITIONS = 1000


def write(producer, topic, partitions=(0,)):
    """The seconds until each of these partitions has acknowledged a record."""
    started = time.perf_counter()
    for delivery in [producer.send(topic, "x", partition=index) for index in partitions]:
        delivery.result()
    return time.perf_counter() - started


def await_balance(admin, topic):
    def balanced():
        partitions = admin.describe_topic(topic).partitions
        return all(each.isr == each.replicas and each.leader == each.replicas[0] for each in partitions)

    eventually(balanced, 300)


def longest_write(cluster, producer, topic, node, signal):
    """Write one record after another from the signal until the broker is gone and another has taken one."""
    process = cluster[node].process
    process.kill() if signal == "SIGKILL" else process.terminate()
    longest = 0
    while process.poll() is None:
        longest = max(longest, write(producer, topic))
    cluster[node].kill()
    return max(longest, write(producer, topic))


def failovers(cluster, admin, producer, rounds):
    rng = random.Random(1)
    for node in cluster.brokers:
        admin.create_topic(f"led-by-{node}", assignment=[[node, *(n for n in cluster.brokers if n != node)]])
    for signal, goal in GOALS.items():
        for role, rank in (("a leader", 1), ("a leader that is the controller", 0)):
            pauses = []
            for _ in range(rounds):
                node = cluster.controller_first()[rank]
                await_balance(admin, topic := f"led-by-{node}")
                write(producer, topic)
                time.sleep(rng.random())  # Anywhere between two heartbeats.
                pauses.append(longest_write(cluster, producer, topic, node, signal))
                cluster.start(node)
            median, worst = statistics.median(pauses), max(pauses)
            print(f"{signal} of {role}: median {median:.2f} s, worst {worst:.2f} s; goal: {goal} s")


def idle(cluster, label, seconds):
    processes = [psutil.Process(broker.process.pid) for broker in cluster.brokers.values()]
    processes.append(psutil.Process(cluster.etcd.members[0].process.pid))
    before = [sum(each.cpu_times()[:2]) for each in processes]
    time.sleep(seconds)
    *brokers, etcd = (
        100 * (sum(each.cpu_times()[:2]) - was) / seconds for each, was in zip(processes, before, strict=True)
    )
    print(f"Idle, {label}: the busiest broker uses {max(brokers):.1f} % of a core, etcd {etcd:.1f} %")


def wide_topic(cluster, admin, producer, count, seconds):
    def latency():
        return statistics.median(write(producer, "led-by-1") for _ in range(100))

    await_balance(admin, "led-by-1")
    narrow, started = latency(), time.perf_counter()
    admin.create_topic("wide", count, 3)
    write(producer, "wide", range(count))
    print(f"{count} partitions, 3 copies: created and written to in {time.perf_counter() - started:.1f} s")
    idle(cluster, f"with {count} partitions", seconds)
    print(f"A write to another topic takes {latency() / narrow:.1f} times as long as before")
    for signal in GOALS:
        await_balance(admin, "wide")
        node = cluster.controller_first()[0]
        led = [each.partition for each in admin.describe_topic("wide").partitions if each.leader == node]
        usual, started = write(producer, "wide", led), time.perf_counter()
        cluster[node].kill() if signal == "SIGKILL" else cluster[node].process.terminate()
        while admin_sees_as_leader(admin, node):
            time.sleep(0.1)
        write(producer, "wide", led)
        print(
            f"{signal} of the controller: its {len(led)} partitions have each taken a write elsewhere after "
            f"{time.perf_counter() - started:.1f} s ({usual:.1f} s without a fault)"
        )
        cluster[node].process.wait()
        cluster[node].kill()
        cluster.start(node)


def admin_sees_as_leader(admin, node):
    return any(each.leader == node for each in admin.describe_topic("wide").partitions)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only check that it works")
    parser.add_argument("--rounds", type=int, default=5, help="failovers of each kind (default: 5)")
    arguments = parser.parse_args()
    rounds, seconds, count = (1, 1, 20) if arguments.quick else (arguments.rounds, 10, WIDE_PARTITIONS)
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(
            Cluster(stack.enter_context(tempfile.TemporaryDirectory()), etcd_size=3)
        )
        admin = stack.enter_context(Admin(cluster.bootstrap_servers))
        producer = stack.enter_context(Producer(cluster.bootstrap_servers, {"linger.ms": 0}))
        failovers(cluster, admin, producer, rounds)
        idle(cluster, "with 3 partitions", seconds)
        wide_topic(cluster, admin, producer, count, seconds)


if __name__ == "__main__":
    main()
