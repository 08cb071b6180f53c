"""Copying logs between brokers. docs/cluster.md gives the rules, and why they keep acknowledged records."""

from cordwood.metadata.cache import Metadata
from cordwood.peers.dispatch import Peers
from cordwood.platform.tasks import Tasks
from cordwood.replica.manager import Replicas
from cordwood.replica.outdated import Outdated
from cordwood.replication.fetcher_manager import Followers
from cordwood.replication.gossip import Hearsay
from cordwood.replication.isr import InSyncKeeper
from cordwood.replication.leader import Feed
from cordwood.replication.messages import REPLICATE
from cordwood.replication.reports import Reports


class Replication:
    def __init__(
        self, metadata: Metadata, replicas: Replicas, outdated: Outdated, peers: Peers, tasks: Tasks
    ) -> None:
        self.reports = Reports(metadata, replicas, outdated)
        self._tasks = tasks
        self._keeper = InSyncKeeper(metadata, replicas)
        self._followers = Followers(metadata, replicas, outdated, peers, tasks)
        self._hearsay = Hearsay(metadata, peers)
        peers.serve(REPLICATE, Feed(metadata, replicas, self._keeper.chore.request).answer)

    def start(self) -> None:
        self._tasks.start(self.reports.chore.run())
        self._tasks.start(self._keeper.run())
        self._tasks.start(self._hearsay.run())
        self._followers.start()
