"""Committed offsets alone, and inside the transactions of a group that copies one topic to another."""

import asyncio
from collections import Counter, defaultdict
from itertools import chain

from cordwood_client import Admin, Consumer, Producer
from simulation.workloads.base import CLIENT, ONE_TRY, READER, Workload, may_fail, until
from simulation.workloads.transactions import transactional
from support.history import Violation
from support.workload import poll_past_damage

CLASSIC = {"session.timeout.ms": 4000, "heartbeat.interval.ms": 1000, "max.poll.interval.ms": 10_000}
PROTOCOLS = (CLASSIC, {"group.protocol": "consumer", "max.poll.interval.ms": 10_000})


class Commits(Workload):
    """Each group has one client, which commits ever higher offsets and reads them back."""

    async def prepare(self, admin):
        (self.partition,) = await self.create_topic(admin, "committed", 1)
        self.found = []
        for group in (groups := ("red", "green", "blue")):
            await admin.alter_group_offsets(group, {self.partition: 0})
        self.groups = groups

    async def run(self):
        await asyncio.gather(*map(self._commit, self.groups))

    def violations(self, *, finished):
        return self.found

    async def _commit(self, group):
        acknowledged, unknown, offset = 0, set(), 0
        async with Admin(self.cluster.servers, ONE_TRY) as admin:
            while True:
                await self.pause(0.4)
                with may_fail(f"Reading the offset of {group}"):
                    last = self.healed.is_set()
                    read = (await admin.group_offsets(group)).get(self.partition)
                    if read != acknowledged and read not in unknown:
                        self.found.append(
                            Violation("commit lost", f"{group} is at {read}, not {acknowledged}")
                        )
                    if last:
                        return
                with may_fail(f"Committing for {group}"):
                    unknown.add(offset := offset + 1)
                    await admin.alter_group_offsets(group, {self.partition: offset})
                    unknown.remove(acknowledged := offset)


class ExactlyOnce(Workload):
    """Two members consume, transform and produce. Each starts afresh after any failure, in any protocol."""

    async def prepare(self, admin):
        self.sources = await self.create_topic(admin, "source", 2)
        self.sinks = await self.create_topic(admin, "sink", 2)
        self.written, self.copied = defaultdict(list), defaultdict(list)

    async def run(self):
        async with asyncio.TaskGroup() as tasks:
            others = [
                tasks.create_task(each) for each in (self._copy("one"), self._copy("two"), self._read())
            ]
            await self._write()
            await until(lambda: all(values[-1] in self.copied[at] for at, values in self.written.items()))
            for task in others:
                task.cancel()

    def violations(self, *, finished):
        for index, copied in self.copied.items():
            if doubled := [value for value, count in Counter(copied).items() if count > 1]:
                yield Violation("doubled", f"partition {index} has {doubled[0]} twice")
            elif copied != self.written[index][: len(copied)]:
                yield Violation("skipped", f"partition {index} has {copied}")

    async def _write(self):
        async with Producer(
            self.cluster.servers, {**CLIENT, "delivery.timeout.ms": "1h", "max.block.ms": "1h"}
        ) as producer:
            while not self.healed.is_set():
                topic, index = self.random.choice(self.sources)
                self.written[index].append(value := b"%d" % len(self.written[index]))
                await producer.send(topic, value, partition=index)
                await self.pause(0.4)

    async def _copy(self, name):
        member = {**READER, "group.id": "copier", "enable.auto.commit": False, "default.api.timeout.ms": 5000}
        while True:
            with may_fail(f"Copier {name}"):
                async with Producer(self.cluster.servers, transactional(name)) as producer:
                    await producer.init_transactions()
                    async with Consumer(
                        self.cluster.servers, member | self.random.choice(PROTOCOLS)
                    ) as consumer:
                        await consumer.subscribe(["source"])
                        while True:
                            await self._copy_some(consumer, producer)
            await self.pause(0.5)

    async def _copy_some(self, consumer, producer):
        if records := await consumer.poll(1):
            group = consumer.group_metadata()
            async with producer.transaction():
                for record in records:
                    await producer.send("sink", record.value, partition=record.partition)
                offsets = {(each.topic, each.partition): each.offset + 1 for each in records}
                await producer.send_offsets_to_transaction(offsets, group)

    async def _read(self):
        async with Consumer(self.cluster.servers, {**READER, "default.api.timeout.ms": "1h"}) as consumer:
            await consumer.assign(self.sinks)
            while True:
                for record in await poll_past_damage(consumer):
                    self.copied[record.partition].append(record.value)


class Rebalancing(Workload):
    """Members come and go. A partition is taken only from one that has let go, or has been removed."""

    async def prepare(self, admin):
        self.partitions = await self.create_topic(admin, "shared-out", 5)
        self.found = []
        self.shares = {}
        """For each member: its partitions, and for each whether another has been given it since."""

    async def run(self):
        async with asyncio.TaskGroup() as tasks:
            members = [tasks.create_task(self._take_part(name)) for name in "abc"]
            await self.healed.wait()
            shares = self.shares.values()
            await until(lambda: all(shares) and sorted(chain(*shares)) == self.partitions)
            for task in members:
                task.cancel()

    def violations(self, *, finished):
        return self.found

    async def _take_part(self, name):
        config = {
            **READER,
            "group.id": "sharers",
            "enable.auto.commit": False,
            "default.api.timeout.ms": 5000,
        }
        while True:
            self.shares[name], protocol = {}, self.random.choice((*PROTOCOLS, PROTOCOLS[1], PROTOCOLS[1]))
            with may_fail(f"Member {name}"):
                async with Consumer(self.cluster.servers, config | protocol) as consumer:
                    await consumer.subscribe(["shared-out"], **self._callbacks(consumer, self.shares[name]))
                    while self.healed.is_set() or self.random.random() < 0.93:
                        await consumer.poll(0.5)
            await self.pause(1)

    def _callbacks(self, consumer, share):
        def on_assign(partitions):
            for other in self.shares.values():
                other.update(dict.fromkeys(other.keys() & partitions, True))
            share.update(dict.fromkeys(partitions, False))

        def on_lost(partitions):
            for each in partitions:
                share.pop(each, None)

        async def on_revoke(partitions):
            if taken := [each for each in partitions if share.get(each)]:
                with may_fail("A commit by a removed member"):
                    await consumer.commit(dict.fromkeys(taken, 0))
                    self.found.append(Violation("two owners", f"{taken} had two members that could commit"))
            on_lost(partitions)

        return {"on_assign": on_assign, "on_revoke": on_revoke, "on_lost": on_lost}
