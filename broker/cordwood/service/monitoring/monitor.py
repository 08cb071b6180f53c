"""Readings of a broker's state, for the metrics and the page. They are taken only when somebody asks."""

import asyncio
import contextlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cordwood.cleaner import PartitionId
from cordwood.cleaner.planner.ages import batch_date
from cordwood.config import NEVER
from cordwood.forecast.outlook import Risk, removed_on_disk
from cordwood.metadata.cache import TopicMetadata
from cordwood.metadata.partition_state import PartitionState
from cordwood.node.group_positions import group_positions
from cordwood.node.node import Node
from cordwood.peers.calls import TOPIC_SIZES
from cordwood.replica.replica import Replica
from cordwood.service.access import Principal, Resource, may_see, require_sign_in
from cordwood.service.insight import Insight
from cordwood.service.monitoring.removals import RemovalTotals
from cordwood.storage import StaleView
from cordwood_client.errors import CordwoodError
from cordwood_client.version import VERSION

_PEER_SECONDS = 2
_PARTITIONS_PER_TURN = 100


class LogReading(NamedTuple):
    size_bytes: int
    segments: int
    start_offset: int
    end_offset: int
    uncompacted_offsets: int | None
    tombstone_holdback_offsets: int | None
    """How far this replica has compacted beyond the slowest. Both are None without `compact`."""
    cleaner_failing: bool
    cleaner_delay_ms: int
    paused: bool
    held_offsets: int | None
    hold_known: bool | None
    """Both are None without a hold."""
    hold_fullness: float | None
    """What is held, as a share of the size limit at which writes are refused."""


class GroupReading(NamedTuple):
    group: str
    lag: int
    expired_offsets: int
    ms_until_loss: Mapping[str, int]
    headroom_bytes: Mapping[str, int]
    """Both are by the name of the limit."""


class StartReading(NamedTuple):
    oldest_age_ms: int | None
    removed_bytes: int
    """Before the start of the log, and still in its files."""
    ms_until_off_disk: int | None


class ReplicaReading(NamedTuple):
    topic: TopicMetadata
    partition: int
    state: PartitionState
    leading: bool
    offline: bool
    damaged: bool
    log: LogReading | None
    start: StartReading | None
    groups: Sequence[GroupReading]
    """Only the leader reports them, so that a sum over brokers counts each once."""


class BrokerReading(NamedTuple):
    mode: str
    disk_full: bool
    cleaner_up: bool
    cleaner_failures: int
    clock_offset_ms: int
    is_controller: bool
    metadata_connected: bool
    brokers_running: int
    offline_partitions: int
    erasures: int
    undoables: int


