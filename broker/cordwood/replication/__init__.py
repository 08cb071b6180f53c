"""Copying logs between brokers. docs/cluster.md gives the rules, and why they keep acknowledged records."""

from cordwood.metadata.cache import MetadataCache
from cordwood.peers.calls import REPLICATE
from cordwood.peers.dispatch import Peers
from cordwood.platform import Clock
from cordwood.platform.tasks import BackgroundTasks
from cordwood.replica.manager import ReplicaManager
from cordwood.replica.outdated import OutdatedReplicas
from cordwood.replication.fetcher_manager import ReplicaFetcherManager
from cordwood.replication.gossip import MetadataGossip
from cordwood.replication.isr import IsrManager
from cordwood.replication.leader import FetchResponder
from cordwood.replication.reports import ReplicaReporter


class Replication:
    def __init__(
        self,
        metadata: MetadataCache,
        replicas: ReplicaManager,
        outdated: OutdatedReplicas,
        peers: Peers,
        tasks: BackgroundTasks,
        clock: Clock,
    ) -> None:
        self.reports = ReplicaReporter(metadata, replicas, outdated)
        self._tasks = tasks
        self._isr = IsrManager(metadata, replicas, clock)
        self._followers = ReplicaFetcherManager(metadata, replicas, outdated, peers, tasks, clock)
        self._gossip = MetadataGossip(metadata, peers)
        peers.serve(REPLICATE, FetchResponder(metadata, replicas, clock, self._isr.reconciler.request).answer)

    def start(self) -> None:
        self._tasks.start(self.reports.reconciler.run())
        self._tasks.start(self._isr.run())
        self._tasks.start(self._gossip.run())
        self._followers.start()
