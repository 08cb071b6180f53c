"""Copying logs between brokers. docs/cluster.md gives the rules, and why they keep acknowledged records."""

from cordwood.cluster.background import Tasks
from cordwood.cluster.metadata import Metadata
from cordwood.cluster.outdated import Outdated
from cordwood.cluster.peers import Peers
from cordwood.cluster.replicas import Replicas
from cordwood.cluster.replication.feed import Feed
from cordwood.cluster.replication.follower import Followers
from cordwood.cluster.replication.hearsay import Hearsay
from cordwood.cluster.replication.isr import InSyncKeeper
from cordwood.cluster.replication.messages import REPLICATE
from cordwood.cluster.replication.reports import Reports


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
