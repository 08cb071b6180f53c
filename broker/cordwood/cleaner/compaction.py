"""Carries out one round of compaction: map each key to its newest offset, then rewrite and swap."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from cordwood.cleaner.planner import CompactionState, plan_groups, plan_sweep
from cordwood.cleaner.planner.verdicts import Round
from cordwood.cleaner.transactions import TransactionFilter
from cordwood.config import BrokerConfig, TopicConfig
from cordwood.records import (
    COMPILED,
    Buffer,
    CompactionRules,
    KeyMap,
    SlicedKeyMap,
    compact_batches,
    keys_per_slice,
)
from cordwood.storage import LogView, ProducerStates, Segment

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

    def run(self, verdict: Round) -> None:
        if verdict.end > self.log.view().active.base_offset:
            self.log.roll()
        # An older value may go only once the newer one can no longer be lost.
        self.log.sync()
        view = self.log.view()
        key_map = self._map_keys(view, verdict) if verdict.start < verdict.end else None
        end = self.result.end = min(key_map.end_offset, verdict.end) if key_map else verdict.end
        rules = compaction_rules(
            self.config, self.log.producer_snapshot(), self.pacing, view.stable_offset, end, self.now_ms
        )
        transactions = TransactionFilter(view.aborted, end, sees_whole_log=key_map is not None)
        # Oldest first: whenever this stops, no tombstone has outlived a value that it deletes.
        groups = (
            plan_groups(view, self.config, end) if key_map else plan_sweep(view, self.pacing, self.now_ms)
        )
        for group in groups:
            self._rewrite(view, group, key_map, rules, transactions)
        if key_map:
            self.log.mark_cleaned(end)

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
        for chunk in view.batches(start, end, _CHUNK_BYTES):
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
