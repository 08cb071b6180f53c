"""Which prefix of a log its time and size limits remove."""

from bisect import bisect_left

from cordwood.cleaner.planner.verdicts import (
    Expired,
    NothingToClean,
    NotInPolicy,
    OverSize,
    RemovalReason,
    Remove,
    Retention,
    Uncommitted,
    Wait,
    WithinLimits,
)
from cordwood.config import TopicConfig
from cordwood.storage import LogView
from cordwood.storage.rolling import segment_bytes_limit


def plan_retention(log: LogView, config: TopicConfig, now_ms: int, sized_to: int | None = None) -> Retention:
    """`sized_to` keeps what follows that offset out of the size cap, until compaction has had its turn."""
    if not config.delete:
        return Retention((), hidden_before(log, config), Wait(NotInPolicy()))
    if config.by_segment:
        return _by_segment(log, config, now_ms)
    return _by_batch(log, config, now_ms, log.high_watermark if sized_to is None else sized_to)


def hidden_before(log: LogView, config: TopicConfig) -> int:
    """`Retention.unlink_before` for a start that has already moved. Kafka spares the active segment here."""
    return min(log.start_offset, log.active.base_offset) if config.by_segment else log.start_offset


def expires_ms(timestamp_ms: int, limit_ms: int) -> int:
    """The first moment at which something of that date is past the limit."""
    return timestamp_ms + limit_ms + 1


def deciding_timestamp(log: LogView, config: TopicConfig, offset: int) -> int:
    """The date by which `offset` expires: only a prefix goes, so the newest up to its batch or segment."""
    segments = log.segments[log.slot_of(log.start_offset) : log.slot_of(offset) + 1]
    if config.by_segment:
        return max(segment.newest_ms for segment in segments)
    last = log.place_of(offset)
    end = last.next_offset
    if last.offset > offset and (first := log.place_of(log.start_offset)).offset < last.offset:
        last, end = first, last.offset  # The start passes a gap along with the batch before it.

    def none_newer(timestamp_ms: int) -> bool:
        return log.first_as_new_as(timestamp_ms + 1, log.start_offset).offset >= end

    if none_newer(last.timestamp_ms):
        return last.timestamp_ms
    highest_ms = max(max(each.newest_ms, each.last_write_ms) for each in segments)
    candidates = range(last.timestamp_ms + 1, highest_ms)
    return candidates.start + bisect_left(candidates, True, key=none_newer)


def disk_bound(config: TopicConfig) -> int | None:
    """The most that one replica holds once the cleaner has acted. None without `retention.bytes`."""
    if not config.delete or config.retention_bytes is None:
        return None
    return config.retention_bytes + segment_bytes_limit(config)


def _by_batch(log: LogView, config: TopicConfig, now_ms: int, sized_to: int) -> Retention:
    removals: list[Remove] = []
    start = log.start_offset
    unsettled = False

    def remove_before(offset: int, reason: RemovalReason) -> None:
        nonlocal start, unsettled
        unsettled |= offset > log.stable_offset
        if (end := min(offset, log.stable_offset)) > start:
            removals.append(Remove(start, end, reason))
            start = end

    def remove_expired() -> None:
        if limit_ms is not None:
            young = log.first_as_new_as(now_ms - limit_ms, start)
            # A gap that compaction left at the start is nothing to remove.
            if young.offset > start and young.offset > log.place_of(start).offset:
                remove_before(young.offset, Expired(limit_ms))

    limit_ms, limit_bytes = config.retention_ms, config.retention_bytes
    remove_expired()
    if limit_bytes is not None and log.size > limit_bytes and sized_to > start:
        total = log.place_of(sized_to).bytes_before
        size = total - log.place_of(start).bytes_before
        if size > limit_bytes:
            newest = log.place_of(sized_to - 1).offset
            remove_before(
                min(log.place_after_bytes(total - limit_bytes).offset, newest), OverSize(size, limit_bytes)
            )
            remove_expired()  # What just went may have held older batches back.

    oldest = log.place_of(start)
    if unsettled:
        hold = Wait(Uncommitted(log.stable_offset), due_size=0)
    elif oldest.offset == log.end_offset:
        hold = Wait(NothingToClean(), due_size=0)
    else:
        due_ms = None if limit_ms is None else expires_ms(oldest.timestamp_ms, limit_ms)
        # The segments about to be unlinked count in `bytes_before`, but will not in the size of the log.
        unlinked = sum(segment.size for segment in log.segments[: log.slot_of(start)])
        due_size = None if limit_bytes is None else oldest.bytes_before - unlinked + limit_bytes + 1
        hold = Wait(WithinLimits(oldest.timestamp_ms), due_ms, due_size)
    return Retention(tuple(removals), start, hold)


def _by_segment(log: LogView, config: TopicConfig, now_ms: int) -> Retention:
    """Kafka's three passes: the start of the log, size, then time. Each stops at a segment that it keeps."""
    segments = log.segments if log.active.size else log.segments[:-1]
    settled = sum(log.upper_bound(slot) <= log.stable_offset for slot in range(len(segments)))
    kept = log.slot_of(log.start_offset)
    removals: list[Remove] = []
    unlink_before = hidden_before(log, config)

    def remove_before(slot: int, reason: RemovalReason) -> None:
        nonlocal kept, unlink_before
        if slot > kept:
            start, unlink_before = max(unlink_before, log.start_offset), log.upper_bound(slot - 1)
            kept = slot
            if unlink_before > start:
                removals.append(Remove(start, unlink_before, reason))

    limit_ms, limit_bytes = config.retention_ms, config.retention_bytes
    if limit_bytes is not None:
        size = sum(segment.size for segment in segments[kept:])
        slot, excess = kept, size - limit_bytes
        while slot < settled and segments[slot].size <= excess:
            slot, excess = slot + 1, excess - segments[slot].size
        remove_before(slot, OverSize(size, limit_bytes))
    if limit_ms is not None:
        slot = kept
        while slot < settled and now_ms >= expires_ms(segments[slot].newest_ms, limit_ms):
            slot += 1
        remove_before(slot, Expired(limit_ms))

    if kept >= len(segments):
        hold = Wait(NothingToClean(), due_size=0)
    elif kept >= settled:
        hold = Wait(Uncommitted(log.stable_offset), due_size=0)
    else:
        newest_ms = segments[kept].newest_ms
        hold = Wait(
            WithinLimits(newest_ms),
            None if limit_ms is None else expires_ms(newest_ms, limit_ms),
            limit_bytes,
        )
    return Retention(tuple(removals), unlink_before, hold)
