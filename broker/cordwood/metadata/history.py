"""Keeps the history in the metadata store. Each function returns changes for its caller's own commit.

A partition has its own few keys, so a busy one cannot push out the past of a quiet one.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from cordwood.cleaner import PartitionId
from cordwood.cleaner.entries import HistoryEntry, merged, with_removal
from cordwood.metadata import keys
from cordwood.metadata.store import MetadataStore

REMOVAL_SLOTS = 16
CHANGE_SLOTS = 256
_COMPACTION_SLOT = REMOVAL_SLOTS


def removals(store: MetadataStore, partition: PartitionId) -> list[HistoryEntry]:
    """The moves of the partition's start, oldest first."""
    return list(_removals_by_key(store, partition).values())


def compaction(store: MetadataStore, partition: PartitionId) -> HistoryEntry | None:
    """All the partition's rounds that removed something, as one entry."""
    stored = store.get(keys.history(partition, _COMPACTION_SLOT))
    return HistoryEntry.of(stored) if stored else None


def changes(store: MetadataStore) -> list[HistoryEntry]:
    """The latest changes of settings and deletions of topics, oldest first."""
    return [HistoryEntry.of(each) for each in sorted(_stored_changes(store), key=lambda each: each["number"])]


def note_removals(
    store: MetadataStore, partition: PartitionId, new: Iterable[HistoryEntry]
) -> dict[str, Any]:
    """Writes at most two keys for each new entry."""
    before = _removals_by_key(store, partition)
    after = list(before.values())
    for entry in new:
        after = with_removal(after, entry, REMOVAL_SLOTS)
    outdated = [key for key, entry in before.items() if entry not in after]
    unused = [key for key in _removal_keys(partition) if key not in before]
    written = (entry.stored() for entry in after if entry not in before.values())
    return dict.fromkeys(outdated) | dict(zip(outdated + unused, written, strict=False))


def note_compaction(store: MetadataStore, partition: PartitionId, entry: HistoryEntry) -> dict[str, Any]:
    earlier = compaction(store, partition)
    return {
        keys.history(partition, _COMPACTION_SLOT): (merged(earlier, entry) if earlier else entry).stored()
    }


def note_change(store: MetadataStore, entry: HistoryEntry) -> dict[str, Any]:
    """For `Node.amend`, where commits take turns, so that two cannot take one number."""
    number = 1 + max((each["number"] for each in _stored_changes(store)), default=-1)
    return {keys.change(number % CHANGE_SLOTS): {**entry.stored(), "number": number}}


def _removal_keys(partition: PartitionId) -> list[str]:
    return [keys.history(partition, slot) for slot in range(REMOVAL_SLOTS)]


def _removals_by_key(store: MetadataStore, partition: PartitionId) -> dict[str, HistoryEntry]:
    found = [(key, HistoryEntry.of(stored)) for key in _removal_keys(partition) if (stored := store.get(key))]
    return dict(sorted(found, key=lambda pair: (pair[1].start_offset, pair[1].at_ms)))


def _stored_changes(store: MetadataStore) -> list[Mapping[str, Any]]:
    return [stored for slot in range(CHANGE_SLOTS) if (stored := store.get(keys.change(slot)))]
