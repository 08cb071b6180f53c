"""The follower's side for one partition: says where its log stands, and applies the leader's answers."""

import logging
import math
from collections.abc import Callable
from typing import Any

from cordwood.metadata import keys
from cordwood.metadata.cache import MetadataCache
from cordwood.peers.calls import NOT_FIT_TO_JOIN, Answer, FetchPosition
from cordwood.platform import Clock
from cordwood.records import verify, without_erased
from cordwood.replica.replica import Replica
from cordwood.replication.throttle import Throttle, is_throttled
from cordwood.storage import Epochs
from cordwood.storage.budget import NoRoom
from cordwood.storage.checkpoint import decode_producer
from cordwood_client.errors import CordwoodError, CorruptMessage, StorageError

logger = logging.getLogger(__name__)

_BRIEF_PAUSE_SECONDS = 0.05
_LONG_PAUSE_SECONDS = 1


class Follower:
    def __init__(self, replica: Replica, metadata: MetadataCache, clock: Clock, throttle: Throttle) -> None:
        self._clock, self._throttle = clock, throttle
        self.replica = replica
        self._resume_at = 0.0
        self.appended_at = -math.inf
        self.checked = replica.log.size == 0
        """All that was on disk at the start has been read back and found sound."""
        self.cleared_of: str | None = None
        """The cleaner's complaint when that was last done."""
        self._metadata = metadata
        # Recovery leaves a log empty if its start moved past its end. It then knows no producers or epochs.
        self._needs_restart = replica.log.size == 0 and replica.log.end_offset > 0
        self._pause_seconds = _BRIEF_PAUSE_SECONDS
        self._complaint: str | None = None

    @property
    def leader(self) -> int | None:
        """The broker to copy from, if there is one and this copy may be added to."""
        replica, metadata = self.replica, self._metadata
        # Others drop tombstones on the strength of that report, so it must come down before this log grows.
        overstated = (
            metadata.store.get(keys.cleaned(replica.partition, metadata.node_id), 0) > replica.log.cleaned_to
        )
        if replica.log.failure or overstated or not metadata.exists(replica.partition):
            return None
        is_follower = replica.state.leader != metadata.node_id and replica.state.is_replica(metadata.node_id)
        return replica.state.leader if is_follower else None

    def pause_seconds(self, now: float) -> float:
        """Until it may fetch again."""
        rate = self._metadata.broker_config.follower_replication_throttled_rate
        return max(self._resume_at - now, self._throttle.pause_seconds(rate) if self._is_throttled else 0)

    @property
    def _is_throttled(self) -> bool:
        node, listed = self._metadata.node_id, self.replica.log.config.follower_replication_throttled_replicas
        return is_throttled(self.replica, node, listed, node)

    def position(self) -> FetchPosition:
        replica, log = self.replica, self.replica.log
        # One that is trusted holds all that is committed, and must never be told to start again.
        self._needs_restart &= self._metadata.node_id not in replica.state.trusted
        is_needed = len(replica.state.isr) < replica.state.min_isr(log.config)
        has_room = not self._metadata.has_full_disk(self._metadata.node_id)
        fit = self.checked and not replica.damaged and (has_room or is_needed)
        return FetchPosition(
            *replica.partition,
            leader_epoch=replica.state.epoch,
            end_offset=log.end_offset,
            last_epoch=log.epochs.at(log.end_offset - 1),
            durable_offset=replica.flusher.durable_offset,
            high_watermark=log.high_watermark,
            state_revision=self._metadata.store.revision(keys.partition(replica.partition))
            if fit
            else NOT_FIT_TO_JOIN,
            wants_restart=self._needs_restart,
        )

    async def apply(self, asked: FetchPosition, answer: tuple[Any, ...], erasures_ended: int) -> None:
        """An answer that was asked for before an erasure ended may hold its keys, and is dropped."""
        kind, *details = answer
        try:
            async with self.replica.disk_lock:
                if not self._still_stands(asked) or erasures_ended != self._metadata.erasures_ended:
                    return
                if kind == Answer.LATER:
                    self._pause(details[0])
                    return
                if kind == Answer.RECORDS:
                    self._append(*details)
                elif kind == Answer.DIVERGED:
                    await self._cut(asked, *details)
                else:
                    await self._restart(asked, *details)
            self._pause_seconds, self._complaint = _BRIEF_PAUSE_SECONDS, None
        except NoRoom as error:  # The budget is most often about to make some.
            self._pause(str(error))
        except (CordwoodError, OSError) as error:
            self._pause_seconds = _LONG_PAUSE_SECONDS
            self._pause(str(error))
            self.replica.advance()

    def _still_stands(self, asked: FetchPosition) -> bool:
        """Two answers may be under way at once. The second must not undo what followed the first."""
        replica, log = self.replica, self.replica.log
        now = replica.state.epoch, log.end_offset, log.epochs.at(log.end_offset - 1), self._needs_restart
        then = asked.leader_epoch, asked.end_offset, asked.last_epoch, asked.wants_restart
        return now == then and self.leader is not None and not replica.cleaner_state.released

    def _pause(self, why: str) -> None:
        """Briefly at first, since a new leader may simply not have heard of its election yet."""
        self._resume_at = self._clock.monotonic() + self._pause_seconds
        if self._pause_seconds >= _LONG_PAUSE_SECONDS and why != self._complaint:
            logger.warning("Cannot copy %s from its leader: %s", self.replica.log.name, why)
            self._complaint = why
        self._pause_seconds = min(_LONG_PAUSE_SECONDS, 1.5 * self._pause_seconds)

    def _append(self, high_watermark: int, data: bytes, starts: list[list[int]]) -> None:
        replica, log = self.replica, self.replica.log
        if data:
            epochs = _epochs(starts)
            offsets = {"next_offset": log.end_offset, "base_offset": log.end_offset}
            verified = verify(data, position=0, index=None, epochs=epochs.packed, exact=False, **offsets)
            if verified.size < len(data):
                raise CorruptMessage(f"A batch arrived damaged ({verified.fault or 'cut short'}).")
            try:
                log.append_copied(without_erased(data, replica.erasers), epochs)
            finally:
                replica.flusher.note_write()
            self.appended_at = self._clock.monotonic()
            self._throttle.charge(len(data) if self._is_throttled else 0)
            if log.start_offset < self._metadata.start_offset(replica.partition):
                replica.follow_start()
        replica.commit_to(high_watermark)

    async def _cut(self, asked: FetchPosition, epoch: int, leader_end: int) -> None:
        """Cut back to the last epoch that both logs have (KIP-279). The next fetch checks again."""
        log, state = self.replica.log, self.replica.state
        offset = min(leader_end, log.epochs.end_of(epoch, log.end_offset)[1])
        if offset < log.start_offset and self._metadata.node_id not in state.trusted:
            self._needs_restart = True
            return
        if offset < log.high_watermark and state.unclean_epoch <= asked.last_epoch:
            raise StorageError(
                f"The leader lacks committed records from offset {offset} on, although no unclean election "
                "was recorded. This copy is kept as it is."
            )
        if offset < log.high_watermark and log.was_lent_from(offset):
            self._needs_restart = True  # A cut would overwrite pages that a reader's socket may still hold.
            return
        logger.info(
            "Cutting %s back from offset %d to %d, to match its leader", log.name, log.end_offset, offset
        )
        await self._rewind(asked, lambda: log.truncate(offset))

    async def _restart(
        self, asked: FetchPosition, offset: int, producers: list[Any], starts: list[list[int]]
    ) -> None:
        log = self.replica.log
        known = {producer_id: decode_producer(producer) for producer_id, producer in producers}
        logger.info("Copying %s from offset %d, where its leader's log starts", log.name, offset)
        if await self._rewind(asked, lambda: log.reset(offset, known, _epochs(starts))):
            self._needs_restart, self.checked = False, True

    async def _rewind(self, asked: FetchPosition, change: Callable[[], None]) -> bool:
        async with self.replica.cleaner_paused():
            if self.replica.state.epoch != asked.leader_epoch:
                return False
            await self.replica.rewind(change)
            return True


def _epochs(starts: list[list[int]]) -> Epochs:
    return Epochs(tuple((offset, epoch) for offset, epoch in starts))
