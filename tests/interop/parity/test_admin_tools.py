"""What topics, configs, delete-records, get-offsets and log-dirs print."""

import json
import re

from interop.parity.batches import sized
from interop.parity.scenario import scenario

BROKER_DEFAULTS = re.compile(r"(cordwood\.mode|min\.insync\.replicas)=")
"""Each broker reports one setting as chosen that the other does not."""


def described_topics(text):
    def ordered(settings):
        return "Configs: " + ",".join(
            sorted(s for s in settings[1].split(",") if not BROKER_DEFAULTS.match(s))
        )

    return re.sub(r"TopicId: [\w-]{22}", "TopicId: ID", re.sub(r"Configs: (.*)", ordered, text))


def described_settings(text):
    return [line for line in text.splitlines() if not BROKER_DEFAULTS.search(line)]


@scenario(tools="both")
def test_topics(side, tools):
    name = side.name()
    create = ("topics", "--create", "--topic", name)
    settings = ("--config", "retention.ms=5000", "--config", "cleanup.policy=compact")
    assert tools.out(*create, "--partitions", 2, *settings) == f"Created topic {name}.\n"
    assert tools.out(*create, "--if-not-exists") == ""
    assert tools.out("topics", "--create", "--topic", f"{name}.b").startswith("WARNING: Due to limitations")
    assert tools.out("topics", "--list", "--topic", f"{name}.b,{name}") == f"{name}\n{name}.b\n"
    assert tools.out("topics", "--list", "--topic", side.prefix) == "\n"
    assert tools.out("topics", "--alter", "--topic", name, "--partitions", 3) == ""
    describe = ("topics", "--describe", "--topic", name)
    summary, *partitions = tools.out(*describe, tidy=described_topics).splitlines()
    assert summary.endswith(
        "PartitionCount: 3\tReplicationFactor: 1\tConfigs: cleanup.policy=compact,retention.ms=5000"
    )
    assert partitions[2].startswith(f"\tTopic: {name}\tPartition: 2\tLeader: 1\tReplicas: 1\tIsr: 1\tElr: ")
    assert tools.out(*describe, "--topics-with-overrides", tidy=described_topics) == summary + "\n"
    assert tools.out(*describe, "--at-min-isr-partitions").splitlines() == partitions
    assert tools.out(*describe, "--under-replicated-partitions") == ""
    topic_id = re.search(r"TopicId: (\S+)", tools.run(*describe).out)[1]
    by_id = tools.run("topics", "--describe", f"--topic-id={topic_id}")
    assert described_topics(by_id.out).splitlines()[0] == summary
    assert tools.out("topics", "--delete", "--topic", f"{name}.*") == ""
    assert tools.out("topics", "--delete", "--topic", name, "--if-exists") == ""


@scenario(tools="both")
def test_topics_refusals(side, tools):
    name, absent = side.topic(partitions=2).name, side.name()
    for arguments, words in (
        (f"--create --topic {name}", f"Topic '{name}' already exists."),
        (f"--describe --topic {absent}", f"Topic '{absent}' does not exist as expected"),
        (f"--alter --topic {name} --partitions 2", "Topic already has 2 partition(s)."),
        (
            f"--create --topic {absent} --replication-factor 2",
            "Unable to replicate the partition 2 time(s): ",
        ),
        (f"--create --topic {absent} --config retention.size=1", "Unknown topic config name: retention.size"),
    ):
        tools.fails("topics", *arguments.split(), saying=f"Error while executing topic command : {words}")
    tools.fails("topics", "--list", "--describe", saying="Command must include exactly one action")
    tools.fails("topics", "--alter", "--topic", name, "--partitions", 3, "--config", "a=b", saying="config")


@scenario(tools="both")
def test_configs(side, tools):
    name = side.topic(base={}).name
    alter, done = ("configs", "--alter", "--topic", name), f"Completed updating config for topic {name}.\n"
    assert tools.out(*alter, "--add-config", "cleanup.policy=[compact,delete],retention.ms=5000") == done
    assert tools.out(*alter, "--add-config-file", tools.file("add", "retention.bytes = 500\n")) == done
    assert tools.out(*alter, "--delete-config", "retention.ms,segment.ms") == done
    heading, policy, size = tools.out(
        "configs", "--describe", "--entity-type", "topics", "--entity-name", name
    ).splitlines()
    assert heading == f"Dynamic configs for topic {name} are:"
    assert policy.startswith("  cleanup.policy=compact,delete sensitive=false")
    assert size.endswith(
        "synonyms={DYNAMIC_TOPIC_CONFIG:retention.bytes=500, DEFAULT_CONFIG:log.retention.bytes=-1}"
    )
    assert len(tools.out("configs", "--describe", "--all", "--topic", name, tidy=described_settings)) > 30
    tools.fails(
        *alter, "--add-config", "retention.time=1", saying="Unknown topic config name: retention.time"
    )
    tools.fails(
        *alter, "--add-config", "retention.ms", saying="all configs to be added must be in the format"
    )
    bare = tools.run(*alter, "--add-config", "cleanup.policy=delete,compact")
    assert bare.status == (1 if tools.are_java else 0), "only our tool takes a list without brackets"


