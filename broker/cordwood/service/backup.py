"""A broker's share of a backup: one moment of the whole cluster, and the batches up to it."""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from cordwood.cleaner import PartitionId
from cordwood.cleaner.transactions import TransactionFilter
from cordwood.config import NEVER
from cordwood.metadata.cache import TRANSACTIONS_TOPIC, TopicMetadata
from cordwood.node.group_positions import group_positions
from cordwood.node.node import Node
from cordwood.peers.calls import DEFER_COMMITS, LOG_MARKS, RESUME_COMMITS, LogMarks, Pair, PeerCall
from cordwood.records import Buffer, Eraser, crc32c, from_offset, seek, without_erased
from cordwood.records.copying import committed_only
from cordwood.replica.replica import Replica
from cordwood.service.access import CLUSTER, AclOperation, Principal, Resource, authorize
from cordwood.storage import AbortedTransaction, LogView, aborted_between
from cordwood_client.errors import (
    CoordinatorNotAvailable,
    CordwoodError,
    InvalidTopic,
    LeaderNotAvailable,
    OffsetNotAvailable,
    OffsetOutOfRange,
)

T = TypeVar("T")

_READ_BYTES = 4 << 20
_PEER_SECONDS = 4


class Held(NamedTuple):
    """A range of offsets as a backup has it."""

    start_offset: int
    end_offset: int
    records: int
    last_epoch: int
    checksum: int


