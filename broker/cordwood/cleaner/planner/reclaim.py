"""When and how removed records leave a segment that also holds live ones."""

from typing import NamedTuple

from cordwood.cleaner.planner.ages import batch_date, expires_ms
from cordwood.config import TopicConfig
from cordwood.config.table import MIN_RECLAIM_LAG_MS
from cordwood.storage import LogView
from cordwood.storage.rolling import SEGMENTS_PER_LIMIT
from cordwood.storage.segment import Hole

_REST_MS = 2_000
_MAX_HEAD_START_MS = 60_000
_CHEAP_COPY_BYTES = 64 << 20


class ReclaimState(NamedTuple):
    done_below: int = 0
    """No file holds a record before this offset."""
    requested_below: int = 0
    """A request or a change of settings removed the records before this offset."""
    due_ms: int | None = None
    due_below: int = 0
    """Where the log started when `due_ms` was set."""
    last_ms: int = 0

    @property
    def is_requested(self) -> bool:
        return self.done_below < self.requested_below


class Trim(NamedTuple):
    hole: Hole
    """What can go in place: the batches that are wholly removed."""
    cuts_batch: bool
    """The next batch has records on both sides of the start, which only a copy can part."""
    prefers_copy: bool


def reclaim_lag_ms(config: TopicConfig) -> int:
    limit_ms = config.limits[0]
    share_ms = config.reclaim_lag_ms if limit_ms is None else limit_ms // SEGMENTS_PER_LIMIT
    return max(min(config.reclaim_lag_ms, share_ms), MIN_RECLAIM_LAG_MS)


def plan_reclaim(log: LogView, config: TopicConfig, state: ReclaimState, now_ms: int) -> ReclaimState:
    """The state with its deadline, for the log as it will be without its wholly removed segments."""
    start, slot = log.kept_from, log.slot_of(log.kept_from)
    head = log.segments[slot]
    first = max(head.base_offset, state.done_below)
    if config.by_segment or not first < start < log.end_offset:
        return state._replace(due_ms=None)
    limit_ms, limit_bytes, _ = config.limits
    due_ms, lag_ms = state.due_ms, reclaim_lag_ms(config)
    if due_ms is None or first >= state.due_below:
        removed_ms = now_ms
        if limit_ms is not None:  # After a jump of the clock, or a long stop, that was long ago.
            removed_ms = min(now_ms, expires_ms(batch_date(log, config, log.place_of(first)), limit_ms))
        due_ms = removed_ms + lag_ms - min(lag_ms // 10, _MAX_HEAD_START_MS)
        state = state._replace(due_below=start)
    due_ms = min(due_ms, now_ms + lag_ms)  # The lag was shortened, or the clock went back.
    if first < state.requested_below:
        due_ms = min(due_ms, now_ms)
    if due_ms <= now_ms and state.last_ms <= now_ms:
        due_ms = max(due_ms, state.last_ms + _REST_MS)
    if limit_bytes is not None and head.size > (allowed := limit_bytes // SEGMENTS_PER_LIMIT):
        before_head = sum(segment.size for segment in log.segments[:slot])
        if log.place_of(start).bytes_before - before_head - head.files.hole.size > allowed:
            due_ms = min(due_ms, now_ms)
    return state if due_ms == state.due_ms else state._replace(due_ms=due_ms)


def plan_trim(log: LogView, start: int, *, requested: bool) -> Trim:
    """For the oldest segment. A copy costs the rest of it, so limits copy only a small rest."""
    head, place = log.segments[0], log.place_of(start)
    size = min(place.bytes_before, head.size)
    hole = Hole(size, min(place.offset, head.summary.next_offset)) if size else head.files.hole
    cuts_batch = place.offset < start and log.count_records(place.offset, start) > 0
    worth_bytes = max(size, _CHEAP_COPY_BYTES) if requested else size // SEGMENTS_PER_LIMIT
    return Trim(hole, cuts_batch, cuts_batch or head.size - size <= worth_bytes)
