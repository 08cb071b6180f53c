"""What Cordwood adds to Kafka's checks. tests/interop/ compares the rest with Kafka itself."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cordwood.config import (
    BrokerLayers,
    ConfigChange,
    Operation,
    apply_changes,
    check_broker,
    check_static,
    check_topic,
    describe_broker,
    describe_cluster_defaults,
    describe_topic,
    resolve_broker,
    resolve_topic,
)
from cordwood.config.table import BROKER, TOPIC
from cordwood_client.errors import InvalidConfig, InvalidRequest

EXACT = BrokerLayers({})
KAFKA = BrokerLayers({"cordwood.mode": "kafka"})


def test_values_are_normalised():
    overrides = {"retention.ms": " +05 ", "cleanup.policy": "delete, compact,delete", "preallocate": "FALSE"}
    checked = check_topic(overrides | {"min.cleanable.dirty.ratio": "1e-4"}, EXACT)
    assert list(checked.values.values()) == ["5", "delete,compact", "false", "1.0E-4"]
    assert checked.warnings == ()


@pytest.mark.parametrize(
    ("key", "remedy"),
    [
        ("retention.time", "Did you mean retention.ms?"),
        ("retention.size", "Did you mean retention.bytes?"),
        ("log.compaction.enabled", "Did you mean cleanup.policy=compact?"),
        ("log.retention.ms", "Did you mean retention.ms?"),
        ("log.retention.hours", "Did you mean retention.hours?"),
        ("log.roll.ms", "Did you mean segment.ms?"),
        ("message.max.bytes", "Did you mean max.message.bytes?"),
        ("RETENTION_MS", "Did you mean retention.ms?"),
        ("retension.bytes", "Did you mean retention.bytes?"),
        ("num.partitions", "It is a broker setting."),
        ("zzz", "docs/settings.md lists the topic settings."),
    ],
)
def test_an_unknown_topic_key_is_refused_with_the_remedy(key, remedy):
    with pytest.raises(InvalidConfig) as refusal:
        check_topic({key: "1"}, EXACT)
    assert str(refusal.value) == f"Unknown topic config name: {key}. {remedy}"


def test_a_suggestion_suits_the_mode():
    with pytest.raises(InvalidConfig, match=r"Did you mean retention\.ms\?"):
        check_topic({"log.retention.hours": "1"}, KAFKA)


@pytest.mark.parametrize("layers", [EXACT, KAFKA])
@pytest.mark.parametrize(
    ("key", "value", "text"),
    [
        ("cleanup.policy", "archive", "String must be one of: compact, delete"),
        ("retention.ms", "7d", "Write a whole number of milliseconds"),
        ("retention.ms", "9" * 5000, "Not a number of type LONG"),
        ("segment.bytes", "2147483648", "The largest is 2147483647"),
        ("internal.segment.bytes", "0", "at least 14"),
        ("max.compaction.lag.ms", "0", "at least 1"),
        ("min.cleanable.dirty.ratio", "NaN", "Not a number of type DOUBLE"),
        ("remote.storage.enable", "true", "remove remote.storage.enable"),
        ("cordwood.mode", "strict", "one of: exact, kafka"),
        ("retention.ms", None, "Null value not supported"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_value_is_refused_in_both_modes(layers, key, value, text):
    with pytest.raises(InvalidConfig, match=re.escape(text)):
        check_topic({key: value}, layers)


@pytest.mark.parametrize(
    ("overrides", "remedy"),
    [
        ({"retention.hours": "2"}, "retention.ms=7200000"),
        ({"retention.minutes": "-3"}, "retention.ms=-1"),
        ({"retention.ms": "-2"}, "Use -1"),
        ({"segment.bytes": "1000"}, "internal.segment.bytes"),
    ],
)
def test_exact_accepts_with_a_warning_what_kafka_refuses(overrides, remedy):
    (warning,) = check_topic(overrides, EXACT).warnings
    assert warning.startswith("Kafka would refuse") and remedy in warning
    assert check_topic(overrides | {"cordwood.mode": "exact"}, KAFKA).values.keys() > overrides.keys()
    for refused in (
        lambda: check_topic(overrides, KAFKA),
        lambda: check_topic(overrides | {"cordwood.mode": "kafka"}, EXACT),
        lambda: check_topic(overrides, EXACT, internal=True),
    ):
        with pytest.raises(InvalidConfig, match=re.escape(remedy)):
            refused()


def test_an_internal_topic_cannot_leave_mode_kafka():
    with pytest.raises(InvalidConfig, match="always in mode kafka"):
        check_topic({"cordwood.mode": "exact"}, EXACT, internal=True)


@pytest.mark.parametrize(
    ("overrides", "warning"),
    [
        ({"preallocate": "true"}, "preallocate has no effect in Cordwood."),
        (
            {"retention.ms": "1", "retention.hours": "1"},
            "retention.hours has no effect while retention.ms is set.",
        ),
        (
            {"cleanup.policy": "compact", "retention.ms": "1"},
            "retention.ms removes nothing while cleanup.policy lacks delete.",
        ),
    ],
)
def test_a_setting_without_effect_gets_a_warning(overrides, warning):
    assert warning in check_topic(overrides, EXACT).warnings


def test_the_lags_are_checked_against_the_broker_defaults():
    layers = BrokerLayers({"log.cleaner.max.compaction.lag.ms": "4"})
    assert check_topic({"min.compaction.lag.ms": "4"}, layers).values
    with pytest.raises(InvalidConfig, match=r"\(5\) > .* \(4\).* raise log\.cleaner\.max"):
        check_topic({"min.compaction.lag.ms": "5"}, layers)
    with pytest.raises(InvalidRequest, match=r"\(5\) > .* \(4\)"):
        check_broker({"log.cleaner.min.compaction.lag.ms": "5"}, layers, cluster_wide=True)


def test_broker_hours_are_live_only_in_exact():
    hours = {"log.retention.hours": "2"}
    assert check_broker(hours, EXACT, cluster_wide=True).warnings[0].startswith("Kafka would refuse")
    assert check_broker(hours | {"cordwood.mode": "exact"}, KAFKA, cluster_wide=True).values
    with pytest.raises(InvalidRequest, match=r"\[log\.retention\.hours\]\. Use log\.retention\.ms"):
        check_broker(hours, KAFKA, cluster_wide=True)


def test_a_change_of_mode_is_refused_for_what_the_other_live_layer_holds():
    layers = BrokerLayers({}, cluster={"log.segment.bytes": "1000"})
    with pytest.raises(InvalidRequest, match=r"log\.segment\.bytes"):
        check_broker({"cordwood.mode": "kafka"}, layers, cluster_wide=False)
    layers = BrokerLayers(KAFKA.static, {"cordwood.mode": "exact"}, {"log.retention.hours": "1"})
    with pytest.raises(InvalidRequest, match=r"log\.retention\.hours"):
        check_broker({}, layers, cluster_wide=True)


def test_a_cluster_default_must_suit_the_brokers_that_do_not_override_it():
    layers = BrokerLayers({}, broker={"log.retention.ms": "5"})
    with pytest.raises(InvalidRequest, match="must be unlimited"):
        check_broker({"log.retention.ms": "0"}, layers, cluster_wide=True)


def test_keys_that_the_broker_does_not_have():
    assert check_broker({"num.io.threads": "4"}, EXACT, cluster_wide=True).warnings == (
        "num.io.threads has no effect in Cordwood.",
    )
    assert check_broker({"retention.ms": "4"}, KAFKA, cluster_wide=True).warnings
    with pytest.raises(InvalidRequest, match=r"log\.retention\.ms"):
        check_broker({"retention.ms": "4"}, EXACT, cluster_wide=True)
    with pytest.raises(InvalidRequest, match="cannot be honoured"):
        check_broker({"ssl.cipher.suites": "x"}, KAFKA, cluster_wide=True)


@pytest.mark.parametrize(
    ("current", "operation", "value", "result"),
    [
        ({}, Operation.APPEND, "compact", {"cleanup.policy": "delete,compact"}),
        ({}, Operation.SUBTRACT, "delete", {"cleanup.policy": ""}),
        ({"cleanup.policy": ""}, Operation.APPEND, "compact", {"cleanup.policy": "compact"}),
        ({"cleanup.policy": "compact"}, Operation.SET, "delete", {"cleanup.policy": "delete"}),
        ({"cleanup.policy": "compact"}, Operation.DELETE, None, {}),
    ],
)
def test_changes_give_a_new_set(current, operation, value, result):
    before = dict(current)
    assert apply_changes(current, [ConfigChange("cleanup.policy", operation, value)], topic=True) == result
    assert current == before


VALUES = st.sampled_from(["exact", "kafka", "compact", "true", "", "A://:1"]) | st.integers(-2, 20).map(str)


def settings(table):
    return st.dictionaries(st.sampled_from(sorted(table)) | st.text(), VALUES | st.text(), max_size=3)


def accepted(check):
    """The checked values, or nothing after a refusal, which must be one line."""
    try:
        return check().values
    except (InvalidConfig, InvalidRequest) as refusal:
        assert str(refusal).isprintable()
        return {}


@given(static=settings(BROKER), cluster=settings(BROKER), overrides=settings(TOPIC))
def test_any_input_is_refused_in_one_line_or_can_be_used(static, cluster, overrides):
    layers = BrokerLayers(accepted(lambda: check_static(static, {}, {})))
    layers = BrokerLayers(layers.static, accepted(lambda: check_broker(cluster, layers, cluster_wide=True)))
    values = accepted(lambda: check_topic(overrides, layers))

    assert check_topic(values, layers).values == values
    assert resolve_topic(values, layers).segment_ms >= 1
    assert resolve_broker(layers).listeners
    assert {entry.name for entry in describe_topic(values, layers)} >= values.keys()
    assert {entry.name for entry in describe_broker(layers)} >= layers.static.keys()
    assert {entry.name for entry in describe_cluster_defaults(layers)} == layers.cluster.keys()