class Backups:
    def __init__(self, node: Node) -> None:
        self._node, self._metadata = node, node.metadata
        node.peers.serve(LOG_MARKS, self._marks_here)

    async def snapshot(self, principal: Principal, names: Collection[str] | None) -> dict[str, Any]:
        """Those topics, or all, at a moment that splits no transaction. Commits wait while it is taken."""
        authorize(principal, AclOperation.ALTER, CLUSTER)
        node, metadata = self._node, self._metadata
        await metadata.store.catch_up()
        metadata.require_upgraded("A backup")
        names = (
            [name for name, each in metadata.topics.items() if not each.internal] if names is None else names
        )
        for name in names:
            authorize(principal, AclOperation.READ, Resource.topic(name))
        topics = [metadata.topic(name) for name in sorted(set(names))]
        if internal := [each.name for each in topics if each.internal]:
            raise InvalidTopic(
                f"{internal[0]} is the broker's own. A backup has the groups' positions anyway."
            )
        token, shards = node.env.new_id(), metadata.leaders(TRANSACTIONS_TOPIC)
        try:
            deferred = await self._ask(shards, DEFER_COMMITS, token)
            # The positions first, so that none is past the end of its log.
            positions = await group_positions(metadata, node.peers, None)
            leaders = [leader for each in topics for leader in metadata.leaders(each.name)]
            marks = await self._ask(leaders, LOG_MARKS, [each.id for each in topics])
        finally:
            resumed = []
            with contextlib.suppress(CordwoodError):
                resumed = await self._ask(shards, RESUME_COMMITS, token)
        await metadata.store.catch_up()
        is_whole = len({index for index, _ in deferred}) == len(metadata.leaders(TRANSACTIONS_TOPIC))
        if not (positions.complete and is_whole and sorted(deferred) == sorted(resumed)):
            raise CoordinatorNotAvailable(
                "A coordinator of groups or transactions is away. Start its brokers."
            )
        by_partition = {PartitionId(*each[:2]): each for each in marks}
        described = {each.name: self._described(each, by_partition) for each in topics}
        for group, name, index, offset in positions.rows:
            if offset >= 0 and name in described and index < len(described[name]["partitions"]):
                described[name]["partitions"][index]["groups"][group] = offset
        return {"cluster_id": node.identity.cluster_id, "at_ms": node.clock.now_ms(), "topics": described}

    async def read(self, principal: Principal, marks: LogMarks, offset: int, end: int) -> dict[str, Any]:
        """The next batches in that range that count as of `marks`. They start later if the log now does."""

        def next_batches(erasers: Sequence[Eraser], view: LogView) -> dict[str, Any]:
            start = max(offset, min(view.start_offset, end))
            data, next_offset = next(_batches(view, marks, erasers, start, end), (b"", end))
            return {
                "data": data,
                "start_offset": start,
                "next_offset": next_offset,
                "records": seek(data, offset=next_offset)[1],
                "last_epoch": view.epochs.at(next_offset - 1) if view.epochs else 0,
            }

        return await self._examine(principal, marks, next_batches)

    async def compare(self, principal: Principal, marks: LogMarks, held: Held) -> bool:
        """Whether `read` would give that range as the backup has it."""

        def is_same(erasers: Sequence[Eraser], view: LogView) -> bool:
            start, end = held[:2]
            if not view.start_offset <= start < end <= marks.end_offset:
                return False
            # Records only ever go, so a full range that is still full is unchanged.
            was_full = (
                held.records == end - start and view.epochs and view.epochs.at(end - 1) == held.last_epoch
            )
            if was_full and not erasers and view.is_gapless(start, end):
                return True
            checksum = 0
            for data, _ in _batches(view, marks, erasers, start, end):
                checksum = crc32c(data, checksum)
            return checksum == held.checksum

        return await self._examine(principal, marks, is_same)

    async def _examine(
        self, principal: Principal, marks: LogMarks, question: Callable[[Sequence[Eraser], LogView], T]
    ) -> T:
        authorize(principal, AclOperation.ALTER, CLUSTER)
        name = self._metadata.name_of(marks.topic_id)
        authorize(principal, AclOperation.READ, Resource.topic(name))
        replica = self._node.replicas.leader(self._metadata.partition(name, marks.partition))
        if replica.log.high_watermark < marks.end_offset:
            raise OffsetNotAvailable(f"{replica.log.name} has a new leader that is catching up. Try again.")
        self._postpone_compaction(replica)
        answer = await replica.examine(partial(question, replica.unapplied_erasers))
        stable = min((marks.end_offset, *(first for _, first in marks.open_transactions)))
        compacted = max(replica.log.cleaned_to, replica.cleaner_state.compacting_to)
        if compacted > stable or (replica.log.config.compact and self._leader(replica) != marks.leader):
            raise OffsetOutOfRange(
                f"{replica.log.name} may have been compacted beyond the moment of the backup. Run it again."
            )
        return answer

    async def _ask(
        self, leaders: Sequence[int | None], call: PeerCall[Any, list[T]], request: object
    ) -> list[T]:
        nodes = sorted({each for each in leaders if each is not None})
        calls = (self._node.peers.call(each, call, request, seconds=_PEER_SECONDS) for each in nodes)
        return [row for rows in await asyncio.gather(*calls) for row in rows]

    def _described(self, topic: TopicMetadata, marks: dict[PartitionId, LogMarks]) -> dict[str, Any]:
        if missing := [each.partition for each in topic.partitions if each not in marks]:
            raise LeaderNotAvailable(
                f"{topic.name}-{missing[0]} has no leader that is ready. Start its brokers."
            )
        self._metadata.name_of(topic.id)  # It may have been deleted meanwhile.
        return {
            "id": topic.id,
            "config": topic.overrides,
            "replication_factor": len(self._metadata.state(topic.partitions[0]).intended),
            "is_compacted": self._metadata.config(topic.id).compact,
            "partitions": [{"marks": marks[each]._asdict(), "groups": {}} for each in topic.partitions],
        }

    async def _marks_here(self, topic_ids: list[str]) -> list[LogMarks]:
        await self._metadata.store.catch_up()
        found, wanted = [], set(topic_ids)
        for partition, replica in self._node.replicas.held.items():
            if partition.topic_id in wanted and replica.knows_its_end:
                self._postpone_compaction(replica)
                log = replica.log
                still_open: list[Pair] = list(log.producer_snapshot().open_at(log.high_watermark).items())
                offsets = log.start_offset, log.high_watermark
                found.append(
                    LogMarks(*partition, *offsets, still_open, self._leader(replica), log.disk_bytes)
                )
        return found

    def _postpone_compaction(self, replica: Replica) -> None:
        if replica.log.config.compact:
            self._node.cleaner.postpone_rounds()

    def _leader(self, replica: Replica) -> str:
        return f"{self._metadata.process_id}/{replica.state.epoch}"


def _batches(
    view: LogView, marks: LogMarks, erasers: Sequence[Eraser], start: int, end: int
) -> Iterator[tuple[Buffer, int]]:
    """Each run, and the offset up to which it accounts for the log."""
    undecided = (
        AbortedTransaction(producer, first, NEVER, first) for producer, first in marks.open_transactions
    )
    excluded = TransactionFilter(
        [*aborted_between(view.aborted, start, end), *undecided], end, sees_whole_log=False
    )
    for chunk in view.batches(start, end, _READ_BYTES) if start < end else ():
        data = committed_only(from_offset(chunk.data, start), excluded.is_aborted)
        yield without_erased(data, erasers), chunk.next_offset
