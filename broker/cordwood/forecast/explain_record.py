"""Why one record is here or gone, and when it will go."""

from cordwood.cleaner.compaction import ranking_of
from cordwood.cleaner.entries import Cause
from cordwood.cleaner.planner import first_dirty
from cordwood.cleaner.planner.verdicts import Round, Wait
from cordwood.forecast import formatting as words
from cordwood.forecast import lookup, reasons
from cordwood.forecast.formatting import Finding
from cordwood.forecast.lookup import Found, RecordKind
from cordwood.forecast.mistakes import notes_on_record
from cordwood.forecast.outlook import removed_on_disk
from cordwood.forecast.rehearsal import PredictedRemoval, Rehearsal
from cordwood.forecast.snapshot import PartitionSnapshot, Reply
from cordwood_client.errors import OffsetOutOfRange

_DAY_MS = 86_400_000


def explain_offset(snapshot: PartitionSnapshot, offset: int) -> Reply:
    view = snapshot.view
    if not 0 <= offset < view.end_offset:
        written = (
            f"Its last is {view.end_offset - 1}." if view.end_offset else "Nothing was written to it yet."
        )
        raise OffsetOutOfRange(f"{snapshot.name} has no offset {offset}. {written}")
    if offset < view.start_offset:
        return _before_the_start(snapshot, offset)
    found = lookup.record_at(view, offset)
    if found is None and snapshot.was_erased_from and offset >= view.cleaned_to:
        message = "Its key was erased. The history says by whom and when."
        return _reply(snapshot, offset, "removed", Finding(Cause.ERASURE.value, message))
    if found is None:
        message = (
            "Compaction removed it: a newer record had its key, or it was an expired tombstone"
            f"{', aborted or without a key' if snapshot.config.needs_keys else ' or aborted'}."
            f"{' Or else its key was erased.' if snapshot.was_erased_from else ''}"
        )
        return _reply(snapshot, offset, "removed", Finding(Cause.COMPACTION.value, message, "cleanup.policy"))
    newer = None
    if snapshot.config.compact and found.key is not None and found.sort is not RecordKind.ABORTED:
        if ranking := ranking_of(snapshot.config):
            newer = latest if (latest := lookup.latest_by(view, found.key, ranking)) != offset else None
        else:
            # Below the first dirty offset a key occurs only once.
            later = lookup.search(view, found.key, max(offset + 1, first_dirty(view)), first_only=True)
            newer = later.first_offset if later.records else None
    return _retained(snapshot, found, newer)


def explain_key(snapshot: PartitionSnapshot, key: bytes) -> Reply:
    """How many of the partition's records have the key, with the fates of the oldest and the latest."""
    matches = lookup.search(snapshot.view, key, snapshot.view.start_offset)
    ranking = ranking_of(snapshot.config) if snapshot.config.compact and matches.records else None
    offset = lookup.latest_by(snapshot.view, key, ranking) if ranking else matches.last_offset
    latest = lookup.record_at(snapshot.view, offset) if matches.records and offset is not None else None
    other = matches.last_offset if offset == matches.first_offset else matches.first_offset
    return {
        "partition": snapshot.partition,
        "records": matches.records,
        "latest": _retained(snapshot, latest, None) if latest else None,
        "oldest": explain_offset(snapshot, other) if matches.records > 1 else None,
    }


def _reply(snapshot: PartitionSnapshot, offset: int, state: str, finding: Finding) -> Reply:
    return {
        "partition": snapshot.partition,
        "offset": offset,
        "state": state,
        "reason": finding.reason,
        "removal_at_ms": None,
        "message": finding.message,
        "setting": snapshot.formatter.setting(finding.setting) if finding.setting else None,
        "command": finding.command,
        "notes": [],
    }


def _before_the_start(snapshot: PartitionSnapshot, offset: int) -> Reply:
    entry = next((each for each in snapshot.removals if each.covers(offset)), None)
    starts = f"The log now starts at offset {snapshot.view.start_offset}."
    if entry is None:
        return _reply(snapshot, offset, "removed", Finding("unknown", f"No history says why. {starts}"))
    start, end = entry.start_offset or 0, entry.end_offset or 0
    when = f"at {words.date(entry.at_ms)}"
    if entry.at_ms - entry.since_ms >= 1000:
        when = f"between {words.date(entry.since_ms)} and {words.date(entry.at_ms)}"
    among = f", as one of {words.offsets(start, end)}" if end - start > 1 else ""
    doubt = " Compaction may have taken it earlier." if (entry.records or 0) < end - start else ""
    unread = reasons.unread_by(dict(entry.unread))
    message = f"It went {when}{among}, {reasons.grounds(entry)}.{doubt}{unread} {starts}"
    view = snapshot.view
    on_disk = view.count_records(offset, offset + 1) > 0
    until_ms, off_disk_ms = snapshot.pacing.undoable_until_ms, None
    if on_disk:
        off_disk_ms = removed_on_disk(view, snapshot.config, snapshot.reclaim, until_ms, snapshot.now_ms)[1]
    if on_disk and offset >= view.kept_from:
        message += f" `cordwood undo` can bring it back until {words.date(until_ms)}."
    elif on_disk:
        message += f" It is still on disk, {snapshot.formatter.until_off_disk(off_disk_ms)}."
    finding = Finding(entry.reason or "unknown", message)
    if entry.reason in (Cause.TIME, Cause.CONSUMED, Cause.SIZE, Cause.TOPIC_SIZE):
        finding = finding._replace(setting=entry.reason)
    if entry.on_arrival and not snapshot.config.by_arrival:
        finding = finding._replace(command=snapshot.formatter.date_on_arrival())
    return _reply(snapshot, offset, "removed", finding) | {
        "removed_by": entry.stored(),
        "on_disk": on_disk,
        "off_disk_at_ms": off_disk_ms,
    }


