"""Joins the answers of partitions into one reply, with the `text` that the commands print."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter

from msgspec.structs import asdict

from cordwood.cleaner.entries import Cause, HistoryEntry
from cordwood.cleaner.planner import disk_bound
from cordwood.config import NEVER, ConfigSource
from cordwood.forecast import formatting as words
from cordwood.forecast.commands import command_line, most_lenient
from cordwood.forecast.formatting import ReportFormatter
from cordwood.forecast.mistakes import (
    distinct,
    notes_on_copy,
    notes_on_groups,
    notes_on_protection,
    notes_on_settings,
    text_with_notes,
    without_commands,
)
from cordwood.forecast.reasons import entry_message
from cordwood.forecast.receipts import DRY_RUN
from cordwood.forecast.snapshot import Reply
from cordwood.storage.rolling import SEGMENTS_PER_LIMIT

_ROUGH = "This is an estimate: not every round of compaction before then was rehearsed."
_MAX_KEY_SHOWN = 80
_SHOWN_IF_SET = (
    "cordwood.retention.clock",
    "cordwood.retention.hold.groups",
    "cordwood.retention.hold.overflow",
    "cordwood.retention.consumed.ms",
    "cordwood.compaction.strategy",
    "cordwood.compaction.header",
    "cordwood.undo.window.ms",
    "cordwood.deletion.protection",
    "cordwood.removal.paused",
)


def topic_report(
    formatter: ReportFormatter,
    partitions: Sequence[Reply],
    set_aside: Sequence[Reply] = (),
    *,
    all_groups: bool = True,
) -> Reply:
    config, known = formatter.config, [each for each in partitions if "error" not in each]
    names = ["cordwood.mode", "cleanup.policy"]
    if config.delete:
        names += ["retention.ms", "retention.bytes"]
    if config.topic_cap is not None:
        names.append("cordwood.retention.topic.bytes")
    names += [name for name in _SHOWN_IF_SET if config.origin(name).source is not ConfigSource.DEFAULT_CONFIG]
    if config.compact:
        names += ["delete.retention.ms", *(["min.compaction.lag.ms"] if config.min_compaction_lag_ms else [])]
    names += [each["compaction"]["setting"] for each in known if each["compaction"]]
    settings = {name: formatter.setting(name) for name in names if name}
    notes = distinct([*notes_on_settings(formatter), *(note for each in known for note in each["notes"])])
    notes += notes_on_groups(complete=all_groups)
    records, size_bytes = (sum(each[name] for each in known) for name in ("records", "size_bytes"))
    lines = [
        f"{formatter.topic}: {_amount(records, size_bytes)} in {words.count(len(partitions), 'partition')}",
        *(f"  {each['shown']}" for each in settings.values()),
    ]
    for partition in partitions:
        lines += ["", *_partition_lines(formatter, partition)]
    if set_aside:
        lines += ["", "Set aside, and part of no log:"]
        lines += (
            f"  {words.printable(each['path'])} on broker {each['node_id']}: {words.size(each['size_bytes'])}"
            for each in set_aside
        )
    lines += _topic_remedies(known)
    return {
        **_heading(formatter),
        "records": records,
        "size_bytes": size_bytes,
        "settings": settings,
        "partitions": list(partitions),
        "set_aside": list(set_aside),
        "notes": notes,
        "text": text_with_notes(lines, notes),
    }


def copy_report(formatter: ReportFormatter, partitions: Sequence[Reply]) -> Reply:
    """For a copied log, whose outlooks also hold what is `due` to go from it at once."""
    losses = [each["due"] for each in partitions if "due" in each]
    due, report = _totals(losses), topic_report(formatter, partitions)
    under = "If the assumed settings are right" if formatter.caveats.unknown else "Under these settings"
    lines = [f"{under}, nothing is due to go yet."]
    if due["records_lost"]:
        lines = [f"{under}:", *_losses(formatter, due | {"partitions": losses})]
    text = "\n".join([report["text"], "", *lines])
    return report | {"due": due, "unknown_settings": list(formatter.caveats.unknown), "text": text}


def offset_report(formatter: ReportFormatter, record: Reply) -> Reply:
    return {
        **_heading(formatter),
        **record,
        "text": text_with_notes(_record_lines(formatter, record), record["notes"]),
    }


def key_report(formatter: ReportFormatter, key: bytes, partitions: Sequence[Reply]) -> Reply:
    holders = [each for each in partitions if each.get("records")]
    shown = repr(key[:_MAX_KEY_SHOWN].decode(errors="backslashreplace"))
    records = sum(each["records"] for each in holders)
    searched = words.count(sum("error" not in each for each in partitions), "partition")
    lines = [f"Key {shown}: {words.count(records, 'record')} in {formatter.topic} ({searched} searched)."]
    if not holders:
        lines = [f"No record of {formatter.topic} has the key {shown} ({searched} searched)."]
        lines.append("It was never written, or has been removed.")
    lines += (_failure_line(formatter, each) for each in partitions if "error" in each)
    notes = [note for each in holders for note in each["latest"]["notes"]]
    for each in holders:
        lines += ["", *_record_lines(formatter, each["latest"], " The latest." if each["oldest"] else "")]
        if each["oldest"]:
            lines += ["", *_record_lines(formatter, each["oldest"], f" The oldest of {each['records']:,}.")]
    if len(holders) > 1 and formatter.config.compact:
        where = ", ".join(str(each["partition"]) for each in holders)
        message = (
            f"The key is in partitions {where}, and a value or tombstone replaces only those in its own. "
            "Give all producers one partitioner (Java's is murmur2, librdkafka's CRC32), and send a "
            "tombstone to each partition that should not have the key."
        )
        notes.append({"code": "key-in-several-partitions", "message": message, "command": None})
    notes = distinct(notes)
    state = "retained" if holders else "unknown" if any("error" in each for each in partitions) else "absent"
    found = {
        "state": state,
        "records": records,
        "partitions": [each for each in partitions if each.get("records") != 0],
    }
    return {**_heading(formatter), **found, "notes": notes, "text": text_with_notes(lines, notes)}


def group_report(formatter: ReportFormatter, group: str, partitions: Sequence[Reply]) -> Reply:
    rows: list[Reply] = []
    lines = []
    for each in partitions:
        if "error" in each:
            rows.append(each)
            lines.append(f"  {_failure_line(formatter, each)}")
        elif position := each["groups"].get(group):
            rows.append({"partition": each["partition"], **position})
            lines.append(f"  {formatter.topic}-{each['partition']}: {_position(formatter, position)}")
        else:
            lines.append(f"  {formatter.topic}-{each['partition']}: no committed offset.")
    lag, expired = (sum(row.get(name, 0) for row in rows) for name in ("lag", "expired_unread"))
    at_risk = sorted((row for row in rows if row.get("loss_at_ms")), key=itemgetter("loss_at_ms"))
    first = at_risk[0] if at_risk else {}
    lines.insert(
        0, f"Group {words.printable(group)} has {words.count(lag, 'record')} of {formatter.topic} to read."
    )
    retention = {each["partition"]: each.get("retention") for each in partitions}
    for name, command in _lengthening(
        _limit_on(row, retention[row["partition"]] or {}) for row in at_risk
    ).items():
        if name == Cause.BUDGET:
            lines.append("  To give it more time, raise cordwood.disk.budget, or free space in other topics.")
        else:
            lines += _remedy_lines(formatter.setting(name), command, "To give it more time")
    notes = notes_on_copy(formatter)
    totals = {
        "lag": lag,
        "expired_unread": expired,
        "loss_at_ms": first.get("loss_at_ms"),
        "loss_by": first.get("loss_by"),
    }
    return {
        **_heading(formatter),
        "group": group,
        **totals,
        "partitions": rows,
        "notes": notes,
        "text": text_with_notes(lines, notes),
    }


def _limit_on(position: Reply, retention: Reply) -> Reply:
    """The one that strikes the group first. A leader of format 1 names only that of the oldest record."""
    setting = position.get("loss_by") or retention["setting"]
    command = position.get("command") or (retention["command"] if retention["setting"] == setting else None)
    return {"setting": setting, "command": command, "removal_at_ms": position["loss_at_ms"]}


def dry_run_report(
    now_ms: int,
    topics: Iterable[tuple[ReportFormatter, int, Sequence[Reply]]],
    *,
    all_groups: bool,
    protected: Iterable[str] = (),
) -> Reply:
    """Each topic comes with its new settings, its number of replicas in all, and its partitions' losses."""
    lines, notes = [DRY_RUN], []
    reports: list[Reply] = []
    for formatter, replicas, partitions in topics:
        worst, why = _worst_case(formatter, replicas, len(partitions))
        report = {"topic": formatter.topic, **_totals(partitions), "worst_case_disk_bytes": worst}
        reports.append(report | {"partitions": list(partitions)})
        found = [*notes_on_settings(formatter), *(note for each in partitions for note in each["notes"])]
        notes += without_commands(distinct(found))
        lines += ["", *_loss_lines(formatter, reports[-1], why)]
    notes += notes_on_groups(complete=all_groups) + notes_on_protection(protected)
    bounds = [each["worst_case_disk_bytes"] for each in reports]
    totals = _totals(reports)
    if len(reports) != 1:
        amount = _amount(totals["records_lost"], totals["bytes_lost"])
        lines += ["", f"In all, {amount} would go from {words.count(len(reports), 'affected topic')}."]
    worst = None if None in bounds or not bounds else min(sum(bounds), (1 << 63) - 1)
    summary = {"now_ms": now_ms, **totals, "worst_case_disk_bytes": worst}
    return {**summary, "topics": reports, "notes": notes, "text": text_with_notes(lines, notes)}


