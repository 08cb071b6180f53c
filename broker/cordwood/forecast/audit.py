"""A whole cluster at a glance: the usual mistakes, and how close each group is to losing data."""

from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter

from cordwood.cleaner.entries import Cause
from cordwood.config import NEVER, TopicConfig
from cordwood.forecast import formatting as words
from cordwood.forecast.formatting import ReportFormatter
from cordwood.forecast.mistakes import distinct, notes_on_groups, notes_on_settings, text_with_notes
from cordwood.forecast.snapshot import Reply

_DAY_MS = 86_400_000


def warning_ms(config: TopicConfig, loss_by: str | None) -> int:
    """A loss within so long is close. Under a short retention.ms, any lag would be within a day of one."""
    return (config.retention_ms or 0) // 4 if loss_by == Cause.TIME else _DAY_MS


def audit_report(
    now_ms: int,
    topics: Sequence[tuple[ReportFormatter, Sequence[Reply]]],
    *,
    all_groups: bool,
    group: str | None = None,
    notes: Sequence[Reply] = (),
) -> Reply:
    """Each topic comes with the surveys of its partitions. With `group`, it is about that group alone."""
    findings, groups, totals = list[Reply](), list[Reply](), list[Reply]()
    for formatter, partitions in topics:
        known, name = [each for each in partitions if "error" not in each], formatter.topic
        found = [*notes_on_settings(formatter), *(note for each in known for note in each["notes"])]
        found = distinct(found) if group is None else []
        if failed := [each for each in partitions if "error" in each]:
            message = f"{words.count(len(failed), 'partition')} could not be checked. {failed[0]['message']}"
            found.append({"code": "unknown", "message": message, "command": None})
        findings += ({"topic": name, **note} for note in found)
        groups += (each for each in _groups(formatter, known) if group in (None, each["group"]))
        totals.append(
            {
                "topic": name,
                "records": sum(each["records"] for each in known),
                "removal_at_ms": min(filter(None, map(itemgetter("removal_at_ms"), known)), default=None),
                "unknown_partitions": len(failed),
            }
        )
    groups.sort(key=_urgency)
    notes = [*notes, *notes_on_groups(complete=all_groups)]
    close = [each for each in groups if each["is_close"]]
    lines = [
        f"Checked {words.count(len(topics), 'topic')} and "
        f"{words.count(len({each['group'] for each in groups}), 'group')}: "
        f"{words.count(len(findings), 'warning')}, and "
        f"{words.count(len({each['group'] for each in close}), 'group')} losing data or close to it."
    ]
    formatters = {formatter.topic: formatter for formatter, _ in topics}
    if shown := close if group is None else groups:
        lines += ["", *(_group_line(formatters[each["topic"]], each) for each in shown)]
    named = [each | {"message": f"{each['topic']}: {each['message']}"} for each in findings]
    return {
        "now_ms": now_ms,
        "topics": totals,
        "findings": findings,
        "groups": groups,
        "notes": notes,
        "text": text_with_notes(lines, [*named, *notes]),
    }


def _groups(formatter: ReportFormatter, partitions: Iterable[Reply]) -> Iterator[Reply]:
    by_group: dict[str, list[Reply]] = {}
    for partition in partitions:
        for group, position in partition["groups"].items():
            by_group.setdefault(group, []).append(position)
    for group, positions in by_group.items():
        first = min(positions, key=lambda each: each["loss_at_ms"] or NEVER)
        expired = sum(each["expired_unread"] for each in positions)
        left_ms = (first["loss_at_ms"] or NEVER) - formatter.now_ms
        yield {
            "group": group,
            "topic": formatter.topic,
            "lag": sum(each["lag"] for each in positions),
            "expired_unread": expired,
            "loss_at_ms": first["loss_at_ms"],
            "loss_by": first["loss_by"],
            "is_close": expired > 0 or left_ms <= warning_ms(formatter.config, first["loss_by"]),
        }


def _urgency(row: Reply) -> tuple[object, ...]:
    return not row["expired_unread"], row["loss_at_ms"] or NEVER, -row["lag"], row["group"], row["topic"]


def _group_line(formatter: ReportFormatter, row: Reply) -> str:
    lag = words.count(row["lag"], "record")
    line = f"Group {words.printable(row['group'])} is {lag} behind in {row['topic']}."
    if row["expired_unread"]:
        line += f" {words.count(row['expired_unread'], 'offset')} expired unread."
    if row["loss_at_ms"]:
        loses = "can lose" if formatter.of_copy else "loses"
        line += (
            f" Unless it reads on, it {loses} data {formatter.when(row['loss_at_ms'])}, by {row['loss_by']}."
        )
    return line
