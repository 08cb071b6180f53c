"""The replicas that this broker holds, kept in step with the metadata."""

import asyncio
import logging
from collections.abc import Callable

from cordwood.cleaner import Cleaner, PartitionId
from cordwood.cluster import keys
from cordwood.cluster.background import Chore
from cordwood.cluster.folders import Folders, Opened, Wanted
from cordwood.cluster.metadata import Change, Metadata
from cordwood.cluster.replica import Replica, Surroundings
from cordwood.platform import BrokerClock, Syncer
from cordwood_client.errors import (
    FencedLeaderEpoch,
    LeaderNotAvailable,
    NotLeaderOrFollower,
    StorageError,
    UnknownLeaderEpoch,
)

logger = logging.getLogger(__name__)


class Replicas:
    def __init__(self, metadata: Metadata, folders: Folders, clock: BrokerClock, cleaner: Cleaner) -> None:
        self.held: dict[PartitionId, Replica] = {}
        self.offline: dict[PartitionId, str] = {}
        self.lost: set[PartitionId] = set()
        """Partitions whose copy here was found gone, until the cluster has been told."""
        self.listeners: list[Callable[[], None]] = []
        """Called after a replica has appeared, gone, changed role or met trouble."""
        self.chore = Chore("Opening and removing logs", self.reconcile)
        self._metadata = metadata
        self._folders = folders
        self._syncer = Syncer()
        self._around = Surroundings(metadata, clock, cleaner, self._syncer, self._announce)
        self._stale = set(metadata.all_partitions())
        self._sweep = True
        metadata.listeners.append(self._note)

    @property
    def all_tried(self) -> bool:
        """Whether each of this broker's partitions is either open or known to be offline."""
        ours = filter(self._is_ours, self._metadata.all_partitions())
        return all(partition in self.held or partition in self.offline for partition in ours)

    def leader(self, partition: PartitionId, epoch: int = -1) -> Replica:
        """The replica, if this broker leads it. `epoch` is the one that the caller believes in, if any."""
        replica = self.held.get(partition)
        if replica and replica.leadership and epoch in (-1, replica.leadership.epoch):
            return replica
        metadata = self._metadata
        state, label = metadata.state(partition), metadata.label(partition)
        if failure := self.offline.get(partition) or (replica and replica.log.failure):
            raise StorageError(failure)
        if epoch not in (-1, state.epoch):
            error = FencedLeaderEpoch if epoch < state.epoch else UnknownLeaderEpoch
            raise error(
                f"{label} is in leader epoch {state.epoch} here, not {epoch}. Ask for the metadata again."
            )
        if state.leader is None and state.epoch >= 0:
            awaited = ", ".join(map(str, state.trusted or state.replicas))
            raise LeaderNotAvailable(
                f"{label} has no leader. Start one of the brokers that hold it: {awaited}."
            )
        raise NotLeaderOrFollower(
            f"Broker {metadata.node_id} does not lead {label}. Ask for the metadata again."
        )

    async def reconcile(self) -> None:
        stale, self._stale = self._stale, set()
        try:
            await self._remove_deleted(stale)
            await self._open([each for each in stale if self._is_ours(each) and each not in self.held])
            elected = [replica for each in stale if (replica := self.held.get(each)) and replica.is_elected]
            await asyncio.gather(*(replica.take_office() for replica in elected if not replica.leadership))
        except BaseException:
            self._stale |= stale
            raise
        finally:
            if stale:
                self._announce()
        if self._stale & self.offline.keys():
            raise StorageError(next(iter(self.offline.values())))

    async def forget_losses(self, partitions: list[PartitionId]) -> None:
        self.lost.difference_update(partitions)
        await asyncio.to_thread(self._folders.forget_losses, partitions)

    async def start_afresh(self, replica: Replica, why: str) -> None:
        """Set a follower's folder aside, so that it is copied again from the leader."""
        await replica.close(f"{replica.log.name} is being copied again.", save=False)
        await asyncio.to_thread(self._folders.set_aside, replica.log, why)
        self.held.pop(replica.partition, None)
        self._stale.add(replica.partition)
        self.chore.request()

    async def close(self) -> bool:
        """Save and close every log. Return whether all of them are now wholly on disk."""
        self._metadata.listeners.remove(self._note)
        self.listeners.clear()
        healthy = not any(replica.log.failure for replica in self.held.values())
        closing = (replica.close("The broker is stopping.", save=True) for replica in self.held.values())
        errors = [error for error in await asyncio.gather(*closing, return_exceptions=True) if error]
        for error in errors:
            logger.error("A log could not be saved, so the next start will check it: %s", error)
        await self._syncer.close()
        return healthy and not errors

    def _is_ours(self, partition: PartitionId) -> bool:
        metadata = self._metadata
        return metadata.exists(partition) and metadata.node_id in metadata.state(partition).replicas

    def _announce(self) -> None:
        for listener in self.listeners:
            listener()

    def _note(self, change: Change) -> None:
        for partition in change.partitions:
            if replica := self.held.get(partition):
                if self._metadata.exists(partition):
                    replica.observe()
                else:
                    replica.resign()
        self._sweep |= keys.DELETED in change.kinds
        if change.kinds & {keys.TOPICS, keys.PARTITIONS, keys.DELETED}:
            self._stale |= change.partitions
            self.chore.request()

    def _deleted_topic_ids(self) -> set[str]:
        metadata = self._metadata
        records = (key.split("/") for key in metadata.store.entries if key.startswith(f"{keys.DELETED}/"))
        return {topic_id for _, topic_id, node in records if int(node) == metadata.node_id}

    async def _remove_deleted(self, stale: set[PartitionId]) -> None:
        metadata, store = self._metadata, self._metadata.store
        if not self._sweep and all(metadata.exists(each) for each in stale if each in self.held):
            return
        self._sweep = False
        live = set(metadata.topics_by_id)
        deleted = self._deleted_topic_ids()
        self.offline = {each: why for each, why in self.offline.items() if each.topic_id in live}
        try:
            gone = [self.held.pop(each) for each in list(self.held) if each.topic_id not in live]
            await asyncio.gather(*(each.close(f"{each.log.name} was deleted.", save=False) for each in gone))
            await asyncio.to_thread(self._folders.sweep, live, deleted)
            for topic_id in deleted:
                await store.commit({keys.deleted(topic_id, metadata.node_id): None}, {})
            # Those commits were noted as changes too, but leave nothing to sweep.
            self._sweep = bool(self._deleted_topic_ids())
        except BaseException:
            self._sweep = True
            raise

    async def _open(self, partitions: list[PartitionId]) -> None:
        metadata = self._metadata
        if not partitions or self._sweep:
            # A topic was deleted meanwhile, and its folders may bear the names that are needed.
            self._stale.update(partitions)
            return
        wanted = [
            Wanted(
                each,
                metadata.topics_by_id[each.topic_id].name,
                metadata.config(each.topic_id),
                metadata.start_offset(each),
                len(metadata.state(each).replicas) > 1,
            )
            for each in sorted(partitions)
        ]
        for partition, result in (await asyncio.to_thread(self._folders.open, wanted)).items():
            if not isinstance(result, Opened):
                if self.offline.get(partition) != result:
                    logger.error("%s", result)
                self.offline[partition] = result
                self._stale.add(partition)
            elif metadata.exists(partition):
                self.offline.pop(partition, None)
                replica = self.held[partition] = Replica(partition, result.log, self._around)
                replica.damaged = result.damaged
                if result.lost:
                    self.lost.add(partition)
                replica.observe()
            else:
                result.log.close("The topic was deleted.")
