"""Faults that overlap at random. Each run uses only some kinds, so that the rare ones are not crowded out."""

import asyncio
import contextlib
import errno
import logging
from itertools import permutations

from simulation.cluster import DATA
from simulation.environment import Disk

logger = logging.getLogger(__name__)

CLIENT_HOST = "client"
MAX_JUMP_BACK_MS = 50 * 60_000
MAX_JUMP_AHEAD_MS = 50 * 60_000
"""Both are within what a broker accepts between a record's timestamp and its own clock."""


class Nemesis:
    def __init__(self, cluster, random, *, may_lose_a_copy):
        """`may_lose_a_copy`: every acknowledged record is on two brokers, so one may lose its disk."""
        self._cluster, self._network, self._random = cluster, cluster.network, random
        self._syncs_before_ack = cluster.settings["cordwood.ack.fsync"] == "true"
        self._may_lose_a_copy = may_lose_a_copy
        self._idle = dict(cluster.brokers)
        """Brokers whose process and disk no fault is holding."""
        self._repairing = None
        """The broker that last lost data, or had cause to think so."""
        self._etcd_is_idle = True
        kinds = [getattr(self, name) for name in vars(Nemesis) if name.startswith("fault_")]
        self.kinds = random.sample(kinds, random.randint(2, 8))

    async def run(self, seconds):
        """Every fault has been undone when it returns."""
        loop = asyncio.get_running_loop()
        deadline, mean_gap = loop.time() + seconds, self._random.choice((0.5, 1.5, 4))
        async with asyncio.TaskGroup() as faults:
            while loop.time() < deadline:
                faults.create_task(self._random.choice(self.kinds)())
                await asyncio.sleep(min(self._random.expovariate(1 / mean_gap), deadline - loop.time()))

    async def fault_kill(self):
        async with self._broker("kill") as broker:
            if broker:
                broker.kill()
                await self._a_while()

    async def fault_kill_all(self):
        await asyncio.gather(*(self.fault_kill() for _ in self._cluster.brokers))

    async def fault_power_cut(self):
        async with self._broker("power cut", loses_data=not self._syncs_before_ack) as broker:
            if broker:
                broker.cut_power()
                await self._a_while()

    async def fault_power_cut_everywhere(self):
        await asyncio.gather(*(self.fault_power_cut() for _ in self._cluster.brokers))

    async def fault_clean_restart(self):
        async with self._broker("SIGTERM") as broker:
            if broker:
                broker.terminate()
                await self._a_while()
                broker.kill()

    async def fault_pause(self):
        async with self._broker("SIGSTOP") as broker:
            if broker:
                broker.process.pause()
                await self._a_while()
                broker.process.resume()

    async def fault_empty_disk(self):
        async with self._broker("empty disk", loses_data=True) as broker:
            if broker:
                broker.cut_power()
                broker.disk = Disk()
                await self._a_while()

    async def fault_bit_flip(self):
        """Never in one stop with a power cut: damage past a stale `log.synced` passes for a torn tail."""
        async with self._broker("bit flip", loses_data=True) as broker:
            if broker and broker.is_serving:
                broker.kill()
                broker.disk = broker.disk.after_power_cut(seed=1)  # All is written back, and nothing lost.
                files = broker.disk.contents().items()
                if segments := [(path, data) for path, data in files if path.suffix == ".log" and data]:
                    path, data = self._random.choice(segments)
                    damaged = bytearray(data)
                    damaged[at := self._random.randrange(len(data))] ^= 1 << self._random.randrange(8)
                    logger.info("Flipping a bit at %d of %s", at, path)
                    broker.disk.put(path, damaged)
                    broker.flips.append((path, bytes(damaged[: at + 1])))
                await self._a_while()

    async def fault_full_disk(self):
        async with self._broker("full disk") as broker:
            if broker:
                broker.disk.capacity = broker.disk.used_bytes + self._random.randrange(4000)
                broker.was_full = True
                await self._a_while()
                broker.disk.capacity = None

    async def fault_failed_sync(self):
        async with self._broker("failed sync", loses_data=True) as broker:
            if broker:
                broker.disk.fail(lambda call: call.kind == "sync" and call.path.parent != DATA, errno.EIO)
                await self._a_while()
                self._random.choice((broker.kill, broker.cut_power))()  # Its log is offline until a restart.

    async def fault_slow_sync(self):
        async with self._broker("slow syncs") as broker:
            if broker:
                usual, broker.sync_seconds = broker.sync_seconds, self._random.choice((0.2, 2))
                await self._a_while()
                broker.sync_seconds = usual

    async def fault_clock_jump(self):
        broker = self._random.choice(list(self._cluster.brokers.values()))
        broker.clock.skew_ms = self._random.randint(-MAX_JUMP_BACK_MS, MAX_JUMP_AHEAD_MS)
        logger.info("The clock of %s jumps by %d ms", broker.host, broker.clock.skew_ms)
        await self._a_while()
        broker.clock.skew_ms = 0

    async def fault_one_way_cuts(self):
        await self._cut(self._random.sample(list(permutations(self._hosts(), 2)), self._random.randint(1, 5)))

    async def fault_isolate(self):
        """One broker from its peers, from etcd, or from both. Clients still reach it."""
        peers = [broker.host for broker in self._cluster.brokers.values()]
        alone = peers.pop(self._random.randrange(len(peers)))
        others = self._random.choice((peers, [self._cluster.etcd.host], [*peers, self._cluster.etcd.host]))
        await self._cut([link for other in others for link in ((alone, other), (other, alone))])

    async def fault_lost_messages(self):
        await self._with_odds("loss_odds")

    async def fault_delayed_messages(self):
        await self._with_odds("delay_odds")

    async def fault_etcd_away(self):
        if not self._etcd_is_idle:
            return
        etcd, self._etcd_is_idle = self._cluster.etcd, False
        stop, start = self._random.choice(
            ((etcd.kill, etcd.start), (etcd.process.pause, etcd.process.resume))
        )
        logger.info("etcd: %s", stop.__name__)
        stop()
        await self._a_while()
        start()
        self._etcd_is_idle = True

    async def fault_leases_revoked(self):
        logger.info("etcd drops every lease, and compacts its history")
        store = self._cluster.etcd.store
        store.expire_leases(all_of_them=True)
        store.compact(store.revision)

    @contextlib.asynccontextmanager
    async def _broker(self, fault, *, loses_data=False):
        """One that no other fault holds, or None. It runs again after the block."""
        if not self._idle or (loses_data and not self._has_a_copy_to_spare()):
            yield None
            return
        broker = self._idle.pop(self._random.choice(list(self._idle)))
        logger.info("%s: %s", broker.host, fault)
        if loses_data:
            self._repairing = broker
        yield broker
        logger.info("%s: end of %s", broker.host, fault)
        broker.start()
        self._idle[broker.node_id] = broker

    def _has_a_copy_to_spare(self):
        broker = self._repairing
        if broker is None:
            return self._may_lose_a_copy
        return broker.is_serving and broker.node_id in self._idle and self._cluster.is_in_sync(broker.node_id)

    def _hosts(self):
        return [
            *(broker.host for broker in self._cluster.brokers.values()),
            self._cluster.etcd.host,
            CLIENT_HOST,
        ]

    async def _cut(self, links):
        logger.info("Cutting %s", links)
        self._network.cuts.update(links)
        await self._a_while()
        self._network.cuts.subtract(links)
        logger.info("Mending %s", links)

    async def _with_odds(self, name):
        setattr(self._network, name, odds := self._random.choice((0.01, 0.05, 0.2)))
        logger.info("%s = %s", name, odds)
        await self._a_while()
        setattr(self._network, name, 0)

    async def _a_while(self):
        """Often shorter than a lease, and often longer."""
        await asyncio.sleep(self._random.uniform(0, self._random.choice((0.5, 4, 12))))