class Monitor:
    def __init__(self, node: Node, insight: Insight) -> None:
        self.removed = RemovalTotals(node.metadata)
        self._node = node
        self._insight = insight
        node.recorder.listeners.append(self.removed.note)
        node.peers.serve(TOPIC_SIZES, self._sizes_here)

    def broker(self, principal: Principal) -> BrokerReading:
        require_sign_in(principal)
        node, metadata = self._node, self._node.metadata
        return BrokerReading(
            metadata.broker_config.mode.value,
            node.disk.is_full,
            node.cleaner.is_alive,
            node.cleaner.failures,
            node.clock.offset_ms,
            is_controller=metadata.controller_id == node.node_id,
            metadata_connected=metadata.store.has_lease and not metadata.store.is_full,
            brokers_running=len(metadata.running_nodes),
            offline_partitions=sum(metadata.state(each).leader is None for each in metadata.all_partitions()),
            erasures=len(metadata.erasures),
            undoables=len(metadata.undoables),
        )

    async def replicas(self, principal: Principal) -> list[ReplicaReading]:
        """One reading for each replica assigned to this broker, of the topics that the caller may see."""
        require_sign_in(principal)
        metadata, held = self._node.metadata, self._node.replicas.held
        positions: defaultdict[tuple[str, int], dict[str, int]] = defaultdict(dict)
        for group, name, index, offset in (await group_positions(metadata, self._node.peers, None)).rows:
            positions[name, index][group] = offset
        partitions = list(metadata.all_partitions())
        readings = []
        for at in range(0, len(partitions), _PARTITIONS_PER_TURN):
            turn = partitions[at : at + _PARTITIONS_PER_TURN]
            starts = await self._node.env.threads.run(
                _read_starts, [held[each] for each in turn if each in held], self._node.clock.now_ms()
            )
            for partition in turn:
                topic = metadata.topics_by_id.get(partition.topic_id)
                if (
                    topic
                    and not topic.former_name
                    and may_see(principal, Resource.topic(topic.name))
                    and self._node.replicas.is_ours(partition)
                ):
                    offsets_of_groups = positions.get((topic.name, partition.partition), {})
                    readings.append(
                        await self._read(topic, partition, starts.get(partition), offsets_of_groups)
                    )
        return readings

    async def overview(self, principal: Principal) -> dict[str, Any]:
        """The brokers and topics of the whole cluster. A size is None unless all its leaders answer."""
        require_sign_in(principal)
        node, metadata = self._node, self._node.metadata
        asked = sorted({node.node_id, *metadata.running_nodes})
        replies = dict(zip(asked, await asyncio.gather(*map(self._sizes_on, asked)), strict=True))
        sizes: Counter[str] = Counter()
        for reply in replies.values():
            sizes.update(reply or {})
        answered = {each for each, reply in replies.items() if reply is not None}
        brokers = [{"id": each, "up": replies.get(each) is not None} for each in metadata.known_nodes]
        return {
            "version": VERSION,
            "node_id": node.node_id,
            "now_ms": node.clock.now_ms(),
            "clock_offset_ms": node.clock.offset_ms if node.simulated_clock else None,
            "brokers": brokers,
            "trouble": node.unready_because,
            "disk_full": node.disk.is_full,
            "topics": [
                self._summary(topic, sizes[topic.id], answered)
                for name, topic in sorted(metadata.topics.items())
                if may_see(principal, Resource.topic(name))
            ],
        }

    def _summary(self, topic: TopicMetadata, size_bytes: int, answered: set[int]) -> dict[str, Any]:
        metadata = self._node.metadata
        config, states = metadata.config(topic.id), [metadata.state(each) for each in topic.partitions]
        return {
            "name": topic.name,
            "internal": topic.internal,
            "partitions": len(states),
            "size_bytes": size_bytes if all(state.leader in answered for state in states) else None,
            "mode": config.mode.value,
            "compact": config.compact,
            "delete": config.delete,
            "retention_ms": config.retention_ms,
            "retention_bytes": config.retention_bytes,
            "topic_bytes": config.retention_topic_bytes,
            "undo_window_ms": config.undo_window_ms,
            "erasing": any(topic.id in each.ends for each in metadata.erasures.values()),
            "paused": config.removal_paused,
            "protected": config.deletion_protection,
            "held_by": config.retention_hold_groups,
            "by_arrival": config.by_arrival,
            "leaderless": sum(state.leader not in answered for state in states),
            "under_replicated": sum(state.is_under_replicated for state in states),
        }

    async def _sizes_on(self, node_id: int) -> dict[str, int] | None:
        with contextlib.suppress(CordwoodError):
            return await self._node.peers.call(node_id, TOPIC_SIZES, None, seconds=_PEER_SECONDS)
        return None

    async def _sizes_here(self, _: None) -> dict[str, int]:
        sizes: Counter[str] = Counter()
        for partition, replica in self._node.replicas.held.items():
            if replica.leadership:
                sizes[partition.topic_id] += replica.log.disk_bytes
        return dict(sizes)

    async def _read(
        self,
        topic: TopicMetadata,
        partition: PartitionId,
        start: StartReading | None,
        positions: Mapping[str, int],
    ) -> ReplicaReading:
        node = self._node
        state, replica = node.metadata.state(partition), node.replicas.held.get(partition)
        if replica is None or replica.log.failure:
            offline = replica is not None or partition in node.replicas.offline
            damaged = replica is not None and replica.damaged
            return ReplicaReading(topic, partition.partition, state, False, offline, damaged, None, None, ())
        leading = replica.leadership is not None
        return ReplicaReading(
            topic,
            partition.partition,
            state,
            leading=leading,
            offline=False,
            damaged=replica.damaged,
            log=self._read_log(replica),
            start=start,
            groups=await self._read_groups(replica, positions) if leading and positions else (),
        )

    def _read_log(self, replica: Replica) -> LogReading:
        log, cleaner_state, now_ms = replica.log, replica.cleaner_state, self._node.clock.now_ms()
        cleaned_to = max(log.cleaned_to, log.start_offset)
        removable_below = max(self._node.metadata.removable_below(replica.partition), log.start_offset)
        due_ms, groups = cleaner_state.due_ms, log.config.retention_hold_groups
        rooms = [each for each in replica.rooms if replica.leadership and each.limit_bytes < NEVER]
        return LogReading(
            log.disk_bytes,
            len(log.view().segments),
            log.start_offset,
            log.end_offset,
            uncompacted_offsets=max(0, log.high_watermark - cleaned_to) if log.config.compact else None,
            tombstone_holdback_offsets=max(0, cleaned_to - removable_below) if log.config.compact else None,
            cleaner_failing=bool(cleaner_state.backoffs),
            cleaner_delay_ms=0 if due_ms is None else max(0, now_ms - due_ms),
            paused=log.config.removal_paused,
            held_offsets=max(0, log.high_watermark - max(log.hold.offset, log.start_offset))
            if groups
            else None,
            hold_known=log.hold.is_known if groups else None,
            hold_fullness=max((each.held_bytes / max(each.limit_bytes, 1) for each in rooms), default=None),
        )

    async def _read_groups(self, replica: Replica, positions: Mapping[str, int]) -> list[GroupReading]:
        start, end = replica.log.start_offset, replica.log.high_watermark
        unread = {max(offset, start) for offset in positions.values() if max(offset, start) < end}
        risks: Mapping[int, Risk] = {}
        with contextlib.suppress(CordwoodError):  # The other series tell of a log that cannot be read.
            risks = await self._insight.risks(replica, unread) if unread else {}
        now_ms = self._node.clock.now_ms()
        readings = []
        for group, offset in positions.items():
            times, headroom = risks.get(max(offset, start), ({}, {}))
            until_ms = {setting: max(0, at_ms - now_ms) for setting, at_ms in times.items()}
            readings.append(
                GroupReading(
                    group, max(0, end - max(offset, start)), max(0, start - offset), until_ms, headroom
                )
            )
        return readings


def _read_starts(replicas: Sequence[Replica], now_ms: int) -> dict[PartitionId, StartReading]:
    """It reads the disk."""
    found = {}
    for replica in replicas:
        with contextlib.suppress(StaleView, CordwoodError, OSError):
            view = replica.log.view()
            config, state = replica.log.config, replica.cleaner_state
            first_ms = batch_date(view, config, view.place_of(view.start_offset))
            size_bytes, at_ms = removed_on_disk(view, config, state.reclaim, state.undoable_until_ms, now_ms)
            found[replica.partition] = StartReading(
                now_ms - first_ms if first_ms >= 0 else None,
                size_bytes,
                None if at_ms is None else at_ms - now_ms,
            )
    return found
