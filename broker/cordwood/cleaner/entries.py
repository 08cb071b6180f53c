"""An entry of the history, and how entries merge so that the history stays small and has no holes."""

import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any

from msgspec import Struct, to_builtins
from msgspec.structs import replace

MAX_GROUPS = 20
"""An entry names only the groups that missed the most."""
MAX_GROUP_LENGTH = 255


class EntryKind(StrEnum):
    CONFIG = "config"
    REMOVAL = "removal"
    COMPACTION = "compaction"
    TOPIC_DELETED = "topic-deleted"
    ERASURE = "erasure"
    UNDO = "undo"


class Cause(StrEnum):
    TIME = "retention.ms"
    CONSUMED = "cordwood.retention.consumed.ms"
    SIZE = "retention.bytes"
    TOPIC_SIZE = "cordwood.retention.topic.bytes"
    BUDGET = "cordwood.disk.budget"
    LIMITS = "retention"
    """Entries for different limits that were folded into one."""
    REQUEST = "delete-records"
    SEVERAL = "several"
    """Entries for limits and for requests that were folded into one."""
    COMPACTION = "compaction"
    ERASURE = "erase"


class Arrival(StrEnum):
    """Why records were already past `retention.ms` when they were written."""

    BACKDATED = "backdated"
    SECONDS = "seconds"


class HistoryEntry(Struct, frozen=True, omit_defaults=True):
    """It never holds a record's key or value. Its strings are plain, since it is stored as it is."""

    kind: str
    at_ms: int
    since_ms: int
    """When the first of the events that it stands for took place."""
    topic: str | None = None
    partition: int | None = None
    broker: str | None = None
    """For a change of broker settings: the broker's id, or `default`."""
    start_offset: int | None = None
    end_offset: int | None = None
    records: int | None = None
    size_bytes: int | None = None
    reason: str | None = None
    limit: int | None = None
    on_arrival: str | None = None
    client: str | None = None
    unread: Mapping[str, int] = {}
    changes: Mapping[str, Sequence[str | None]] = {}
    """Each setting's override before and after. None is no override."""
    topic_id: str | None = None
    partitions: int | None = None
    """For a deleted topic, these two lead to its history."""
    keys: int | None = None
    digest: str | None = None
    complete: bool | None = None
    erased: Mapping[str, int] = {}
    """For an erasure: the records, in the topics that lost the most."""
    broke_hold: bool = False
    """A size limit removed records that a holding group had not read."""
    undone: str | None = None
    """For an undo: the kind of what was taken back."""

    def stored(self) -> dict[str, Any]:
        stored: dict[str, Any] = to_builtins(self)
        return stored

    @staticmethod
    def of(stored: Mapping[str, Any]) -> "HistoryEntry":
        return HistoryEntry(**{name: stored[name] for name in stored.keys() & _FIELDS})

    def covers(self, offset: int) -> bool:
        return (self.start_offset or 0) <= offset < (self.end_offset or 0)


_FIELDS = frozenset(HistoryEntry.__struct_fields__)


def worst_affected(unread: Mapping[str, int]) -> dict[str, int]:
    named = Counter[str]()
    for group, count in (+Counter(unread)).most_common(MAX_GROUPS):
        named[_shortened(group)] += count
    return dict(named)


def _shortened(group: str) -> str:
    """An id may have 32,767 bytes. The checksum tells apart those that start alike."""
    if len(group) <= MAX_GROUP_LENGTH:
        return group
    ending = f"...{zlib.crc32(group.encode()):08x}"
    return group[: MAX_GROUP_LENGTH - len(ending)] + ending


def merged(older: HistoryEntry, newer: HistoryEntry) -> HistoryEntry:
    reasons = {older.reason, newer.reason}
    mixed = Cause.SEVERAL if reasons & {Cause.REQUEST, Cause.SEVERAL} else Cause.LIMITS
    return replace(
        newer,
        since_ms=older.since_ms,
        start_offset=min(older.start_offset or 0, newer.start_offset or 0),
        end_offset=max(older.end_offset or 0, newer.end_offset or 0),
        records=(older.records or 0) + (newer.records or 0),
        size_bytes=(older.size_bytes or 0) + (newer.size_bytes or 0),
        reason=newer.reason if len(reasons) == 1 else mixed.value,
        limit=newer.limit if (older.reason, older.limit) == (newer.reason, newer.limit) else None,
        on_arrival=newer.on_arrival if older.on_arrival == newer.on_arrival else None,
        broke_hold=older.broke_hold or newer.broke_hold,
        client=newer.client if older.client == newer.client else None,
        unread=worst_affected(Counter(older.unread) + Counter(newer.unread))
        if older.unread
        else newer.unread,
    )


def with_removal(entries: Sequence[HistoryEntry], new: HistoryEntry, room: int) -> list[HistoryEntry]:
    """One partition's removals with one more. Nothing is dropped, so every removed offset keeps an entry."""
    if entries and _grounds(entries[-1]) == _grounds(new):
        return [*entries[:-1], merged(entries[-1], new)]
    grown = [*entries, new]
    if len(grown) > room:
        # The oldest pair of the older half that blurs least: what somebody asked for is worth most.
        at = min(range(max(1, room // 2)), key=lambda at: _worth(grown[at]) + _worth(grown[at + 1]))
        grown[at : at + 2] = [merged(grown[at], grown[at + 1])]
    return grown


def removals_before(entries: Sequence[HistoryEntry], offset: int) -> list[HistoryEntry]:
    """What is left of them once the start has gone back. One that is cut keeps its share of the counts."""
    left = [each for each in entries if (each.start_offset or 0) < offset]
    if left and (last := left[-1]).covers(offset):
        start, end = last.start_offset or 0, last.end_offset or 0
        records, size = (
            (each or 0) * (offset - start) // (end - start) for each in (last.records, last.size_bytes)
        )
        unread = worst_affected({group: count - (end - offset) for group, count in last.unread.items()})
        left[-1] = replace(last, end_offset=offset, records=records, size_bytes=size, unread=unread)
    return left


def _grounds(entry: HistoryEntry) -> tuple[object, ...]:
    return entry.reason, entry.limit, entry.on_arrival, entry.client, entry.broke_hold


def _worth(entry: HistoryEntry) -> int:
    return int(entry.reason == Cause.REQUEST or entry.broke_hold)
