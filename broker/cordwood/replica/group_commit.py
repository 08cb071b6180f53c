"""Lets the logs that want a sync at the same time share one, through a journal.

A journal is begun when many logs are seen to wait for the disk together. It ends after a short while: its
logs are synced and it is removed, so no record stays in it for longer than removal may take anyway.
"""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter

from cordwood.platform import SyncJob, Threads
from cordwood.platform.tasks import Reconciler
from cordwood.storage import DataDirectory, Log
from cordwood.storage.journal import Journal, Tail
from cordwood_client.errors import StorageError

logger = logging.getLogger(__name__)

MAX_TAIL_BYTES = 96 << 10
"""Writing more twice takes longer than a sync of its own."""
MAX_LONE_SYNCS = 4
"""A disk takes a few syncs side by side as fast as one of a journal."""
_MAX_JOURNAL_BYTES = 32 << 20
_JOURNALS_PER_BUDGET = 64
_JOURNAL_SECONDS = 1

Done = Callable[[bool], None]
"""Called with whether the log's end is now durable. If not, the log needs a sync of its own."""


@dataclass(eq=False)
class _InUse:
    journal: Journal
    logs: set[Log] = field(default_factory=set)


class GroupCommit:
    def __init__(self, directory: DataDirectory, threads: Threads) -> None:
        self.reconciler = Reconciler("Removing a journal", self._reconcile)
        self.lone_syncs = 0
        """How many logs are in a sync of their own."""
        self.syncer = threads.syncer()
        self._directory, self._threads = directory, threads
        self._loop = asyncio.get_running_loop()
        self._numbers = itertools.count()
        self._current: _InUse | None = None
        self._ended: list[_InUse] = []
        self._is_wanted = False
        self._waiting: list[tuple[Log, Done]] = []
        self._is_syncing = False
        self._synced = asyncio.Event()
        self._removing = asyncio.Lock()
        self._timer: asyncio.TimerHandle | None = None

    def join(self, log: Log, done: Done) -> bool:
        """False if the log has to be synced by itself."""
        self._directory.syncs.requests += 1
        if self._current is None:
            is_crowded = self.lone_syncs >= MAX_LONE_SYNCS and not self._is_wanted
            if is_crowded and 0 < (log.unjournaled_bytes or 0) <= MAX_TAIL_BYTES:
                self._is_wanted = True
                self.reconciler.request()
            return False
        if not (self._waiting or self._is_syncing):
            self._loop.call_soon(self._sync_waiting)  # After all the requests of this turn.
        self._waiting.append((log, done))
        return True

    async def drain(self) -> None:
        """Wait until no journal holds what was written so far, unless its log is offline."""
        self._end()
        await self._remove_ended()

    def forget(self, log: Log) -> None:
        """It is closed, and its folder is about to go. Call `drain` before that."""
        for each in filter(None, (self._current, *self._ended)):
            each.logs.discard(log)

    async def close(self) -> None:
        """Call it once every log is closed."""
        try:
            await self.drain()
        except OSError as error:
            logger.warning("Cannot remove a journal, so the next start will: %s", error)
        await self.syncer.close()

    def _sync_waiting(self) -> None:
        waiting, self._waiting = self._waiting, []
        if self._current and self._room() < MAX_TAIL_BYTES:
            self._end()
        current, room = self._current, self._room()
        joined: list[tuple[Log, Tail, Done]] = []
        for log, done in waiting:
            if current and (tail := log.take_tail(min(room, MAX_TAIL_BYTES))):
                current.logs.add(log)
                joined.append((log, tail, done))
                room -= len(tail.data)
            else:
                self._loop.call_soon(done, False)
        if current and joined:
            self._is_syncing = True
            try:
                file = current.journal.append([tail for _, tail, _ in joined])
            except OSError as error:
                self._finished(joined, error)
            else:
                self.syncer.sync(SyncJob(file), partial(self._finished, joined))

    def _finished(self, joined: list[tuple[Log, Tail, Done]], error: Exception | None) -> None:
        if error:
            logger.warning("Cannot write a journal, so each log is synced by itself: %s", error)
            self._end()
        for log, tail, done in joined:
            if not error:
                log.note_journaled(tail)
            done(not error)
        self._is_syncing = False
        self._synced.set()
        if self._waiting:
            self._sync_waiting()

    def _room(self) -> int:
        """A journal takes no space that records or the reserve need."""
        budget, reserve = self._directory.budget, self._directory.reserve
        size = self._current.journal.size if self._current else 0
        if reserve.is_short or reserve.disk_is_full:
            return 0
        if levels := budget.levels:
            most = min(_MAX_JOURNAL_BYTES, levels.limit // _JOURNALS_PER_BUDGET)
            return min(most - size, levels.writes_wait - budget.used_bytes)
        return _MAX_JOURNAL_BYTES - size

    def _end(self) -> None:
        if self._current:
            self._ended.append(self._current)
            self._current = None
            self.reconciler.request()
        if self._timer:
            self._timer.cancel()

    async def _reconcile(self) -> None:
        # The next one first, since removing the last may take a while.
        await self._begin_if_wanted()
        await self._remove_ended()

    async def _begin_if_wanted(self) -> None:
        if self._is_wanted and not self._current and self._room() >= 2 * MAX_TAIL_BYTES:
            new = _InUse(self._directory.journal(next(self._numbers)))
            try:
                await self._threads.run(new.journal.create)
            except BaseException:
                self._ended.append(new)
                self._is_wanted = False
                raise
            self._current = new
            self._timer = self._loop.call_later(_JOURNAL_SECONDS, self._end)
        self._is_wanted = False

    async def _remove_ended(self) -> None:
        async with self._removing:
            for each in list(self._ended):
                if self._is_syncing:
                    self._synced.clear()
                    await self._synced.wait()
                logs = sorted(each.logs, key=attrgetter("name"))
                if not await self._threads.run(_remove, each.journal, logs):
                    self._ended.remove(each)


def _remove(journal: Journal, logs: list[Log]) -> set[str]:
    """Returns the logs that are offline, for whose next start their part of it is kept. Blocks."""
    for log in logs:
        with contextlib.suppress(StorageError):
            log.sync_journaled()
    offline = {log.name for log in logs if log.failure and log.synced_offset < log.durable_offset}
    journal.keep_only(offline)
    return offline
