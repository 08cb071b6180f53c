"""Puts the planner's verdicts and the history's entries into words."""

from cordwood.cleaner.entries import Arrival, Cause, EntryKind, HistoryEntry
from cordwood.cleaner.planner import deciding_timestamp, expires_ms, held_from, plan_retention
from cordwood.cleaner.planner.verdicts import (
    BelowRatio,
    Consumed,
    Expired,
    InActiveSegment,
    NotInPolicy,
    Paused,
    Round,
    TooYoung,
    Uncommitted,
    Wait,
)
from cordwood.forecast import formatting as words
from cordwood.forecast.formatting import Finding
from cordwood.forecast.rehearsal import END_OF_TIME_MS, PredictedRemoval
from cordwood.forecast.snapshot import PartitionSnapshot, Reply
from cordwood.storage.rolling import segment_ms_limit

_DAY_MS = 86_400_000
_AS_GOOD_AS_NO_LIMIT_MS = 3650 * _DAY_MS
_DISABLED = Finding(
    "cleaner-disabled", "It never goes, unless the broker is restarted with log.cleaner.enable=true."
)


def holder_of(snapshot: PartitionSnapshot, offset: int, departure: PredictedRemoval | None) -> Reply | None:
    """The other record whose date decides when `offset` expires."""
    view, config = snapshot.view, snapshot.config
    if departure is None or not isinstance(departure.reason, Expired) or config.by_arrival:
        return None
    deciding_ms = deciding_timestamp(view, config, offset)
    due_ms = max(expires_ms(deciding_ms, departure.reason.limit_ms), snapshot.now_ms)
    if snapshot.cadence.next_pass(due_ms, snapshot.now_ms, config) != departure.at_ms:
        return None  # Compaction will have removed it, or merged the segment with a newer one.
    holder = view.record_at_time(deciding_ms, view.end_offset)
    if holder is None or holder.timestamp != deciding_ms or holder.offset == offset:
        return None
    own = view.record_at_time(0, offset + 1) if offset == view.start_offset else None
    return None if own == holder else {"offset": holder.offset, "timestamp_ms": holder.timestamp}


def by_retention(
    snapshot: PartitionSnapshot, offset: int, departure: PredictedRemoval, holder: Reply | None
) -> Finding:
    formatter, config = snapshot.formatter, snapshot.config
    when = formatter.when(departure.at_ms)
    if isinstance(departure.reason, Consumed):
        longer_ms = longer_than(departure.reason.limit_ms, departure.reason.limit_ms)
        message = f"It goes {when}, as every holding group has read it."
        return Finding(
            Cause.CONSUMED.value, message, Cause.CONSUMED.value, formatter.alter(Cause.CONSUMED, longer_ms)
        )
    if not isinstance(departure.reason, Expired):
        command = formatter.lengthen(
            "retention.bytes", 2 * max(snapshot.view.size, config.retention_bytes or 0)
        )
        message = f"It goes {when}, since the partition is over retention.bytes."
        return Finding(Cause.SIZE.value, message, "retention.bytes", command)
    message = f"It goes {when}, by retention.ms{', counted from its arrival' if config.by_arrival else ''}."
    if holder:
        view, by_segment = snapshot.view, config.by_segment
        if by_segment and view.slot_of(holder["offset"]) == view.slot_of(offset):
            tie = "is the newest in its segment, and segments go whole"
        elif not by_segment and view.place_of(holder["offset"]) == view.place_of(offset):
            tie = "is the newest in its batch, and batches go whole"
        else:
            tie = "comes before it, and a log loses only its oldest end"
        message += (
            f" Offset {holder['offset']}, dated {words.date(holder['timestamp_ms'])}, holds it: it {tie}."
        )
    age_ms = snapshot.now_ms - deciding_timestamp(snapshot.view, config, offset)
    longer_ms = longer_than(departure.reason.limit_ms, age_ms)
    command = formatter.lengthen("retention.ms", longer_ms if longer_ms < _AS_GOOD_AS_NO_LIMIT_MS else -1)
    return Finding(Cause.TIME.value, message + _sooner(snapshot), "retention.ms", command)


