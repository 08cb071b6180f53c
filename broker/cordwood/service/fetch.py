"""Reading records, and looking offsets up."""

from collections.abc import Sequence
from enum import IntEnum
from functools import partial
from typing import NamedTuple

from cordwood.cleaner import PartitionId
from cordwood.node.node import Node
from cordwood.platform.waiting import Waiter
from cordwood.records import HEADER_SIZE, without_erased
from cordwood.replica.replica import Replica
from cordwood.service.access import AclOperation, Principal, Resource, authorize
from cordwood.service.buffers import Buffers
from cordwood.service.fetch_session import FetchSession, SessionRoom
from cordwood.service.fetched import Fetched, FetchResult, FetchTarget, FileRegion
from cordwood.service.monitoring.traffic import Traffic
from cordwood.storage import Chunk, LogView, TimedOffset, aborted_between
from cordwood_client.errors import (
    CordwoodError,
    InvalidRequest,
    NotLeaderOrFollower,
    OffsetNotAvailable,
    OffsetOutOfRange,
)

START_GRACE_SECONDS = 10
"""In exact mode the start of a busy log keeps moving. A reader sent there must not be out of range."""
_MIN_SOURCE_BYTES = 128 << 10
"""Less is as cheap to copy, and would keep many files open for one reply."""
_USUAL_BATCH_BYTES = 1 << 20
_NO_DATA = memoryview(b"")


class Mark(IntEnum):
    """What an offset lookup may ask for instead of a time, with Kafka's numbers."""

    LATEST = -1
    EARLIEST = -2
    MAX_TIMESTAMP = -3


class _Position(NamedTuple):
    """How far a waiting fetch has counted the data of one target."""

    replica: Replica
    next_offset: int
    size: int
    high_watermark: int


