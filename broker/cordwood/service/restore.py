"""A broker's share of a restore. The topic is filled under a hidden name, and appears once it is whole."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from cordwood.cleaner import PartitionId
from cordwood.config import describe_topic
from cordwood.controller.topics import NewTopic, plan_topic
from cordwood.metadata import keys, undo
from cordwood.metadata.cache import INTERNAL_TOPICS, TopicMetadata
from cordwood.metadata.store import Changes
from cordwood.node.node import Node
from cordwood.node.topics import drop_restore
from cordwood.records import HEADER_SIZE, Buffer, blank_header
from cordwood.records.copying import as_restored
from cordwood.service.access import CLUSTER, AclOperation, Principal, Resource, authorize
from cordwood_client.errors import (
    InvalidRequest,
    InvalidTopic,
    RequestTimedOut,
    UnknownTopicId,
)

logger = logging.getLogger(__name__)

_COMMIT_SECONDS = 25


class Restores:
    def __init__(self, node: Node) -> None:
        self._node, self._metadata = node, node.metadata

    async def begin(
        self, principal: Principal, wanted: NewTopic, first_offsets: Sequence[int], *, validate_only: bool
    ) -> dict[str, Any]:
        """It replaces an unfinished restore under that name. The topic gets as many replicas as it can."""
        authorize(principal, AclOperation.ALTER, CLUSTER)
        for operation in (AclOperation.CREATE, AclOperation.WRITE):
            authorize(principal, operation, Resource.topic(wanted.name))
        if wanted.name in INTERNAL_TOPICS:
            raise InvalidTopic(f"{wanted.name} is the broker's own. Choose another name.")
        node, metadata, plans = self._node, self._metadata, []

        def decide() -> Changes:
            metadata.require_upgraded("A restore")
            factor = min(wanted.replication_factor, len(metadata.assignable_nodes))
            request = replace(wanted, partitions=len(first_offsets), replication_factor=factor)
            plans.append(plan_topic(request, node.env.new_id(), metadata, restores=True)[0])
            topic = replace(undo.hidden(plans[-1], "restoring"), first_offsets=first_offsets)
            earlier = metadata.being_restored(wanted.name)
            changes = {
                keys.topic(topic.name): topic.stored(),
                **(undo.deleting(metadata, earlier) if earlier else {}),
            }
            return {} if validate_only else changes

        await node.amend(decide)
        topic = plans[-1]
        settings = {each.name: each.value for each in describe_topic(topic.overrides, metadata.layers)}
        return {
            "id": topic.id,
            "replication_factor": len(topic.assignment[0]),
            "config": {name: value for name, value in settings.items() if value is not None},
            "now_ms": node.clock.now_ms(),
        }

    async def leaders(self, principal: Principal, topic_id: str) -> list[int | None]:
        authorize(principal, AclOperation.ALTER, CLUSTER)
        topic = await self._unfinished(topic_id)
        return [self._metadata.state(each).leader for each in topic.partitions]

    async def append(
        self, principal: Principal, partition: PartitionId, data: Buffer, end_offset: int
    ) -> None:
        """Store batches at their own offsets, and have the log reach `end_offset`. It may be repeated."""
        authorize(principal, AclOperation.ALTER, CLUSTER)
        node, topic = self._node, await self._unfinished(partition.topic_id)
        if not self._metadata.exists(partition):
            raise InvalidRequest(
                f"The topic has partitions 0 to {len(topic.assignment) - 1}. Use one of those."
            )
        await node.replicas.await_open([partition])
        await node.budget.await_room()
        replica = node.replicas.leader(partition)
        leadership, log = replica.leadership, replica.log
        assert leadership
        restored = await node.env.threads.run(as_restored, data, leadership.epoch)
        replica.append_restored(memoryview(restored), leadership)
        if log.end_offset < end_offset:
            # An empty batch, since groups may have read past the last record, over a marker.
            filler = blank_header(end_offset - 1, leadership.epoch, log.active.newest_ms, HEADER_SIZE)
            replica.append_restored(memoryview(filler), leadership)
        if commit := replica.committed(log.end_offset):
            try:
                await asyncio.wait_for(commit, _COMMIT_SECONDS)
            except TimeoutError:
                raise RequestTimedOut(f"The replicas of {topic.former_name} are slow. Try again.") from None

    async def finish(self, principal: Principal, topic_id: str, start_offsets: Sequence[int]) -> None:
        authorize(principal, AclOperation.ALTER, CLUSTER)
        metadata, store = self._metadata, self._metadata.store
        await store.catch_up()
        if (known := metadata.topics_by_id.get(topic_id)) and not known.former_name:
            return  # The reply to the first try was lost.
        topic = await self._unfinished(topic_id)
        if len(start_offsets) != len(topic.first_offsets):
            raise InvalidRequest(
                f"Give a start offset for each of the {len(topic.first_offsets)} partitions."
            )
        starts = map(max, start_offsets, topic.first_offsets)
        waiting = (
            (keys.start(each), start) for each, start in zip(topic.partitions, starts, strict=True) if start
        )
        fence = store.unchanged(keys.topic(topic.name))
        while turn := dict(islice(waiting, store.max_operations)):
            await store.commit(turn, fence)
        await self._node.amend(lambda: undo.restoring(topic) if store.unchanged(*fence) == fence else {})
        logger.info("Restored topic %s, for %s", metadata.name_of(topic_id), principal.description)
        await self._node.settled()

    async def abort(self, principal: Principal, topic_id: str) -> None:
        authorize(principal, AclOperation.ALTER, CLUSTER)
        await drop_restore(self._node, topic_id)

    async def _unfinished(self, topic_id: str) -> TopicMetadata:
        if topic_id not in self._metadata.topics_by_id:
            await self._metadata.store.catch_up()
        if (topic := self._metadata.topics_by_id.get(topic_id)) and topic.first_offsets:
            return topic
        raise UnknownTopicId("No such restore is under way: it was given up, or another took its place.")
