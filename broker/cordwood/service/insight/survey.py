"""Looks over many topics at once, and into the records of one."""

from collections import defaultdict

from cordwood import forecast
from cordwood.forecast import RecordQuery, Reply, ReportFormatter
from cordwood.node.group_positions import GroupPositions, group_positions
from cordwood.node.node import Node
from cordwood.service.access import (
    AclOperation,
    Principal,
    Resource,
    authorize,
    is_authorized,
    may_see,
    require_sign_in,
)
from cordwood.service.insight.leaders import Leaders, Question
from cordwood_client.errors import GroupIdNotFound, InvalidRequest


class Survey:
    def __init__(self, node: Node, leaders: Leaders) -> None:
        self._node, self._metadata, self._leaders = node, node.metadata, leaders

    async def audit(
        self,
        principal: Principal,
        *,
        topic: str | None = None,
        group: str | None = None,
        with_notes: bool = True,
    ) -> Reply:
        """Of the topics that the caller may read, and the groups that it may see."""
        require_sign_in(principal)
        await self._node.refresh()
        metadata = self._metadata
        found = await group_positions(metadata, self._node.peers, topic)
        rows = defaultdict(list)
        for row in found.rows:
            if group in (None, row[0]) and may_see(principal, Resource.group(row[0])):
                rows[row[1]].append(row)
        topics = {
            name: known
            for name, known in sorted(metadata.topics.items())
            if (name == topic if topic is not None else not known.internal)
            and (group is None or name in rows)
            and is_authorized(principal, AclOperation.READ, Resource.topic(name))
        }
        if group is not None and found.complete and not topics:
            raise GroupIdNotFound(
                f"Group {group[:260]!r} has no committed offset. List the groups to find its name."
            )
        now_ms = self._node.clock.now_ms()
        formatters = [
            ReportFormatter(name, metadata.config(each.id), now_ms) for name, each in topics.items()
        ]
        asked = {
            name: (range(len(each.assignment)), GroupPositions(rows[name], True).by_group())
            for name, each in topics.items()
        }
        surveys = await self._leaders.ask_many(asked, Question.SURVEY, with_notes and group is None)
        surveyed = [(each, surveys[each.topic]) for each in formatters]
        return await self._node.env.threads.run(
            lambda: forecast.audit_report(now_ms, surveyed, all_groups=found.complete, group=group)
        )

    async def records(
        self, principal: Principal, topic: str, partition: int | None, query: RecordQuery
    ) -> Reply:
        """From one partition, or a share of `query.limit` from each. A key is looked for in full in each."""
        authorize(principal, AclOperation.READ, Resource.topic(topic))
        known = await self._node.refreshed_topic(topic)
        asked = known.partitions if partition is None else [self._metadata.partition(topic, partition)]
        if len(asked) > 1 and (query.offset, query.before) != (None, None):
            raise InvalidRequest(f"Each partition of {topic!r} has its own offsets. Choose one.")
        if query.key is None:
            query = query._replace(limit=max(1, query.limit // len(asked)))
        partitions = await self._leaders.ask(
            topic, [each.partition for each in asked], Question.RECORDS, query
        )
        return {"now_ms": self._node.clock.now_ms(), "limit": query.limit, "partitions": partitions}
