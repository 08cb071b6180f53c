"""Services as they are written for Kafka's images."""

import pytest

from cordwood.config import BrokerLayers, check_static, resolve_broker
from cordwood.config.kafka_env import read_kafka_environment
from cordwood_client.errors import InvalidConfig

KRAFT = """
KAFKA_NODE_ID=1 KAFKA_PROCESS_ROLES=broker,controller KAFKA_CONTROLLER_QUORUM_VOTERS=1@broker:29093
KAFKA_CONTROLLER_LISTENER_NAMES=CONTROLLER KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR=1
KAFKA_LISTENER_SECURITY_PROTOCOL_MAP=CONTROLLER:PLAINTEXT,IN:PLAINTEXT,OUT_SIDE:SASL_PLAINTEXT
KAFKA_LISTENERS=IN://:1,CONTROLLER://:2,OUT_SIDE://0.0.0.0:3
"""
JAAS = 'PlainLoginModule required username="x" password="y" user_ann="a \\"b\\"; c" user_bob=\'his\';'


def read(text, files=None, **more):
    variables = dict(each.split("=", 1) for each in text.split())
    return read_kafka_environment(variables | more, (files or {}).__getitem__)


def addresses(text):
    config = resolve_broker(BrokerLayers(check_static(read(text).settings, {}, {}).values))
    return [
        [f"{each.host}:{each.port}" for each in entries]
        for entries in (config.listeners, config.advertised_listeners)
    ]


@pytest.mark.parametrize(
    ("text", "bound", "advertised"),
    [
        (KRAFT + "KAFKA_ADVERTISED_LISTENERS=IN://broker:1", [":1", "0.0.0.0:3"], ["broker:1"]),
        ("KAFKA_ADVERTISED_LISTENERS=PLAINTEXT://[::1]:5 KAFKA_BROKER_ID=1", ["0.0.0.0:5"], ["::1:5"]),
        ("KAFKA_CFG_ZOOKEEPER_CONNECT=zk:2181 ALLOW_PLAINTEXT_LISTENER=yes", [":9092"], []),
        ("KAFKA_ADVERTISED_HOST_NAME=kafka KAFKA_BROKER_ID=-1 KAFKA_PORT=7", [":7"], ["kafka:7"]),
        (
            "KAFKA_LISTENERS=PLAINTEXT://:1 KAFKA_CFG_LISTENERS=PLAINTEXT://:2 KAFKA_PORT=tcp://a:1",
            [":2"],
            [],
        ),
    ],
)
def test_the_listeners_are_those_that_the_image_would_have(text, bound, advertised):
    assert addresses(text) == [bound, advertised]


def test_what_is_no_setting_is_named_and_stops_nothing():
    found = read(
        "KAFKA_HEAP_OPTS=-Xmx1G KAFKA_LOG_RETENTION_HOUR=1 KAFKA_CFG_NUM_PARTITIONS=3 CLUSTER_ID=abc"
    )
    assert found.settings == {"num.partitions": "3", "cordwood.cluster.id": "abc"}
    assert found.warnings == ["These variables have no effect: KAFKA_HEAP_OPTS, KAFKA_LOG_RETENTION_HOUR."]


def test_users_come_from_jaas_inline_or_in_a_file_or_from_lists():
    users = {"ann": 'a "b"; c', "bob": "his"}
    inline = {
        "KAFKA_LISTENER_NAME_OUT__SIDE_PLAIN_SASL_JAAS_CONFIG": JAAS,
        "KAFKA_LISTENER_NAME_CONTROLLER_PLAIN_SASL_JAAS_CONFIG": 'user_controller="no";',
    }
    assert read(KRAFT, **inline).passwords == users
    file = f'KafkaServer {{\n // user_old="no"\n {JAAS}\n}};\nServer {{ user_zookeeper="no"; }};'
    assert (
        read(KRAFT, {"/j": file}, KAFKA_OPTS="-Dx=1 -Djava.security.auth.login.config=/j").passwords == users
    )
    assert read(KRAFT + "KAFKA_CLIENT_USERS=a,b KAFKA_CLIENT_PASSWORDS=1,2").passwords == {"a": "1", "b": "2"}


def test_topics_may_be_listed_on_lines():
    lines = {
        "KAFKA_CREATE_TOPICS": "a:3:1\nb:1:1:compact,delete\n",
        "KAFKA_CREATE_TOPICS_SEPARATOR": "$'\\n'",
    }
    assert read("", **lines).topics == [("a", 3, 1, None), ("b", 1, 1, "compact,delete")]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (KRAFT + "KAFKA_CONTROLLER_QUORUM_VOTERS=1@a:1,2@b:1", "several KRaft nodes"),
        ("KAFKA_PROCESS_ROLES=controller", "several KRaft nodes"),
        (KRAFT + "HOSTNAME_COMMAND=hostname", "runs none"),
        (KRAFT + "KAFKA_CLIENT_USERS=a,b KAFKA_CLIENT_PASSWORDS=1", "one password for each"),
        ("KAFKA_CREATE_TOPICS=orders", "NAME:PARTITIONS:REPLICAS"),
    ],
)
def test_what_cannot_be_honoured_is_refused_plainly(text, said):
    with pytest.raises(InvalidConfig, match=said):
        read(text)


@pytest.mark.parametrize("text", ["KAFKA_BROKER_ID=2", "KAFKA_DEFAULT_REPLICATION_FACTOR=3"])
def test_what_looks_like_one_of_several_brokers_gets_a_warning(text):
    assert not read("KAFKA_ZOOKEEPER_CONNECT=zk KAFKA_BROKER_ID=1").warnings
    assert "runs alone" in read(f"KAFKA_ZOOKEEPER_CONNECT=zk {text}").warnings[0]
