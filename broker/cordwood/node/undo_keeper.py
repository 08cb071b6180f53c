"""Finishes each undo, and ends each window that is over or whose space is needed. Any broker may."""

import logging
from collections.abc import Awaitable, Callable
from itertools import islice
from typing import Any

from cordwood.metadata import keys, undo
from cordwood.metadata.cache import MetadataCache, MetadataDelta
from cordwood.metadata.history import REMOVAL_SLOTS
from cordwood.metadata.store import Changes
from cordwood.metadata.undoables import Undoable, UndoKind
from cordwood.platform import Clock
from cordwood.platform.tasks import Reconciler
from cordwood.replica.manager import ReplicaManager
from cordwood.storage.reserve import Reserve

logger = logging.getLogger(__name__)

_PERIOD_SECONDS = 0.5
_KEYS_PER_PARTITION = REMOVAL_SLOTS + 2


class UndoKeeper:
    def __init__(
        self,
        metadata: MetadataCache,
        replicas: ReplicaManager,
        reserve: Reserve,
        clock: Clock,
        amend: Callable[[Callable[[], Changes]], Awaitable[None]],
    ) -> None:
        self.reconciler = Reconciler("Keeping what can be undone", self._keep)
        self._metadata, self._replicas, self._reserve = metadata, replicas, reserve
        self._clock, self._amend = clock, amend
        metadata.listeners.append(self._note)

    @property
    def next_end_ms(self) -> int | None:
        return min((each.until_ms for each in self._metadata.undoables.values()), default=None)

    async def run(self) -> None:
        await self.reconciler.run(lambda: _PERIOD_SECONDS if self._metadata.undoables else None)

    async def make_room(self) -> bool:
        """Give up the oldest change that keeps records on this broker. False if there is none."""
        for change in self._metadata.undoables.values():
            if not change.is_undone and self._takes_room(change):
                logger.warning(
                    "Space is short, so a change to %s can no longer be undone",
                    change.topic or "the brokers' settings",
                )
                await self._end(change.id)
                await self._replicas.reconciler.done()
                return True
        return False

    def _note(self, change: MetadataDelta) -> None:
        if keys.UNDO in change.kinds:
            self.reconciler.request()

    async def _keep(self) -> None:
        for change in list(self._metadata.undoables.values()):
            if change.is_undone:
                await self._move_back(change.id)
            elif self._clock.now_ms() >= change.until_ms or self._is_moot(change):
                await self._end(change.id)
        if self._reserve.disk_is_full:
            await self.make_room()

    async def _end(self, undo_id: str) -> None:
        def decide() -> Changes:
            change = self._metadata.undoables.get(undo_id)
            return undo.ending(self._metadata, change) if change and not change.is_undone else {}

        await self._amend(decide)

    async def _move_back(self, undo_id: str) -> None:
        metadata, store, key = self._metadata, self._metadata.store, keys.undo(undo_id)
        while change := metadata.undoables.get(undo_id):
            turn = list(
                islice(undo.moved_partitions(metadata, change), store.max_operations // _KEYS_PER_PARTITION)
            )
            changes: dict[str, Any] = {} if turn else {key: None}
            for partition in turn:
                changes |= undo.moving_back(metadata, partition, undo_id)
            await store.commit(changes, store.unchanged(key, *map(keys.start, turn), *map(keys.kept, turn)))

    def _is_moot(self, change: Undoable) -> bool:
        return change.topic_id is not None and change.topic_id not in self._metadata.topics_by_id

    def _takes_room(self, change: Undoable) -> bool:
        topic = self._metadata.topics_by_id.get(change.topic_id or "")
        is_deleted = topic and change.kind == UndoKind.TOPIC
        partitions = (
            topic.partitions if topic and is_deleted else undo.moved_partitions(self._metadata, change)
        )
        return any(each in self._replicas.held for each in partitions)
