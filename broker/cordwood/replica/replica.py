"""This broker's copy of one partition: its log, its role, and those who wait on it."""

import asyncio
import contextlib
import heapq
import itertools
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from cordwood.cleaner import Cleaner, CleanerState, PartitionId
from cordwood.cleaner.entries import Cause
from cordwood.config import NEVER, TopicConfig
from cordwood.config.table import MIN_RECLAIM_LAG_MS
from cordwood.metadata import history, keys
from cordwood.metadata.cache import MetadataCache
from cordwood.platform import BrokerClock, Threads
from cordwood.platform.waiting import Waiter, Watchers
from cordwood.records import Eraser, Writable, seek
from cordwood.replica.flusher import Flusher
from cordwood.replica.group_commit import GroupCommit
from cordwood.replica.leadership import Leadership
from cordwood.replica.room import Room
from cordwood.storage import Appended, DamagedLog, Hold, Log, LogView, StaleView
from cordwood.storage.reserve import is_full
from cordwood.storage.rolling import SEGMENTS_PER_LIMIT
from cordwood_client.errors import (
    CordwoodError,
    NotEnoughReplicas,
    NotEnoughReplicasAfterAppend,
    NotLeaderOrFollower,
    StorageError,
)

T = TypeVar("T")

_VIEW_ATTEMPTS = 20
_CACHED_BYTES = 32 << 20
_INLINE_BYTES = 4 << 20
_MAX_SHARES_OF_CAP = 16  # So that one busy partition among a thousand does not get ten thousand segments.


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


