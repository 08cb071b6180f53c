"""Removing records on request: delete-records, and running the cleaner now."""

import asyncio
from functools import partial
from typing import NamedTuple

from cordwood.cleaner import Removal
from cordwood.cleaner.planner.verdicts import Remove, Requested
from cordwood.cluster import Node, Replica
from cordwood.storage import LogView, StaleView
from cordwood_client.errors import InvalidTopic, OffsetOutOfRange, PolicyViolation, RequestTimedOut

EVERYTHING = -1
_ATTEMPTS = 20
_COMMIT_SECONDS = 5


class CleanResult(NamedTuple):
    partition: int
    node_id: int
    records_removed: int
    bytes_removed: int
    log_start_offset: int
    log_end_offset: int


class Removals:
    def __init__(self, node: Node) -> None:
        self._node = node

    async def delete_records(self, topic: str, partition: int, before: int) -> int:
        """Move the start of the log up to `before`, durably, and return where it then is."""
        node = self._node
        for _ in range(_ATTEMPTS):
            if node.metadata.topic(topic).internal:
                raise InvalidTopic(f"Cannot delete records of internal topic {topic}.")
            replica = node.replicas.leader(node.metadata.partition(topic, partition))
            try:
                if removal := await replica.examine(partial(_requested, replica, before)):
                    await node.recorder.commit_moves([removal])
                    replica.offered_starts.clear()
                    node.cleaner.wake(replica.ward)
                return replica.log.start_offset
            except StaleView:
                continue
        raise RequestTimedOut(f"The start of {topic}-{partition} kept moving. Try again.")

    async def clean(self, topic: str) -> list[CleanResult]:
        """Roll each replica and apply its policy now, whatever the dirty ratio. Lags and horizons hold."""
        await self._node.refresh()
        return await self.clean_here(topic)

    async def clean_here(self, topic: str) -> list[CleanResult]:
        node = self._node
        results = []
        for partition in node.metadata.topic(topic).partitions:
            if replica := node.replicas.held.get(partition):
                await await_commit(replica)
                try:
                    cleaned = await asyncio.wrap_future(node.cleaner.clean(replica.ward))
                except StaleView:
                    raise RequestTimedOut(f"{replica.log.name} changed hands meanwhile. Try again.") from None
                offsets = replica.log.start_offset, replica.log.end_offset
                results.append(CleanResult(partition.partition, node.node_id, *cleaned, *offsets))
        return results


async def await_commit(replica: Replica) -> None:
    """The cleaner stops at the high watermark, which may trail a write that was answered with acks=1."""
    if replica.leadership and (commit := replica.committed(replica.log.end_offset)):
        await asyncio.wait([commit], timeout=_COMMIT_SECONDS)


def _requested(replica: Replica, before: int, view: LogView) -> Removal | None:
    name, config = replica.log.name, replica.log.config
    if config.compact and not config.delete:
        raise PolicyViolation(
            f"Records of partition {name} can not be deleted due to the configured policy. Add delete to its "
            "cleanup.policy, or write tombstones."
        )
    if not EVERYTHING <= before <= view.high_watermark:
        raise OffsetOutOfRange(
            f"Cannot delete the records of {name} before offset {before}. Give an offset from 0 to "
            f"{view.high_watermark}, or -1 for all of them."
        )
    end = min(view.high_watermark if before == EVERYTHING else before, view.stable_offset)
    if end <= view.start_offset:
        return None
    return Removal.of(replica.partition, Remove(view.start_offset, end, Requested()), view, config)
