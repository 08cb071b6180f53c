import json
import re

import pytest

from cordwood_client import blocking


def write(broker, topic, count):
    with blocking.Producer(broker.address) as producer:
        for _ in range(count):
            producer.send(topic, b"v", key=b"k", partition=0)


def test_topics(cordwood, admin, topic):
    created = cordwood(f"topics --create --topic {topic} --config retention.ms=7d")
    assert created == (0, f"Created topic {topic}.\n", "Note: retention.ms=7d is retention.ms=604800000.\n")
    refusal = f"Error while executing topic command : Topic '{topic}' already exists.\n"
    assert cordwood(f"topics --create --topic {topic}") == (1, refusal, "")
    assert cordwood(f"topics --create --topic {topic} --if-not-exists") == (0, "", "")
    assert cordwood(f"topics --alter --topic {topic} --partitions 2") == (0, "", "")
    assert cordwood(f"topics --list --topic {topic},other") == (0, f"{topic}\n", "")

    node, topic_id = admin.brokers()[0].id, admin.describe_topic(topic).id
    heading, *partitions = cordwood(f"topics --describe --topic-id={topic_id}").out.splitlines()
    assert heading.startswith(
        f"Topic: {topic}\tTopicId: {topic_id}\tPartitionCount: 2\tReplicationFactor: 1\t"
    )
    assert "retention.ms=604800000" in heading
    assert partitions == [
        f"\tTopic: {topic}\tPartition: {n}\tLeader: {node}\tReplicas: {node}\tIsr: {node}"
        "\tElr: \tLastKnownElr: "
        for n in range(2)
    ]
    assert (
        cordwood(f"topics --describe --topic {topic} --at-min-isr-partitions").out.splitlines() == partitions
    )
    assert cordwood(f"topics --describe --topic {topic} --under-replicated-partitions") == (0, "", "")

    assert cordwood(f"topics --delete --topic {topic}") == (0, "", f"Deleted topic {topic}.\n")
    assert cordwood(f"topics --delete --topic {topic}").status == 1
    assert cordwood(f"topics --delete --topic {topic} --if-exists") == (0, "", "")


def test_topic_configs(cordwood, admin, topic, tmp_path):
    admin.create_topic(topic)
    file = tmp_path / "settings.properties"
    file.write_bytes("retention.bytes = 500 \r\nsegment.ms: 1h\r\n".encode("utf-16"))
    altered = cordwood(f"configs --alter --topic {topic} --add-config-file {file}")
    assert altered[:2] == (0, f"Completed updating config for topic {topic}.\n")
    assert cordwood(f"configs --alter --topic {topic} --delete-config segment.ms").status == 0
    assert cordwood(f"configs --describe --entity-type topics --entity-name {topic}").out == (
        f"Dynamic configs for topic {topic} are:\n  retention.bytes=500 sensitive=false synonyms="
        "{DYNAMIC_TOPIC_CONFIG:retention.bytes=500, DEFAULT_CONFIG:log.retention.bytes=-1}\n"
    )
    assert "\n  cleanup.policy=delete " in cordwood(f"configs --describe --topic {topic} --all").out
    assert cordwood(f"configs --alter --topic {topic} --add-config retention.hours=2").err.startswith(
        "Warning: "
    )


def test_broker_configs(cordwood, admin):
    node = admin.brokers()[0].id
    assert cordwood("configs --alter --broker-defaults --add-config log.segment.bytes=99999999").out == (
        "Completed updating default config for brokers in the cluster.\n"
    )
    assert cordwood(f"configs --alter --broker {node} --add-config log.roll.ms=88888888").out == (
        f"Completed updating config for broker {node}.\n"
    )
    lines = cordwood("configs --describe --entity-type brokers").out.splitlines()
    assert [line.partition(" sensitive")[0] for line in lines] == [
        f"Dynamic configs for broker {node} are:",
        "  log.roll.ms=88888888",
        "Default configs for brokers in the cluster are:",
        "  log.segment.bytes=99999999",
    ]


def test_delete_records_and_get_offsets(cordwood, shared_broker, admin, topic, tmp_path):
    admin.create_topic(topic, 11)
    write(shared_broker, topic, 5)
    entries = [{"topic": topic, "partition": n, "offset": 3} for n in (0, 1)]
    (tmp_path / "offsets.json").write_text(json.dumps({"partitions": entries}), "utf-8-sig")
    result = cordwood(f"delete-records --offset-json-file {tmp_path}/offsets.json")
    *lines, refusal = result.out.splitlines()
    assert lines == [
        "Executing records delete operation",
        "Records delete operation completed:",
        f"partition: {topic}-0\tlow_watermark: 3",
    ]
    assert re.match(rf"partition: {topic}-1\terror: .*\.OffsetOutOfRangeException: ", refusal)
    assert result.status == 1

    latest = cordwood(f"get-offsets --topic {topic} --partitions 0,2,10").out
    assert latest.split() == [f"{topic}:0:5", f"{topic}:10:0", f"{topic}:2:0"]
    assert cordwood(f"get-offsets --topic-partitions {topic}:0 --time -2").out == f"{topic}:0:3\n"
    assert cordwood(f"get-offsets --topic {topic} --time 1").out == f"{topic}:0:3\n"


