"""Mode `kafka` against a running Kafka: the same changes must give the same errors and descriptions."""

import io
import itertools
import socket
import time
from dataclasses import replace
from datetime import timedelta

import pytest
from kio.schema.create_topics.v7 import request as create
from kio.schema.create_topics.v7.response import CreateTopicsResponse
from kio.schema.describe_configs.v4 import request as describe
from kio.schema.describe_configs.v4.response import DescribeConfigsResponse
from kio.schema.incremental_alter_configs.v1 import request as alter
from kio.schema.incremental_alter_configs.v1.response import IncrementalAlterConfigsResponse
from kio.serial import entity_reader, entity_writer

from cordwood import config
from cordwood.config import BrokerLayers, ConfigChange, Operation, foreign
from cordwood.config.table import BROKER, BROKER_ALIASES, TOPIC
from cordwood.config.values import Range, Type
from cordwood_client.errors import CordwoodError
from support.kafka import RealKafka
from support.programs import require

SET, DELETE, APPEND, SUBTRACT = Operation
TOPIC_RESOURCE, BROKER_RESOURCE = 2, 4
TYPE_NAMES = dict(enumerate(["password", "boolean", "string", "int", "int", "long", "double", "list"]))
"""By Kafka's type id. Here a key of unknown type is a password, and a 16-bit integer is an int."""

STATIC = {
    "log.retention.hours": "1",
    "log.roll.ms": "5000",
    "log.roll.hours": "2",
    "log.segment.bytes": "2000000",
}
OWN_DEFAULTS = {
    "broker.heartbeat.interval.ms",
    "broker.session.timeout.ms",
    "group.initial.rebalance.delay.ms",
    "leader.imbalance.check.interval.seconds",
    "listeners",
    "log.dirs",
    "node.id",
    "queued.max.request.bytes",
}
ALTERED_LIVE_ONLY_BY_KAFKA = ("listener.security.protocol.map", "max.connections", "sasl.", "ssl.")


class Admin:
    """Kafka's config requests, sent raw, since client libraries hide types and merge synonyms."""

    def __init__(self, connection):
        self._stream = connection.makefile("rwb")
        self._marks = itertools.count(1)
        self.create("marker")

    def _call(self, request, response_type):
        header = request.__header_schema__(
            request_api_key=request.__api_key__,
            request_api_version=request.__version__,
            correlation_id=0,
            client_id="test",
        )
        frame = io.BytesIO()
        for part in (header, request):
            entity_writer(type(part))(frame, part)
        self._stream.write(frame.tell().to_bytes(4) + frame.getvalue())
        self._stream.flush()
        reply = self._stream.read(int.from_bytes(self._stream.read(4)))
        _, header_size = entity_reader(response_type.__header_schema__)(reply, 0)
        return entity_reader(response_type)(reply, header_size)[0]

    def create(self, name, overrides=None):
        configs = tuple(create.CreatableTopicConfig(name=k, value=v) for k, v in (overrides or {}).items())
        topic = create.CreatableTopic(
            name=name, num_partitions=1, replication_factor=1, assignments=(), configs=configs
        )
        request = create.CreateTopicsRequest(topics=(topic,), timeout=timedelta(seconds=60))
        (result,) = self._call(request, CreateTopicsResponse).topics
        return int(result.error_code), result.error_message or ""

    def alter(self, resource, changes):
        configs = tuple(
            alter.AlterableConfig(name=c.key, config_operation=c.operation, value=c.value) for c in changes
        )
        target = alter.AlterConfigsResource(
            resource_type=resource[0], resource_name=resource[1], configs=configs
        )
        request = alter.IncrementalAlterConfigsRequest(resources=(target,), validate_only=False)
        (result,) = self._call(request, IncrementalAlterConfigsResponse).responses
        return int(result.error_code), result.error_message or ""

    def describe(self, resource):
        target = describe.DescribeConfigsResource(
            resource_type=resource[0], resource_name=resource[1], configuration_keys=None
        )
        request = describe.DescribeConfigsRequest(resources=(target,), include_synonyms=True)
        (result,) = self._call(request, DescribeConfigsResponse).results
        return {
            e.name: summary(e, TYPE_NAMES.get(e.config_type), e.config_source, e.is_sensitive)
            for e in result.configs
        }

    def settle(self):
        """Wait until the broker has applied every change that the controller has accepted.

        Changes arrive in order, but a batch of them shows before all of it is applied: hence two marks.
        """
        marker, deadline = (TOPIC_RESOURCE, "marker"), time.monotonic() + 60
        for mark in map(str, itertools.islice(self._marks, 2)):
            self.alter(marker, [ConfigChange("retention.bytes", SET, mark)])
            while self.describe(marker).get("retention.bytes", {}).get("value") != mark:
                assert time.monotonic() < deadline


