import re

import pytest

from cordwood.config import BrokerLayers, Endpoint, Mode, check_static, check_topic, foreign, resolve_broker
from cordwood.config.table import BROKER, BROKER_ALIASES, TOPIC
from cordwood_client.errors import InvalidConfig
from support import kafka_definitions
from support.security import AUTHORIZER

# The keys of the server.properties that comes with Kafka 4.
STOCK = {
    "process.roles": "broker,controller",
    "node.id": "1",
    "controller.quorum.bootstrap.servers": "localhost:9093",
    "listeners": "PLAINTEXT://:9092,CONTROLLER://:9093",
    "inter.broker.listener.name": "PLAINTEXT",
    "advertised.listeners": "PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093",
    "controller.listener.names": "CONTROLLER",
    "listener.security.protocol.map": (
        "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL"
    ),
    "num.network.threads": "3",
    "num.io.threads": "8",
    "socket.send.buffer.bytes": "102400",
    "socket.receive.buffer.bytes": "102400",
    "socket.request.max.bytes": "104857600",
    "log.dirs": "/tmp/kraft-combined-logs",
    "num.partitions": "1",
    "num.recovery.threads.per.data.dir": "2",
    "offsets.topic.replication.factor": "1",
    "share.coordinator.state.topic.replication.factor": "1",
    "share.coordinator.state.topic.min.isr": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "log.retention.hours": "168",
    "log.segment.bytes": "1073741824",
    "log.retention.check.interval.ms": "300000",
}
SECURED = {
    "listeners": "SASL_SSL://:1",
    "ssl.keystore.location": "k.pem",
    "cordwood.users.file": "users.json",
}


def broker(file=None, environment=None, overrides=None):
    return resolve_broker(BrokerLayers(check_static(file or {}, environment or {}, overrides or {}).values))


def test_the_stock_file_gives_one_notice():
    checked = check_static(STOCK, {}, {})
    (notice,) = checked.warnings
    assert set(notice.partition(": ")[2].rstrip(".").split(", ")) == STOCK.keys() - checked.values.keys()
    assert "num.io.threads" in notice
    config = broker(STOCK)
    assert config.listeners == (Endpoint("PLAINTEXT", "", 9092),)
    assert config.advertised_listeners == (Endpoint("PLAINTEXT", "localhost", 9092),)


def test_overrides_beat_variables_which_beat_the_file_under_any_spelling():
    config = broker(
        {"node.id": "1", "num.partitions": "1", "log.dirs": "file", "group.max.size": "1"},
        {"CORDWOOD_BROKER_ID": "2", "CORDWOOD_NUM_PARTITIONS": "2"},
        {"num.partitions": "3", "log.dir": "override"},
    )
    assert (config.group_max_size, config.node_id, config.num_partitions) == (1, 2, 3)
    assert config.log_dir == "override"


def test_own_variables():
    config = broker(
        environment={
            "CORDWOOD_MODE": "kafka",
            "CORDWOOD_ACK_FSYNC": "False",
            "CORDWOOD_ETCD": "http://127.0.0.1:1, http://127.0.0.1:2",
            "CORDWOOD_ETCD_PREFIX": "/a/",
        }
    )
    assert (config.mode, config.ack_fsync, config.etcd_prefix) == (Mode.KAFKA, False, "/a/")
    assert config.etcd_endpoints == ("http://127.0.0.1:1", "http://127.0.0.1:2")


def test_variables_that_are_not_settings_pass_in_silence():
    environment = {
        "PATH": "/bin",
        "CORDWOOD_BOOTSTRAP_SERVER": "localhost:1",
        "CORDWOOD_PURE_PYTHON": "1",
        "CORDWOOD_NODE_ID": "",
        "CORDWOOD_PORT": "tcp://192.0.2.1:9092",
        "CORDWOOD_PORT_9092_TCP": "tcp://192.0.2.1:9092",
        "CORDWOOD_PORT_9092_TCP_ADDR": "192.0.2.1",
        "CORDWOOD_SERVICE_HOST": "192.0.2.1",
        "CORDWOOD_SERVICE_PORT_KAFKA": "9092",
        "CORDWOOD_ETCD_PORT": "tcp://192.0.2.2:2379",
        "CORDWOOD_ETCD_SERVICE_PORT": "2379",
    }
    checked = check_static({}, environment, {})
    assert (checked.values, checked.warnings) == ({}, ())


