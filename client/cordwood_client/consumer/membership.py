"""One member's side of the classic protocol: joining, assigning when it leads, heartbeats and leaving."""

from collections.abc import Collection
from contextlib import suppress

from cordwood_client.consumer.assignors import ASSIGNORS, Subscriber
from cordwood_client.errors import CordwoodError, IllegalGeneration, UnknownMemberId
from cordwood_client.model import Reply, Topic, TopicPartition
from cordwood_client.settings import INT_MAX, ConsumerSettings
from cordwood_client.transport.cluster import Cluster
from cordwood_client.transport.coordinator import Body
from cordwood_client.transport.group_coordinator import GroupCoordinatorLink, partition_in
from cordwood_client.transport.http import PROBE_TIMEOUT_MS

_NO_GENERATION = -1


class Membership:
    def __init__(self, cluster: Cluster, link: GroupCoordinatorLink, settings: ConsumerSettings) -> None:
        self.heartbeat_interval_ms = settings.heartbeat_interval_ms
        self._cluster = cluster
        self._link = link
        self._settings = settings
        self._member_id = ""
        self._generation = _NO_GENERATION
        self._group_topics: set[str] = set()
        """What all the members read, while this one leads."""
        self._assigned_from: dict[str, int] = {}

    @property
    def is_current(self) -> bool:
        """Whether it belongs to a generation, as far as it knows."""
        return self._generation != _NO_GENERATION

    @property
    def caller(self) -> Body:
        instance_id = self._settings.group_instance_id or None
        return {"member_id": self._member_id, "generation": self._generation, "instance_id": instance_id}

    async def join(self, topics: Collection[str]) -> list[TopicPartition]:
        """Go through both rounds of a rebalance, and return this member's share."""
        self._generation, self._group_topics = _NO_GENERATION, set()
        try:
            while (joined := await self._ask_to_join(topics))["generation"] == _NO_GENERATION:
                pass
            assignments = await self._assign(joined) if joined["leader"] == self._member_id else []
            body = {**self.caller, "generation": joined["generation"], "assignments": assignments}
            synced = await self._link.send("POST", "/sync", body, self._round_timeout_ms)
        except UnknownMemberId:
            self._member_id = ""
            raise
        self._generation = joined["generation"]
        return [partition_in(entry) for entry in synced["partitions"]]

    async def heartbeat(self) -> None:
        """Raises what the coordinator says, unless this member has moved on since it asked."""
        caller = self.caller
        try:
            await self._link.send("POST", "/heartbeat", caller, self._heartbeat_timeout_ms)
        except CordwoodError as error:
            if caller == self.caller:
                if isinstance(error, UnknownMemberId | IllegalGeneration):
                    self.lapse()
                raise

    async def sees_new_partitions(self) -> bool:
        """Whether this member leads, and the group's topics are no longer as it shared them out."""
        if not (self.is_current and self._group_topics):
            return False
        generation, counts = self._generation, await self._partition_counts()
        return generation == self._generation and counts != self._assigned_from

    def lapse(self) -> None:
        self._generation = _NO_GENERATION

    async def leave(self) -> None:
        """A static member says nothing, so that its partitions wait for it until its session ends."""
        caller = self.caller
        self.lapse()
        if self._member_id and not self._settings.group_instance_id:
            self._member_id = ""
            with suppress(CordwoodError):  # The session will run out instead.
                await self._link.send("POST", "/leave", caller, PROBE_TIMEOUT_MS)

    @property
    def _heartbeat_timeout_ms(self) -> float:
        """A broker that hangs must leave time to find its successor."""
        return min(self._settings.request_timeout_ms, self._settings.session_timeout_ms / 3)

    @property
    def _round_timeout_ms(self) -> int:
        return min(self._settings.max_poll_interval_ms + PROBE_TIMEOUT_MS, INT_MAX)

    async def _ask_to_join(self, topics: Collection[str]) -> Reply:
        settings = self._settings
        body = {
            "member_id": self._member_id,
            "instance_id": settings.group_instance_id or None,
            "id_first": True,
            "topics": sorted(topics),
            "strategies": settings.partition_assignment_strategy,
            "session_timeout_ms": settings.session_timeout_ms,
            "rebalance_timeout_ms": settings.max_poll_interval_ms,
        }
        joined = await self._link.send("POST", "/join", body, self._round_timeout_ms)
        self._member_id = joined["member_id"]
        return joined

    async def _assign(self, joined: Reply) -> list[Body]:
        members = [
            Subscriber(each["member_id"], each["instance_id"], each["topics"]) for each in joined["members"]
        ]
        self._group_topics = {topic for member in members for topic in member.topics}
        self._assigned_from = await self._partition_counts()
        if joined["skip_assignment"]:
            return []
        shares = ASSIGNORS[joined["strategy"]](members, self._assigned_from)
        return [
            {"member_id": member_id, "partitions": [each._asdict() for each in partitions]}
            for member_id, partitions in shares.items()
        ]

    async def _partition_counts(self) -> dict[str, int]:
        found = await self._cluster.refresh(self._group_topics)
        return {name: len(topic.partitions) for name, topic in found.items() if isinstance(topic, Topic)}
