"""Stores what the cleaner and delete-records decide, with its history, to survive restarts and failovers."""

import asyncio
import json
import logging
from collections.abc import Callable, Collection, Sequence
from itertools import groupby
from typing import Any

from cordwood.cleaner import PartitionId, Removal, RoundResult
from cordwood.cleaner.entries import Arrival, Cause, EntryKind, HistoryEntry
from cordwood.cleaner.planner.verdicts import Requested
from cordwood.metadata import history, keys
from cordwood.metadata.cache import MetadataCache
from cordwood.node.group_positions import Positions, group_positions
from cordwood.peers.dispatch import Peers
from cordwood.platform import Clock, Threads
from cordwood.platform.tasks import BackgroundTasks
from cordwood.replica.replica import Replica
from cordwood.storage import StaleView
from cordwood_client.errors import CordwoodError

logger = logging.getLogger(__name__)

_KEYS_PER_PARTITION = 7  # Its start, and two of the history for each of up to three removals.
_PARTITIONS_PER_TURN = 50
_LOOKUP_SECONDS = 0.25


class MetadataRecorder:
    def __init__(
        self,
        metadata: MetadataCache,
        peers: Peers,
        threads: Threads,
        clock: Clock,
        tasks: BackgroundTasks,
        find_replica: Callable[[PartitionId], Replica | None],
        on_round: Callable[[], None],
    ) -> None:
        self.listeners: list[Callable[[HistoryEntry], None]] = []
        """Called on the leader's event loop with each removal, before it is merged with others."""
        self._metadata, self._peers, self._threads, self._clock = metadata, peers, threads, clock
        self._tasks, self._find_replica, self._on_round = tasks, find_replica, on_round
        self._loop = asyncio.get_running_loop()
        self._positions: dict[str, Positions] = {}
        self._lookups: dict[str, asyncio.Task[None]] = {}

    def move_starts(self, removals: Sequence[Removal]) -> None:
        self._threads.result(asyncio.run_coroutine_threadsafe(self.commit_moves(removals), self._loop))

    def round_finished(self, partition: PartitionId, result: RoundResult) -> None:
        self._threads.result(
            asyncio.run_coroutine_threadsafe(self._note_round(partition, result), self._loop)
        )

    async def commit_moves(self, removals: Sequence[Removal], client: str | None = None) -> None:
        """Raise `StaleView` if what a verdict rested on has changed. Other moves may then have been made."""
        await self._refresh_positions({removal.partition.topic_id for removal in removals})
        topics, now_ms = dict(self._metadata.topics_by_id), self._clock.now_ms()
        if any(removal.partition.topic_id not in topics for removal in removals):
            raise StaleView

        def entry_of(removal: Removal) -> HistoryEntry:
            topic_id, index = removal.partition
            groups = self._positions.get(topic_id, {})
            positions = {group: offsets[index] for group, offsets in groups.items() if index in offsets}
            return removal.entry(topics[topic_id].name, now_ms, client, positions)

        moves = await self._threads.run(lambda: [(removal, entry_of(removal)) for removal in removals])
        by_partition = [list(group) for _, group in groupby(moves, lambda move: move[0].partition)]
        size = self._metadata.store.max_operations // _KEYS_PER_PARTITION
        at = 0
        while at < len(by_partition):
            at += await self._commit(by_partition[at : at + size])

    async def _commit(self, by_partition: Sequence[Sequence[tuple[Removal, HistoryEntry]]]) -> int:
        """Commit the moves of as many of the first partitions as fit, and return how many that was."""
        store = self._metadata.store
        # With the admin key fenced, nothing goes under a limit that somebody has since been told was raised.
        expect = store.unchanged(keys.ADMIN)
        changes: dict[str, Any] = {}
        count, room = 0, store.max_bytes
        for moves in by_partition:
            if (count + 1) % _PARTITIONS_PER_TURN == 0:
                await asyncio.sleep(0)  # What changes meanwhile fails the commit.
            last = moves[-1][0]
            self._require_current(last)
            noted = history.note_removals(store, last.partition, (entry for _, entry in moves))
            room -= len(json.dumps(noted))
            if count and room < 0:
                break
            count += 1
            changes |= {keys.start(last.partition): last.verdict.end, **noted}
            expect |= store.unchanged(keys.start(last.partition), keys.partition(last.partition))
        if not await store.commit(changes, expect):
            raise StaleView
        for moves in by_partition[:count]:
            for removal, entry in moves:
                self._announce(entry)
                if entry.on_arrival:
                    _warn_once(entry, history.removals(store, removal.partition))
        return count

    def _require_current(self, removal: Removal) -> None:
        replica = self._find_replica(removal.partition)
        if replica is None or replica.leadership is None or replica.log.epochs != removal.view.epochs:
            raise StaleView
        if removal.config != replica.log.config and not isinstance(removal.verdict.reason, Requested):
            raise StaleView
        if removal.view.start_offset != replica.log.start_offset:
            raise StaleView

    async def _note_round(self, partition: PartitionId, result: RoundResult) -> None:
        store, now_ms = self._metadata.store, self._clock.now_ms()
        self._on_round()
        replica, topic = self._find_replica(partition), self._metadata.topics_by_id.get(partition.topic_id)
        if not (result.records_removed and topic and replica and replica.leadership and store.has_lease):
            return
        entry = HistoryEntry(
            EntryKind.COMPACTION.value,
            now_ms,
            now_ms,
            topic.name,
            partition.partition,
            start_offset=replica.log.start_offset,
            end_offset=result.end,
            records=result.records_removed,
            size_bytes=result.bytes_removed,
            reason=Cause.COMPACTION.value,
        )
        self._announce(entry)
        try:
            fence = store.unchanged(keys.topic(topic.name), keys.partition(partition))
            await store.commit(history.note_compaction(store, partition, entry), fence)
        except CordwoodError as error:
            logger.warning("A compaction of %s is missing from the history: %s", replica.log.name, error)

    def _announce(self, entry: HistoryEntry) -> None:
        for listener in self.listeners:
            listener(entry)

    async def _refresh_positions(self, topic_ids: Collection[str]) -> None:
        """Retention waits only briefly for the groups, and then goes by their last known positions."""
        topics = self._metadata.topics_by_id
        self._positions = {each: known for each, known in self._positions.items() if each in topics}
        started = {
            each: self._tasks.start(self._look_up(each, topics[each].name))
            for each in topic_ids
            if each in topics and each not in self._lookups
        }
        self._lookups |= started
        if started:
            await asyncio.wait(started.values(), timeout=_LOOKUP_SECONDS)

    async def _look_up(self, topic_id: str, name: str) -> None:
        try:
            found = await group_positions(self._metadata, self._peers, name)
            last_known = {} if found.complete else self._positions.get(topic_id, {})
            self._positions[topic_id] = {**last_known, **found.by_group()}
        finally:
            del self._lookups[topic_id]


def _warn_once(entry: HistoryEntry, recorded: Sequence[HistoryEntry]) -> None:
    if entry in recorded:  # Else it was merged into an entry that has had its warning.
        cause = "look like seconds" if entry.on_arrival == Arrival.SECONDS else "lie too far back"
        logger.warning(
            "%d record(s) of %s-%d had passed retention.ms when they arrived, and were removed: "
            "their timestamps %s. Fix the producer, or set message.timestamp.type=LogAppendTime.",
            *(entry.records, entry.topic, entry.partition, cause),
        )
