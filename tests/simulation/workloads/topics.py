"""A topic that is deleted and created again, over and over, under one name."""

from cordwood_client import Admin, Producer
from simulation.workloads.base import CLIENT, ONE_TRY, Workload, may_fail, until
from support.history import History, Violation

_TOPIC = "recreated"


class Recreation(Workload):
    async def prepare(self, admin):
        await self.create_topic(admin, _TOPIC, 1)
        self.history = History()
        self.deleted = set()
        """The ids of the records that were acknowledged before a deletion that was."""

    async def run(self):
        async with Admin(self.cluster.servers, ONE_TRY) as admin:
            while not self.healed.is_set():
                await self._write()
                await self.pause(1)
                with may_fail("Deleting the topic"):
                    await admin.delete_topic(_TOPIC)
                    self.deleted.update(entry.id for entry in self.history.acknowledged)
                with may_fail("Creating the topic"):
                    await self.create_topic(admin, _TOPIC, 1)
            # A deletion that timed out may land even now.
            while not self._is_on_every_replica(await self._write()):
                await self.pause(1)
                with may_fail("Creating the topic"):
                    await self.create_topic(admin, _TOPIC, 1)
        await until(lambda: not self._remnants())

    def violations(self, *, finished):
        for node, entry in self._remnants():
            yield Violation("resurrected", f"broker {node} has {entry} of a deleted topic")

    async def _write(self):
        write = self.history.write("ann", None)
        with may_fail("Writing"):
            async with Producer(
                self.cluster.servers, {**CLIENT, "retries": 0, "max.block.ms": 2000}
            ) as producer:
                write.offset = (
                    await (await producer.send(_TOPIC, write.value, headers=write.headers))
                ).offset
        return write

    def _held(self):
        exists = _TOPIC in self.cluster.stored("topics/")
        return (
            {node: log.entries for node, log in self.cluster.replica_logs(_TOPIC, 0).items()}
            if exists
            else {}
        )

    def _is_on_every_replica(self, write):
        held = self._held()
        return held and all(write.id in {entry.id for entry in entries} for entries in held.values())

    def _remnants(self):
        return [
            (node, each) for node, held in self._held().items() for each in held if each.id in self.deleted
        ]
