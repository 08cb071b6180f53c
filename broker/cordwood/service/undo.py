"""Taking back a change of settings, a delete-records or a deleted topic, the latest first."""

import contextlib
from dataclasses import replace
from functools import partial
from typing import Any

from msgspec import structs

from cordwood import forecast
from cordwood.cleaner.entries import EntryKind, HistoryEntry
from cordwood.config import Checked
from cordwood.config.tightening import may_lose
from cordwood.forecast import Reply
from cordwood.metadata import history, keys, undo
from cordwood.metadata.store import Changes
from cordwood.metadata.undoables import Undoable, UndoKind
from cordwood.node import topics as catalog
from cordwood.node.node import Node
from cordwood.peers.calls import SETTLE
from cordwood.service.access import (
    CLUSTER,
    AclOperation,
    Principal,
    Resource,
    authorize,
    may_see_change,
    require_sign_in,
)
from cordwood.service.insight import Insight
from cordwood.service.settings import Affected, Settings, require_unprotected, shown_changes
from cordwood_client.errors import CordwoodError, InvalidRequest, PolicyViolation, TopicAlreadyExists

_SETTLE_SECONDS = 10


class Undo:
    def __init__(self, node: Node, settings: Settings, insight: Insight) -> None:
        self._node, self._metadata = node, node.metadata
        self._settings, self._insight = settings, insight
        node.peers.serve(SETTLE, self._settle_here)

    async def listing(self, principal: Principal, topic: str | None) -> Reply:
        """A topic's list includes the changes of broker settings that keep records of it."""
        require_sign_in(principal)
        if topic is not None:
            authorize(principal, AclOperation.DESCRIBE, Resource.topic(topic))
        await self._node.refresh()
        return forecast.undo_listing(
            self._node.clock.now_ms(),
            topic,
            [self._row(each) for each in self._open(topic) if may_see_change(principal, each.topic)],
        )

    async def take_back(self, principal: Principal, topic: str | None, undo_id: str | None = None) -> Reply:
        """With `undo_id` it refuses any other change, so that a repeated request cannot take back two."""
        node, metadata = self._node, self._metadata
        self._authorize(principal, topic)
        await metadata.store.catch_up()
        run = self._run(topic, undo_id)
        await self._require_no_loss(principal, run)
        rows: list[Reply] = []

        def decide() -> Changes:
            if [each.id for each in self._run(topic, run[0].id)] != [each.id for each in run]:
                raise InvalidRequest("What can be undone has just changed. List it again.")
            current, now_ms = [metadata.undoables[each.id] for each in run], node.clock.now_ms()
            rows[:] = map(self._row, current)
            latest = {name: new for row in reversed(rows) for name, (_, new) in row["changes"].items()}
            entry = HistoryEntry(
                EntryKind.UNDO.value,
                now_ms,
                now_ms,
                run[0].topic,
                broker=run[0].broker,
                client=principal.description,
                changes={
                    name: [latest[name], old] for row in rows for name, (old, _) in row["changes"].items()
                },
                undone=run[0].kind,
                records=rows[-1]["offsets"] or None,
            )
            undone = {keys.undo(each.id): structs.replace(each, is_undone=True).stored() for each in current}
            return self._reverting(run) | undone | history.note_change(metadata.store, entry)

        await node.amend(decide)
        await self._settle(run[0])
        return forecast.undo_receipt(rows)

    async def discard(self, principal: Principal, topic: str | None) -> Reply:
        """End the windows now, oldest first, so that what they keep leaves the disk."""
        self._authorize(principal, topic)
        await self._metadata.store.catch_up()
        changes, ids = self._open(topic), self._ids_of(topic)
        rows = list(map(self._row, changes))

        def decide(undo_id: str) -> Changes:
            change = self._metadata.undoables.get(undo_id)
            if change is None or change.is_undone:
                return {}
            return (
                undo.forgetting(change, ids)
                if topic and change.broker
                else undo.ending(self._metadata, change)
            )

        for change in changes:
            await self._node.amend(partial(decide, change.id))
        await self._node.settled()
        return forecast.undo_discarded(rows)

    def _authorize(self, principal: Principal, topic: str | None) -> None:
        authorize(principal, AclOperation.ALTER_CONFIGS, CLUSTER if topic is None else Resource.topic(topic))
        if topic is not None:  # What it brings back, or gives up, may have been deleted.
            authorize(principal, AclOperation.DELETE, Resource.topic(topic))

    def _ids_of(self, topic: str | None) -> set[str]:
        topics = self._metadata.topics_by_id.values()
        return {each.id for each in topics if topic in (None, each.former_name or each.name)}

    def _open(self, topic: str | None) -> list[Undoable]:
        now_ms, ids = self._node.clock.now_ms(), self._ids_of(topic)
        return [
            each
            for each in self._metadata.undoables.values()
            if not each.is_undone
            and now_ms < each.until_ms
            and (each.topic_id in ids or (each.broker and (topic is None or not ids.isdisjoint(each.keeps))))
        ]

    def _run(self, topic: str | None, undo_id: str | None) -> list[Undoable]:
        """A change that raised a limit again goes with the one that had lowered it, never back to that."""
        if not (changes := self._open(topic)):
            raise InvalidRequest(forecast.nothing_to_undo(topic))
        if undo_id not in (None, (latest := changes[-1]).id):
            raise InvalidRequest("That change is no longer the latest that can be undone. List them again.")
        if topic is not None and latest.broker:
            raise InvalidRequest(
                f"The latest change to {topic!r} is one of broker settings, which other topics share. To "
                "take it back, name no topic."
            )
        runs = list(undo.runs_back(changes))
        return next((each for each in runs if not self._may_lose(each)), runs[-1])

    def _may_lose(self, run: list[Undoable]) -> bool:
        is_config = run[0].kind == UndoKind.CONFIG
        return is_config and any(may_lose(each.old, each.new) for each in self._earlier_settings(run)[1])

    def _reverting(self, run: list[Undoable]) -> dict[str, Any]:
        change = run[0]
        metadata, topic = self._metadata, self._metadata.topics_by_id.get(change.topic_id or "")
        if change.kind == UndoKind.CONFIG:
            checked, affected = self._earlier_settings(run)
            require_unprotected(affected)
            if topic:
                return {keys.topic(topic.name): replace(topic, overrides=checked.values).stored()}
            return {keys.settings(_node_id(change)): checked.values}
        if topic and topic.former_name in metadata.topics:
            raise TopicAlreadyExists(
                f"A new topic {topic.former_name!r} has been made since, perhaps by a client that still "
                "writes to it. Stop such clients, set cordwood.undo.window.ms=0 on the new topic, and delete "
                "it with what it holds. Then undo again."
            )
        return undo.restoring(topic) if topic and topic.former_name else {}

    def _earlier_settings(self, run: list[Undoable]) -> tuple[Checked, list[Affected]]:
        settings, metadata, change = self._settings, self._metadata, run[0]
        if change.topic is None:
            now = metadata.store.get(keys.settings(node_id := _node_id(change)), {})
            checked = settings.check_broker_edit(node_id, undo.earlier_settings(run, now))
            return checked, settings.affected_by_broker_edit(node_id, checked.values)
        now = metadata.topic(change.topic).overrides
        checked = settings.check_topic_edit(change.topic, undo.earlier_settings(run, now))
        return checked, settings.affected_by_topic_edit(change.topic, checked.values)

    async def _require_no_loss(self, principal: Principal, run: list[Undoable]) -> None:
        """Taking back a change that raised a limit lowers it, and that could not be undone in turn."""
        if self._may_lose(run) or any("cordwood.disk.budget" in each.changes for each in run):
            change, checked = run[0], self._earlier_settings(run)[0]
            if change.topic is None:
                report = await self._insight.dry_run_broker(principal, _node_id(change), checked.values)
            else:
                report = await self._insight.dry_run_topic(principal, change.topic, checked.values)
            if report["records_lost"]:
                raise PolicyViolation(
                    f"Taking back the latest change would remove {report['records_lost']:,} record(s), so "
                    "nothing was changed. If you mean to, alter the settings instead."
                )

    async def _settle(self, change: Undoable) -> None:
        """Until every broker that answers serves what came back."""
        await self._node.undo.reconciler.done()
        if change.kind == UndoKind.TOPIC and change.topic:
            await catalog.await_leaders(self._node, [change.topic])
        for node_id in self._metadata.running_nodes:
            with contextlib.suppress(CordwoodError):
                await self._node.peers.call(node_id, SETTLE, None, seconds=_SETTLE_SECONDS)

    async def _settle_here(self, _: None) -> None:
        await self._node.refresh()
        await self._node.settled()

    def _row(self, change: Undoable) -> Reply:
        metadata, moved = self._metadata, undo.moved_partitions(self._metadata, change)
        return {
            **{
                name: getattr(change, name)
                for name in ("id", "kind", "at_ms", "until_ms", "client", "topic", "broker")
            },
            "changes": shown_changes(change.changes, of_topic=change.topic is not None),
            "partitions": len(moved),
            "offsets": sum(metadata.start_offset(each) - start for each, start in moved.items()),
        }


def _node_id(change: Undoable) -> int | None:
    return None if change.broker in (None, "default") else int(change.broker or "")
