"""Takes a decided outcome to each partition of its transaction."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection
from typing import TypeAlias

from cordwood.cleaner import PartitionId
from cordwood.coordinator.machine import Partition, ProducerIdAndEpoch
from cordwood.coordinator.shard import LogPoint, Shard
from cordwood.metadata.cache import OFFSETS_TOPIC
from cordwood.node.node import Node
from cordwood.peers.calls import WRITE_MARKERS, MarkersRequest
from cordwood.platform.tasks import RETRY_SECONDS
from cordwood.replica.replica import Replica
from cordwood.transactions.coordinator import TransactionCoordinator
from cordwood.transactions.verifier import TransactionVerifiers
from cordwood_client.errors import (
    CordwoodError,
    InvalidTxnState,
    LeaderNotAvailable,
    RequestTimedOut,
    error_named,
)

logger = logging.getLogger(__name__)

EndOffsets: TypeAlias = Callable[[int, int, bool, Callable[[], bool]], Awaitable[None]]
"""Given a partition of `__consumer_offsets`, a producer id and its outcome, calls what writes the marker."""

_COMMIT_SECONDS = 3
_CALL_SECONDS = 5
_QUIET_ATTEMPTS = 20


class MarkerWriter:
    def __init__(self, node: Node, verifiers: TransactionVerifiers, end_offsets: EndOffsets) -> None:
        self._node = node
        self._verifiers = verifiers
        self._end_offsets = end_offsets
        node.peers.serve(WRITE_MARKERS, self._write_here)

    async def finish(self, shard: Shard[TransactionCoordinator], name: str) -> None:
        """Keep at it until the transaction is complete. The shard cancels this when it stops serving."""
        marked: set[Partition] = set()
        attempts = 0
        while True:
            try:
                known, point = await shard.decide(lambda machine, _: (machine.describe(name), shard.point))
                outcome = known.producer, bool(known.state.committed), point
                await self._send(outcome, known.partitions, marked)
                shard.apply(lambda machine, step: machine.complete(step, name))
                return
            except CordwoodError as error:
                if (attempts := attempts + 1) == _QUIET_ATTEMPTS:
                    logger.warning("Still trying to end the transaction of %r: %s", name[:200], error)
            await asyncio.sleep(RETRY_SECONDS)

    async def abort_by_hand(self, partition: Partition, producer: ProducerIdAndEpoch) -> None:
        """For a transaction that its coordinator has forgotten, as after an unclean election."""
        replica = self._leader(partition, -1)
        known = replica.log.producers.by_id.get(producer.producer_id)
        if known is None or known.transaction_start < 0 or known.epoch != producer.epoch:
            raise InvalidTxnState(
                f"Producer {producer.producer_id} has no open transaction of epoch {producer.epoch} in "
                f"{replica.log.name}. Describe the partition's producers again."
            )
        await self._write(replica, partition, producer, False, None)

    async def _send(
        self,
        outcome: tuple[ProducerIdAndEpoch, bool, LogPoint],
        partitions: Collection[Partition],
        marked: set[Partition],
    ) -> None:
        """Try each partition once, add those that need no more to `marked`, and raise if any is left."""
        metadata = self._node.metadata
        if not all(map(self._find, partitions)):
            await metadata.store.catch_up()  # Only a topic that is surely deleted may go without its marker.
        # One that `undo` may bring back needs its marker too.
        deleted = [(each.name, index) for topic, index in partitions for each in metadata.formerly(topic)]
        by_leader: dict[int | None, list[tuple[str, int, int]]] = {}
        for place in (*partitions, *deleted):
            if place not in marked and (partition := self._find(place)):
                state = metadata.state(partition)
                by_leader.setdefault(state.leader, []).append((*place, state.epoch))

        async def send(leader: int | None, targets: list[tuple[str, int, int]]) -> CordwoodError | None:
            if leader is None:
                topic, index, _ = targets[0]
                return LeaderNotAvailable(f"{topic}-{index} has no leader. Start one of its brokers.")
            try:
                errors = await self._node.peers.call(
                    leader, WRITE_MARKERS, MarkersRequest(*outcome, targets), seconds=_CALL_SECONDS
                )
            except CordwoodError as error:
                return error
            marked.update(each[:2] for each, refusal in zip(targets, errors, strict=True) if not refusal)
            return next((error_named(*refusal) for refusal in errors if refusal), None)

        for failure in await asyncio.gather(*map(send, by_leader, by_leader.values())):
            if failure:
                raise failure

    async def _write_here(self, request: MarkersRequest) -> list[tuple[str, str] | None]:
        producer, commit, point, targets = request

        async def write(topic: str, index: int, leader_epoch: int) -> tuple[str, str] | None:
            try:
                # Only the leader that was meant knows whether a later transaction has begun since.
                replica = self._leader((topic, index), leader_epoch)
                await self._write(
                    replica, (topic, index), ProducerIdAndEpoch(*producer), commit, LogPoint(*point)
                )
            except CordwoodError as error:
                return error.name, str(error)
            return None

        return await asyncio.gather(*(write(*target) for target in targets))

    async def _write(
        self,
        replica: Replica,
        partition: Partition,
        producer: ProducerIdAndEpoch,
        commit: bool,
        point: LogPoint | None,
    ) -> None:
        verifier = self._verifiers.of(replica)

        def mark() -> bool:
            return verifier.mark(producer, point, commit=commit, now_ms=self._node.clock.now_ms())

        if partition[0] == OFFSETS_TOPIC:
            await self._end_offsets(partition[1], producer.producer_id, commit, mark)
        else:
            mark()
        try:
            if committed := replica.committed(replica.log.end_offset):
                async with asyncio.timeout(_COMMIT_SECONDS):
                    await committed
        except TimeoutError:
            raise RequestTimedOut(
                f"The replicas of {replica.log.name} are slow to commit a marker."
            ) from None

    def _leader(self, partition: Partition, leader_epoch: int) -> Replica:
        found = self._find(partition) or self._node.metadata.partition(*partition)  # Which raises.
        return self._node.replicas.leader(found, leader_epoch)

    def _find(self, partition: Partition) -> PartitionId | None:
        (name, index), metadata = partition, self._node.metadata
        topic = metadata.topics.get(name) or metadata.deleted_topics.get(name)
        return PartitionId(topic.id, index) if topic and 0 <= index < len(topic.assignment) else None
