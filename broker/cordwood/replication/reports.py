"""What a broker tells the cluster of its own copies: lost, damaged, outdated, full, or compacted how far."""

import logging
from collections.abc import Iterator
from itertools import islice
from typing import Any

from cordwood.cleaner import PartitionId
from cordwood.metadata import keys
from cordwood.metadata.cache import MetadataCache, MetadataDelta
from cordwood.metadata.partition_state import (
    Offer,
    PartitionState,
    has_unheard_replica,
    without_full_disks,
    without_replica,
)
from cordwood.platform.tasks import Reconciler
from cordwood.replica.manager import ReplicaManager
from cordwood.replica.outdated import OutdatedReplicas

logger = logging.getLogger(__name__)


class ReplicaReporter:
    def __init__(self, metadata: MetadataCache, replicas: ReplicaManager, outdated: OutdatedReplicas) -> None:
        self._metadata = metadata
        self._replicas = replicas
        self._outdated = outdated
        self.reconciler = Reconciler("Reporting on replicas", self.send)
        replicas.listeners.append(self.reconciler.request)
        metadata.listeners.append(self._note)

    async def send(self) -> None:
        store, replicas = self._metadata.store, self._replicas
        while batch := list(islice(self._withdrawals(), store.max_operations)):
            changes = {keys.partition(partition): state.stored() for partition, state in batch}
            if await store.commit(changes, store.unchanged(*changes)):
                await replicas.forget_losses([partition for partition, _ in batch])
        await self._leave_while_full()
        for replica in list(replicas.held.values()):
            state, key = replica.state, keys.partition(replica.partition)
            can_heal = state.leader is not None and self._metadata.node_id not in state.trusted
            # Rewriting the key voids any admission that is under way on the strength of the old copy.
            if replica.damaged and can_heal and replicas.is_ours(replica.partition):
                if await store.commit({key: state.stored()}, store.unchanged(key)):
                    await replicas.start_afresh(replica, "it is damaged, and will be copied from its leader")
                self.reconciler.request()
        await self._replace_outdated()
        while progress := dict(islice(self._compaction_progress(), store.max_operations)):
            await store.commit(progress, store.unchanged(*progress))

    def _note(self, change: MetadataDelta) -> None:
        if keys.READY in change.kinds and self._outdated.partitions:
            self.reconciler.request()
        if change.kinds & {keys.FULL, keys.PARTITIONS} and self._metadata.has_full_disk(
            self._metadata.node_id
        ):
            self.reconciler.request()

    async def _leave_while_full(self) -> None:
        """Writes would fail with this broker as leader, and wait for it as a follower."""
        metadata, store = self._metadata, self._metadata.store
        while batch := dict(islice(self._without_full_disks(), store.max_operations)):
            changes = {keys.partition(partition): state.stored() for partition, state in batch.items()}
            led = sum(metadata.state(partition).leader == metadata.node_id for partition in batch)
            if await store.commit(changes, store.unchanged(*changes)):
                logger.warning(
                    "The disk is full, so this broker left the in-sync replicas of %d partition(s), "
                    "and handed over the %d that it led",
                    *(len(batch), led),
                )

    def _without_full_disks(self) -> Iterator[tuple[PartitionId, PartitionState]]:
        metadata = self._metadata
        if metadata.has_full_disk(metadata.node_id):
            healthy = {node for node in metadata.incarnations if not metadata.has_full_disk(node)}
            for partition in filter(self._replicas.is_ours, self._replicas.held):
                state = metadata.state(partition)
                wanted = without_full_disks(state, healthy, metadata.config(partition.topic_id))
                if metadata.node_id in state.isr and wanted != state:
                    yield partition, wanted

    async def _replace_outdated(self) -> None:
        metadata, replicas, outdated = self._metadata, self._replicas, self._outdated
        for partition in list(outdated.partitions):
            replica = replicas.held.get(partition)
            if replicas.is_ours(partition):
                if replica is None or partition in replicas.lost or replica.state.leader is None:
                    continue
                if replica.log.end_offset and metadata.node_id not in replica.state.trusted:
                    await replicas.start_afresh(replica, "it is outdated, and will be copied from its leader")
            await outdated.forget(partition)

    def _withdrawals(self) -> Iterator[tuple[PartitionId, PartitionState]]:
        metadata, replicas, node = self._metadata, self._replicas, self._metadata.node_id
        for partition in filter(replicas.is_ours, [*replicas.held, *replicas.offline]):
            state, replica = metadata.state(partition), replicas.held.get(partition)
            log = replica and replica.log
            offer = Offer(-1, 0, node)
            if log and log.size:
                offer = Offer(log.epochs.at(log.end_offset - 1), log.end_offset, node)
            # An outdated copy must not win merely because a newer one is switched off.
            withheld = partition in self._outdated.partitions and has_unheard_replica(
                state, node, metadata.incarnations
            )
            unfit = replica is None or replica.damaged or replica.log.failure is not None
            if (
                partition in replicas.lost
                # The last copy in sync stays, flawed or not: it is still the only one that is complete.
                or (unfit and node in state.trusted and any(other != node for other in state.isr))
                or (not state.trusted and not withheld and offer not in state.offers)
            ):
                yield partition, without_replica(state, offer, withheld=withheld)

    def _compaction_progress(self) -> Iterator[tuple[str, Any]]:
        for partition, replica in self._replicas.held.items():
            key = keys.cleaned(partition, self._metadata.node_id)
            shared = len(replica.state.replicas) > 1 and self._replicas.is_ours(partition)
            if shared and self._metadata.store.get(key, 0) != replica.log.cleaned_to:
                yield key, replica.log.cleaned_to
