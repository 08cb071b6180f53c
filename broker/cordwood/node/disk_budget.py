"""Removes the oldest records of the broker as its data directory nears `cordwood.disk.budget`.

Writes check the budget themselves, so it holds whatever this does. This only makes room for them.
"""

import asyncio
import contextlib
import math
from collections.abc import Callable
from dataclasses import replace

from cordwood.cleaner.planner import held_from
from cordwood.cleaner.planner.oldest import Candidate, find_oldest, stride_for
from cordwood.cleaner.planner.verdicts import OverDiskBudget
from cordwood.config import BrokerConfig, resolve_broker
from cordwood.config.values import DiskShare
from cordwood.metadata import keys
from cordwood.metadata.cache import MetadataCache, MetadataDelta
from cordwood.node.shared_limits import SharedLimits, skipping_trouble
from cordwood.node.undo_keeper import UndoKeeper
from cordwood.peers.calls import BUDGET_CUTS, BudgetProposal
from cordwood.peers.dispatch import Peers
from cordwood.platform import Threads
from cordwood.platform.tasks import Reconciler
from cordwood.replica.manager import ReplicaManager
from cordwood.replica.replica import Replica
from cordwood.storage import DataDirectory
from cordwood.storage.budget import Levels

_PERIOD_SECONDS = 1
_FRUITLESS_SECONDS = 0.1
_MAX_WAIT_SECONDS = 2


class BudgetLevels:
    """Keeps the directory's budget in step with the settings. It must hear of them before the replicas do."""

    def __init__(self, metadata: MetadataCache, directory: DataDirectory, disk_bytes: int) -> None:
        self._metadata, self._directory, self._disk_bytes = metadata, directory, disk_bytes
        self._measuring = asyncio.Lock()
        self._is_measured = False
        metadata.listeners.append(self._note)
        self._note(MetadataDelta(kinds={keys.SETTINGS}))

    def limit_under(self, config: BrokerConfig) -> int | None:
        return DiskShare.bytes_of(config.disk_budget, self._disk_bytes)

    async def measure(self, threads: Threads) -> None:
        """Return once `used_bytes` is right. Until a budget is first set or tried, nothing is counted."""
        async with self._measuring:
            if not self._is_measured:
                await threads.run(self._directory.fs.measure, self._directory.path)
                self._is_measured = True

    def _note(self, change: MetadataDelta) -> None:
        if keys.SETTINGS in change.kinds:
            self._directory.budget.set_limit(self.limit_under(self._metadata.broker_config))