@scenario(tools="both", alone=True)
def test_configs_of_brokers(side, tools):
    for entity, whose in (
        (["--broker", 1], "config for broker 1"),
        (["--broker-defaults"], "default config for brokers in the cluster"),
    ):
        added = tools.out("configs", "--alter", *entity, "--add-config", "log.retention.bytes=123456789")
        try:
            assert added == f"Completed updating {whose}.\n"
            _, line = tools.out("configs", "--describe", *entity, tidy=described_settings)
            assert line.startswith("  log.retention.bytes=123456789 sensitive=false synonyms={DYNAMIC_")
        finally:
            tools.out("configs", "--alter", *entity, "--delete-config", "log.retention.bytes")


@scenario(tools="both")
def test_delete_records(side, tools):
    def offsets(*entries):
        partitions = [{"topic": topic.name, "partition": 0, "offset": offset} for topic, offset in entries]
        return (
            "delete-records",
            "--offset-json-file",
            tools.file("offsets", json.dumps({"partitions": partitions})),
        )

    topic, compacted = side.topic(), side.topic({"cleanup.policy": "compact"})
    topic.write("a=1", "b=2", "c=3")
    assert tools.out(*offsets((topic, 2))).splitlines() == [
        "Executing records delete operation",
        "Records delete operation completed:",
        f"partition: {topic.name}-0\tlow_watermark: 2",
    ]
    tools.fails(
        *offsets((topic, 3), (topic, 3)), saying="Offset json file contains duplicate topic partitions"
    )
    assert topic.bounds() == (2, 3)
    for entry, error in (((topic, 4), "OffsetOutOfRange"), ((compacted, 0), "PolicyViolation")):
        refused = tools.run(*offsets(entry))
        assert f"-0\terror: org.apache.kafka.common.errors.{error}Exception: " in refused.out
        assert refused.status == (0 if tools.are_java else 1)


@scenario(tools="both")
def test_get_offsets(side, tools):
    topic = side.topic(partitions=11)
    topic.partition(2).write(("a=1", 100), ("b=2", 300), ("c=3", 200), ("d=4", 50))
    topic.partition(2).delete_records(1)

    def offsets(*arguments):
        return tools.out("get-offsets", *arguments).replace(f"{topic.name}:", "").split()

    assert offsets("--topic", topic.name)[:4] == ["0:0", "1:0", "10:0", "2:4"]
    assert offsets("--topic-partitions", f"{topic.name}:1-3,{topic.name}:10-") == ["1:0", "10:0", "2:4"]
    for time, expected in (
        ("earliest", ["1:0", "2:1"]),
        ("earliest-local", ["1:0", "2:1"]),
        ("max-timestamp", ["2:1"]),
        (150, ["2:1"]),
        (301, []),
    ):
        assert offsets("--topic", topic.name, "--partitions", "1,2", "--time", time) == expected
    tools.fails("get-offsets", "--topic", side.name(), saying="Could not match any topic-partitions")


@scenario(tools="both")
def test_log_dirs(side, tools):
    def parsed(text):
        *notices, report = text.replace(str(side.broker.data_dir), "DIR").splitlines()
        return notices, json.loads(report)

    topic = side.topic()
    topic.write(sized(123))
    notices, report = tools.out(
        "log-dirs", "--describe", "--topic-list", topic.name, "--broker-list", 1, tidy=parsed
    )
    assert notices[1] == "Received log directory information from brokers 1"
    (directory,) = report["brokers"][0]["logDirs"]
    assert directory["logDir"] == "DIR"
    assert directory["partitions"] == [
        {"partition": f"{topic.name}-0", "size": 123, "offsetLag": 0, "isFuture": False}
    ]
    tools.fails("log-dirs", "--describe", "--broker-list", 2, saying="The given brokers do not exist")
