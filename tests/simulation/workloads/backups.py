"""One backup is brought up to date again and again while transactions run, and is restored now and then."""

import asyncio
from collections import Counter
from pathlib import Path

from cordwood.cli.archive.directory import BackupDirectory
from cordwood.cli.archive.restoring import begin_restore, restore_topic
from cordwood.cli.archive.taking import Backup
from cordwood.records import decode_batches
from cordwood_client import Admin, Producer
from simulation.environment import Clock, Disk, environment
from simulation.workloads.base import CLIENT, Workload, may_fail, until
from support.history import Violation

_TOPIC, _PARTITIONS = "saved", 3


class Backups(Workload):
    async def prepare(self, admin):
        await self.create_topic(admin, _TOPIC, _PARTITIONS)
        network = self.cluster.network
        self.env = environment(
            network.scheduler.current, Clock(network.scheduler), Disk(), network, self.random
        )
        self.env.fs.sync_seconds = lambda: 0.002
        self.directory = BackupDirectory(self.env.fs, Path("/backup"))
        for path in (self.directory.path, self.directory.path_of("any").parent):
            self.env.fs.make_directory(path)
        self.committed, self.aborted, self.found, self.restored = set(), set(), [], {}

    async def run(self):
        async with Admin(self.cluster.servers, {**CLIENT, "default.api.timeout.ms": 5000}) as admin:
            writers = asyncio.gather(*map(self._write, ("ann", "bob")))
            while not writers.done():
                await self._back_up_and_restore(admin, restores=self.random.random() < 0.2)
                await self.pause(0.7)
            await writers
            while not await self._back_up_and_restore(admin, restores=True):
                await self.pause(1)
        await until(lambda: not any(self._differences()))

    def violations(self, *, finished):
        yield from self.found
        yield from self._differences()

    def _differences(self):
        for name, held in self.restored.items():
            for index in range(_PARTITIONS):
                for node, log in self.cluster.replica_logs(name, index).items():
                    if [(each.offset, each.value) for each in log.entries] != held[index]:
                        yield Violation("lost", f"{name}-{index} on broker {node} is not what was backed up")

    async def _write(self, name):
        number = 0
        while not self.healed.is_set():
            with may_fail("A transaction"):
                async with Producer(self.cluster.servers, {**CLIENT, "transactional.id": name}) as producer:
                    await producer.init_transactions()
                    while not self.healed.is_set():
                        value = f"{name}{(number := number + 1)}".encode()
                        await producer.begin_transaction()
                        for index in range(_PARTITIONS):
                            await (await producer.send(_TOPIC, value, partition=index))
                        if self.random.random() < 0.3:
                            self.aborted.add(value)
                            await producer.abort_transaction()
                        else:
                            await producer.commit_transaction()
                            self.committed.add(value)
                        await self.pause(0.1)
            await self.pause(0.3)

    async def _back_up_and_restore(self, admin, *, restores):
        before = set(self.committed)
        with may_fail("A backup or restore"):
            topic = (await Backup(admin, self.directory, self.env).take([_TOPIC])).manifest.topics[_TOPIC]
            held = [self._records(each.ranges) for each in topic.partitions]
            counts = Counter(value for records in held for _, value in records)
            if flawed := {
                value for value, count in counts.items() if count != _PARTITIONS or value in self.aborted
            }:
                self.found.append(Violation("torn transaction", f"the backup has parts of {flawed}"))
            if missing := before - counts.keys():
                self.found.append(Violation("lost", f"the backup lacks {missing}"))
            if restores:
                name = f"restored{self.random.getrandbits(32)}"
                topic_id = (await begin_restore(admin, name, topic, {}))["id"]
                await restore_topic(admin, self.directory, self.env.threads, topic, topic_id)
                self.restored[name] = held
            return True
        return False

    def _records(self, ranges):
        rows = (row for each in ranges for row in decode_batches(b"".join(self.directory.pieces(each)))[0])
        return [(row[0], row[3]) for row in rows]
