"""What dates a record for retention: its batch's timestamp, or its arrival."""

from bisect import bisect_left, bisect_right
from operator import itemgetter

from cordwood.config import TopicConfig
from cordwood.storage import BatchPosition, LogView, Timeline

MAX_ARRIVALS = 200
"""So that under steady writes each stands for at most a hundredth of the log's time."""


def expires_ms(timestamp_ms: int, limit_ms: int) -> int:
    """The first moment at which something of that date is past the limit."""
    return timestamp_ms + limit_ms + 1


def time_at(timeline: Timeline, offset: int) -> int | None:
    at = bisect_right(timeline, offset, key=itemgetter(0))
    return timeline[at][1] if at < len(timeline) else None


def offset_before(timeline: Timeline, time_ms: int) -> int:
    """How far the timeline had got before that time."""
    at = bisect_left(timeline, time_ms, key=itemgetter(1))
    return timeline[at - 1][0] if at else 0


def thinned(timeline: Timeline, start: int, most: int) -> Timeline:
    """Without what precedes `start`. A pair that is left out passes its offsets on to the next, later one."""
    pairs = [each for each in timeline if each[0] > start]
    while len(pairs) > most:
        del pairs[min(range(1, len(pairs) - 1), key=lambda at: pairs[at + 1][1] - pairs[at - 1][1])]
    return tuple(pairs)


def arrivals_to_store(log: LogView) -> Timeline:
    """Only what is committed, since other offsets may be given out again."""
    end, timeline = log.high_watermark, log.arrived_by
    at = bisect_left(timeline, end, key=itemgetter(0))
    last = [(end, at_ms) for _, at_ms in timeline[at : at + 1]]
    return thinned((*timeline[:at], *last), log.kept_from, MAX_ARRIVALS)


def batch_date(log: LogView, config: TopicConfig, batch: BatchPosition) -> int:
    arrived_ms = time_at(log.arrived_by, batch.next_offset - 1) if config.by_arrival else None
    return batch.timestamp_ms if arrived_ms is None or batch.offset == log.end_offset else arrived_ms


def segment_date(log: LogView, config: TopicConfig, slot: int) -> int:
    segment = log.segments[slot]
    arrived_ms = time_at(log.arrived_by, segment.summary.next_offset - 1) if config.by_arrival else None
    return segment.newest_ms if arrived_ms is None else arrived_ms


def first_dated(log: LogView, config: TopicConfig, time_ms: int, start: int) -> BatchPosition:
    """The first batch from offset `start` on that is dated then or later."""
    if config.by_arrival:
        return log.place_of(max(start, offset_before(log.arrived_by, time_ms)))
    return log.first_as_new_as(time_ms, start)
