"""State kept in a compacted internal topic: one machine for each partition that this broker leads."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

from cordwood.cluster import Node, Replica
from cordwood.cluster.background import RETRY_SECONDS
from cordwood.cluster.catalog import ensure_topic
from cordwood.cluster.topics import NewTopic
from cordwood.groups.machine import Machine, Step, Ticket, shard_of
from cordwood.records import decode_batches, encode_batch
from cordwood.storage import LogView
from cordwood_client.errors import (
    CoordinatorLoadInProgress,
    CoordinatorNotAvailable,
    CordwoodError,
    NotCoordinator,
    NotLeaderOrFollower,
    StorageError,
)

logger = logging.getLogger(__name__)

M = TypeVar("M", bound=Machine)
T = TypeVar("T")
Restore = Callable[[Mapping[bytes, bytes]], M]
"""Builds a machine from the latest value of each key. It runs off the event loop."""

_LOAD_PATIENCE_SECONDS = 0.5
"""Most loads end sooner than a client that was turned away would come back."""
_RELOAD_SECONDS = 5
_BATCH_BYTES = 1 << 20
_RECORD_OVERHEAD_BYTES = 32


class Shard(Generic[M]):
    """One partition's machine, for as long as one spell of leadership lasts."""

    def __init__(self, node: Node, replica: Replica, restore: Restore[M], commit_seconds: float) -> None:
        self._node = node
        self._replica = replica
        self._leadership = replica.leadership
        self._restore = restore
        self._commit_seconds = commit_seconds
        self._machine: M | None = None
        self._loaded = asyncio.Event()
        self._tickets: set[asyncio.Future[Any]] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        self.closed = False
        replica.commit_watchers.add(self._check_role)
        self._loading = node.tasks.start(self._load())

    async def ready(self) -> None:
        """Wait a moment, if the log is still being read."""
        if not self._loaded.is_set():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LOAD_PATIENCE_SECONDS):
                    await self._loaded.wait()

    def apply(self, event: Callable[[M, Step], T]) -> T:
        """Run an event now. Its result may rest on writes that are not committed yet."""
        machine = self._serving()
        step = Step(time.monotonic(), self._node.clock.now_ms())
        try:
            return event(machine, step)
        except CordwoodError:
            raise
        except Exception:
            self._reload()  # The machine may be half changed, and the log is the truth.
            raise
        finally:
            if self._machine is machine:
                self._carry_out(machine, step)

    async def decide(self, event: Callable[[M, Step], T]) -> T:
        """Run an event, and give its result or refusal once all that it may rest on is committed."""
        machine = self._serving()
        try:
            result = self.apply(event)
        except CordwoodError:
            await self._committed(machine)
            raise
        await self._committed(machine)
        return result

    async def ask(self, event: Callable[[M, Step, Ticket], None]) -> Any:
        """Like `decide`, for an event that the machine may answer in a later step."""
        machine = self._serving()
        ticket: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._tickets.add(ticket)
        try:
            self.apply(lambda machine, step: event(machine, step, ticket))
            outcome = await ticket
        finally:
            self._tickets.discard(ticket)
        await self._committed(machine)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def require_quorum(self) -> None:
        """Refuse a write that could not be committed now. It would hold up every read behind it."""
        state, log = self._replica.state, self._replica.log
        if len(state.isr) < state.min_isr(log.config):
            raise CoordinatorNotAvailable(
                f"{log.name} has too few in-sync replicas to store anything. Bring its other brokers back."
            )

    def close(self) -> None:
        self.closed = True
        self._replica.commit_watchers.discard(self._check_role)
        self._loading.cancel()
        self._unload()
        self._loaded.set()

    def _check_role(self) -> None:
        if self._replica.leadership is not self._leadership:
            self.close()

    def _serving(self) -> M:
        if self.closed:
            raise self._moved()
        if not self._node.metadata.store.has_lease:
            # Nobody can reach the machine meanwhile, so its timeouts must start afresh afterwards.
            self._reload()
            raise CoordinatorNotAvailable(
                f"Broker {self._node.node_id} has lost touch with etcd, so it may no longer lead "
                f"{self._replica.log.name}. Try again when etcd is back."
            )
        if self._machine is None:
            raise CoordinatorLoadInProgress(f"{self._replica.log.name} is still being loaded. Try again.")
        return self._machine

    def _moved(self) -> NotCoordinator:
        return NotCoordinator(
            f"Broker {self._node.node_id} has stopped serving {self._replica.log.name}. "
            "Find the coordinator again."
        )

    async def _committed(self, machine: M) -> None:
        replica = self._replica
        try:
            if self._machine is machine and (commit := replica.committed(replica.log.end_offset)):
                async with asyncio.timeout(self._commit_seconds):
                    await commit
        except (NotLeaderOrFollower, StorageError):
            raise self._moved() from None
        except (CordwoodError, TimeoutError) as error:
            why = str(error) or f"{replica.log.name} took over {self._commit_seconds:g} s to commit a write."
            raise CoordinatorNotAvailable(f"{why} The request may still take effect.") from None
        if self._machine is not machine:
            raise self._moved()
        self._serving()

    def _carry_out(self, machine: M, step: Step) -> None:
        limit = min(_BATCH_BYTES, self._replica.log.config.segment_bytes // 2)
        try:
            for records in _in_batches(step.writes, limit):
                self._replica.append(encode_batch(records, now_ms=step.now_ms), needs_quorum=False)
        except CordwoodError as error:
            logger.error("Could not write to %s: %s", self._replica.log.name, error)
            self._reload()
            raise CoordinatorNotAvailable(str(error)) from None
        for ticket, outcome in step.replies:
            assert isinstance(ticket, asyncio.Future)
            if not ticket.done():
                ticket.set_result(outcome)
        if self._machine is machine and machine.deadline < self._timer_at:
            self._cancel_timer()
            self._timer_at = machine.deadline
            # The event loop counts in whole milliseconds, and would otherwise wake just too early.
            delay = max(0, self._timer_at - time.monotonic()) + 0.001
            self._timer = asyncio.get_running_loop().call_later(delay, self._tick)

    def _tick(self) -> None:
        self._cancel_timer()
        with contextlib.suppress(CordwoodError):  # The shard is then loading again, or closed.
            self.apply(lambda machine, step: machine.tick(step))

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._timer_at = None, math.inf

    def _unload(self) -> None:
        self._machine = None
        self._cancel_timer()
        for ticket in self._tickets:
            if not ticket.done():
                ticket.set_result(self._moved())

    def _reload(self) -> None:
        if self._machine is not None:
            self._unload()
            self._loaded.clear()
            self._loading = self._node.tasks.start(self._load(RETRY_SECONDS))

    async def _load(self, pause_seconds: float = 0) -> None:
        complaint = None
        while self._machine is None:
            await asyncio.sleep(pause_seconds)
            pause_seconds = RETRY_SECONDS
            try:
                # An earlier leader may have acknowledged anything up to the end of this log.
                await (self._replica.committed(self._replica.log.end_offset) or asyncio.sleep(0))
                if self._node.metadata.store.has_lease:
                    is_empty = self._replica.log.end_offset == 0
                    self._machine = await self._replica.examine(self._read, inline=is_empty)
            except CordwoodError as error:
                if complaint != (complaint := str(error)):
                    logger.warning("Cannot load %s yet: %s", self._replica.log.name, error)
                pause_seconds = RETRY_SECONDS if error.retriable else _RELOAD_SECONDS
        self._loaded.set()
        with contextlib.suppress(CordwoodError):
            self.apply(lambda machine, step: machine.resume(step))

    def _read(self, view: LogView) -> M:
        latest: dict[bytes | None, bytes | None] = {}
        offset = view.start_offset
        while chunk := view.read(offset, view.end_offset, _BATCH_BYTES):
            rows, offset = decode_batches(chunk.data, offset)
            latest.update((row[2], row[3]) for row in rows)
        return self._restore({key: value for key, value in latest.items() if key and value is not None})


class Shards(Generic[M]):
    """Routes each key to its partition, and keeps a shard open for each partition that is led here."""

    def __init__(self, node: Node, topic: NewTopic, restore: Restore[M], *, commit_timeout_ms: int) -> None:
        """`topic` is created on first use, with no more replicas than the cluster has brokers."""
        self._node = node
        self._topic = topic
        self._restore = restore
        self._commit_seconds = commit_timeout_ms / 1000
        self._open: dict[int, Shard[M]] = {}
        self._creating = asyncio.Lock()
        self._stopped = False
        node.replicas.listeners.append(self._follow_roles)
        self._follow_roles()

    @property
    def open(self) -> dict[int, Shard[M]]:
        """By partition. Some may still be loading."""
        return {index: shard for index, shard in self._open.items() if not shard.closed}

    def leaders(self) -> list[int | None]:
        """Of each partition. Empty until the topic exists."""
        metadata = self._node.metadata
        topic = metadata.topics.get(self._topic.name)
        return [metadata.state(each).leader for each in topic.partitions] if topic else []

    async def owner(self, key: str) -> int:
        """The broker that serves a key."""
        index = await self._index_of(key)
        metadata = self._node.metadata
        leader = metadata.state(metadata.partition(self._topic.name, index)).leader
        if leader is None:
            raise CoordinatorNotAvailable(
                f"{self._topic.name}-{index}, which holds {key[:200]!r}, has no leader. "
                "Start one of its brokers."
            )
        return leader

    async def serving(self, key: str) -> Shard[M]:
        """The shard of a key, which must be led here."""
        return await self.at(await self._index_of(key))

    async def at(self, index: int) -> Shard[M]:
        shard = self._open.get(index)
        if shard is None or shard.closed:
            leaders = self.leaders()
            leader = leaders[index] if index < len(leaders) else None
            remedy = "Try again." if leader in (None, self._node.node_id) else f"Ask broker {leader}."
            raise NotCoordinator(
                f"Broker {self._node.node_id} is not the coordinator for {self._topic.name}-{index}. {remedy}"
            )
        await shard.ready()
        return shard

    def stop(self) -> None:
        self._stopped = True
        for shard in self.open.values():
            shard.close()

    async def _index_of(self, key: str) -> int:
        metadata, wanted = self._node.metadata, self._topic
        if wanted.name not in metadata.topics or self._creating.locked():
            async with self._creating:
                factor = min(wanted.replication_factor, len(metadata.known_nodes))
                try:
                    await ensure_topic(
                        self._node, NewTopic(wanted.name, wanted.partitions, factor, config=wanted.config)
                    )
                except CordwoodError as error:
                    raise CoordinatorNotAvailable(f"Cannot create {wanted.name}: {error}") from None
        return shard_of(key, len(metadata.topic(wanted.name).assignment))

    def _follow_roles(self) -> None:
        topic = self._node.metadata.topics.get(self._topic.name)
        if topic is None or self._stopped:
            return
        running = self.open
        for index, partition in enumerate(topic.partitions):
            replica = self._node.replicas.held.get(partition)
            if replica and replica.leadership and index not in running:
                self._open[index] = Shard(self._node, replica, self._restore, self._commit_seconds)


def _in_batches(
    writes: Sequence[tuple[bytes, bytes | None]], limit_bytes: int
) -> Iterator[list[tuple[bytes, bytes | None, None, None]]]:
    records: list[tuple[bytes, bytes | None, None, None]] = []
    total = 0
    for key, value in writes:
        size = len(key) + len(value or b"") + _RECORD_OVERHEAD_BYTES
        if records and total + size > limit_bytes:
            yield records
            records, total = [], 0
        records.append((key, value, None, None))
        total += size
    if records:
        yield records
