"""The controller: one broker, chosen by a leased key. It elects, and ends reassignments."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from cordwood.cleaner import PartitionId
from cordwood.metadata import history, keys
from cordwood.metadata.cache import MetadataCache, MetadataDelta
from cordwood.metadata.partition_state import (
    PartitionState,
    elect,
    elect_on_request,
    reassigned,
    without_retired,
)
from cordwood.metadata.store import ABSENT
from cordwood.platform import Clock
from cordwood.platform.tasks import Reconciler
from cordwood_client.errors import CordwoodError

logger = logging.getLogger(__name__)

_RELEVANT = {
    keys.CONTROLLER,
    keys.CLAIMS,
    keys.READY,
    keys.NODES,
    keys.TOPICS,
    keys.PARTITIONS,
    keys.SETTINGS,
}


class Controller:
    """Every broker runs one. It acts only while its broker holds the key."""

    def __init__(self, metadata: MetadataCache, clock: Clock) -> None:
        self._clock = clock
        self._metadata = metadata
        self._store = metadata.store
        self._rebalanced = self._clock.monotonic()
        self._sweep = True
        self.reconciler = Reconciler("Electing leaders", self._elect_leaders)
        metadata.listeners.append(self._note)

    async def run(self) -> None:
        await self.reconciler.run(self._rebalance_seconds)

    async def elect_on_request(
        self, partitions: Iterable[tuple[str, int]], *, unclean: bool, leader: int | None = None
    ) -> dict[tuple[str, int], CordwoodError | None]:
        """Any broker may, since the commit compares all that the election rests on."""
        metadata, store, waiting = self._metadata, self._store, dict.fromkeys(partitions)
        outcomes: dict[tuple[str, int], CordwoodError | None] = {}
        while waiting:
            fence, states = store.unchanged(*map(keys.ready, metadata.known_nodes)), {}
            for named in (turn := list(islice(waiting, max(1, store.max_operations - len(fence))))):
                try:
                    partition, outcomes[named] = metadata.partition(*named), None
                    state, config = metadata.state(partition), metadata.config(partition.topic_id)
                    states[partition] = elect_on_request(
                        state, metadata.incarnations, config, unclean=unclean, leader=leader
                    )
                except CordwoodError as error:
                    outcomes[named] = error
            if not states or await self._commit(states, fence):
                for named in turn:
                    del waiting[named]
        return outcomes

    async def _commit(self, states: Mapping[PartitionId, PartitionState], fence: Mapping[str, int]) -> bool:
        changes = {keys.partition(partition): state.stored() for partition, state in states.items()}
        labels = {partition: self._metadata.label(partition) for partition in states}
        if is_stored := await self._store.commit(changes, {**fence, **self._store.unchanged(*changes)}):
            for partition, state in states.items():
                _report(labels[partition], state)
        return is_stored

    def _rebalance_seconds(self) -> float | None:
        config = self._metadata.broker_config
        return config.leader_imbalance_check_interval_seconds if config.etcd_endpoints else None

    def _note(self, change: MetadataDelta) -> None:
        self._sweep |= keys.NODES in change.kinds or not all(map(self._metadata.exists, change.partitions))
        if change.kinds & _RELEVANT:
            self.reconciler.request()

    async def _elect_leaders(self) -> None:
        metadata, store = self._metadata, self._store
        if store.has_lease and metadata.controller_id is None and metadata.node_id in metadata.incarnations:
            await store.commit({keys.CONTROLLER: metadata.node_id}, {keys.CONTROLLER: ABSENT}, leased=True)
        seconds = self._rebalance_seconds()
        rebalance = seconds is not None and self._clock.monotonic() >= self._rebalanced + seconds
        if rebalance:
            self._rebalanced = self._clock.monotonic()
        rebalance &= metadata.broker_config.auto_leader_rebalance_enable
        while store.has_lease and metadata.controller_id == metadata.node_id:
            # An election also rests on the brokers that it names being as we saw them.
            fence = store.unchanged(keys.CONTROLLER, *map(keys.ready, metadata.incarnations))
            states = dict(islice(self._changes(rebalance), max(1, store.max_operations - len(fence))))
            if states:
                await self._commit(states, fence)
            elif self._sweep and (orphans := dict.fromkeys(islice(self._orphans(), store.max_operations))):
                await store.commit(orphans, store.unchanged(keys.CONTROLLER, keys.ADMIN))
            else:
                self._sweep = False
                return

    def _changes(self, rebalance: bool) -> Iterator[tuple[PartitionId, PartitionState]]:
        metadata = self._metadata
        live, known = metadata.incarnations, metadata.known_nodes
        for partition in metadata.all_partitions():
            state, config = metadata.state(partition), metadata.config(partition.topic_id)
            wanted = elect(state, live, config, rebalance=rebalance)
            if wanted is state and (state.target or state.retired):
                forgotten = [node for node in state.retired if node not in known]
                wanted = reassigned(without_retired(state, forgotten), live, config)
            if wanted != state:
                yield partition, wanted

    def _orphans(self) -> Iterator[str]:
        """The keys of deleted topics and forgotten brokers, which one small commit each leaves behind."""
        metadata, known = self._metadata, set(map(str, self._metadata.known_nodes))
        remembered = history.deleted_topics(self._store, metadata.broker_config.max_partitions)
        for key in self._store.entries:
            kind, *rest = key.split("/")
            is_orphan = kind in keys.PER_PARTITION and rest[0] not in metadata.topics_by_id
            is_orphan |= kind in (keys.DELETED, keys.CLEANED) and rest[-1] not in known
            if is_orphan and not (kind == keys.HISTORY and rest[0] in remembered):
                yield key


def _report(label: str, state: PartitionState) -> None:
    if state.leader is None:
        logger.warning(
            "%s has no leader. It waits for one of the brokers %s", label, state.trusted or state.replicas
        )
    elif state.unclean_epoch == state.epoch:
        logger.error(
            "%s may have lost records: its leader, broker %d, was not sure to hold them", label, state.leader
        )
    elif state.epoch > 0:
        logger.info("%s: leader %d, epoch %d, in sync %s", label, state.leader, state.epoch, state.isr)
