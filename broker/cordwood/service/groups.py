"""Consumer groups, for every door. A broker answers for the groups whose partition it leads."""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TypeVar

from cordwood.controller.topics import NewTopic
from cordwood.coordinator.machine import Partition, Step
from cordwood.coordinator.replay import Contents
from cordwood.coordinator.runtime import CoordinatorRuntime, segment_size
from cordwood.coordinator.shard import Shard
from cordwood.groups.coordinator import FIND_ENDS, GroupCoordinator, Refusals
from cordwood.groups.messages import (
    Commit,
    Committed,
    GroupState,
    GroupSummary,
    GroupView,
    IdOffer,
    JoinRequest,
    JoinResult,
    MemberIdentity,
    SyncRequest,
    SyncResult,
)
from cordwood.metadata import keys
from cordwood.metadata.cache import OFFSETS_TOPIC, BrokerAddress, MetadataDelta
from cordwood.node.group_positions import POSITIONS_SECONDS
from cordwood.node.node import Node
from cordwood.peers.calls import (
    COMMITS,
    GROUP_POSITIONS,
    LAPSED_GROUPS,
    LIST_GROUPS,
    LOG_ENDS,
    Commits,
    CommitsRequest,
    GroupPosition,
    PositionsRequest,
)
from cordwood.service.access import CLUSTER, AclOperation, Principal, Resource, authorize
from cordwood.service.group_catalog import TopicCatalog
from cordwood_client.errors import CoordinatorNotAvailable, CordwoodError

T = TypeVar("T")

_LIST_SECONDS = 10


