"""Describing and altering the settings of topics and brokers."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from cordwood.cluster import Node, Topic, keys
from cordwood.cluster.store import Changes
from cordwood.cluster.topics import check_name
from cordwood.config import (
    BrokerLayers,
    Change,
    Checked,
    ConfigEntry,
    apply_changes,
    check_broker,
    check_topic,
    describe_broker,
    describe_cluster_defaults,
    describe_topic,
)
from cordwood_client.errors import InvalidConfig, InvalidRequest

logger = logging.getLogger(__name__)

Edit: TypeAlias = Sequence[Change] | Mapping[str, str | None]
"""Changes to named keys, or a map that replaces all the overrides."""


class Settings:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._metadata = node.metadata

    async def describe_topic(self, name: str) -> list[ConfigEntry]:
        check_name(name)
        await self._node.refresh()
        return self.entries_of(self._metadata.topic(name))

    def entries_of(self, topic: Topic) -> list[ConfigEntry]:
        return describe_topic(topic.overrides, self._metadata.layers, internal=topic.internal)

    async def describe_broker(self, node_id: int | None) -> list[ConfigEntry]:
        """None stands for the defaults of all brokers."""
        self._require_self(node_id)
        await self._node.refresh()
        describe = describe_cluster_defaults if node_id is None else describe_broker
        return describe(self._metadata.layers)

    async def alter_topic(self, name: str, edit: Edit, *, validate_only: bool = False) -> Checked:
        metadata = self._metadata
        results: list[Checked] = []

        def decide() -> Changes:
            # As in Kafka, a bad value is reported before a missing topic.
            known = metadata.topics.get(name)
            wanted = _edited(known.overrides if known else {}, edit, topic=True)
            results.append(check_topic(wanted, metadata.layers, internal=bool(known and known.internal)))
            altered = replace(metadata.topic(name), overrides=results[-1].values)
            return {} if validate_only else {keys.topic(name): altered.stored()}

        await self._node.amend(decide)
        if not validate_only:
            logger.info("Topic %s now overrides %s", name, results[-1].values)
        return results[-1]

    async def alter_broker(self, node_id: int | None, edit: Edit, *, validate_only: bool = False) -> Checked:
        """None stands for the defaults of all brokers."""
        self._require_self(node_id)
        results: list[Checked] = []

        def decide() -> Changes:
            results.append(self._check_broker(node_id, edit))
            return {} if validate_only else {keys.settings(node_id): results[-1].values}

        await self._node.amend(decide)
        if not validate_only:
            logger.info("%s now overrides %s", keys.settings(node_id), results[-1].values)
        return results[-1]

    def _check_broker(self, node_id: int | None, edit: Edit) -> Checked:
        layers = self._metadata.layers
        wanted = _edited(layers.cluster if node_id is None else layers.broker, edit, topic=False)
        checked = check_broker(wanted, layers, cluster_wide=node_id is None)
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

    def _require_self(self, node_id: int | None) -> None:
        if node_id not in (None, self._node.node_id):
            raise InvalidRequest(
                f"Unexpected broker id, expected {self._node.node_id} or empty string, but received "
                f"{node_id}. "
                "Send the request to the broker that it names."
            )


def _edited(current: Mapping[str, str], edit: Edit, *, topic: bool) -> Mapping[str, str | None]:
    return edit if isinstance(edit, Mapping) else apply_changes(current, edit, topic=topic)
