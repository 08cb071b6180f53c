"""Settings as Kafka's DescribeConfigs reports them."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import dropwhile

from . import foreign
from .layers import BrokerLayers, Origin, Source, effective_settings
from .table import BROKER, TOPIC, TOPIC_FORMS, Mode, Setting
from .values import Type, render

Synonym = Origin


@dataclass(frozen=True, slots=True)
class ConfigEntry:
    name: str
    value: str | None
    type: str
    source: Source
    read_only: bool
    sensitive: bool
    synonyms: tuple[Synonym, ...]
    """Everything that sets the value, strongest first. The first gives `source`."""
    documentation: str


def describe_topic(
    overrides: Mapping[str, str], layers: BrokerLayers, *, internal: bool = False
) -> list[ConfigEntry]:
    """Every topic setting. In mode `kafka` the list is Kafka's own, unless the topic itself sets the mode."""
    settings = effective_settings(overrides, layers, internal=internal)
    values = {name: render(setting.value) for name, setting in settings.items()} | dict(overrides)
    if values["cordwood.mode"] == Mode.KAFKA and "cordwood.mode" not in overrides:
        del values["cordwood.mode"]
    return [
        _entry(TOPIC[name], values[name], _topic_synonyms(TOPIC[name], overrides, layers), read_only=False)
        for name in sorted(values)
    ]


def describe_broker(layers: BrokerLayers) -> list[ConfigEntry]:
    """Every setting of this broker."""
    return [
        _broker_entry(name, layers, layers.mode)
        for name in sorted({*BROKER, *layers.cluster, *layers.broker})
    ]


def describe_cluster_defaults(layers: BrokerLayers) -> list[ConfigEntry]:
    """Only what was altered live for all brokers."""
    alone = BrokerLayers(layers.static, layers.cluster)
    return [_broker_entry(name, alone, layers.mode) for name in sorted(layers.cluster)]


def _topic_synonyms(row: Setting, overrides: Mapping[str, str], layers: BrokerLayers) -> tuple[Synonym, ...]:
    forms = (row.name,) if row.stands_for else TOPIC_FORMS[row.name]
    own = [Synonym(name, overrides[name], Source.DYNAMIC_TOPIC_CONFIG) for name in forms if name in overrides]
    if not row.broker:
        return tuple(own)

    # Kafka's list starts at the first entry in milliseconds, so a log.retention.hours in the file supplies
    # the value and gets no credit. One that was altered live, which Kafka does not allow, is listed.
    def is_skipped(origin: Origin) -> bool:
        return origin.name != row.broker and origin.source >= Source.STATIC_BROKER_CONFIG

    return (*own, *dropwhile(is_skipped, layers.origins(row.broker)))


def _broker_entry(name: str, layers: BrokerLayers, mode: Mode) -> ConfigEntry:
    synonyms = tuple(layers.origins(name))
    if name not in BROKER:
        return _foreign_entry(name, synonyms)
    # A value that was altered live hides the setting's other forms in the layers below it.
    visible = (synonyms[0].source, Source.DEFAULT_CONFIG) if synonyms else ()
    value = next((s.value for s in synonyms if s.name == name and s.source in visible), None)
    return _entry(BROKER[name], value, synonyms, read_only=not BROKER[name].is_live(mode))


def _foreign_entry(name: str, synonyms: tuple[Synonym, ...]) -> ConfigEntry:
    doc, source = "Has no effect in Cordwood.", synonyms[0].source
    if foreign.is_kafka_setting(name):
        return ConfigEntry(name, synonyms[0].value, Type.STRING.value, source, False, False, synonyms, doc)
    # A key that nobody knows can hold a secret.
    return ConfigEntry(name, None, "password", source, True, True, (), doc)


def _entry(row: Setting, value: str | None, synonyms: tuple[Synonym, ...], *, read_only: bool) -> ConfigEntry:
    source = synonyms[0].source if synonyms else Source.DEFAULT_CONFIG
    return ConfigEntry(row.name, value, row.type.value, source, read_only, False, synonyms, row.doc)
