"""What a partition holds, and what the cleaner will do to it next."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from cordwood.cleaner.entries import Cause
from cordwood.cleaner.planner import ReclaimState, first_dirty, held_from, plan_reclaim, readable_bytes
from cordwood.cleaner.removals import cause_of
from cordwood.config import NEVER, TopicConfig
from cordwood.forecast import lookup, reasons
from cordwood.forecast.formatting import Finding
from cordwood.forecast.headroom import headrooms
from cordwood.forecast.mistakes import notes_on_partition
from cordwood.forecast.rehearsal import QUICK_BUDGET_BYTES, PredictedRemoval, Rehearsal
from cordwood.forecast.snapshot import PartitionSnapshot, Reply
from cordwood.storage import LogView, Segment

_MAX_SEGMENT_ROWS = 100


class Risk(NamedTuple):
    """To a reader that stays where it is. Both are by the name of the limit."""

    loss_times: dict[str, int]
    headroom_bytes: dict[str, int]


def partition_outlook(snapshot: PartitionSnapshot) -> Reply:
    view = snapshot.view
    start, end = view.start_offset, view.high_watermark
    runs = _runs(view)
    first = _first_from(view, start)
    unread = {group: _first_from(view, offset) for group, offset in snapshot.positions.items()}
    last_offsets = (run[-1].summary.next_offset - 1 for run in runs)
    departures, approximate = _departures(
        snapshot, (first, *unread.values(), *last_offsets), QUICK_BUDGET_BYTES
    )
    records, first_ms, newest = (
        view.count_records(start, end),
        lookup.first_timestamp(view, start),
        view.newest_record(end),
    )
    undoable_until_ms = snapshot.pacing.undoable_until_ms
    removed_bytes, off_disk_ms = removed_on_disk(
        view, snapshot.config, snapshot.reclaim, undoable_until_ms, snapshot.now_ms
    )
    held = held_from(view.hold, snapshot.config)
    return {
        "partition": snapshot.partition,
        "start_offset": start,
        "end_offset": view.end_offset,
        "high_watermark": end,
        "cleaned_to": first_dirty(view),
        "records": records,
        "size_bytes": readable_bytes(view, start),
        "disk_bytes": view.disk_bytes,
        "removed_bytes_on_disk": removed_bytes,
        "off_disk_at_ms": off_disk_ms,
        "undoable_until_ms": undoable_until_ms if view.kept_from < start else None,
        "held_from": max(held, start) if held < NEVER else None,
        "first_ms": first_ms,
        "newest_ms": newest.timestamp if newest else None,
        "approximate": approximate,
        "retention": _retention(snapshot, first, departures.get(first)),
        "compaction": _compaction(snapshot) if snapshot.config.compact else None,
        "groups": _groups(snapshot, records, unread, departures),
        "segments": [_row(view, run, departures.get(run[-1].summary.next_offset - 1)) for run in runs],
        "notes": notes_on_partition(snapshot, first_ms, newest[:2] if newest else None),
    }


def partition_survey(snapshot: PartitionSnapshot, *, with_notes: bool) -> Reply:
    """The part of its outlook that is cheap enough to ask of every partition. No compaction is rehearsed."""
    view = snapshot.view
    start, end = view.start_offset, view.high_watermark
    records, first = view.count_records(start, end), _first_from(view, start)
    unread = {group: _first_from(view, offset) for group, offset in snapshot.positions.items()}
    departures = _departures(snapshot, (first, *unread.values()), 0)[0] if records else {}
    newest = view.newest_record(end) if with_notes else None
    return {
        "partition": snapshot.partition,
        "records": records,
        "removal_at_ms": _moment(departures.get(first)),
        "groups": _groups(snapshot, records, unread, departures),
        "notes": notes_on_partition(
            snapshot, lookup.first_timestamp(view, start), newest[:2] if newest else None
        )
        if with_notes
        else [],
    }


def partition_holdings(snapshot: PartitionSnapshot) -> Reply:
    """What deleting the partition would lose."""
    view = snapshot.view
    start, end = view.start_offset, view.high_watermark
    return {
        "partition": snapshot.partition,
        "records": view.count_records(start, end),
        "size_bytes": readable_bytes(view, start),
        "unread": {
            group: view.count_records(max(at, start), end) for group, at in snapshot.positions.items()
        },
    }


def loss_times(snapshot: PartitionSnapshot, offsets: Iterable[int]) -> dict[int, int | None]:
    """When a reader that stays at each offset first loses a record to a limit. No compaction is rehearsed."""
    firsts = {offset: _first_from(snapshot.view, offset) for offset in offsets}
    departures = _departures(snapshot, firsts.values(), 0)[0]
    return {offset: _moment(departures.get(first)) for offset, first in firsts.items()}


def risks(snapshot: PartitionSnapshot, offsets: Iterable[int]) -> dict[int, Risk]:
    """Like `loss_times`, and also if writes go on as they lately have."""
    firsts = {offset: _first_from(snapshot.view, offset) for offset in offsets}
    departures = _departures(snapshot, firsts.values(), 0)[0]
    return {offset: _risk(snapshot, first, departures.get(first)) for offset, first in firsts.items()}


def _risk(snapshot: PartitionSnapshot, first: int, departure: PredictedRemoval | None) -> Risk:
    headroom = headrooms(snapshot, first)
    times = {setting: each.at_ms for setting, each in headroom.items() if each.at_ms is not None}
    if departure and departure.reason:
        setting = cause_of(departure.reason)[0].value
        times[setting] = min(departure.at_ms, times.get(setting, departure.at_ms))
    return Risk(times, {setting: each.size_bytes for setting, each in headroom.items()})


def removed_on_disk(
    view: LogView, config: TopicConfig, state: ReclaimState, undoable_until_ms: int, now_ms: int
) -> tuple[int, int | None]:
    """The bytes of removed batches that files still hold, and by when they go. None in mode `kafka`."""
    size_bytes, due_ms = view.removed_bytes, plan_reclaim(view, config, state, now_ms).due_ms
    if config.by_segment or not (size_bytes or due_ms):
        return size_bytes, None
    return size_bytes, max(
        due_ms or now_ms, now_ms, undoable_until_ms if view.kept_from < view.start_offset else 0
    )


def _first_from(view: LogView, offset: int) -> int:
    offset = max(offset, view.start_offset)
    return max(offset, view.place_of(offset).offset)


def _departures(
    snapshot: PartitionSnapshot, offsets: Iterable[int], budget_bytes: int
) -> tuple[dict[int, PredictedRemoval | None], bool]:
    if not snapshot.config.delete:
        return {}, False
    view = snapshot.view
    with Rehearsal(snapshot, budget_bytes) as rehearsal:
        held = sorted({each for each in offsets if view.start_offset <= each < view.end_offset})
        return {offset: rehearsal.start_passes(offset) for offset in held}, rehearsal.approximate


def _moment(departure: PredictedRemoval | None) -> int | None:
    return departure.at_ms if departure else None


def _retention(snapshot: PartitionSnapshot, first: int, departure: PredictedRemoval | None) -> Reply:
    holder = reasons.holder_of(snapshot, first, departure)
    if first >= snapshot.view.end_offset:
        finding = Finding("empty", "It holds nothing to remove.")
    else:
        finding = (
            reasons.by_retention(snapshot, first, departure, holder)
            if departure
            else reasons.kept_from_retention(snapshot, first)
        )
        finding = finding._replace(message=finding.message.replace("It", "The oldest record", 1))
    return {**finding._asdict(), "removal_at_ms": _moment(departure), "held_by": holder}


def _compaction(snapshot: PartitionSnapshot) -> Reply:
    with Rehearsal(snapshot, 0) as rehearsal:
        coming = rehearsal.first_unaffordable_round()
        verdict = rehearsal.plan_round()
    if coming:
        work = (
            "removes expired tombstones"
            if coming.start == coming.end
            else f"covers the offsets below {coming.end}"
        )
        message = (
            f"The next round of compaction comes {snapshot.formatter.when(rehearsal.now_ms)}, and {work}."
        )
        if snapshot.pacing.undoable_until_ms:
            message += " It waits for a change that can still be undone."
        finding = Finding("due", message, command=snapshot.formatter.clean())
    else:
        finding = reasons.kept_from_compaction(snapshot, verdict, "Compaction never runs") or Finding(
            "clean", "Nothing waits for compaction."
        )
    return {**finding._asdict(), "round_at_ms": rehearsal.now_ms if coming else None}


def _groups(
    snapshot: PartitionSnapshot,
    records: int,
    unread: Mapping[str, int],
    departures: Mapping[int, PredictedRemoval | None],
) -> dict[str, Reply]:
    """`unread` has the first offset that each group has yet to read."""
    return {
        group: _group(
            snapshot, snapshot.positions[group], records, _risk(snapshot, offset, departures.get(offset))
        )
        for group, offset in sorted(unread.items())
    }


def _group(snapshot: PartitionSnapshot, offset: int, records: int, risk: Risk) -> Reply:
    view = snapshot.view
    lag = records if offset <= view.start_offset else view.count_records(offset, view.high_watermark)
    times, headroom = risk if lag else ({}, {})
    loss_by = min(times, key=times.__getitem__, default=None)
    command = None
    if loss_by in (Cause.SIZE, Cause.TOPIC_SIZE):
        limit_bytes = snapshot.config.retention_bytes if loss_by == Cause.SIZE else snapshot.config.topic_cap
        command = snapshot.formatter.lengthen(loss_by, 2 * max(limit_bytes or 0, view.size))
    return {
        "offset": offset,
        "lag": lag,
        "expired_unread": max(0, view.start_offset - offset),
        "loss_at_ms": times.get(loss_by or ""),
        "loss_by": loss_by,
        "headroom": {
            setting: {"bytes": size, "at_ms": times.get(setting)} for setting, size in headroom.items()
        },
        "command": command,
    }


def _runs(view: LogView) -> list[Sequence[Segment]]:
    """The segments that hold readable records, with neighbours folded together if there are many."""
    segments = [each for each in view.segments if each.size and each.summary.next_offset > view.start_offset]
    length = max(1, -(-len(segments) // _MAX_SEGMENT_ROWS))
    return [segments[at : at + length] for at in range(0, len(segments), length)]


def _row(view: LogView, run: Sequence[Segment], departure: PredictedRemoval | None) -> Reply:
    first, last = run[0], run[-1]
    return {
        "base_offset": first.base_offset,
        "next_offset": last.summary.next_offset,
        "count": len(run),
        "records": sum(each.summary.records for each in run),
        "size_bytes": sum(each.size - each.files.hole.size for each in run),
        "first_ms": first.summary.first_timestamp
        if first.summary.first_timestamp >= 0
        else first.first_write_ms,
        "newest_ms": max(each.newest_ms for each in run),
        "active": last is view.active,
        "dirty": last.summary.next_offset > first_dirty(view),
        "removal_at_ms": _moment(departure),
    }
