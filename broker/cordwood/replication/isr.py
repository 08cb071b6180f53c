"""Leaders add followers that have caught up to their in-sync sets, and drop those that lag."""

import logging
from typing import NamedTuple

from cordwood.metadata import keys
from cordwood.metadata.cache import MetadataCache
from cordwood.metadata.partition_state import PartitionState
from cordwood.platform import Clock
from cordwood.platform.tasks import Reconciler
from cordwood.replica.leadership import Leadership
from cordwood.replica.manager import ReplicaManager
from cordwood.replica.replica import Replica

logger = logging.getLogger(__name__)

_REPLICAS_PER_SECOND = 200


class _Proposal(NamedTuple):
    replica: Replica
    leadership: Leadership
    state: PartitionState
    expect: dict[str, int]


class IsrManager:
    def __init__(self, metadata: MetadataCache, replicas: ReplicaManager, clock: Clock) -> None:
        self._clock = clock
        self._metadata = metadata
        self._replicas = replicas
        self._in_flight: list[_Proposal] = []
        self.reconciler = Reconciler("Changing in-sync replicas", self._update)

    async def run(self) -> None:
        await self.reconciler.run(self._period)

    def _period(self) -> float:
        """Only lag is found by looking, which Kafka does twice in its limit. Each look visits every copy."""
        lag_seconds = self._metadata.broker_config.replica_lag_time_max_ms / 1000
        return min(max(1, len(self._replicas.held) / _REPLICAS_PER_SECOND), lag_seconds / 2)

    async def _update(self) -> None:
        # A commit that timed out may still land. Only an answer to the very same commit rules that out, so it
        # is repeated, and until then the high watermark waits for both the old set and the new.
        # That is also why none is begun while etcd is known to be away.
        if not self._in_flight and self._metadata.store.has_lease:
            self._in_flight = self._propose()
        if not self._in_flight:
            return
        changes = {keys.partition(each.replica.partition): each.state.stored() for each in self._in_flight}
        expect = {key: revision for each in self._in_flight for key, revision in each.expect.items()}
        stored = await self._metadata.store.commit(changes, expect)
        settled, self._in_flight = self._in_flight, []
        for replica, leadership, state, _ in settled:
            leadership.proposed = None
            replica.advance()
            if stored:
                logger.info("%s: in sync %s", replica.log.name, state.isr)
        self.reconciler.request()

    def _propose(self) -> list[_Proposal]:
        metadata, store = self._metadata, self._metadata.store
        live = metadata.incarnations
        stale_at = self._clock.monotonic() - metadata.broker_config.replica_lag_time_max_ms / 1000
        proposals: list[_Proposal] = []
        for partition, replica in self._replicas.held.items():
            leadership, state, key = replica.leadership, replica.state, keys.partition(partition)
            if leadership is None or len(state.replicas) == 1:
                continue
            revision = store.revision(key)
            credentials = {node: (incarnation, revision) for node, incarnation in live.items()}
            wanted = leadership.wanted(
                state, replica.log.high_watermark, credentials, replica.log.config, stale_at
            )
            if wanted is not state and wanted != state:
                leadership.proposed = wanted
                joiners = (keys.ready(node) for node in wanted.isr if node not in state.isr)
                proposals.append(_Proposal(replica, leadership, wanted, store.unchanged(key, *joiners)))
                if len(proposals) + len(live) >= store.max_operations:
                    break
        return proposals
