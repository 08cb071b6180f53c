"""Idempotent producers and readers, under each way in which a log loses records by design."""

from cordwood_client import Producer
from simulation.environment import START_MS
from simulation.nemesis import MAX_JUMP_AHEAD_MS
from simulation.workloads.base import CLIENT, Workload, until
from support import workload
from support.history import History, Violation, check


class Records(Workload):
    """One topic keeps everything, and delete-records trims another."""

    async def prepare(self, admin):
        partitions = await self.create_topic(admin, "kept", 2) + await self.create_topic(admin, "trimmed", 1)
        self.histories = {partition: History() for partition in partitions}

    async def run(self):
        clients = workload.Workload(
            self.cluster.servers,
            self.histories,
            self.random.random(),
            trimmed=["trimmed"],
            slowness=self.random.choice((5, 20)),
        )
        async with clients.running():
            await self.healed.wait()
        await until(self._is_copied)

    def violations(self, *, finished):
        for partition, history in self.histories.items():
            yield from check(history, self.cluster.replica_logs(*partition) if finished else {})

    def _is_copied(self):
        return all(
            log.entries and log.entries[-1].offset >= max(entry.offset for entry in history.acknowledged)
            for partition, history in self.histories.items()
            for log in self.cluster.replica_logs(*partition).values()
        )


class Compaction(Records):
    """Tombstones may go as soon as every replica has compacted past them."""

    async def prepare(self, admin):
        config = {"cleanup.policy": "compact", "delete.retention.ms": self.random.choice((0, 1000))}
        partitions = await self.create_topic(admin, "compacted", 2, {**config, "max.compaction.lag.ms": 500})
        self.histories = {partition: History(compacted=True) for partition in partitions}

    async def run(self):
        await super().run()
        await until(self._is_compacted)

    def _is_compacted(self):
        logs = (log for partition in self.histories for log in self.cluster.replica_logs(*partition).values())
        return all(len({entry.key for entry in log.entries}) == len(log.entries) for log in logs)


class Retention(Workload):
    """Old records that expire during the run, and then young ones that no jump of a clock may expire."""

    _RETENTION_MS = 2 * MAX_JUMP_AHEAD_MS
    _OLD_RECORDS = 40

    async def prepare(self, admin):
        (self.partition,) = await self.create_topic(
            admin, "expiring", 1, {"retention.ms": self._RETENTION_MS}
        )
        self.history = History(deleted_before=self._OLD_RECORDS)
        async with Producer(self.cluster.servers, CLIENT) as producer:
            for number in range(self._OLD_RECORDS):
                await self._write(producer, START_MS - self._RETENTION_MS + 5000 + 800 * number)

    async def run(self):
        async with Producer(self.cluster.servers, {**CLIENT, "delivery.timeout.ms": "1h"}) as producer:
            await self._write(producer, None)
            while not self.healed.is_set():
                await self.pause(0.5)
                await self._write(producer, None)
        await until(self._has_expired_and_copied)

    def violations(self, *, finished):
        logs = self.cluster.replica_logs(*self.partition)
        yield from check(self.history, logs if finished else {})
        if not finished and (start := min(log.start_offset for log in logs.values())) < self._OLD_RECORDS:
            yield Violation("kept", f"expired records from {start} on are still there")

    async def _write(self, producer, timestamp):
        write = self.history.write("ann", None)
        delivery = await producer.send("expiring", write.value, timestamp=timestamp, headers=write.headers)
        write.offset = (await delivery).offset

    def _has_expired_and_copied(self):
        return all(
            log.start_offset >= self._OLD_RECORDS and self.history.acknowledged[-1] in log.entries
            for log in self.cluster.replica_logs(*self.partition).values()
        )
