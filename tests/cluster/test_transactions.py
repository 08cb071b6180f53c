"""Transactions on three real brokers. CHAOS_SEEDS and CHAOS_STEPS make the run with mixed faults longer."""

import asyncio
import os
import random

import pytest

from cordwood.metadata.shards import shard_of
from cordwood_client import Consumer, Producer
from cordwood_client.blocking import Admin
from cordwood_client.blocking import Producer as BlockingProducer
from support.cluster import HASTY, STEADY, Cluster
from support.history import Entry, History
from support.nemesis import Nemesis
from support.transaction_history import TransactionHistory, check_transactions
from support.waiting import eventually, until

SEEDS = [int(seed) for seed in os.environ.get("CHAOS_SEEDS", "1").split(",")]
STEPS = int(os.environ.get("CHAOS_STEPS", "8"))
STATE, OFFSETS = "__transaction_state", "__consumer_offsets"
SMALL = {"offsets.topic.num.partitions": 1, "transaction.state.log.num.partitions": 3}
PATIENT = {
    "request.timeout.ms": 3000,
    "retry.backoff.max.ms": 300,
    "max.block.ms": 600_000,
    "delivery.timeout.ms": 600_000,
    "transaction.timeout.ms": 600_000,
}


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    settings = {**STEADY, **SMALL}
    with Cluster(
        tmp_path_factory.mktemp("cluster"), 3, settings, ["--simulated-clock"], proxied=True
    ) as running:
        for path in ("/transactions/any/coordinator", "/groups/any/coordinator"):
            eventually(lambda path=path: "id" in running.ask(1, "GET", path))
        yield running


@pytest.fixture
def cluster(shared_cluster):
    shared_cluster.heal()
    for partition in ((STATE, 0), (STATE, 1), (STATE, 2), (OFFSETS, 0)):
        shared_cluster.await_in_sync(*partition)
    return shared_cluster


def committed(cluster, topic):
    path = f"/topics/{topic}/partitions/0/records?isolation_level=read_committed"
    leader, values, query = cluster.await_leader(topic), [], ""
    while True:
        reply = cluster.ask(leader, "GET", path + query)
        values += [(record["key"], record["value"]) for record in reply["records"]]
        if reply["next_offset"] >= reply["last_stable_offset"]:
            return values
        query = f"&offset={reply['next_offset']}"


def test_the_next_coordinator_completes_a_commit_that_reached_only_some_partitions(cluster):
    shard = shard_of("halfway", 3)
    coordinator = cluster.await_leader(STATE, shard)
    far, _ = (node for node in cluster.brokers if node != coordinator)
    cluster.create_topic("near", [[coordinator]])
    cluster.create_topic("far", [[far]])

    def post(node, action, **body):
        return cluster.ask(node, "POST", f"/transactions/halfway/{action}", body)

    producer = eventually(lambda: "error" not in (reply := post(coordinator, "init")) and reply)
    partitions = [{"topic": name, "partition": 0} for name in ("near", "far")]
    assert post(coordinator, "partitions", partitions=partitions, **producer) == {}
    for name, node in (("near", coordinator), ("far", far)):
        body = {**producer, "transactional_id": "halfway", "sequence": 0, "records": [{"value": name}]}
        assert "base_offset" in cluster.ask(node, "POST", f"/topics/{name}/partitions/0/records", body)
    cluster.peer_links[far].mute = lambda request: b"write-markers" in request
    successor_epoch = post(coordinator, "commit", **producer)
    eventually(lambda: committed(cluster, "near"))
    assert committed(cluster, "far") == []

    cluster.crash(coordinator)
    cluster.peer_links[far].mute = lambda _: False

    def repeat_commit():
        leader = cluster.state(STATE, shard)["leader"]
        reply = leader not in (None, coordinator) and post(leader, "commit", **producer)
        if reply and "error" in reply:
            assert "COORDINATOR" in reply["error"]
            return None
        return reply and (leader, reply)

    successor, reply = eventually(repeat_commit)
    assert reply == successor_epoch
    assert post(successor, "abort", **producer)["error"] == "INVALID_TXN_STATE"
    assert eventually(lambda: committed(cluster, "far")) == [(None, "far")]
    cluster.start(coordinator)
    eventually(
        lambda: cluster.ask(successor, "GET", "/transactions/halfway").get("state") == "CompleteCommit"
    )
    assert committed(cluster, "near") == [(None, "near")]


