"""Listing, describing, creating, growing and deleting topics."""

import asyncio
import contextlib
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from cordwood import forecast
from cordwood.controller.topics import KAFKAS_METADATA_LOG, NewTopic, check_name
from cordwood.coordinator.machine import Partition
from cordwood.forecast import Reply
from cordwood.metadata.cache import INTERNAL_TOPICS, BrokerAddress, TopicMetadata
from cordwood.metadata.partition_state import PartitionState
from cordwood.node import topics as catalog
from cordwood.node.disk_monitor import DiskReading
from cordwood.node.node import Node
from cordwood.node.topics import Created
from cordwood.service.access import (
    CLUSTER,
    AclOperation,
    Principal,
    Resource,
    Role,
    authorize,
    authorize_auto_creation,
    is_authorized,
)
from cordwood.service.insight import Insight
from cordwood.storage import SetAside
from cordwood_client.errors import (
    CordwoodError,
    ElectionNotNeeded,
    InvalidTopic,
    TopicDeletionDisabled,
)

_HOLDINGS_SECONDS = 2


class TopicDescription(NamedTuple):
    topic: TopicMetadata
    partitions: list[PartitionState]


class ClusterDescription(NamedTuple):
    cluster_id: str
    node_id: int
    controller_id: int
    """Any broker takes admin requests, so without a controller this is the one that answers."""
    brokers: dict[int, BrokerAddress]
    racks: dict[int, str | None]
    stale: bool
    """This broker has lost touch with etcd, so another may know better."""


class Leader(NamedTuple):
    node_id: int
    epoch: int
    address: BrokerAddress
    rack: str | None


class LogSize(NamedTuple):
    topic: str
    partition: int
    size_bytes: int


class LogDir(NamedTuple):
    disk: DiskReading
    set_aside: list[SetAside]


