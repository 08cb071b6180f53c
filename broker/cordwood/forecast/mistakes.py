"""The usual mistakes with retention, each with the command that mends it."""

from collections.abc import Iterable, Iterator

from cordwood.cleaner.entries import Arrival
from cordwood.cleaner.planner import first_dirty
from cordwood.cleaner.removals import SECONDS_SINCE_1970
from cordwood.config import ConfigSource
from cordwood.forecast import formatting as words
from cordwood.forecast import lookup
from cordwood.forecast.commands import command_line
from cordwood.forecast.formatting import ReportFormatter
from cordwood.forecast.snapshot import PartitionSnapshot, Reply
from cordwood.storage import LogView
from cordwood.storage.rolling import segment_bytes_limit

_CLOCK_SKEW_MS = 300_000
_KAFKA_MIN_SEGMENT_BYTES = 1 << 20


def notes_on_settings(formatter: ReportFormatter) -> Iterator[Reply]:
    config = formatter.config
    yield from notes_on_copy(formatter)
    if config.compact and not config.delete:
        for name, limit in (
            ("retention.ms", config.retention_ms),
            ("retention.bytes", config.retention_bytes),
            ("cordwood.retention.topic.bytes", config.retention_topic_bytes),
        ):
            if limit is not None and config.origin(name).source is ConfigSource.DYNAMIC_TOPIC_CONFIG:
                message = (
                    f"{name} removes nothing here: with compact alone, each key's latest value stays. "
                    "With delete added, those past the limit go."
                )
                yield _note(
                    "limit-without-delete", message, formatter.alter("cleanup.policy", "[compact,delete]")
                )
    limit, segment_bytes = config.retention_bytes, segment_bytes_limit(config)
    if config.delete and config.by_segment and limit is not None and 0 < limit < segment_bytes:
        message = (
            f"retention.bytes ({words.size(limit)}) is under segment.bytes ({words.size(segment_bytes)}). "
            f"Only whole segments go, so each partition can grow to {words.size(limit + segment_bytes)}."
        )
        smaller = max(limit // 4, _KAFKA_MIN_SEGMENT_BYTES)
        command = formatter.alter("segment.bytes", smaller) if smaller < segment_bytes else None
        yield _note("limit-under-segment", message, command)


def notes_on_partition(
    snapshot: PartitionSnapshot, first_ms: int | None, newest: tuple[int, int] | None
) -> list[Reply]:
    """`newest` is the offset and timestamp of the record with the highest timestamp."""
    view = snapshot.view
    notes = [_note("cleaner-failing", failure, None) for failure in snapshot.failures]
    last = view.place_of(max(view.end_offset - 1, view.start_offset))
    samples = [(view.place_of(view.start_offset).offset, first_ms or -1), (last.offset, last.timestamp_ms)]
    for offset, timestamp_ms in (*samples, *([newest] if newest else [])):
        notes += notes_on_timestamp(snapshot.formatter, snapshot.partition, offset, timestamp_ms)
    for entry in snapshot.removals:
        if entry.on_arrival:
            in_seconds = entry.on_arrival == Arrival.SECONDS
            cause = "look like seconds, not milliseconds" if in_seconds else "were older than retention.ms"
            amount = words.count(entry.records or 0, "record")
            message = f"{amount} of {snapshot.name} expired on arrival: the timestamps {cause}."
            if not snapshot.config.by_arrival:
                message += " With cordwood.retention.clock=arrival, records age from when they arrive."
                notes.append(
                    _note(
                        "seconds" if in_seconds else "backdated",
                        message,
                        snapshot.formatter.date_on_arrival(),
                    )
                )
    return notes + notes_on_keys(snapshot) + list(_notes_on_hold(snapshot))


def _notes_on_hold(snapshot: PartitionSnapshot) -> Iterator[Reply]:
    view, config = snapshot.view, snapshot.config
    if config.retention_hold_groups and view.hold.is_known and view.start_offset < view.high_watermark:
        for group in config.retention_hold_groups:
            if group not in snapshot.positions:
                message = (
                    f"Group {words.printable(group)} has committed nothing in {snapshot.name}, so it holds "
                    "all of it. If it is not going to, check its name in cordwood.retention.hold.groups."
                )
                yield _note("hold-without-commit", message, None)


def notes_on_keys(snapshot: PartitionSnapshot) -> list[Reply]:
    config, formatter = snapshot.config, snapshot.formatter
    dropped = config.needs_keys
    if not config.compact or (config.delete and not dropped):
        return []
    keyless = lookup.sample_keyless(snapshot.view)
    if not keyless.records:
        return []
    outcome = (
        "Compaction will drop them."
        if dropped
        else "Compaction keeps them for ever. Send keys, or add delete, which also takes old keyed records."
    )
    command = (
        formatter.stop_compacting() if dropped else formatter.alter("cleanup.policy", "[compact,delete]")
    )
    message = (
        f"{snapshot.name} has records without a key, the first at offset {keyless.first_offset}. {outcome}"
    )
    return [_note("no-key", message, command)]


def notes_on_change(snapshot: PartitionSnapshot, changed: PartitionSnapshot, left: LogView) -> list[Reply]:
    """What a change removes later than the dry run looks. `left` is the log as far as it does look."""
    notes = notes_on_keys(changed)
    if changed.config.compact and not snapshot.config.compact and first_dirty(left) < left.high_watermark:
        message = (
            f"Compaction would not yet have reached offset {first_dirty(left)} of {snapshot.name}. When it "
            "does, more can go: every record whose key was written again, and then tombstones."
        )
        notes.append(_note("compaction-pending", message, None))
    return without_commands(notes)


def without_commands(notes: Iterable[Reply]) -> list[Reply]:
    """For notes on settings that are only proposed: a command would act on those in force."""
    return [note | {"command": None} for note in notes]


def notes_on_protection(topics: Iterable[str]) -> list[Reply]:
    message = (
        "The change would be refused, as it tightens the limits of a topic under cordwood.deletion.protection"
    )
    return [_note("protected", f"{message}: {each}.", None) for each in topics]


def notes_on_groups(*, complete: bool) -> list[Reply]:
    message = (
        "Some groups' positions are unknown, as a coordinator did not answer. "
        "Groups that are not named here may lose unread records too."
    )
    return [] if complete else [_note("groups-unknown", message, None)]


def notes_on_copy(formatter: ReportFormatter) -> list[Reply]:
    message = (
        f"The real {', '.join(formatter.caveats.unknown)} of {formatter.topic} cannot be told from "
        "the copy, so the forecast may be wrong, and nothing is advised. A topic's own settings are in "
        "__cluster_metadata-0 (see --metadata-dir), and it inherits the rest from the broker's file "
        "(give --server-properties)."
    )
    return [_note("settings-unknown", message, None)] if formatter.caveats.unknown else []


def notes_on_record(
    snapshot: PartitionSnapshot, offset: int, timestamp_ms: int, holder: Reply | None
) -> list[Reply]:
    formatter = snapshot.formatter
    notes = list(notes_on_timestamp(formatter, snapshot.partition, offset, timestamp_ms))
    if holder and not notes:
        notes += notes_on_timestamp(formatter, snapshot.partition, holder["offset"], holder["timestamp_ms"])
    return notes + list(notes_on_settings(formatter))


def notes_on_timestamp(
    formatter: ReportFormatter, partition: int, offset: int, timestamp_ms: int
) -> Iterator[Reply]:
    if formatter.config.by_arrival:
        return
    dated = f"Offset {offset} of {formatter.topic}-{partition} is dated {words.date(max(timestamp_ms, 0))}"
    if timestamp_ms in SECONDS_SINCE_1970:
        message = (
            f"{dated}: {timestamp_ms} looks like seconds, not milliseconds, so time limits take it for old."
        )
        yield _note("seconds", message, _stamp_here(formatter))
    elif timestamp_ms > formatter.now_ms + _CLOCK_SKEW_MS:
        message = f"{dated}, in the future. Time limits wait for it, and so for all that follows it."
        yield _note("future-timestamp", message, _stamp_here(formatter))


def _stamp_here(formatter: ReportFormatter) -> str | None:
    return formatter.alter("message.timestamp.type", "LogAppendTime")


def distinct(notes: Iterable[Reply]) -> list[Reply]:
    """The first note of each kind, since a mistake tends to be in all partitions."""
    first: dict[str, Reply] = {}
    for note in notes:
        first.setdefault(note["message"] if note["code"] == "cleaner-failing" else note["code"], note)
    return list(first.values())


def text_with_notes(lines: Iterable[str], notes: Iterable[Reply]) -> str:
    lines = list(lines)
    for note in notes:
        lines += [
            "",
            f"Warning: {note['message']}",
            *([command_line(note["command"])] if note["command"] else []),
        ]
    return "\n".join(lines)


def _note(code: str, message: str, command: str | None) -> Reply:
    return {"code": code, "message": message, "command": command}
