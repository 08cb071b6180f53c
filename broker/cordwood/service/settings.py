"""Describing and altering the settings of topics and brokers."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from cordwood.cleaner.entries import EntryKind, HistoryEntry
from cordwood.config import (
    BrokerLayers,
    Checked,
    ConfigChange,
    ConfigDescription,
    TopicConfig,
    apply_changes,
    check_broker,
    check_topic,
    describe_broker,
    describe_cluster_defaults,
    describe_topic,
    resolve_topic,
)
from cordwood.config.table import BROKER, TOPIC
from cordwood.config.tightening import may_lose, tightened
from cordwood.controller.topics import check_name
from cordwood.metadata import history, keys, undo
from cordwood.metadata.cache import TopicMetadata
from cordwood.metadata.store import Changes
from cordwood.metadata.undoables import Undoable, UndoKind
from cordwood.node.node import Node
from cordwood.node.topics import require_known_everywhere
from cordwood.service.access import CLUSTER, AclOperation, Principal, Resource, authorize
from cordwood_client.errors import InvalidConfig, InvalidRequest, PolicyViolation

logger = logging.getLogger(__name__)

_MAX_NOTED_LENGTH = 200

Edit: TypeAlias = Sequence[ConfigChange] | Mapping[str, str | None]
"""Changes to named keys, or a map that replaces all the overrides."""


class Affected(NamedTuple):
    """A topic, with its settings before and after a change."""

    topic: TopicMetadata
    old: TopicConfig
    new: TopicConfig

    @property
    def forbidden(self) -> list[str]:
        """The settings whose change the topic's protection refuses."""
        return tightened(self.old, self.new) if self.old.deletion_protection else []