class Groups:
    def __init__(self, node: Node) -> None:
        self._node = node
        config = node.metadata.broker_config
        settings = {
            "cleanup.policy": "compact",
            "compression.type": "producer",
            **segment_size(config.offsets_topic_segment_bytes),
        }
        topic = NewTopic(
            OFFSETS_TOPIC,
            config.offsets_topic_num_partitions,
            config.offsets_topic_replication_factor,
            config=settings,
        )
        self._catalog = TopicCatalog(node.metadata)
        self._shards = CoordinatorRuntime(
            node,
            topic,
            self._restore,
            commit_timeout_ms=config.offsets_commit_timeout_ms,
            job=self._find_ends,
        )
        self._topics = self._named_topics()
        node.metadata.listeners.append(self._note)
        node.peers.serve(GROUP_POSITIONS, self._positions_here)
        node.peers.serve(COMMITS, self._commits_here)
        node.peers.serve(LAPSED_GROUPS, self._lapsed_here)
        node.peers.serve(LIST_GROUPS, self._list_of)

    def stop_waiting(self) -> None:
        self._shards.stop()

    async def coordinator(
        self, principal: Principal, group_id: str, listener: str
    ) -> tuple[int, BrokerAddress]:
        """The broker that answers for a group, and where a client of that listener reaches it."""
        authorize(principal, AclOperation.DESCRIBE, Resource.group(group_id))
        return await self._shards.locate(group_id, listener)

    async def partition_of(self, group_id: str) -> int:
        """The partition of `__consumer_offsets` that holds a group."""
        return await self._shards.index_of(group_id)

    async def join(self, principal: Principal, group_id: str, request: JoinRequest) -> JoinResult | IdOffer:
        """Returns when the other members have joined too."""
        authorize(principal, AclOperation.READ, Resource.group(group_id))
        shard = await self._shards.serving(group_id)
        outcome: JoinResult | IdOffer = await shard.ask(
            lambda groups, step, ticket: groups.join(step, group_id, request, ticket)
        )
        return outcome

    async def sync(self, principal: Principal, group_id: str, request: SyncRequest) -> SyncResult:
        """Returns when the leader's assignment is stored."""
        authorize(principal, AclOperation.READ, Resource.group(group_id))
        shard = await self._shards.serving(group_id)
        synced: SyncResult = await shard.ask(
            lambda groups, step, ticket: groups.sync(step, group_id, request, ticket)
        )
        return synced

    async def heartbeat(self, principal: Principal, group_id: str, caller: MemberIdentity) -> None:
        authorize(principal, AclOperation.READ, Resource.group(group_id))
        shard = await self._shards.serving(group_id)
        shard.apply(lambda groups, step: groups.heartbeat(step, group_id, caller))

    async def leave(
        self, principal: Principal, group_id: str, callers: Sequence[MemberIdentity]
    ) -> list[CordwoodError | None]:
        authorize(principal, AclOperation.READ, Resource.group(group_id))
        return await self._decide(group_id, lambda groups, step: groups.leave(step, group_id, callers))

    async def commit(
        self, principal: Principal, group_id: str, caller: MemberIdentity, offsets: Mapping[Partition, Commit]
    ) -> Refusals:
        """Returns once the offsets are durable, with the reason for each that was not stored."""
        operation = AclOperation.WRITE if caller.generation < 0 else AclOperation.READ
        authorize(principal, operation, Resource.group(group_id))
        shard = await self.shard_for_commit(group_id, offsets)
        return await shard.decide(lambda groups, step: groups.commit(step, group_id, caller, offsets))

    async def shard_for_commit(
        self, group_id: str, partitions: Iterable[Partition]
    ) -> Shard[GroupCoordinator]:
        await self._learn_of(partitions)
        shard = await self._shards.serving(group_id)
        shard.require_quorum()
        return shard

    async def end_transaction(
        self, index: int, producer_id: int, commit: bool, mark: Callable[[], bool]
    ) -> None:
        """Have a marker written to a partition of `__consumer_offsets`, in step with its coordinator."""

        def end(groups: GroupCoordinator, _: Step) -> None:
            if mark():
                groups.end_transaction(producer_id, commit=commit)

        (await self._shards.at(index)).apply(end)

    async def offsets_and_unstable(
        self, principal: Principal, group_id: str
    ) -> tuple[dict[Partition, Committed], set[Partition]]:
        """The offsets, and the partitions in which an open transaction may yet set one."""
        authorize(principal, AclOperation.DESCRIBE, Resource.group(group_id))
        shard = await self._shards.serving(group_id)
        await shard.confirm_leadership()
        return await shard.decide(lambda groups, _: (groups.offsets(group_id), groups.unstable(group_id)))

    async def describe(self, principal: Principal, group_id: str) -> GroupView:
        authorize(principal, AclOperation.DESCRIBE, Resource.group(group_id))
        return await self._decide(group_id, lambda groups, _: groups.describe(group_id))

    async def delete(self, principal: Principal, group_id: str) -> None:
        authorize(principal, AclOperation.DELETE, Resource.group(group_id))
        await self._decide(group_id, lambda groups, step: groups.delete(step, group_id))

    async def delete_offsets(
        self, principal: Principal, group_id: str, partitions: Collection[Partition]
    ) -> Refusals:
        authorize(principal, AclOperation.DELETE, Resource.group(group_id))
        await self._learn_of(partitions)
        return await self._decide(
            group_id, lambda groups, step: groups.delete_offsets(step, group_id, partitions)
        )

    async def list_here(self, principal: Principal) -> list[GroupSummary]:
        """The groups that this broker coordinates."""
        authorize(principal, AclOperation.DESCRIBE, CLUSTER)
        return await self._list_of(self._shards.led_here())

    async def list_all(self, principal: Principal) -> list[GroupSummary]:
        """Every group of the cluster. It fails rather than leave some out."""
        authorize(principal, AclOperation.DESCRIBE, CLUSTER)
        rows = await self._shards.ask_leaders(LIST_GROUPS, _LIST_SECONDS)
        return sorted(GroupSummary(name, kind, GroupState(state)) for name, kind, state in rows)

    async def _positions_here(self, request: PositionsRequest) -> list[GroupPosition | None]:
        topic, named = request

        async def ask(index: int) -> Sequence[GroupPosition | None]:
            with contextlib.suppress(CordwoodError, TimeoutError):
                async with asyncio.timeout(POSITIONS_SECONDS / 2):
                    shard = await self._shards.at(index)
                    return await shard.decide(lambda groups, _: groups.positions(topic))
            return [] if named is None else [None]  # The first release would not understand a None.

        shards, busy = self._shards.open, []
        answers: list[Sequence[GroupPosition | None]] = []
        for index in shards if named is None else named:
            # Retention asks once for each topic, and a task for each shard would cost more than the answer.
            if index in shards and (machine := shards[index].committed_machine):
                answers.append(machine.positions(topic))
            else:
                busy.append(index)
        answers += await asyncio.gather(*map(ask, busy))
        return [row for rows in answers for row in rows]

    async def _commits_here(self, request: CommitsRequest) -> list[Commits]:
        partitions, found = [(request.topic, index) for index in range(request.partitions)], []

        async def commits(group_id: str) -> Commits:
            return await self._decide(
                group_id, lambda groups, _: groups.commits(group_id, partitions, request.topic_id)
            )

        try:
            async with asyncio.timeout(POSITIONS_SECONDS):
                for group_id in request.groups:
                    found.append(await commits(group_id))
                    await asyncio.sleep(0)
        except TimeoutError:
            raise CoordinatorNotAvailable("The groups' offsets are slow to commit.") from None
        return found

    async def _lapsed_here(self, topic: str) -> list[str]:
        rows = await self._shards.collect(self._shards.open, lambda groups: groups.expired_positions(topic))
        return sorted({each.group for each in rows})

    async def _find_ends(self, shard: Shard[GroupCoordinator], _: str) -> None:
        """The next expiry asks again for those that it does not get."""
        metadata = self._node.metadata
        with contextlib.suppress(CordwoodError):
            ids = sorted(
                shard.apply(lambda groups, _: groups.topics_of_unknown_end()) & metadata.topics_by_id.keys()
            )
            leaders = {node for each in ids for node in metadata.leaders(metadata.topics_by_id[each].name)}
            ends: dict[tuple[str, int], int] = {}
            for node_id in sorted(node for node in leaders if node is not None):
                found = await self._node.peers.call(node_id, LOG_ENDS, ids, seconds=POSITIONS_SECONDS)
                ends |= {(topic_id, index): offset for topic_id, index, _, offset in found}
            shard.apply(lambda groups, step: groups.note_ends(step, ends))

    async def _list_of(self, indexes: list[int]) -> list[GroupSummary]:
        return await self._shards.collect(indexes, GroupCoordinator.listing)

    async def _decide(self, group_id: str, event: Callable[[GroupCoordinator, Step], T]) -> T:
        return await (await self._shards.serving(group_id)).decide(event)

    async def _learn_of(self, partitions: Iterable[Partition]) -> None:
        """A topic that was just made through another broker must not be taken for missing."""
        if not all(map(self._catalog.topic_id, partitions)):
            await self._node.refresh()

    async def expire(self) -> None:
        """Drop the offsets that a jump of the clock has made too old."""

        async def expire(shard: Shard[GroupCoordinator]) -> None:
            with contextlib.suppress(CordwoodError):  # Whoever loads the shard next starts by expiring.
                await shard.decide(GroupCoordinator.expire)
                await shard.await_job(FIND_ENDS, POSITIONS_SECONDS)

        await asyncio.gather(*map(expire, self._shards.open.values()))

    def _note(self, change: MetadataDelta) -> None:
        if keys.TOPICS in change.kinds:
            before, self._topics = self._topics, self._named_topics()
            for shard in self._shards.open.values() if before - self._topics else ():
                with contextlib.suppress(CordwoodError):  # Loading does the same.
                    shard.apply(GroupCoordinator.follow_topics)

    def _named_topics(self) -> set[tuple[str, str]]:
        return {(each.id, each.name) for each in self._node.metadata.topics_by_id.values()}

    def _restore(self, contents: Contents) -> GroupCoordinator:
        config = self._node.metadata.broker_config
        return GroupCoordinator(
            contents.latest,
            config,
            self._catalog,
            lambda: str(self._node.env.new_uuid()),
            contents.undecided,
        )
