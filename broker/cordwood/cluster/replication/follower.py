"""Keeps one long poll open to each broker that leads something which this one follows."""

import asyncio
import contextlib
import logging
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator
from functools import partial

from cordwood.cleaner.worker import COMPACTION
from cordwood.cluster import keys
from cordwood.cluster.background import RETRY_SECONDS, Chore, Tasks
from cordwood.cluster.metadata import Change, Metadata
from cordwood.cluster.peers import Peers
from cordwood.cluster.replica import Replica
from cordwood.cluster.replicas import Replicas
from cordwood.cluster.replication.copying import Copier
from cordwood.cluster.replication.messages import REPLICATE
from cordwood.storage import DamagedLog, LogView
from cordwood_client.errors import CordwoodError, StorageError

logger = logging.getLogger(__name__)

_CALL_SECONDS = 5
_CHECK_BYTES = 64 << 20
_SUSPICION_SECONDS = 2


class Followers:
    def __init__(self, metadata: Metadata, replicas: Replicas, peers: Peers, tasks: Tasks) -> None:
        self._metadata = metadata
        self._replicas = replicas
        self._peers = peers
        self._tasks = tasks
        self._copiers: dict[Replica, Copier] = {}
        self._pullers: dict[int, _Puller] = {}
        self._assigning = Chore("Following leaders", self._assign)
        self._checking = Chore("Checking logs", self._check_logs)

    def start(self) -> None:
        self._replicas.listeners.append(self._assigning.request)
        self._metadata.listeners.append(self._note)
        self._tasks.start(self._assigning.run())
        self._tasks.start(self._checking.run(lambda: _SUSPICION_SECONDS))
        self._assigning.request()

    def _note(self, change: Change) -> None:
        if change.kinds & {keys.PARTITIONS, keys.CLEANED, keys.READY}:
            self._assigning.request()

    async def _assign(self) -> None:
        self._copiers = {
            replica: self._copiers.get(replica) or Copier(replica, self._metadata)
            for replica in self._replicas.held.values()
            if len(replica.state.replicas) > 1
        }
        by_leader: dict[int, list[Copier]] = defaultdict(list)
        for copier in self._copiers.values():
            if (leader := copier.leader) is not None:
                by_leader[leader].append(copier)
        for leader in by_leader.keys() - self._pullers.keys():
            self._pullers[leader] = _Puller(leader, self._metadata, self._peers)
            self._tasks.start(self._pullers[leader].run())
        for leader, puller in self._pullers.items():
            puller.assign(by_leader[leader])
        self._checking.request()

    async def _check_logs(self) -> None:
        """Recovery reads only a log's tail. Before a copy is counted on again, all of it is read.

        So is one that the cleaner fails on: no client reads a follower, and it would hold tombstones back.
        """
        for replica, copier in list(self._copiers.items()):
            setback = replica.ward.setbacks.get(COMPACTION)
            suspicion = setback.message if setback else None
            counted_on = copier.checked or self._metadata.node_id in replica.state.isr
            if replica.damaged or (counted_on and suspicion in (None, copier.cleared_of)):
                continue
            try:
                offset: int | None = 0
                while offset is not None:
                    offset = await replica.examine(partial(_check_from, offset))
            except DamagedLog as error:
                logger.error("%s", error)
            except StorageError:
                if not replica.log.failure:
                    raise
            else:
                copier.checked, copier.cleared_of = True, suspicion
                self._assigning.request()


def _check_from(offset: int, view: LogView) -> int | None:
    """Verify a bounded stretch of the log, and return where to go on, if anywhere."""
    size = 0
    for chunk in view.batches(max(offset, view.start_offset), view.end_offset):
        size += len(chunk.data)
        if size >= _CHECK_BYTES:
            return chunk.next_offset
    return None


class _Puller:
    def __init__(self, leader: int, metadata: Metadata, peers: Peers) -> None:
        self._leader = leader
        self._metadata = metadata
        self._peers = peers
        self._copiers: deque[Copier] = deque()
        self._terms: set[object] = set()
        self._interrupt: asyncio.Timeout | None = None

    def assign(self, copiers: list[Copier]) -> None:
        """Cut the current wait short if the next request would say something new."""
        incarnation = self._metadata.store.revision(keys.ready(self._metadata.node_id))
        terms: set[object] = {(each, each.replica.state, each.checked, incarnation) for each in copiers}
        if terms != self._terms:
            self._terms, self._copiers = terms, deque(copiers)
            if self._interrupt and not self._interrupt.expired():
                self._interrupt.reschedule(0)

    async def run(self) -> None:
        complaint = None
        while True:
            try:
                await self._pull()
                complaint = None
            except Exception as error:
                if complaint is None:
                    expected = isinstance(error, CordwoodError)
                    logger.warning(
                        "Cannot copy from broker %d: %s", self._leader, error, exc_info=not expected
                    )
                complaint = error
                async with self._interruptible():
                    await asyncio.sleep(RETRY_SECONDS)

    @contextlib.asynccontextmanager
    async def _interruptible(self) -> AsyncIterator[None]:
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None) as self._interrupt:
                    yield
        finally:
            self._interrupt = None

    async def _pull(self) -> None:
        metadata, now = self._metadata, time.monotonic()
        self._copiers.rotate()  # A reply has limited room, so the partitions take turns to be first.
        ours = [copier for copier in self._copiers if copier.leader == self._leader]
        copiers = [copier for copier in ours if copier.resume_at <= now]
        paused = [copier.resume_at - now for copier in ours if copier.resume_at > now]
        seconds = min([metadata.broker_config.replica_fetch_wait_max_ms / 1000, *paused])
        positions = [copier.position() for copier in copiers]
        request = {
            "node": metadata.node_id,
            "incarnation": metadata.store.revision(keys.ready(metadata.node_id)),
            "wait_ms": seconds * 1000,
            "positions": positions,
        }
        answers = []
        async with self._interruptible():
            if copiers:
                answers = await self._peers.call(
                    self._leader, REPLICATE, request, seconds=seconds + _CALL_SECONDS
                )
            else:
                await asyncio.sleep(max(seconds, 0.01))
        for index, answer in answers:
            await copiers[index].apply(positions[index], answer)
        # The next request is the acknowledgement, so it waits for the disk.
        for index, _ in answers:
            await copiers[index].replica.flusher.caught_up()