class Settings:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._metadata = node.metadata

    async def describe_topic(self, principal: Principal, name: str) -> list[ConfigDescription]:
        authorize(principal, AclOperation.DESCRIBE_CONFIGS, Resource.topic(name))
        check_name(name)
        return self.entries_of(await self._node.refreshed_topic(name))

    def entries_of(self, topic: TopicMetadata) -> list[ConfigDescription]:
        return describe_topic(topic.overrides, self._metadata.layers, internal=topic.internal)

    async def describe_broker(self, principal: Principal, node_id: int | None) -> list[ConfigDescription]:
        """None stands for the defaults of all brokers."""
        authorize(principal, AclOperation.DESCRIBE_CONFIGS, CLUSTER)
        self._require_self(node_id)
        await self._node.refresh()
        describe = describe_cluster_defaults if node_id is None else describe_broker
        return describe(self._metadata.layers)

    async def alter_topic(
        self, principal: Principal, name: str, edit: Edit, *, validate_only: bool = False
    ) -> Checked:
        authorize(principal, AclOperation.ALTER_CONFIGS, Resource.topic(name))
        results: list[Checked] = []

        def decide() -> Changes:
            results.append(self.check_topic_edit(name, edit))
            topic, values = self._metadata.topic(name), results[-1].values
            affected = self.affected_by_topic_edit(name, values)
            require_unprotected(affected)
            if validate_only:
                return {}
            noted = self._noted(principal, topic.overrides, values, topic=name)
            noted |= self._undoable(principal, topic.overrides, values, affected, topic=topic)
            return {keys.topic(name): replace(topic, overrides=values).stored(), **noted}

        await self._node.amend(decide)
        if not validate_only:
            logger.info("Topic %s now overrides %s", name, results[-1].values)
        return results[-1]

    async def alter_broker(
        self, principal: Principal, node_id: int | None, edit: Edit, *, validate_only: bool = False
    ) -> Checked:
        """None stands for the defaults of all brokers."""
        authorize(principal, AclOperation.ALTER_CONFIGS, CLUSTER)
        results: list[Checked] = []

        def decide() -> Changes:
            results.append(self.check_broker_edit(node_id, edit))
            key, values = keys.settings(node_id), results[-1].values
            affected = self.affected_by_broker_edit(node_id, values)
            require_unprotected(affected)
            if validate_only:
                return {}
            before, broker = self._metadata.store.get(key, {}), "default" if node_id is None else str(node_id)
            noted = self._noted(principal, before, values, broker=broker)
            return {
                key: values,
                **noted,
                **self._undoable(principal, before, values, affected, broker=broker),
            }

        await self._node.amend(decide)
        if not validate_only:
            logger.info("%s now overrides %s", keys.settings(node_id), sorted(results[-1].values))
        return results[-1]

    def check_topic_edit(self, name: str, edit: Edit) -> Checked:
        """The overrides that the topic would have. As in Kafka, a bad value comes before a missing topic."""
        known = self._metadata.topics.get(name)
        wanted = edited(known.overrides if known else {}, edit, topic=True)
        checked = check_topic(wanted, self._metadata.layers, internal=bool(known and known.internal))
        self._metadata.topic(name)
        require_known_everywhere(self._node, checked.values)
        return checked

    def check_broker_edit(self, node_id: int | None, edit: Edit) -> Checked:
        self._require_self(node_id)
        layers = self._metadata.layers
        wanted = edited(layers.cluster if node_id is None else layers.broker, edit, topic=False)
        checked = check_broker(wanted, layers, cluster_wide=node_id is None)
        require_known_everywhere(self._node, checked.values)
        altered = self._layers_with(node_id, checked.values)
        for topic in self._metadata.topics.values():
            try:
                check_topic(topic.overrides, altered, internal=topic.internal)
            except InvalidConfig as error:
                raise InvalidConfig(
                    f"Topic {topic.name!r} would become invalid, so alter it first: {error}"
                ) from None
        return checked

    def affected_by_topic_edit(self, name: str, overrides: Mapping[str, str]) -> list[Affected]:
        return [self._affected(self._metadata.topic(name), overrides, self._metadata.layers)]

    def affected_by_broker_edit(self, node_id: int | None, values: Mapping[str, str]) -> list[Affected]:
        layers = self._layers_with(node_id, values)
        topics = (each for each in self._metadata.topics.values() if not each.internal)
        return [self._affected(each, each.overrides, layers) for each in topics]

    def _affected(self, topic: TopicMetadata, overrides: Mapping[str, str], layers: BrokerLayers) -> Affected:
        return Affected(
            topic, self._metadata.config(topic.id), resolve_topic(overrides, layers, internal=topic.internal)
        )

    def _layers_with(self, node_id: int | None, values: Mapping[str, str]) -> BrokerLayers:
        layers = self._metadata.layers
        return replace(layers, cluster=values) if node_id is None else replace(layers, broker=values)

    def _undoable(
        self,
        principal: Principal,
        before: Mapping[str, str],
        after: Mapping[str, str],
        affected: Sequence[Affected],
        *,
        topic: TopicMetadata | None = None,
        broker: str | None = None,
    ) -> Changes:
        """Undo's share of the commit that makes the change. One of the window alone is not worth it."""
        metadata, changes = self._metadata, _differences(before, after)
        windows = {each.topic.id: max(each.old.undo_window_ms, each.new.undo_window_ms) for each in affected}
        keeps = [
            each.topic.id for each in affected if windows[each.topic.id] and may_lose(each.old, each.new)
        ]
        own_ms = windows[topic.id] if topic else metadata.broker_config.undo_window_ms
        window_ms = undo.window_ms(metadata, min((windows[each] for each in keeps), default=own_ms))
        if not window_ms or changes.keys() <= {"cordwood.undo.window.ms"} or (topic and topic.internal):
            return {}
        now_ms = self._node.clock.now_ms()
        change = Undoable(
            self._node.env.new_id(),
            UndoKind.CONFIG.value,
            now_ms,
            now_ms + window_ms,
            principal.description,
            topic=topic.name if topic else None,
            topic_id=topic.id if topic else None,
            broker=broker,
            changes=changes,
            keeps=keeps,
        )
        return undo.note_undoable(metadata, change)

    def _noted(
        self,
        principal: Principal,
        before: Mapping[str, str],
        after: Mapping[str, str],
        *,
        topic: str | None = None,
        broker: str | None = None,
    ) -> dict[str, Any]:
        """The history's share of the commit that makes the change."""
        changes = shown_changes(_differences(before, after), of_topic=topic is not None)
        now_ms, client = self._node.clock.now_ms(), principal.description
        entry = HistoryEntry(
            EntryKind.CONFIG.value, now_ms, now_ms, topic, broker=broker, client=client, changes=changes
        )
        return history.note_change(self._metadata.store, entry) if changes else {}

    def _require_self(self, node_id: int | None) -> None:
        if node_id not in (None, self._node.node_id):
            raise InvalidRequest(
                f"Unexpected broker id, expected {self._node.node_id} or empty string, but received "
                f"{node_id}. Send the request to the broker that it names."
            )


def require_unprotected(affected: Iterable[Affected]) -> None:
    for each in affected:
        if names := each.forbidden:
            raise PolicyViolation(
                f"Topic {each.topic.name!r} is protected, and this change of {' and '.join(names)} "
                "would remove its records sooner, so nothing was changed. If you mean to, first set "
                "cordwood.deletion.protection=false on it."
            )


def shown_changes(
    changes: Mapping[str, Sequence[str | None]], *, of_topic: bool
) -> dict[str, Sequence[str | None]]:
    known = TOPIC if of_topic else BROKER
    return {
        name[:_MAX_NOTED_LENGTH]: [_shown(each, name in known) for each in pair]
        for name, pair in changes.items()
    }


def _differences(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, list[str | None]]:
    pairs = {name: [before.get(name), after.get(name)] for name in sorted({*before, *after})}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def _shown(value: str | None, is_known: bool) -> str | None:
    # The value of a setting that Cordwood does not know can be a secret.
    return value and (value[:_MAX_NOTED_LENGTH] if is_known else "(hidden)")


def edited(current: Mapping[str, str], edit: Edit, *, topic: bool) -> Mapping[str, str | None]:
    return edit if isinstance(edit, Mapping) else apply_changes(current, edit, topic=topic)
