"""Precedence: which of the places that can set a value does set it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property, lru_cache
from typing import NamedTuple

from cordwood.config.table import BROKER, BROKER_FORMS, TOPIC, TOPIC_FORMS, Mode, Setting
from cordwood.config.values import Value, render


class ConfigSource(IntEnum):
    """The layers, strongest first, with Kafka's ids and names."""

    DYNAMIC_TOPIC_CONFIG = 1
    DYNAMIC_BROKER_CONFIG = 2
    DYNAMIC_DEFAULT_BROKER_CONFIG = 3
    STATIC_BROKER_CONFIG = 4
    DEFAULT_CONFIG = 5
    DYNAMIC_GROUP_CONFIG = 8


@dataclass(frozen=True, slots=True)
class Origin:
    """A key and its value as one layer holds them, in the key's own unit."""

    name: str
    value: str
    source: ConfigSource


class Effective(NamedTuple):
    """The value that a topic setting takes, and where it comes from."""

    value: Value
    origin: Origin


_DEFAULTS = {name: render(row.default) for name, row in BROKER.items() if row.default is not None}
_TIMES_WITH_FORMS = {name for name, forms in (TOPIC_FORMS | BROKER_FORMS).items() if len(forms) > 1}


@dataclass(frozen=True)
class BrokerLayers:
    """A broker's checked settings: given at its start, altered live for all brokers, and for it alone."""

    static: Mapping[str, str]
    cluster: Mapping[str, str] = field(default_factory=dict)
    broker: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # Copies, since what is derived from the layers is cached.
        for layer in ("static", "cluster", "broker"):
            object.__setattr__(self, layer, dict(getattr(self, layer)))

    def origins(self, name: str) -> Iterator[Origin]:
        """Everything that sets this broker setting, under any of its names, strongest first."""
        for source, layer in (
            (ConfigSource.DYNAMIC_BROKER_CONFIG, self.broker),
            (ConfigSource.DYNAMIC_DEFAULT_BROKER_CONFIG, self.cluster),
            (ConfigSource.STATIC_BROKER_CONFIG, self.static),
            (ConfigSource.DEFAULT_CONFIG, _DEFAULTS),
        ):
            for form in BROKER_FORMS.get(name, (name,)):
                if form in layer:
                    yield Origin(form, layer[form], source)

    def value(self, name: str) -> Value | None:
        """The broker setting's value, converted from whichever form supplies it."""
        origin = next(self.origins(name), None)
        return None if origin is None else _broker_value(origin)

    @cached_property
    def mode(self) -> Mode:
        return Mode(next(self.origins("cordwood.mode")).value)

    @cached_property
    def topic_defaults(self) -> Mapping[str, Effective]:
        """What a topic without overrides gets."""
        defaults = {}
        for name, row in TOPIC.items():
            if row.broker:
                origin = next(self.origins(row.broker))
                defaults[name] = Effective(_broker_value(origin), origin)
            elif row.default is not None:
                defaults[name] = Effective(
                    row.default, Origin(name, render(row.default), ConfigSource.DEFAULT_CONFIG)
                )
        return defaults


@lru_cache(maxsize=512)
def _broker_value(origin: Origin) -> Value:
    return _converted(BROKER[origin.name], origin.value)


def _converted(row: Setting, text: str) -> Value:
    value = row.parse(text)
    if row.name in _TIMES_WITH_FORMS:
        assert isinstance(value, int)
        return max(-1, value * row.unit_ms)  # Every negative time means "no limit", which is -1.
    return value


def effective_settings(
    overrides: Mapping[str, str], layers: BrokerLayers, *, internal: bool
) -> dict[str, Effective]:
    """A topic's overrides laid over the broker's defaults, under the names that Kafka knows."""
    settings = dict(layers.topic_defaults)
    for name, text in overrides.items():
        row = TOPIC[name]
        if name == strongest_form(TOPIC_FORMS[name], overrides):
            origin = Origin(name, text, ConfigSource.DYNAMIC_TOPIC_CONFIG)
            settings[row.stands_for or name] = Effective(_converted(row, text), origin)
    if internal:
        settings["cordwood.mode"] = Effective(
            "kafka", Origin("cordwood.mode", "kafka", ConfigSource.DEFAULT_CONFIG)
        )
    return settings


def strongest_form(forms: tuple[str, ...], layer: Mapping[str, object]) -> str | None:
    return next((form for form in forms if form in layer), None)
