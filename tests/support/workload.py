"""Producers, readers and an observer that use a cluster through the bundled client, and keep histories."""

import asyncio
import contextlib
import random

from cordwood_client import Admin, Consumer, Producer
from cordwood_client.errors import CordwoodError, CorruptMessage
from support.history import Entry, History
from support.waiting import until

_KEYS = [f"key{number}".encode() for number in range(30)]
_MAX_UNSETTLED = 50
_CLIENT = {"request.timeout.ms": 2000, "retry.backoff.max.ms": 300}
_KEPT_WHEN_TRIMMING = 20


async def poll_past_damage(consumer):
    """A leader that meets damage tells the reader, and then hands over to a sound replica."""
    try:
        return await consumer.poll(1)
    except CorruptMessage:
        await asyncio.sleep(0.2)
        return []


class Workload:
    """Works on `histories`, which maps each (topic, partition) to its `History`."""

    def __init__(self, servers, histories: dict[tuple[str, int], History], seed, trimmed=(), slowness=1):
        self.histories = histories
        self._servers = servers
        self._seed = seed
        self._trimmed = trimmed
        self._slowness = slowness
        self._finishing = False

    @contextlib.asynccontextmanager
    async def running(self):
        """At the end of the block, which must have healed the cluster, readers catch up with producers."""
        async with asyncio.TaskGroup() as tasks:
            writers = [tasks.create_task(self._produce(name)) for name in ("ann", "bob")]
            others = [tasks.create_task(self._read(name)) for name in ("eve", "joe")]
            others.append(tasks.create_task(self._observe()))
            yield
            self._finishing = True
            await asyncio.wait(writers)
            await until(self._all_read)
            for task in others:
                task.cancel()

    def _all_read(self):
        return all(
            entries and entries[-1].offset >= max(entry.offset for entry in history.acknowledged)
            for history in self.histories.values()
            for entries in history.reads.values()
        )

    async def _produce(self, name):
        config = {**_CLIENT, "enable.idempotence": True, "acks": "all", "delivery.timeout.ms": 600_000}
        async with Producer(self._servers, config) as producer, asyncio.TaskGroup() as tasks:
            for partition in self.histories:
                await producer.partition_count(partition[0])  # First contact, before any fault.
                tasks.create_task(self._produce_to(producer, name, partition))

    async def _produce_to(self, producer, name, partition):
        """Retries go on until they succeed, so any failure to deliver fails the run."""
        history, rng = self.histories[partition], random.Random(f"{self._seed} {name} {partition}")
        room = asyncio.Semaphore(_MAX_UNSETTLED)

        async def settle(write, delivery):
            write.offset = (await delivery).offset
            room.release()

        async with asyncio.TaskGroup() as tasks:
            last = False
            while not last:
                await asyncio.sleep(rng.expovariate(15 / self._slowness))
                last = self._finishing
                for _ in range(rng.randint(1, 3)):
                    await room.acquire()
                    # The last record has a key of its own and stays, so that readers can tell the end.
                    key = name.encode() if last else rng.choice(_KEYS)
                    write = history.write(name, key, tombstone=not last and rng.random() < 0.3)
                    delivery = await producer.send(
                        partition[0], write.value, key=key, partition=partition[1], headers=write.headers
                    )
                    tasks.create_task(settle(write, delivery))

    async def _read(self, name):
        reads = {partition: history.reads[name] for partition, history in self.histories.items()}
        config = {**_CLIENT, "auto.offset.reset": "earliest", "fetch.max.wait.ms": 500}
        async with Consumer(self._servers, config) as consumer:
            await consumer.assign(self.histories)
            while True:
                for record in await poll_past_damage(consumer):
                    entry = Entry.of(record.offset, record.key, record.value, record.headers)
                    reads[record.topic, record.partition].append(entry)

    async def _observe(self):
        async with Admin(self._servers, {**_CLIENT, "default.api.timeout.ms": 300}) as admin:
            while True:
                for partition, history in self.histories.items():
                    await asyncio.sleep(0.02 * self._slowness)
                    with contextlib.suppress(CordwoodError):
                        for edge in ("earliest", "latest"):
                            history.marks[edge].append(await admin.offset(*partition, edge))
                        before = history.marks["latest"][-1] - _KEPT_WHEN_TRIMMING
                        if partition[0] in self._trimmed and before > history.deleted_before:
                            history.deleted_before = before
                            history.marks["earliest"].append(await admin.delete_records(*partition, before))
