"""The leader's side: learns how far each follower is, and sends it what follows."""

from collections.abc import Callable
from typing import Any

from cordwood.cleaner import PartitionId
from cordwood.metadata.cache import MetadataCache
from cordwood.peers.calls import NOT_FIT_TO_JOIN, Answer, FetchPosition, ReplicaFetch
from cordwood.platform import Clock
from cordwood.platform.waiting import Waiter
from cordwood.replica.manager import ReplicaManager
from cordwood.replica.replica import Replica
from cordwood.replication.throttle import Throttle, is_throttled
from cordwood.storage import LogView
from cordwood_client.errors import CordwoodError, NotLeaderOrFollower

_REPLY_BYTES = 8 << 20
_WATERMARK_SECONDS = 0.02
"""How long news of the high watermark alone waits for records to travel with."""


class FetchResponder:
    def __init__(
        self,
        metadata: MetadataCache,
        replicas: ReplicaManager,
        clock: Clock,
        on_candidate: Callable[[], None],
    ) -> None:
        self._clock = clock
        self._metadata = metadata
        self._replicas = replicas
        self._on_candidate = on_candidate
        self._throttle = Throttle(clock)

    async def answer(self, request: ReplicaFetch) -> list[Any]:
        answers: list[Any] = []
        agreeing: list[tuple[int, FetchPosition, Replica]] = []
        for index, position in enumerate(request["positions"]):
            try:
                replica = self._leader(position)
                if not replica.state.is_replica(request["node"]):
                    raise NotLeaderOrFollower("The leader does not know this broker as a replica.")
                if correction := await _correction(replica, position):
                    answers.append((index, correction))
                else:
                    self._note_progress(
                        self._leader(position), position, request["node"], request["incarnation"]
                    )
                    agreeing.append((index, position, replica))
            except CordwoodError as error:
                answers.append((index, (Answer.LATER, str(error))))
        throttled = {index for index, _, replica in agreeing if self._is_throttled(replica, request["node"])}
        if not answers:
            watched, seconds = agreeing, request["wait_ms"] / 1000
            if throttled and (pause := self._pause_seconds()):
                watched, seconds = (
                    [each for each in agreeing if each[0] not in throttled],
                    min(seconds, pause),
                )
            await _await_news(watched, seconds, self._clock)
        room = _REPLY_BYTES
        for index, position, replica in agreeing:
            if index in throttled and self._pause_seconds():
                continue
            try:
                most = min(room, self._throttle.step_bytes + 1) if index in throttled else room
                if records := await self._records(replica, position, most):
                    answers.append((index, records))
                    room -= len(records[2])
                    self._throttle.charge(len(records[2]) if index in throttled else 0)
            except CordwoodError as error:
                answers.append((index, (Answer.LATER, str(error))))
        return answers

    def _is_throttled(self, replica: Replica, follower: int) -> bool:
        listed = replica.log.config.leader_replication_throttled_replicas
        return is_throttled(replica, follower, listed, self._metadata.node_id)

    def _pause_seconds(self) -> float:
        return self._throttle.pause_seconds(self._metadata.broker_config.leader_replication_throttled_rate)

    def _leader(self, position: FetchPosition) -> Replica:
        partition = PartitionId(position.topic_id, position.partition)
        if not self._metadata.exists(partition):
            raise NotLeaderOrFollower("The leader does not know the partition.")
        return self._replicas.leader(partition, position.leader_epoch)

    def _note_progress(self, replica: Replica, position: FetchPosition, node: int, incarnation: int) -> None:
        if replica.leadership and replica.state.is_replica(node):
            replica.leadership.note_fetch(
                node,
                (incarnation, position.state_revision),
                position.durable_offset,
                replica.log.end_offset,
                self._clock.monotonic(),
            )
            replica.advance()
            may_join = position.state_revision != NOT_FIT_TO_JOIN and node not in replica.state.isr
            if may_join and position.durable_offset >= replica.log.high_watermark:
                self._on_candidate()

    async def _records(self, replica: Replica, position: FetchPosition, room: int) -> tuple[Any, ...] | None:
        offset, data = position.end_offset, memoryview(b"")
        if offset < replica.log.end_offset and room > 0:
            max_bytes = min(room, self._metadata.broker_config.replica_fetch_max_bytes)

            def read(view: LogView) -> memoryview:
                if offset < view.kept_from and offset < _first_batch(view):
                    raise NotLeaderOrFollower("The start of the log has just moved.")
                chunk = view.read(offset, view.end_offset, max_bytes)
                return chunk.data if chunk else memoryview(b"")

            data = await replica.examine(read, inline=replica.is_cached(offset, max_bytes))
        # After any wait, this broker may have stepped down and had its log cut.
        log = self._leader(position).log
        if len(data) or position.high_watermark < min(log.high_watermark, offset):
            return Answer.RECORDS, log.high_watermark, data, log.epochs.starts if len(data) else ()
        return None


def _first_batch(view: LogView) -> int:
    """Delete-records can leave the start inside a batch, and batches are copied whole."""
    return min(view.kept_from, view.place_of(view.kept_from).offset)


async def _correction(replica: Replica, position: FetchPosition) -> tuple[Any, ...] | None:
    """What the follower must do before its log is a prefix of ours, if anything."""
    log = replica.log
    if position.wants_restart or position.end_offset < log.kept_from:
        first = await replica.examine(_first_batch)
        if position.wants_restart or position.end_offset < first:
            return (
                Answer.RESTART,
                first,
                list(log.producer_snapshot().before(first).items()),
                log.epochs.starts,
            )
    if position.end_offset > 0:
        epoch, end_offset = log.epochs.end_of(position.last_epoch, log.end_offset)
        if epoch < position.last_epoch or end_offset < position.end_offset:
            return Answer.DIVERGED, epoch, end_offset
    return None


async def _await_news(
    agreeing: list[tuple[int, FetchPosition, Replica]], seconds: float, clock: Clock
) -> None:
    deadline = clock.monotonic() + seconds
    while clock.monotonic() < deadline:
        with Waiter() as waiter:
            for _, position, replica in agreeing:
                if replica.log.end_offset > position.end_offset or replica.leadership is None:
                    return
                if replica.log.high_watermark > position.high_watermark:
                    deadline = min(deadline, clock.monotonic() + _WATERMARK_SECONDS)
                else:
                    waiter.watch(replica.commit_watchers)
                waiter.watch(replica.append_watchers)
            await waiter.wait(deadline - clock.monotonic())
