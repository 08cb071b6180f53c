"""Carries out one round of compaction: map each key to its newest offset, then rewrite and swap."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from cordwood.cleaner.planner import CompactionState, plan_groups, plan_sweep, tombstones_go_below
from cordwood.cleaner.planner.verdicts import Round
from cordwood.cleaner.transactions import TransactionFilter
from cordwood.config import BrokerConfig, TopicConfig
from cordwood.records import (
    COMPILED,
    Buffer,
    CompactionRules,
    KeyMap,
    RankedKeyMap,
    Ranking,
    SlicedKeyMap,
    compact_batches,
    keys_per_slice,
)
from cordwood.storage import Chunk, LogView, ProducerStates, Segment

_CHUNK_BYTES = 1 << 20
_KAFKA_BYTES_PER_KEY = 24
_PYTHON_BYTES_PER_KEY = 120


@dataclass(slots=True)
class RoundResult:
    """Filled in as the round goes, so that it is true of an interrupted one too."""

    end: int = 0
    records_removed: int = 0
    bytes_removed: int = 0
    keys: int = 0
    map_bytes: int = 0


def key_map_capacity(broker: BrokerConfig) -> int:
    """As many keys as Kafka fits in the buffer, so that rounds end where Kafka's do."""
    slots = broker.log_cleaner_dedupe_buffer_size // _KAFKA_BYTES_PER_KEY
    if not COMPILED:
        slots = broker.log_cleaner_dedupe_buffer_size // _PYTHON_BYTES_PER_KEY
    return int(slots * broker.log_cleaner_io_buffer_load_factor)


def ranking_of(config: TopicConfig) -> Ranking | None:
    """None if the offset alone decides."""
    header = config.compaction_header.encode(errors="replace")
    return {"timestamp": Ranking(None), "header": Ranking(header)}.get(config.compaction_strategy)


def compaction_rules(
    config: TopicConfig,
    producers: ProducerStates,
    pacing: CompactionState,
    stable_offset: int,
    end: int,
    now_ms: int,
) -> CompactionRules:
    # A producer's last header keeps its sequence for replicas. The log's last lets readers reach its end.
    last_batches = (each.batches[-1] if each.batches else each for each in producers.by_id.values())
    return CompactionRules(
        end_offset=end,
        now_ms=now_ms,
        horizon_ms=now_ms + config.delete_retention_ms,
        removable_below=min(end, pacing.removable_below),
        drop_keyless=config.needs_keys,
        keep_headers=frozenset((stable_offset - 1, *(last.last_offset for last in last_batches))),
    )


class Compactable(Protocol):
    """A log, or the simulated one on which a round is rehearsed."""

    def view(self) -> LogView: ...
    def roll(self) -> None: ...
    def sync(self) -> None: ...
    def producer_snapshot(self) -> ProducerStates: ...
    def mark_cleaned(self, offset: int) -> None: ...


class Output(Protocol):
    def append(self, data: Buffer) -> None: ...
    def commit(self, spent_markers: Collection[int]) -> None: ...


