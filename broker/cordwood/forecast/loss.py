"""What a change of settings would remove from one partition, beyond what goes without it."""

from array import array
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from cordwood.cleaner.compaction import ranking_of
from cordwood.cleaner.planner import first_dirty, held_from, readable_bytes
from cordwood.cleaner.planner.holds import hold_at
from cordwood.config import NEVER, BrokerConfig, TopicConfig
from cordwood.config.table import MIN_RECLAIM_LAG_MS
from cordwood.forecast.mistakes import notes_on_change
from cordwood.forecast.outlook import loss_times
from cordwood.forecast.rehearsal import Rehearsal
from cordwood.forecast.snapshot import PartitionSnapshot, Reply
from cordwood.records import BatchHeader, decode_batches, iter_headers
from cordwood.storage import LogView

_FULL_ROUNDS = 8


def partition_loss(
    snapshot: PartitionSnapshot,
    config: TopicConfig,
    broker: BrokerConfig,
    starts: Mapping[int, int] | None = None,
) -> Reply:
    """Compare two futures, with and without the change, at the moment when the cleaner has acted on it.

    `starts` is where limits that several partitions share would have each of them start.
    """
    # What compaction removes once a window for undo has ended is lost all the same.
    snapshot = replace(snapshot, pacing=replace(snapshot.pacing, undoable_until_ms=0))
    window_ms = max(config.undo_window_ms, snapshot.config.undo_window_ms)
    changed = replace(
        snapshot,
        view=_held_under(snapshot, config),
        config=config,
        cadence=replace(snapshot.cadence, broker=broker),
        pacing=replace(snapshot.pacing, backoff_ms=broker.log_cleaner_backoff_ms, swept_ms=-1),
    )
    now_ms, view = snapshot.now_ms, snapshot.view
    with Rehearsal.thorough(changed, _FULL_ROUNDS) as new, Rehearsal.thorough(snapshot, _FULL_ROUNDS) as old:
        new.run_until(changed.cadence.next_pass(now_ms, now_ms, config) or now_ms)
        if not config.acts_at_checks:
            new.run_until(now_ms + broker.log_cleaner_backoff_ms)  # A round may wait that long to start.
        new.move_start((starts or {}).get(snapshot.partition, 0))
        old.run_until(new.now_ms)
        if not snapshot.config.acts_at_checks:
            old.act(new.now_ms)
        kept, left = old.view, new.view
        # Another strategy leaves as many records, but other ones.
        extra = _only_in(left, kept) if ranking_of(config) != ranking_of(snapshot.config) else ()
        records, lost = _count(view, view.start_offset), _lost(kept, left, 0, extra)
        first_ms, newest_ms = _dates(kept, left) if lost else (None, None)
        unread = {group: _lost(kept, left, offset, extra) for group, offset in snapshot.positions.items()}
        return {
            "partition": snapshot.partition,
            "affected": lost > 0 or (config != snapshot.config and (config.delete or snapshot.config.delete)),
            "records": records,
            "records_lost": lost,
            "records_left": _count(left, 0),
            "bytes_lost": _bytes_lost(kept, left) if lost else 0,
            "first_ms": first_ms,
            "newest_ms": newest_ms,
            "start_offset": view.start_offset,
            "new_start_offset": left.start_offset,
            "compacted_to": first_dirty(left) if lost > _count(kept, 0, left.start_offset) else None,
            "held_from": held if (held := held_from(changed.view.hold, config)) < NEVER else None,
            "at_ms": new.now_ms,
            "off_disk_at_ms": max(new.now_ms, now_ms + window_ms) + MIN_RECLAIM_LAG_MS
            if lost and not config.by_segment
            else None,
            "undoable_until_ms": now_ms + window_ms if lost and window_ms else None,
            "disk_bytes": view.disk_bytes,
            "next_removal_at_ms": loss_times(changed, [left.start_offset])[left.start_offset],
            "unread_lost": {group: number for group, number in sorted(unread.items()) if number},
            "approximate": new.approximate or old.approximate,
            "notes": notes_on_change(snapshot, changed, left),
        }


def _held_under(snapshot: PartitionSnapshot, config: TopicConfig) -> LogView:
    """Other groups than now are taken to have committed long ago, so that no loss is missed."""
    view, groups = snapshot.view, config.retention_hold_groups
    if not groups or groups == view.hold.groups:
        return view
    offset, slowest = min((snapshot.positions.get(each, 0), each) for each in groups)
    return replace(view, hold=hold_at(view.hold, config, offset, slowest, 0, view.start_offset))


def _count(view: LogView, start: int, end: int | None = None) -> int:
    return view.count_records(max(start, view.start_offset), view.high_watermark if end is None else end)


def _only_in(left: LogView, kept: LogView) -> Sequence[int]:
    def offsets(view: LogView) -> Iterator[int]:
        start = max(kept.start_offset, left.start_offset)
        for chunk in view.batches(start, view.high_watermark):
            yield from (row[0] for row in decode_batches(chunk.data, start)[0])

    found, others, other = array("q"), offsets(kept), -1
    for offset in offsets(left):
        while other < offset:
            other = next(others, NEVER)
        if other > offset:
            found.append(offset)
    return found


def _lost(kept: LogView, left: LogView, start: int, only_left: Sequence[int]) -> int:
    """The records from `start` on that `kept` has and `left` lacks: a prefix, and then what was compacted."""
    shared = max(start, kept.start_offset, left.start_offset)
    in_both = _count(left, shared) - (len(only_left) - bisect_left(only_left, shared))
    return _count(kept, start, left.start_offset) + max(0, _count(kept, shared) - in_both)


def _bytes_lost(kept: LogView, left: LogView) -> int:
    shared = max(kept.start_offset, left.start_offset)
    compacted = readable_bytes(kept, shared) - readable_bytes(left, shared)
    return readable_bytes(kept, kept.start_offset, shared) + max(0, compacted)


def _dates(kept: LogView, left: LogView) -> tuple[int | None, int | None]:
    """The first timestamp of the first batch that loses a record, and the highest of all such batches."""
    first_ms, newest_ms = None, -1
    for header in _thinned(kept, left):
        if first_ms is None and (chunk := kept.read(header.base_offset, kept.end_offset, 1)):
            rows = decode_batches(chunk.data, kept.start_offset)[0]
            first_ms = rows[0][1] if rows else None
        newest_ms = max(newest_ms, header.max_timestamp)
    return (None if first_ms is None or first_ms < 0 else first_ms), (None if newest_ms < 0 else newest_ms)


def _thinned(kept: LogView, left: LogView) -> Iterator[BatchHeader]:
    shared = max(kept.start_offset, left.start_offset)
    end = shared if _count(kept, shared) <= _count(left, shared) else kept.high_watermark
    survivors = _headers(left, shared, end)
    survivor = next(survivors, None)
    for header in _headers(kept, kept.start_offset, end):
        while survivor and survivor.base_offset < header.base_offset:
            survivor = next(survivors, None)
        still = survivor.record_count if survivor and survivor.base_offset == header.base_offset else 0
        if still < header.record_count and not header.is_control:
            yield header


def _headers(view: LogView, start: int, end: int) -> Iterator[BatchHeader]:
    return (header for chunk in view.batches(start, end) for _, header in iter_headers(chunk.data))