@pytest.mark.parametrize(
    ("variable", "meant"),
    [
        ("CORDWOOD_LISTEN", "listeners"),
        ("CORDWOOD_RETENTION_MS", "log.retention.ms"),
        ("CORDWOOD_DATA_DIR", "log.dirs"),
    ],
)
def test_a_mistaken_variable_is_named(variable, meant):
    with pytest.raises(InvalidConfig, match=f"{variable}.*{re.escape(meant)}"):
        check_static({}, {variable: "1"}, {})


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ({"retention.bytes": "1"}, "is a topic setting. The broker's default for it is log.retention.bytes."),
        ({"retention.hours": "1"}, "log.retention.hours"),
        ({"max.message.bytes": "1"}, "message.max.bytes"),
        ({"internal.segment.bytes": "1"}, "log.segment.bytes"),
        ({"log.retension.ms": "1"}, "Did you mean log.retention.ms?"),
        ({"log.retention.days": "1"}, "Did you mean log.retention.ms?"),
        ({"log.segment.ms": "1"}, "Did you mean log.roll.ms?"),
        ({"log.compaction.enabled": "true"}, "Did you mean log.cleanup.policy=compact?"),
        ({"num.partition": "1"}, "Did you mean num.partitions?"),
        ({"cordwood.fsync": "false"}, "Did you mean cordwood.ack.fsync?"),
        ({"etcd": "http://127.0.0.1:1"}, "Did you mean cordwood.etcd?"),
        ({"log.retention.hours": "0"}, "Change log.retention.hours"),
        ({"log.segment.bytes": "100", "cordwood.mode": "kafka"}, "internal.segment.bytes"),
        ({"log.dirs": "a,b"}, "exactly one data directory"),
        ({"log.dirs": ""}, "exactly one data directory"),
        ({"node.id": "1", "broker.id": "2"}, "Remove broker.id"),
        ({"group.max.session.timeout.ms": "1"}, "group.min.session.timeout.ms (6000) is more than"),
        ({"cordwood.etcd": "localhost:2379"}, "Expected URLs"),
        ({"authorizer.class.name": "a.B"}, "cannot be honoured: Cordwood cannot load Java classes"),
        ({"security.inter.broker.protocol": "SSL"}, "No such listener"),
        ({"security.inter.broker.protocol": "SSL", "inter.broker.listener.name": "PLAINTEXT"}, "Only one"),
        ({"create.topic.policy.class.name": "a.B"}, "cannot load Java classes"),
        ({"config.providers": "file", "log.dirs": "${file:a:b}"}, "write out the value of log.dirs"),
        ({"port": "http"}, "Expected a port number"),
        ({"broker.heartbeat.interval.ms": "4000", "broker.session.timeout.ms": "3000"}, "is more than"),
        ({"listeners": "localhost:1"}, "Expected NAME://HOST:PORT"),
        ({"listeners": "PLAINTEXT://:65536"}, "Expected NAME://HOST:PORT"),
        ({"listeners": ""}, "no entry for clients"),
        ({"listeners": "SSL://:1"}, "ssl.keystore.location is not set"),
        ({"listeners": "A://:1", "listener.security.protocol.map": "A:KERBEROS"}, "No such protocol"),
        ({"cordwood.users.file": "users.json"}, "no listener would use it"),
        (SECURED | {"ssl.keystore.type": "JKS"}, "openssl pkcs12"),
        (SECURED | {"ssl.truststore.type": "JKS", "ssl.truststore.location": "t"}, "openssl pkcs12"),
        (SECURED | {"ssl.enabled.protocols": "TLSv1.3"}, "cannot be honoured"),
        (SECURED | {"ssl.cipher.suites": "TLS_AES_256_GCM_SHA384"}, "cannot be honoured"),
        (SECURED | {"sasl.enabled.mechanisms": "GSSAPI"}, "GSSAPI"),
        (SECURED | {"sasl.jaas.config": "x"}, "cordwood.users.file"),
        (SECURED | {"principal.builder.class": "a.B"}, "cordwood.users.file"),
        (
            SECURED | {"authorizer.class.name": AUTHORIZER, "ssl.principal.mapping.rules": "RULE:(/x/"},
            "bad pattern",
        ),
        (SECURED | {"listener.name.sasl_ssl.ssl.client.auth": "required"}, "all listeners share"),
        (SECURED | {"listener.name.sasl_ssl.plain.sasl.jaas.config": "x"}, "all listeners share"),
        (
            {"listeners": "SSL://:1", "ssl.keystore.location": "k", "ssl.client.auth": "required"},
            "truststore",
        ),
        ({"cordwood.etcd.username": "u"}, "or neither"),
        ({"cordwood.etcd": "http://e:1", "cordwood.etcd.truststore.location": "ca"}, "Use https"),
        ({"listeners": "A://:1"}, "Add A:PLAINTEXT to listener.security.protocol.map"),
        ({"listeners": "PLAINTEXT://:1,plaintext://:2"}, "name twice"),
        ({"listeners": "A://:1,B://:1"}, "address twice"),
        ({"advertised.listeners": "B://h:1"}, "No such listener"),
        ({"advertised.listeners": "PLAINTEXT://0.0.0.0:1"}, "Clients cannot connect"),
        ({"inter.broker.listener.name": "B"}, "No such listener"),
    ],
)
def test_what_stops_the_start(file, text):
    with pytest.raises(InvalidConfig, match=re.escape(text)):
        check_static(file, {}, {})


