"""When a round of compaction starts, what it covers, and which segments it merges."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from cordwood.cleaner.planner.ages import batch_date, expires_ms, first_dated
from cordwood.cleaner.planner.holds import held_from
from cordwood.cleaner.planner.verdicts import (
    AwaitingUndoWindow,
    BackingOff,
    BelowRatio,
    Dirty,
    Expired,
    HorizonPassed,
    InActiveSegment,
    NothingToClean,
    NotInPolicy,
    Overdue,
    OverSize,
    Paused,
    Requested,
    Round,
    TooYoung,
    Uncommitted,
    Wait,
    WaitReason,
    soonest,
)
from cordwood.config import NEVER, ConfigSource, TopicConfig
from cordwood.storage import BatchPosition, LogView, Segment
from cordwood.storage.index import OFFSET_ENTRY
from cordwood.storage.rolling import MAX_RELATIVE_OFFSET, retention_span_ms, segment_bytes_limit

SMALL_LOG_BYTES = 16 << 20
"""In exact mode a log up to this size is cheap enough to compact whatever its dirty ratio."""


@dataclass(frozen=True, slots=True)
class CompactionState:
    """What the planner needs to know besides the log and its settings."""

    backoff_ms: int
    last_round_ms: int
    swept_ms: int = -1
    """Tombstones whose horizon is at or before this were tried, and a replica or a group holds them back."""
    removable_below: int = NEVER
    """Every replica has compacted up to here, so tombstones before it have done their work."""
    forced: bool = False
    undoable_until_ms: int = 0

    def after(self, verdict: Round, began_ms: int) -> "CompactionState":
        is_sweep = verdict.start == verdict.end
        return replace(self, last_round_ms=began_ms, swept_ms=began_ms if is_sweep else -1)


def plan_compaction(log: LogView, config: TopicConfig, pacing: CompactionState, now_ms: int) -> Round | Wait:
    if not config.compact:
        return Wait(NotInPolicy())
    if config.removal_paused:
        return Wait(Paused())
    # A check at the very end of the window comes just before the metadata says so.
    if now_ms < (free_ms := pacing.undoable_until_ms + config.acts_at_checks):
        return Wait(AwaitingUndoWindow(pacing.undoable_until_ms), free_ms)
    plan = _by_segment if config.by_segment else _by_batch
    verdict = plan(log, config, pacing, now_ms)
    if isinstance(verdict, Round) or (config.by_segment and not pacing.forced):
        return verdict
    horizon_ms = soonest(*(each.summary.earliest_horizon for each in _with_tombstones(log, config, pacing)))
    if horizon_ms is None:
        return verdict
    due_ms = horizon_ms if pacing.forced else max(horizon_ms, pacing.last_round_ms + pacing.backoff_ms)
    if now_ms >= due_ms:
        end = first_dirty(log)
        if config.compaction_strategy != "offset":  # The tombstone may have stale records to supersede first.
            whole = plan(log, config, replace(pacing, forced=True), now_ms)
            end = whole.end if isinstance(whole, Round) else end
        return Round(first_dirty(log), end, HorizonPassed(horizon_ms))
    return replace(verdict, due_ms=soonest(verdict.due_ms, due_ms))


def first_dirty(log: LogView) -> int:
    return log.cleaned_to if log.start_offset <= log.cleaned_to <= log.end_offset else log.start_offset


def plan_groups(log: LogView, config: TopicConfig, end: int) -> Iterator[list[Segment]]:
    """The closed segments that start before `end`, in groups that each become one segment."""
    max_bytes, max_span_ms = segment_bytes_limit(config, log.max_segment_bytes), retention_span_ms(config)
    group: list[Segment] = []
    size = entries = 0
    oldest_ms = NEVER
    for slot, segment in enumerate(log.segments[:-1]):
        if segment.base_offset >= end:
            break
        if group and (
            size + segment.size > max_bytes
            or (entries + segment.summary.sparse_entries) * OFFSET_ENTRY.size > config.segment_index_bytes
            or (segment.size and log.upper_bound(slot) - 1 - group[0].base_offset > MAX_RELATIVE_OFFSET)
            or (max_span_ms is not None and segment.newest_ms - oldest_ms > max_span_ms)
        ):
            yield group
            group, size, entries, oldest_ms = [], 0, 0, NEVER
        group.append(segment)
        size += segment.size
        entries += segment.summary.sparse_entries
        if segment.summary.first_timestamp >= 0:
            oldest_ms = min(oldest_ms, segment.summary.first_timestamp)
    if group:
        yield group


def tombstones_go_below(log: LogView, config: TopicConfig, pacing: CompactionState) -> int:
    """Every replica has compacted that far, and every holding group has read that far."""
    return min(pacing.removable_below, held_from(log.hold, config))


def plan_sweep(
    log: LogView, config: TopicConfig, pacing: CompactionState, now_ms: int
) -> Iterator[list[Segment]]:
    """The segments that hold an expired tombstone, each on its own."""
    return (
        [each] for each in _with_tombstones(log, config, pacing) if each.summary.earliest_horizon <= now_ms
    )


def _with_tombstones(log: LogView, config: TopicConfig, pacing: CompactionState) -> Iterator[Segment]:
    below = min(first_dirty(log), tombstones_go_below(log, config, pacing))
    for segment in log.segments[log.slot_of(log.start_offset) : -1]:
        if segment.base_offset < below and segment.summary.earliest_horizon > pacing.swept_ms:
            yield segment


def _by_segment(log: LogView, config: TopicConfig, pacing: CompactionState, now_ms: int) -> Round | Wait:
    """Kafka's rules: whole closed segments only."""
    start = first_dirty(log)
    first = log.slot_of(start)
    closed = log.segments[first:-1]
    last = log.slot_of(max(start, log.stable_offset))
    blocked: WaitReason = InActiveSegment(log.active.base_offset) if log.active.size else NothingToClean()
    if last < len(log.segments) - 1:
        blocked = Uncommitted(log.stable_offset)
    ripens_ms = None
    if lag_ms := config.min_compaction_lag_ms:
        young = next((at for at, each in enumerate(closed, first) if each.newest_ms > now_ms - lag_ms), last)
        if young < last:
            last, blocked = young, TooYoung(log.segments[young].newest_ms, lag_ms)
            ripens_ms = log.segments[young].newest_ms + lag_ms
    dirty_bytes = sum(segment.size for segment in log.segments[first:last])
    if dirty_bytes == 0:
        return Wait(blocked, ripens_ms, due_size=0)

    end = log.segments[last].base_offset
    ratio = dirty_bytes / (dirty_bytes + sum(each.size for each in log.segments if each.base_offset < start))
    oldest_ms = soonest(
        *(each.summary.first_timestamp for each in closed if each.summary.first_timestamp > 0)
    )
    overdue_ms = None if oldest_ms is None else _overdue_ms(oldest_ms, config)
    if pacing.forced:
        return Round(start, end, Requested())
    if ratio > config.min_cleanable_dirty_ratio:
        return Round(start, end, Dirty(ratio))
    if overdue_ms is not None and now_ms >= overdue_ms:
        return Round(start, end, Overdue(config.max_compaction_lag_ms))
    return Wait(
        BelowRatio(ratio, config.min_cleanable_dirty_ratio), soonest(ripens_ms, overdue_ms), due_size=0
    )


