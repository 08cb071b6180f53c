"""One run: a cluster, workloads and faults, all chosen by a seed. It takes over the process that runs it."""

import asyncio
import contextlib
import gc
import logging
import random
import time
import uuid
from functools import partial
from typing import NamedTuple

import aiohttp

from cordwood.replica import group_commit
from cordwood.storage import Damage, StaleView
from cordwood_client import Admin
from cordwood_client.errors import StorageError
from simulation.cluster import Cluster
from simulation.environment import Clock
from simulation.nemesis import CLIENT_HOST, Nemesis
from simulation.network import Connector, Network
from simulation.observers import LogObserver, MetadataObserver, ReplicaObserver
from simulation.scheduler import Scheduler
from simulation.workloads import OPERATIONS, WORKLOADS
from simulation.workloads.operations import Operation
from support.history import Violation

logger = logging.getLogger(__name__)

FAULT_SECONDS = 30
RECOVERY_SECONDS = 60
"""After the last fault, every workload has finished and every replica is in sync within this time."""


class Outcome(NamedTuple):
    violations: list[Violation]
    seconds: float
    """Of virtual time."""
    elections: int
    digest: int
    """Equal for two runs only if the same messages arrived at the same times."""


def simulate(seed, *, verbose=False):
    scheduler, chance = Scheduler(), random.Random(seed)
    network = Network(scheduler, chance)
    _take_over_process(scheduler, network, seed)
    logging.basicConfig(level=logging.INFO, handlers=[log := LogObserver(scheduler, verbose=verbose)])
    log.setFormatter(logging.Formatter())
    cluster = Cluster(chance.choice((3, 3, 3, 4)), _settings(chance), network, chance)
    # A broker that does not sync before it acknowledges distrusts its own logs after any crash.
    metadata = MetadataObserver(
        cluster.etcd.store, allows_unclean_election=cluster.settings["cordwood.ack.fsync"] == "false"
    )
    cluster.etcd.on_loss.append(metadata.forget_unsaved)
    replicas = ReplicaObserver(cluster, metadata)
    violations = scheduler.run_until(scheduler.spawn(CLIENT_HOST).loop.create_task(_run(cluster, chance)))
    replicas.read_all_logs()
    violations += metadata.violations + replicas.violations + log.violations
    return Outcome(violations, scheduler.now, metadata.elections, network.digest)


def _take_over_process(scheduler, network, seed):
    """The bundled client and aiohttp have no `Environment`."""
    gc.disable()  # Finalizers would run at times that depend on what the process did before.
    random.seed(seed)
    uuid.uuid4 = lambda: uuid.UUID(int=random.getrandbits(128))
    group_commit.MAX_LONE_SYNCS = 1  # Or so few partitions would never share a journal.
    clock = Clock(scheduler)
    time.monotonic = aiohttp.connector.monotonic = clock.monotonic
    time.time_ns = lambda: clock.now_ms() * 1_000_000
    aiohttp.TCPConnector = partial(Connector, network)


def _settings(chance):
    return {
        "cordwood.ack.fsync": chance.choice(("true", "true", "false")),
        "min.insync.replicas": chance.choice((1, 2, 2)),
        "broker.session.timeout.ms": chance.choice((2000, 4000)),
        "broker.heartbeat.interval.ms": 500,
        "replica.lag.time.max.ms": chance.choice((1000, 3000, 10_000)),
        "leader.imbalance.check.interval.seconds": chance.choice((2, 300)),
        "log.cleaner.backoff.ms": chance.choice((200, 2000)),
        "log.flush.offset.checkpoint.interval.ms": chance.choice((1000, 60_000)),
        "cordwood.scrub.interval.ms": chance.choice((-1, 5000)),
        "auto.create.topics.enable": "false",
        "group.min.session.timeout.ms": 1000,
        "group.consumer.min.session.timeout.ms": 4000,
        "group.consumer.session.timeout.ms": 4000,
        "group.consumer.min.heartbeat.interval.ms": 1000,
        "group.consumer.heartbeat.interval.ms": 1000,
        "offsets.topic.num.partitions": 2,
        "offsets.topic.segment.bytes": 2048,
        "transaction.state.log.num.partitions": 2,
        "transaction.state.log.segment.bytes": 2048,
    }


async def _run(cluster, chance):
    healed = asyncio.Event()
    kinds = chance.sample(WORKLOADS, chance.randint(1, 2))
    kinds = [kind for kind in kinds if kind.takes_from_others] or kinds
    kinds += [kind for kind in [chance.choice(OPERATIONS)] if kind and kind.suits(cluster, kinds)]
    workloads = [kind(cluster, chance, healed) for kind in kinds]
    nemesis = Nemesis(cluster, chance, may_lose_a_copy=cluster.settings["min.insync.replicas"] > 1)
    logger.info("%s with %s", [type(each).__name__ for each in workloads], cluster.settings)
    try:
        async with asyncio.timeout(RECOVERY_SECONDS), Admin(cluster.servers) as admin:
            for workload in workloads:
                await workload.before_start()
            await cluster.start()
            for workload in workloads:
                await workload.prepare(admin)
    except TimeoutError:
        return [Violation("stuck", f"The workloads could not be prepared: {cluster.partitions()}")]
    tasks = {asyncio.create_task(each.run()): type(each).__name__ for each in workloads}
    await asyncio.sleep(1)  # A client that has never reached a broker gives up at once.
    await nemesis.run(FAULT_SECONDS)
    logger.info("Healed")
    healed.set()
    operations = [task for task, each in zip(tasks, workloads, strict=True) if isinstance(each, Operation)]
    tasks[asyncio.create_task(_until_in_sync(cluster, operations))] = "Replication"
    _, stuck = await asyncio.wait(tasks, timeout=RECOVERY_SECONDS)
    finished = not stuck and not any(task.exception() for task in tasks)
    violations = [violation for each in workloads for violation in each.violations(finished=finished)]
    for task, name in tasks.items():
        if task in stuck:
            violations.append(Violation("stuck", f"{name} did not finish: {cluster.partitions()}"))
        elif task.exception():
            logger.error("%s failed", name, exc_info=task.exception())
    return violations


async def _until_in_sync(cluster, operations):
    """The scrub must have found every flipped bit by then."""
    scrubs = cluster.settings["cordwood.scrub.interval.ms"] > 0
    while not (
        all(each.done() for each in operations)
        and cluster.is_serving
        and cluster.is_in_sync()
        and not (scrubs and any(map(_serves_a_flipped_bit, cluster.brokers.values())))
    ):
        await asyncio.sleep(0.2)


def _serves_a_flipped_bit(broker):
    for replica in broker.node.replicas.held.values() if broker.node and broker.flips else ():
        with contextlib.suppress(StaleView, StorageError):
            view = replica.log.view()
            if any(isinstance(each, Damage) for each in view.walk(view.kept_from, view.end_offset)):
                return True
    return False
