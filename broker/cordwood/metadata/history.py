"""Keeps the history in the metadata store. Each function returns changes for its caller's own commit.

A partition has its own few keys, so a busy one cannot push out the past of a quiet one.
"""

import functools
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, takewhile
from typing import Any

from cordwood.cleaner import PartitionId
from cordwood.cleaner.entries import Cause, EntryKind, HistoryEntry, merged, removals_before, with_removal
from cordwood.metadata import keys
from cordwood.metadata.cache import TopicMetadata
from cordwood.metadata.store import MetadataStore

REMOVAL_SLOTS = 16
CHANGE_SLOTS = 256
DESTRUCTION_SLOTS = 1024
"""For deleted topics and erasures, so that no run of changes of settings pushes them out."""
_RINGS = {keys.CHANGES: CHANGE_SLOTS, keys.DESTRUCTIONS: DESTRUCTION_SLOTS}
_COMPACTION_SLOT = REMOVAL_SLOTS


def removals(store: MetadataStore, partition: PartitionId) -> list[HistoryEntry]:
    """The moves of the partition's start, oldest first."""
    return list(_removals_by_key(store, partition).values())


def ends_of_removals(store: MetadataStore, partition: PartitionId, cause: Cause) -> list[int]:
    return [
        each["end_offset"] for each in _stored_removals(store, partition).values() if each["reason"] == cause
    ]


def compaction(store: MetadataStore, partition: PartitionId) -> HistoryEntry | None:
    """All the partition's rounds that removed something, as one entry."""
    stored = store.get(keys.history(partition, _COMPACTION_SLOT))
    return HistoryEntry.of(stored) if stored else None


def changes(store: MetadataStore) -> list[HistoryEntry]:
    """The latest changes of settings, deletions of topics and erasures. Each kind is in order."""
    return [HistoryEntry.of(each) for ring in _RINGS for each in _in_ring(store, ring)]


def entries_in(committed: Mapping[str, Any]) -> list[HistoryEntry]:
    """Those that `note_change` added to a commit."""
    return [HistoryEntry.of(value) for key, value in committed.items() if key.partition("/")[0] in _RINGS]


def deleted_topics(store: MetadataStore, max_partitions: int) -> dict[str, HistoryEntry]:
    """By id, those whose partitions' history is kept: the latest, as far as they have that many in all."""
    kept = {}
    for stored in reversed(_in_ring(store, keys.DESTRUCTIONS)):
        if "topic_id" in stored and (max_partitions := max_partitions - stored["partitions"]) >= 0:
            kept[stored["topic_id"]] = HistoryEntry.of(stored)
    return kept


def was_erased_from(store: MetadataStore, topic: TopicMetadata) -> bool:
    return any(
        each["kind"] == EntryKind.ERASURE
        and each.get("topic") in (topic.former_name or topic.name, None)
        and each["number"] >= topic.first_destruction
        for each in _in_ring(store, keys.DESTRUCTIONS)
    )


def next_number(store: MetadataStore, ring: str) -> int:
    return 1 + max((each["number"] for each in _in_ring(store, ring)), default=-1)


def note_removals(
    store: MetadataStore, partition: PartitionId, new: Iterable[HistoryEntry]
) -> dict[str, Any]:
    """Writes at most two keys for each new entry."""
    before = _removals_by_key(store, partition)
    after = list(before.values())
    for entry in new:
        after = with_removal(after, entry, REMOVAL_SLOTS)
    return _replacing(partition, before, after)


def forget_removals(store: MetadataStore, partition: PartitionId, start: int) -> dict[str, Any]:
    """For a start that goes back. The entry of the undo tells of it."""
    before = _removals_by_key(store, partition)
    return _replacing(partition, before, removals_before(list(before.values()), start))


def _replacing(
    partition: PartitionId, before: Mapping[str, HistoryEntry], after: Sequence[HistoryEntry]
) -> dict[str, Any]:
    outdated = [key for key, entry in before.items() if entry not in after]
    unused = (key for key in _removal_keys(partition) if key not in before)
    written = (entry.stored() for entry in after if entry not in before.values())
    return dict.fromkeys(outdated) | dict(zip(chain(outdated, unused), written, strict=False))


def note_compaction(store: MetadataStore, partition: PartitionId, entry: HistoryEntry) -> dict[str, Any]:
    earlier = compaction(store, partition)
    return {
        keys.history(partition, _COMPACTION_SLOT): (merged(earlier, entry) if earlier else entry).stored()
    }


def note_change(store: MetadataStore, entry: HistoryEntry) -> dict[str, Any]:
    """For `Node.amend`, where commits take turns, so that two cannot take one number."""
    ring = keys.CHANGES if entry.kind == EntryKind.CONFIG else keys.DESTRUCTIONS
    number = next_number(store, ring)
    return {f"{ring}/{number % _RINGS[ring]}": {**entry.stored(), "number": number}}


@functools.lru_cache(maxsize=1 << 12)
def _removal_keys(partition: PartitionId) -> list[str]:
    return [keys.history(partition, slot) for slot in range(REMOVAL_SLOTS)]


def _stored_removals(store: MetadataStore, partition: PartitionId) -> dict[str, Mapping[str, Any]]:
    entries = store.entries
    return {key: entries[key].value for key in _removal_keys(partition) if key in entries}


def _removals_by_key(store: MetadataStore, partition: PartitionId) -> dict[str, HistoryEntry]:
    found = [(key, HistoryEntry.of(stored)) for key, stored in _stored_removals(store, partition).items()]
    return dict(sorted(found, key=lambda pair: (pair[1].start_offset, pair[1].at_ms)))


def _in_ring(store: MetadataStore, ring: str) -> list[Mapping[str, Any]]:
    """Oldest first. The slots fill in turn, so the first empty one ends them."""
    stored = takewhile(bool, (store.get(f"{ring}/{slot}") for slot in range(_RINGS[ring])))
    return sorted(stored, key=lambda each: each["number"])