def summary(entry, type_name, source, sensitive):
    synonyms = [(s.name, s.value, int(s.source)) for s in entry.synonyms]
    return {
        "value": entry.value,
        "type": type_name,
        "source": int(source),
        "read_only": entry.read_only,
        "sensitive": sensitive,
        "synonyms": synonyms,
    }


def summaries(entries):
    return {entry.name: summary(entry, entry.type, entry.source, entry.sensitive) for entry in entries}


def assert_same_verdict(theirs, ours):
    """Run `ours`, which must fail exactly when Kafka did, with its code and words. None if it failed."""
    code, message = theirs
    try:
        result = ours()
    except CordwoodError as error:
        assert (error.code, str(error)[: len(message)]) == (code, message), error
        return None
    assert code == 0, message
    return result


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    require("java", "mvn")
    settings = STATIC | {"controller.quorum.append.linger.ms": 0}
    with RealKafka(tmp_path_factory.mktemp("kafka"), settings) as kafka:
        yield kafka


@pytest.fixture(scope="module")
def admin(kafka):
    host, port = kafka.bootstrap_servers.split(":")
    with socket.create_connection((host, int(port)), timeout=60) as connection:
        yield Admin(connection)


@pytest.fixture(scope="module")
def layers(kafka):
    static = config.check_static(kafka.settings, {"CORDWOOD_MODE": "kafka"}, {}).values
    # Kafka gives a new cluster this one live default.
    return BrokerLayers(static, cluster={"min.insync.replicas": "1"})


def assert_same_topic(admin, name, overrides, layers):
    assert summaries(config.describe_topic(overrides, layers)) == admin.describe((TOPIC_RESOURCE, name))


def assert_same_broker(admin, layers):
    ours, theirs = summaries(config.describe_broker(layers)), admin.describe((BROKER_RESOURCE, "1"))
    # Kafka hides its internal settings, and those of its authorizer.
    skipped = {"log.initial.task.delay.ms", "super.users", "allow.everyone.if.no.acl.found", *OWN_DEFAULTS}
    for name in ours.keys() - skipped:
        if name.startswith(ALTERED_LIVE_ONLY_BY_KAFKA):
            assert name in theirs
        elif not name.startswith("cordwood."):
            assert ours[name] == theirs.get(name), name


def alter_topic(admin, name, overrides, changes, layers):
    checked = assert_same_verdict(
        admin.alter((TOPIC_RESOURCE, name), changes),
        lambda: config.check_topic(config.apply_changes(overrides, changes, topic=True), layers),
    )
    admin.settle()
    overrides = overrides if checked is None else checked.values
    assert_same_topic(admin, name, overrides, layers)
    return overrides


def values_around_the_limits(row):
    match row.type:
        case Type.INT | Type.LONG:
            ranges = [rule for rule in (row.kafka_rule or row.rule,) if isinstance(rule, Range)]
            edges = [edge for rule in ranges for edge in (rule.low, rule.high) if edge is not None]
            numbers = {-2, 0, 10, 2**31 - 1, 2**31, 2**63 - 1, 2**63}
            numbers |= {edge + step for edge in edges for step in (-1, 0, 1)}
            return [*map(str, sorted(numbers)), " +05 ", "1.0", "1_0", "7d", ""]
        case Type.DOUBLE:
            return ["0", "1", "1e-4", "0.00123456", ".5f", "-0.0", "1.01", "-1", "12345678", "x", ""]
        case Type.BOOLEAN:
            return ["TRUE", " false ", "yes", ""]
        case Type.LIST:
            policies = ["compact", " compact , delete", "compact,compact", "compact,", "none", "Compact", ""]
            return [*policies, "*", "0:1, 1:1", "0:1,", "*,0:1"]
        case Type.STRING:
            return ["LogAppendTime", "logappendtime", " gzip", "uncompressed", "none", ""]


KAFKA_TOPIC_KEYS = [
    name for name, row in TOPIC.items() if not row.stands_for and not name.startswith("cordwood.")
]


def test_defaults_are_described_alike(admin, layers):
    assert admin.create("plain") == (0, "")
    admin.settle()
    assert_same_topic(admin, "plain", {}, layers)
    assert_same_broker(admin, layers)


def test_every_broker_key_of_kafka_is_known(admin):
    names = admin.describe((BROKER_RESOURCE, "1"))
    assert len(names) > 200
    assert [n for n in names if n not in BROKER | BROKER_ALIASES and not foreign.is_kafka_setting(n)] == []


@pytest.mark.parametrize("key", KAFKA_TOPIC_KEYS)
def test_topic_values_are_judged_and_normalised_alike(admin, layers, key):
    values = values_around_the_limits(TOPIC[key])
    if key == "internal.segment.bytes":  # Kafka takes any integer, even one too small for a record.
        values = ["14", "2147483647", "2147483648", "x"]
    assert admin.create(key) == (0, "")
    overrides = {}
    for value in values:
        overrides = alter_topic(admin, key, overrides, [ConfigChange(key, SET, value)], layers)


