"""The pure rules under seeded schedules, in which every message and every write to etcd may be late or lost.

The model stands in for the shell around the rules. It reaches orders of events that real processes rarely do.
"""

import random
from dataclasses import dataclass, field
from typing import NamedTuple

import pytest

from cordwood.config import BrokerLayers, resolve_topic
from cordwood.metadata.partition_state import Offer, PartitionState, elect, without_replica
from cordwood.replica.leadership import Leadership
from cordwood.storage import Epochs

NODES = (1, 2, 3)


class Version(NamedTuple):
    """What etcd holds at one revision."""

    state: PartitionState
    state_revision: int
    live: dict[int, int]


@dataclass
class Broker:
    log: list[tuple[int, int]] = field(default_factory=list)
    """Each record's epoch and unique number."""
    high_watermark: int = 0
    seen: int = 0
    incarnations: set[int] = field(default_factory=set)
    leadership: Leadership | None = None

    @property
    def epochs(self):
        epochs = Epochs()
        for offset, (epoch, _) in enumerate(self.log):
            epochs = epochs if epoch == epochs.latest else epochs.beginning(epoch, offset)
        return epochs


class World:
    def __init__(self, seed, min_isr):
        self.rng = random.Random(seed)
        self.config = resolve_topic({"min.insync.replicas": str(min_isr)}, BrokerLayers({}))
        self.etcd = [Version(PartitionState.of(NODES, None), 0, {})]
        self.brokers = {node: Broker() for node in NODES}
        self.under_way = []
        self.committed = []
        self.now = 0

    def run(self, steps):
        common = [self.deliver] * 12 + [self.watch] * 6 + [self.fetch] * 6 + [self.produce, self.join] * 2
        actions = [*common, self.govern, self.keep_in_sync] * 3 + [
            self.expire,
            self.restart,
            self.replace_disk,
        ]
        for self.now in range(steps):
            self.rng.choice(actions)(self.rng.choice(NODES))
            for node in self.etcd[-1].state.trusted:
                assert self.brokers[node].log[: len(self.committed)] == self.committed

    def deliver(self, _):
        if self.under_way:
            self.under_way.pop(self.rng.randrange(len(self.under_way)))()

    def view(self, node):
        return self.etcd[self.brokers[node].seen]

    def store(self, view, state, rests_on=()):
        latest = self.etcd[-1]
        same_brokers = all(latest.live.get(node) == view.live.get(node) for node in rests_on)
        if latest.state_revision == view.state_revision and same_brokers:
            self.etcd.append(Version(state, len(self.etcd), latest.live))

    def watch(self, node, wholly=False):
        broker, last = self.brokers[node], len(self.etcd) - 1
        broker.seen = last if wholly else self.rng.randint(broker.seen, last)
        state = self.view(node).state
        if state.leader != node or state.incarnation not in broker.incarnations:
            broker.leadership = None
        elif not broker.leadership or broker.leadership.epoch != state.epoch:
            broker.leadership = Leadership(state.epoch, len(broker.log), self.now)
        self.advance(node)

    def join(self, node):
        if node not in self.etcd[-1].live:
            self.brokers[node].incarnations.add(incarnation := len(self.etcd))
            self.etcd.append(self.etcd[-1]._replace(live={**self.etcd[-1].live, node: incarnation}))

    def expire(self, node):
        live = {each: incarnation for each, incarnation in self.etcd[-1].live.items() if each != node}
        self.etcd.append(self.etcd[-1]._replace(live=live))

    def restart(self, node):
        self.expire(node)
        self.brokers[node] = Broker(list(self.brokers[node].log), seen=len(self.etcd) - 1)

    def replace_disk(self, node):
        if set(self.etcd[-1].state.trusted) - {node}:
            self.restart(node)
            self.brokers[node].log.clear()
            self.store(self.etcd[-1], without_replica(self.etcd[-1].state, Offer(-1, 0, node)))
            self.watch(node, wholly=True)

    def govern(self, node):
        """Any broker may take itself for the controller: safety does not rest on there being one."""
        view = self.view(node)
        wanted = elect(view.state, view.live, self.config, rebalance=self.rng.random() < 0.3)
        if wanted != view.state:
            self.under_way.append(lambda: self.store(view, wanted, view.live))

    def keep_in_sync(self, node):
        broker, view = self.brokers[node], self.view(node)
        if not (leadership := broker.leadership) or leadership.proposed:
            return
        credentials = {each: (incarnation, view.state_revision) for each, incarnation in view.live.items()}
        wanted = leadership.wanted(
            view.state, broker.high_watermark, credentials, self.config, self.now - 150
        )

        def land():
            self.store(view, wanted, set(wanted.isr) - set(view.state.isr))
            self.under_way.append(hear)

        def hear():
            if self.brokers[node] is broker:
                self.watch(node, wholly=True)
                leadership.proposed = None

        if wanted != view.state:
            leadership.proposed = wanted
            self.under_way.append(land)

    def produce(self, node):
        if leadership := self.brokers[node].leadership:
            self.brokers[node].log.append((leadership.epoch, self.now))
            self.advance(node)

    def advance(self, node):
        broker = self.brokers[node]
        if broker.leadership:
            offset = broker.leadership.high_watermark(self.view(node).state, len(broker.log), self.config)
            broker.high_watermark = max(broker.high_watermark, offset)
            shorter, self.committed = sorted((self.committed, broker.log[: broker.high_watermark]), key=len)
            assert self.committed[: len(shorter)] == shorter

    def fetch(self, node):
        follower, view = self.brokers[node], self.view(node)
        state, end = view.state, len(follower.log)
        last_epoch, credential = follower.epochs.at(end - 1), (view.live.get(node, 0), view.state_revision)

        def answer():
            leader = self.brokers[state.leader]
            if not leader.leadership or leader.leadership.epoch != state.epoch:
                return
            epoch, epoch_end = leader.epochs.end_of(last_epoch, len(leader.log))
            if end and (epoch < last_epoch or epoch_end < end):
                self.under_way.append(
                    lambda: apply(min(epoch_end, follower.epochs.end_of(epoch, end)[1]), [], 0)
                )
                return
            leader.leadership.note_fetch(node, credential, end, len(leader.log), self.now)
            self.advance(state.leader)
            records, high_watermark = leader.log[end : end + self.rng.randint(1, 20)], leader.high_watermark
            self.under_way.append(lambda: apply(end, records, high_watermark))

        def apply(offset, records, high_watermark):
            stands = self.view(node).state.epoch == state.epoch and follower.log == log_then
            if self.brokers[node] is follower and stands:
                follower.log[offset:] = records
                follower.high_watermark = max(follower.high_watermark, min(high_watermark, len(follower.log)))

        if state.leader not in (None, node):
            log_then = list(follower.log)
            self.under_way.append(answer)


def explore(min_isr):
    """How many records were committed and how many elections held, in all."""
    worlds = [World(seed, min_isr) for seed in range(40)]
    for world in worlds:
        world.run(3000)
    return sum(len(each.committed) for each in worlds), sum(each.etcd[-1].state.epoch for each in worlds)


@pytest.mark.parametrize("min_isr", [1, 2, 3])
def test_every_trusted_replica_holds_all_that_was_ever_committed(min_isr):
    records, elections = explore(min_isr)
    assert records > 200 and elections > 200, "the schedules must get somewhere"


def test_it_fails_if_a_change_in_doubt_is_not_counted(monkeypatch):
    rule = Leadership.high_watermark

    def without_proposal(self, *arguments):
        return rule(Leadership(self.epoch, self.start_offset, self.began_at, self.followers), *arguments)

    monkeypatch.setattr(Leadership, "high_watermark", without_proposal)
    with pytest.raises(AssertionError):
        explore(1)
