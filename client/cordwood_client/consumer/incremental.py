"""A member under the consumer protocol (KIP-848). It keeps reading what it keeps, and waits for nobody."""

import asyncio
import uuid
from collections.abc import Collection
from contextlib import suppress
from functools import partial

from cordwood_client.consumer.coordinator import ConsumerCoordinator
from cordwood_client.consumer.membership import Membership
from cordwood_client.errors import CordwoodError, FencedMemberEpoch, GroupIdNotFound, UnknownMemberId
from cordwood_client.model import Reply, TopicPartition
from cordwood_client.settings import ConsumerSettings
from cordwood_client.transport.cluster import Cluster
from cordwood_client.transport.group_coordinator import GroupCoordinatorLink, partition_in
from cordwood_client.transport.http import PROBE_TIMEOUT_MS

_JOINING, _LEAVING, _LEAVING_FOR_NOW = 0, -1, -2
_FIRST_INTERVAL_MS = 100


class IncrementalMembership(Membership):
    """Each heartbeat says everything, so a lost one does no harm."""

    def __init__(self, cluster: Cluster, link: GroupCoordinatorLink, settings: ConsumerSettings) -> None:
        super().__init__(cluster, link, settings)
        self.heartbeat_interval_ms = _FIRST_INTERVAL_MS
        self.topics: Collection[str] = ()
        self.assigned: set[TopicPartition] = set()
        """What the coordinator last said."""
        self.owned: set[TopicPartition] = set()
        """That, and what this member has yet to give up."""
        self._member_id = str(uuid.uuid4())
        self._turn = asyncio.Lock()

    async def join(self, topics: Collection[str]) -> list[TopicPartition]:
        async with self._turn:
            self.topics, self.owned = topics, set()
            self._accept(await self._send(_JOINING, self._heartbeat_timeout_ms))
        return sorted(self.assigned)

    async def heartbeat(self) -> None:
        async with self._turn:
            try:
                if self.is_current:
                    self._accept(await self._send(self._generation, self._heartbeat_timeout_ms))
            except (UnknownMemberId, FencedMemberEpoch, GroupIdNotFound) as error:
                self.lapse()
                raise UnknownMemberId(str(error)) from None

    async def leave(self) -> None:
        """A static member's partitions wait for it until its session ends."""
        async with self._turn:
            self.lapse()
            with suppress(CordwoodError):  # The session will run out instead.
                if self.topics:
                    await self._send(
                        _LEAVING_FOR_NOW if self._settings.group_instance_id else _LEAVING, PROBE_TIMEOUT_MS
                    )

    async def _send(self, epoch: int, timeout_ms: float) -> Reply:
        body = {
            **self.caller,
            "generation": epoch,
            "topics": sorted(self.topics),
            "assignor": self._settings.group_remote_assignor or None,
            "partitions": [each._asdict() for each in sorted(self.owned)],
            "rebalance_timeout_ms": self._settings.max_poll_interval_ms,
        }
        return await self._link.send("POST", "/consumer-heartbeat", body, timeout_ms)

    def _accept(self, reply: Reply) -> None:
        self._generation, self.heartbeat_interval_ms = reply["generation"], reply["interval_ms"]
        self.assigned = set(map(partition_in, reply["partitions"]))
        self.owned |= self.assigned


class IncrementalCoordinator(ConsumerCoordinator):
    _membership: IncrementalMembership
    _membership_type = IncrementalMembership

    def _has_news(self) -> bool:
        membership = self._membership
        return not membership.assigned == membership.owned == {*(self._announced or ())}

    async def _rebalance(self) -> None:
        membership, topics = self._membership, self._topics or ()
        if not membership.is_current:
            await self._give_up_partitions()
            self._must_join.clear()
            if not self._fenced:
                await membership.join(topics)
        else:
            self._must_join.clear()
            if topics != membership.topics:
                membership.topics = topics
                await membership.heartbeat()
        if membership.is_current:
            await self._move_to(set(membership.assigned))
        self.is_rebalancing = self._must_join.is_set()
        self._wake()

    async def _move_to(self, wanted: set[TopicPartition]) -> None:
        membership, had = self._membership, self._announced
        if going := sorted({*(had or ())} - wanted):
            await self.turns.take(partial(self._revoke, going))
            await self._commit_automatically(self._reader.positions())
        await self._reader.read_only(sorted(wanted))
        self._processed = {}  # It may be of partitions that have gone.
        if self.callbacks.on_assign and ((new := wanted - {*(had or ())}) or had is None):
            await self.turns.take(partial(self._assign, sorted(wanted), sorted(new)))
        else:
            self._announced = sorted(wanted)
        if membership.owned != (owned := wanted | membership.assigned):
            membership.owned = owned
            self._beat_now.set()  # Others wait for these.

    def _revoke(self, going: list[TopicPartition]) -> object:
        self._announced = sorted({*(self._announced or ())}.difference(going))
        return self.callbacks.on_revoke and self.callbacks.on_revoke(going)

    def _assign(self, wanted: list[TopicPartition], new: list[TopicPartition]) -> object:
        self._announced = wanted
        return self.callbacks.on_assign and self.callbacks.on_assign(new)
