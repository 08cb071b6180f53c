"""Every flag, client property and class that Kafka has shipped works or gets a notice."""

import importlib
import json

import pytest

from cordwood_client import blocking
from cordwood_client.errors import InvalidConfig
from cordwood_client.settings import KINDS, AdminSettings, ConsumerSettings, ProducerSettings
from cordwood_client.tools import foreign_properties
from cordwood_client.tools.arguments import Parser
from cordwood_client.tools.deserializers import deserializer_for
from cordwood_client.tools.formatters import formatter_for
from cordwood_client.tools.shims import KAFKA_TOOLS
from support import kafka_definitions

TLS = {"security.protocol": "SASL_SSL"}


def settings(kind, properties):
    kept, idle = foreign_properties.select(kind, properties)
    return kind.from_properties(kept), idle


# Kafka's `transactions` has subcommands, whose flags cannot be listed. The parity suite runs them.
@pytest.mark.parametrize("tool", [each for each in KAFKA_TOOLS if each != "transactions"])
def test_every_flag_is_known(tool, monkeypatch):
    def stop(parser, _):
        raise LookupError(parser)

    monkeypatch.setattr(Parser, "parse", stop)
    package = "cordwood.cli" if tool == "dump-log" else "cordwood_client.tools"
    with pytest.raises(LookupError) as stopped:
        importlib.import_module(f"{package}.{tool.replace('-', '_')}").main([])
    ours = set()
    for flag, action in stopped.value.args[0]._option_string_actions.items():
        ours.update({0: [flag], "?": [flag, f"{flag}="]}.get(action.nargs, [f"{flag}="]))
    assert set(kafka_definitions.listed(tool)) - ours == set()


def test_every_client_property_is_known():
    assert [name for name in kafka_definitions.keys("client") if not foreign_properties.is_known(name)] == []


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("base", [{}, TLS], ids=["plaintext", "secured"])
def test_every_default_of_a_client_property_is_taken(kind, base):
    refused = []
    for name, default in kafka_definitions.defaults("client"):
        try:
            settings(kind, {"group.id": "g", name: default, **base})
        except InvalidConfig:
            refused.append(default)
    assert refused == (["GSSAPI"] if base else [])


def test_every_class_is_taken():
    for name in kafka_definitions.listed("partitioner"):
        assert name.endswith(settings(ProducerSettings, {"partitioner.class": name})[0].partitioner_class)
    for name in kafka_definitions.listed("assignor"):
        chosen, idle = settings(ConsumerSettings, {"partition.assignment.strategy": name})
        assert len(idle if "Sticky" in name else chosen.partition_assignment_strategy) == 1
    for name in kafka_definitions.listed("deserializer"):
        deserializer_for(name)
    for name in kafka_definitions.listed("formatter"):
        formatter_for(name)


def test_a_file_from_a_cloud_vendor():
    given = {
        **TLS,
        "sasl.mechanisms": "SCRAM-SHA-512",
        "schema.registry.url": "u",
        "schema.registry.ssl.endpoint.identification.algorithm": "",
        "ssl.truststore.password": "p",
    }
    chosen, idle = settings(AdminSettings, given)
    assert (chosen.sasl_mechanism, idle) == ("scram-sha-512", list(given)[2:])


@pytest.mark.parametrize(
    ("properties", "cause"),
    [
        (TLS | {"ssl.cipher.suites": "a"}, "cannot be honoured"),
        (TLS | {"ssl.enabled.protocols": "TLSv1.3"}, "cannot be honoured"),
        (TLS | {"ssl.truststore.certificates": "TLSv1.2"}, "cannot be honoured"),
        ({"interceptor.classes": "a.Encrypt"}, "Cannot load"),
        ({"config.providers": "file", "client.id": "${file:a:b}"}, "Write out client.id"),
        ({"SECURITY_PROTOCOL": "SSL"}, "Did you mean 'security.protocol'"),
    ],
)
def test_what_is_not_safe_to_pass_over(properties, cause):
    with pytest.raises(InvalidConfig, match=cause):
        settings(ProducerSettings, properties)


@pytest.mark.parametrize("line", ["topics --list", "consumer-groups --list", "log-dirs --describe"])
def test_an_admin_tool_names_a_misspelt_property(cordwood, tmp_path, line):
    (file := tmp_path / "client.properties").write_text("security.protocl=SSL\n")
    result = cordwood(f"{line} --command-config {file}")
    assert (result.status, result.out) == (1, "")
    assert "'security.protocl'. Did you mean 'security.protocol'?" in result.err


def test_topics_alters_settings_through_zookeeper(cordwood, admin, topic):
    admin.create_topic(topic, config={"segment.ms": 5000})
    flags = "--config retention.ms=1000 --delete-config segment.ms --partitions 2 --force"
    result = cordwood(f"topics --zookeeper 127.0.0.1:2181 --alter --topic {topic} {flags}")
    assert result[:2] == (0, f"Updated config for topic {topic}.\n")
    assert "Note: --force has no effect" in result.err
    config = admin.topic_config(topic)
    assert (config["retention.ms"], config["segment.ms"]) == (1000, 604_800_000)
    assert len(admin.describe_topic(topic).partitions) == 2


@pytest.mark.parametrize(
    "flags",
    [
        "--describe --entity-type ips",
        "--alter --ip-defaults --add-config connection_creation_rate=1",
        "--describe --entity-type broker-loggers --entity-name 1",
    ],
)
def test_settings_that_cordwood_lacks_get_one_notice(cordwood, flags):
    result = cordwood(f"configs {flags}")
    assert (result.status, result.out, result.err.count("\n"), "no effect" in result.err) == (0, "", 1, True)


def test_a_controllers_address_leads_to_the_broker_on_its_host(cordwood):
    result = cordwood("configs --bootstrap-controller 127.0.0.1:9093 --describe --broker-defaults")
    assert (result.status, "brokers take these requests" in result.err) == (0, True)


def test_a_reset_file_for_another_group_names_it(cordwood, admin, topic, tmp_path):
    admin.create_topic(topic)
    (file := tmp_path / "plan.csv").write_text(f"billing,{topic},0,0\n")
    result = cordwood(f"consumer-groups --reset-offsets --group {topic} --from-file {file} --execute")
    assert (result.status, "only for 'billing'" in result.err) == (1, True)


def test_a_blacklist_leaves_topics_out(cordwood, shared_broker, topic):
    with blocking.Producer(shared_broker.address) as producer:
        for name in ("in", "out"):
            producer.send(f"{topic}.{name}", name)
    others = rf"(?!{topic}\.).*,{topic}.out"
    assert cordwood(f"console-consumer --blacklist '{others}' --from-beginning --exit-at-end").out == "in\n"


def test_committed_offsets_print_in_the_form_of_each_release(cordwood, admin, topic):
    admin.create_topic(topic)
    admin.alter_group_offsets(topic, {(topic, 0): 7})
    read = "console-consumer --topic __consumer_offsets --from-beginning --exit-at-end --formatter"
    old = cordwood(f"{read} 'kafka.coordinator.group.GroupMetadataManager$OffsetsMessageFormatter'").out
    assert f"[{topic},{topic},0]::OffsetAndMetadata(offset=7, leaderEpoch=Optional.empty, metadata=, " in old
    new = cordwood(f"{read} org.apache.kafka.tools.consumer.OffsetsMessageFormatter").out
    records = json.loads("[" + new.replace("}{", "},{") + "]")
    assert [r["value"]["data"]["offset"] for r in records if r["key"]["data"]["group"] == topic] == [7]