def _by_batch(log: LogView, config: TopicConfig, pacing: CompactionState, now_ms: int) -> Round | Wait:
    """Exact mode: a round may end at any batch, also inside the active segment, which is then rolled."""
    start = first_dirty(log)
    oldest = log.place_of(start)
    if oldest.offset == log.end_offset:
        return Wait(NothingToClean(), due_size=0)
    end = log.place_of(log.stable_offset)
    ripens_ms = None
    if lag_ms := config.min_compaction_lag_ms:
        young = log.first_as_new_as(now_ms - lag_ms + 1, start)
        if young.offset == oldest.offset:
            return Wait(TooYoung(young.timestamp_ms, lag_ms), young.timestamp_ms + lag_ms)
        if young.offset < end.offset:
            end, ripens_ms = young, young.timestamp_ms + lag_ms
    if end.offset <= oldest.offset:
        return Wait(Uncommitted(log.stable_offset), due_size=0)
    if pacing.forced:
        return Round(start, end.offset, Requested())

    overdue_ms = _overdue_ms(oldest.timestamp_ms, config)
    if overdue_ms is not None and now_ms >= overdue_ms:
        return Round(start, end.offset, Overdue(config.max_compaction_lag_ms))
    hidden_bytes = log.place_of(log.start_offset).bytes_before
    limit_bytes, due_size = config.retention_bytes, None
    # Under `delete` the cap is about to take live keys, so every crossing is worth a round.
    if limit_bytes is not None and (config.delete or oldest.bytes_before - hidden_bytes <= limit_bytes):
        due_size = hidden_bytes + limit_bytes + 1
        if log.size >= due_size:
            return Round(start, end.offset, OverSize(log.size - hidden_bytes, limit_bytes))

    verdict = _paced(log, config, pacing, now_ms, _DirtyRange(start, oldest, end, hidden_bytes, ripens_ms))
    if isinstance(verdict, Round):
        return verdict
    return Wait(verdict.reason, soonest(verdict.due_ms, overdue_ms), soonest(verdict.due_size, due_size))


