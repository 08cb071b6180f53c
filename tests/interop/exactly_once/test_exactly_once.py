"""Applications written for Kafka give exact results while they and the brokers are killed."""

import contextlib
import random
import re
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from cordwood_client.blocking import Admin, Consumer, Producer
from support.cluster import STEADY, Cluster
from support.kafka import java_command
from support.programs import require
from support.waiting import eventually

HERE = Path(__file__).parent
SETTINGS = {
    **STEADY,
    "offsets.topic.num.partitions": 2,
    "transaction.state.log.num.partitions": 2,
    "transaction.state.log.segment.bytes": 4096,
    "offsets.topic.segment.bytes": 4096,
    "log.cleaner.backoff.ms": 300,
}
PLACES = [[1, 2, 3], [2, 3, 1]]
SLOW_SECONDS = 240

pytestmark = [pytest.mark.timeout(900), pytest.mark.xdist_group("exactly-once")]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), settings=SETTINGS) as running:
        yield running


@contextlib.contextmanager
def killed_afterwards(command, log_path):
    with log_path.open("w") as log:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()
        print(f"--- {log_path.name}\n{log_path.read_text()[-3000:]}")


class Output:
    """All that has been committed to a topic, read as it comes."""

    def __init__(self, consumer, topic):
        consumer.subscribe(topic)
        self.consumer, self.records = consumer, []

    def reaches(self, count, process):
        def enough():
            assert process.poll() is None, "the application gave up"
            self.records += self.consumer.poll(0.1, 10_000)
            return len(self.records) >= count

        eventually(enough, SLOW_SECONDS)


@contextlib.contextmanager
def clients(cluster, output_topic):
    reading = {"isolation.level": "read_committed", "auto.offset.reset": "earliest"}
    servers = cluster.bootstrap_servers
    with Producer(servers) as producer, Consumer(servers, reading) as consumer:
        yield producer, Output(consumer, output_topic)


def crash_and_restart(cluster, node):
    cluster.crash(node)
    cluster.start(node)
    for topic in cluster.ask(node, "GET", "/topics")["topics"]:
        for partition in range(len(PLACES)):
            cluster.await_in_sync(topic["name"], partition)


def test_a_confluent_kafka_loop_copies_each_record_once(cluster, tmp_path):
    for name in ("source", "sink"):
        cluster.create_topic(name, PLACES)
    command, sent = [sys.executable, HERE / "copier.py", cluster.bootstrap_servers], []
    with clients(cluster, "sink") as (producer, output):

        def feed(count):
            for number in range(len(sent), len(sent) + count):
                sent.append((b"%d" % (number % 7), b"record-%d" % number))
                producer.send("source", sent[-1][1], key=sent[-1][0])

        for node in cluster.brokers:
            with killed_afterwards(command, tmp_path / f"copier-{node}.log") as process:
                feed(400)
                output.reaches(len(sent) - 350, process)
                crash_and_restart(cluster, node)
                feed(400)
                output.reaches(len(sent) - 350, process)
        with killed_afterwards(command, tmp_path / "copier.log") as process:
            feed(7)
            output.reaches(len(sent), process)
            with Admin(cluster.bootstrap_servers) as admin:
                eventually(lambda: sum(admin.group_offsets("copier").values()) == len(sent))
        output.records += output.consumer.poll(0.3)

    def by_key(pairs):
        return sorted(pairs, key=lambda pair: pair[0])

    assert by_key((each.key, each.value) for each in output.records) == by_key(
        (k, v.upper()) for k, v in sent
    )
    assert sum(len(cluster.records(1, "sink", each)) for each in (0, 1)) > len(sent), "nothing was aborted"
    for name in ("__transaction_state", "__consumer_offsets"):
        eventually(lambda name=name: f"Compacted {name}" in cluster[3].log)


def test_kafka_streams_counts_each_word_once_and_restores_from_its_compacted_changelog(cluster, tmp_path):
    require("java", "javac", "mvn")
    for name in ("lines", "counts"):
        cluster.create_topic(name, PLACES)
    properties = {
        "bootstrap.servers": cluster.bootstrap_servers,
        "application.id": "words",
        "processing.guarantee": "exactly_once_v2",
        "replication.factor": 3,
        "statestore.cache.max.bytes": 0,
        "max.poll.records": 50,
        "group.instance.id": "the-one",
        "transaction.timeout.ms": 10_000,
    }
    command = [
        *java_command(HERE / "WordCount.java"),
        *(f"{key}={value}" for key, value in properties.items()),
    ]
    rng, words = random.Random(1), Counter()

    def application(run):
        """Each run starts with no state of its own."""
        return killed_afterwards([*command, f"state.dir={tmp_path}/state-{run}"], tmp_path / f"run-{run}.log")

    with clients(cluster, "counts") as (producer, output), Admin(cluster.bootstrap_servers) as admin:

        def feed(lines):
            for _ in range(lines):
                words.update(line := [f"word{rng.randrange(20)}" for _ in range(5)])
                producer.send("lines", " ".join(line))

        with application(1) as process:
            feed(600)
            output.reaches(1, process)
            feed(400)
            crash_and_restart(cluster, 1)
            output.reaches(words.total(), process)
            admin.clean("words-tally-changelog")
            compacted = words.total()
            feed(400)
            output.reaches(compacted + 1, process)
        with application(2) as process:
            feed(200)
            output.reaches(len(output.records) + 1, process)
            feed(200)
            crash_and_restart(cluster, 2)
            output.reaches(words.total(), process)
            output.records += output.consumer.poll(1)

    counts = defaultdict(list)
    for record in output.records:
        counts[record.key.decode()].append(int(record.value))
    assert counts == {word: list(range(1, total + 1)) for word, total in words.items()}
    restored = sum(map(int, re.findall(r"restored (\d+) records", (tmp_path / "run-2.log").read_text())))
    assert len(words) <= restored < compacted, "it restored nothing, or all that was ever written"