def history_report(now_ms: int, entries: Sequence[HistoryEntry], omitted: int) -> Reply:
    described = [{**asdict(each), "message": entry_message(each)} for each in entries]
    lines = [f"{words.date(each['at_ms'])}  {each['message']}" for each in described]
    if omitted:
        lines.insert(0, f"({omitted:,} earlier left out: name a topic, or raise the limit.)")
    text = "\n".join(lines) or "Nothing has been removed, and no setting has been changed."
    return {"now_ms": now_ms, "entries": described, "omitted": omitted, "text": text}


def _heading(formatter: ReportFormatter) -> Reply:
    policy = formatter.config.origin("cleanup.policy").value
    return {
        "topic": formatter.topic,
        "now_ms": formatter.now_ms,
        "mode": formatter.config.mode.value,
        "policy": policy,
    }


def _amount(records: int, size_bytes: int) -> str:
    return f"{words.count(records, 'record')} ({words.size(size_bytes)})"


def _dated(reply: Reply) -> str:
    dates = dict.fromkeys(
        words.date(reply[name]) for name in ("first_ms", "newest_ms") if reply[name] is not None
    )
    return f", dated {' to '.join(dates)}" if dates else ""


def _failure_line(formatter: ReportFormatter, partition: Reply) -> str:
    return f"{formatter.topic}-{partition['partition']}: unknown. {partition['message']}"


