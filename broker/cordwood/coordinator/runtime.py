"""State kept in a compacted internal topic: one machine for each partition that this broker leads."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, TypeVar

from cordwood.controller.topics import NewTopic
from cordwood.coordinator.shard import Job, M, Restore, Shard
from cordwood.metadata.cache import BrokerAddress
from cordwood.metadata.shards import shard_of
from cordwood.node.node import Node
from cordwood.node.topics import ensure_topic
from cordwood.peers.calls import PeerCall
from cordwood_client.errors import (
    CoordinatorLoadInProgress,
    CoordinatorNotAvailable,
    CordwoodError,
    NotCoordinator,
)

T = TypeVar("T")

_KAFKAS_SMALLEST_SEGMENT = 1 << 20


def segment_size(size_bytes: int) -> dict[str, str]:
    """The setting for it. Internal topics are in mode `kafka`, where a small size takes another key."""
    key = "segment.bytes" if size_bytes >= _KAFKAS_SMALLEST_SEGMENT else "internal.segment.bytes"
    return {key: str(size_bytes)}


class CoordinatorRuntime(Generic[M]):
    """Routes each key to its partition, and keeps a shard open for each partition that is led here."""

    def __init__(
        self,
        node: Node,
        topic: NewTopic,
        restore: Restore[M],
        *,
        commit_timeout_ms: int,
        job: Job | None = None,
    ) -> None:
        """`topic` is created on first use, with no more replicas than the cluster has brokers so far."""
        self._node = node
        self._topic = topic
        self._restore = restore
        self._job = job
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
        return self._node.metadata.leaders(self._topic.name)

    def led_here(self) -> list[int]:
        return [index for index, leader in enumerate(self.leaders()) if leader == self._node.node_id]

    async def collect(self, indexes: Iterable[int], question: Callable[[M], list[T]]) -> list[T]:
        """The answers of these partitions, which must be led here."""
        found: list[T] = []
        for index in indexes:
            try:
                found += await (await self.at(index)).decide(lambda machine, _: question(machine))
            except NotCoordinator:
                # A listing has no coordinator to look up again, so clients would give up on that error.
                raise CoordinatorLoadInProgress(
                    f"Broker {self._node.node_id} is opening or handing over {self._topic.name}-{index}. "
                    "Try again."
                ) from None
        return found

    async def ask_leaders(self, operation: PeerCall[list[int], Sequence[T]], seconds: float) -> list[T]:
        """Have each broker answer for the partitions that it leads. It fails rather than leave some out."""
        await self._node.refresh()
        metadata = self._node.metadata
        led: dict[int, list[int]] = {}
        for index, leader in enumerate(self.leaders()):
            if leader is not None:
                led.setdefault(leader, []).append(index)
            elif metadata.state(metadata.partition(self._topic.name, index)).epoch >= 0:  # Else it is new.
                raise CoordinatorNotAvailable(
                    f"{self._topic.name}-{index} has no leader. Start one of its brokers."
                )
        calls = (self._node.peers.call(node, operation, led[node], seconds=seconds) for node in led)
        return [row for reply in await asyncio.gather(*calls) for row in reply]

    async def locate(self, key: str, listener: str) -> tuple[int, BrokerAddress]:
        node_id = await self.owner(key)
        if address := self._node.metadata.address(node_id, listener):
            return node_id, address
        raise CoordinatorNotAvailable(
            f"Broker {node_id} is the coordinator, but has no listener {listener}. Add it to its listeners."
        )

    async def owner(self, key: str) -> int:
        """The broker that serves a key."""
        index = await self.index_of(key)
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
        return await self.at(await self.index_of(key))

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

    async def index_of(self, key: str) -> int:
        metadata, wanted = self._node.metadata, self._topic
        if wanted.name not in metadata.topics or self._creating.locked():
            async with self._creating:
                factor = min(wanted.replication_factor, len(metadata.assignable_nodes))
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
                self._open[index] = Shard(self._node, replica, self._restore, self._job, self._commit_seconds)
