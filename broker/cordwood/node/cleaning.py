"""Runs the cleaner now, on every running replica of a topic."""

import asyncio
from collections.abc import Callable, Sequence

from cordwood.node.node import Node
from cordwood.peers.abandonment import require_caller
from cordwood.peers.calls import CLEAN, CleanRequest, ReplicaCleaned
from cordwood.storage import StaleView
from cordwood_client.errors import BrokerNotAvailable, LeaderNotAvailable, RequestTimedOut

_CATCH_UP_SECONDS = 5


class Cleaning:
    def __init__(self, node: Node) -> None:
        self._node = node
        node.peers.serve(CLEAN, self._clean_here)

    async def clean(self, name: str, warn: Callable[[str], None]) -> list[ReplicaCleaned]:
        """Leaders go first, since they move the start of the log and say how far followers must catch up."""
        metadata = self._node.metadata
        topic = await self._node.refreshed_topic(name)
        states = [metadata.state(partition) for partition in topic.partitions]
        led, silent = await self._ask(name, [(index, state.leader, -1) for index, state in enumerate(states)])
        if silent:
            raise LeaderNotAvailable(
                f"The leaders of only {len(led)} of the {len(states)} partitions of {name} are known to have "
                f"cleaned. {' '.join(map(str, silent))} Then try again."
            )
        followers = [
            (result.partition, node_id, result.log_end_offset)
            for result in led
            for node_id in states[result.partition].replicas
            if node_id != result.node_id and node_id in metadata.incarnations
        ]
        followed, silent = await self._ask(name, followers)
        for error in silent:
            warn(f"A follower's copy of {name} may not have been cleaned. {error}")
        return sorted([*led, *followed], key=lambda result: result.partition)

    async def _ask(
        self, name: str, work: Sequence[tuple[int, int | None, int]]
    ) -> tuple[list[ReplicaCleaned], list[BrokerNotAvailable]]:
        """The results, and an error for each broker that did not answer."""
        by_node: dict[int, list[tuple[int, int]]] = {}
        for index, node_id, end_offset in work:
            if node_id is None:
                self._node.replicas.leader(self._node.metadata.partition(name, index))  # Raises, saying why.
            else:
                by_node.setdefault(node_id, []).append((index, end_offset))
        calls = (
            self._node.peers.call_while_alive(node_id, CLEAN, CleanRequest(name, part))
            for node_id, part in by_node.items()
        )
        results: list[ReplicaCleaned] = []
        silent = []
        # A failure waits for the other brokers, so that none is still at work when the caller hears of it.
        for answer in await asyncio.gather(*calls, return_exceptions=True):
            if isinstance(answer, BrokerNotAvailable):
                silent.append(answer)
            elif isinstance(answer, BaseException):
                raise answer
            else:
                results += answer
        return results, silent

    async def _clean_here(self, request: CleanRequest) -> list[ReplicaCleaned]:
        node = self._node
        name, work = request
        await node.refresh()
        await node.replicas.await_open(node.metadata.topic(name).partitions)
        replicas, commits = [], []
        for index, end_offset in work:
            partition = node.metadata.partition(name, index)
            replica = node.replicas.held.get(partition) or node.replicas.leader(partition)
            replicas.append(replica)
            commits.append(replica.log.end_offset if end_offset < 0 else end_offset)
        # The cleaner stops at the high watermark, which trails acks=1 writes, and on a follower all.
        await asyncio.gather(
            *(each.await_commit(end, _CATCH_UP_SECONDS) for each, end in zip(replicas, commits, strict=True))
        )
        await node.apply_shared_limits()
        results = []
        for replica in replicas:
            require_caller()
            index = replica.partition.partition
            try:
                cleaned = await asyncio.wrap_future(node.cleaner.clean(replica.cleaner_state))
            except StaleView:
                raise RequestTimedOut(f"{replica.log.name} changed hands meanwhile. Try again.") from None
            offsets = replica.log.start_offset, replica.log.end_offset
            results.append(
                ReplicaCleaned(index, node.node_id, cleaned.records_removed, cleaned.bytes_removed, *offsets)
            )
        await node.replicas.group_commit.drain()
        if replicas:
            await node.set_aside.clean(replicas[0].partition.topic_id)
        await node.report_compaction()
        return results