@dataclass(frozen=True, slots=True)
class _DirtyRange:
    start: int
    oldest: BatchPosition
    end: BatchPosition
    hidden_bytes: int
    ripens_ms: int | None
    """When the minimum lag lets the range grow."""


def _paced(
    log: LogView, config: TopicConfig, pacing: CompactionState, now_ms: int, dirty: _DirtyRange
) -> Round | Wait:
    """The rounds that are not urgent, and so keep `log.cleaner.backoff.ms` apart."""
    rested_ms = pacing.last_round_ms + pacing.backoff_ms
    aged_ms = None
    if config.retention_ms is not None and not config.delete:
        aged_ms = max(expires_ms(batch_date(log, config, dirty.oldest), config.retention_ms), rested_ms)
        if now_ms >= aged_ms:
            return Round(dirty.start, dirty.end.offset, Expired(config.retention_ms))

    end, grows_ms = dirty.end, dirty.ripens_ms
    # A first write that is dated in the future tells of a clock that went back, and holds nothing up.
    active_ripens_ms = log.active.first_write_ms + pacing.backoff_ms
    if end.offset > log.active.base_offset and log.active.first_write_ms <= now_ms < active_ripens_ms:
        end, grows_ms = log.place_of(log.active.base_offset), active_ripens_ms
        if end.offset <= dirty.oldest.offset:
            # Any write may close the segment.
            return Wait(InActiveSegment(log.active.base_offset), soonest(grows_ms, aged_ms), due_size=0)

    ratio = (end.bytes_before - dirty.oldest.bytes_before) / (end.bytes_before - dirty.hidden_bytes)
    ratio_is_set = config.origin("min.cleanable.dirty.ratio").source is not ConfigSource.DEFAULT_CONFIG
    if ratio <= config.min_cleanable_dirty_ratio and (
        ratio_is_set or log.size - dirty.hidden_bytes > SMALL_LOG_BYTES
    ):
        shrinks_ms = _shrinks_enough_ms(log, config, now_ms, dirty.oldest, end, any_size=ratio_is_set)
        due_ms = soonest(grows_ms, aged_ms, shrinks_ms)
        return Wait(BelowRatio(ratio, config.min_cleanable_dirty_ratio), due_ms, due_size=0)
    if now_ms < rested_ms:
        return Wait(BackingOff(pacing.last_round_ms), rested_ms)
    return Round(dirty.start, end.offset, Dirty(ratio))


def _shrinks_enough_ms(
    log: LogView,
    config: TopicConfig,
    now_ms: int,
    oldest: BatchPosition,
    end: BatchPosition,
    *,
    any_size: bool,
) -> int | None:
    """No later than when so much of the clean part has expired that the dirty ratio stops holding a round.

    Without this deadline, a jump of the clock would start that round later than real time does.
    """
    if not config.delete or config.retention_ms is None or config.min_cleanable_dirty_ratio == 1:
        return None
    must_go = end.bytes_before - int(
        (end.bytes_before - oldest.bytes_before) / config.min_cleanable_dirty_ratio
    )
    if not any_size:
        must_go = min(must_go, log.size - SMALL_LOG_BYTES)
    last = log.place_of(max(log.place_after_bytes(must_go).offset - 1, log.start_offset))
    due_ms = expires_ms(batch_date(log, config, last), config.retention_ms)
    if due_ms <= now_ms:  # It is held by the first batch that has not expired.
        young = first_dated(log, config, now_ms - config.retention_ms, log.start_offset)
        due_ms = expires_ms(batch_date(log, config, young), config.retention_ms)
    return due_ms if due_ms > now_ms else None


def _overdue_ms(timestamp_ms: int, config: TopicConfig) -> int | None:
    return (
        None
        if config.max_compaction_lag_ms == NEVER
        else expires_ms(timestamp_ms, config.max_compaction_lag_ms)
    )