def test_a_refused_password_is_not_repeated():
    with pytest.raises(InvalidConfig, match=r"ssl\.keystore\.key") as refusal:
        check_static(SECURED | {"ssl.keystore.key": "hunter2"}, {}, {})
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "file",
    [
        {"replica.fetch.min.bytes": "1"},
        {"zookeeper.connect": "localhost:2181"},
        {"some.plugin.option": "1"},
        {"log.preallocate": "true"},
        {"authorizer.class.name": ""},
        {"security.inter.broker.protocol": "PLAINTEXT"},
        {"ssl.keystore.type": "JKS"},
        {"ssl.keystore.location": "broker.jks"},
        {"ssl.client.auth": "required"},
        {"sasl.mechanism.inter.broker.protocol": "GSSAPI"},
        {"listener.name.controller.ssl.client.auth": "required", **SECURED},
        {"super.users": "User:admin"},
        {"remote.log.storage.system.enable": "true"},
        {"broker.id": "-1"},
        {"log.dir": "a", "log.dirs": "b"},
        {"port": "1", "listeners": "PLAINTEXT://:2"},
    ],
    ids=str,
)
def test_a_harmless_key_is_in_the_notice(file):
    (notice,) = check_static(file, {}, {}).warnings
    assert notice.endswith(f"no effect: {next(iter(file))}.")


def test_a_hidden_form_gets_a_warning():
    checked = check_static({"log.retention.ms": "5"}, {}, {"log.retention.hours": "1"})
    assert checked.warnings == ("log.retention.hours has no effect while log.retention.ms is set.",)


def test_several_listeners():
    config = broker(
        {
            "listeners": "inside://[::1]:0, OUTSIDE://my-host.example:0",
            "listener.security.protocol.map": "INSIDE:PLAINTEXT, outside:plaintext",
            "inter.broker.listener.name": "inside",
        }
    )
    assert config.listeners == (Endpoint("INSIDE", "::1", 0), Endpoint("OUTSIDE", "my-host.example", 0))
    assert (config.advertised_listeners, config.inter_broker_listener_name) == ((), "INSIDE")


def test_every_broker_key_that_kafka_has_had_is_known():
    names = kafka_definitions.keys("broker")
    assert [n for n in names if n not in BROKER | BROKER_ALIASES and not foreign.is_kafka_setting(n)] == []