@dataclass
class Compaction:
    log: Compactable
    rewrite: Callable[[Sequence[Segment]], AbstractContextManager[Output]]
    config: TopicConfig
    pacing: CompactionState
    max_keys: int
    now_ms: int
    pause: Callable[[int], None]
    """Called with the bytes read after each chunk, and before each swap. It raises to stop the round."""
    result: RoundResult
    read_ahead: Callable[[Iterator[Chunk]], Iterator[Chunk]] = iter

    def run(self, verdict: Round) -> None:
        if verdict.end > self.log.view().active.base_offset:
            self.log.roll()
        # An older value may go only once the newer one can no longer be lost.
        self.log.sync()
        view = self.log.view()
        self.result.end = verdict.end
        if ranking := ranking_of(self.config):
            self._run_ranked(view, verdict, ranking)
        elif verdict.start < verdict.end:
            self._compact(view, self._map_keys(view, verdict), self.pacing)
        else:
            self._sweep(view, self.now_ms)

    def _run_ranked(self, view: LogView, verdict: Round, ranking: Ranking) -> None:
        """A tombstone may supersede later records, so it goes only after them, in a step of its own."""
        # From the last record of the round before, which may have stayed only because it was the log's last.
        first, is_sweep = max(verdict.start - 1, view.start_offset), verdict.start == verdict.end
        spared = verdict.end - 1 if is_sweep else view.stable_offset - 1
        key_map = RankedKeyMap(first, self.max_keys, ranking, spared)
        is_aborted = TransactionFilter(view.aborted, verdict.end, sees_whole_log=False).is_aborted
        if all(key_map.add(data, is_aborted) for data in self._read(view, first, verdict.end)):
            key_map.table.end_offset = verdict.end
        earlier = self._read(view, view.start_offset, min(view.place_of(first).next_offset, verdict.end))
        key_map.compare_with(earlier if first > view.start_offset else (), view.start_offset, is_aborted)
        self.result.keys, self.result.map_bytes = key_map.keys, key_map.memory_bytes
        if not is_sweep:
            self._compact(view, key_map, replace(self.pacing, removable_below=0))
        if self.result.end == verdict.end and not key_map.table.spared_is_stale:
            # A horizon that this very round has set is left to a later one.
            self._sweep(self.log.view(), self.now_ms if is_sweep else self.now_ms - 1)

    def _compact(self, view: LogView, key_map: KeyMap, pacing: CompactionState) -> None:
        end = self.result.end = min(key_map.end_offset, self.result.end)
        rules = self._rules(view, pacing)
        transactions = TransactionFilter(view.aborted, end, sees_whole_log=True)
        # Oldest first: whenever this stops, no tombstone has outlived a value that it deletes.
        for group in plan_groups(view, self.config, end):
            self._rewrite(view, group, key_map, rules, transactions)
        self.log.mark_cleaned(end)

    def _sweep(self, view: LogView, due_ms: int) -> None:
        rules = replace(self._rules(view, self.pacing), now_ms=due_ms)
        transactions = TransactionFilter(view.aborted, self.result.end, sees_whole_log=False)
        for group in plan_sweep(view, self.config, self.pacing, due_ms):
            self._rewrite(view, group, None, rules, transactions)

    def _rules(self, view: LogView, pacing: CompactionState) -> CompactionRules:
        pacing = replace(pacing, removable_below=tombstones_go_below(view, self.config, pacing))
        producers = self.log.producer_snapshot()
        return compaction_rules(
            self.config, producers, pacing, view.stable_offset, self.result.end, self.now_ms
        )

    def _map_keys(self, view: LogView, verdict: Round) -> KeyMap:
        key_map = KeyMap(verdict.start, self.max_keys)
        is_aborted = TransactionFilter(view.aborted, verdict.end, sees_whole_log=False).is_aborted
        whole = range(view.segments[0].base_offset, verdict.end)
        if all(key_map.add(data, is_aborted) for data in self._read(view, verdict.start, verdict.end)):
            key_map.table.end_offset = verdict.end  # The range may end in a gap.
        elif self.config.finishes_rounds and (keys := keys_per_slice(whole, self.max_keys)):
            # Reading the log several times costs far less than rewriting it each time the map fills.
            key_map = SlicedKeyMap(whole, keys)
            key_map.fill(partial(self._read, view), view.place_of(verdict.start).offset, is_aborted)
        self.result.keys, self.result.map_bytes = key_map.keys, key_map.memory_bytes
        return key_map

    def _read(self, view: LogView, start: int, end: int) -> Iterator[memoryview]:
        for chunk in self.read_ahead(view.batches(start, end, _CHUNK_BYTES)):
            yield chunk.data
            self.pause(len(chunk.data))

    def _rewrite(
        self,
        view: LogView,
        group: Sequence[Segment],
        key_map: KeyMap | None,
        rules: CompactionRules,
        transactions: TransactionFilter,
    ) -> None:
        records = size = 0
        changed = len(group) > 1
        transactions.spent_markers.clear()
        with self.rewrite(group) as output:
            for data in self._read(view, group[0].base_offset, group[-1].summary.next_offset):
                compacted = compact_batches(data, key_map, rules, transactions.decide)
                output.append(compacted.data)
                records += compacted.records_removed
                size += len(compacted.data)
                changed = changed or compacted.data != bytes(data)
            if changed:
                self.pause(0)
                # What lies before the start of the log was counted when the start passed it.
                hidden = (
                    group[0].files.hole.next_offset,
                    min(self.log.view().start_offset, group[-1].summary.next_offset),
                )
                records -= view.count_records(*hidden)
                output.commit(transactions.spent_markers)
                self.result.records_removed += records + self.log.view().count_records(*hidden)
                self.result.bytes_removed += sum(segment.size for segment in group) - size
