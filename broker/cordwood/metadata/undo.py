"""The rules of undo. Each function returns changes for its caller's own commit.

The start of a log moves as ever, so no reader needs to know. Beside it, `kept/` says where it was, and
replicas free nothing from there on. A deleted topic lives on under another name.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from msgspec import structs

from cordwood.cleaner import PartitionId
from cordwood.metadata import history, keys
from cordwood.metadata.cache import MetadataCache, TopicMetadata
from cordwood.metadata.undoables import Undoable, UndoKind
from cordwood_client.errors import PolicyViolation

MAX_UNDOABLES = 1024
_SAME_COMMAND_MS = 5_000
_MAX_RUN = 50  # They are taken back in one commit.
_NAME_LENGTH = 200  # With the id and a partition's number, it must fit in the name of a folder.


def window_ms(metadata: MetadataCache, *windows_ms: int) -> int:
    """A broker of format 1 would free the records all the same."""
    return 0 if not any(windows_ms) or metadata.old_nodes else max(windows_ms)


def note_undoable(metadata: MetadataCache, new: Undoable) -> dict[str, Any]:
    """For a commit that rewrites the admin key, so that two cannot take one number."""
    earlier = list(metadata.undoables.values())
    if len(earlier) >= MAX_UNDOABLES:
        raise PolicyViolation(
            f"{MAX_UNDOABLES:,} changes can still be undone, which is the most. Nothing was changed. Give "
            "them up with `cordwood undo --discard`, or wait for their cordwood.undo.window.ms to end."
        )
    # It must not end before an earlier one, whose undo would then bring its records back too.
    ends = (each.until_ms for each in earlier if not set(each.keeps).isdisjoint(new.keeps))
    number = earlier[-1].number + 1 if earlier else 0
    return {
        keys.undo(new.id): structs.replace(new, number=number, until_ms=max((new.until_ms, *ends))).stored()
    }


def note_move(metadata: MetadataCache, partition: PartitionId, start: int) -> dict[str, Any]:
    """A limit is about to move the start of the log on from there."""
    known = metadata.undo_starts(partition)
    starts = {each.id: start for each in metadata.keeping(partition.topic_id) if not each.is_undone} | known
    return {keys.kept(partition): starts} if starts != known else {}


def note_request(
    metadata: MetadataCache, partition: PartitionId, start: int, new: Undoable
) -> dict[str, Any]:
    """The same for delete-records. One client's requests for several partitions are taken back together."""
    key, known = keys.kept(partition), metadata.undo_starts(partition)
    if new.until_ms == new.at_ms:
        return {key: None} if known else {}  # Or an earlier change's undo would bring these records back.
    changes = note_move(metadata, partition, start)
    starts = changes.get(key, known)
    latest = next(
        (each for each in reversed(metadata.undoables.values()) if each.concerns(partition.topic_id)), None
    )
    if (
        latest
        and (latest.kind, latest.client, latest.is_undone) == (new.kind, new.client, False)
        and 0 <= new.at_ms - latest.at_ms <= _SAME_COMMAND_MS
        and latest.id not in known
    ):
        new = structs.replace(latest, at_ms=new.at_ms, until_ms=max(latest.until_ms, new.until_ms))
        changes[keys.undo(new.id)] = new.stored()
    else:
        changes |= note_undoable(metadata, new)
    return changes | {key: {**starts, new.id: start}, keys.ADMIN: metadata.node_id}


def is_being_undone(metadata: MetadataCache, partition: PartitionId) -> bool:
    return any(metadata.undoables[each].is_undone for each in metadata.undo_starts(partition))


def moving_back(metadata: MetadataCache, partition: PartitionId, undo_id: str) -> dict[str, Any]:
    starts = metadata.undo_starts(partition)
    start = starts.pop(undo_id)
    return {
        keys.start(partition): start,
        keys.kept(partition): {each: min(start, offset) for each, offset in starts.items()} or None,
        **history.forget_removals(metadata.store, partition, start),
    }


def moved_partitions(metadata: MetadataCache, change: Undoable) -> dict[PartitionId, int]:
    """Those whose start it would move back, and to where."""
    topics = filter(None, map(metadata.topics_by_id.get, change.keeps))
    starts = ((each, metadata.undo_starts(each)) for topic in topics for each in topic.partitions)
    return {partition: found[change.id] for partition, found in starts if change.id in found}


def deleting(metadata: MetadataCache, topic: TopicMetadata) -> dict[str, Any]:
    """A broker deletes data only on such a record, never because a topic seems not to exist."""
    records = {keys.deleted(topic.id, each): topic.name for each in metadata.holders(topic)}
    return {keys.topic(topic.name): None, **records}


def hiding(topic: TopicMetadata) -> dict[str, Any]:
    return _renaming(topic, hidden(topic, "deleted"))


def hidden(topic: TopicMetadata, why: str) -> TopicMetadata:
    return replace(topic, name=f"{topic.name[:_NAME_LENGTH]}.{topic.id}.{why}", former_name=topic.name)


def restoring(topic: TopicMetadata) -> dict[str, Any]:
    assert topic.former_name
    return _renaming(topic, replace(topic, name=topic.former_name, former_name=None, first_offsets=()))


def ending(metadata: MetadataCache, change: Undoable) -> dict[str, Any]:
    """Its window is over, or it is given up."""
    topic = metadata.topics_by_id.get(change.topic_id or "")
    is_deleted = change.kind == UndoKind.TOPIC and topic and topic.former_name
    return {keys.undo(change.id): None, **(deleting(metadata, topic) if topic and is_deleted else {})}


def forgetting(change: Undoable, topic_ids: Iterable[str]) -> dict[str, Any]:
    """A change of broker settings keeps those topics' records no longer."""
    keeps = sorted(set(change.keeps).difference(topic_ids))
    return {keys.undo(change.id): structs.replace(change, keeps=keeps).stored()}


def runs_back(changes: Sequence[Undoable]) -> Iterator[list[Undoable]]:
    """The latest change alone, then with its forerunners back to each that was lossy. Latest first.

    A run has one topic, or one broker, and ends at another's change that keeps the same records.
    """
    run, others = [latest := changes[-1]], set[str]()
    yield list(run)
    for each in reversed(changes[:-1]):
        if (each.topic_id, each.broker) != (latest.topic_id, latest.broker):
            others.update(each.keeps)
        elif len(run) == _MAX_RUN or not others.isdisjoint(each.keeps):
            return
        else:
            run.append(each)
            if each.keeps and each.kind == UndoKind.CONFIG:
                yield list(run)


def earlier_settings(run: Iterable[Undoable], now: Mapping[str, str]) -> dict[str, str]:
    values = {**now, **{name: before for each in run for name, (before, _) in each.changes.items()}}
    return {name: value for name, value in values.items() if value is not None}


def _renaming(old: TopicMetadata, new: TopicMetadata) -> dict[str, Any]:
    return {keys.topic(old.name): None, keys.topic(new.name): new.stored()}
