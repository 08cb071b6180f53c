"""Matches this broker's copies with their leaders, and checks a copy before it is counted on."""

from collections import defaultdict

from cordwood.cleaner.worker import COMPACTION, RECLAIM
from cordwood.metadata import keys
from cordwood.metadata.cache import MetadataCache, MetadataDelta
from cordwood.peers.dispatch import Peers
from cordwood.platform import Clock
from cordwood.platform.tasks import BackgroundTasks, Reconciler
from cordwood.replica.check import STEP_BYTES, is_sound
from cordwood.replica.manager import ReplicaManager
from cordwood.replica.outdated import OutdatedReplicas
from cordwood.replica.replica import Replica
from cordwood.replication.fetcher import ReplicaFetcher
from cordwood.replication.follower import Follower
from cordwood.replication.throttle import Throttle

_SUSPICION_SECONDS = 2
_LOOKS_PER_SECOND = 100


class ReplicaFetcherManager:
    def __init__(
        self,
        metadata: MetadataCache,
        replicas: ReplicaManager,
        outdated: OutdatedReplicas,
        peers: Peers,
        tasks: BackgroundTasks,
        clock: Clock,
    ) -> None:
        self._clock = clock
        self._metadata = metadata
        self._replicas = replicas
        self._outdated = outdated
        self._peers = peers
        self._tasks = tasks
        self._throttle = Throttle(clock)
        self._followers: dict[Replica, Follower] = {}
        self._fetchers: dict[int, ReplicaFetcher] = {}
        self._assigning = Reconciler("Following leaders", self._assign)
        self._checking = Reconciler("Checking logs", self._check_logs)

    def start(self) -> None:
        self._replicas.listeners.append(self._assigning.request)
        self._outdated.listeners.append(self._assigning.request)
        self._metadata.listeners.append(self._note)
        self._tasks.start(self._assigning.run())
        self._tasks.start(
            self._checking.run(lambda: max(_SUSPICION_SECONDS, len(self._followers) / _LOOKS_PER_SECOND))
        )
        self._assigning.request()

    def _note(self, change: MetadataDelta) -> None:
        if change.kinds & {keys.PARTITIONS, keys.CLEANED, keys.READY}:
            self._assigning.request()

    async def _assign(self) -> None:
        self._followers = {
            replica: self._followers.get(replica)
            or Follower(replica, self._metadata, self._clock, self._throttle)
            for replica in self._replicas.held.values()
            if len(replica.state.replicas) > 1 and replica.partition not in self._outdated.partitions
        }
        by_leader: dict[int, list[Follower]] = defaultdict(list)
        for follower in self._followers.values():
            if (leader := follower.leader) is not None:
                by_leader[leader].append(follower)
        for leader in by_leader.keys() - self._fetchers.keys():
            self._fetchers[leader] = ReplicaFetcher(
                leader, self._metadata, self._peers, self._tasks, self._clock
            )
        for leader, fetcher in self._fetchers.items():
            fetcher.assign(by_leader[leader])
        self._checking.request()

    async def _check_logs(self) -> None:
        """Recovery reads only a log's tail. Before a copy is counted on again, all of it is read.

        So is one that the cleaner fails on: no client reads a follower, and it would hold tombstones back.
        """
        unreported_bytes = None
        try:
            for replica, follower in list(self._followers.items()):
                backoffs = replica.cleaner_state.backoffs
                backoff = backoffs.get(COMPACTION) or backoffs.get(RECLAIM)
                suspicion = backoff.message if backoff else None
                counted_on = follower.checked or self._metadata.node_id in replica.state.isr
                if replica.damaged or (counted_on and suspicion in (None, follower.cleared_of)):
                    continue
                # A report costs both sides time for every partition, so small logs share one.
                if unreported_bytes is not None and unreported_bytes + replica.log.size >= STEP_BYTES:
                    self._assigning.request()
                    unreported_bytes = None
                if await is_sound(replica):
                    follower.checked, follower.cleared_of = True, suspicion
                    unreported_bytes = (unreported_bytes or 0) + replica.log.size
        finally:
            if unreported_bytes is not None:
                self._assigning.request()
