"""Which prefix of a log its time and size limits remove."""

from bisect import bisect_left, bisect_right

from cordwood.cleaner.planner.ages import batch_date, expires_ms, first_dated, segment_date
from cordwood.cleaner.planner.holds import consumed_before, consumed_ms, held_from
from cordwood.cleaner.planner.verdicts import (
    Consumed,
    Expired,
    Held,
    NothingToClean,
    NotInPolicy,
    OverSize,
    Paused,
    RemovalReason,
    Remove,
    Retention,
    Uncommitted,
    Wait,
    WithinLimits,
    soonest,
)
from cordwood.config import TopicConfig
from cordwood.storage import LogView
from cordwood.storage.rolling import segment_bytes_limit


def plan_retention(log: LogView, config: TopicConfig, now_ms: int, sized_to: int | None = None) -> Retention:
    """`sized_to` keeps what follows that offset out of the size cap, until compaction has had its turn."""
    if not config.delete or config.removal_paused:
        return Retention((), hidden_before(log, config), Wait(Paused() if config.delete else NotInPolicy()))
    if config.by_segment:
        return _by_segment(log, config, now_ms)
    return _by_batch(log, config, now_ms, log.high_watermark if sized_to is None else sized_to)


def hidden_before(log: LogView, config: TopicConfig) -> int:
    """`Retention.unlink_before` for a start that has already moved. Kafka spares the active segment here."""
    return min(log.start_offset, log.active.base_offset) if config.by_segment else log.start_offset


def deciding_timestamp(log: LogView, config: TopicConfig, offset: int) -> int:
    """The date by which `offset` expires: only a prefix goes, so the newest up to its batch or segment."""
    slots = range(log.slot_of(log.start_offset), log.slot_of(offset) + 1)
    if config.by_segment:
        return max(segment_date(log, config, slot) for slot in slots)
    last = log.place_of(offset)
    end = last.next_offset
    if last.offset > offset and (first := log.place_of(log.start_offset)).offset < last.offset:
        last, end = first, last.offset  # The start passes a gap along with the batch before it.
    if config.by_arrival:
        return batch_date(log, config, last)

    def none_newer(timestamp_ms: int) -> bool:
        return log.first_as_new_as(timestamp_ms + 1, log.start_offset).offset >= end

    if none_newer(last.timestamp_ms):
        return last.timestamp_ms
    highest_ms = max(max(log.segments[at].newest_ms, log.segments[at].last_write_ms) for at in slots)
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
    held, held_against_size = held_from(log.hold, config), held_from(log.hold, config, against_size=True)
    unsettled = False

    def remove_before(offset: int, reason: RemovalReason) -> None:
        nonlocal start, unsettled
        unsettled |= offset > log.stable_offset
        if (end := min(offset, log.stable_offset)) > start:
            removals.append(Remove(start, end, reason))
            start = end

    def remove_expired() -> None:
        if limit_ms is not None and start < held:
            end = min(first_dated(log, config, now_ms - limit_ms, start).offset, held)
            # A gap that compaction left at the start is nothing to remove.
            if end > start and end > log.place_of(start).offset:
                remove_before(end, Expired(limit_ms))

    limit_ms, limit_bytes = config.retention_ms, config.retention_bytes
    if config.retention_consumed_ms is not None:
        consumed = min(consumed_before(log.hold, config, now_ms), held)
        remove_before(consumed, Consumed(config.retention_consumed_ms))
    remove_expired()
    if limit_bytes is not None and log.size > limit_bytes and min(sized_to, held_against_size) > start:
        total = log.place_of(sized_to).bytes_before
        size = total - log.place_of(start).bytes_before
        if size > limit_bytes:
            newest = log.place_of(sized_to - 1).offset
            fits_from = log.place_after_bytes(total - limit_bytes).offset
            remove_before(min(fits_from, newest, held_against_size), OverSize(size, limit_bytes))
            remove_expired()  # What just went may have held older batches back.

    oldest, due_size = log.place_of(start), None
    if limit_bytes is not None and start < held_against_size:
        # The segments about to be unlinked count in `bytes_before`, but will not in the size of the log.
        unlinked = sum(each.size for each in log.segments[: log.slot_of(min(start, log.undoable_from))])
        due_size = oldest.bytes_before - unlinked + limit_bytes + 1
    if unsettled:
        wait = Wait(Uncommitted(log.stable_offset), due_size=0)
    elif oldest.offset == log.end_offset:
        wait = Wait(NothingToClean(), due_size=0)
    elif max(start, oldest.offset) >= held:
        wait = Wait(Held(), due_size=due_size)
    else:
        dated_ms = batch_date(log, config, oldest)
        due_ms = None if limit_ms is None else expires_ms(dated_ms, limit_ms)
        wait = Wait(WithinLimits(dated_ms), soonest(due_ms, consumed_ms(log.hold, config, start)), due_size)
    return Retention(tuple(removals), start, wait)


def _by_segment(log: LogView, config: TopicConfig, now_ms: int) -> Retention:
    """Kafka's three passes: the start of the log, size, then time. Each stops at a segment that it keeps."""
    segments = log.segments if log.active.size else log.segments[:-1]

    def slots_below(offset: int) -> int:
        return bisect_right(range(len(segments)), min(offset, log.stable_offset), key=log.upper_bound)

    settled, unheld = slots_below(log.stable_offset), slots_below(held_from(log.hold, config))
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
    if config.retention_consumed_ms is not None:
        consumed = min(slots_below(consumed_before(log.hold, config, now_ms)), unheld)
        remove_before(consumed, Consumed(config.retention_consumed_ms))
    if limit_bytes is not None:
        size = sum(segment.size for segment in segments[kept:])
        slot, excess = kept, size - limit_bytes
        may_go = slots_below(held_from(log.hold, config, against_size=True))
        while slot < may_go and segments[slot].size <= excess:
            slot, excess = slot + 1, excess - segments[slot].size
        remove_before(slot, OverSize(size, limit_bytes))
    if limit_ms is not None:
        slot = kept
        while slot < unheld and now_ms >= expires_ms(segment_date(log, config, slot), limit_ms):
            slot += 1
        remove_before(slot, Expired(limit_ms))

    if kept >= len(segments):
        wait = Wait(NothingToClean(), due_size=0)
    elif kept >= settled:
        wait = Wait(Uncommitted(log.stable_offset), due_size=0)
    elif kept >= unheld:
        wait = Wait(Held(), due_size=limit_bytes)
    else:
        dated_ms = segment_date(log, config, kept)
        due_ms = None if limit_ms is None else expires_ms(dated_ms, limit_ms)
        read_ms = consumed_ms(log.hold, config, log.upper_bound(kept) - 1)
        wait = Wait(WithinLimits(dated_ms), soonest(due_ms, read_ms), limit_bytes)
    return Retention(tuple(removals), unlink_before, wait)
