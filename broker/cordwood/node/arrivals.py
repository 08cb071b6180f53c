"""Stores when records arrived, for topics that age by it. The metadata makes it the same on every replica."""

import math
from itertools import islice
from typing import Any

from cordwood.cleaner.planner.ages import arrivals_to_store
from cordwood.metadata import keys
from cordwood.metadata.cache import MetadataCache, MetadataDelta
from cordwood.node.shared_limits import skipping_trouble
from cordwood.platform import Clock, Threads
from cordwood.platform.tasks import Reconciler
from cordwood.replica.manager import ReplicaManager
from cordwood.replica.replica import Replica

_MIN_SECONDS, _MAX_SECONDS = 0.5, 60
_TIMES_PER_LIMIT = 100
_PARTITIONS_PER_COMMIT = 60


class ArrivalKeeper:
    def __init__(
        self, metadata: MetadataCache, replicas: ReplicaManager, threads: Threads, clock: Clock
    ) -> None:
        self._metadata, self._replicas, self._threads, self._clock = metadata, replicas, threads, clock
        self._topic_ids: list[str] = []
        self._rests_until: dict[Replica, float] = {}
        self._reconciler = Reconciler("Storing when records arrived", self._store)
        metadata.listeners.append(self._note)
        self._note(MetadataDelta(kinds={keys.TOPICS}))

    async def run(self) -> None:
        await self._reconciler.run(lambda: _MIN_SECONDS / 2 if self._topic_ids else None)

    async def stored(self) -> None:
        """Before a jump of the clock, or what arrives after it would date what came before."""
        if self._topic_ids:
            self._rests_until.clear()
            await self._reconciler.done()

    def _note(self, change: MetadataDelta) -> None:
        if change.kinds & {keys.TOPICS, keys.SETTINGS}:
            metadata = self._metadata
            self._topic_ids = [each for each in metadata.topics_by_id if metadata.config(each).by_arrival]
            if self._topic_ids:
                self._reconciler.request()

    async def _store(self) -> None:
        store, now = self._metadata.store, self._clock.monotonic()
        self._rests_until = {each: until for each, until in self._rests_until.items() if until > now}
        topics = (self._metadata.topics_by_id[each] for each in self._topic_ids)
        held = filter(None, (self._replicas.held.get(each) for topic in topics for each in topic.partitions))
        due = iter([each for each in held if each not in self._rests_until and _has_news(each)])
        while turn := list(islice(due, _PARTITIONS_PER_COMMIT)):
            turn = [each for each in turn if each.leadership]
            partitions = [each.partition for each in turn]
            fence = store.unchanged(*map(keys.partition, partitions), *map(keys.arrivals, partitions))
            changes = await self._threads.run(_changes, turn)
            if changes and await store.commit(changes, fence):
                self._rests_until |= {each: now + _rest_seconds(each) for each in turn}


def _has_news(replica: Replica) -> bool:
    log = replica.log
    return bool(replica.leadership) and log.high_watermark > max(
        log.kept_from, *(end for end, _ in log.arrivals[-1:]), 0
    )


def _rest_seconds(replica: Replica) -> float:
    limit_ms = replica.log.config.limits[0]
    share = math.inf if limit_ms is None else limit_ms / 1000 / _TIMES_PER_LIMIT
    return min(max(share, _MIN_SECONDS), _MAX_SECONDS)


def _changes(replicas: list[Replica]) -> dict[str, Any]:
    changes = {}
    for replica in replicas:
        with skipping_trouble():
            times = list(map(list, arrivals_to_store(replica.log.view())))
            changes[keys.arrivals(replica.partition)] = {"epoch": replica.log.epochs.latest, "times": times}
    return changes