class Reads:
    def __init__(self, node: Node, buffers: Buffers) -> None:
        self._node = node
        self._monotonic = node.clock.monotonic
        self._buffers = buffers
        self.traffic = Traffic(node.metadata, node.env.clock)
        """Counts the reads of a partition that returned data."""
        self._session_room = SessionRoom()
        self._closing = False
        self._waiters: dict[Waiter, None] = {}

    async def fetch(
        self,
        principal: Principal,
        targets: Sequence[FetchTarget],
        *,
        max_bytes: int,
        min_bytes: int,
        wait_ms: int,
        read_committed: bool = False,
    ) -> list[Fetched | CordwoodError]:
        """One result for each target, once there are `min_bytes` in all, or an error, or no time left.

        Before its next `await` the caller must count the data in `Buffers`, or let it go.
        """
        return (await self.fetch_in(None, principal, targets, max_bytes, min_bytes, wait_ms, read_committed))[
            1
        ]

    def new_session(self, *, by_id: bool) -> FetchSession:
        """Its user must close it."""
        return FetchSession(self._node.env.random.randrange(1, 2**31), self._session_room, by_id=by_id)

    async def fetch_in(
        self,
        session: FetchSession | None,
        principal: Principal,
        targets: Sequence[FetchTarget],
        max_bytes: int,
        min_bytes: int,
        wait_ms: int,
        read_committed: bool,
    ) -> tuple[Sequence[FetchTarget], list[FetchResult]]:
        """Like `fetch`, but a session's partitions that are due take the place of `targets`."""
        node = self._node
        deadline = self._monotonic() + wait_ms / 1000
        max_bytes = min(max_bytes, node.metadata.broker_config.fetch_max_bytes)
        if not node.replicas.is_settled:
            await node.replicas.await_open(filter(None, map(self._find, targets)))
        while True:
            targets = session.due if session else targets
            began = self.traffic.latency.wants_sample and self._monotonic()
            results, served = await self._read_all(principal, targets, max_bytes, read_committed)
            size = sum(len(fetched.data) for fetched in results if isinstance(fetched, Fetched))
            urgent = any(isinstance(each, CordwoodError) or each.has_more for each in results)
            if session:
                session.rest(targets, results, served)
            if (
                urgent
                or not (targets or session)
                or size >= min_bytes
                or self._closing
                or self._monotonic() >= deadline
            ):
                self._count(served, results, began)
                return targets, results
            positions = [
                _Position(served[at], each.next_offset, len(each.data), each.high_watermark)
                for at, each in enumerate(results)
                if isinstance(each, Fetched)
            ]
            del results  # They hold records, and perhaps files that retention will want to free.
            missing = min(min_bytes, max_bytes + 1) - size
            if not session or {*session.due} <= {*targets}:  # Or more became due during the reads.
                await self._await_data(targets, positions, missing, read_committed, deadline, session)

    def stop_waiting(self) -> None:
        """Answer all long polls now, and later ones at once."""
        self._closing = True
        for waiter in self._waiters:
            waiter.wake()

    def earliest(
        self, principal: Principal, topic: str, partition: int, leader_epoch: int = -1
    ) -> TimedOffset:
        authorize(principal, AclOperation.DESCRIBE, Resource.topic(topic))
        replica = self._leader(topic, partition, leader_epoch)
        _offer_start(replica, self._monotonic())
        return TimedOffset(replica.log.start_offset, -1, replica.log.epochs.at(replica.log.start_offset))

    async def offset_at(
        self,
        principal: Principal,
        topic: str,
        partition: int,
        when: int,
        *,
        read_committed: bool = False,
        leader_epoch: int = -1,
    ) -> TimedOffset | None:
        """`when` is a time or a `Mark`. The earliest and latest offsets come with the timestamp -1."""
        authorize(principal, AclOperation.DESCRIBE, Resource.topic(topic))
        if when == Mark.EARLIEST:
            return self.earliest(principal, topic, partition, leader_epoch)
        replica = self._leader(topic, partition, leader_epoch)
        log = replica.log
        if not replica.knows_its_end:
            raise OffsetNotAvailable(
                f"{log.name} has a new leader, which is waiting for its followers. Try again."
            )
        end = log.stable_offset if read_committed else log.high_watermark
        if when == Mark.LATEST:
            return TimedOffset(end, -1, log.epochs.latest)
        if when == Mark.MAX_TIMESTAMP:
            return await replica.examine(lambda view: view.newest_record(end))
        if when < 0:
            raise InvalidRequest(f"{when} is not a time. Give milliseconds since 1970, earliest or latest.")
        _offer_start(replica, self._monotonic())
        return await replica.examine(lambda view: view.record_at_time(when, end))

    def end_of_epoch(
        self, principal: Principal, topic: str, partition: int, epoch: int, leader_epoch: int = -1
    ) -> tuple[int, int]:
        """The greatest epoch not above `epoch` that wrote here (-1 if none), and the offset where it ends."""
        authorize(principal, AclOperation.DESCRIBE, Resource.topic(topic))
        log = self._leader(topic, partition, leader_epoch).log
        if not 0 <= epoch <= log.epochs.latest:
            return -1, -1  # Kafka's answer for an epoch that it does not know.
        return log.epochs.end_of(epoch, log.end_offset)

    def _count(
        self, served: dict[int, Replica], results: list[Fetched | CordwoodError], began: float
    ) -> None:
        has_data = False
        for at, replica in served.items():
            if isinstance(fetched := results[at], Fetched) and fetched.data:
                volume = self.traffic.by_topic_id[replica.partition.topic_id]
                volume.count += 1
                volume.size_bytes += len(fetched.data)
                has_data = True
        if began and has_data:
            self.traffic.latency.sample(began)

    def _find(self, target: FetchTarget) -> PartitionId | None:
        if target.by_id:
            return PartitionId(*target[:2])
        return next(self._node.metadata.known([target[:2]]), None)

    def _leader(self, topic: str, partition: int, leader_epoch: int) -> Replica:
        return self._node.replicas.leader(self._node.metadata.partition(topic, partition), leader_epoch)

    async def _await_data(
        self,
        targets: Sequence[FetchTarget],
        positions: list[_Position],
        missing: int,
        read_committed: bool,
        deadline: float,
        session: FetchSession | None,
    ) -> None:
        """Return when the fetch may be due. A commit costs only a look at what it added."""
        changed: set[int] = set()

        def note(at: int) -> None:
            changed.add(at)
            waiter.wake()

        with Waiter() as waiter:
            if session:
                waiter.watch(session.news, partial(note, -1))
            for at, (replica, _, _, high_watermark) in enumerate(positions):
                waiter.watch(replica.commit_watchers, partial(note, at))
                if replica.log.high_watermark != high_watermark or not replica.leadership:
                    note(at)  # It changed while another target was being read.
            self._waiters[waiter] = None
            try:
                while not self._closing and (left := deadline - self._monotonic()) > 0:
                    await waiter.wait(left)
                    waiter.reset()
                    while changed:
                        if -1 in changed:
                            return
                        before = positions[at := changed.pop()]
                        after = await self._count_on(targets[at], before, missing, read_committed)
                        if after is None or (missing := missing - after.size + before.size) <= 0:
                            return
                        positions[at] = after
            finally:
                del self._waiters[waiter]

    async def _count_on(
        self, target: FetchTarget, position: _Position, missing: int, read_committed: bool
    ) -> _Position | None:
        """The position behind what has been committed since, or None if the fetch should be read now."""
        replica, offset, size, _ = position
        log = replica.log
        if not replica.leadership or target.leader_epoch not in (-1, replica.leadership.epoch):
            return None
        if offset >= (log.stable_offset if read_committed else log.high_watermark):
            return position
        has_rolled = size > 0 and target.offset < log.active.base_offset <= offset
        if missing <= HEADER_SIZE or has_rolled or not replica.is_cached(offset):
            return None
        try:
            added = await self._read(replica, offset, _USUAL_BATCH_BYTES, True, read_committed, inline=True)
        except CordwoodError:
            return None
        size += len(added.data)
        is_full = added.has_more or size > target.max_bytes
        return None if is_full else _Position(replica, added.next_offset, size, added.high_watermark)

    async def _read_all(
        self, principal: Principal, targets: Sequence[FetchTarget], max_bytes: int, read_committed: bool
    ) -> tuple[list[Fetched | CordwoodError], dict[int, Replica]]:
        """The results, and by its index the replica of each that is no error."""
        in_memory, from_disk = self._buffers.in_memory, self._buffers.from_disk
        if not in_memory.has_room:
            await in_memory.await_room()
        results: list[Fetched | CordwoodError] = []
        served: dict[int, Replica] = {}
        size = reserved = 0
        try:
            while (at := len(results)) < len(targets):
                target = targets[at]
                try:
                    topic = self._node.metadata.name_of(target.topic) if target.by_id else target.topic
                    authorize(principal, AclOperation.READ, Resource.topic(topic))
                    replica = self._leader(topic, target.partition, target.leader_epoch)
                    room = min(target.max_bytes, max_bytes - size)
                    inline = target.offset >= replica.log.high_watermark or replica.is_cached(
                        target.offset, room
                    )
                    if not (inline or reserved):
                        # Other fetches run while this one waits for the disk, so its bytes count from now.
                        if must_wait := not from_disk.has_room:
                            results, served, size = [], {}, 0
                            await from_disk.await_room()
                        most = min(max_bytes, sum(max(0, each.max_bytes) for each in targets))
                        from_disk.take(reserved := max(most, _USUAL_BATCH_BYTES))
                        if must_wait:
                            continue
                    results.append(
                        await self._read(replica, target.offset, room, size == 0, read_committed, inline)
                    )
                except CordwoodError as error:
                    # Its traceback would keep all the results alive until a garbage collection.
                    results.append(error.with_traceback(None))
                if isinstance(results[-1], Fetched):
                    size += len(results[-1].data)
                    served[at] = replica
        finally:
            if reserved:
                from_disk.give_back(reserved)
        return results, served

    async def _read(
        self, replica: Replica, offset: int, room: int, at_least_one: bool, read_committed: bool, inline: bool
    ) -> Fetched:
        if offset > replica.log.end_offset and not self._node.metadata.store.has_lease:
            # A new leader may have that offset. Told that it is out of range, the reader would reset.
            raise NotLeaderOrFollower(
                f"Broker {self._node.node_id} has lost touch with etcd, so it may no longer lead "
                f"{replica.log.name}. Ask for the metadata again."
            )
        grace = replica.offered_starts.get(offset, 0) > self._monotonic()
        erasers = replica.unapplied_erasers  # Before the view, which may be of files from before the erasure.

        def read(view: LogView) -> Fetched:
            start = max(offset, view.start_offset) if grace else offset
            if not view.start_offset <= start <= view.end_offset:
                raise OffsetOutOfRange(
                    f"Offset {offset} is out of range for {replica.log.name}, which starts at "
                    f"{view.start_offset} and ends at {view.high_watermark}. Seek to an offset in that range."
                )
            end = view.stable_offset if read_committed else view.high_watermark
            data, next_offset, source = _NO_DATA, start, None
            if start < end and (room > 0 or at_least_one):
                chunk = view.read(start, end, room)
                if chunk is None:
                    next_offset = end
                elif at_least_one or len(chunk.data) <= room:
                    data, next_offset = chunk.data, chunk.next_offset
                    if erasers:
                        data = without_erased(data, erasers)
                    elif len(data) >= _MIN_SOURCE_BYTES:
                        source = _lend(view, chunk, self._monotonic())
            aborted = (
                aborted_between(view.aborted, start, next_offset) if read_committed and len(data) else ()
            )
            marks = view.start_offset, view.high_watermark, view.stable_offset
            return Fetched(data, start, next_offset, *marks, aborted, next_offset < end, source)

        return await replica.examine(read, inline=inline)


def _lend(view: LogView, chunk: Chunk, now: float) -> FileRegion | None:
    """Not from a segment that has begun to lose records: a hole would change pages that a socket holds."""
    files = view.segments[view.slot_of(chunk.next_offset - 1)].files
    if files.base_offset < view.start_offset:
        return None
    files.lent_at = now
    return FileRegion(chunk.file, chunk.position)


def _offer_start(replica: Replica, now: float) -> None:
    if not replica.log.config.by_segment:
        replica.offered_starts = {
            offset: until for offset, until in replica.offered_starts.items() if until > now
        }
        replica.offered_starts[replica.log.start_offset] = now + START_GRACE_SECONDS