def test_log_dirs_and_clean(cordwood, shared_broker, admin, topic):
    def size():
        [broker] = json.loads(cordwood(f"log-dirs --describe --topic-list {topic}").out.splitlines()[2])[
            "brokers"
        ]
        [partition] = broker["logDirs"][0]["partitions"]
        return partition["size"]

    admin.create_topic(topic, config={"cleanup.policy": "compact"})
    write(shared_broker, topic, 100)
    before = size()
    [cleaned] = json.loads(cordwood(f"clean --topic {topic} --json").out)["partitions"]
    assert cleaned["records_removed"] == 99
    assert size() < before
    assert cordwood(f"clean --topic {topic}").out.startswith(f"Cleaned {topic}-0: removed 0 records")


def test_one_client_file_serves_all_tools(cordwood, shared_broker, vacant_address, monkeypatch, tmp_path):
    monkeypatch.setenv("CORDWOOD_BOOTSTRAP_SERVER", vacant_address)
    file = tmp_path / "client.properties"
    file.write_text(f"bootstrap.servers={shared_broker.address}\nacks=all\nclient.dns.lookup=x\n")
    result = cordwood(f"topics --list --command-config {file}")
    assert result.status == 0
    assert (
        result.err == "Note: these properties do not apply to this admin client: acks, client.dns.lookup.\n"
    )
    file.write_text("security.protocol=SASL_SSL\n")
    assert "security.protocol" in cordwood(f"topics --list --command-config {file}").err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("topics", "exactly one action"),
        ("topics --alter --topic t --config retention.ms=1", "cordwood configs"),
        ("topics --create --topic 'a b'", "Topic name is invalid"),
        ("topics --create --topic t --partitions 0", "greater than 0"),
        ("topics --create --topic t --partitions 99999999999999999999999", "cannot be sent"),
        ("topics --create --topic t --config retention.ms=soon", "retention.ms"),
        ("topics --create --topic t --replication-factor 2", "cluster"),
        ("topics --delete --topic '*'", "invalid regex"),
        ("configs --alter --topic absent --add-config retention.ms=1", "absent"),
        ("configs --alter --topic t --add-config-file absent", "Cannot read absent"),
        ("configs --describe --entity-type things", "--entity-type topics"),
        ("configs --alter --user u --add-config 'SCRAM-SHA-256=[p]'", "[password=SECRET]"),
        ("configs --alter --user u --topic t --add-config a=b", "together with others"),
        ("configs --describe --topic t --entity-name u", "only one of"),
        ("topics --create --topic t --config cleanup.policy=", "has no value"),
        ("console-consumer --topic t --formatter com.example.Avro", "com.example.Avro"),
        (
            "console-producer --topic t --producer-property partitioner.class=a.DefaultPartitioner",
            "Kafka's own",
        ),
        ("console-producer --topic 'a b'", "Topic name is invalid"),
        ("console-producer --topic t --producer-property lingr.ms=1", "linger.ms"),
        ("console-consumer --topic absent --exit-at-end", "absent"),
        ("console-consumer --topic t --offset 1", "partition is required"),
        ("console-consumer --topic t --property print.keys=true", "print.key"),
        ("get-offsets --topic absent", "Could not match"),
        ("log-dirs --describe --broker-list 99", "do not exist"),
        ("clean --topic absent", "absent"),
        ("clean --topic t --bootstrap-server nowhere", "HOST:PORT"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(cordwood, admin, line, cause):
    topics = admin.list_topics()
    result = cordwood(line)
    [message] = (result.out + result.err).splitlines()
    assert (result.status, cause in message) == (1, True), message
    assert admin.list_topics() == topics


@pytest.mark.parametrize(
    "line", ["topics --list", "console-producer --topic t", "console-consumer --topic t", "get-offsets"]
)
def test_no_broker_gets_one_line(cordwood, vacant_address, line):
    result = cordwood(f"{line} --bootstrap-server {vacant_address}")
    assert result[:2] == (1, "")
    assert re.fullmatch(
        rf"Error: Cannot reach a broker at {vacant_address}: .*cordwood serve.*\n", result.err
    )


def test_shims_replace_only_their_own_files(cordwood, tmp_path):
    (tmp_path / "kafka-topics.sh").write_text("the real one")
    assert cordwood(f"shims {tmp_path}").status == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the real one"]
    assert [cordwood(f"shims {tmp_path}/bin").status for _ in range(2)] == [0, 0]
