"""Stores what the cleaner and delete-records decide, so that it survives restarts and failovers."""

import asyncio
import contextlib
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from cordwood.cleaner import PartitionId, Removal, RoundResult
from cordwood.cleaner.planner.verdicts import Requested, Round
from cordwood.cluster import keys
from cordwood.storage import StaleView

if TYPE_CHECKING:
    from cordwood.cluster.node import Node

_KEYS_PER_PARTITION = 4  # Leaves room in a commit for what is stored along with each move.


class MetadataRecorder:
    def __init__(self, node: "Node") -> None:
        self._node = node
        self._loop = asyncio.get_running_loop()

    def move_starts(self, removals: Sequence[Removal]) -> None:
        asyncio.run_coroutine_threadsafe(self.commit_moves(removals), self._loop).result()

    def round_finished(self, partition: PartitionId, verdict: Round, result: RoundResult) -> None:
        with contextlib.suppress(RuntimeError):  # The event loop has closed.
            self._loop.call_soon_threadsafe(self._node.note_compaction, partition)

    async def commit_moves(self, removals: Sequence[Removal]) -> None:
        """Raise `StaleView` if what a verdict rested on has changed. Other moves may then have been made."""
        by_partition = [list(group) for _, group in groupby(removals, lambda removal: removal.partition)]
        size = self._node.metadata.store.max_operations // _KEYS_PER_PARTITION
        for at in range(0, len(by_partition), size):
            await self._commit([removal for group in by_partition[at : at + size] for removal in group])

    async def _commit(self, removals: Sequence[Removal]) -> None:
        metadata = self._node.metadata
        store = metadata.store
        # With the admin key fenced, nothing goes under a limit that somebody has since been told was raised.
        expect = store.unchanged(keys.ADMIN)
        changes = {}
        for removal in removals:
            partition, verdict = removal.partition, removal.verdict
            replica = self._node.replicas.held.get(partition)
            if replica is None or replica.leadership is None or replica.log.epochs != removal.view.epochs:
                raise StaleView
            if removal.config != replica.log.config and not isinstance(verdict.reason, Requested):
                raise StaleView
            if removal.view.start_offset != replica.log.start_offset:
                raise StaleView
            changes[keys.start(partition)] = verdict.end
            expect |= store.unchanged(keys.start(partition), keys.partition(partition))
        if not await store.commit(changes, expect):
            raise StaleView
