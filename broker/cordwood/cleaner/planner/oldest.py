"""Which records go under a size limit that several partitions share: the oldest, wherever they are."""

import heapq
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from cordwood.cleaner.planner.ages import batch_date, segment_date
from cordwood.config import TopicConfig
from cordwood.storage import LogView, Segment

_MIN_STRETCHES = 16
_FINE_BYTES = 16 << 10
_BRIEF_MS = 1000


class Stretch(NamedTuple):
    """Adjacent batches of one log. Stretches sort in the order in which they go."""

    timestamp_ms: int
    """The newest seen so far in the log, since it loses only its oldest end."""
    log: int
    end_offset: int
    size_bytes: int


class Candidate(NamedTuple):
    view: LogView
    config: TopicConfig
    start: int
    """The offset from which it counts."""
    held_from: int


class Oldest(NamedTuple):
    """What some logs hold, and the oldest of it."""

    size_bytes: int
    stretches: list[Stretch]
    is_coarse: bool
    """Some stretch, here or still to come, has several batches."""


def readable_bytes(log: LogView, start: int, end: int | None = None) -> int:
    last = log.place_of(log.high_watermark if end is None else end)
    return max(0, last.bytes_before - log.place_of(start).bytes_before)


def stride_for(excess_bytes: int, logs: int) -> int:
    """So short that one stretch of each log makes at most a quarter of the excess."""
    return 1 if excess_bytes < _FINE_BYTES else excess_bytes // max(_MIN_STRETCHES, 4 * logs) + 1


def find_oldest(
    logs: Mapping[int, Candidate], wanted_bytes: int, stride: int, *, by_segment: bool = False
) -> Oldest:
    """Gives `wanted_bytes` if that much may go.

    With `by_segment`, a small segment that was filled within a second is one stretch: it is cheapest to free.
    """
    is_coarse = False

    def stretches_of(number: int, candidate: Candidate) -> Iterator[Stretch]:
        nonlocal is_coarse
        log, config, start, held_from = candidate
        limit = min(log.stable_offset, max(start, held_from))
        at, end, newest_ms = log.place_of(start), log.place_of(limit), -1
        while at.offset < end.offset:
            segment = log.segments[slot := log.slot_of(at.offset)]
            is_whole = by_segment and segment is not log.active and _is_small_and_brief(segment, log)
            after = (
                log.place_of(segment.summary.next_offset)
                if is_whole
                else log.place_after_bytes(at.bytes_before + stride)
            )
            after, newest_ms = min(after, end), max(newest_ms, batch_date(log, config, at))
            if is_whole:
                newest_ms, is_coarse = max(newest_ms, segment_date(log, config, slot)), True
            elif at.next_offset < after.offset and log.place_of(at.next_offset).offset < after.offset:
                last = log.place_of(after.offset - 1)
                newest_ms, is_coarse = max(newest_ms, batch_date(log, config, last)), True
            end_offset = min(after.offset, limit)
            yield Stretch(newest_ms, number, end_offset, after.bytes_before - at.bytes_before)
            at = after

    merged = heapq.merge(*(stretches_of(number, each) for number, each in logs.items()))
    stretches = _first(merged, wanted_bytes)
    return Oldest(sum(readable_bytes(each.view, each.start) for each in logs.values()), stretches, is_coarse)


def choose_oldest(found: Iterable[Oldest], excess_bytes: int) -> tuple[list[Stretch], bool]:
    """What surely goes, and whether that is all. If not, ask again about the rest, with a shorter stride."""
    found = list(found)
    chosen = _first(heapq.merge(*(each.stretches for each in found)), excess_bytes)
    size = sum(each.size_bytes for each in chosen)
    if not any(each.is_coarse for each in found):
        # As under `retention.bytes`, the newest batch stays.
        return chosen[:-1] if size >= sum(each.size_bytes for each in found) else chosen, True
    while size > excess_bytes * 3 // 4:
        size -= chosen.pop().size_bytes
    return chosen, False


def _is_small_and_brief(segment: Segment, log: LogView) -> bool:
    span_ms = segment.summary.max_timestamp - segment.summary.first_timestamp
    return segment.size <= log.max_segment_bytes and span_ms <= _BRIEF_MS


def _first(stretches: Iterator[Stretch], size_bytes: int) -> list[Stretch]:
    taken = []
    while size_bytes > 0 and (stretch := next(stretches, None)):
        taken.append(stretch)
        size_bytes -= stretch.size_bytes
    return taken
