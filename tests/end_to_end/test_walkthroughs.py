"""The jobs that Kafka tutorials teach, typed into a shell as the tutorials have them, with shorter times."""

import ast
import collections
import itertools
import os
import shlex
import signal
import subprocess
import sys
from subprocess import PIPE

import pytest

from cordwood_client.blocking import Admin, Consumer, Producer
from cordwood_client.key_hash import partition_for_key
from support.broker import BrokerProcess
from support.proxy import Proxy
from support.waiting import eventually

MIB = 1024 * 1024
SERVER = "--bootstrap-server localhost:9092"
KEYED = "--property parse.key=true --property key.separator=:"
QUICK_CLEANER = {"log.cleaner.backoff.ms": 200}


class Shell:
    """A shell in a directory with the shims in bin/, and without the virtual environment on its PATH."""

    def __init__(self, broker, directory):
        self.broker = broker
        self._options = {"cwd": directory, "env": {**broker.environment, "PATH": os.defpath}, "text": True}
        assert broker.run("shims", str(directory / "bin")).returncode == 0

    def start(self, line):
        line = line.replace(":9092", f":{self.broker.port}")
        return subprocess.Popen(
            f"exec {line}", shell=True, stdin=PIPE, stdout=PIPE, stderr=PIPE, **self._options
        )

    def run(self, line, input="", status=0):
        with self.start(line) as process:
            out, err = process.communicate(input, timeout=120)
        assert process.returncode == status, out + err
        return subprocess.CompletedProcess(line, status, out, err)

    def create(self, topic, *settings):
        config = "".join(f" --config {setting}" for setting in settings)
        self.run(f"bin/kafka-topics.sh --create --topic {topic}{config} {SERVER}")

    def write(self, topic, lines, flags=""):
        self.run(f"bin/kafka-console-producer.sh --topic {topic} {flags} {SERVER}", "\n".join(lines) + "\n")

    def read(self, topic):
        return self.run(
            f"bin/kafka-console-consumer.sh --topic {topic} --from-beginning --exit-at-end "
            f"--property print.key=true --property print.offset=true {SERVER}"
        ).stdout.splitlines()

    def wait_for_start_past(self, topic, offset):
        with Admin(self.broker.address) as admin:
            eventually(lambda: admin.offset(topic, 0, "earliest") > offset)


@pytest.fixture
def shell(broker, tmp_path):
    return Shell(broker, tmp_path)


def numbered_lines(count):
    return [f"{n:01000d}" for n in range(count)]


def test_retention_is_extended_before_it_strikes(shell):
    line = '{"name": "caf\u00e9 \u2013 \u201cquoted\u201d"}'
    for topic in ("rtest2", "unaltered"):
        created = shell.run(
            f"bin/kafka-topics --zookeeper localhost:2181 --create --topic {topic} --partitions 1 "
            "--replication-factor 1 --config retention.ms=10000"
        )
        assert (created.stdout, created.stderr.count("\n")) == (f"Created topic {topic}.\n", 1)
    shell.run("bin/kafka-console-producer --broker-list localhost:9092 --topic rtest2", line + "\n")
    altered = shell.run(
        "bin/kafka-configs --alter --zookeeper localhost:2181 --add-config retention.ms=1800000 "
        "--entity-type topics --entity-name rtest2"
    )
    assert altered.stdout == "Completed Updating config for entity: topic 'rtest2'.\n"

    # This record is the younger one, so once it is gone the other has outlived its first limit.
    shell.write("unaltered", [line])
    shell.wait_for_start_past("unaltered", 0)
    for _ in range(2):
        command = (
            "bin/kafka-console-consumer --bootstrap-server localhost:9092 --topic rtest2 --from-beginning"
        )
        with shell.start(command) as consumer:
            try:
                assert consumer.stdout.readline() == line + "\n"
            finally:
                consumer.send_signal(signal.SIGINT)
            assert consumer.communicate(timeout=120) == ("", "Processed a total of 1 messages\n")
    shell.write("unaltered", ["next"])
    assert shell.read("unaltered") == ["Offset:1\tnull\tnext"]


def test_a_command_pasted_from_a_blog_works(shell):
    pasted = shell.run(
        "bin/kafka-topics \u2013create\u00a0\u2013topic\u00a0blog "
        "\u2013config \u201cretention.ms=180000\u201d \u2013bootstrap-server localhost:9092"
    )
    assert (pasted.stdout, pasted.stderr.count("\n")) == ("Created topic blog.\n", 1)
    assert "retention.ms=180000" in shell.run(f"bin/kafka-topics --describe --topic blog {SERVER}").stdout


