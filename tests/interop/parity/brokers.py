"""The brokers that all scenarios share, and ways to know that one has caught up."""

import itertools
import threading

from interop.parity.side import TOPIC, Side, Topic, wall_ms
from support.broker import BrokerProcess
from support.kafka import RealKafka
from support.waiting import eventually
from support.wire import Wire

SETTINGS = {
    "log.initial.task.delay.ms": 0,
    "log.retention.check.interval.ms": 200,
    "log.cleaner.backoff.ms": 200,
    "log.cleaner.dedupe.buffer.size": 1_200_000,
    "log.flush.offset.checkpoint.interval.ms": 1000,
    "offsets.commit.timeout.ms": 60_000,
    "offsets.retention.minutes": 1,
    "offsets.retention.check.interval.ms": 500,
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
}


class Broker:
    is_kafka = False

    def __init__(self, process, address, data_dir):
        self.process, self.address, self.data_dir = process, address, data_dir
        self._cleaning = threading.Lock()
        self._passes = 0
        self._sentinels = None

    def await_metadata(self):
        """Wait until every change that has been answered is in force."""

    def await_cleaning(self):
        """Wait for two whole passes of retention and compaction that begin after this call."""
        wanted = self._passes + 3
        while self._passes < wanted:
            with self._cleaning:
                if self._passes < wanted:
                    self._await_one_pass()
                    self._passes += 1

    def _await_one_pass(self):
        """Give the broker one thing to expire and one to compact, and see them done.

        Kafka compacts the dirtiest log first. The ballast makes this one the cleanest, and so the last.
        """
        side = Side(self, "sentinel", wall_ms())
        with side.wire, side.unrecorded():
            if self._sentinels is None:
                compacted = side.topic({"cleanup.policy": "compact", "segment.ms": 1})
                compacted.write("ballast=" + "x" * 100_000, at=0)
                self._sentinels = side.topic({"retention.ms": 1}).name, compacted.name
            expiring, compacted = (Topic(side, name).ready() for name in self._sentinels)
            expired = expiring.write("k=v")
            superseded = compacted.write("k=old", "k=new", at=side.now - 2)
            compacted.write("k=roll", at=side.now)
            eventually(lambda: expiring.bounds()[0] > expired)
            eventually(lambda: compacted.fetch(superseded, max_bytes=1).batches[0].outline[2] == ["k=new"])


class Cordwood(Broker):
    def __init__(self, directory):
        process = BrokerProcess(directory, {**SETTINGS, "cordwood.mode": "kafka"})
        super().__init__(process, process.address, process.data_dir)


class Kafka(Broker):
    is_kafka = True

    def __init__(self, directory):
        # Checkpoints are left to a clean stop, so that a crash has one outcome.
        process = RealKafka(
            directory, {**SETTINGS, "log.flush.start.offset.checkpoint.interval.ms": 2**31 - 1}
        )
        super().__init__(process, process.bootstrap_servers, process.log_dir)
        self._marking = threading.Lock()
        self._marks = itertools.count(1)

    def await_metadata(self):
        """The controller answers before the broker has heard. Changes reach it in order, but a batch of
        them shows before all of it is applied: hence two marks."""
        with Wire(self.address) as wire:
            for _ in range(2):
                self._await_mark(wire)

    def _await_mark(self, wire):
        marker = {"resource_type": TOPIC, "resource_name": "marker"}
        with self._marking:
            mark = next(self._marks)
            if mark == 1:
                wire.create_topic("marker")
            change = {"name": "retention.bytes", "value": str(mark)}
            wire.call("incremental_alter_configs", 1, resources=[{**marker, "configs": [change]}])

        def shown():
            asked = [{**marker, "configuration_keys": ["retention.bytes"]}]
            return any(
                int(e["value"]) >= mark
                for e in wire.call("describe_configs", 4, resources=asked)["results"][0]["configs"]
            )

        eventually(shown)
