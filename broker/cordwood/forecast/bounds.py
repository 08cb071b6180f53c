"""What can be said of a live Kafka, which shows offsets and timestamps but not where its segments end."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cordwood.cleaner.entries import Cause
from cordwood.config import NEVER, TopicConfig
from cordwood.config.tightening import tightened
from cordwood.forecast import formatting as words
from cordwood.forecast.formatting import ReportFormatter
from cordwood.forecast.mistakes import distinct, notes_on_groups, notes_on_settings, text_with_notes
from cordwood.forecast.snapshot import Reply

AT_MOST = "Kafka removes whole segments and does not show where they end, so these are upper bounds."
_COMPACTS = "Which records compaction would take depends on their keys, so all are counted."
_RECORD_OVERHEAD_BYTES = 200
_HEADER_OVERHEAD_BYTES = 10


class Threats(NamedTuple):
    """The ways in which a change can remove records that would have stayed."""

    older_than_ms: int | None = None
    """An age."""
    beyond_bytes: int | None = None
    any_record: str | None = None
    """Why there is no better bound than all of them."""

    def joined(self, other: "Threats") -> "Threats":
        ages, sizes = (
            [each for each in pair if each is not None] for pair in zip(self[:2], other[:2], strict=True)
        )
        return Threats(min(ages, default=None), min(sizes, default=None), self.any_record or other.any_record)


class PartitionBound(NamedTuple):
    partition: int
    start_offset: int
    end_offset: int
    safe_from: int
    """No record from this offset on can go."""
    positions: Mapping[str, int]


def threats_of(old: TopicConfig, new: TopicConfig) -> Threats:
    names = set(tightened(old, new))
    if new.delete and not old.delete:
        names |= {Cause.TIME, Cause.SIZE}
    compacts_more = new.compact and (
        not old.compact or any("compaction" in each or "delete." in each for each in names)
    )
    return Threats(
        new.retention_ms if Cause.TIME in names else None,
        new.retention_bytes if Cause.SIZE in names else None,
        _COMPACTS if compacts_more else None,
    )


def most_stored_bytes(payload_bytes: int, headers: int = 0) -> int:
    """For one offset: a batch of its own, and compression that makes it grow. It covers a marker too."""
    return (payload_bytes + _HEADER_OVERHEAD_BYTES * headers) * 6 // 5 + _RECORD_OVERHEAD_BYTES


def loss_report(
    topic: str, partitions: Sequence[PartitionBound], notes: Sequence[Reply], *, all_groups: bool
) -> Reply:
    """With the fields of a dry run. Offsets stand for records, of which there may be fewer."""
    lost = {each.partition: each.safe_from - each.start_offset for each in partitions}
    held, unread = sum(each.end_offset - each.start_offset for each in partitions), Counter[str]()
    for each in partitions:
        for group, offset in each.positions.items():
            unread[group] += max(0, each.safe_from - max(offset, each.start_offset))
    unread_lost, total = dict(sorted((+unread).items())), sum(lost.values())
    lines = [f"{topic}: the change would remove none of its {words.count(held, 'record')} yet."]
    if total:
        lines = [f"{topic}: at most {total:,} of {words.count(held, 'record')} would go."]
        lines += (
            f"  {topic}-{each.partition}: at most {words.offsets(each.start_offset, each.safe_from)}."
            for each in partitions
            if lost[each.partition]
        )
        lines += (
            f"  Group {words.printable(group)} would lose at most {words.count(count, 'unread record')}."
            for group, count in unread_lost.items()
        )
        lines.append(f"  {AT_MOST}")
    notes = [*notes, *notes_on_groups(complete=all_groups)]
    return {
        "topic": topic,
        "at_most": True,
        "records": held,
        "records_lost": total,
        "bytes_lost": None if total else 0,
        "unread_lost": unread_lost,
        "partitions": [
            {
                "partition": each.partition,
                "start_offset": each.start_offset,
                "new_start_offset": each.safe_from,
                "records_lost": lost[each.partition],
            }
            for each in partitions
        ],
        "notes": notes,
        "text": text_with_notes(lines, notes),
    }


def earliest_expiry(config: TopicConfig, timestamp_ms: int | None) -> int | None:
    """Of a record, given the highest timestamp up to it."""
    limit_ms = config.limits[0]
    if limit_ms is None or timestamp_ms is None or timestamp_ms + limit_ms >= NEVER:
        return None
    return timestamp_ms + limit_ms


def live_topic_report(formatter: ReportFormatter, partitions: Sequence[Reply], *, all_groups: bool) -> Reply:
    """Given surveys that also have `start_offset`, `end_offset`, `first_ms` and `newest_ms`."""
    config, topic = formatter.config, formatter.topic
    names = [
        "cleanup.policy",
        *("retention.ms", "retention.bytes") * config.delete,
        "segment.ms",
        "segment.bytes",
    ]
    names += ["delete.retention.ms", "min.compaction.lag.ms"] * config.compact
    settings = {name: formatter.setting(name) for name in names}
    known = [each for each in partitions if "error" not in each]
    records = sum(each["records"] for each in known)
    lines = [
        f"{topic}: at most {words.count(records, 'record')} in "
        f"{words.count(len(partitions), 'partition')}, on Kafka"
    ]
    lines += (f"  {each['shown']}" for each in settings.values())
    for each in partitions:
        lines += ["", *_partition_lines(formatter, each)]
    lines += [
        "",
        "Those are the earliest times. Kafka removes whole segments, and does not show where they end.",
    ]
    if config.limits[1] is not None:
        lines.append("retention.bytes can remove records sooner than that.")
    if config.compact:
        lines.append("Compaction can remove any record whose key was written again.")
    notes = distinct([*notes_on_settings(formatter), *(note for each in known for note in each["notes"])])
    notes += notes_on_groups(complete=all_groups)
    return {
        "topic": topic,
        "now_ms": formatter.now_ms,
        "at_most": True,
        "records": records,
        "settings": settings,
        "partitions": list(partitions),
        "notes": notes,
        "text": text_with_notes(lines, notes),
    }


def _partition_lines(formatter: ReportFormatter, partition: Reply) -> list[str]:
    name = f"{formatter.topic}-{partition['partition']}"
    if "error" in partition:
        return [f"{name}: unknown. {partition['message']}"]
    lines = [f"{name}: empty, at offset {partition['end_offset']}."]
    if partition["records"]:
        dates = [
            words.date(partition[each]) for each in ("first_ms", "newest_ms") if partition[each] is not None
        ]
        dated = f", dated {' to '.join(dict.fromkeys(dates))}" if dates else ""
        lines = [f"{name}: {words.offsets(partition['start_offset'], partition['end_offset'])}{dated}"]
    if at_ms := partition["removal_at_ms"]:
        lines.append(f"  The oldest record can expire {formatter.when(at_ms)}.")
    for group, position in sorted(partition["groups"].items()):
        line = (
            f"  Group {words.printable(group)}: at offset {position['offset']}, {position['lag']:,} behind."
        )
        if position["expired_unread"]:
            line += f" {words.count(position['expired_unread'], 'offset')} expired unread."
        if position["loss_at_ms"]:
            line += f" Unless it reads on, it can lose data {formatter.when(position['loss_at_ms'])}."
        lines.append(line)
    return lines