@pytest.mark.parametrize("base", [{}, SECURED], ids=["plaintext", "secured"])
def test_every_default_that_kafka_has_had_works_or_is_in_the_notice(base):
    refused = set()
    for name, default in kafka_definitions.defaults("broker"):
        if name not in base:
            try:
                checked = check_static(base | {name: default}, {}, {})
            except InvalidConfig:
                refused.add((name, default))
                continue
            assert checked.values.keys() - base.keys() or name in checked.warnings[0], name
    # With these, a listener that has TLS or sign-in could serve nobody.
    assert refused == (
        {("ssl.keystore.type", "JKS"), ("sasl.enabled.mechanisms", "GSSAPI")} if base else set()
    )


def test_every_topic_default_that_kafka_has_had_is_taken():
    for name, default in kafka_definitions.defaults("topic"):
        checked = check_topic({name: default}, BrokerLayers({}))
        assert checked.values.keys() <= TOPIC.keys()
        assert name in checked.values or name in checked.warnings[0]


def test_the_old_limit_on_timestamps_sets_both_new_ones():
    old, before, after = (f"message.timestamp.{each}.max.ms" for each in ("difference", "before", "after"))
    assert check_topic({old: "5"}, BrokerLayers({})).values == {before: "5", after: "5"}
    values = check_static({f"log.{old}": "5", f"log.{after}": "7"}, {}, {}).values
    assert values == {f"log.{before}": "5", f"log.{after}": "7"}


@pytest.mark.parametrize(
    ("file", "listens", "advertises"),
    [
        ({"port": "9093"}, ("127.0.0.1", 9093), None),
        ({"host.name": "", "advertised.host.name": "h"}, ("", 9092), ("h", 9092)),
        ({"host.name": "::1", "port": "1", "advertised.port": "2"}, ("::1", 1), ("::1", 2)),
        ({"port": "1", "listeners": "PLAINTEXT://h:2"}, ("h", 2), None),
    ],
)
def test_addresses_as_they_were_set_before_kafka_3(file, listens, advertises):
    config = broker(file)
    assert config.listeners == (Endpoint("PLAINTEXT", *listens),)
    assert config.advertised_listeners == ((Endpoint("PLAINTEXT", *advertises),) if advertises else ())


def test_settings_have_kafkas_meaning():
    assert broker({"log.dirs": "many", "log.dir": "one"}).log_dir == "many"
    assert broker({"broker.heartbeat.interval.ms": "4000"}).broker_session_timeout_ms == 9000
    assert broker({"broker.heartbeat.interval.ms": "2000"}).broker_session_timeout_ms == 3000
    both = SECURED | {"listeners": "PLAINTEXT://:1,SASL_SSL://:2"}
    assert broker(both | {"security.inter.broker.protocol": "SASL_SSL"}).peer_listener.port == 2
    checked = check_static(SECURED | {"sasl.enabled.mechanisms": "GSSAPI, PLAIN"}, {}, {})
    assert checked.values["sasl.enabled.mechanisms"] == "PLAIN"
    assert checked.warnings[0].endswith("no effect: GSSAPI in sasl.enabled.mechanisms.")


def test_variables_for_kafkas_images_are_named():
    others = {
        "KAFKA_HOME": "/opt",
        "KAFKA_HEAP_OPTS": "-Xmx1G",
        "KAFKA_PORT": "tcp://192.0.2.1:1",
        "PORT": "1",
    }
    checked = check_static({}, {"KAFKA_LOG_RETENTION_HOURS": "-1", "KAFKA_CFG_NODE_ID": "2", **others}, {})
    (notice,) = checked.warnings
    assert "no effect: KAFKA_CFG_NODE_ID, KAFKA_LOG_RETENTION_HOURS. " in notice
    assert checked.values == {}


def test_a_variable_that_overrides_the_file_is_named():
    file = {"log.dir": "/a", "num.partitions": "2", "log.retention.ms": "5"}
    variables = {"CORDWOOD_LOG_DIRS": "/b", "CORDWOOD_NUM_PARTITIONS": "2"}
    (warning,) = check_static(file, variables | {"CORDWOOD_FALLBACK_LOG_RETENTION_MS": "6"}, {}).warnings
    assert "override these settings of the file" in warning
    assert [name for name in ("log.dirs", "num.partitions", "log.retention") if name in warning] == [
        "log.dirs"
    ]