class BudgetKeeper:
    def __init__(
        self,
        metadata: MetadataCache,
        directory: DataDirectory,
        levels: BudgetLevels,
        replicas: ReplicaManager,
        peers: Peers,
        limits: SharedLimits,
        undo: UndoKeeper,
    ) -> None:
        self.is_exhausted = False
        """Records were refused, and nothing may go to make room for them."""
        self.listeners: list[Callable[[], None]] = []
        """Called when that changes."""
        self._metadata, self._levels, self._replicas, self._limits = metadata, levels, replicas, limits
        self._budget, self._undo = directory.budget, undo
        self._usage, self._usage_at = (0, 0.0), -math.inf
        self._is_making_room = True
        self._reconciler = Reconciler("Keeping to the disk budget", self._keep)
        self._budget.listeners.append(self._reconciler.request)
        metadata.listeners.append(self._note)
        peers.serve(BUDGET_CUTS, self._rehearse)

    @property
    def is_worth_waiting_for(self) -> bool:
        """Whether writes are about to be refused, although room is on its way."""
        levels = self._budget.levels
        return levels is not None and self._is_making_room and self._budget.used_bytes > levels.writes_wait

    def usage(self) -> tuple[int, float]:
        """The bytes that the budget may take from, and how fast all logs here grow. Up to a second old."""
        clock, logs = self._limits.clock, (each.log for each in self._replicas.held.values())
        if clock.monotonic() >= self._usage_at + _PERIOD_SECONDS:
            now_ms, size, rate = clock.now_ms(), 0, 0.0
            for log in logs:
                size += log.disk_bytes * log.config.yields_to_budget
                rate += log.written.bytes_per_second(now_ms)
            self._usage, self._usage_at = (size, rate), clock.monotonic()
        return self._usage

    async def run(self) -> None:
        self._reconciler.request()
        await self._reconciler.run(lambda: _PERIOD_SECONDS if self._budget.levels else None)

    async def applied(self) -> None:
        if self._budget.levels:
            await self._reconciler.done()

    async def await_room(self) -> None:
        """Gives up quietly."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_MAX_WAIT_SECONDS):
                while self.is_worth_waiting_for:
                    await self._reconciler.done()

    def _note(self, change: MetadataDelta) -> None:
        if keys.SETTINGS in change.kinds:
            self._reconciler.request()

    async def _keep(self) -> None:
        budget, made_room = self._budget, False
        try:
            if budget.levels:
                await self._levels.measure(self._limits.threads)
            levels = budget.levels
            is_due = levels is not None and budget.used_bytes + budget.refused_bytes > levels.removal_starts
            made_room = not (levels and is_due) or await self._make_room(levels)
        finally:
            self._is_making_room = made_room
            self._note_room()
        if not made_room:
            await asyncio.sleep(_FRUITLESS_SECONDS)  # Each write asks again.

    async def _make_room(self, levels: Levels) -> bool:
        if await self._undo.make_room():
            await self._limits.free(self._replicas.held.values(), 0)
            self._reconciler.request()
            return True
        before = sum(each.log.disk_bytes for each in self._replicas.held.values())
        moved = await self._limits.move_starts(await self._find_starts(levels), OverDiskBudget(levels.limit))
        # A little that is removed but not yet freed is left alone: it soon goes a segment at a time.
        allowed_bytes = (levels.removal_starts - levels.removal_stops) // 2
        await self._limits.free(self._replicas.held.values(), allowed_bytes)
        return moved or sum(each.log.disk_bytes for each in self._replicas.held.values()) < before

    def _note_room(self) -> None:
        budget, levels = self._budget, self._budget.levels
        if levels is None or budget.used_bytes + budget.refused_bytes <= levels.records:
            budget.refused_bytes = 0
        is_exhausted = budget.refused_bytes > 0 and not self._is_making_room
        if is_exhausted != self.is_exhausted:
            self.is_exhausted = is_exhausted
            for listener in self.listeners:
                listener()

    async def _find_starts(self, levels: Levels) -> dict[Replica, int]:
        held = list(self._replicas.held.values())
        giving = [
            each
            for each in held
            if each.log.config.yields_to_budget
            and each.knows_what_is_committed
            and each.log.start_offset < each.log.stable_offset
        ]

        def find() -> dict[Replica, int]:
            removed_bytes = 0
            for replica in held:
                with skipping_trouble():
                    removed_bytes += replica.log.view().removed_bytes
            # Read after the logs were: a segment that goes in between then makes too little go, not too much.
            excess = (
                self._budget.used_bytes + self._budget.refused_bytes - removed_bytes - levels.removal_stops
            )
            starts: dict[Replica, int] = {}
            for against_size in (False, True):  # A hold gives way only when nothing else is left.
                logs = {}
                for number, replica in enumerate(giving if excess > 0 else ()):
                    with skipping_trouble():
                        view, config = replica.log.view(), replica.log.config
                        end = held_from(view.hold, config, against_size=against_size)
                        logs[number] = Candidate(view, config, starts.get(replica, view.start_offset), end)
                for each in find_oldest(
                    logs, excess, stride_for(excess, len(logs)), by_segment=True
                ).stretches:
                    starts[giving[each.log]], excess = each.end_offset, excess - each.size_bytes
            return starts

        return await self._limits.again_if_stale(find) if giving else {}

    async def _rehearse(self, proposal: BudgetProposal) -> list[tuple[str, int, int]]:
        layers = self._metadata.layers
        changed = {name: values for name, values in proposal._asdict().items() if values is not None}
        limit = self._levels.limit_under(resolve_broker(replace(layers, **changed)))
        if limit is None or limit == self._levels.limit_under(self._metadata.broker_config):
            return []
        await self._levels.measure(self._limits.threads)
        if self._budget.used_bytes <= (levels := Levels.of(limit)).removal_starts:
            return []
        return [(*replica.partition, start) for replica, start in (await self._find_starts(levels)).items()]
