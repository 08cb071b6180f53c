"""Keeps each topic within `cordwood.retention.topic.bytes`.

Every leader of the topic works out what is oldest in all of it, and removes its own share. What another has
removed meanwhile no longer counts, so together they never remove too much.
"""

import asyncio
import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import replace

from cordwood.cleaner.entries import Cause
from cordwood.cleaner.planner import held_from, readable_bytes
from cordwood.cleaner.planner.oldest import Candidate, Oldest, choose_oldest, find_oldest, stride_for
from cordwood.cleaner.planner.verdicts import OverTopicSize
from cordwood.config import NEVER, TopicConfig
from cordwood.metadata import keys
from cordwood.metadata.cache import MetadataCache, MetadataDelta, TopicMetadata
from cordwood.node.shared_limits import SharedLimits, skipping_trouble
from cordwood.peers.calls import CAPPED_SIZES, OLDEST, OldestRequest, Pair, PeerCall, Q, R, TopicUsage
from cordwood.peers.dispatch import Peers
from cordwood.platform.tasks import Reconciler
from cordwood.replica.manager import ReplicaManager
from cordwood.replica.replica import Replica
from cordwood.replica.room import Room
from cordwood.storage.rolling import SEGMENTS_PER_LIMIT
from cordwood_client.errors import CordwoodError

_PERIOD_SECONDS = 0.25
_PEER_SECONDS = 2
_MAX_REFINEMENTS = 30


