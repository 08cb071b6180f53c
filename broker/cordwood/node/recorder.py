"""Stores what the cleaner and delete-records decide, with its history, to survive restarts and failovers."""

import asyncio
import contextlib
import json
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Sequence
from itertools import groupby
from typing import Any, TypeAlias

from cordwood.cleaner import PartitionId, Removal, RoundResult
from cordwood.cleaner.entries import Arrival, Cause, EntryKind, HistoryEntry
from cordwood.cleaner.planner import held_from
from cordwood.cleaner.planner.verdicts import OverDiskBudget, OverTopicSize, Requested
from cordwood.metadata import history, keys, undo
from cordwood.metadata.cache import OFFSETS_TOPIC, MetadataCache
from cordwood.metadata.undoables import Undoable, UndoKind
from cordwood.node.group_positions import Positions, group_positions
from cordwood.peers.dispatch import Peers
from cordwood.platform import Clock, Threads
from cordwood.platform.tasks import BackgroundTasks
from cordwood.replica.replica import Replica
from cordwood.storage import StaleView
from cordwood_client.errors import CordwoodError

logger = logging.getLogger(__name__)
audit_logger = logging.getLogger("cordwood.audit")

_Moves: TypeAlias = list[tuple[Removal, HistoryEntry]]
"""Those of one partition, in order."""