def _partition_lines(formatter: ReportFormatter, partition: Reply) -> Iterator[str]:
    if "error" in partition:
        yield _failure_line(formatter, partition)
        return
    name, start, end = (
        f"{formatter.topic}-{partition['partition']}",
        partition["start_offset"],
        partition["end_offset"],
    )
    if start == end:
        yield f"{name}: empty." + (f" All before offset {start} has been removed." if start else "")
    else:
        amount = _amount(partition["records"], partition["size_bytes"])
        yield f"{name}: {amount} at {words.offsets(start, end)}{_dated(partition)}"
        yield from (
            f"  {formatter.forecast(part['message'])}"
            for part in (partition["retention"], partition["compaction"])
            if part
        )
    if (size_bytes := partition.get("removed_bytes_on_disk")) and not formatter.of_copy:
        until = formatter.until_off_disk(partition["off_disk_at_ms"])
        if until_ms := partition.get("undoable_until_ms"):
            until = f"where `cordwood undo` can bring it back until {words.date(until_ms)}"
        yield f"  {words.size(size_bytes)} of removed data is still on disk, {until}."
    if partition["approximate"]:
        yield f"  {_ROUGH}"
    for group, position in partition["groups"].items():
        yield f"  Group {words.printable(group)}: {_position(formatter, position)}"


def _position(formatter: ReportFormatter, position: Reply) -> str:
    text = f"at offset {position['offset']}, {words.count(position['lag'], 'record')} behind."
    if position["expired_unread"]:
        text += f" {words.count(position['expired_unread'], 'offset')} expired unread."
    if position.get("offsets_expired"):
        text += " Its offsets have expired, so it would not resume there."
    headroom, loss_by = position.get("headroom", {}), position.get("loss_by")
    if position["loss_at_ms"]:
        how = f", by {loss_by}" if loss_by else ""
        if loss_by in headroom and headroom[loss_by]["bytes"]:
            how += " at the recent rate of writes"
        text += " " + formatter.forecast(
            f"Unless it reads on, it loses data {formatter.when(position['loss_at_ms'])}{how}."
        )
    for setting, room in headroom.items():
        when = f", used up {formatter.when(room['at_ms'])}" if room["at_ms"] and setting != loss_by else ""
        text += f" Its headroom under {setting} is {words.size(room['bytes'])}{when}."
    return text


def _record_lines(formatter: ReportFormatter, record: Reply, role: str = "") -> list[str]:
    dated = "" if record.get("timestamp_ms") is None else f", dated {words.date(record['timestamp_ms'])}"
    purpose = "To keep it longer" if record["removal_at_ms"] else "To let it go"
    if record["state"] == "removed":
        purpose = "To have new records age from their arrival"
    return [
        f"{formatter.topic}-{record['partition']} offset {record['offset']}: {record['state']}{dated}.{role}",
        f"  {record['message'] if record['state'] == 'removed' else formatter.forecast(record['message'])}",
        *([f"  {_ROUGH}"] if record.get("approximate") else []),
        *_remedy_lines(record["setting"], record["command"], purpose),
    ]


