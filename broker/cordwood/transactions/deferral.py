"""Lets a backup find a moment at which each transaction is committed in all its partitions or in none."""

import asyncio
import contextlib

from cordwood.coordinator.runtime import CoordinatorRuntime
from cordwood.node.node import Node
from cordwood.peers.calls import DEFER_COMMITS, RESUME_COMMITS, Pair
from cordwood.transactions.coordinator import TransactionCoordinator
from cordwood.transactions.state import TransactionState
from cordwood_client.errors import ConcurrentTransactions

_LONGEST_SECONDS = 5
_MARKER_SECONDS = 2


class CommitDeferral:
    def __init__(self, node: Node, shards: CoordinatorRuntime[TransactionCoordinator]) -> None:
        self._node, self._shards = node, shards
        self._ends: dict[str, asyncio.Event] = {}
        node.peers.serve(DEFER_COMMITS, self._defer)
        node.peers.serve(RESUME_COMMITS, self._resume)

    async def await_end(self) -> None:
        for end in list(self._ends.values()):
            await end.wait()

    def require_ended(self) -> None:
        """Call it in the step that would decide a commit."""
        if self._ends:
            raise ConcurrentTransactions("A backup is noting where the logs end. Try again.")

    async def _defer(self, name: str) -> list[Pair]:
        await self._node.metadata.store.catch_up()
        self._ends.setdefault(name, asyncio.Event())
        asyncio.get_running_loop().call_later(_LONGEST_SECONDS, self._end, name)
        led = self._led()
        for index, _ in led:
            shard = await self._shards.at(index)
            for transactional_id in await shard.decide(lambda machine, _: _committing(machine)):
                await shard.await_job(transactional_id, _MARKER_SECONDS)
            if await shard.decide(lambda machine, _: _committing(machine)):
                raise ConcurrentTransactions("A transaction's markers wait for a partition. Try again.")
        return led

    async def _resume(self, name: str) -> list[Pair]:
        has_lasted = self._end(name)
        await self._node.metadata.store.catch_up()  # Another broker may have taken a shard over.
        return self._led() if has_lasted else []

    def _end(self, name: str) -> bool:
        with contextlib.suppress(KeyError):
            self._ends.pop(name).set()
            return True
        return False

    def _led(self) -> list[Pair]:
        return sorted((index, shard.point.epoch) for index, shard in self._shards.open.items())


def _committing(machine: TransactionCoordinator) -> list[str]:
    return [
        each.transactional_id for each in machine.listing() if each.state is TransactionState.PREPARE_COMMIT
    ]
