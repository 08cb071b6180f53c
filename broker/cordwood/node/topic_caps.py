"""Keeps each topic within `cordwood.retention.topic.bytes`.

Every leader of the topic works out what is oldest in all of it, and removes its own share. What another has
removed meanwhile no longer counts, so together they never remove too much.
"""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Mapping

from cordwood.cleaner.planner import readable_bytes
from cordwood.cleaner.planner.oldest import Oldest, choose_oldest, find_oldest, stride_for
from cordwood.cleaner.planner.verdicts import OverTopicSize
from cordwood.metadata import keys
from cordwood.metadata.cache import MetadataCache, MetadataDelta, TopicMetadata
from cordwood.node.shared_limits import SharedLimits, skipping_trouble
from cordwood.peers.calls import CAPPED_SIZES, OLDEST, OldestRequest, PeerCall, Q, R
from cordwood.peers.dispatch import Peers
from cordwood.platform.tasks import Reconciler
from cordwood.replica.manager import ReplicaManager
from cordwood.replica.replica import Replica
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

    async def find_starts(self, topic: TopicMetadata, cap: int, starts: Mapping[int, int]) -> dict[int, int]:
        """Where partitions must start, beyond `starts`, for the topic to fit. Silent leaders are left out."""
        starts, wanted, stride = dict(starts), 0, 1
        for _ in range(_MAX_REFINEMENTS):
            request = OldestRequest(topic.id, list(starts.items()), wanted, stride)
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
        sizes = Counter[str]()
        for reply in await self._ask(
            {node for topic in led for node in self._leaders(topic)}, CAPPED_SIZES, None
        ):
            sizes.update(reply)
        for topic in topics:
            cap = self._caps.get(topic.id)
            if cap is not None and topic in led and sizes[topic.id] > cap:
                starts, held = await self.find_starts(topic, cap, {}), self._held(topic)
                own = {held[at]: start for at, start in starts.items() if at in held and held[at].leadership}
                await self._limits.move_starts(own, OverTopicSize(cap))
            if cap is not None:
                await self._free(topic, cap)

    async def _free(self, topic: TopicMetadata, cap: int) -> None:
        """On followers too, each replica may keep its share of a tenth."""
        held = list(self._held(topic).values())
        if (starts := [each.log.start_offset for each in held]) != self._freed_at.get(topic.id):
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

    async def _sizes_here(self, _: None) -> dict[str, int]:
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
        self._sizes, sizes = known, Counter[str]()
        for replica, (_marks, size) in known.items():
            sizes[replica.partition.topic_id] += size
        return dict(sizes)

    async def _oldest_here(self, request: OldestRequest) -> Oldest:
        topic, starts = self._metadata.topics_by_id.get(request.topic_id), dict(request.starts)
        led = {at: each for at, each in self._held(topic).items() if each.leadership} if topic else {}

        def find() -> Oldest:
            logs = {}
            for index, replica in led.items():
                with skipping_trouble():
                    view = replica.log.view()
                    ends = (each.end for each in self._limits.due_anyway(replica, view))
                    logs[index] = view, max(view.start_offset, starts.get(index, 0), *ends)
            return find_oldest(logs, request.wanted_bytes, request.stride)

        return await self._limits.again_if_stale(find)
