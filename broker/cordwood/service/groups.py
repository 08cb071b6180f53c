"""Consumer groups, for every door. A broker answers for the groups whose partition it leads."""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from cordwood.controller.topics import NewTopic
from cordwood.coordinator.machine import Partition, Step
from cordwood.coordinator.replay import Contents
from cordwood.coordinator.runtime import CoordinatorRuntime, segment_size
from cordwood.coordinator.shard import Shard
from cordwood.groups.consumer.requests import check_heartbeat
from cordwood.groups.coordinator import FIND_ENDS, GroupCoordinator, Refusals
from cordwood.groups.messages import (
    JOINING,
    Commit,
    Committed,
    ConsumerGroupView,
    GroupState,
    GroupSummary,
    GroupType,
    GroupView,
    HeartbeatRequest,
    HeartbeatResult,
    IdOffer,
    JoinRequest,
    JoinResult,
    MemberIdentity,
    PartitionById,
    SyncRequest,
    SyncResult,
)
from cordwood.metadata import keys
from cordwood.metadata.cache import GROUP_VERSION, OFFSETS_TOPIC, BrokerAddress, MetadataDelta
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
from cordwood.service.access import (
    CLUSTER,
    AclOperation,
    Principal,
    Resource,
    authorize,
    is_authorized,
    may_see,
    refusal,
    require_sign_in,
)
from cordwood.service.group_catalog import TopicCatalog
from cordwood.service.group_settings import GroupSettings
from cordwood_client.errors import (
    CoordinatorNotAvailable,
    CordwoodError,
    TopicAuthorizationFailed,
    UnsupportedVersion,
)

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
        self.settings = GroupSettings(node)
        self._catalog = TopicCatalog(node.metadata, self.settings)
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
        node.peers.serve(LIST_GROUPS, self._rows_here)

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

    async def consumer_heartbeat(
        self, principal: Principal, group_id: str, request: HeartbeatRequest
    ) -> HeartbeatResult:
        authorize(principal, AclOperation.READ, Resource.group(group_id))
        for topic in request.topics or ():
            authorize(principal, AclOperation.DESCRIBE, Resource.topic(topic))
        if request.epoch == JOINING and not self._node.metadata.features[GROUP_VERSION]:
            raise UnsupportedVersion(
                "The consumer protocol is off until every broker is upgraded. Use group.protocol=classic."
            )
        check_heartbeat(group_id, request, self._catalog.config(group_id))
        await self._learn_of((topic, 0) for topic in request.topics or ())
        match = partial(self._catalog.matching, principal)
        return await self._decide(
            group_id, lambda groups, step: groups.consumer_heartbeat(step, group_id, request, match)
        )

    def by_name(self, partitions: Iterable[PartitionById]) -> list[Partition]:
        """Without those of topics that are gone."""
        return sorted((name, index) for each, index in partitions if (name := self._catalog.name_of(each)))

    def by_id(self, partitions: Iterable[Partition]) -> set[PartitionById]:
        return {(topic_id, each[1]) for each in partitions if (topic_id := self._catalog.topic_id(each))}

    async def topic_names(self, topic_ids: Collection[str]) -> dict[str, str]:
        """Of those that exist."""
        if not all(map(self._catalog.name_of, topic_ids)):
            await self._node.refresh()
        return {each: name for each in topic_ids if (name := self._catalog.name_of(each))}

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
        offsets, forbidden = readable_part(principal, offsets)
        shard = await self.shard_for_commit(group_id, offsets)
        return forbidden | await shard.decide(
            lambda groups, step: groups.commit(step, group_id, caller, offsets)
        )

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
        self, principal: Principal, group_id: str, caller: MemberIdentity | None = None
    ) -> tuple[dict[Partition, Committed], set[Partition]]:
        """The offsets, and the partitions in which an open transaction may yet set one."""
        authorize(principal, AclOperation.DESCRIBE, Resource.group(group_id))
        shard = await self._shards.serving(group_id)
        await shard.confirm_leadership()
        offsets, unstable = await shard.decide(
            lambda groups, _: (groups.offsets(group_id, caller), groups.unstable(group_id))
        )
        visible = {name for name, _ in (*offsets, *unstable)}
        visible = {name for name in visible if may_see(principal, Resource.topic(name))}
        return {at: each for at, each in offsets.items() if at[0] in visible}, {
            at for at in unstable if at[0] in visible
        }

    async def describe(self, principal: Principal, group_id: str) -> GroupView | ConsumerGroupView:
        authorize(principal, AclOperation.DESCRIBE, Resource.group(group_id))
        view = await self._decide(group_id, lambda groups, _: groups.describe(group_id))
        if isinstance(view, ConsumerGroupView):
            read = self.by_name(
                {(topic, 0) for each in view.members for topic, _ in (*each.assignment, *each.target)}
            )
            if not all(may_see(principal, Resource.topic(name)) for name, _ in read):
                raise TopicAuthorizationFailed("The group reads topics that this caller may not describe.")
        return view

    async def delete(self, principal: Principal, group_id: str) -> None:
        authorize(principal, AclOperation.DELETE, Resource.group(group_id))
        await self._decide(group_id, lambda groups, step: groups.delete(step, group_id))

    async def delete_offsets(
        self, principal: Principal, group_id: str, partitions: Collection[Partition]
    ) -> Refusals:
        authorize(principal, AclOperation.DELETE, Resource.group(group_id))
        readable, forbidden = readable_part(principal, dict.fromkeys(partitions))
        await self._learn_of(readable)
        return forbidden | await self._decide(
            group_id, lambda groups, step: groups.delete_offsets(step, group_id, readable)
        )

    async def list_here(self, principal: Principal) -> list[GroupSummary]:
        """The groups that this broker coordinates."""
        require_sign_in(principal)
        return _visible(principal, await self._list_of(self._shards.led_here()))

    async def list_all(self, principal: Principal) -> list[GroupSummary]:
        """Every group of the cluster. It fails rather than leave some out."""
        require_sign_in(principal)
        rows = await self._shards.ask_leaders(LIST_GROUPS, _LIST_SECONDS)
        found = (
            GroupSummary(name, kind, GroupState(state), *map(GroupType, rest))
            for name, kind, state, *rest in rows
        )
        return _visible(principal, sorted(found))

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

    async def _rows_here(self, indexes: list[int]) -> list[Sequence[str]]:
        """The first release reads rows of three, and is never in a cluster that has the other type."""
        return [each[: 3 if each.type is GroupType.CLASSIC else 4] for each in await self._list_of(indexes)]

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


def _visible(principal: Principal, groups: list[GroupSummary]) -> list[GroupSummary]:
    sees_all = may_see(principal, CLUSTER)
    return [each for each in groups if sees_all or may_see(principal, Resource.group(each.group_id))]


def readable_part(principal: Principal, named: Mapping[Partition, T]) -> tuple[dict[Partition, T], Refusals]:
    """Those of topics that the caller may read, and a refusal for each of the others."""
    topics = [Resource.topic(name) for name in {name for name, _ in named}]
    errors = {
        each.name: refusal(principal, AclOperation.READ, each)
        for each in topics
        if not is_authorized(principal, AclOperation.READ, each)
    }
    readable = {each: value for each, value in named.items() if each[0] not in errors}
    return readable, {each: errors[each[0]] for each in named if each[0] in errors}
