"""Syncs and checkpoints one log off the event loop. All who wait meanwhile share the next sync."""

import asyncio
import logging
from collections.abc import Callable

from cordwood.config import NEVER, BrokerConfig
from cordwood.platform import Clock
from cordwood.platform.waiting import Waiter, Watchers
from cordwood.replica.group_commit import GroupCommit
from cordwood.storage import Log
from cordwood.storage.log import CHECKPOINT_BYTES

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 1
_IDLE_RETRY_SECONDS = 10


class Flusher:
    def __init__(
        self, log: Log, broker: BrokerConfig, wall: Clock, group: GroupCommit, on_synced: Callable[[], None]
    ) -> None:
        self._log = log
        self._broker = broker
        self._wall = wall
        self._group, self._syncer = group, group.syncer
        self._on_synced = on_synced
        self._loop = asyncio.get_running_loop()
        self._watchers = Watchers()
        self._running = False
        self._is_checkpoint = False
        self._has_complained = False
        self._sync_wanted = False
        self._checkpoint_wanted = False
        self._sync_timer: asyncio.TimerHandle | None = None
        self._checkpoint_timer: asyncio.TimerHandle | None = None

    @property
    def durable_offset(self) -> int:
        """The offset up to which this replica acknowledges its log."""
        log = self._log
        return log.durable_offset if self._must_sync() else log.end_offset

    def configure(self, broker: BrokerConfig) -> None:
        self._broker = broker

    def note_write(self) -> bool:
        """True if nothing more is durable until a sync ends, which is under way and will call `on_synced`."""
        log, config = self._log, self._log.config
        if self._checkpoint_timer is None:
            seconds = self._broker.log_flush_offset_checkpoint_interval_ms / 1000
            self._checkpoint_timer = self._loop.call_later(min(seconds, 86_400), self._request_checkpoint)
        if (must_sync := self._must_sync()) or log.has_unsynced_roll:
            self._request_sync()
        elif self._sync_timer is None and config.flush_ms != NEVER:
            self._sync_timer = self._loop.call_later(min(config.flush_ms / 1000, 86_400), self._sync_on_time)
        return must_sync and self._running and not log.failure

    async def caught_up(self) -> None:
        """Wait for any sync that is under way or wanted, until `durable_offset` is the log's end."""
        while self._running and self.durable_offset < self._log.end_offset:
            with Waiter() as waiter:
                waiter.watch(self._watchers)
                await waiter.wait(None)

    def stop(self) -> None:
        self._sync_wanted = self._checkpoint_wanted = False
        for timer in (self._sync_timer, self._checkpoint_timer):
            if timer:
                timer.cancel()

    def _must_sync(self) -> bool:
        """Before the end of the log counts as written. Kafka too waits for `flush.messages`."""
        log = self._log
        return (
            self._broker.ack_fsync
            or log.unrecoverable_tail
            or log.end_offset - log.durable_offset >= log.config.flush_messages
        )

    def _sync_on_time(self) -> None:
        self._sync_timer = None
        self._request_sync()

    def _request_sync(self) -> None:
        self._sync_wanted = True
        self._start()

    def _request_checkpoint(self) -> None:
        self._checkpoint_timer = None
        self._checkpoint_wanted = True
        self._start()

    def _start(self) -> None:
        if self._running or self._log.failure or not (self._sync_wanted or self._checkpoint_wanted):
            return
        self._is_checkpoint = self._checkpoint_wanted
        self._running, self._sync_wanted, self._checkpoint_wanted = True, False, False
        if self._is_checkpoint:
            self._syncer.run(self._checkpoint, self._finished)
        elif not self._group.join(self._log, self._end_journaling):
            self._sync_alone()

    def _end_journaling(self, is_durable: bool) -> None:
        if is_durable or self._log.failure:
            self._sync_wanted &= self._log.durable_offset < self._log.end_offset
            self._finished(None)
        else:
            self._sync_wanted = False
            self._sync_alone()

    def _sync_alone(self) -> None:
        if sync := self._log.begin_sync():
            self._group.lone_syncs += 1
            self._syncer.sync(sync, self._end_sync)
        else:
            self._syncer.run(self._log.sync, self._finished)

    def _end_sync(self, error: Exception | None) -> None:
        self._group.lone_syncs -= 1
        self._log.end_sync(error)
        self._finished(error)

    def _checkpoint(self) -> None:
        self._log.expire_producers(self._wall.now_ms() - self._broker.producer_id_expiration_ms)
        self._log.checkpoint()

    def _retry(self, error: Exception) -> None:
        """Space or descriptors were lacking, so the log is still online."""
        log = self._log
        if not self._has_complained:
            logger.warning("Cannot save the state of %s, and will retry: %s", log.name, error)
        self._has_complained = True
        # Records must not wait for the next checkpoint.
        self._sync_wanted |= self._is_checkpoint and not log.unrecoverable_tail
        if self._checkpoint_timer:
            self._checkpoint_timer.cancel()
        seconds = _RETRY_SECONDS if log.durable_offset < log.end_offset else _IDLE_RETRY_SECONDS
        self._checkpoint_timer = self._loop.call_later(seconds, self._request_checkpoint)

    def _finished(self, error: Exception | None) -> None:
        self._running = False
        if error is None:
            self._has_complained &= not self._is_checkpoint
            self._checkpoint_wanted |= self._log.uncheckpointed_bytes >= CHECKPOINT_BYTES
        elif not self._log.failure:
            self._retry(error)
        self._start()
        self._on_synced()
        self._watchers.notify()
