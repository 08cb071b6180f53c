"""The part of a replica that each write passes through: appending, committing and acknowledging."""

import asyncio
import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cordwood.cleaner import Cleaner, CleanerState, PartitionId
from cordwood.metadata.cache import MetadataCache
from cordwood.platform import BrokerClock, Threads
from cordwood.platform.waiting import Watchers
from cordwood.records import Writable, seek
from cordwood.replica.flusher import Flusher
from cordwood.replica.group_commit import GroupCommit
from cordwood.replica.leadership import Leadership
from cordwood.replica.room import Room
from cordwood.storage import Appended, Log
from cordwood_client.errors import (
    CordwoodError,
    NotEnoughReplicas,
    NotEnoughReplicasAfterAppend,
    NotLeaderOrFollower,
    StorageError,
)


@dataclass(frozen=True, slots=True)
class ReplicaContext:
    """What all the replicas of a broker share."""

    metadata: MetadataCache
    clock: BrokerClock
    threads: Threads
    cleaner: Cleaner
    group_commit: GroupCommit
    on_news: Callable[[], None]
    """Called when a replica finds damage, has its log cut, or loses its disk."""


class WritableReplica:
    """The base of `Replica`."""

    def __init__(self, partition: PartitionId, log: Log, context: ReplicaContext) -> None:
        self.partition = partition
        self.log = log
        self.state = context.metadata.state(partition)
        self.leadership: Leadership | None = None
        """Set only while `state` names this process, and in its epoch. Check it again after each `await`."""
        self.rooms: tuple[Room, ...] = ()
        """Where a hold refuses writes at a size limit: the partition's, then any that its topic shares."""
        self._lacks_quorum = len(self.state.isr) < self.state.min_isr(log.config)
        self._context = context
        self.cleaner_state = self._adopt()
        self.flusher = Flusher(
            log, context.metadata.broker_config, context.clock.wall, context.group_commit, self.advance
        )
        self.commit_watchers = Watchers()
        """Called when the high watermark rises or the role changes."""
        self.append_watchers = Watchers()
        self._loop = asyncio.get_running_loop()
        self._acks: list[tuple[int, int, asyncio.Future[None]]] = []
        self._ack_count = 0

    def resign(self, error: CordwoodError | None = None) -> None:
        self.leadership = None
        self.cleaner_state.leading = False
        self._fail_acks(error or self._not_leader())
        self.commit_watchers.notify()
        self.append_watchers.notify()

    def append(self, batch: Writable, *, needs_quorum: bool) -> Appended:
        (outcome,) = self.append_all([batch], needs_quorum)
        if isinstance(outcome, CordwoodError):
            raise outcome
        return outcome

    def append_all(
        self, batches: Sequence[Writable], needs_quorum: bool
    ) -> Sequence[Appended | CordwoodError]:
        """An outcome for each batch. Raises if this replica can take none."""
        if self.leadership is None:
            raise self._not_leader()
        if needs_quorum and self._lacks_quorum:
            raise NotEnoughReplicas(self._shortage())
        try:
            outcomes = self.log.append_all(batches)
        finally:
            if not self.flusher.note_write():
                self.advance()
        self.append_watchers.notify()
        return outcomes

    def append_restored(self, data: memoryview, leadership: Leadership) -> None:
        """Verified batches that keep their offsets, and bear the epoch of `leadership`."""
        if self.leadership is not leadership:
            raise self._not_leader()
        try:
            self.log.append_copied(data[seek(data, offset=self.log.end_offset)[0] :], self.log.epochs)
        finally:
            self.flusher.note_write()
            self.advance()
        self.append_watchers.notify()

    def committed(self, offset: int) -> asyncio.Future[None] | None:
        """A future for the high watermark reaching `offset` in this epoch, or None if it has."""
        if self.leadership is None:
            raise self._not_leader()
        if self.log.high_watermark >= offset:
            return None
        future = self._loop.create_future()
        self._ack_count += 1
        heapq.heappush(self._acks, (offset, self._ack_count, future))
        return future

    def advance(self) -> None:
        """Raise the high watermark as far as the in-sync replicas allow."""
        log = self.log
        if log.failure:
            if self.leadership:
                self.resign(StorageError(log.failure))
            self._context.on_news()
        elif self.leadership:
            self.commit_to(
                self.leadership.high_watermark(self.state, self.flusher.durable_offset, log.config)
            )
            if self._acks and self._lacks_quorum:
                self._fail_acks(NotEnoughReplicasAfterAppend(self._shortage()))

    def commit_to(self, offset: int) -> None:
        log = self.log
        rises = log.high_watermark < offset and log.high_watermark < log.end_offset
        if rises:
            log.advance_high_watermark(offset)
        while self._acks and self._acks[0][0] <= log.high_watermark:
            future = heapq.heappop(self._acks)[2]
            if not future.done():
                future.set_result(None)
        if rises:
            self._context.cleaner.note_commit(self.cleaner_state)
            self.commit_watchers.notify()

    def _fail_acks(self, error: CordwoodError) -> None:
        acks, self._acks = self._acks, []
        for _, _, future in acks:
            if not future.done():
                future.set_exception(error)
                future.exception()  # Nobody may be waiting any more, which is no cause for a warning.

    def _not_leader(self) -> CordwoodError:
        if self.log.failure:
            return StorageError(self.log.failure)
        node_id = self._context.metadata.node_id
        return NotLeaderOrFollower(
            f"Broker {node_id} does not lead {self.log.name}. Ask for the metadata again."
        )

    def _shortage(self) -> str:
        return (
            f"{self.log.name} has {len(self.state.isr)} in-sync replica(s), but min.insync.replicas is "
            f"{self.log.config.min_insync_replicas}. Bring its other brokers back, or lower the setting."
        )

    def _adopt(self) -> CleanerState:
        """Until `observe` has taken in the metadata, nothing is compacted, and no tombstone may go."""
        return self._context.cleaner.adopt(self.partition, self.log, removable_below=0, undoable_until_ms=1)
