"""What must leave the files, by erasure, request, cap or budget, and what must stay in them."""

import asyncio
import math
from types import MappingProxyType

from cordwood_client import Admin
from simulation.workloads.base import CLIENT, ONE_TRY, may_fail, until
from simulation.workloads.marked import Marked
from support.history import Violation


class Erasing(Marked):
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


class Reclaiming(Marked):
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


class Budget(Marked):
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
