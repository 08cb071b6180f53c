"""What must leave the files, by erasure, request, cap or budget, and what must stay in them."""

import asyncio
import contextlib
import math
import re
from types import MappingProxyType
from typing import NamedTuple

from cordwood_client import Admin, Producer
from simulation.cluster import DATA
from simulation.workloads.base import CLIENT, ONE_TRY, Workload, may_fail, until
from support.disk_contents import searchable
from support.history import Violation


class Write(NamedTuple):
    number: int
    key: bytes
    partition: int
    offset: int


class _Marked(Workload):
    """Each value holds a number that a search of the files can find."""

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
                    deliveries.append(
                        (self.sent, key, await producer.send(self.topic, value, key=key, partition=index))
                    )
                for number, key, delivery in deliveries:
                    self.writes.append(Write(number, key, index, (await delivery).offset))
                await self.pause(self.pause_seconds)

    def on_disk(self, broker):
        with contextlib.suppress(FileNotFoundError):
            contents = searchable(broker.disk.contents(DATA).values())
            return set(map(int, re.findall(rb"<%s (\d+)>" % self.topic.encode(), contents)))
        return set()

    def remnants(self, gone):
        held = ((broker.host, self.on_disk(broker) & gone) for broker in self.cluster.brokers.values())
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


class Erasing(_Marked):
    """Keys are erased, and written again, over and over."""

    topic = "erased"

    async def run(self):
        self.erased, self.in_doubt = set(), {}
        """`in_doubt` has, for a key, the last write that an erasure may have covered."""
        await asyncio.gather(self.write_until_healed(), self._erase_until_healed())
        await until(lambda: not (self.cluster.stored("erasures/") or any(self.missing(self._may_be_gone()))))

    def violations(self, *, finished):
        yield from self.found
        yield from self.missing(self._may_be_gone())
        if finished:
            yield from self.remnants(self.erased)

    async def _erase_until_healed(self):
        async with Admin(self.cluster.servers, ONE_TRY) as admin:
            while not self.healed.is_set():
                await self.pause(2)
                key = b"key%d" % self.random.randrange(9)
                covered = {each.number for each in self.writes if each.key == key}
                before, self.in_doubt[key] = (
                    self.in_doubt.get(key, 0),
                    math.inf,
                )  # A lost request may land late.
                with may_fail("Erasing"):
                    receipt = await admin.erase(self.topic, key)
                    self.erased |= covered
                    self.in_doubt[key] = max(before, self.sent)
                    if receipt["complete"]:
                        self.found += self.remnants(covered)

    def _may_be_gone(self):
        return {each.number for each in self.writes if each.number <= self.in_doubt.get(each.key, 0)}


class Reclaiming(_Marked):
    """A cap on the topic and delete-records both trim it, at any offset."""

    topic = "reclaimed"
    _CAP = 8000
    config = MappingProxyType({"cordwood.retention.topic.bytes": _CAP, "cordwood.reclaim.lag.ms": 10_000})
    value_bytes = 100

    async def run(self):
        await asyncio.gather(self.write_until_healed(), self._delete_until_healed())
        await until(lambda: not any(self.violations(finished=True)))

    def violations(self, *, finished):
        removed = self.removed()
        yield from self.missing(removed)
        yield from self.remnants(removed)
        if (left := len(self.writes) - len(removed)) * self.value_bytes > self._CAP:
            yield Violation("kept", f"{left} records are more than the cap")

    async def _delete_until_healed(self):
        async with Admin(self.cluster.servers, CLIENT) as admin:
            while not self.healed.is_set():
                await self.pause(5)
                for write in self.random.sample(self.writes[-30:], min(1, len(self.writes))):
                    with may_fail("Deleting records"):
                        await admin.delete_records(self.topic, write.partition, write.offset)


class Budget(_Marked):
    """Several times as much is written as any disk may hold."""

    topic = "budgeted"
    takes_from_others = True
    value_bytes = 60_000
    _BUDGET = 8 << 20

    async def prepare(self, admin):
        await admin.alter_broker_config(None, {"cordwood.disk.budget": self._BUDGET})
        await admin.create_topic(self.topic, 2, 3)
        self.writes, self.sent, self.found = [], 0, []

    async def run(self):
        await asyncio.gather(self.write_until_healed(), self._watch_until_healed())
        await until(lambda: not any(self.missing(self.removed())))

    def violations(self, *, finished):
        yield from self.found[:1]
        yield from self.missing(self.removed())

    async def _watch_until_healed(self):
        while not self.healed.is_set():
            await asyncio.sleep(0.05)
            for broker in self.cluster.brokers.values():
                if (used := broker.disk.used_bytes) > self._BUDGET:
                    self.found.append(Violation("over budget", f"{broker.host} holds {used} bytes"))
