"""Explain, dry run and history. Any broker answers, by asking the leaders of the partitions."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from cordwood import forecast
from cordwood.cleaner import PartitionId
from cordwood.cleaner.entries import EntryKind, HistoryEntry
from cordwood.config import BrokerLayers, resolve_broker, resolve_topic
from cordwood.config.tightening import may_lose
from cordwood.forecast import Reply, ReportFormatter
from cordwood.metadata import history
from cordwood.metadata.cache import OFFSETS_TOPIC, TopicMetadata
from cordwood.metadata.similar_names import SimilarNames
from cordwood.node.group_positions import Positions, group_positions
from cordwood.node.node import Node
from cordwood.node.topics import Holdings
from cordwood.peers.calls import BUDGET_CUTS, LAPSED_GROUPS, SET_ASIDE, BudgetProposal
from cordwood.replica.replica import Replica
from cordwood.service.access import (
    CLUSTER,
    AclOperation,
    Principal,
    Resource,
    authorize,
    may_see,
    may_see_change,
    require_sign_in,
)
from cordwood.service.insight.leaders import Leaders, Question
from cordwood.service.settings import Affected, Edit, Settings
from cordwood_client.errors import (
    CoordinatorNotAvailable,
    CordwoodError,
    GroupIdNotFound,
    InvalidRequest,
    error_named,
)

HISTORY_LIMIT = 100
_PEER_SECONDS = 1
_QUICK_SECONDS = 3
_BUDGET = "cordwood.disk.budget"


class Insight:
    def __init__(self, node: Node, settings: Settings) -> None:
        self._node = node
        self._metadata = node.metadata
        self._settings = settings
        self.leaders = Leaders(node)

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
            answers = await self.leaders.ask(topic, indexes, Question.OFFSET, offset)
            return forecast.offset_report(formatter, _complete(answers)[0])
        if key is not None:
            return forecast.key_report(
                formatter, key, await self.leaders.ask(topic, indexes, Question.KEY, key)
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
        outlooks = await self.leaders.ask(topic, indexes, Question.OUTLOOK, None, positions)
        for lapsed in await self._lapsed_groups(topic) if positions else ():
            for position in filter(None, (each.get("groups", {}).get(lapsed) for each in outlooks)):
                position["offsets_expired"] = True
        if group is None:
            return forecast.topic_report(
                formatter, outlooks, await self._set_aside(topic), all_groups=all_groups
            )
        return forecast.group_report(formatter, group, outlooks)

    async def dry_run_topic(self, principal: Principal, topic: str, edit: Edit) -> Reply:
        authorize(principal, AclOperation.DESCRIBE_CONFIGS, Resource.topic(topic))
        await self._node.refresh()
        checked = self._settings.check_topic_edit(topic, edit)
        altered = replace(self._metadata.topic(topic), overrides=checked.values)
        affected = self._settings.affected_by_topic_edit(topic, checked.values)
        report = await self._dry_run([altered], self._metadata.layers, {}, {}, affected)
        return report | {"warnings": checked.warnings}

    async def dry_run_broker(self, principal: Principal, node_id: int | None, edit: Edit) -> Reply:
        """None stands for the defaults of all brokers."""
        authorize(principal, AclOperation.DESCRIBE_CONFIGS, CLUSTER)
        await self._node.refresh()
        checked, metadata = self._settings.check_broker_edit(node_id, edit), self._metadata
        if not all(may_see(principal, Resource.topic(each)) for each in metadata.topics):
            authorize(principal, AclOperation.ALTER_CONFIGS, CLUSTER)  # The report names every topic.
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
        before = metadata.layers.cluster if node_id is None else metadata.layers.broker
        changes_budget = before.get(_BUDGET) != checked.values.get(_BUDGET)
        starts = await self._starts_under_budget(node_id, dict(checked.values)) if changes_budget else {}
        affected = self._settings.affected_by_broker_edit(node_id, checked.values)
        report = await self._dry_run(
            topics, layers, {**change, "node_id": node_id}, starts, affected, affected_only=True
        )
        return report | {"warnings": checked.warnings}

    async def quick_dry_run(self, principal: Principal, whose: str | int | None, edit: Edit) -> Reply:
        """For a tool that is about to make the change, to a topic or to brokers. Empty if it is harmless."""
        settings = self._settings
        if isinstance(whose, str):
            authorize(principal, AclOperation.DESCRIBE_CONFIGS, Resource.topic(whose))
            affected = settings.affected_by_topic_edit(whose, settings.check_topic_edit(whose, edit).values)
            rehearse, changes_budget = partial(self.dry_run_topic, principal, whose, edit), False
        else:
            authorize(principal, AclOperation.DESCRIBE_CONFIGS, CLUSTER)
            values = settings.check_broker_edit(whose, edit).values
            affected = settings.affected_by_broker_edit(whose, values)
            rehearse, changes_budget = partial(self.dry_run_broker, principal, whose, edit), _BUDGET in values
        if not (changes_budget or any(may_lose(each.old, each.new) for each in affected)):
            return {}
        with contextlib.suppress(CordwoodError, TimeoutError):
            async with asyncio.timeout(_QUICK_SECONDS):
                return await rehearse() | {"warnings": ()}
        return {"records_lost": None}

    async def history(
        self, principal: Principal, topic: str | None = None, limit: int = HISTORY_LIMIT
    ) -> Reply:
        """A topic's history includes the changes of broker settings, since it may inherit them."""
        require_sign_in(principal)
        if topic is not None:
            authorize(principal, AclOperation.DESCRIBE, Resource.topic(topic))
        if limit < 1:
            raise InvalidRequest("The limit must be 1 or more.")
        await self._node.refresh()
        metadata, store = self._metadata, self._metadata.store
        entries = [each for each in history.changes(store) if topic is None or each.topic in (topic, None)]
        partitions = [
            PartitionId(topic_id, index)
            for topic_id, deletion in history.deleted_topics(
                store, metadata.broker_config.max_partitions
            ).items()
            if topic in (None, deletion.topic)
            for index in range(deletion.partitions or 0)
        ]
        if topic is None:
            partitions += metadata.all_partitions()
        elif topic in metadata.topics or not any(each.topic for each in entries):
            partitions += metadata.topic(topic).partitions
        for partition in dict.fromkeys(partitions):  # A deleted topic may have been brought back.
            entries += filter(
                None, [*history.removals(store, partition), history.compaction(store, partition)]
            )
            await asyncio.sleep(0)
        entries = sorted((each for each in entries if may_see_change(principal, each.topic)), key=_moment)
        return forecast.history_report(
            self._node.clock.now_ms(), entries[-limit:], max(0, len(entries) - limit)
        )

    async def risks(self, replica: Replica, offsets: Iterable[int]) -> dict[int, forecast.Risk]:
        """When a reader that stays at each of these offsets first loses a record, to each limit."""
        wanted = list(offsets)
        return await self.leaders.forecast_soon(replica, lambda snapshot: forecast.risks(snapshot, wanted))

    async def _dry_run(
        self,
        topics: Iterable[TopicMetadata],
        layers: BrokerLayers,
        change: Mapping[str, Any],
        starts: Mapping[PartitionId, int],
        affected: Iterable[Affected],
        *,
        affected_only: bool = False,
    ) -> Reply:
        now_ms, results, all_groups = self._node.clock.now_ms(), [], True
        for topic in topics:
            indexes, proposal = range(len(topic.assignment)), {**change, "overrides": dict(topic.overrides)}
            positions, complete = await self._positions(topic.name)
            all_groups &= complete
            config = resolve_topic(topic.overrides, layers, internal=topic.internal)
            proposal["starts"] = [
                (each.partition, starts[each]) for each in topic.partitions if each in starts
            ]
            ask = partial(self.leaders.ask, topic.name, indexes, Question.LOSS, proposal, positions)
            # A partition without an answer might lose anything, so there is no partial dry run.
            losses = _complete(await ask())
            if config.topic_cap is not None:
                # The cap acts on what the partitions' own limits leave.
                left = {each["partition"]: each["new_start_offset"] for each in losses}
                held = [
                    (each["partition"], each["held_from"])
                    for each in losses
                    if each.get("held_from") is not None
                ]
                found = await self._node.topic_caps.find_starts(topic, config, left, held)
                proposal["starts"] = list(found.items())
                losses = _complete(await ask())
            if any(each["affected"] for each in losses) or not affected_only:
                known = filter(self._metadata.exists, topic.partitions)
                copies = sum(len(self._metadata.state(each).intended) for each in known)
                results.append((ReportFormatter(topic.name, config, now_ms), copies, losses))
        protected = [each.topic.name for each in affected if each.forbidden]
        return forecast.dry_run_report(now_ms, results, all_groups=all_groups, protected=protected)

    async def _lapsed_groups(self, topic: str) -> set[str]:
        async def ask(node_id: int) -> list[str]:
            with contextlib.suppress(CordwoodError):
                return await self._node.peers.call(node_id, LAPSED_GROUPS, topic, seconds=_PEER_SECONDS)
            return []

        coordinators = {each for each in self._metadata.leaders(OFFSETS_TOPIC) if each is not None}
        return {group for groups in await asyncio.gather(*map(ask, sorted(coordinators))) for group in groups}

    async def _positions(self, topic: str) -> tuple[Positions, bool]:
        """The groups' positions, and whether those are all."""
        found = await group_positions(self._metadata, self._node.peers, topic)
        return found.by_group(), found.complete

    async def holdings(self, topic: str) -> tuple[Holdings, bool]:
        """What a topic holds, and whether all groups are known. Raises unless all its leaders answer."""
        indexes = range(len(self._metadata.topic(topic).assignment))
        positions, all_groups = await self._positions(topic)
        held = _complete(await self.leaders.ask(topic, indexes, Question.HOLDINGS, None, positions))
        unread = sum((Counter(each["unread"]) for each in held), Counter[str]())
        records, size_bytes = (sum(each[name] for each in held) for name in ("records", "size_bytes"))
        return Holdings(records, size_bytes, unread), all_groups

    async def _set_aside(self, topic: str) -> list[Reply]:
        async def ask(node_id: int) -> list[Reply]:
            with contextlib.suppress(CordwoodError):
                items = await self._node.peers.call(node_id, SET_ASIDE, None, seconds=_PEER_SECONDS)
                return [{"node_id": node_id, **each._asdict()} for each in items if each.topic == topic]
            return []

        return [
            item for items in await asyncio.gather(*map(ask, self._metadata.running_nodes)) for item in items
        ]

    async def _starts_under_budget(
        self, node_id: int | None, values: dict[str, str]
    ) -> dict[PartitionId, int]:
        """Where partitions would start if those were the live settings of that broker, or of all."""
        proposal = BudgetProposal(values, None) if node_id is None else BudgetProposal(None, values)
        starts: dict[PartitionId, int] = {}
        for each in self._metadata.running_nodes if node_id is None else [node_id]:
            for topic_id, index, start in await self._node.peers.call_while_alive(
                each, BUDGET_CUTS, proposal
            ):
                partition = PartitionId(topic_id, index)
                starts[partition] = max(start, starts.get(partition, 0))
        return starts


def _complete(answers: list[Reply]) -> list[Reply]:
    for answer in answers:
        if "error" in answer:
            raise error_named(answer["error"], answer["message"])
    return answers


def _moment(entry: HistoryEntry) -> tuple[int, int]:
    """Within one millisecond, a change comes before the removals that it caused, and a deletion last."""
    return entry.at_ms, {EntryKind.CONFIG.value: 0, EntryKind.TOPIC_DELETED.value: 2}.get(entry.kind, 1)