def test_a_replica_that_was_away_for_the_markers_still_gets_them(cluster):
    cluster.create_topic("table", [[1, 2, 3]], {"cleanup.policy": "compact", "delete.retention.ms": 1000})
    servers = cluster.bootstrap_servers
    with (
        BlockingProducer(servers, {**PATIENT, "transactional.id": "first"}) as first,
        BlockingProducer(servers, {**PATIENT, "transactional.id": "second"}) as second,
        Admin(servers) as admin,
    ):
        for producer, key in ((first, "aborted"), (second, "deleted")):
            producer.init_transactions()
            producer.begin_transaction()
            producer.send("table", "1", key=key).result()
        cluster.crash(3)
        first.abort_transaction()
        second.commit_transaction()
        for _ in range(3):
            for producer, key, value in ((first, "kept", "2"), (second, "deleted", None)):
                with producer.transaction():
                    producer.send("table", value, key=key)
            admin.advance_clock(10_000)
            admin.clean("table")
        assert b"aborted" not in [entry.key for entry in cluster.records(1, "table")]
    cluster.start(3)
    cluster.await_in_sync("table")
    cluster.crash(1, 2)
    cluster.await_state("table", leader=3)
    state = eventually(lambda: dict(committed(cluster, "table")))
    assert {key: value for key, value in state.items() if value} == {"kept": "2"}


class Ledger:
    """Producers whose transactions span partitions and group offsets, and who are now and then replaced."""

    def __init__(self, servers, history, seed):
        self.servers, self.history, self.seed = servers, history, seed
        self.finishing = False

    async def produce(self, name):
        rng = random.Random(f"{self.seed} {name}")
        while not self.finishing:
            async with Producer(self.servers, {**PATIENT, "transactional.id": name}) as producer:
                await producer.init_transactions()
                for _ in range(10):
                    await self.transact(producer, name, rng, commit=rng.random() < 0.7)
                zombie = await self.fill(producer, name, rng)
                async with Producer(self.servers, {**PATIENT, "transactional.id": name}) as successor:
                    await successor.init_transactions()
                    zombie.committed = False
                    await self.transact(successor, name, rng, commit=True)

    async def fill(self, producer, name, rng):
        attempt = self.history.begin(name)
        await producer.begin_transaction()
        for partition in self.history.partitions:
            write = self.history.write(attempt, partition, f"{name}{rng.randrange(5)}".encode())
            options = {"key": write.key, "partition": partition[1], "headers": write.headers}
            await producer.send(partition[0], write.value, **options)
        await producer.send_offsets_to_transaction({partition: self.history.attempts.index(attempt)}, name)
        if rng.random() < 0.7:
            await producer.flush()
        return attempt

    async def transact(self, producer, name, rng, *, commit):
        attempt = await self.fill(producer, name, rng)
        await (producer.commit_transaction if commit else producer.abort_transaction)()
        attempt.committed = commit
        await asyncio.sleep(rng.random() / 20)

    async def read(self, name):
        reads = {partition: each.reads[name] for partition, each in self.history.partitions.items()}
        config = {
            "isolation.level": "read_committed",
            "auto.offset.reset": "earliest",
            "request.timeout.ms": 2000,
        }
        async with Consumer(self.servers, config) as consumer:
            await consumer.assign(reads)
            while True:
                for record in await consumer.poll(1):
                    entry = Entry.of(record.offset, record.key, record.value, record.headers)
                    reads[record.topic, record.partition].append(entry)


@pytest.mark.timeout(400 + 10 * STEPS)
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.slow
async def test_transactions_stay_whole_under_mixed_faults(tmp_path, seed):
    settings = {**HASTY, **SMALL, "log.cleaner.backoff.ms": 500}
    with Cluster(tmp_path, settings=settings, proxied=True) as cluster:
        cluster.create_topic("plain", [[1, 2, 3], [2, 3, 1]], {"min.insync.replicas": 2})
        cluster.create_topic("table", [[3, 1, 2]], {"cleanup.policy": "compact", "segment.bytes": 2048})
        partitions = {("plain", 0): History(), ("plain", 1): History(), ("table", 0): History(compacted=True)}
        history = TransactionHistory(partitions)
        ledger = Ledger(cluster.bootstrap_servers, history, seed)
        everything = [*partitions, (OFFSETS, 0), *((STATE, each) for each in range(3))]
        async with asyncio.TaskGroup() as tasks:
            writers = [tasks.create_task(ledger.produce(name)) for name in ("ann", "bob")]
            readers = [tasks.create_task(ledger.read("eve"))]
            await until(lambda: any(attempt.committed for attempt in history.attempts))
            await asyncio.to_thread(Nemesis(cluster, everything, seed).run, STEPS)
            ledger.finishing = True
            await asyncio.wait(writers)
            readers.append(tasks.create_task(ledger.read("latecomer")))
            last = {attempt.producer: attempt for attempt in history.attempts}
            ends = {each for attempt in last.values() for each in attempt.writes}

            def has_read_all(name):
                return ends <= {entry.id for each in partitions.values() for entry in each.reads[name]}

            await until(lambda: has_read_all("eve") and has_read_all("latecomer"))
            for reader in readers:
                reader.cancel()
        print(f"{len(history.attempts)} transactions")
        assert check_transactions(history) == []
        for name, attempt in last.items():
            async with Consumer(cluster.bootstrap_servers, {"group.id": name}) as consumer:
                offsets = await consumer.committed([("table", 0)])
            assert offsets == {("table", 0): history.attempts.index(attempt)}
        assert any(cluster.state(*each)["epoch"] > 0 for each in everything), "no fault had an effect"
