"""The settings under which a copied topic is judged, and which of them are known to be its real ones."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from cordwood.cli.inspect.kafka_directory import METADATA_TOPIC, KafkaPartitionFolder
from cordwood.cli.inspect.metadata_log import ClusterMetadata, read_metadata
from cordwood.config import BrokerLayers, ConfigSource, TopicConfig, check_static, check_topic, resolve_topic
from cordwood.config.removal_keys import BROKER_KEYS, COMPACTION, RETENTION, TOPIC_KEYS, only
from cordwood.config.table import BROKER_FORMS, TOPIC
from cordwood.forecast import Caveats, limits_of
from cordwood.metadata.cache import OFFSETS_TOPIC, TRANSACTIONS_TOPIC
from cordwood_client.errors import CorruptMessage, InvalidRequest
from cordwood_client.properties import read_properties
from cordwood_client.tools.arguments import notice

_COORDINATORS_SETTINGS = {"cleanup.policy": "compact", "segment.bytes": "104857600"}


class CopySettings:
    def __init__(
        self, log_dir: Path, given: Mapping[str, str], metadata_dir: Path | None, properties: Path | None
    ) -> None:
        """`given` is what the user wants to try, or says is so. The files tell what is so."""
        self._metadata = _find_metadata(log_dir, metadata_dir)
        self._has_properties = properties is not None
        file = only(BROKER_KEYS, read_properties(properties)) if properties else {}
        live = {node: only(BROKER_KEYS, each) for node, each in self._metadata.broker_settings.items()}
        cluster, node_id = live.pop("", {}), _property(log_dir / "meta.properties", "node.id")
        self._knows_broker = node_id is not None or not any(live.values())
        self._real = BrokerLayers({"cordwood.mode": "kafka", **file}, cluster, live.pop(node_id or "", {}))
        self._other_brokers = [replace(self._real, broker=each) for each in ({}, *live.values())]

        for_broker = {name: value for name, value in given.items() if name.startswith("log.")}
        tried = check_static({"cordwood.mode": "kafka"}, {}, for_broker).values
        self.layers = replace(self._real, broker=_replacing(self._real.broker, tried))
        self._given_for_broker = for_broker.keys()
        self._given = check_topic(
            {name: given[name] for name in given.keys() - for_broker}, self.layers
        ).values

    def of(self, topic: str, folders: Sequence[KafkaPartitionFolder]) -> tuple[TopicConfig, Caveats]:
        ids = {_property(each.path / "partition.metadata", "topic_id") for each in folders} - {None}
        names = self._metadata.topic_names
        # A topic of that name with another id was made after the folder's was deleted, or in another cluster.
        is_listed = topic in names.values() and all(names.get(each) == topic for each in ids)
        own = only(TOPIC_KEYS, self._metadata.topic_settings.get(topic, {})) if is_listed else {}
        if not is_listed and topic in (OFFSETS_TOPIC, TRANSACTIONS_TOPIC):
            own = _COORDINATORS_SETTINGS
        real = resolve_topic(own, self._real)
        config = resolve_topic(_replacing(own, self._given), self.layers)

        def is_given(name: str) -> bool:
            origin = config.origin(name)
            on_topic = origin.source is ConfigSource.DYNAMIC_TOPIC_CONFIG
            return origin.name in (self._given if on_topic else self._given_for_broker)

        def is_known(name: str) -> bool:
            source = real.origin(name).source
            from_broker = self._knows_broker and (
                self._has_properties or source < ConfigSource.STATIC_BROKER_CONFIG
            )
            return is_listed and (source is ConfigSource.DYNAMIC_TOPIC_CONFIG or from_broker)

        deciding = ["cleanup.policy", *RETENTION * config.delete, *COMPACTION * config.compact]
        caveats = Caveats(
            elsewhere=[limits_of(resolve_topic(own, each)) for each in self._other_brokers],
            given=[name for name in (*deciding, "cordwood.mode") if is_given(name)],
            unknown=[name for name in deciding if not is_given(name) and not is_known(name)],
        )
        return config, caveats


def _replacing(layer: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
    """A given value also replaces the stronger forms of its setting, such as milliseconds for hours."""
    forms = {form for name in given for form in BROKER_FORMS.get(name, ())}
    forms |= {TOPIC[name].stands_for for name in given if name in TOPIC}
    return {**{name: value for name, value in layer.items() if name not in forms}, **given}


def _property(path: Path, name: str) -> str | None:
    return read_properties(path).get(name) if path.exists() else None


def _find_metadata(log_dir: Path, named: Path | None) -> ClusterMetadata:
    """Empty if there is none that can be relied on."""
    folder = f"{METADATA_TOPIC}-0"
    path = named if named and named.name == folder else (named or log_dir) / folder
    if named and not path.is_dir():
        raise InvalidRequest(f"{named} has no folder {folder}. Name a copy of Kafka's metadata.log.dir.")
    try:
        return read_metadata(path) if path.is_dir() else ClusterMetadata()
    except CorruptMessage as error:
        notice(f"Note: the topics' settings are unknown. {error}")
        return ClusterMetadata()