def test_time_and_size_limits_are_described_after_a_restart(shell):
    settings = {
        "cleanup.policy": "delete",
        "segment.ms": 604800000,
        "retention.ms": 604800000,
        "retention.bytes": 1073741824,
    }
    pairs = [f"{key}={value}" for key, value in settings.items()]
    shell.create("typed", *pairs)
    program = f"""
from cordwood_client.blocking import Admin

with Admin("localhost:{shell.broker.port}") as admin:
    admin.create_topic("activity", config={{"cleanup.policy": "delete", "segment.ms": 604800000,
                                           "retention.ms": 604800000, "retention.bytes": 1073741824}})
    print(admin.topic_config("activity"))
"""
    printed = shell.run(f"{shlex.quote(sys.executable)} -", program)
    assert ast.literal_eval(printed.stdout).items() >= settings.items()
    assert printed.stderr == ""
    shell.broker.restart()
    for topic in ("typed", "activity"):
        heading = shell.run(f"bin/kafka-topics.sh --describe --topic {topic} {SERVER}").stdout.splitlines()[0]
        assert set(heading.partition("Configs: ")[2].split(",")) >= set(pairs)


def test_whichever_limit_is_reached_first_applies(shell):
    lines = numbered_lines(2000)
    shell.create("forever", "retention.ms=-5")
    shell.create("by-size", "retention.ms=7200000", f"retention.bytes={MIB}")
    shell.create("by-time", "retention.ms=500", "retention.bytes=524288000")
    for topic in ("forever", "by-size", "by-time"):
        shell.write(topic, lines)
    shell.wait_for_start_past("by-time", 1999)
    shell.wait_for_start_past("by-size", 2000 - MIB // 1000)
    everything = [f"Offset:{offset}\tnull\t{line}" for offset, line in enumerate(lines)]
    kept = shell.read("by-size")
    assert kept == everything[-len(kept) :]
    assert 0.95 * MIB < len(kept) * 1000 <= MIB
    assert shell.read("forever") == everything


def test_wrong_settings_are_refused_with_the_right_ones(shell):
    shell.create("t", "retention.ms=60000")
    describe = f"bin/kafka-configs.sh --describe --topic t {SERVER}"
    before = shell.run(describe).stdout
    for wrong, right in [
        ("retention.time=1000", "retention.ms"),
        ("retention.size=1000", "retention.bytes"),
        ("log.compaction.enabled=true", "cleanup.policy"),
        ("cleanup.policy=none", "compact"),
        ("cleanup.policy=archive", "delete"),
    ]:
        line = f"bin/kafka-configs.sh --alter --topic t --add-config segment.ms=5000,{wrong} {SERVER}"
        [message] = shell.run(line, status=1).stderr.splitlines()
        assert right in message
    assert shell.run(describe).stdout == before


def test_defaults_and_the_precedence_of_topic_keys(shell):
    with Admin(shell.broker.address) as admin:
        described = shell.run(
            f"bin/kafka-configs.sh --describe --broker {admin.brokers()[0].id} --all {SERVER}"
        )
        assert {"log.retention.hours=168", "log.retention.bytes=-1"} <= set(described.stdout.split())
        shell.create("t", "retention.ms=7000000000", "retention.minutes=2", "retention.hours=1")
        for key, retention_ms in [("ms", 7000000000), ("minutes", 120_000), ("hours", 3_600_000)]:
            assert admin.topic_config("t")["retention.ms"] == retention_ms
            shell.run(f"bin/kafka-configs.sh --alter --topic t --delete-config retention.{key} {SERVER}")
        assert admin.topic_config("t")["retention.ms"] == 168 * 3_600_000


@pytest.mark.parametrize(
    ("properties", "retention_ms"),
    [
        ("log.retention.ms=500\nlog.retention.minutes=2\nlog.retention.hours=1\nlog.retention.bytes=-1", 500),
        ("log.retention.minutes=600\nlog.retention.hours=1\nlog.retention.bytes=100000", 36_000_000),
        ("log.retention.hours = -1\nlog.retention.bytes = 100000", -1),
    ],
    ids=["ms", "minutes", "size-alone"],
)
def test_server_properties_apply_unless_the_topic_says_otherwise(tmp_path, properties, retention_ms):
    (tmp_path / "server.properties").write_text(properties)
    with BrokerProcess(tmp_path / "broker", arguments=[str(tmp_path / "server.properties")]) as broker:
        shell = Shell(broker, tmp_path)
        shell.create("own", "retention.ms=3600000", "retention.bytes=-1")
        for topic in ("own", "inherits"):
            shell.write(topic, numbered_lines(200))
        with Admin(broker.address) as admin:
            assert admin.topic_config("inherits")["retention.ms"] == retention_ms
        shell.wait_for_start_past("inherits", 99)  # Nobody has read it.
        assert len(shell.read("own")) == 200


def test_compaction_keeps_the_latest_value_of_each_key(tmp_path):
    with BrokerProcess(tmp_path / "broker", QUICK_CLEANER) as broker:
        shell = Shell(broker, tmp_path)
        shell.run(f"bin/kafka-topics.sh --create --topic user-logs --partitions 1 {SERVER}")
        shell.run(
            "bin/kafka-configs.sh --alter --entity-type topics --entity-name user-logs "
            f"--add-config cleanup.policy=compact {SERVER}"
        )
        shell.write("user-logs", ["key1:v1", "key2:v2", "key1:v3", "key3:v4"], KEYED)
        survivors = ["Offset:1\tkey2\tv2", "Offset:2\tkey1\tv3", "Offset:3\tkey3\tv4"]
        eventually(lambda: shell.read("user-logs") == survivors)
        shell.write("user-logs", ["no key"])
        shell.write("user-logs", ["key1:v5"], KEYED)
        survivors = [survivors[0], survivors[2], "Offset:4\tnull\tno key", "Offset:5\tkey1\tv5"]
        eventually(lambda: shell.read("user-logs") == survivors)
        broker.kill()
        broker.start()
        assert shell.read("user-logs") == survivors


def test_clean_compacts_at_once_and_a_key_keeps_its_partition(shell):
    shell.run(
        "bin/kafka-topics.sh --create --topic user-updates --partitions 3 --replication-factor 1 "
        f"--config cleanup.policy=compact {SERVER}"
    )
    keys = [f"key{n}" for n in range(12)]
    for value in ("old", "new"):
        shell.write("user-updates", [f"{key}:{value}" for key in keys], KEYED)
    assert shell.broker.run("clean", "--topic", "user-updates").returncode == 0
    read = shell.run(
        "bin/kafka-console-consumer.sh --topic user-updates --from-beginning --exit-at-end "
        f"--property print.key=true --property print.partition=true {SERVER}"
    )
    expected = [f"Partition:{partition_for_key(key.encode(), 3)}\t{key}\tnew" for key in keys]
    assert sorted(read.stdout.splitlines()) == sorted(expected)


def test_a_lone_broker_refuses_two_replicas(shell):
    refusal = shell.run(
        "bin/kafka-topics.sh --create --topic logs --partitions 4 --replication-factor 2 "
        f"--config cleanup.policy=compact {SERVER}",
        status=1,
    )
    assert "cluster" in refusal.stdout


@pytest.mark.parametrize(
    "config",
    [
        {"enable.idempotence": True, "acks": "all", "retries": 5},
        {"enable.idempotence": "true", "acks": "all", "retries": "5"},
    ],
    ids=["typed", "strings"],
)
def test_retries_write_each_record_once_and_in_order(broker, config):
    # Every other reply to each partition is lost, so that no batch can run out of retries by bad luck.
    turns = collections.defaultdict(lambda: itertools.cycle([True, False]))

    def lose_reply(request):
        path = request.split()[1]
        return path.endswith(b"/records") and next(turns[path])

    quick = {"batch.size": 500, "retry.backoff.ms": 2, "retry.backoff.max.ms": 20}
    with Admin(broker.address) as admin:
        admin.create_topic("logs", partitions=4)
    with Proxy(broker.port) as proxy, Producer(proxy.address, config | quick) as producer:
        proxy.lose_reply = lose_reply
        deliveries = []
        for stop in (broker.kill, broker.stop, broker.kill):
            for n in range(len(deliveries), len(deliveries) + 2000):
                deliveries.append(producer.send("logs", b"%d" % n, partition=n % 4))
            deliveries[-1500].result(120)
            stop()
            broker.start()
    assert proxy.replies_lost > 100
    assert [delivery.result().offset for delivery in deliveries] == [n // 4 for n in range(6000)]
    with Consumer(broker.address, {"auto.offset.reset": "earliest"}) as consumer:
        consumer.subscribe("logs")
        assert list(consumer.end_offsets().values()) == [1500] * 4
        for record in itertools.islice(consumer, 6000):
            assert int(record.value) == record.offset * 4 + record.partition