@pytest.mark.parametrize(
    "overrides",
    [
        {"retention.hours": "2"},
        {"retention.time": "2"},
        {"log.retention.ms": "2"},
        {"message.format.version": "3.0"},
        {" retention.ms": "2"},
        {"retention.ms": None},
        {"retention.ms": "x", "unknown": "1"},
        {"min.compaction.lag.ms": "5", "max.compaction.lag.ms": "4"},
    ],
    ids=str,
)
def test_creation_is_refused_alike(admin, layers, overrides):
    verdict = admin.create("refused", overrides)
    assert assert_same_verdict(verdict, lambda: config.check_topic(overrides, layers)) is None


def test_incremental_changes_to_a_topic_agree(admin, layers):
    assert admin.create("changed") == (0, "")
    overrides = {}
    for changes in (
        [ConfigChange("cleanup.policy", APPEND, "compact")],
        [ConfigChange("cleanup.policy", APPEND, "compact")],
        [ConfigChange("cleanup.policy", SUBTRACT, " compact")],
        [ConfigChange("cleanup.policy", SUBTRACT, "delete,compact,absent")],
        [ConfigChange("cleanup.policy", APPEND, "compact,delete")],
        [ConfigChange("cleanup.policy", APPEND, "")],
        [ConfigChange("cleanup.policy", DELETE), ConfigChange("unknown", DELETE)],
        [ConfigChange("cleanup.policy", SUBTRACT, "delete")],
        [ConfigChange("retention.ms", APPEND, "1")],
        [ConfigChange("unknown", SUBTRACT, "1")],
        [ConfigChange("retention.ms", SET, "1"), ConfigChange("retention.ms", DELETE)],
        [ConfigChange("retention.ms", SET, None), ConfigChange("cleanup.policy", APPEND, None)],
        [ConfigChange("retention.ms", SET, "1"), ConfigChange("segment.ms", SET, "0")],
    ):
        overrides = alter_topic(admin, "changed", overrides, changes, layers)


# Values are in normal form: Kafka echoes a broker's live value as typed, and Cordwood stores it normalised.
BROKER_CHANGES = [
    ("cluster", SET, "log.retention.ms", "5000"),
    ("broker", SET, "log.retention.ms", "-5"),
    ("broker", SET, "log.retention.ms", "0"),
    ("broker", SET, "log.retention.ms", "x"),
    ("cluster", SET, "log.retention.hours", "2"),
    ("broker", SET, "log.retention.minutes", "2"),
    ("broker", SET, "log.roll.ms", "0"),
    ("broker", SET, "log.roll.ms", "7"),
    ("broker", SET, "log.roll.jitter.ms", "-1"),
    ("cluster", SET, "log.flush.interval.ms", "1000"),
    ("cluster", SET, "log.segment.bytes", "1048575"),
    ("cluster", SET, "log.segment.bytes", "1048576"),
    ("cluster", SET, "num.partitions", "3"),
    ("broker", SET, "socket.send.buffer.bytes", "3"),
    ("broker", SET, "log.cleaner.backoff.ms", "5"),
    ("cluster", SET, "log.cleaner.io.max.bytes.per.second", "5.0E7"),
    ("broker", APPEND, "log.cleanup.policy", "compact"),
    ("broker", SUBTRACT, "log.cleanup.policy", "delete"),
    ("broker", APPEND, "log.retention.ms", "1"),
    ("broker", SUBTRACT, "log.retention.ms", "1"),
    ("broker", SET, "log.cleaner.dedupe.buffer.size", "1048576"),
    ("broker", SET, "log.cleaner.dedupe.buffer.size", "1048577"),
    ("broker", DELETE, "log.cleaner.dedupe.buffer.size", None),
    ("broker", SET, "log.cleaner.threads", "2"),
    ("broker", SET, "some.plugin.secret", "1"),
    ("cluster", SET, "retention.ms", "1"),
    ("broker", DELETE, "log.retention.ms", None),
]


def test_live_broker_changes_agree(admin, layers):
    assert admin.create("inheriting") == (0, "")
    undo = [(layer, DELETE, key, None) for layer, _, key, _ in BROKER_CHANGES]
    for layer, operation, key, value in (*BROKER_CHANGES, *dict.fromkeys(undo)):
        layers = alter_broker(admin, layer, [ConfigChange(key, operation, value)], layers)
        assert_same_broker(admin, layers)
        assert_same_topic(admin, "inheriting", {}, layers)
        assert summaries(config.describe_cluster_defaults(layers)) == admin.describe((BROKER_RESOURCE, ""))


def alter_broker(admin, layer, changes, layers):
    def ours():
        values = config.apply_changes(getattr(layers, layer), changes, topic=False)
        return config.check_broker(values, layers, cluster_wide=layer == "cluster")

    checked = assert_same_verdict(
        admin.alter((BROKER_RESOURCE, "" if layer == "cluster" else "1"), changes), ours
    )
    admin.settle()
    return layers if checked is None else replace(layers, **{layer: checked.values})