def _retained(snapshot: PartitionSnapshot, found: Found, newer: int | None) -> Reply:
    config, offset = snapshot.config, found.offset
    doomed = _removal(snapshot, found, newer) if config.compact else None
    # A newer value usually settles it without a round. A tombstone takes one to date it and one to go.
    decisive = None if ranking_of(config) else newer
    with Rehearsal.thorough(snapshot, 2 if doomed and decisive is None else 0) as rehearsal:
        departure = None
        if doomed:
            departure = rehearsal.record_goes(offset, decisive)
        elif config.delete:
            departure = rehearsal.start_passes(offset)
        last_verdict = rehearsal.plan_round()
    holder = reasons.holder_of(snapshot, offset, departure)
    if departure and departure.reason:
        finding = reasons.by_retention(snapshot, offset, departure, holder)
    elif doomed:
        finding = _by_compaction(snapshot, found, doomed, departure, last_verdict)
    else:
        finding = _kept(snapshot, found)
    return _reply(snapshot, offset, "retained", finding) | {
        "removal_at_ms": departure.at_ms if departure else None,
        "approximate": rehearsal.approximate,
        "timestamp_ms": found.timestamp_ms if found.timestamp_ms >= 0 else None,
        "kind": found.sort.name.lower(),
        "superseded_by": newer,
        "held_by": holder,
        "notes": notes_on_record(snapshot, offset, found.timestamp_ms, holder),
    }


def _removal(snapshot: PartitionSnapshot, found: Found, newer: int | None) -> Finding | None:
    """What a round would have against the record. Whether and when one removes it is for the rehearsal."""
    formatter, config = snapshot.formatter, snapshot.config
    # Under a size limit, what compaction is made to keep would push other records out.
    has_room = config.limits[1:] == (None, None)
    if newer is not None:
        age_ms = snapshot.now_ms - found.timestamp_ms if found.timestamp_ms >= 0 else 0
        lag_ms = reasons.longer_than(config.min_compaction_lag_ms, age_ms)
        can_wait = has_room and lag_ms <= config.max_compaction_lag_ms
        wait = formatter.lengthen("min.compaction.lag.ms", lag_ms) if can_wait else None
        setting = "min.compaction.lag.ms" if config.min_compaction_lag_ms else "cleanup.policy"
        wins = (
            ""
            if config.compaction_strategy == "offset"
            else f", and wins by its {config.compaction_strategy}"
        )
        return Finding("superseded", f"Offset {newer} has the same key{wins}.", setting, wait)
    if found.sort is RecordKind.TOMBSTONE and found.horizon_ms is not None:
        message = f"It is a tombstone, with its delete horizon fixed at {words.date(found.horizon_ms)}."
        return Finding("tombstone", message, "delete.retention.ms")
    if found.sort is RecordKind.TOMBSTONE:
        longer_ms = max(2 * config.delete_retention_ms, _DAY_MS)
        wait = formatter.lengthen("delete.retention.ms", longer_ms) if has_room else None
        message = "It is a tombstone: one round starts its delete.retention.ms, and a later one removes it."
        return Finding("tombstone", message, "delete.retention.ms", wait)
    if found.sort is RecordKind.ABORTED:
        return Finding("aborted", "Its transaction was aborted.", "cleanup.policy")
    if found.sort is RecordKind.KEYLESS and config.needs_keys:
        message = "It has no key, and Kafka's compaction drops such records."
        return Finding("no-key", message, "cleanup.policy", formatter.stop_compacting())
    return None


def _by_compaction(
    snapshot: PartitionSnapshot,
    found: Found,
    doomed: Finding,
    departure: PredictedRemoval | None,
    last_verdict: Round | Wait,
) -> Finding:
    if departure:
        return doomed._replace(
            message=f"{doomed.message} Compaction removes it {snapshot.formatter.when(departure.at_ms)}."
        )
    view = snapshot.view
    if doomed.reason == "tombstone" and (
        held := reasons.held(snapshot, view.place_of(found.offset).next_offset - 1)
    ):
        obstacle = held
    elif (
        doomed.reason == "superseded"
        and ranking_of(snapshot.config)
        and found.offset == view.stable_offset - 1
    ):
        obstacle = Finding(
            "last-record", "It never goes, unless another record arrives: the log's last one stays."
        )
    elif found.sort is RecordKind.TOMBSTONE and snapshot.absent_replicas:
        brokers = ", ".join(map(str, snapshot.absent_replicas))
        obstacle = Finding(
            "replica-away", f"It never goes, unless broker {brokers} catches up and compacts too."
        )
    else:
        obstacle = reasons.kept_from_compaction(snapshot, last_verdict, "It never goes") or Finding(
            "no-round",
            "It never goes, unless another record arrives: only new data starts a round.",
            doomed.setting,
            snapshot.formatter.clean(),
        )
    return obstacle._replace(message=f"{doomed.message} {obstacle.message}")


def _kept(snapshot: PartitionSnapshot, found: Found) -> Finding:
    finding = reasons.kept_from_retention(snapshot, found.offset)
    if not snapshot.config.compact or snapshot.config.delete:
        return finding
    if found.sort is RecordKind.MARKER:
        return Finding(
            "marker", "It ends a transaction. Compaction drops it some time after all its records."
        )
    if found.sort is RecordKind.KEYLESS:
        message = (
            "It has no key, so compaction keeps it. It never goes, unless delete is added to cleanup.policy."
        )
        return finding._replace(reason="no-key", message=message)
    message = (
        "It is its key's latest value. It never goes, unless the key is written again or delete is added to "
        "cleanup.policy."
    )
    return finding._replace(reason="latest-value", message=message)
