"""Lists the folders and files that were set aside, and removes those that hold records which are gone."""

from cordwood.cleaner import PartitionId
from cordwood.cleaner.planner.reclaim import reclaim_lag_ms
from cordwood.metadata import history
from cordwood.metadata.cache import MetadataCache
from cordwood.peers.calls import SET_ASIDE, SetAsideItem
from cordwood.peers.dispatch import Peers
from cordwood.platform import Clock, Threads
from cordwood.platform.tasks import Reconciler
from cordwood.replica.manager import ReplicaManager
from cordwood.replica.replica import Replica
from cordwood.storage import DataDirectory, SetAside

_PERIOD_SECONDS = 1


class SetAsideKeeper:
    def __init__(
        self,
        metadata: MetadataCache,
        directory: DataDirectory,
        replicas: ReplicaManager,
        peers: Peers,
        threads: Threads,
        clock: Clock,
    ) -> None:
        self.items: list[SetAside] = []
        self.reconciler = Reconciler("Removing what was set aside", self._sweep)
        self._metadata, self._directory, self._replicas = metadata, directory, replicas
        self._threads, self._clock = threads, clock
        self._listed_at = -1
        self._first_seen_ms: dict[object, int] = {}
        self._cleaned: set[str] = set()
        replicas.listeners.append(self._note)
        peers.serve(SET_ASIDE, self._tell)

    async def run(self) -> None:
        await self.reconciler.run(lambda: _PERIOD_SECONDS if any(map(self._replica_of, self.items)) else None)

    async def list_again(self) -> list[SetAside]:
        changes = self._replicas.set_aside_changes
        self.items, self._listed_at = await self._threads.run(self._directory.all_set_aside), changes
        now_ms, seen = self._clock.now_ms(), self._first_seen_ms
        self._first_seen_ms = {each.path: seen.get(each.path, now_ms) for each in self.items}
        return self.items

    async def clean(self, topic_id: str) -> None:
        """Remove now what would go once it had waited long enough."""
        self._cleaned.add(topic_id)
        try:
            await self.reconciler.done()
        finally:
            self._cleaned.discard(topic_id)

    def _note(self) -> None:
        # An item's replica may have been closed at the last sweep, which then set no time for the next.
        if self.items or self._listed_at != self._replicas.set_aside_changes:
            self.reconciler.request()

    async def _sweep(self) -> None:
        if self._listed_at != self._replicas.set_aside_changes:
            await self.list_again()
        spent = [(item, why) for item in self.items if (why := self._why_it_goes(item))]
        for item, why in spent:
            await self._threads.run(self._directory.discard, item, why)
        if spent:
            await self.list_again()

    def _replica_of(self, item: SetAside) -> Replica | None:
        return self._replicas.held.get(PartitionId(item.topic_id or "", item.partition or 0))

    def _why_it_goes(self, item: SetAside) -> str | None:
        replica = self._replica_of(item)
        # Until the copy that replaces it is complete, it may hold the last of some records.
        if replica is None or self._metadata.node_id not in replica.state.isr:
            return None
        log = replica.log
        if log.config.removal_paused:
            return None
        topic = self._metadata.topics_by_id.get(replica.partition.topic_id)
        if item.is_folder and topic and history.was_erased_from(self._metadata.store, topic):
            return "keys were erased from its topic"
        if log.config.by_segment:
            return None
        if log.kept_from > item.first_offset:
            return "its partition has since lost records that it holds"
        waited_ms = self._clock.now_ms() - self._first_seen_ms[item.path]
        has_waited = waited_ms >= reclaim_lag_ms(log.config) or item.topic_id in self._cleaned
        return (
            "its partition has since been compacted"
            if log.cleaned_to > item.first_offset and has_waited
            else None
        )

    async def _tell(self, _: None) -> list[SetAsideItem]:
        return [SetAsideItem(str(each.path), each.topic, each.size_bytes) for each in self.items]
