"""The replies to requests that destroy records: what one would lose, and what an erasure did."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce

from cordwood.cleaner.entries import HistoryEntry
from cordwood.cleaner.erasure import Found, records_by_topic
from cordwood.forecast import formatting as words
from cordwood.forecast.mistakes import notes_on_groups
from cordwood.forecast.snapshot import Reply

DRY_RUN = "Dry run: nothing was changed."
_KEY_STAYS = (
    "A tombstone holds its key. So the key itself stays until its horizon, delete.retention.ms after it is "
    "compacted, or on a topic that is not compacted until a limit removes it."
)


@dataclass
class Searched:
    """What each broker found in its files."""

    in_logs: list[Mapping[str, Found]] = field(default_factory=list)
    set_aside: list[Found] = field(default_factory=list)
    failures: dict[int, str] = field(default_factory=dict)

    @property
    def in_all_copies(self) -> Found:
        return reduce(
            Found.plus,
            (*(each for found in self.in_logs for each in found.values()), *self.set_aside),
            Found(),
        )

    def by_topic(self, name: str) -> dict[str, int]:
        counts = ({label: getattr(each, name) for label, each in found.items()} for found in self.in_logs)
        return dict(sorted(records_by_topic(counts).items()))

    def failure_lines(self) -> list[str]:
        return [
            f"Broker {node} was not searched in full. {why}" for node, why in sorted(self.failures.items())
        ]


def deletion_dry_run(
    subject: str, outcome: str, records: int, size_bytes: int, unread: Mapping[str, int], *, all_groups: bool
) -> Reply:
    """For a topic, or for the first records of a partition."""
    unread, notes = (
        {group: count for group, count in sorted(unread.items()) if count},
        notes_on_groups(complete=all_groups),
    )
    lines = [
        f"{subject}: {words.count(records, 'record')} ({words.size(size_bytes)}) would go; {outcome}.",
        *(
            f"  Group {words.printable(group)} would lose {words.count(count, 'unread record')}."
            for group, count in unread.items()
        ),
        *(f"  Warning: {note['message']}" for note in notes),
    ]
    lost = {"records_lost": records, "bytes_lost": size_bytes, "unread_lost": unread}
    return {**lost, "notes": notes, "text": "\n".join(lines)}


def erasure_dry_run(keys: int, searched: Searched, *, tombstone: bool) -> Reply:
    topics, aside = searched.by_topic("records"), sum(each.records for each in searched.set_aside)
    records = sum(topics.values())
    lines = [
        DRY_RUN,
        f"{words.count(records, 'record')} of {words.count(keys, 'key')} would be erased.",
        *_topic_lines(topics),
        *([f"  In files that were set aside: {words.count(aside, 'record')} more."] if aside else []),
        *([_KEY_STAYS] if tombstone else []),
        *searched.failure_lines(),
    ]
    return {
        "dry_run": True,
        "keys": keys,
        "records_erased": records,
        "records_set_aside": aside,
        "complete": False,
        "topics": topics,
        "not_searched": sorted(searched.failures),
        "text": "\n".join(lines),
    }


def erasure_receipt(
    entry: HistoryEntry,
    salt: bytes,
    unfinished: Mapping[int, str | None],
    tombstones: int | None,
    searched: Searched | None,
) -> Reply:
    records, keys = words.count(entry.records or 0, "record"), words.count(entry.keys or 0, "key")
    lines = [f"Erased {records} of {keys}.", *_topic_lines(entry.erased)]
    if tombstones is not None:
        lines.append(f"Wrote {words.count(tombstones, 'tombstone')}. {_KEY_STAYS}")
    for node, failure in sorted(unfinished.items()):
        lines.append(
            f"Not complete: broker {node} failed, and will retry. It serves none of those records. {failure}"
            if failure
            else f"Not complete: broker {node} is away. It erases them before it serves again."
        )
    verified = searched and _verified(searched)
    if searched:
        lines += _verification_lines(searched)
    is_complete = bool(entry.complete) and not (verified and verified["records_found"])
    if is_complete:
        lines.append("Complete: no file of any replica holds them.")
    elif unfinished:
        lines.append("The history says when it is complete.")
    lines.append(f"Receipt: {words.date(entry.at_ms)}, digest {entry.digest}, salt {salt.hex()}.")
    return {
        "dry_run": False,
        "at_ms": entry.at_ms,
        "keys": entry.keys,
        "records_erased": entry.records or 0,
        "complete": is_complete,
        "topics": dict(entry.erased),
        "waiting_for": sorted(unfinished),
        "failures": [failure for _, failure in sorted(unfinished.items()) if failure],
        "tombstones": tombstones or 0,
        "verified": verified,
        "digest": entry.digest,
        "salt": salt.hex(),
        "text": "\n".join(lines),
    }


def _verified(searched: Searched) -> Reply:
    found = searched.in_all_copies
    return {
        "bytes_read": found.bytes_read,
        "records_found": found.records,
        "records_written_since": sum(searched.by_topic("later_records").values()),
        "unreadable_bytes": found.unreadable_bytes,
        "not_searched": sorted(searched.failures),
    }


def _verification_lines(searched: Searched) -> Sequence[str]:
    found, later = searched.in_all_copies, sum(searched.by_topic("later_records").values())
    read = f"{words.size(found.bytes_read)} on {words.count(len(searched.in_logs), 'broker')}"
    left = f"{found.records:,} of them still there" if found.records else "none of them"
    return [
        f"Verified: read {read}, and found {left}.",
        *(
            [f"  {words.count(later, 'record')} with those keys came later, tombstones included."]
            if later
            else []
        ),
        *(
            [f"  {words.size(found.unreadable_bytes)} are damaged, and could not be read."]
            if found.unreadable_bytes
            else []
        ),
        *searched.failure_lines(),
    ]


def _topic_lines(records: Mapping[str, int]) -> list[str]:
    return [f"  {topic}: {words.count(count, 'record')}" for topic, count in sorted(records.items())]
