"""A consumer's life in its group: rebalances, heartbeats and commits, run in the background."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple, NoReturn

from cordwood_client.client import cancel_and_wait
from cordwood_client.consumer.membership import Membership
from cordwood_client.consumer.poll_queue import PollQueue
from cordwood_client.errors import (
    CordwoodError,
    FencedInstanceId,
    IllegalGeneration,
    RebalanceInProgress,
    UnknownMemberId,
    UnknownTopicOrPartition,
)
from cordwood_client.model import TopicPartition
from cordwood_client.settings import INT_MAX, ConsumerSettings
from cordwood_client.transport.cluster import Cluster, backoff_delays
from cordwood_client.transport.coordinator import Body
from cordwood_client.transport.group_coordinator import GroupCoordinatorLink, Offsets
from cordwood_client.transport.http import PROBE_TIMEOUT_MS

logger = logging.getLogger(__name__)

Callback = Callable[[list[TopicPartition]], object]
"""A function or a coroutine function."""

_CURED_BY_JOINING = (RebalanceInProgress, UnknownMemberId, IllegalGeneration)


class Callbacks(NamedTuple):
    on_assign: Callback | None = None
    on_revoke: Callback | None = None
    on_lost: Callback | None = None


class ConsumerHooks(NamedTuple):
    """What a participant needs of its consumer."""

    positions: Callable[[], Mapping[TopicPartition, int]]
    read_only: Callable[[list[TopicPartition]], Awaitable[None]]
    """Reads exactly these partitions from now on, from their committed offsets."""
    wake: Callable[[], None]


class ConsumerCoordinator:
    """Under the classic protocol, in which a member gives up all its partitions in each rebalance."""

    _membership_type = Membership

    def __init__(self, cluster: Cluster, settings: ConsumerSettings, reader: ConsumerHooks) -> None:
        self.link = GroupCoordinatorLink(cluster, settings.group_id)
        self.turns = PollQueue(self._wake)
        self.callbacks = Callbacks()
        self.is_rebalancing = False
        """No records may be handed out meanwhile."""
        self._settings = settings
        self._reader = reader
        self._membership = self._membership_type(cluster, self.link, settings)
        self._topics: frozenset[str] | None = None
        """None for a consumer that was assigned its partitions, and only keeps its offsets in the group."""
        self._announced: list[TopicPartition] | None = None
        """What the user was told is theirs. None between generations."""
        self._processed: dict[TopicPartition, int] = {}
        self._fenced: FencedInstanceId | None = None
        self._must_join = asyncio.Event()
        self._beat_now = asyncio.Event()
        self._changed = asyncio.Event()
        self._committing = asyncio.Lock()
        self._tasks: list[asyncio.Task[None]] = []

    def follow(self, topics: Collection[str] | None) -> None:
        """Start, if need be, and be a member that reads these topics."""
        if topics is not None and frozenset(topics) != self._topics:
            self._topics = frozenset(topics)
            self._ask_to_join()
        if not self._tasks:
            self._tasks = [asyncio.create_task(self._run()), asyncio.create_task(self._keep_alive())]

    async def review_partitions(self) -> None:
        if await self._membership.sees_new_partitions():
            self._ask_to_join()

    async def changed(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    async def commit(self, offsets: Offsets, timeout_ms: float | None = None) -> None:
        self._processed = {}  # An automatic commit that is about to be sent would be older than this one.
        if not offsets:
            return
        async with self._committing:
            await self.link.commit(offsets, self.caller(), timeout_ms)

    def caller(self) -> Body:
        """In whose name offsets are committed now."""
        if self._topics is None:
            return {}
        if not self._membership.is_current:
            raise self._fenced or UnknownMemberId(
                f"This consumer is not a member of group {self.link.group_id!r} at the moment, so its "
                "partitions may be another's. Poll to join, at least every max.poll.interval.ms."
            )
        return self._membership.caller

    def announce_loss(self) -> object:
        """Tell the user, once, that their partitions are going. Returns what the callback does."""
        partitions, self._announced = self._announced, None
        on_revoke, on_lost = self.callbacks.on_revoke, self.callbacks.on_lost
        callback = on_revoke if self._membership.is_current else on_lost or on_revoke
        return callback(partitions) if callback and partitions else None

    async def close(self, *, commit: bool) -> None:
        await cancel_and_wait(self._tasks)
        try:
            if commit:
                await self._commit_automatically(self._reader.positions())
        finally:
            await self._membership.leave()
            self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._reader.wake()

    def _has_news(self) -> bool:
        """After a heartbeat that raised nothing."""
        return False

    def _ask_to_join(self) -> None:
        self.is_rebalancing = True
        self._must_join.set()

    async def _run(self) -> None:
        settings = self._settings
        interval = settings.auto_commit_interval_ms / 1000 if settings.enable_auto_commit else None
        delays = backoff_delays(settings)
        while not self._fenced:
            with suppress(TimeoutError):
                async with asyncio.timeout(interval):
                    await self._must_join.wait()
            if not self.is_rebalancing:
                await self.turns.take(self._note_processed)
                await self._commit_automatically(self._processed)
                continue
            try:
                await self._rebalance()
                delays = backoff_delays(settings)
            except FencedInstanceId as error:
                self._fenced = error
            except Exception as error:  # A task has no caller, so the poll must raise it.
                self._ask_to_join()
                if not isinstance(error, _CURED_BY_JOINING):
                    if not (isinstance(error, CordwoodError) and error.retriable):
                        await self.turns.take(partial(_raise, error))
                    await asyncio.sleep(next(delays))
        await self._give_up_partitions()
        while True:  # Joining again would fence the other consumer in turn, for ever.
            await self.turns.take(partial(_raise, self._fenced))

    async def _rebalance(self) -> None:
        await self._give_up_partitions()
        self._must_join.clear()
        if self._fenced:
            return
        await self._reader.read_only(partitions := await self._membership.join(self._topics or ()))
        if self.callbacks.on_assign:
            await self.turns.take(partial(self._announce, sorted(partitions)))
        else:
            self._announced = sorted(partitions)
        self.is_rebalancing = self._must_join.is_set()
        self._wake()

    async def _give_up_partitions(self) -> None:
        # A member that was put out for not polling must not come back until it polls.
        if self._announced or (self._announced is not None and not self._membership.is_current):
            await self.turns.take(self.announce_loss)
            await self._commit_automatically(self._reader.positions())
        self._announced = None
        await self._reader.read_only([])

    def _announce(self, partitions: list[TopicPartition]) -> object:
        self._announced = partitions
        return self.callbacks.on_assign and self.callbacks.on_assign(list(partitions))

    def _note_processed(self) -> None:
        self._processed = dict(self._reader.positions())

    async def _commit_automatically(self, offsets: Mapping[TopicPartition, int]) -> None:
        if self._settings.enable_auto_commit and (self._topics is None or self._membership.is_current):
            try:
                await self.commit(dict(offsets), min(PROBE_TIMEOUT_MS, self._settings.request_timeout_ms))
            except UnknownTopicOrPartition:
                pass  # The topic was deleted, and the other offsets were stored.
            except CordwoodError as error:
                logger.warning("Offsets were not committed, so records may be read again. %s", error)

    async def _keep_alive(self) -> None:
        settings, membership = self._settings, self._membership
        pause_ms = INT_MAX
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(pause_ms, membership.heartbeat_interval_ms) / 1000):
                    await self._beat_now.wait()
            self._beat_now.clear()
            pause_ms = INT_MAX
            if not membership.is_current:
                continue
            if self.turns.seconds_since_poll * 1000 > settings.max_poll_interval_ms:
                logger.warning(
                    "Leaving group %r: no poll came within max.poll.interval.ms=%d. Raise that, or lower "
                    "max.poll.records.",
                    *(self.link.group_id, settings.max_poll_interval_ms),
                )
                self._ask_to_join()
                await membership.leave()
                continue
            try:
                await membership.heartbeat()
                if self._has_news():
                    self._ask_to_join()
            except CordwoodError as error:
                if isinstance(error, FencedInstanceId):
                    self._fenced = error
                    membership.lapse()
                if error.retriable:
                    pause_ms = max(settings.retry_backoff_ms, 1)
                else:
                    self._ask_to_join()


def _raise(error: Exception) -> NoReturn:
    raise error.with_traceback(None)