class TopicCaps:
    def __init__(
        self, metadata: MetadataCache, replicas: ReplicaManager, peers: Peers, limits: SharedLimits
    ) -> None:
        self._metadata, self._replicas, self._peers, self._limits = metadata, replicas, peers, limits
        self._caps: dict[str, int] = {}
        """By topic id."""
        self._sizes: dict[Replica, tuple[tuple[int, int, int], int]] = {}
        """Each leader's readable bytes, and the marks at which it had them."""
        self._freed_at: dict[str, list[int]] = {}
        self.usage: dict[str, TopicUsage] = {}
        """Of the whole of each capped topic that has a leader here, by id."""
        self._reconciler = Reconciler("Applying the caps on topics", self._apply)
        metadata.listeners.append(self._note)
        self._note(MetadataDelta(kinds={keys.TOPICS}))
        peers.serve(CAPPED_SIZES, self._sizes_here)
        peers.serve(OLDEST, self._oldest_here)

    async def run(self) -> None:
        await self._reconciler.run(lambda: _PERIOD_SECONDS if self._caps else None)

    async def applied(self) -> None:
        if self._caps:
            await self._reconciler.done()

    async def find_starts(
        self,
        topic: TopicMetadata,
        config: TopicConfig,
        starts: Mapping[int, int],
        held: list[Pair] | None = None,
    ) -> dict[int, int]:
        """Where partitions must start, beyond `starts`, for the topic to fit. Silent leaders are left out.

        A dry run gives in `held` what the hold would keep under its settings.
        """
        starts, cap = dict(starts), config.topic_cap
        if cap is None or config.removal_paused:
            return starts
        if config.retention_hold_groups:  # What was read goes first, wherever it is.
            starts = await self._refine(topic, cap, starts, config.by_arrival, held)
        if config.hold_gives_way or not config.retention_hold_groups:
            starts = await self._refine(topic, cap, starts, config.by_arrival, [])
        return starts

    async def _refine(
        self,
        topic: TopicMetadata,
        cap: int,
        starts: dict[int, int],
        by_arrival: bool,
        held: list[Pair] | None,
    ) -> dict[int, int]:
        wanted, stride = 0, 1
        for _ in range(_MAX_REFINEMENTS):
            request = OldestRequest(topic.id, list(starts.items()), wanted, stride, by_arrival, held)
            found = await self._ask(self._leaders(topic), OLDEST, request)
            excess = sum(each.size_bytes for each in found) - cap
            chosen, is_all = (
                choose_oldest(found, min(excess, wanted)) if wanted and excess > 0 else ([], False)
            )
            starts |= {each.log: each.end_offset for each in chosen}
            if is_all or excess <= 0:
                break
            made_headway = chosen or not wanted
            wanted = excess - sum(each.size_bytes for each in chosen)
            stride = stride_for(wanted, len(topic.assignment)) if made_headway else 1
        return starts

    def _note(self, change: MetadataDelta) -> None:
        if change.kinds & {keys.TOPICS, keys.SETTINGS}:
            caps = ((each, self._metadata.config(each).topic_cap) for each in self._metadata.topics_by_id)
            self._caps = {topic_id: cap for topic_id, cap in caps if cap is not None}
            self._freed_at.clear()
            if self._caps:
                self._reconciler.request()

    async def _apply(self) -> None:
        topics = [self._metadata.topics_by_id[each] for each in self._caps]
        led = [topic for topic in topics if self._metadata.node_id in self._leaders(topic)]
        others = {node for topic in led for node in self._leaders(topic)} - {self._metadata.node_id}
        replies = [*await self._ask(others, CAPPED_SIZES, None), await self._sizes_here(None)]
        self.usage = {
            topic.id: _total(each[topic.id] for each in replies if topic.id in each) for topic in led
        }
        for topic in led:
            self._share_room(topic)
        for topic in topics:
            cap = self._caps.get(topic.id)
            if cap is not None and topic in led and self.usage[topic.id].size_bytes > cap:
                starts, held = (
                    await self.find_starts(topic, self._metadata.config(topic.id), {}),
                    self._held(topic),
                )
                own = {held[at]: start for at, start in starts.items() if at in held and held[at].leadership}
                await self._limits.move_starts(own, OverTopicSize(cap))
            if cap is not None:
                await self._free(topic, cap)

    def _share_room(self, topic: TopicMetadata) -> None:
        if (cap := self._caps.get(topic.id)) is not None:
            room = Room(Cause.TOPIC_SIZE.value, cap, self.usage[topic.id].held_bytes)
            for replica in self._held(topic).values():
                replica.rooms = replica.rooms and (replica.rooms[0], room)

    async def _free(self, topic: TopicMetadata, cap: int) -> None:
        """On followers too, each replica may keep its share of a tenth."""
        held = list(self._held(topic).values())
        if (starts := [each.log.kept_from for each in held]) != self._freed_at.get(topic.id):
            self._freed_at[topic.id] = starts
            await self._limits.free(held, cap // SEGMENTS_PER_LIMIT * len(held) // len(topic.assignment))

    def _leaders(self, topic: TopicMetadata) -> set[int]:
        return {node for node in self._metadata.leaders(topic.name) if node is not None}

    def _held(self, topic: TopicMetadata) -> dict[int, Replica]:
        held = filter(None, map(self._replicas.held.get, topic.partitions))
        return {replica.partition.partition: replica for replica in held}

    async def _ask(self, nodes: set[int], call: PeerCall[Q, R], request: Q) -> list[R]:
        async def ask(node_id: int) -> list[R]:
            with contextlib.suppress(CordwoodError):
                return [await self._peers.call(node_id, call, request, seconds=_PEER_SECONDS)]
            return []

        return [reply for replies in await asyncio.gather(*map(ask, sorted(nodes))) for reply in replies]

    async def _sizes_here(self, _: None) -> dict[str, TopicUsage]:
        topics = (self._metadata.topics_by_id[each] for each in self._caps)
        led = [each for topic in topics for each in self._held(topic).values() if each.leadership]
        known = {each: self._sizes[each] for each in led if each in self._sizes}

        def marks(replica: Replica) -> tuple[int, int, int]:
            return replica.log.start_offset, replica.log.high_watermark, replica.log.size

        def measure(changed: list[Replica]) -> None:
            for replica in changed:
                with skipping_trouble():
                    before, view = marks(replica), replica.log.view()
                    known[replica] = before, readable_bytes(view, view.start_offset)

        if changed := [each for each in led if each not in known or known[each][0] != marks(each)]:
            await self._limits.threads.run(measure, changed)
        self._sizes, now_ms = known, self._limits.clock.now_ms()
        usage: dict[str, list[TopicUsage]] = {}
        for replica, (_marks, size) in known.items():
            held_bytes = replica.rooms[0].held_bytes if replica.rooms else 0
            own = TopicUsage(size, held_bytes, replica.log.written.bytes_per_second(now_ms))
            usage.setdefault(replica.partition.topic_id, []).append(own)
        return {topic_id: _total(parts) for topic_id, parts in usage.items()}

    async def _oldest_here(self, request: OldestRequest) -> Oldest:
        topic, starts = self._metadata.topics_by_id.get(request.topic_id), dict(request.starts)
        led = {at: each for at, each in self._held(topic).items() if each.leadership} if topic else {}

        holds = dict(request.held_from or ())

        def find() -> Oldest:
            logs = {}
            for index, replica in led.items():
                with skipping_trouble():
                    view = replica.log.view()
                    ends = (each.end for each in self._limits.due_anyway(replica, view))
                    start, config = max(view.start_offset, starts.get(index, 0), *ends), replica.log.config
                    end = (
                        held_from(view.hold, config) if request.held_from is None else holds.get(index, NEVER)
                    )
                    logs[index] = Candidate(view, replace(config, by_arrival=request.by_arrival), start, end)
            return find_oldest(logs, request.wanted_bytes, request.stride)

        return await self._limits.again_if_stale(find)


def _total(parts: Iterable[TopicUsage]) -> TopicUsage:
    return TopicUsage(*map(sum, zip(*parts, strict=True)))
