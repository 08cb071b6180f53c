"""Reading records, and looking offsets up."""

import time
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from cordwood.cleaner.transactions import TransactionJudge
from cordwood.cluster import Node, Replica
from cordwood.cluster.waiting import Alarm
from cordwood.config import Mode
from cordwood.platform import File
from cordwood.records import Row, Skip, decode_batches, pack_batches
from cordwood.service.monitor_traffic import Traffic
from cordwood.storage import AbortedTransaction, LogView, TimedOffset, aborted_between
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
_NO_DATA = memoryview(b"")


class Mark(IntEnum):
    """What an offset lookup may ask for instead of a time, with Kafka's numbers."""

    LATEST = -1
    EARLIEST = -2
    MAX_TIMESTAMP = -3


class FetchTarget(NamedTuple):
    topic: str
    partition: int
    offset: int
    max_bytes: int
    leader_epoch: int = -1


class Source(NamedTuple):
    """Where the same bytes lie in the page cache, never to change."""

    file: File
    position: int


class Fetched(NamedTuple):
    data: memoryview
    """Whole batches as stored. The first may hold records before `offset`."""
    offset: int
    next_offset: int
    log_start_offset: int
    high_watermark: int
    last_stable_offset: int
    aborted: Sequence[AbortedTransaction]
    """Only for `read_committed`: the aborted transactions that overlap the data."""
    has_more: bool
    source: Source | None = None

    def decode(self) -> tuple[list[Row], int]:
        """The records from `offset` on, without those of `aborted`, and the offset to read next."""
        return decode_batches(self.data, self.offset, self._skip_aborted())

    def pack(self) -> tuple[bytearray, int]:
        """Like `decode`, with the records as a msgpack array."""
        return pack_batches(self.data, self.offset, self._skip_aborted())

    def _skip_aborted(self) -> Skip | None:
        if not self.aborted:
            return None
        return TransactionJudge(self.aborted, self.next_offset, sees_whole_log=False).is_aborted


class Reads:
    def __init__(self, node: Node) -> None:
        self._node = node
        self.traffic = Traffic(node.metadata)
        """Counts the reads of a partition that returned data."""
        self._closing = False
        self._alarms: set[Alarm] = set()

    async def fetch(
        self,
        targets: Sequence[FetchTarget],
        *,
        max_bytes: int,
        min_bytes: int,
        wait_ms: int,
        read_committed: bool = False,
    ) -> list[Fetched | CordwoodError]:
        """One result for each target, once there are `min_bytes` in all, or an error, or no time left."""
        deadline = time.monotonic() + wait_ms / 1000
        max_bytes = min(max_bytes, self._node.metadata.broker_config.fetch_max_bytes)
        while True:
            began = self.traffic.latency.wants_sample and time.perf_counter()
            with Alarm() as alarm:
                results, served = await self._read_all(targets, max_bytes, read_committed, alarm)
                urgent = any(isinstance(each, CordwoodError) or each.has_more for each in results)
                is_enough = not targets or sum(size for _, size in served) >= min_bytes
                if urgent or is_enough or self._closing or time.monotonic() >= deadline:
                    self._count(served, began)
                    return results
                del results  # They hold records, and perhaps files that retention will want to free.
                self._alarms.add(alarm)
                try:
                    await alarm.wait(deadline - time.monotonic())
                finally:
                    self._alarms.discard(alarm)

    def stop_waiting(self) -> None:
        """Answer all long polls now, and later ones at once."""
        self._closing = True
        for alarm in self._alarms:
            alarm.ring()

    def earliest(self, topic: str, partition: int, leader_epoch: int = -1) -> TimedOffset:
        replica = self._leader(topic, partition, leader_epoch)
        _offer_start(replica)
        return TimedOffset(replica.log.start_offset, -1, replica.log.epochs.at(replica.log.start_offset))

    async def offset_at(
        self, topic: str, partition: int, when: int, *, read_committed: bool = False, leader_epoch: int = -1
    ) -> TimedOffset | None:
        """`when` is a time or a `Mark`. The earliest and latest offsets come with the timestamp -1."""
        if when == Mark.EARLIEST:
            return self.earliest(topic, partition, leader_epoch)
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
        _offer_start(replica)
        return await replica.examine(lambda view: view.record_at_time(when, end))

    def end_of_epoch(self, topic: str, partition: int, epoch: int, leader_epoch: int = -1) -> tuple[int, int]:
        """The greatest epoch not above `epoch` that wrote here (-1 if none), and the offset where it ends."""
        log = self._leader(topic, partition, leader_epoch).log
        if not 0 <= epoch <= log.epochs.latest:
            return -1, -1  # Kafka's answer for an epoch that it does not know.
        return log.epochs.end_of(epoch, log.end_offset)

    def _count(self, served: list[tuple[str, int]], began: float) -> None:
        for topic_id, size in served:
            volume = self.traffic.by_topic_id[topic_id]
            volume.count += 1
            volume.size_bytes += size
        if began and served:
            self.traffic.latency.sample(began)

    def _leader(self, topic: str, partition: int, leader_epoch: int) -> Replica:
        return self._node.replicas.leader(self._node.metadata.partition(topic, partition), leader_epoch)

    async def _read_all(
        self, targets: Sequence[FetchTarget], max_bytes: int, read_committed: bool, alarm: Alarm
    ) -> tuple[list[Fetched | CordwoodError], list[tuple[str, int]]]:
        """The results, and the topic id and size of each that has data. `alarm` rings when there is more."""
        results: list[Fetched | CordwoodError] = []
        served, size = [], 0
        for target in targets:
            try:
                replica = self._leader(target.topic, target.partition, target.leader_epoch)
                alarm.watch(replica.commit_watchers)
                room = min(target.max_bytes, max_bytes - size)
                results.append(
                    fetched := await self._read(replica, target.offset, room, size == 0, read_committed)
                )
                if length := len(fetched.data):
                    size += length
                    served.append((replica.partition.topic_id, length))
            except CordwoodError as error:
                results.append(error)
        return results, served

    async def _read(
        self, replica: Replica, offset: int, room: int, at_least_one: bool, read_committed: bool
    ) -> Fetched:
        if offset > replica.log.end_offset and not self._node.metadata.store.has_lease:
            # A new leader may have that offset. Told that it is out of range, the reader would reset.
            raise NotLeaderOrFollower(
                f"Broker {self._node.node_id} has lost touch with etcd, so it may no longer lead "
                f"{replica.log.name}. Ask for the metadata again."
            )
        grace = replica.offered_starts.get(offset, 0) > time.monotonic()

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
                    # A log with other replicas may be cut back and overwritten, after an unclean election.
                    if chunk.file and len(data) >= _MIN_SOURCE_BYTES and len(replica.state.replicas) == 1:
                        source = Source(chunk.file, chunk.position)
            aborted = (
                aborted_between(view.aborted, start, next_offset) if read_committed and len(data) else ()
            )
            marks = view.start_offset, view.high_watermark, view.stable_offset
            return Fetched(data, start, next_offset, *marks, aborted, next_offset < end, source)

        idle = offset >= replica.log.high_watermark
        return await replica.examine(read, inline=idle or replica.is_cached(offset, room))


def _offer_start(replica: Replica) -> None:
    if replica.log.config.mode is Mode.EXACT:
        now = time.monotonic()
        replica.offered_starts = {
            offset: until for offset, until in replica.offered_starts.items() if until > now
        }
        replica.offered_starts[replica.log.start_offset] = now + START_GRACE_SECONDS