def _remedy_lines(setting: Reply | None, command: str | None, purpose: str) -> list[str]:
    return [
        *([f"  Setting: {setting['shown']}."] if setting else []),
        *([f"  {purpose}:", command_line(command)] if command else []),
    ]


def _lengthening(limits: Iterable[Reply]) -> dict[str, str | None]:
    """For each limit that removes records, the one command that is enough for all these partitions."""
    commands: dict[str, list[str]] = {}
    for each in limits:
        if each["removal_at_ms"]:
            commands.setdefault(each["setting"], []).extend(filter(None, [each["command"]]))
    return {name: most_lenient(found) if found else None for name, found in commands.items()}


def _topic_remedies(partitions: Sequence[Reply]) -> list[str]:
    limits = [each["retention"] for each in partitions]
    remedies = {
        "To keep records longer": _lengthening(limits).values(),
        "To let old records go": [each["command"] for each in limits if not each["removal_at_ms"]],
        "To compact sooner": [each["compaction"]["command"] for each in partitions if each["compaction"]],
    }
    lines = []
    for purpose, commands in remedies.items():
        if different := dict.fromkeys(filter(None, commands)):
            lines += [f"{purpose}:", *map(command_line, different)]
    return ["", *lines] if lines else []


def _totals(parts: Sequence[Reply]) -> Reply:
    def known(name: str) -> list[int]:
        return [each[name] for each in parts if each.get(name) is not None]

    return {
        **{name: sum(known(name)) for name in ("records", "records_lost", "records_left", "bytes_lost")},
        "unread_lost": dict(sum((Counter(each["unread_lost"]) for each in parts), Counter[str]())),
        "first_ms": min(known("first_ms"), default=None),
        "newest_ms": max(known("newest_ms"), default=None),
        "at_ms": max(known("at_ms"), default=None),
        "off_disk_at_ms": max(known("off_disk_at_ms"), default=None),
        "undoable_until_ms": min(known("undoable_until_ms"), default=None),
        "next_removal_at_ms": min(known("next_removal_at_ms"), default=None),
        "approximate": any(known("approximate")),
    }


def _losses(formatter: ReportFormatter, topic: Reply) -> Iterator[str]:
    held = words.count(topic["records"], "record")
    if topic["records_lost"]:
        amount = f"{topic['records_lost']:,} of {held} ({words.size(topic['bytes_lost'])})"
        yield f"{formatter.topic}: {amount} would go {formatter.when(topic['at_ms'])}{_dated(topic)}."
    else:
        yield f"{formatter.topic}: the change would remove none of its {held} yet."
    for each in topic["partitions"]:
        if each["records_lost"]:
            moved = each["new_start_offset"] > each["start_offset"]
            how = f"it would start at offset {each['new_start_offset']}" if moved else "by compaction"
            amount = _amount(each["records_lost"], each["bytes_lost"])
            yield f"  {formatter.topic}-{each['partition']}: {amount}; {how}."
    for group, number in topic["unread_lost"].items():
        yield f"  Group {words.printable(group)} would lose {words.count(number, 'unread record')}."


def _loss_lines(formatter: ReportFormatter, topic: Reply, worst_case: str) -> Iterator[str]:
    yield from _losses(formatter, topic)
    if topic["records_lost"]:
        at_ms = topic["off_disk_at_ms"]
        when = f"by {words.date(at_ms)}" if at_ms else "only as whole segments go"
        if until_ms := topic["undoable_until_ms"]:
            yield f"  `cordwood undo` could bring them back until {words.date(until_ms)}."
        yield f"  They would be off the disk {when}."
    if anyway := topic["records"] - topic["records_lost"] - topic["records_left"]:
        yield f"  Due to go even without the change: {words.count(anyway, 'record')}."
    if topic["next_removal_at_ms"]:
        yield f"  The oldest record left would go {formatter.when(topic['next_removal_at_ms'])}."
    if topic["approximate"]:
        yield f"  {_ROUGH}"
    yield f"  Worst-case disk use: {worst_case}."


def _worst_case(formatter: ReportFormatter, replicas: int, partitions: int) -> tuple[int | None, str]:
    """The most that all copies of the topic take once the cleaner has acted, and that in words."""
    bounds, cap = [], formatter.config.topic_cap
    if (bound := disk_bound(formatter.config)) is not None:
        times = words.count(replicas, "partition replica")
        bounds.append((bound * replicas, f"retention.bytes plus a segment, times {times}"))
    if cap is not None:
        copies = replicas // partitions
        how = f"cordwood.retention.topic.bytes plus a tenth, times {words.count(copies, 'replica')}"
        bounds.append(((cap + cap // SEGMENTS_PER_LIMIT) * copies, how))
    if not bounds:
        return None, "unbounded, as no size limit applies"
    worst, how = min(bounds)
    return (worst := min(worst, NEVER)), f"{words.size(worst)}, which is {how}"
