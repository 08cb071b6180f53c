"""Settings as Kafka's DescribeConfigs reports them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import dropwhile

from cordwood.config import foreign
from cordwood.config.layers import BrokerLayers, ConfigSource, Origin, effective_settings
from cordwood.config.table import BROKER, NO_EFFECT, TOPIC, TOPIC_FORMS, Mode, Setting
from cordwood.config.values import Type, render

_ONLY_IF_SET = ("leader.replication.throttled.rate", "follower.replication.throttled.rate")
"""Kafka has no default to show for these."""


@dataclass(frozen=True, slots=True)
class Synonym:
    name: str
    value: str | None
    """None if the setting is sensitive."""
    source: ConfigSource


@dataclass(frozen=True, slots=True)
class ConfigDescription:
    name: str
    value: str | None
    type: str
    source: ConfigSource
    read_only: bool
    sensitive: bool
    synonyms: tuple[Synonym, ...]
    """Everything that sets the value, strongest first. The first gives `source`."""
    documentation: str


def describe_topic(
    overrides: Mapping[str, str], layers: BrokerLayers, *, internal: bool = False
) -> list[ConfigDescription]:
    """Every topic setting. In mode `kafka` the list is Kafka's own, plus what else the topic sets."""
    settings = effective_settings(overrides, layers, internal=internal)
    values = {name: render(setting.value) for name, setting in settings.items()} | dict(overrides)
    if values["cordwood.mode"] == Mode.KAFKA:
        values = {
            name: value
            for name, value in values.items()
            if name in overrides or not name.startswith("cordwood.")
        }
    return [
        entry_for(TOPIC[name], values[name], _topic_synonyms(TOPIC[name], overrides, layers), read_only=False)
        for name in sorted(values)
    ]


def describe_broker(layers: BrokerLayers) -> list[ConfigDescription]:
    """Every setting of this broker."""
    return [
        _broker_entry(name, layers, layers.mode)
        for name in sorted({*(BROKER.keys() - _ONLY_IF_SET), *layers.cluster, *layers.broker})
    ]


def describe_cluster_defaults(layers: BrokerLayers) -> list[ConfigDescription]:
    """Only what was altered live for all brokers."""
    alone = BrokerLayers({}, layers.cluster)
    entries = (_broker_entry(name, alone, layers.mode) for name in sorted(layers.cluster))
    return [
        replace(
            entry, synonyms=tuple(synonym for synonym in entry.synonyms if synonym.source is entry.source)
        )
        for entry in entries
    ]


def _topic_synonyms(row: Setting, overrides: Mapping[str, str], layers: BrokerLayers) -> tuple[Synonym, ...]:
    forms = (row.name,) if row.stands_for else TOPIC_FORMS[row.name]
    own = [
        Synonym(name, overrides[name], ConfigSource.DYNAMIC_TOPIC_CONFIG)
        for name in forms
        if name in overrides
    ]
    return (*own, *_broker_synonyms(row.broker, layers)) if row.broker else tuple(own)


def _broker_synonyms(name: str, layers: BrokerLayers) -> tuple[Synonym, ...]:
    # Kafka's list starts at the first entry with this very name, so a log.retention.hours in the file can
    # supply retention.ms and get no credit. One altered live, which Kafka does not allow, is always listed.
    def is_skipped(origin: Origin) -> bool:
        altered_live = origin.source < ConfigSource.STATIC_BROKER_CONFIG
        return origin.name != name and not (altered_live and BROKER[origin.name].stands_for)

    return tuple(Synonym(o.name, o.value, o.source) for o in dropwhile(is_skipped, layers.origins(name)))


def _broker_entry(name: str, layers: BrokerLayers, mode: Mode) -> ConfigDescription:
    origins = tuple(layers.origins(name))
    if name not in BROKER:
        return _foreign_entry(name, origins)
    # A value that was altered live hides the setting's other forms in the layers below it.
    visible = (origins[0].source, ConfigSource.DEFAULT_CONFIG) if origins else ()
    value = next(
        (origin.value for origin in origins if origin.name == name and origin.source in visible), None
    )
    return entry_for(
        BROKER[name], value, _broker_synonyms(name, layers), read_only=not BROKER[name].is_live(mode)
    )


def _foreign_entry(name: str, origins: tuple[Origin, ...]) -> ConfigDescription:
    unknown = not foreign.is_kafka_setting(name)  # A key that nobody knows can hold a secret.
    synonyms = tuple(Synonym(name, None if unknown else origin.value, origin.source) for origin in origins)
    return ConfigDescription(
        name,
        synonyms[0].value,
        "password" if unknown else Type.STRING.value,
        synonyms[0].source,
        read_only=unknown,
        sensitive=unknown,
        synonyms=synonyms,
        documentation=NO_EFFECT,
    )


def entry_for(
    row: Setting, value: str | None, synonyms: tuple[Synonym, ...], *, read_only: bool
) -> ConfigDescription:
    source = synonyms[0].source if synonyms else ConfigSource.DEFAULT_CONFIG
    if sensitive := row.type is Type.PASSWORD:
        value, synonyms = None, tuple(replace(synonym, value=None) for synonym in synonyms)
    return ConfigDescription(row.name, value, row.type.value, source, read_only, sensitive, synonyms, row.doc)
