"""Describing and altering the settings of topics and brokers."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from cordwood.cleaner.entries import EntryKind, HistoryEntry
from cordwood.config import (
    BrokerLayers,
    Checked,
    ConfigChange,
    ConfigDescription,
    apply_changes,
    check_broker,
    check_topic,
    describe_broker,
    describe_cluster_defaults,
    describe_topic,
)
from cordwood.config.table import BROKER, TOPIC
from cordwood.controller.topics import check_name
from cordwood.metadata import history, keys
from cordwood.metadata.cache import TopicMetadata
from cordwood.metadata.store import Changes
from cordwood.node.node import Node
from cordwood.node.topics import require_known_everywhere
from cordwood.service.access import CLUSTER, AclOperation, Principal, Resource, authorize
from cordwood_client.errors import InvalidConfig, InvalidRequest

logger = logging.getLogger(__name__)

_MAX_NOTED_LENGTH = 200

Edit: TypeAlias = Sequence[ConfigChange] | Mapping[str, str | None]
"""Changes to named keys, or a map that replaces all the overrides."""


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
            if validate_only:
                return {}
            noted = self._noted(principal, topic.overrides, values, topic=name)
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
            if validate_only:
                return {}
            key, values = keys.settings(node_id), results[-1].values
            broker = "default" if node_id is None else str(node_id)
            return {
                key: values,
                **self._noted(principal, self._metadata.store.get(key, {}), values, broker=broker),
            }

        await self._node.amend(decide)
        if not validate_only:
            logger.info("%s now overrides %s", keys.settings(node_id), sorted(results[-1].values))
        return results[-1]

    def check_topic_edit(self, name: str, edit: Edit) -> Checked:
        """The overrides that the topic would have. As in Kafka, a bad value comes before a missing topic."""
        known = self._metadata.topics.get(name)
        wanted = _edited(known.overrides if known else {}, edit, topic=True)
        checked = check_topic(wanted, self._metadata.layers, internal=bool(known and known.internal))
        self._metadata.topic(name)
        require_known_everywhere(self._node, checked.values)
        return checked

    def check_broker_edit(self, node_id: int | None, edit: Edit) -> Checked:
        self._require_self(node_id)
        layers = self._metadata.layers
        wanted = _edited(layers.cluster if node_id is None else layers.broker, edit, topic=False)
        checked = check_broker(wanted, layers, cluster_wide=node_id is None)
        require_known_everywhere(self._node, checked.values)
        cluster, broker = (
            (checked.values, layers.broker) if node_id is None else (layers.cluster, checked.values)
        )
        altered = BrokerLayers(layers.static, cluster, broker)
        for topic in self._metadata.topics.values():
            try:
                check_topic(topic.overrides, altered, internal=topic.internal)
            except InvalidConfig as error:
                raise InvalidConfig(
                    f"Topic {topic.name!r} would become invalid, so alter it first: {error}"
                ) from None
        return checked

    def _noted(
        self,
        principal: Principal,
        before: Mapping[str, str],
        after: Mapping[str, str],
        *,
        topic: str | None = None,
        broker: str | None = None,
    ) -> Changes:
        """The history's share of the commit that makes the change."""
        known = BROKER if topic is None else TOPIC
        changes = {
            name[:_MAX_NOTED_LENGTH]: [_shown(each.get(name), name in known) for each in (before, after)]
            for name in sorted({*before, *after})
            if before.get(name) != after.get(name)
        }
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


def _shown(value: str | None, is_known: bool) -> str | None:
    # The value of a setting that Cordwood does not know can be a secret.
    return value and (value[:_MAX_NOTED_LENGTH] if is_known else "(hidden)")


def _edited(current: Mapping[str, str], edit: Edit, *, topic: bool) -> Mapping[str, str | None]:
    return edit if isinstance(edit, Mapping) else apply_changes(current, edit, topic=topic)
