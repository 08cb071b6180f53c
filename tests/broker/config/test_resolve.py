from dataclasses import fields

import pytest

from cordwood.config import (
    NEVER,
    BrokerConfig,
    BrokerLayers,
    ConfigSource,
    Mode,
    Origin,
    TopicConfig,
    describe_broker,
    describe_topic,
    resolve_broker,
    resolve_topic,
)
from cordwood.config.table import BROKER, TOPIC

NOTHING = BrokerLayers({})
HOUR = 3_600_000


def test_defaults():
    topic, broker = resolve_topic({}, NOTHING), resolve_broker(NOTHING)
    assert (topic.mode, topic.compact, topic.delete) == (Mode.EXACT, False, True)
    assert (topic.retention_ms, topic.retention_bytes, topic.max_compaction_lag_ms) == (
        168 * HOUR,
        None,
        NEVER,
    )
    assert topic.origin("retention.ms") == Origin("log.retention.hours", "168", ConfigSource.DEFAULT_CONFIG)
    assert (broker.node_id, broker.log_dir, broker.ack_fsync) == (1, "./cordwood-data", True)


def test_each_place_beats_all_those_below_it():
    places = [
        (ConfigSource.DYNAMIC_TOPIC_CONFIG, "retention.ms", 1),
        (ConfigSource.DYNAMIC_TOPIC_CONFIG, "retention.minutes", 60_000),
        (ConfigSource.DYNAMIC_TOPIC_CONFIG, "retention.hours", HOUR),
        *(
            (source, f"log.retention.{unit}", unit_ms)
            for source in list(ConfigSource)[1:4]
            for unit, unit_ms in (("ms", 1), ("minutes", 60_000), ("hours", HOUR))
        ),
    ]
    for first, (source, name, unit_ms) in enumerate(places):
        layers = {source: {} for source in ConfigSource}
        for number, (layer, key, _) in reversed(list(enumerate(places, start=1))[first:]):
            layers[layer][key] = str(number)
        overrides, broker, cluster, static, *_ = layers.values()
        topic = resolve_topic(overrides, BrokerLayers(static, cluster, broker))
        assert topic.retention_ms == (first + 1) * unit_ms
        assert topic.origin("retention.ms") == Origin(name, str(first + 1), source)


@pytest.mark.parametrize(
    ("overrides", "static"),
    [
        ({"retention.ms": "-1"}, {}),
        ({"retention.ms": "-7"}, {}),
        ({"retention.hours": "-1"}, {}),
        ({}, {"log.retention.hours": "-1"}),
        ({}, {"log.retention.ms": "-5", "log.retention.hours": "1"}),
    ],
)
def test_any_negative_time_is_no_limit(overrides, static):
    assert resolve_topic(overrides, BrokerLayers(static)).retention_ms is None


def test_zero_is_a_limit():
    topic = resolve_topic({"retention.ms": "0", "retention.bytes": "0"}, NOTHING)
    assert (topic.retention_ms, topic.retention_bytes) == (0, 0)


def test_internal_segment_bytes_wins():
    topic = resolve_topic({"internal.segment.bytes": "100", "segment.bytes": "2000000"}, NOTHING)
    assert (topic.segment_bytes, topic.origin("segment.bytes").name) == (100, "internal.segment.bytes")


@pytest.mark.parametrize(("codec", "level"), [("zstd", 7), ("lz4", 9), ("snappy", None), ("producer", None)])
def test_the_level_is_that_of_the_codec(codec, level):
    overrides = {"compression.type": codec, "compression.zstd.level": "7"}
    assert resolve_topic(overrides, NOTHING).compression_level == level


def test_mode():
    kafka = BrokerLayers({}, cluster={"cordwood.mode": "kafka"})
    assert resolve_broker(kafka).mode is resolve_topic({}, kafka).mode is Mode.KAFKA
    assert resolve_topic({"cordwood.mode": "exact"}, kafka).mode is Mode.EXACT
    assert resolve_topic({}, NOTHING, internal=True).mode is Mode.KAFKA


def test_layers_do_not_follow_the_mappings_that_they_were_made_from():
    static = {"log.retention.ms": "5"}
    layers = BrokerLayers(static)
    static.clear()
    assert resolve_topic({}, layers).retention_ms == 5


def test_every_setting_with_an_effect_reaches_an_attribute():
    attributes = {member.name for config in (TopicConfig, BrokerConfig) for member in fields(config)}
    for_topics = {row.broker for row in TOPIC.values()}
    rows = [*TOPIC.values(), *(row for row in BROKER.values() if row.name not in for_topics)]
    indirect = {
        row.name
        for row in rows
        if not (row.inert or row.stands_for)
        and row.name.removeprefix("cordwood.").replace(".", "_") not in attributes
    }
    assert indirect - {"ssl.keystore.type", "ssl.truststore.type"} == {  # Those two have one legal value.
        "cleanup.policy",
        "compression.gzip.level",
        "compression.lz4.level",
        "compression.zstd.level",
        "cordwood.retention.clock",
        "cordwood.retention.hold.overflow",
        "controller.listener.names",
        "cordwood.etcd",
        "internal.segment.bytes",
        "listener.security.protocol.map",
        "log.dirs",
        "message.timestamp.type",
    }


def described(entries):
    assert [entry.name for entry in entries] == sorted(entry.name for entry in entries)
    return {e.name: (e.value, e.source, [(s.name, s.value) for s in e.synonyms]) for e in entries}


def test_hours_on_a_topic_are_described_in_both_forms():
    entries = described(describe_topic({"retention.hours": "2"}, NOTHING))
    assert entries["retention.ms"] == (
        "7200000",
        ConfigSource.DYNAMIC_TOPIC_CONFIG,
        [("retention.hours", "2")],
    )
    assert entries["retention.hours"] == ("2", ConfigSource.DYNAMIC_TOPIC_CONFIG, [("retention.hours", "2")])
    assert "retention.minutes" not in entries


def test_hours_altered_live_get_the_credit():
    layers = BrokerLayers({"log.retention.ms": "5"}, cluster={"log.retention.hours": "1"})
    assert described(describe_topic({}, layers))["retention.ms"][:2] == (
        "3600000",
        ConfigSource.DYNAMIC_DEFAULT_BROKER_CONFIG,
    )
    broker = described(describe_broker(layers))
    assert (broker["log.retention.hours"][0], broker["log.retention.ms"][0]) == ("1", None)


def test_the_mode_is_described_unless_a_topic_inherits_kafka():
    kafka = BrokerLayers({"cordwood.mode": "kafka"})
    assert described(describe_topic({}, NOTHING))["cordwood.mode"][0] == "exact"
    assert described(describe_topic({"cordwood.mode": "kafka"}, kafka))["cordwood.mode"][0] == "kafka"
    assert "cordwood.mode" not in described(describe_topic({}, kafka))
    assert "cordwood.mode" not in described(describe_topic({}, NOTHING, internal=True))


def test_the_value_of_an_unknown_broker_key_is_never_shown():
    assert "hunter2" not in repr(describe_broker(BrokerLayers({}, broker={"plugin.password": "hunter2"})))
