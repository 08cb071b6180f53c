"""Real brokers, each on a simulated machine under a supervisor that restarts it, and their etcd."""

import asyncio
import contextlib
import json
import logging
from base64 import b64decode
from pathlib import Path

from cordwood.listener import run_broker
from cordwood.node.membership import BrokerForgotten
from cordwood.node.rebuilding import Joining
from cordwood_client.errors import CordwoodError
from simulation import etcd
from simulation.environment import Clock, Disk, environment
from support.history import ReplicaLog
from support.log_files import decode_segments

logger = logging.getLogger(__name__)

PORT = 9092
DATA = Path("/data")
ETCD_PREFIX = b"/cordwood/"
_RESTART_SECONDS = 1


class Broker:
    def __init__(self, node_id, settings, network, random):
        self.node_id = node_id
        self.host = f"broker{node_id}"
        self.clock = Clock(network.scheduler)
        self.disk = Disk()
        self.sync_seconds = random.choice((0.0002, 0.002, 0.02))
        """The mean."""
        self.process = None
        self.node = None
        """While it serves."""
        self.was_full = False
        self.joining = Joining()
        self.has_left = False
        """Its cluster has forgotten it, so it is not started again."""
        self.left_while_down = False
        """So nobody could delete its copies."""
        self.flips = []
        """For each flipped bit: the file, and its bytes up to and with that bit."""
        self._network, self._random = network, random
        self._task = None
        self.settings = {
            **settings,
            "node.id": node_id,
            "log.dirs": DATA,
            "listeners": f"PLAINTEXT://{self.host}:{PORT}",
        }

    @property
    def is_running(self):
        return self.process is not None and self.process.is_alive

    @property
    def is_serving(self):
        return self.node is not None

    def start(self):
        if not (self.is_running or self.has_left):
            self.disk.sync_seconds = lambda: self._random.expovariate(1 / self.sync_seconds)
            self.process = self._network.scheduler.spawn(self.host)
            self._task = self.process.loop.create_task(self._serve())
            self._task.add_done_callback(self._exited)

    def kill(self):
        self._end(self.disk.after_kill(), silently=False)

    def cut_power(self):
        self._end(self.disk.after_power_cut(self._random.randrange(20)), silently=True)

    def terminate(self):
        """As SIGTERM does. It is `is_running` until it has stopped."""
        if self.is_running and not self._task.cancelling():
            self.process.loop.call_soon(self._task.cancel)

    def segments(self, topic, partition):
        files = self.disk.contents(DATA / f"{topic}-{partition}")
        return {path: data for path, data in files.items() if path.suffix == ".log"}

    async def _serve(self):
        env = environment(self.process, self.clock, self.disk, self._network, self._random)
        settings = {name: str(value) for name, value in self.settings.items()}
        async with run_broker(settings, env, joining=self.joining) as running:
            self.node = running.node
            raise await running.node.halted

    def _exited(self, task):
        process, was_serving = self.process, self.is_serving
        self.kill()
        if task.cancelled():
            return
        error = task.exception()
        self.has_left |= isinstance(error, BrokerForgotten)
        self.left_while_down = self.has_left and not was_serving
        logger.warning("Exited: %s", error, exc_info=not isinstance(error, CordwoodError | OSError) and error)
        scheduler = self._network.scheduler
        scheduler.at(scheduler.now + _RESTART_SECONDS, None, lambda: self.process is process and self.start())

    def _end(self, disk, *, silently):
        self.node = None
        self.process.kill()
        self._network.drop_connections(self.process, silently=silently)
        self.disk = disk


class Cluster:
    def __init__(self, size, settings, network, random):
        self.network = network
        self.etcd = etcd.Etcd(network.scheduler, network)
        self.settings = {**settings, "cordwood.etcd": f"http://{self.etcd.host}:{etcd.PORT}"}
        self.brokers = {node: Broker(node, self.settings, network, random) for node in range(1, size + 1)}
        self.servers = ",".join(f"{broker.host}:{PORT}" for broker in self.brokers.values())

    async def start(self):
        for broker in self.brokers.values():
            broker.start()
        while not self.is_serving:
            await asyncio.sleep(0.1)

    @property
    def is_serving(self):
        return all(broker.is_serving or broker.has_left for broker in self.brokers.values())

    def stored(self, prefix):
        """What etcd holds under a prefix, by the rest of each key."""
        prefix = ETCD_PREFIX + prefix.encode()
        pairs = self.etcd.store.pairs.items()
        return {key[len(prefix) :].decode(): value_of(pair) for key, pair in pairs if key.startswith(prefix)}

    def partitions(self):
        """The replicas and the stored state of each (topic, partition) that has had an election."""
        states = self.stored("partitions/")
        return {
            (name, index): (state["replicas"], state)
            for name, topic in self.stored("topics/").items()
            for index in range(len(topic["assignment"]))
            if (state := states.get(f"{topic['id']}/{index}"))
        }

    def is_in_sync(self, node=None):
        """Whether that broker, or every one, is in sync in all its partitions."""
        return all(
            state["leader"] is not None
            and (node or not state.keys() & {"target", "retired"})
            and ({node or each for each in replicas} & {*replicas}) <= {*state["isr"]}
            for replicas, state in self.partitions().values()
        )

    def replica_logs(self, topic, partition):
        """What each replica's segment files hold now, leaving out one whose flipped bit nobody has read."""
        record = self.stored("topics/")[topic]
        start = self.stored(f"starts/{record['id']}/").get(str(partition), 0)
        logs = {}
        state = self.stored(f"partitions/{record['id']}/").get(str(partition), {})
        for node in state.get("replicas", record["assignment"][partition]):
            logs[node] = ReplicaLog(start, [])
            if not self.brokers[node].is_serving:  # Until its recovery, a file may have a torn tail.
                continue
            with contextlib.suppress(FileNotFoundError):
                files = self.brokers[node].segments(topic, partition)
                if any(files.get(path, b"").startswith(data) for path, data in self.brokers[node].flips):
                    del logs[node]
                    continue
                logs[node].entries.extend(
                    each for each in decode_segments(files.values()) if each.offset >= start
                )
        return logs


def value_of(pair):
    return json.loads(b64decode(pair["value"]))
