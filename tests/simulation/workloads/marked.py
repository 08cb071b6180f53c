"""Writes whose values a search of the files can find."""

import contextlib
import re
from typing import NamedTuple

from cordwood_client import Producer
from simulation.cluster import DATA
from simulation.workloads.base import CLIENT, Workload
from support.disk_contents import searchable
from support.history import Violation


class Write(NamedTuple):
    number: int
    key: bytes
    partition: int
    offset: int


class Marked(Workload):
    topic = None
    config = None
    value_bytes = 0
    pause_seconds = 0.15

    async def prepare(self, admin):
        await self.create_topic(admin, self.topic, 2, self.config)
        self.writes, self.sent, self.found = [], 0, []

    async def write_until_healed(self):
        settings = {
            **CLIENT,
            "delivery.timeout.ms": "1h",
            "compression.type": self.random.choice(("none", "lz4")),
        }
        async with Producer(self.cluster.servers, settings) as producer:
            while not self.healed.is_set():
                index, deliveries = self.random.choice((0, 0, 0, 1)), []
                for _ in range(self.random.randint(1, 3)):
                    key, self.sent = b"key%d" % self.random.randrange(12), self.sent + 1
                    value = self._mark(self.sent) + self.random.randbytes(self.value_bytes)
                    sent = producer.send(self.topic, value, key=key, partition=index, **self.fields())
                    deliveries.append((self.sent, key, await sent))
                for number, key, delivery in deliveries:
                    self.writes.append(Write(number, key, index, (await delivery).offset))
                await self.pause(self.pause_seconds)

    def fields(self):
        """The next record's timestamp or headers."""
        return {}

    def on_disk(self, broker):
        with contextlib.suppress(FileNotFoundError):
            contents = searchable(broker.disk.contents(DATA).values())
            return set(map(int, re.findall(rb"<%s (\d+)>" % self.topic.encode(), contents)))
        return set()

    def remnants(self, gone):
        brokers = (each for each in self.cluster.brokers.values() if not each.left_while_down)
        held = ((broker.host, self.on_disk(broker) & gone) for broker in brokers)
        return [
            Violation("on disk", f"{host} holds {sorted(left)} of {self.topic}")
            for host, left in held
            if left
        ]

    def removed(self):
        starts = [max(log.start_offset for log in self._logs(index).values()) for index in range(2)]
        return {each.number for each in self.writes if each.offset < starts[each.partition]}

    def missing(self, may_be_gone):
        for index in range(2):
            for node, log in self._logs(index).items():
                held = {entry.offset: entry.value for entry in log.entries}
                for each in self.writes:
                    is_due = each.partition == index and each.number not in may_be_gone
                    if is_due and not held.get(each.offset, b"").startswith(self._mark(each.number)):
                        yield Violation("lost", f"broker {node} lacks {each} of {self.topic}")
                        break

    def _logs(self, index):
        return self.cluster.replica_logs(self.topic, index)

    def _mark(self, number):
        return b"<%s %d>" % (self.topic.encode(), number)
