"""Whether a set of overrides can be accepted. Errors start with Kafka's words, and add the remedy."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from cordwood.config import foreign
from cordwood.config.layers import BrokerLayers, strongest_form
from cordwood.config.names import broker_key_for, topic_key_for
from cordwood.config.old_names import without_old_topic_keys
from cordwood.config.resolve import TopicConfig, resolve_topic
from cordwood.config.table import (
    BROKER,
    BROKER_ALIASES,
    BROKER_FORMS,
    TOPIC,
    TOPIC_FORMS,
    Live,
    Mode,
    Setting,
)
from cordwood.config.values import invalid, quoted, render
from cordwood_client.errors import InvalidConfig, InvalidRequest

_NOT_FOR_INTERNAL_TOPICS = frozenset(
    ("cordwood.retention.hold.groups", "cordwood.compaction.strategy", "cordwood.removal.paused")
)


@dataclass(frozen=True, slots=True)
class Checked:
    values: dict[str, str]
    """The whole set, in normal form, ready to be stored."""
    warnings: tuple[str, ...]


def check_topic(
    overrides: Mapping[str, str | None], layers: BrokerLayers, *, internal: bool = False
) -> Checked:
    """Check all that a topic would override, under the mode that it would then have."""
    given = _without_nulls(overrides, InvalidConfig, "Null value not supported for topic configs:")
    mode = mode_set_by(given) or (Mode.KAFKA if internal else layers.mode)
    if internal and mode is not Mode.KAFKA:
        raise invalid("cordwood.mode", mode, "Internal topics are always in mode kafka")
    given, about_old_keys = without_old_topic_keys(given) if mode is Mode.EXACT else (given, [])
    for name, text in given.items():
        _check_topic_key(name, text, mode)
    values = {name: normalise(TOPIC[name], text, mode) for name, text in given.items()}
    config = resolve_topic(values, layers)
    _check_lags(config)
    if config.compaction_strategy == "header" and not config.compaction_header:
        raise InvalidConfig(
            "cordwood.compaction.strategy=header needs the header's name. Set cordwood.compaction.header too."
        )
    if internal and (own := sorted(values.keys() & _NOT_FOR_INTERNAL_TOPICS)):
        raise InvalidConfig(f"{own[0]} cannot be set on a topic that holds the broker's own state.")
    return Checked(values, (*about_old_keys, *_topic_warnings(values, config)))


def check_broker(values: Mapping[str, str | None], layers: BrokerLayers, *, cluster_wide: bool) -> Checked:
    """Check all that one live layer would hold. Topics inherit from it, so check each of them afterwards."""
    given = _without_nulls(values, InvalidRequest, "Null value not supported for :")
    try:
        return _check_live_layer(given, layers, "cluster" if cluster_wide else "broker")
    except InvalidConfig as error:
        raise InvalidRequest(str(error)) from None  # Kafka's code for any fault in a broker's settings.


def _check_live_layer(given: dict[str, str], layers: BrokerLayers, layer: str) -> Checked:
    own_mode = mode_set_by(given)
    mode = replace(layers, **{layer: {"cordwood.mode": own_mode} if own_mode else {}}).mode
    values = _normalise_live(given, mode)
    changed = replace(layers, **{layer: values})
    if mode is not layers.mode:
        for other in (changed.cluster, changed.broker):
            _normalise_live(other, mode)
    check_topic_defaults(values, changed)
    idle = [f"{quoted(name)} has no effect in Cordwood." for name in values if is_idle(name, values[name])]
    unlike_kafka = [
        f"Kafka would refuse to alter {name} live."
        + (f" It takes {BROKER[name].stands_for}." if BROKER[name].stands_for else "")
        for name in values
        if name in BROKER and BROKER[name].live is Live.IN_EXACT
    ]
    return Checked(values, (*idle, *unlike_kafka, *layer_warnings(values, BROKER, BROKER_FORMS)))


def _normalise_live(given: Mapping[str, str], mode: Mode) -> dict[str, str]:
    if fixed := [name for name in given if _needs_restart(name, mode)]:
        live_form = BROKER_FORMS.get(fixed[0], fixed)[0]
        remedy = "Set them at the start" if live_form == fixed[0] else f"Use {live_form}"
        names = quoted(", ".join(fixed))
        raise InvalidConfig(f"Cannot update these configs dynamically: [{names}]. {remedy} instead.")
    values = {}
    for name, text in given.items():
        if name in BROKER:
            values[name] = normalise(BROKER[name], text, mode)
            continue
        foreign.refuse_if_unsafe_live(name, text)
        if mode is Mode.EXACT:  # Kafka stores any key that it does not know.
            refuse_if_mistaken(name)
        values[name] = text
    return values


def _needs_restart(name: str, mode: Mode) -> bool:
    if name in BROKER:
        return not BROKER[name].is_live(mode)
    return name in BROKER_ALIASES or foreign.needs_restart_in_kafka(name)


def mode_set_by(layer: Mapping[str, str]) -> Mode | None:
    text = layer.get("cordwood.mode")
    return None if text is None else Mode(normalise(TOPIC["cordwood.mode"], text, Mode.EXACT))


def normalise(row: Setting, text: str, mode: Mode) -> str:
    value = row.parse(text)
    for rule in (row.kafka_rule if mode is Mode.KAFKA else None, row.rule):
        if rule is not None:
            rule.check(row.name, value)
    return render(value)


def refuse_if_mistaken(unknown: str) -> None:
    """Refuse a key that is not a broker setting, if it was plainly meant as one."""
    if foreign.is_kafka_setting(unknown) or (meant := broker_key_for(unknown)) is None:
        return
    if unknown in TOPIC:
        raise InvalidConfig(f"{unknown} is a topic setting. The broker's default for it is {meant}.")
    raise InvalidConfig(f"Unknown broker config name: {quoted(unknown)}. Did you mean {meant}?")


def is_idle(name: str, value: str) -> bool:
    """Whether an accepted broker setting asks for something that Cordwood does not do."""
    return name not in BROKER or _is_idle(BROKER[name], value)


def _is_idle(row: Setting, value: str) -> bool:
    return row.inert and row.parse(value) != row.default


def check_topic_defaults(layer: Mapping[str, str], layers: BrokerLayers) -> None:
    """The limits that span several names. The layer must also hold alone, once those above it are gone."""
    alone = resolve_topic({}, BrokerLayers(layer))
    for broken, name, limit in (
        (alone.retention_ms == 0, "log.retention.ms", "unlimited (-1) or, greater than or equal to 1"),
        (alone.segment_ms < 1, "log.roll.ms", "greater than or equal to 1"),
        (alone.segment_jitter_ms < 0, "log.roll.jitter.ms", "greater than or equal to 0"),
    ):
        if broken:
            form = strongest_form(BROKER_FORMS[name], layer)
            raise InvalidConfig(f"requirement failed: {name} must be {limit}. Change {form}.")
    _check_lags(resolve_topic({}, layers))


def layer_warnings(
    values: Mapping[str, str], table: Mapping[str, Setting], forms: Mapping[str, tuple[str, ...]]
) -> Iterator[str]:
    """Values that Kafka would refuse, and values that a stronger form in the same layer hides."""
    for name, text in values.items():
        if name not in table:
            continue
        row = table[name]
        if (strongest := strongest_form(forms[name], values)) != name:
            yield f"{name} has no effect while {strongest} is set."
        try:
            normalise(row, text, Mode.KAFKA)
        except InvalidConfig as refusal:
            yield f"Kafka would refuse this: {refusal}"


def _without_nulls(
    values: Mapping[str, str | None], error: type[InvalidConfig | InvalidRequest], complaint: str
) -> dict[str, str]:
    if nulls := [name for name, text in values.items() if text is None]:
        raise error(f"{complaint} {quoted(','.join(nulls))}. Give a value, or leave the key out.")
    return {name: text for name, text in values.items() if text is not None}


def _check_topic_key(name: str, text: str, mode: Mode) -> None:
    if name not in TOPIC:
        meant = topic_key_for(name)
        if meant in TOPIC and mode is Mode.KAFKA:
            meant = TOPIC_FORMS[meant][0]
        if name in BROKER and not name.startswith("log.") and BROKER[name].live is Live.NO:
            remedy = "It is a broker setting."
        else:
            remedy = f"Did you mean {meant}?" if meant else "docs/settings.md lists the topic settings."
        raise InvalidConfig(f"Unknown topic config name: {quoted(name)}. {remedy}")
    if TOPIC[name].stands_for and mode is Mode.KAFKA:
        remedy = f"Use {_in_milliseconds(name, text)}: only cordwood.mode=exact accepts {name}."
        raise InvalidConfig(f"Unknown topic config name: {name}. {remedy}")


def _in_milliseconds(name: str, text: str) -> str:
    row = TOPIC[name]
    try:
        return f"{row.stands_for}={max(-1, int(render(row.parse(text))) * row.unit_ms)}"
    except InvalidConfig:
        return row.stands_for


def _check_lags(config: TopicConfig) -> None:
    if config.min_compaction_lag_ms > config.max_compaction_lag_ms:
        least, most = (config.origin(f"{end}.compaction.lag.ms").name for end in ("min", "max"))
        raise InvalidConfig(
            f"conflict topic config setting min.compaction.lag.ms ({config.min_compaction_lag_ms}) > "
            f"max.compaction.lag.ms ({config.max_compaction_lag_ms}). Lower {least} or raise {most}."
        )


def _topic_warnings(values: Mapping[str, str], config: TopicConfig) -> Iterator[str]:
    yield from layer_warnings(values, TOPIC, TOPIC_FORMS)
    for name, text in values.items():
        if TOPIC[name].stands_for:
            yield f"Kafka would refuse {name}. It takes {_in_milliseconds(name, text)}."
        if _is_idle(TOPIC[name], text):
            yield f"{name} has no effect in Cordwood."
        if name.startswith("retention.") and int(text) >= 0 and not config.delete:
            yield f"{name} removes nothing while cleanup.policy lacks delete."
    if int(values.get("cordwood.retention.consumed.ms", -1)) >= 0:
        if not config.retention_hold_groups:
            yield "cordwood.retention.consumed.ms removes nothing without cordwood.retention.hold.groups."
        elif not config.delete:
            yield "cordwood.retention.consumed.ms removes nothing while cleanup.policy lacks delete."
    if config.compaction_strategy != "offset" and not config.compact:
        yield "cordwood.compaction.strategy has no effect while cleanup.policy lacks compact."
    if "cordwood.mode" in values:
        yield "Kafka would refuse cordwood.mode."
    if "segment.bytes" in values and "internal.segment.bytes" in values:
        yield "segment.bytes has no effect while internal.segment.bytes is set."