_KEYS_PER_PARTITION = (
    12  # Its start, what undo keeps, and two of the history for each of up to five removals.
)
_ENTRY_BYTES = 4096  # Without groups. Most of that is for a client's name.
_PARTITIONS_PER_TURN = 250
_COMMITS_AT_ONCE = 4
_LOOKUP_SECONDS = 0.25
_CONFIRM_SECONDS = 0.5
_FREE_POSITIONS = 10_000
_SECONDS_PER_POSITION = 100e-6  # Beyond those, so that asking takes about a hundredth of a core.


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
        confirm_holds: Callable[[Collection[str], float], Awaitable[set[str]]],
    ) -> None:
        self.listeners: list[Callable[[HistoryEntry], None]] = []
        """Called with each entry that this broker adds to the history, before it is merged with others."""
        self._metadata, self._peers, self._threads, self._clock = metadata, peers, threads, clock
        self._tasks, self._find_replica, self._on_round = tasks, find_replica, on_round
        self._confirm_holds = confirm_holds
        self._loop = asyncio.get_running_loop()
        self._positions: dict[str, Positions] = {}
        self._fresh_until: dict[str, float] = {}
        self._lookups: dict[str, asyncio.Task[None]] = {}

    def move_starts(self, removals: Sequence[Removal]) -> set[PartitionId]:
        return self._threads.result(asyncio.run_coroutine_threadsafe(self.commit_moves(removals), self._loop))

    def round_finished(self, partition: PartitionId, result: RoundResult) -> None:
        self._threads.result(
            asyncio.run_coroutine_threadsafe(self._note_round(partition, result), self._loop)
        )

    async def commit_moves(self, removals: Sequence[Removal], client: str | None = None) -> set[PartitionId]:
        """Return the partitions that moved. In the others, what the verdict rested on had changed."""
        # A group may have been set back since the verdict, or its coordinator lost.
        yielding = {each.partition.topic_id for each in removals if _yields_to_hold(each)}
        unconfirmed = await self._confirm_holds(yielding, _CONFIRM_SECONDS)
        removals = [each for each in removals if each.partition.topic_id not in unconfirmed]
        await self._refresh_positions({removal.partition.topic_id for removal in removals})
        topics, now_ms = dict(self._metadata.topics_by_id), self._clock.now_ms()

        def entry_of(removal: Removal) -> HistoryEntry:
            topic_id, index = removal.partition
            groups = self._positions.get(topic_id, {})
            positions = {group: offsets[index] for group, offsets in groups.items() if index in offsets}
            return removal.entry(topics[topic_id].name, now_ms, client, positions)

        def by_partition() -> deque[_Moves]:
            found: deque[_Moves] = deque()
            for partition, group in groupby(removals, lambda removal: removal.partition):
                with contextlib.suppress(StaleView):
                    if partition.topic_id in topics:
                        found.append([(removal, entry_of(removal)) for removal in group])
            return found

        waiting, moved = await self._threads.run(by_partition), set[PartitionId]()

        async def commit_in_turn() -> None:
            while waiting:
                moved.update(await self._commit(waiting))

        turns = min(_COMMITS_AT_ONCE, 1 + 2 * len(waiting) // self._metadata.store.max_operations)
        for error in await asyncio.gather(*(commit_in_turn() for _ in range(turns)), return_exceptions=True):
            if error:
                raise error
        return moved

    def announce(self, entry: HistoryEntry) -> None:
        if self._metadata.broker_config.audit_log:
            audit_logger.info("%s", json.dumps({"node_id": self._metadata.node_id, **entry.stored()}))
        for listener in self.listeners:
            listener(entry)

    async def _commit(self, waiting: deque[_Moves]) -> list[PartitionId]:
        """Take as many of the first partitions as fit in one commit, and return those that moved."""
        store = self._metadata.store
        # With the admin key fenced, nothing goes under a limit that somebody has since been told was raised.
        expect = store.unchanged(keys.ADMIN)
        changes: dict[str, Any] = {}
        taken: list[_Moves] = []
        room = store.max_bytes
        while waiting and max(len(changes), len(expect)) + _KEYS_PER_PARTITION <= store.max_operations:
            moves = waiting.popleft()
            last = moves[-1][0]
            if not (self._is_current(last) and self._may_go([removal for removal, _ in moves])):
                continue
            noted = history.note_removals(store, last.partition, (entry for _, entry in moves))
            room -= sum(
                len(json.dumps(each)) if each and "unread" in each else _ENTRY_BYTES
                for each in noted.values()
            )
            if taken and room < 0:
                waiting.appendleft(moves)
                break
            taken.append(moves)
            changes |= {keys.start(last.partition): last.verdict.end, **noted, **self._for_undo(moves)}
            expect |= store.unchanged(keys.start(last.partition), keys.partition(last.partition))
            if len(taken) % _PARTITIONS_PER_TURN == 0:
                await asyncio.sleep(0)  # What changes meanwhile fails the commit.
        if not (taken and await store.commit(changes, expect)):
            return []
        for moves in taken:
            for removal, entry in moves:
                self.announce(entry)
                if entry.broke_hold and entry in history.removals(store, removal.partition):
                    logger.warning(
                        "The hold on %s-%d gave way to %s", entry.topic, entry.partition, entry.reason
                    )
                if entry.on_arrival:
                    _warn_once(entry, history.removals(store, removal.partition))
        return [moves[0][0].partition for moves in taken]

    def _may_go(self, removals: Sequence[Removal]) -> bool:
        replica = self._find_replica(removals[0].partition)
        assert replica
        hold, config = replica.log.hold, replica.log.config
        return not (config.removal_paused or undo.is_being_undone(self._metadata, replica.partition)) and all(
            each.verdict.end <= held_from(hold, config) for each in removals if _yields_to_hold(each)
        )

    def _for_undo(self, moves: _Moves) -> dict[str, Any]:
        (first, entry), metadata = moves[0], self._metadata
        partition, start = first.partition, first.verdict.start
        if not isinstance(first.verdict.reason, Requested):
            return undo.note_move(metadata, partition, start)
        until_ms = entry.at_ms + undo.window_ms(metadata, metadata.config(partition.topic_id).undo_window_ms)
        name = f"{partition.topic_id}-{metadata.store.mirrored_revision}-{entry.at_ms}"
        change = Undoable(
            name,
            UndoKind.RECORDS.value,
            entry.at_ms,
            until_ms,
            entry.client,
            topic=entry.topic,
            topic_id=partition.topic_id,
            keeps=[partition.topic_id],
        )
        return undo.note_request(metadata, partition, start, change)

    def _is_current(self, removal: Removal) -> bool:
        replica, reason = self._find_replica(removal.partition), removal.verdict.reason
        if replica is None or not self._metadata.exists(removal.partition):
            return False
        log, may_move = replica.log, replica.leadership is not None
        if isinstance(reason, OverDiskBudget):
            levels = log.directory.budget.levels
            may_move = (
                replica.knows_what_is_committed and levels is not None and levels.limit == reason.limit_bytes
            )
        if isinstance(reason, OverTopicSize):
            may_move &= log.config.topic_cap == reason.limit_bytes
        return (
            may_move
            and log.epochs == removal.view.epochs
            and removal.view.start_offset == log.start_offset
            and removal.verdict.end > self._metadata.start_offset(removal.partition)
            and (
                removal.config is log.config or removal.config == log.config or isinstance(reason, Requested)
            )
        )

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
        self.announce(entry)
        try:
            fence = store.unchanged(keys.topic(topic.name), keys.partition(partition))
            await store.commit(history.note_compaction(store, partition, entry), fence)
        except CordwoodError as error:
            logger.warning("A compaction of %s is missing from the history: %s", replica.log.name, error)

    async def _refresh_positions(self, topic_ids: Collection[str]) -> None:
        """Retention waits only briefly for the groups, and then goes by their last known positions."""
        topics = self._metadata.topics_by_id
        if OFFSETS_TOPIC not in self._metadata.topics:
            return
        self._positions = {each: known for each, known in self._positions.items() if each in topics}
        now = self._clock.monotonic()
        self._fresh_until = {each: until for each, until in self._fresh_until.items() if until > now}
        started = {
            each: self._tasks.start(self._look_up(each, topics[each].name))
            for each in topic_ids
            if each in topics and each not in self._lookups and each not in self._fresh_until
        }
        self._lookups |= started
        if started:
            await asyncio.wait(started.values(), timeout=_LOOKUP_SECONDS)

    async def _look_up(self, topic_id: str, name: str) -> None:
        try:
            found = await group_positions(self._metadata, self._peers, name)
            last_known = {} if found.complete else self._positions.get(topic_id, {})
            self._positions[topic_id] = {**last_known, **found.by_group()}
            rest_seconds = (len(found.rows) - _FREE_POSITIONS) * _SECONDS_PER_POSITION
            self._fresh_until[topic_id] = self._clock.monotonic() + rest_seconds
        finally:
            del self._lookups[topic_id]


def _yields_to_hold(removal: Removal) -> bool:
    gives_way = removal.is_for_size and removal.config.hold_gives_way
    return not (gives_way or isinstance(removal.verdict.reason, Requested))


def _warn_once(entry: HistoryEntry, recorded: Sequence[HistoryEntry]) -> None:
    if entry in recorded:  # Else it was merged into an entry that has had its warning.
        cause = "look like seconds" if entry.on_arrival == Arrival.SECONDS else "lie too far back"
        logger.warning(
            "%d record(s) of %s-%d had passed retention.ms when they arrived, and were removed: "
            "their timestamps %s. Fix the producer, or set cordwood.retention.clock=arrival to age "
            "records from when they arrive.",
            *(entry.records, entry.topic, entry.partition, cause),
        )
