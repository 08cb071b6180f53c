"""Says when this broker's disk is full and when it has room again: in its log, and to the other brokers."""

import logging
from typing import NamedTuple

from cordwood.metadata import keys
from cordwood.metadata.cache import MetadataCache, MetadataDelta
from cordwood.node.disk_budget import BudgetKeeper
from cordwood.platform import Threads
from cordwood.platform.tasks import Reconciler
from cordwood.storage import DataDirectory

logger = logging.getLogger(__name__)

_LOOK_SECONDS = 1


class DiskReading(NamedTuple):
    total_bytes: int
    usable_bytes: int
    """Both are of the file system, whatever the budget."""
    budget_bytes: int | None
    used_bytes: int | None
    """What the data directory takes. It is counted only under a budget."""


class DiskMonitor:
    def __init__(
        self,
        metadata: MetadataCache,
        directory: DataDirectory,
        budget: BudgetKeeper,
        threads: Threads,
        *,
        clustered: bool,
    ) -> None:
        self._threads = threads
        self._store = metadata.store
        self._key = keys.full(metadata.node_id) if clustered else None
        self._directory = directory
        self._budget = budget
        self._reported = False
        self._reconciler = Reconciler("Reporting on the disk", self._report)
        directory.reserve.listeners.append(self._reconciler.request)
        budget.listeners.append(self._reconciler.request)
        metadata.listeners.append(self._note)
        if metadata.has_full_disk(metadata.node_id) or directory.reserve.is_short:
            directory.reserve.note_refusal(0)  # A restart frees nothing.

    @property
    def is_full(self) -> bool:
        return self._directory.reserve.disk_is_full or self._budget.is_exhausted

    async def read(self) -> DiskReading:
        directory, budget = self._directory, self._directory.budget
        total, free = await self._threads.run(
            lambda: (directory.fs.total_bytes_at(directory.path), directory.fs.free_bytes_at(directory.path))
        )
        levels = budget.levels
        return DiskReading(total, free, *((levels.limit, budget.used_bytes) if levels else (None, None)))

    async def run(self) -> None:
        await self._reconciler.run(lambda: _LOOK_SECONDS if self.is_full else None)

    async def look(self) -> None:
        """For room, now."""
        await self._reconciler.done()

    def _note(self, change: MetadataDelta) -> None:
        if keys.FULL in change.kinds:  # A commit that timed out may land after the disk has room again.
            self._reconciler.request()

    async def _report(self) -> None:
        self._log()
        try:
            await self._publish()
        finally:
            if self._directory.reserve.disk_is_full:
                await self._threads.run(self._directory.reserve.look_for_room)
                self._log()
        await self._publish()

    def _log(self) -> None:
        if self._budget.is_exhausted and not self._reported:
            logger.error(
                "%s has used up cordwood.disk.budget, and holds nothing that the budget may remove, so "
                "writes are refused. Delete data, give a topic a limit, or raise the budget",
                self._directory.path,
            )
        elif self.is_full and not self._reported:
            logger.error(
                "The disk under %s is full, so writes are refused. Free space, or lower a retention limit",
                self._directory.path,
            )
        elif self._reported and not self.is_full:
            logger.info("The disk under %s has room again", self._directory.path)
        self._reported = self.is_full

    async def _publish(self) -> None:
        while self._key and bool(self._store.get(self._key)) != self.is_full:
            await self._store.commit({self._key: self.is_full or None}, self._store.unchanged(self._key))
