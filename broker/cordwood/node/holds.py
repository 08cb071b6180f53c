"""Tells each replica how far the groups that hold its topic have read. Followers need it for tombstones."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from cordwood.cleaner.planner import readable_bytes
from cordwood.cleaner.planner.holds import hold_at
from cordwood.config import TopicConfig
from cordwood.metadata import keys
from cordwood.metadata.cache import OFFSETS_TOPIC, MetadataCache, MetadataDelta, TopicMetadata
from cordwood.metadata.shards import shard_of
from cordwood.node.group_positions import POSITIONS_SECONDS
from cordwood.node.shared_limits import skipping_trouble
from cordwood.peers.calls import COMMITS, Commits, CommitsRequest
from cordwood.peers.dispatch import Peers
from cordwood.platform import Clock, Threads
from cordwood.platform.tasks import BackgroundTasks, Reconciler
from cordwood.replica.manager import ReplicaManager
from cordwood.replica.replica import Replica
from cordwood_client.errors import CoordinatorNotAvailable, CordwoodError

logger = logging.getLogger(__name__)

_WARNING_SECONDS = 60
_MIN_PERIOD_SECONDS = 0.5
# These two keep the asking to about a hundredth of a core.
_SECONDS_PER_TOPIC = 0.02
_SECONDS_PER_POSITION = 30e-6


class HoldKeeper:
    def __init__(
        self,
        metadata: MetadataCache,
        replicas: ReplicaManager,
        peers: Peers,
        threads: Threads,
        clock: Clock,
        tasks: BackgroundTasks,
    ) -> None:
        self._metadata, self._replicas, self._peers = metadata, replicas, peers
        self._threads, self._clock, self._tasks = threads, clock, tasks
        self._turns: dict[str, asyncio.Lock] = {}
        """By the id of each topic that has a hold."""
        self._period_seconds: float | None = None
        self._measured_at: dict[str, dict[Replica, tuple[object, ...]]] = {}
        self._quiet_until: dict[str, float] = {}
        self._reconciler = Reconciler("Following the groups that hold topics", self._ask_again)
        metadata.listeners.append(self._note)
        self._note(MetadataDelta(kinds={keys.TOPICS}))

    async def run(self) -> None:
        await self._reconciler.run(lambda: self._period_seconds)

    async def refresh(self, topic_ids: Collection[str] | None = None) -> None:
        """Return once the replicas here know the positions as they are now, or that they are unknown."""
        await asyncio.gather(
            *(self._refresh(each) for each in self._turns if topic_ids is None or each in topic_ids)
        )

    async def confirm(self, topic_ids: Collection[str], seconds: float) -> set[str]:
        """Like `refresh`, but it gives up in time, and returns the topics that it did not get done."""
        tasks = {self._tasks.start(self._refresh(each)): each for each in self._turns if each in topic_ids}
        return {tasks[each] for each in (await asyncio.wait(tasks, timeout=seconds))[1]} if tasks else set()

    def _note(self, change: MetadataDelta) -> None:
        if keys.TOPICS in change.kinds:
            groups = (
                (each, self._metadata.config(each.id).retention_hold_groups)
                for each in self._metadata.topics.values()
            )
            held = {topic.id: len(topic.assignment) * len(names) for topic, names in groups if names}
            self._turns = {each: self._turns.get(each) or asyncio.Lock() for each in held}
            self._measured_at = {each: self._measured_at.get(each, {}) for each in held}
            cost = len(held) * _SECONDS_PER_TOPIC + sum(held.values()) * _SECONDS_PER_POSITION
            self._period_seconds = max(cost, _MIN_PERIOD_SECONDS) if held else None
            if held:
                self._reconciler.request()

    async def _ask_again(self) -> None:
        """One topic's silent coordinator must not hold the others up."""
        for topic_id, turn in self._turns.items():
            if not turn.locked():
                self._tasks.start(self._refresh(topic_id))

    async def _refresh(self, topic_id: str) -> None:
        async with self._turns.get(topic_id) or asyncio.Lock():
            topic = self._metadata.topics_by_id.get(topic_id)
            if topic is None or topic_id not in self._turns or not self._held(topic):
                return
            config = self._metadata.config(topic_id)
            try:
                commits = await self._ask(topic, config.retention_hold_groups)
            except CordwoodError:
                for replica in self._held(topic):
                    replica.note_hold(replica.log.hold._replace(is_known=False))
            else:
                await self._apply(topic, config, commits)
            await self._measure(topic)

    async def _ask(self, topic: TopicMetadata, groups: Sequence[str]) -> dict[str, Commits]:
        count, leaders = len(topic.assignment), self._metadata.leaders(OFFSETS_TOPIC)
        if not leaders:
            return {groups[0]: Commits([0] * count, [0] * count)}
        by_node: defaultdict[int | None, list[str]] = defaultdict(list)
        for group in groups:
            by_node[leaders[shard_of(group, len(leaders))]].append(group)
        found: dict[str, Commits] = {}
        for node_id, names in by_node.items():
            if node_id is None:
                raise CoordinatorNotAvailable("A partition of the groups' offsets has no leader.")
            request = CommitsRequest(topic.name, topic.id, count, names)
            replies = await self._peers.call(node_id, COMMITS, request, seconds=POSITIONS_SECONDS)
            found.update(zip(names, replies, strict=True))
        return found

    async def _apply(self, topic: TopicMetadata, config: TopicConfig, commits: Mapping[str, Commits]) -> None:
        def slowest_in_each() -> list[tuple[int, str, int]]:
            names, rows = list(commits), commits.values()
            columns = zip(*(each.offsets for each in rows), strict=True)
            times = map(max, zip(*(each.committed_ms for each in rows), strict=True))
            return [
                (least := min(offsets), names[offsets.index(least)], at_ms)
                for offsets, at_ms in zip(columns, times, strict=True)
            ]

        slowest, now_ms = await self._threads.run(slowest_in_each), self._clock.now_ms()
        for replica in self._held(topic):
            (offset, group, at_ms), log = slowest[replica.partition.partition], replica.log
            if log.hold[:4] != (config.retention_hold_groups, True, offset, group):
                replica.note_hold(hold_at(log.hold, config, offset, group, min(at_ms, now_ms), log.kept_from))

    async def _measure(self, topic: TopicMetadata) -> None:
        """What is held, where that decides whether writes are refused."""

        def marks(replica: Replica) -> tuple[object, ...]:
            log = replica.log
            return id(replica.rooms[0]), replica.leadership, log.hold.offset, log.start_offset, log.cleaned_to

        def measure() -> list[tuple[Replica, int]]:
            found = []
            for replica in changed:
                with skipping_trouble():
                    written, view = replica.log.written.total_bytes, replica.log.view()
                    start = (
                        view.hold.offset
                        if view.hold.groups == replica.log.config.retention_hold_groups
                        else 0
                    )
                    size = readable_bytes(view, max(start, view.start_offset), view.end_offset)
                    found.append((replica, size - written))
            return found

        before = self._measured_at.get(topic.id, {})
        now = {each: marks(each) for each in self._held(topic) if each.rooms and each.leadership}
        changed = [each for each in now if now[each] != before.get(each) or each.rooms[0].refused_by]
        if refusing := next((each for each in changed if each.rooms[0].refused_by), None):
            self._warn(topic, refusing)
        for replica, size in await self._threads.run(measure) if changed else ():
            for room in replica.rooms[:1]:
                room.held_bytes, room.refused_by = size + replica.log.written.total_bytes, None
        self._measured_at[topic.id] = now

    def _warn(self, topic: TopicMetadata, replica: Replica) -> None:
        """Kafka's clients retry in silence."""
        now = self._clock.monotonic()
        self._quiet_until = {each: until for each, until in self._quiet_until.items() if until > now}
        if topic.id not in self._quiet_until:
            self._quiet_until[topic.id] = now + _WARNING_SECONDS
            logger.warning(
                "Writes to %s are refused: what group %r has yet to read has reached %s",
                *(replica.log.name, replica.log.hold.slowest, replica.rooms[0].refused_by),
            )

    def _held(self, topic: TopicMetadata) -> list[Replica]:
        return list(filter(None, map(self._replicas.held.get, topic.partitions)))
