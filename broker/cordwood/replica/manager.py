"""The replicas that this broker holds, kept in step with the metadata."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Iterable
from itertools import islice

from cordwood.cleaner import Cleaner, PartitionId
from cordwood.metadata import keys
from cordwood.metadata.cache import MetadataCache, MetadataDelta
from cordwood.metadata.partition_state import without_retired
from cordwood.platform import BrokerClock, Threads
from cordwood.platform.tasks import Reconciler
from cordwood.platform.waiting import Waiter, Watchers
from cordwood.replica.folders import LogManager, LogRequest, Opened
from cordwood.replica.group_commit import GroupCommit
from cordwood.replica.replica import Replica
from cordwood.replica.writable_replica import ReplicaContext
from cordwood_client.errors import (
    FencedLeaderEpoch,
    LeaderNotAvailable,
    NotLeaderOrFollower,
    StorageError,
    UnknownLeaderEpoch,
)

logger = logging.getLogger(__name__)

_OPENING_SECONDS = 30
_LOGS_PER_SLICE = 25
_SLICES_AT_ONCE = 3  # Their syncs overlap. The other threads of the pool are left for reads and metadata.


class ReplicaManager:
    def __init__(
        self,
        metadata: MetadataCache,
        folders: LogManager,
        clock: BrokerClock,
        threads: Threads,
        cleaner: Cleaner,
        group_commit: GroupCommit,
    ) -> None:
        self._threads = threads
        self.held: dict[PartitionId, Replica] = {}
        self.offline: dict[PartitionId, str] = {}
        self.lost: set[PartitionId] = set()
        """Partitions whose copy here was found gone, until the cluster has been told."""
        self.undeleted: set[PartitionId] = set()
        """Partitions that have moved away, while their folders here resist deletion."""
        self.listeners: list[Callable[[], None]] = []
        """Called after a replica has appeared, gone, changed role or met trouble."""
        self.reconciler = Reconciler("Opening and removing logs", self.reconcile)
        self._metadata = metadata
        self._folders = folders
        self._clock = clock
        self.group_commit = group_commit
        self._context = ReplicaContext(metadata, clock, threads, cleaner, group_commit, self._announce)
        self._stale = set(metadata.all_partitions())
        self._under_way: set[PartitionId] = set()
        self._failed: set[PartitionId] = set()
        """Those of the last run, if it failed. Requests do not wait for its retries."""
        self._watchers = Watchers()
        self._sweep = True
        self._names = {topic_id: each.name for topic_id, each in metadata.topics_by_id.items()}
        metadata.listeners.append(self._note)

    @property
    def all_tried(self) -> bool:
        """Whether each of this broker's partitions is either open or known to be offline."""
        ours = filter(self.is_ours, self._metadata.all_partitions())
        return all(partition in self.held or partition in self.offline for partition in ours)

    @property
    def is_settled(self) -> bool:
        """Whether all changes of the metadata have been acted on."""
        return not (self._stale or self._under_way)

    @property
    def set_aside_changes(self) -> int:
        return self._folders.set_aside_changes

    def is_opening(self, partition: PartitionId) -> bool:
        """Whether this broker is about to open the partition's log, or to start leading it."""
        if partition in self._failed or not (partition in self._stale or partition in self._under_way):
            return False
        if replica := self.held.get(partition):
            return replica.is_elected and not replica.leadership
        return self.is_ours(partition) and partition not in self.offline

    async def await_open(self, partitions: Iterable[PartitionId]) -> None:
        """A leader is named before it is ready, so requests wait here. Gives up quietly on a hung disk."""
        if self.is_settled:
            return
        deadline = self._clock.monotonic() + _OPENING_SECONDS
        for partition in list(partitions):
            while self.is_opening(partition) and (left := deadline - self._clock.monotonic()) > 0:
                with Waiter() as waiter:
                    waiter.watch(self._watchers)
                    await waiter.wait(left)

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
        self._under_way = stale
        try:
            await self._remove_deleted(stale)
            missing = [each for each in stale if self.is_ours(each) and each not in self.held]
            held = [each for each in stale if each in self.held]
            await _finish_all(self._become_leader(held), *self._open(missing))
            self._failed = set()
        except BaseException:
            self._stale |= stale
            self._failed = stale
            raise
        finally:
            self._under_way = set()
            self._wake_waiters()
            if stale:
                self._announce()
        if self._stale & self.offline.keys():
            raise StorageError(next(iter(self.offline.values())))

    async def forget_losses(self, partitions: list[PartitionId]) -> None:
        self.lost.difference_update(partitions)
        await self._threads.run(self._folders.forget_losses, partitions)

    async def start_afresh(self, replica: Replica, why: str) -> None:
        """Set a follower's folder aside, so that it is copied again from the leader."""
        await replica.close(f"{replica.log.name} is being copied again.", save=False)
        self.group_commit.forget(replica.log)
        await self.group_commit.drain()
        await self._threads.run(self._folders.set_aside, replica.log, why)
        self.held.pop(replica.partition, None)
        self._stale.add(replica.partition)
        self.reconciler.request()

    async def close(self) -> bool:
        """Save and close every log. Return whether all of them are now wholly on disk."""
        self._metadata.listeners.remove(self._note)
        self.listeners.clear()
        healthy = not any(replica.log.failure for replica in self.held.values())
        closing = (replica.close("The broker is stopping.", save=True) for replica in self.held.values())
        errors = [error for error in await asyncio.gather(*closing, return_exceptions=True) if error]
        for error in errors:
            logger.error("A log could not be saved, so the next start will check it: %s", error)
        await self.group_commit.close()
        return healthy and not errors

    def is_ours(self, partition: PartitionId) -> bool:
        metadata = self._metadata
        return metadata.exists(partition) and metadata.state(partition).is_replica(metadata.node_id)

    def _announce(self) -> None:
        for listener in self.listeners:
            listener()

    def _wake_waiters(self) -> None:
        self._watchers.notify()

    def _note(self, change: MetadataDelta) -> None:
        for partition in change.partitions:
            if replica := self.held.get(partition):
                if self._metadata.exists(partition):
                    replica.observe()
                if not self._is_in_place(replica):
                    replica.resign()
        for replica in filter(None, map(self.held.get, change.starts)):
            if self._metadata.exists(replica.partition):
                replica.follow_start()
        for replica in filter(None, map(self.held.get, change.arrivals)):
            replica.follow_arrivals()
        if change.kinds & {keys.ERASURES, keys.ERASED}:
            for replica in self.held.values():
                replica.note_erasures()
        self._sweep |= (keys.TOPICS in change.kinds and self._has_renamed()) or keys.DELETED in change.kinds
        self._sweep |= any(map(self._is_retired, change.partitions))
        if change.kinds & {keys.TOPICS, keys.PARTITIONS, keys.DELETED}:
            self._stale |= change.partitions
            self.reconciler.request()

    def _is_in_place(self, replica: Replica) -> bool:
        """False once it has moved away, or its topic is deleted or has a new name, as `undo` gives it."""
        return self.is_ours(replica.partition) and replica.log.name == self._metadata.label(replica.partition)

    def _is_retired(self, partition: PartitionId) -> bool:
        metadata = self._metadata
        return metadata.exists(partition) and metadata.node_id in metadata.state(partition).retired

    def _has_renamed(self) -> bool:
        before, self._names = (
            self._names,
            {key: each.name for key, each in self._metadata.topics_by_id.items()},
        )
        return any(self._names.get(topic_id, name) != name for topic_id, name in before.items())

    def _deleted_topic_ids(self) -> set[str]:
        metadata = self._metadata
        records = (key.split("/") for key in metadata.store.entries if key.startswith(f"{keys.DELETED}/"))
        return {topic_id for _, topic_id, node in records if int(node) == metadata.node_id}

    async def _remove_deleted(self, stale: set[PartitionId]) -> None:
        metadata, store = self._metadata, self._metadata.store
        if not self._sweep and all(self._is_in_place(self.held[each]) for each in stale if each in self.held):
            return
        self._sweep = False
        live = self._names
        deleted = self._deleted_topic_ids()
        elsewhere = {each for each in metadata.all_partitions() if not self.is_ours(each)}
        retired = sorted(filter(self._is_retired, elsewhere))
        self.offline = {each: why for each, why in self.offline.items() if self.is_ours(each)}
        self.lost -= elsewhere
        self.undeleted = set(retired)
        try:
            gone = [
                self.held.pop(key) for key, each in list(self.held.items()) if not self._is_in_place(each)
            ]
            stale.update(each.partition for each in gone)
            await _finish_all(*map(self._close_displaced, gone))
            # A journal knows a log by its folder's name, which another may get.
            await self.group_commit.drain()
            await self._threads.run(self._folders.sweep, live, deleted, elsewhere, set(retired))
            self.undeleted = set()
            await self._report_deleted(retired)
            for topic_id in deleted:
                await store.commit({keys.deleted(topic_id, metadata.node_id): None}, {})
            # Those commits were noted as changes too, but leave nothing to sweep.
            renamed = any(self._names.get(topic_id, name) != name for topic_id, name in live.items())
            has_retired = any(map(self._is_retired, metadata.all_partitions()))
            self._sweep = bool(self._deleted_topic_ids()) or renamed or has_retired
        except BaseException:
            self._sweep = True
            raise

    async def _close_displaced(self, replica: Replica) -> None:
        try:
            save = self.is_ours(replica.partition)
            await replica.close(f"{replica.log.name} was moved or deleted.", save=save)
        finally:
            self.group_commit.forget(replica.log)

    async def _report_deleted(self, retired: list[PartitionId]) -> None:
        metadata, store, node = self._metadata, self._metadata.store, self._metadata.node_id
        while turn := list(islice(filter(self._is_retired, retired), store.max_operations // 2)):
            states = {keys.partition(each): without_retired(metadata.state(each), [node]) for each in turn}
            changes: dict[str, object] = dict.fromkeys(keys.cleaned(each, node) for each in turn)
            changes |= {key: state.stored() for key, state in states.items()}
            await store.commit(changes, store.unchanged(*states))

    async def _become_leader(self, partitions: Iterable[PartitionId]) -> None:
        held = filter(None, map(self.held.get, partitions))
        elected = [replica for replica in held if replica.is_elected and not replica.leadership]
        await asyncio.gather(*(replica.become_leader() for replica in elected))
        self._wake_waiters()

    def _open(self, partitions: list[PartitionId]) -> list[Awaitable[None]]:
        """The work of opening these logs, in slices that each serve as soon as they are open."""

        async def open_in_turn() -> None:
            for each in slices:
                await self._open_slice(each)
                await self._become_leader(each)

        starts, in_order = range(0, len(partitions), _LOGS_PER_SLICE), sorted(partitions)
        slices = (in_order[at : at + _LOGS_PER_SLICE] for at in starts)
        return [open_in_turn() for _ in starts[:_SLICES_AT_ONCE]]

    async def _open_slice(self, partitions: list[PartitionId]) -> None:
        metadata = self._metadata
        if self._sweep:
            # A topic was deleted meanwhile, and its folders may bear the names that are needed.
            self._stale.update(partitions)
            return
        wanted = [
            LogRequest(
                each,
                metadata.topics_by_id[each.topic_id].name,
                metadata.config(each.topic_id),
                metadata.kept_from(each),
                len(metadata.state(each).replicas) > 1,
            )
            for each in filter(self.is_ours, partitions)
        ]
        opening = asyncio.ensure_future(self._threads.run(self._folders.open, wanted))
        try:
            results = await asyncio.shield(opening)
        except asyncio.CancelledError:
            # The thread must be done with the data directory before its lock is given up.
            with contextlib.suppress(OSError, StorageError):
                for result in (await opening).values():
                    if isinstance(result, Opened):
                        result.log.close("The broker is stopping.")
            raise
        for partition, result in results.items():
            if not isinstance(result, Opened):
                if self.offline.get(partition) != result:
                    logger.error("%s", result)
                self.offline[partition] = result
                self._stale.add(partition)
            elif self.is_ours(partition):
                self.offline.pop(partition, None)
                replica = self.held[partition] = Replica(partition, result.log, self._context)
                replica.damaged = result.damaged
                if result.lost:
                    self.lost.add(partition)
                replica.observe()
                replica.follow_arrivals()
            else:
                result.log.close("The partition was moved or deleted.")


async def _finish_all(*work: Awaitable[None]) -> None:
    """Run all of it to its end, and only then raise the first error."""
    for error in await asyncio.gather(*work, return_exceptions=True):
        if error:
            raise error