class Replica:
    def __init__(self, partition: PartitionId, log: Log, context: ReplicaContext) -> None:
        self.partition = partition
        self.log = log
        self.state = context.metadata.state(partition)
        self.leadership: Leadership | None = None
        """Set only while `state` names this process, and in its epoch. Check it again after each `await`."""
        self.damaged = False
        self.erasers: list[Eraser] = []
        """Of the erasures under way. What they cover is not copied in."""
        self.unapplied_erasers: list[Eraser] = []
        """Those that this broker has yet to carry out. What they cover is not served."""
        self.rooms: tuple[Room, ...] = ()
        """Where a hold refuses writes at a size limit: the partition's, then any that its topic shares."""
        self._limits_changed_ms = -MIN_RECLAIM_LAG_MS
        self._lacks_quorum = len(self.state.isr) < self.state.min_isr(log.config)
        self._context = context
        self.cleaner_state = self._adopt()
        self.flusher = Flusher(
            log, context.metadata.broker_config, context.clock.wall, context.group_commit, self.advance
        )
        self.commit_watchers = Watchers()
        """Called when the high watermark rises or the role changes."""
        self.append_watchers = Watchers()
        self.offered_starts: dict[int, float] = {}
        """Offsets lately given out as the earliest, and until when each stays fetchable."""
        self.disk_lock = asyncio.Lock()
        """Held across each change of role or of the log's end that has to wait for the disk."""
        self._acks: list[tuple[int, int, asyncio.Future[None]]] = []
        self._ack_order = itertools.count()

    @property
    def knows_its_end(self) -> bool:
        """False while a new leader's high watermark may be behind what an earlier one showed (KIP-207)."""
        return self.leadership is not None and self.log.high_watermark >= self.leadership.start_offset

    @property
    def knows_what_is_committed(self) -> bool:
        """False if an unclean election may have left this copy with a high watermark that no longer holds."""
        return self.leadership is not None or self.state.unclean_epoch <= self.log.epochs.latest

    @property
    def is_elected(self) -> bool:
        metadata = self._context.metadata
        elected = self.state.leader == metadata.node_id
        return elected and self.state.incarnation in metadata.own_incarnations and not self.log.failure

    def observe(self) -> None:
        """Take in the metadata as it is now. Whatever must stop, stops before this returns."""
        metadata, log, cleaner_state = self._context.metadata, self.log, self.cleaner_state
        self.state = metadata.state(self.partition)
        self.flusher.configure(metadata.broker_config)
        config, removable_below = (
            metadata.config(self.partition.topic_id),
            metadata.removable_below(self.partition),
        )
        self.note_erasures()
        segment_bytes = self._max_segment_bytes(config)
        if (config.limits, config.mode) != (log.config.limits, log.config.mode):
            self._limits_changed_ms = self._context.clock.now_ms()
        self.follow_start()
        until_ms = max((each.until_ms for each in metadata.keeping(self.partition.topic_id)), default=0)
        known = (
            log.config,
            log.max_segment_bytes,
            cleaner_state.removable_below,
            cleaner_state.undoable_until_ms,
        )
        self._note_room(config)
        if (config, segment_bytes, removable_below, until_ms) != known:
            cleaner_state.undoable_until_ms = until_ms  # Before the settings, under which a round may be due.
            log.configure(config, segment_bytes)
            cleaner_state.removable_below, cleaner_state.swept_ms = removable_below, -1
            self._context.cleaner.wake(cleaner_state)
        self._lacks_quorum = len(self.state.isr) < self.state.min_isr(config)
        if self.leadership and not (self.is_elected and self.leadership.epoch == self.state.epoch):
            self.resign()
        self.advance()

    def follow_start(self) -> None:
        """Take in the start of the log that the metadata has."""
        context, log, cleaner_state = self._context, self.log, self.cleaner_state
        start, kept_from, metadata = log.start_offset, log.kept_from, context.metadata
        log.advance_start(metadata.start_offset(self.partition), metadata.kept_from(self.partition))
        if (log.start_offset, log.kept_from) == (start, kept_from):
            return
        window_ended = kept_from < min(start, log.kept_from)
        is_news = window_ended or not (cleaner_state.leading and log.start_offset == cleaner_state.moving_to)
        if window_ended or 0 <= context.clock.now_ms() - self._limits_changed_ms < MIN_RECLAIM_LAG_MS:
            cleaner_state.requested_below = log.kept_from
        elif is_news:
            ends = history.ends_of_removals(metadata.store, self.partition, Cause.REQUEST)
            cleaner_state.requested_below = min(max(cleaner_state.requested_below, *ends, 0), log.kept_from)
        if is_news:
            cleaner_state.moving_to = 0
            context.cleaner.wake(cleaner_state)

    def follow_arrivals(self) -> None:
        """Take in the stored times, as far as they are of this log: an unclean election reuses offsets."""
        log = self.log
        if stored := self._context.metadata.store.get(keys.arrivals(self.partition)):
            end = log.epochs.end_of(stored["epoch"], log.end_offset)[1]
            times = [(offset, at_ms) for offset, at_ms in stored["times"] if offset < end]
            log.arrivals = (*times, *((end, at_ms) for _, at_ms in stored["times"][len(times) :][:1]))

    def note_hold(self, hold: Hold) -> None:
        if hold != self.log.hold:
            self.log.hold, self.cleaner_state.swept_ms = hold, -1
            self._context.cleaner.wake(self.cleaner_state)

    def note_erasures(self) -> None:
        metadata = self._context.metadata
        found = {name: each.eraser(self.partition) for name, each in metadata.erasures.items()}
        self.erasers = list(filter(None, found.values()))
        self.unapplied_erasers = [
            each for name, each in found.items() if each and not metadata.has_erased(name, metadata.node_id)
        ]

    async def become_leader(self) -> None:
        """Start to lead, if elected. The new epoch is on disk before the first record that bears it."""
        async with self.disk_lock:
            epoch = self.state.epoch
            if self.leadership or not self.is_elected:
                return
            if self.log.end_offset < (start := self._context.metadata.start_offset(self.partition)):
                # Only after an unclean election. Offsets that were removed must not be given out again.
                async with self.cleaner_paused():
                    await self._context.threads.run(self.log.reset, start, {}, self.log.epochs)
            if epoch != self.log.epochs.latest:
                await self._context.threads.run(self.log.begin_epoch, epoch)
            if self.is_elected and self.state.epoch == epoch:
                self.follow_arrivals()
                self.leadership = Leadership(epoch, self.log.end_offset, self._context.clock.monotonic())
                self.cleaner_state.leading = True
                self.advance()
                self._context.cleaner.wake(self.cleaner_state)

    @contextlib.asynccontextmanager
    async def cleaner_paused(self) -> AsyncIterator[None]:
        """For changes that would pull segments from under the cleaner. Hold `disk_lock`."""
        await asyncio.wrap_future(self._context.cleaner.release(self.cleaner_state))
        try:
            yield
        finally:
            self.cleaner_state = self._adopt()
            if self._context.metadata.exists(self.partition):
                self.observe()
            self._context.on_news()

    async def rewind(self, change: Callable[[], None]) -> None:
        """Cut or reset the log, which blocks. Call it inside `cleaner_paused`."""
        await self._context.threads.run(change)

    def resign(self, error: CordwoodError | None = None) -> None:
        self.leadership = None
        self.cleaner_state.leading = False
        self._fail_acks(error or self._not_leader())
        self.commit_watchers.notify()
        self.append_watchers.notify()

    def append(self, batch: Writable, *, needs_quorum: bool) -> Appended:
        (outcome,) = self.append_all([batch], needs_quorum=needs_quorum)
        if isinstance(outcome, CordwoodError):
            raise outcome
        return outcome

    def append_all(
        self, batches: Sequence[Writable], *, needs_quorum: bool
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
        future = asyncio.get_running_loop().create_future()
        heapq.heappush(self._acks, (offset, next(self._ack_order), future))
        return future

    async def await_commit(self, offset: int, seconds: float) -> None:
        """Wait for the high watermark to reach `offset`, in any role. Gives up quietly."""
        deadline = self._context.clock.monotonic() + seconds
        while self.log.high_watermark < offset and (left := deadline - self._context.clock.monotonic()) > 0:
            with Waiter() as waiter:
                waiter.watch(self.commit_watchers)
                await waiter.wait(left)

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

    def is_cached(self, offset: int, max_bytes: int = 1 << 20) -> bool:
        """Whether a read from `offset` is quick enough for the event loop."""
        if self._is_recent(offset):
            return True
        try:
            return max_bytes <= _INLINE_BYTES and self.log.view().is_cached(offset, max_bytes)
        except (StaleView, OSError):
            return False  # The read meets the same, and deals with it.

    def _is_recent(self, offset: int) -> bool:
        active = self.log.active
        offsets = active.summary.next_offset - active.base_offset
        behind = active.summary.next_offset - offset
        recent = (
            active.files.writer is not None
            and behind <= offsets
            and behind * active.size <= _CACHED_BYTES * offsets
        )
        return behind <= 0 or recent

    async def examine(self, question: Callable[[LogView], T], *, inline: bool = False) -> T:
        """Ask something of the log, in a thread unless `inline`, and again if the cleaner got there first."""
        for _ in range(_VIEW_ATTEMPTS):
            try:
                view = self.log.view()
                return question(view) if inline else await self._context.threads.run(question, view)
            except StaleView:
                continue
            except DamagedLog:
                self.note_damage()
                raise
            except OSError as error:
                raise StorageError(
                    f"Cannot read {self.log.name}: {error.strerror}. Check the disk."
                ) from error
        raise StorageError(f"The segments of {self.log.name} kept changing during the read. Try again.")

    def note_damage(self) -> None:
        self.damaged = True
        self._context.on_news()

    async def close(self, reason: str, *, save: bool) -> None:
        self.resign()
        self.flusher.stop()
        async with self.disk_lock:
            await asyncio.wrap_future(self._context.cleaner.release(self.cleaner_state))
            await self._context.threads.run(self._close_log, reason, save)

    def _max_segment_bytes(self, config: TopicConfig) -> int:
        levels = self.log.directory.budget.levels
        most = levels.segment_bytes(internal=config.internal) if levels else NEVER
        if config.topic_cap is None:
            return most
        partitions = len(self._context.metadata.topics_by_id[self.partition.topic_id].assignment)
        return min(most, config.topic_cap // SEGMENTS_PER_LIMIT // min(partitions, _MAX_SHARES_OF_CAP))

    def _note_room(self, config: TopicConfig) -> None:
        _, limit_bytes, cap = config.limits
        if not config.retention_hold_groups or config.hold_gives_way or (limit_bytes, cap) == (None, None):
            self.rooms = ()
        elif not self.rooms or config != self.log.config:
            # Until it is measured, all that is there counts as held.
            same = self.rooms and config.retention_hold_groups == self.log.config.retention_hold_groups
            held_bytes = self.rooms[0].held_bytes if same else self.log.disk_bytes
            room = Room(Cause.SIZE.value, NEVER if limit_bytes is None else limit_bytes, held_bytes)
            self.rooms = (room, *self.rooms[1:]) if cap is not None else (room,)

    def _adopt(self) -> CleanerState:
        """Until `observe` has taken in the metadata, nothing is compacted, and no tombstone may go."""
        return self._context.cleaner.adopt(self.partition, self.log, removable_below=0, undoable_until_ms=1)

    def _close_log(self, reason: str, save: bool) -> None:
        try:
            if save and self.log.has_unsaved_state:
                self.log.checkpoint()
            with contextlib.suppress(StorageError):
                self.log.sync_journaled()
        except OSError as error:
            if not is_full(error):
                raise
            self.log.sync()  # The next start finds the records without the state.
        finally:
            self.log.close(reason)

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


async def await_commits(replicas: Iterable[Replica], seconds: float) -> None:
    """The high watermark trails a write that was answered with acks=1. Gives up quietly after `seconds`."""
    behind = (each for each in replicas if each.leadership and each.log.high_watermark < each.log.end_offset)
    await asyncio.gather(*(each.await_commit(each.log.end_offset, seconds) for each in behind))