def _sooner(snapshot: PartitionSnapshot) -> str:
    """The limits that act only as other partitions grow, and so have no date."""
    config, limits = snapshot.config, []
    if config.topic_cap is not None:
        limits.append("the topic goes over cordwood.retention.topic.bytes")
    for each in snapshot.shared_limits:
        if each.setting == Cause.BUDGET:
            limits.append(f"the broker nears cordwood.disk.budget ({words.size(each.limit_bytes)})")
    return f" The oldest records go sooner if {' or '.join(limits)}." if limits else ""


def longer_than(limit_ms: int, age_ms: int) -> int:
    """Twice the limit, or more if a record of that age would then have less than a day left."""
    return max(2 * limit_ms, (age_ms // _DAY_MS + 2) * _DAY_MS)


def held(snapshot: PartitionSnapshot, offset: int, opening: str = "It never goes") -> Finding | None:
    """The pause or the hold that keeps the record, if one does."""
    view, config, hold = snapshot.view, snapshot.config, snapshot.view.hold
    if config.removal_paused:
        return Finding("paused", f"{opening}, unless the pause is ended.", "cordwood.removal.paused")
    # In mode kafka a segment goes only once all of it has been read.
    whole = config.by_segment and config.delete
    if (view.upper_bound(view.slot_of(offset)) - 1 if whole else offset) < held_from(hold, config):
        return None
    setting = "cordwood.retention.hold.groups"
    if not hold.is_known or hold.groups != config.retention_hold_groups:
        message = f"{opening}, unless the holding groups' coordinators answer: their positions are unknown."
        return Finding("hold-unknown", message, setting)
    reader = f"group {words.printable(hold.slowest or '')}"
    where = f"reads on from offset {hold.offset}" if hold.offset else "commits an offset past it"
    gives_way = config.hold_gives_way and (config.limits[1:] != (None, None) or snapshot.shared_limits)
    unless = " or a size limit is reached" if gives_way else ""
    return Finding("held", f"{opening}, unless {reader}, which holds it, {where}{unless}.", setting)


def kept_from_retention(snapshot: PartitionSnapshot, offset: int) -> Finding:
    """Why a record stays for which no limit comes due."""
    formatter, config = snapshot.formatter, snapshot.config
    if not config.delete:
        policy = "[compact,delete]" if config.compact else "delete"
        message = "It never goes by time or size, unless delete is added to cleanup.policy."
        return Finding(
            "no-delete-policy", message, "cleanup.policy", formatter.alter("cleanup.policy", policy)
        )
    if snapshot.cadence.acts_at(snapshot.now_ms, config) is None:
        return _DISABLED
    if finding := held(snapshot, offset):
        return finding
    if isinstance(plan_retention(snapshot.view, config, END_OF_TIME_MS).wait.reason, Uncommitted):
        return _unsettled(snapshot)
    set_limit = formatter.alter("retention.ms", 7 * _DAY_MS)
    if config.retention_bytes is not None:
        how = "by a whole segment " if config.by_segment else ""
        message = f"It never goes, unless more writes take the partition {how}over retention.bytes."
        return Finding("within-size", message + _sooner(snapshot), "retention.bytes", set_limit)
    if config.topic_cap is not None:
        message = "No time limit applies." + _sooner(snapshot).replace(" sooner", "")
        return Finding("within-size", message, Cause.TOPIC_SIZE.value, set_limit)
    return Finding(
        "no-limit", "It never goes, unless a time or size limit is set.", "retention.ms", set_limit
    )


def kept_from_compaction(snapshot: PartitionSnapshot, verdict: Round | Wait, opening: str) -> Finding | None:
    """Why no round is coming. `opening` starts the sentence, as in "It never goes"."""
    formatter, config = snapshot.formatter, snapshot.config
    match verdict:
        case Wait(NotInPolicy()):
            return _DISABLED._replace(message=_DISABLED.message.replace("It never goes", opening))
        case Wait(Paused()):
            return held(snapshot, 0, opening)
        case Wait(Uncommitted()):
            return _unsettled(snapshot, opening)
        case Wait(InActiveSegment()):
            limit_ms = segment_ms_limit(config)
            message = (
                f"{opening}, unless another record arrives and closes the active segment, which is never "
                f"compacted. That takes one dated over {words.duration(limit_ms)} after the segment's first, "
                f"or {words.size(config.segment_bytes)} in all."
            )
            setting = "segment.ms" if limit_ms == config.segment_ms else "max.compaction.lag.ms"
            return Finding("active-segment", message, setting, formatter.clean())
        case Wait(BelowRatio(ratio, limit)):
            message = (
                f"{opening}, unless more is written: {ratio:.0%} is dirty, and it takes over {limit:.0%}."
            )
            command = formatter.clean() or formatter.alter("min.cleanable.dirty.ratio", 0)
            return Finding("dirty-ratio", message, "min.cleanable.dirty.ratio", command)
        case Wait(TooYoung()):
            message = f"{opening}, unless min.compaction.lag.ms is lowered."
            return Finding(
                "min-lag", message, "min.compaction.lag.ms", formatter.alter("min.compaction.lag.ms", 0)
            )
    return None


def _unsettled(snapshot: PartitionSnapshot, opening: str = "It never goes") -> Finding:
    stable = snapshot.view.stable_offset
    open_since = {
        each.transaction_start: producer_id
        for producer_id, each in snapshot.producers.by_id.items()
        if 0 <= each.transaction_start <= stable
    }
    if open_since:
        message = (
            f"{opening}, unless the transaction ends that producer {open_since[min(open_since)]} "
            f"opened at offset {min(open_since)}."
        )
        return Finding("open-transaction", message)
    message = f"{opening}, unless the in-sync replicas come to hold the records from offset {stable} on."
    return Finding("uncommitted", message)


def grounds(entry: HistoryEntry) -> str:
    """Such as "by retention.ms=60000 (1m)"."""
    text = {
        Cause.LIMITS.value: "by the time and size limits",
        Cause.SEVERAL.value: "by the limits and delete-records",
    }.get(entry.reason or "", f"by {entry.reason}")
    if entry.limit is not None:
        text = f"by {words.assignment(entry.reason or '', entry.limit)}"
    if entry.client:
        text += f", at the request of {entry.client}"
    if entry.broke_hold:
        text += ", to which the hold gave way"
    if entry.on_arrival:
        cause = (
            "looks like seconds, not milliseconds" if entry.on_arrival == Arrival.SECONDS else "was too old"
        )
        text += f": expired on arrival, as the timestamp {cause}"
    return text


def unread_by(unread: dict[str, int]) -> str:
    names = ", ".join(f"{words.printable(group)} ({number:,})" for group, number in unread.items())
    return f" Not yet read by: {names}." if unread else ""


def entry_message(entry: HistoryEntry) -> str:
    amount = f"{words.count(entry.records or 0, 'record')} ({words.size(entry.size_bytes or 0)})"
    asker = f", at the request of {entry.client}" if entry.client else ""
    unread = unread_by(dict(entry.unread))
    if entry.kind == EntryKind.CONFIG:
        return words.printable(
            f"{words.whose(entry.topic, entry.broker)}: {words.changes(entry.changes)}{asker}."
        )
    if entry.kind == EntryKind.UNDO:
        what = {"config": "a change of settings", "topic-deleted": "its deletion"}.get(
            entry.undone or "", entry.undone
        )
        now = f" Now {words.changes(entry.changes)}." if entry.changes else ""
        back = f" {words.count(entry.records, 'offset')} came back." if entry.records else ""
        return words.printable(f"{words.whose(entry.topic, entry.broker)}: undid {what}{asker}.{now}{back}")
    if entry.kind == EntryKind.TOPIC_DELETED:
        return f"{entry.topic}: deleted{'' if entry.records is None else f' with {amount}'}{asker}.{unread}"
    if entry.kind == EntryKind.ERASURE:
        state = f"{words.count(entry.records or 0, 'record')} went" if entry.complete else "not yet complete"
        keys = f"{words.count(entry.keys or 0, 'key')} with digest {entry.digest}"
        return f"{entry.topic or 'All topics'}: erased {keys}{asker}; {state}."
    since = f", since {words.date(entry.since_ms)}" if entry.at_ms - entry.since_ms >= 1000 else ""
    name = f"{entry.topic}-{entry.partition}"
    if entry.kind == EntryKind.COMPACTION:
        return f"{name}: compacted away {amount} below offset {entry.end_offset}{since}."
    span = words.offsets(entry.start_offset or 0, entry.end_offset or 0)
    return f"{name}: removed {span}, {amount}{since}, {grounds(entry)}.{unread}"
