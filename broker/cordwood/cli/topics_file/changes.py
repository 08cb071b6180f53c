"""How a cluster differs from the file, and that in words."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from cordwood.cli.topics_file.document import WantedTopic, normal
from cordwood.forecast import formatting as words
from cordwood.forecast.bounds import AT_MOST

Action = Literal["create", "change", "delete"]
_SIGNS: dict[Action, str] = {"create": "+", "change": "~", "delete": "-"}
_NAMES_SHOWN = 10

Count = tuple[int | None, int | None]


@dataclass
class Change:
    """Each pair is what is there now, and what is wanted. None is no override, or the broker's default."""

    topic: str
    action: Action
    partitions: Count | None = None
    replication_factor: Count | None = None
    config: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)
    records_lost: int = 0
    bytes_lost: int | None = 0
    unread_lost: Mapping[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def to_set(self) -> dict[str, str]:
        return {name: new for name, (_, new) in self.config.items() if new is not None}

    @property
    def to_reset(self) -> list[str]:
        return [name for name, (_, new) in self.config.items() if new is None]


def differences(
    present: Mapping[str, WantedTopic], wanted: Mapping[str, WantedTopic], *, prune: bool
) -> list[Change]:
    """In the order in which they are made, so that nothing is deleted unless all else has worked."""
    changes = []
    for name, new in sorted(wanted.items()):
        old = present.get(name, WantedTopic())
        counts = (old.partitions, new.partitions), (old.replication_factor, new.replication_factor)
        pairs = {
            key: (old.config.get(key), new.config.get(key)) for key in sorted({*old.config, *new.config})
        }
        config = {
            key: pair for key, pair in pairs.items() if len({each and normal(key, each) for each in pair}) > 1
        }
        partitions, factor = (pair if pair[1] not in (None, pair[0]) else None for pair in counts)
        if name not in present or partitions or factor or config:
            changes.append(
                Change(name, "change" if name in present else "create", partitions, factor, config)
            )
    return changes + [Change(name, "delete") for name in sorted(present.keys() - wanted.keys()) if prune]


def totals(changes: Sequence[Change]) -> dict[str, Any]:
    sizes = [each.bytes_lost for each in changes]
    return {
        "records_lost": sum(each.records_lost for each in changes),
        "bytes_lost": None if None in sizes else sum(filter(None, sizes)),
        "unread_lost": dict(sum((Counter(each.unread_lost) for each in changes), Counter[str]())),
    }


def described(changes: Sequence[Change], unlisted: Sequence[str], *, at_most: bool) -> str:
    lines = [line for each in changes for line in (*_lines(each, at_most), "")]
    counts, lost = Counter(each.action for each in changes), totals(changes)
    if not changes:
        lines.append("The cluster is as the file says.")
    else:
        loss = (
            _loss(lost["records_lost"], lost["bytes_lost"], at_most)
            if lost["records_lost"]
            else "No record would go."
        )
        lines.append(f"{', '.join(f'{counts[each]:,} to {each}' for each in _SIGNS)}. {loss}")
    if at_most and lost["records_lost"]:
        lines.append(AT_MOST)
    if unlisted:
        more = f" and {len(unlisted) - _NAMES_SHOWN:,} more" * (len(unlisted) > _NAMES_SHOWN)
        lines.append(
            f"Not in the file, and left alone without --prune: {', '.join(unlisted[:_NAMES_SHOWN])}{more}."
        )
    return "\n".join(lines)


def _lines(change: Change, at_most: bool) -> Iterator[str]:
    yield f"{_SIGNS[change.action]} {change.topic}"
    for name, pair in (("partitions", change.partitions), ("replication_factor", change.replication_factor)):
        if pair:
            yield f"    {name}={pair[1]}" + (f" (was {pair[0]})" if pair[0] else "")
    for name, (old, new) in change.config.items():
        was = "" if old is None else f", was {words.assignment(name, old).partition('=')[2]}"
        yield "    " + words.printable(
            (f"reset {name}" if new is None else words.assignment(name, new)) + was
        )
    if change.records_lost:
        yield f"    {_loss(change.records_lost, change.bytes_lost, at_most)}"
    for group, count in change.unread_lost.items():
        amount = "at most " * at_most + words.count(count, "unread record")
        yield f"    Group {words.printable(group)} would lose {amount}."
    yield from (f"    Warning: {each}" for each in change.notes)


def _loss(records: int, size_bytes: int | None, at_most: bool) -> str:
    size = "" if size_bytes is None else f" ({words.size(size_bytes)})"
    return f"{'At most ' * at_most}{words.count(records, 'record')}{size} would go."
