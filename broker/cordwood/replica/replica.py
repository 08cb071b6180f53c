"""This broker's copy of one partition: its log, its role, and those who wait on it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterable
from typing import TypeVar

from cordwood.cleaner import PartitionId
from cordwood.cleaner.entries import Cause
from cordwood.config import NEVER, TopicConfig
from cordwood.config.table import MIN_RECLAIM_LAG_MS
from cordwood.metadata import history, keys
from cordwood.platform.waiting import Waiter
from cordwood.records import Eraser
from cordwood.replica.leadership import Leadership
from cordwood.replica.room import Room
from cordwood.replica.writable_replica import ReplicaContext, WritableReplica
from cordwood.storage import DamagedLog, Hold, Log, LogView, StaleView
from cordwood.storage.reserve import is_full
from cordwood.storage.rolling import SEGMENTS_PER_LIMIT
from cordwood_client.errors import (
    StorageError,
)

T = TypeVar("T")

_VIEW_ATTEMPTS = 20
_CACHED_BYTES = 32 << 20
_INLINE_BYTES = 4 << 20
_MAX_SHARES_OF_CAP = 16  # So that one busy partition among a thousand does not get ten thousand segments.


class Replica(WritableReplica):
    def __init__(self, partition: PartitionId, log: Log, context: ReplicaContext) -> None:
        super().__init__(partition, log, context)
        self.damaged = False
        self.erasers: list[Eraser] = []
        """Of the erasures under way. What they cover is not copied in."""
        self.unapplied_erasers: list[Eraser] = []
        """Those that this broker has yet to carry out. What they cover is not served."""
        self._limits_changed_ms = -MIN_RECLAIM_LAG_MS
        self.offered_starts: dict[int, float] = {}
        """Offsets lately given out as the earliest, and until when each stays fetchable."""
        self.disk_lock = asyncio.Lock()
        """Held across each change of role or of the log's end that has to wait for the disk."""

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
                now = self._context.clock.monotonic()
                self.leadership = Leadership(
                    epoch, self.log.end_offset, now, refused_at=now if epoch else None
                )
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

    async def await_commit(self, offset: int, seconds: float) -> None:
        """Wait for the high watermark to reach `offset`, in any role. Gives up quietly."""
        deadline = self._context.clock.monotonic() + seconds
        while self.log.high_watermark < offset and (left := deadline - self._context.clock.monotonic()) > 0:
            with Waiter() as waiter:
                waiter.watch(self.commit_watchers)
                await waiter.wait(left)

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


async def await_commits(replicas: Iterable[Replica], seconds: float) -> None:
    """The high watermark trails a write that was answered with acks=1. Gives up quietly after `seconds`."""
    behind = (each for each in replicas if each.leadership and each.log.high_watermark < each.log.end_offset)
    await asyncio.gather(*(each.await_commit(each.log.end_offset, seconds) for each in behind))