class Topics:
    def __init__(self, node: Node, insight: Insight) -> None:
        self._insight = insight
        self._node = node
        self._metadata = node.metadata

    def cluster(self, listener: str) -> ClusterDescription:
        """The running brokers, at the addresses that suit a client of that listener."""
        metadata, node_id = self._metadata, self._node.node_id
        running = sorted({*metadata.running_nodes, node_id})
        brokers = {each: address for each in running if (address := metadata.address(each, listener))}
        controller_id = metadata.controller_id if metadata.controller_id in brokers else None
        return ClusterDescription(
            self._node.identity.cluster_id,
            node_id,
            node_id if controller_id is None else controller_id,
            brokers,
            {each: metadata.rack(each) for each in brokers},
            stale=not metadata.store.has_lease,
        )

    def all(self, principal: Principal) -> list[TopicDescription]:
        return [
            self.description_of(topic)
            for name, topic in sorted(self._metadata.topics.items())
            if is_authorized(principal, AclOperation.DESCRIBE, Resource.topic(name))
        ]

    async def describe(
        self, principal: Principal, name: str, *, auto_create: bool = False
    ) -> TopicDescription:
        """With `auto_create`, a missing topic is made if the broker's settings allow."""
        authorize(principal, AclOperation.DESCRIBE, Resource.topic(name))
        metadata = self._metadata
        if name not in metadata.topics:
            check_name(name)
            auto_create &= bool(principal.account and principal.account.role >= Role.READ_WRITE)
            if (
                auto_create
                and metadata.broker_config.auto_create_topics_enable
                and name not in (*INTERNAL_TOPICS, KAFKAS_METADATA_LOG)
            ):
                await self._node.refresh()
                if name not in metadata.topics:
                    authorize_auto_creation(principal, name)
                return self.description_of(await catalog.ensure_topic(self._node, NewTopic(name)))
            return self.description_of(await self._node.refreshed_topic(name))
        return self.description_of(metadata.topic(name))

    def name_of(self, topic_id: str) -> str:
        return self._metadata.name_of(topic_id)

    def leader_of(self, topic: str, index: int, listener: str) -> Leader | None:
        """For a client that asked the wrong broker (KIP-951)."""
        metadata = self._metadata
        for state in map(metadata.state, metadata.known([(topic, index)])):
            if state.leader in metadata.running_nodes and (
                address := metadata.address(state.leader, listener)
            ):
                return Leader(state.leader, state.epoch, address, metadata.rack(state.leader))
        return None

    async def elect(
        self,
        principal: Principal,
        partitions: Collection[Partition] | None,
        *,
        unclean: bool,
        leader: int | None = None,
    ) -> dict[Partition, CordwoodError | None]:
        """Give each its preferred leader, `leader`, or with `unclean` any. None is all that need it."""
        authorize(principal, AclOperation.ALTER, CLUSTER)
        metadata = self._metadata
        await metadata.store.catch_up()
        named = partitions
        if named is None:
            named = [
                (name, each.partition) for name, topic in metadata.topics.items() for each in topic.partitions
            ]
        outcomes = await self._node.controller.elect_on_request(named, unclean=unclean, leader=leader)
        await self._node.settled()
        return {
            each: error
            for each, error in outcomes.items()
            if partitions or not isinstance(error, ElectionNotNeeded)
        }

    async def create(
        self, principal: Principal, request: NewTopic, *, validate_only: bool = False, wait: bool = True
    ) -> Created:
        """Without `wait` it returns once the topic is stored. Then call `await_leaders`."""
        authorize(principal, AclOperation.CREATE, Resource.topic(request.name))
        if request.name in INTERNAL_TOPICS and request.name not in self._metadata.topics:
            raise InvalidTopic(f"The broker creates {request.name} itself, when it is first needed.")
        return await catalog.create_topic(self._node, request, validate_only=validate_only, wait=wait)

    async def await_leaders(self, names: Iterable[str]) -> None:
        """Until new topics have leaders. Their logs may still be opening."""
        await catalog.await_leaders(self._node, names)

    async def await_open(self, partitions: Iterable[tuple[str, int]]) -> None:
        """Until this broker is no longer about to open any of these, or to start leading it."""
        await self._node.replicas.await_open(self._metadata.known(partitions))

    async def add_partitions(
        self,
        principal: Principal,
        name: str,
        count: int,
        assignment: Sequence[Sequence[int]] | None = None,
        *,
        validate_only: bool = False,
    ) -> None:
        """`count` is the new total, and `assignment` covers the added partitions."""
        authorize(principal, AclOperation.ALTER, Resource.topic(name))
        await catalog.grow_topic(self._node, name, count, assignment, validate_only=validate_only)

    async def delete(self, principal: Principal, name: str) -> str:
        """Returns the id that the topic had."""
        authorize(principal, AclOperation.DELETE, Resource.topic(name))
        self._check_deletion(name)
        if unfinished := self._metadata.being_restored(name):
            await catalog.drop_restore(self._node, unfinished.id)
            return unfinished.id
        holdings = None
        with contextlib.suppress(CordwoodError, TimeoutError):  # A deletion does not wait for the leaders.
            async with asyncio.timeout(_HOLDINGS_SECONDS):
                holdings, _ = await self._insight.holdings(name)
        return await catalog.delete_topic(self._node, name, principal.description, holdings)

    async def dry_run_delete(self, principal: Principal, name: str) -> Reply:
        authorize(principal, AclOperation.DESCRIBE, Resource.topic(name))
        self._check_deletion(name)
        catalog.require_removable(name, self._metadata.config((await self._node.refreshed_topic(name)).id))
        held, all_groups = await self._insight.holdings(name)
        outcome = "the topic would be deleted"
        return {"topic": name, **forecast.deletion_dry_run(name, outcome, *held, all_groups=all_groups)}

    async def log_dir(self, principal: Principal) -> LogDir:
        authorize(principal, AclOperation.DESCRIBE, CLUSTER)
        return LogDir(await self._node.disk.read(), self._node.set_aside.items)

    async def log_sizes(self, principal: Principal) -> list[LogSize]:
        """Of this broker's replicas."""
        authorize(principal, AclOperation.DESCRIBE, CLUSTER)
        await self._node.replicas.await_open(self._metadata.all_partitions())
        topics = self._metadata.topics_by_id
        return sorted(
            LogSize(topics[topic_id].name, index, replica.log.disk_bytes)
            for (topic_id, index), replica in self._node.replicas.held.items()
            if topic_id in topics and not topics[topic_id].former_name
        )

    def _check_deletion(self, name: str) -> None:
        if not self._metadata.broker_config.delete_topic_enable:
            raise TopicDeletionDisabled(
                "Topic deletion is disabled. Restart the broker with delete.topic.enable=true."
            )
        if name in INTERNAL_TOPICS and name in self._metadata.topics:
            raise InvalidTopic(f"{name} holds the broker's own state, and cannot be deleted.")

    def description_of(self, topic: TopicMetadata) -> TopicDescription:
        metadata = self._metadata
        return TopicDescription(
            topic, [metadata.state(each) for each in topic.partitions if metadata.exists(each)]
        )
