"""Explain, dry run and history. Any broker answers, by asking the leaders of the partitions."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from cordwood import forecast
from cordwood.cleaner.entries import EntryKind, HistoryEntry
from cordwood.config import BrokerLayers, resolve_broker, resolve_topic
from cordwood.forecast import Reply, ReportFormatter
from cordwood.metadata import history
from cordwood.metadata.cache import TopicMetadata
from cordwood.metadata.similar_names import SimilarNames
from cordwood.node.group_positions import Positions, group_positions
from cordwood.node.node import Node
from cordwood.node.topics import Holdings
from cordwood.replica.replica import Replica
from cordwood.service.access import CLUSTER, AclOperation, Principal, Resource, authorize
from cordwood.service.insight.leaders import Leaders, Question
from cordwood.service.settings import Edit, Settings
from cordwood_client.errors import (
    CoordinatorNotAvailable,
    CordwoodError,
    GroupIdNotFound,
    InvalidRequest,
    error_named,
)

HISTORY_LIMIT = 100
_HOLDINGS_SECONDS = 2


class Insight:
    def __init__(self, node: Node, settings: Settings) -> None:
        self._node = node
        self._metadata = node.metadata
        self._settings = settings
        self._leaders = Leaders(node)

    async def explain(
        self,
        principal: Principal,
        topic: str,
        partition: int | None = None,
        offset: int | None = None,
        key: bytes | None = None,
        group: str | None = None,
    ) -> Reply:
        authorize(principal, AclOperation.READ, Resource.topic(topic))
        if sum(each is not None for each in (offset, key, group)) > 1:
            raise InvalidRequest("Ask about one offset, key or group at a time.")
        known = await self._node.refreshed_topic(topic)
        asked = known.partitions if partition is None else [self._metadata.partition(topic, partition)]
        indexes = [each.partition for each in asked]
        formatter = ReportFormatter(topic, self._metadata.config(known.id), self._node.clock.now_ms())
        if offset is not None:
            if len(indexes) > 1:
                raise InvalidRequest(
                    f"Each partition of {topic!r} has its own offsets. Name one, from 0 to {indexes[-1]}."
                )
            answers = await self._leaders.ask(topic, indexes, Question.OFFSET, offset)
            return forecast.offset_report(formatter, _complete(answers)[0])
        if key is not None:
            return forecast.key_report(
                formatter, key, await self._leaders.ask(topic, indexes, Question.KEY, key)
            )
        positions, all_groups = await self._positions(topic)
        if group is not None and group not in positions:
            if not all_groups:
                raise CoordinatorNotAvailable(
                    f"The position of group {group[:260]!r} is unknown, as a coordinator did not answer. "
                    "Check that the brokers and etcd run."
                )
            near = SimilarNames(positions).nearest(group[:260])
            remedy = f"Did you mean {near!r}?" if near else "List the groups to find its name."
            raise GroupIdNotFound(f"Group {group[:260]!r} has no committed offset in {topic!r}. {remedy}")
        outlooks = await self._leaders.ask(topic, indexes, Question.OUTLOOK, None, positions)
        if group is None:
            return forecast.topic_report(formatter, outlooks, all_groups=all_groups)
        return forecast.group_report(formatter, group, outlooks)

    async def dry_run_topic(self, principal: Principal, topic: str, edit: Edit) -> Reply:
        authorize(principal, AclOperation.DESCRIBE_CONFIGS, Resource.topic(topic))
        await self._node.refresh()
        checked = self._settings.check_topic_edit(topic, edit)
        altered = replace(self._metadata.topic(topic), overrides=checked.values)
        return await self._dry_run([altered], self._metadata.layers, {}) | {"warnings": checked.warnings}

    async def dry_run_broker(self, principal: Principal, node_id: int | None, edit: Edit) -> Reply:
        """None stands for the defaults of all brokers."""
        authorize(principal, AclOperation.DESCRIBE_CONFIGS, CLUSTER)
        await self._node.refresh()
        checked, metadata = self._settings.check_broker_edit(node_id, edit), self._metadata
        change: dict[str, Any] = {"cluster" if node_id is None else "broker": checked.values}
        layers = replace(metadata.layers, **change)
        # Another broker's own settings may let a default through that this one's override.
        all_topics = resolve_broker(layers) != metadata.broker_config or len(metadata.known_nodes) > 1
        topics = [
            topic
            for _, topic in sorted(metadata.topics.items())
            if all_topics
            or resolve_topic(topic.overrides, layers, internal=topic.internal) != metadata.config(topic.id)
        ]
        report = await self._dry_run(topics, layers, {**change, "node_id": node_id}, affected_only=True)
        return report | {"warnings": checked.warnings}

    async def history(
        self, principal: Principal, topic: str | None = None, limit: int = HISTORY_LIMIT
    ) -> Reply:
        """A topic's history includes the changes of broker settings, since it may inherit them."""
        authorize(principal, AclOperation.DESCRIBE, CLUSTER)
        if limit < 1:
            raise InvalidRequest("The limit must be 1 or more.")
        await self._node.refresh()
        metadata, store = self._metadata, self._metadata.store
        entries = [each for each in history.changes(store) if topic is None or each.topic in (topic, None)]
        if topic is None:
            partitions = list(metadata.all_partitions())
        elif topic in metadata.topics or not any(each.topic for each in entries):
            partitions = metadata.topic(topic).partitions
        else:
            partitions = []  # It was deleted.
        for partition in partitions:
            entries += filter(
                None, [*history.removals(store, partition), history.compaction(store, partition)]
            )
            await asyncio.sleep(0)
        entries.sort(key=_moment)
        return forecast.history_report(
            self._node.clock.now_ms(), entries[-limit:], max(0, len(entries) - limit)
        )

    async def loss_times(self, replica: Replica, offsets: Iterable[int]) -> dict[int, int | None]:
        """When a reader that stays at each of these offsets first loses a record to a limit."""
        wanted = list(offsets)
        return await self._leaders.forecast_soon(
            replica, lambda snapshot: forecast.loss_times(snapshot, wanted)
        )

    async def _dry_run(
        self,
        topics: Iterable[TopicMetadata],
        layers: BrokerLayers,
        change: Mapping[str, Any],
        *,
        affected_only: bool = False,
    ) -> Reply:
        now_ms, results, all_groups = self._node.clock.now_ms(), [], True
        for topic in topics:
            indexes, proposal = range(len(topic.assignment)), {**change, "overrides": dict(topic.overrides)}
            positions, complete = await self._positions(topic.name)
            all_groups &= complete
            # A partition without an answer might lose anything, so there is no partial dry run.
            losses = _complete(
                await self._leaders.ask(topic.name, indexes, Question.LOSS, proposal, positions)
            )
            if any(each["affected"] for each in losses) or not affected_only:
                config = resolve_topic(topic.overrides, layers, internal=topic.internal)
                results.append(
                    (ReportFormatter(topic.name, config, now_ms), sum(map(len, topic.assignment)), losses)
                )
        return forecast.dry_run_report(now_ms, results, all_groups=all_groups)

    async def _positions(self, topic: str) -> tuple[Positions, bool]:
        """The groups' positions, and whether those are all."""
        found = await group_positions(self._metadata, self._node.peers, topic)
        return found.by_group(), found.complete

    async def holdings(self, topic: str) -> Holdings | None:
        """What a topic holds, if all its leaders say so soon. A deletion does not wait for them."""
        with contextlib.suppress(CordwoodError, TimeoutError):
            async with asyncio.timeout(_HOLDINGS_SECONDS):
                indexes = range(len(self._metadata.topic(topic).assignment))
                positions, _ = await self._positions(topic)
                held = _complete(await self._leaders.ask(topic, indexes, Question.HOLDINGS, None, positions))
            unread = sum((Counter(each["unread"]) for each in held), Counter[str]())
            return Holdings(
                sum(each["records"] for each in held), sum(each["size_bytes"] for each in held), unread
            )
        return None


def _complete(answers: list[Reply]) -> list[Reply]:
    for answer in answers:
        if "error" in answer:
            raise error_named(answer["error"], answer["message"])
    return answers


def _moment(entry: HistoryEntry) -> tuple[int, bool]:
    """Within one millisecond, a change comes before the removals that it may have caused."""
    return entry.at_ms, entry.kind not in (EntryKind.CONFIG, EntryKind.TOPIC_DELETED)
