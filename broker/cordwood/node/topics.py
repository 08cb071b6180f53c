"""Creates, grows and deletes topics, and waits until they can be used."""

import asyncio
import contextlib
import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from cordwood.cleaner.entries import EntryKind, HistoryEntry, worst_affected
from cordwood.config import TopicConfig
from cordwood.config.table import SINCE_FORMAT_2
from cordwood.controller.topics import NewTopic, plan_growth, plan_topic
from cordwood.metadata import history, keys, undo
from cordwood.metadata.cache import TopicMetadata
from cordwood.metadata.store import Changes
from cordwood.metadata.undoables import Undoable, UndoKind
from cordwood.node.node import Node
from cordwood_client.errors import PolicyViolation, TopicAlreadyExists

logger = logging.getLogger(__name__)

_ELECTION_SECONDS = 5


class Created(NamedTuple):
    topic: TopicMetadata
    warnings: tuple[str, ...]


class Holdings(NamedTuple):
    records: int
    size_bytes: int
    unread: Mapping[str, int]


def require_known_everywhere(node: Node, settings: Iterable[str]) -> None:
    for name in sorted(SINCE_FORMAT_2.intersection(settings)):
        node.metadata.require_upgraded(name)


def require_unpaused(name: str, config: TopicConfig) -> None:
    if config.removal_paused:
        raise PolicyViolation(
            f"Removal is paused for topic {name!r}, so nothing was removed. To let it go on, set "
            "cordwood.removal.paused=false."
        )


def require_removable(name: str, config: TopicConfig) -> None:
    """For deleting the topic, or records of it."""
    require_unpaused(name, config)
    if config.deletion_protection:
        raise PolicyViolation(
            f"Topic {name!r} is protected, so nothing was deleted. If you mean to, first set "
            "cordwood.deletion.protection=false."
        )


async def create_topic(
    node: Node, request: NewTopic, *, validate_only: bool = False, wait: bool = True
) -> Created:
    """Without `wait` it returns once the topic is stored, before it has leaders or logs."""
    plans: list[Created] = []

    def decide() -> Changes:
        plans.append(Created(*plan_topic(request, node.env.new_id(), node.metadata)))
        require_known_everywhere(node, plans[-1].topic.overrides)
        return {} if validate_only else {keys.topic(request.name): plans[-1].topic.stored()}

    await node.amend(decide)
    if not validate_only:
        logger.info("Created topic %s with %d partition(s)", request.name, len(plans[-1].topic.assignment))
        if wait:
            await _await_usable(node, request.name)
    return plans[-1]


async def ensure_topic(node: Node, request: NewTopic) -> TopicMetadata:
    """The topic of that name, created first if it does not exist."""
    if request.name not in node.metadata.topics:
        with contextlib.suppress(TopicAlreadyExists):
            return (await create_topic(node, request)).topic
    await _await_usable(node, request.name)
    return node.metadata.topic(request.name)


async def grow_topic(
    node: Node,
    name: str,
    count: int,
    assignment: Sequence[Sequence[int]] | None,
    *,
    validate_only: bool = False,
) -> None:
    def decide() -> Changes:
        grown = plan_growth(node.metadata.topic(name), count, assignment, node.metadata)
        return {} if validate_only else {keys.topic(name): grown.stored()}

    await node.amend(decide)
    await _await_usable(node, name)


async def delete_topic(node: Node, name: str, client: str | None, held: Holdings | None) -> str:
    """Returns the id that the topic had. `client` and `held` are for the history."""
    ids: list[str] = []

    def decide() -> Changes:
        topic, now_ms = node.metadata.topic(name), node.clock.now_ms()
        config = node.metadata.config(topic.id)
        require_removable(name, config)
        ids.append(topic.id)
        entry = HistoryEntry(EntryKind.TOPIC_DELETED.value, now_ms, now_ms, name, client=client)
        entry = replace(entry, topic_id=topic.id, partitions=len(topic.assignment))
        if held:
            unread = worst_affected(held.unread)
            entry = replace(entry, records=held.records, size_bytes=held.size_bytes, unread=unread)
        noted = history.note_change(node.metadata.store, entry)
        if window_ms := undo.window_ms(node.metadata, config.undo_window_ms):
            kind, until_ms = UndoKind.TOPIC.value, now_ms + window_ms
            change = Undoable(
                node.env.new_id(), kind, now_ms, until_ms, client, topic=name, topic_id=topic.id
            )
            return undo.hiding(topic) | undo.note_undoable(node.metadata, change) | noted
        return undo.deleting(node.metadata, topic) | noted

    await node.amend(decide)
    logger.info("Deleted topic %s", name)
    await node.settled()
    return ids[-1]


async def drop_restore(node: Node, topic_id: str) -> None:
    """Delete a topic, unless its restore has ended."""

    def decide() -> Changes:
        topic = node.metadata.topics_by_id.get(topic_id)
        return undo.deleting(node.metadata, topic) if topic and topic.first_offsets else {}

    await node.amend(decide)
    await node.settled()


async def await_leaders(node: Node, names: Iterable[str]) -> None:
    """Wait a little for first elections, so that a client can use a topic as soon as it hears of it."""
    metadata = node.metadata

    def elected(name: str) -> bool:
        topic = metadata.topics.get(name)
        return topic is None or all(metadata.state(each).epoch >= 0 for each in topic.partitions)

    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_ELECTION_SECONDS):
            for name in names:
                await metadata.until(partial(elected, name))


async def _await_usable(node: Node, name: str) -> None:
    await await_leaders(node, [name])
    await node.replicas.reconciler.done()
