"""Transactions that commit, abort or are abandoned, and `read_committed` readers."""

import asyncio

from cordwood_client import Consumer, Producer
from simulation.workloads.base import CLIENT, READER, Workload, may_fail, until
from support.history import Entry, History
from support.transaction_history import TransactionHistory, check_transactions
from support.workload import poll_past_damage

_PRODUCERS, _READERS = ("ann", "bob"), ("eve", "late")


def transactional(name):
    timeouts = {"transaction.timeout.ms": 8000, "max.block.ms": 5000, "delivery.timeout.ms": 5000}
    return {**CLIENT, **timeouts, "transactional.id": name}


class Transactions(Workload):
    async def prepare(self, admin):
        compacted = {"cleanup.policy": "compact", "max.compaction.lag.ms": 500}
        self.history = TransactionHistory(
            {partition: History() for partition in await self.create_topic(admin, "orders", 2)}
            | {
                each: History(compacted=True)
                for each in await self.create_topic(admin, "stock", 1, compacted)
            }
        )
        self._last_ids = set()

    async def run(self):
        async with asyncio.TaskGroup() as tasks:
            readers = [tasks.create_task(self._read("eve"))]
            await asyncio.gather(*map(self._transact, _PRODUCERS))
            readers.append(tasks.create_task(self._read("late")))  # It sees what the cleaner has left.
            await until(lambda: all(self._last_ids <= self._ids_read(name) for name in _READERS))
            for reader in readers:
                reader.cancel()

    def violations(self, *, finished):
        return [each for each in check_transactions(self.history) if finished or each.kind == "aborted read"]

    async def _transact(self, name):
        """Each new producer fences the one before it. The last transaction writes to every partition."""
        while True:
            producer = Producer(self.cluster.servers, transactional(name))
            with may_fail(f"A transaction of {name}"):
                await producer.init_transactions()
                while await self._one(producer, name, last=(last := self.healed.is_set())):
                    if last:
                        return
                    await self.pause(0.5)
            await self.pause(0.2)

    async def _one(self, producer, name, *, last=False):
        """False if it abandons the transaction, as a producer that crashes does."""
        partitions = list(self.history.partitions)
        attempt = self.history.begin(name)
        attempt.committed = False
        await producer.begin_transaction()
        for topic, index in (
            partitions if last else self.random.choices(partitions, k=self.random.randint(1, 4))
        ):
            write = self.history.write(attempt, (topic, index), f"{name}{self.random.randrange(4)}".encode())
            await producer.send(topic, write.value, key=write.key, partition=index, headers=write.headers)
        await producer.flush()
        ending = "commit" if last else self.random.choices(("commit", "abort", "abandon"), (6, 3, 1))[0]
        if ending == "commit":
            attempt.committed = None
            await producer.commit_transaction()
            attempt.committed = True
        elif ending == "abort":
            await producer.abort_transaction()
        if last:
            self._last_ids.update(attempt.writes)
        return ending != "abandon"

    async def _read(self, name):
        partitions = self.history.partitions
        async with Consumer(self.cluster.servers, {**READER, "default.api.timeout.ms": "1h"}) as consumer:
            await consumer.assign(partitions)
            while True:
                for record in await poll_past_damage(consumer):
                    entry = Entry.of(record.offset, record.key, record.value, record.headers)
                    partitions[record.topic, record.partition].reads[name].append(entry)

    def _ids_read(self, name):
        return {entry.id for history in self.history.partitions.values() for entry in history.reads[name]}
