"""What an operator does to a cluster while the workloads use it. Their checks show what it broke."""

import asyncio
import logging

from cordwood.metadata.recovery import PAUSED
from cordwood.node.rebuilding import Joining
from cordwood_client import Admin, Producer, TopicPartition
from simulation.cluster import DATA
from simulation.workloads.base import CLIENT, Workload, may_fail, until
from support.history import History, Violation, check

logger = logging.getLogger(__name__)


class Operation(Workload):
    @staticmethod
    def suits(cluster, kinds):
        return not any(kind.takes_from_others for kind in kinds)

    async def prepare(self, admin):
        pass

    def violations(self, *, finished):
        held = {(name, index): replicas for (name, index), (replicas, _) in self.cluster.partitions().items()}
        for broker in self.cluster.brokers.values() if finished else ():
            for (name, index), replicas in held.items():
                is_extra = broker.is_serving and broker.node_id not in replicas
                if is_extra and broker.disk.exists(DATA / f"{name}-{index}"):
                    yield Violation("on disk", f"{broker.host} still has {name}-{index}")


class Moving(Operation):
    """Any partition goes to any two or more brokers, and may be sent elsewhere or back before it is there."""

    async def run(self):
        nodes = list(self.cluster.brokers)
        async with Admin(self.cluster.servers, CLIENT) as admin:
            with may_fail("Throttling"):
                side = self.random.choice(("leader", "follower"))
                rate = self.random.choice((5000, 10**9))
                await admin.alter_broker_config(None, {f"{side}.replication.throttled.rate": rate})
            while not self.healed.is_set():
                named = [TopicPartition(*each) for each in self.cluster.partitions()]
                targets = {
                    each: self.random.choice((None, *(self.random.sample(nodes, size) for size in (2, 3, 3))))
                    for each in self.random.sample(named, min(len(named), 2))
                }
                logger.info("Reassigning %s", targets)
                with may_fail("Reassigning"):
                    await admin.reassign_partitions(targets)
                await self.pause(1.5)


class Draining(Operation):
    @staticmethod
    def suits(cluster, kinds):
        return len(cluster.brokers) > 3 and Operation.suits(cluster, kinds)

    async def run(self):
        node = self.random.choice(list(self.cluster.brokers))
        await self.pause(5)
        async with Admin(self.cluster.servers, CLIENT) as admin:
            while str(node) in self.cluster.stored("nodes/"):
                with may_fail("Draining"):
                    await admin.drain_broker(node)
                await self.pause(1)
        await until(lambda: self.cluster.brokers[node].has_left)


class Recovering(Operation):
    """etcd is emptied, or put back as it was some seconds before. The supervisors then add --recover."""

    @staticmethod
    def suits(cluster, kinds):
        """A broker that loses its disk as well may take the only copy of the latest metadata along."""
        return cluster.settings["min.insync.replicas"] == 1 and Operation.suits(cluster, kinds)

    async def run(self):
        etcd, brokers = self.cluster.etcd, self.cluster.brokers.values()
        await asyncio.sleep(self.random.uniform(0, 10))
        snapshot = self.random.choice((None, etcd.snapshot()))
        await asyncio.sleep(self.random.uniform(3, 10))
        logger.info("etcd is %s", "restored" if snapshot else "emptied")
        etcd.put_back(snapshot)
        for broker in brokers:
            broker.joining = Joining(recover=True)
            if snapshot:  # As the manual says. One that had seen nothing later would serve under it.
                broker.kill()
                broker.start()
        await self.healed.wait()
        await until(lambda: self.cluster.is_serving and self.cluster.is_in_sync())
        async with Admin(self.cluster.servers, CLIENT) as admin:
            while PAUSED in self.cluster.stored("settings/").get("default", {}):
                with may_fail("Resuming"):
                    await admin.alter_broker_config(None, delete=[PAUSED])


class Adopting(Operation):
    """Broker 1 runs alone first. It is then killed at random until it has become a member."""

    async def before_start(self):
        broker, self.history = self.cluster.brokers[1], History()
        etcd = broker.settings.pop("cordwood.etcd")
        broker.start()
        await until(lambda: broker.is_serving)
        async with (
            Admin(self.cluster.servers, CLIENT) as admin,
            Producer(self.cluster.servers, CLIENT) as producer,
        ):
            for number in range(self.random.choice((1, 70))):  # The second takes several commits.
                await admin.create_topic(f"lone{number}", config={"retention.ms": -1})
            await admin.alter_group_offsets("lone", {TopicPartition("lone0", 0): 2})
            for _ in range(3):
                write = self.history.write("ann", None)
                write.offset = (
                    await (await producer.send("lone0", write.value, headers=write.headers))
                ).offset
        self.topics = len(broker.node.metadata.topics)
        broker.terminate()
        await until(lambda: not broker.is_running)
        broker.settings["cordwood.etcd"], broker.joining = etcd, Joining(adopt=True)
        for _ in range(20):
            broker.start()
            await asyncio.sleep(self.random.uniform(0, 0.03 + 5 * broker.sync_seconds))
            broker.kill()
        broker.start()
        await until(lambda: broker.is_serving)

    async def prepare(self, admin):
        assert len(await admin.describe_topics()) >= self.topics
        assert await admin.group_offsets("lone") == {("lone0", 0): 2}
        for topic in await admin.list_topics():
            if topic.startswith("lone") and topic != "lone0":
                await admin.delete_topic(topic)
        await admin.reassign_partitions({TopicPartition("lone0", 0): [2, 3, 1]})
        await until(self._has_grown)
        self.cluster.brokers[
            1
        ].joining = Joining()  # It may yet lose its disk, and then has nothing to adopt.

    async def run(self):
        await self.healed.wait()

    def violations(self, *, finished):
        return check(self.history, self.cluster.replica_logs("lone0", 0) if finished else {})

    def _has_grown(self):
        return self.cluster.is_in_sync() and all(
            len(each) == 3 for each, _ in self.cluster.partitions().values()
        )
