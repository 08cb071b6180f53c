"""`cordwood inspect` on a copy of a running Kafka's directory predicts what that Kafka then removes."""

import json
import shlex
import shutil
import time

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, NewTopic

from cordwood.cli.inspect import main
from cordwood.records import iter_headers
from support.kafka import RealKafka, run_tool
from support.programs import require
from support.waiting import PATIENCE_SECONDS, eventually

HOUR = 3_600_000
RECORDS = 40
PROMPT_CLEANER = {
    "log.initial.task.delay.ms": 0,
    "log.retention.check.interval.ms": 200,
    "log.cleaner.backoff.ms": 200,
    "log.cleaner.dedupe.buffer.size": 4 << 20,
    "log.flush.start.offset.checkpoint.interval.ms": 200,
    "log.segment.delete.delay.ms": HOUR,  # So that the copy holds .deleted files.
    "log.retention.hours": 1000,
    "metadata.log.max.record.bytes.between.snapshots": 1024,
}
AT_FIRST = {"retention.ms": "-1", "internal.segment.bytes": "700", "segment.ms": str(1000 * HOUR)}
COMPACT = {"cleanup.policy": "compact"}
CHANGES = {
    "by-time": {"retention.ms": str(20 * HOUR + HOUR // 2)},
    "by-size": {"retention.bytes": "2000"},
    "trimmed": {"retention.ms": str(10 * HOUR + HOUR // 2)},
    "compacted": COMPACT,
    "lagging": {**COMPACT, "min.compaction.lag.ms": str(15 * HOUR + HOUR // 2)},
    "again": {**COMPACT, "min.cleanable.dirty.ratio": "0.01", "delete.retention.ms": "0"},
    "transactions": COMPACT,
}


class Site:
    def __init__(self, kafka):
        self.kafka = kafka
        self.settings = {"bootstrap.servers": kafka.bootstrap_servers}
        self.admin = AdminClient(self.settings)

    def alter(self, name, config, kind="topic"):
        entries = [ConfigEntry(*pair, incremental_operation=AlterConfigOpType.SET) for pair in config.items()]
        resource = ConfigResource(kind, name, incremental_configs=entries)
        self.admin.incremental_alter_configs([resource])[resource].result(PATIENCE_SECONDS)

    def write(self, topic, producer=None, count=RECORDS):
        """One batch an hour, up to now: a few keys, some records without one, and some tombstones."""
        producer = producer or Producer({**self.settings, "compression.type": "lz4"})
        for number in range(count):
            key = None if number % 11 == 5 and topic != "again" else f"key{number * number % 7}"
            value = None if key and number % 9 == 4 else f"value {number}".ljust(40, ".")
            producer.produce(topic, value, key, timestamp=int(time.time() * 1000) - (count - number) * HOUR)
            assert producer.flush(PATIENCE_SECONDS) == 0

    def offsets(self, topic):
        options = {"group.id": "reader", "enable.auto.commit": False, "enable.partition.eof": True}
        options |= {"isolation.level": "read_uncommitted", "auto.offset.reset": "earliest"}
        consumer, found = Consumer({**self.settings, **options, "fetch.wait.max.ms": 20}), []
        try:
            consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
            while not (message := consumer.poll(PATIENCE_SECONDS)).error():
                found.append(message.offset())
            assert message.error().code() == KafkaError._PARTITION_EOF
            return found
        finally:
            consumer.close()

    def checkpoint(self, name):
        path = self.kafka.log_dir / f"{name}-offset-checkpoint"
        return path.read_text() if path.exists() else ""

    def prepare(self):
        topics = [NewTopic(name, 1, 1, config=AT_FIRST) for name in CHANGES]
        for created in self.admin.create_topics(topics).values():
            created.result(PATIENCE_SECONDS)
        for topic in CHANGES.keys() - {"transactions"}:
            self.write(topic)
        [deletion] = self.admin.delete_records([TopicPartition("trimmed", 0, 9)]).values()
        deletion.result(PATIENCE_SECONDS)
        self.alter("again", {**COMPACT, "delete.retention.ms": "0"})
        eventually(lambda: "again 0" in self.checkpoint("cleaner"))
        self.alter("again", {"min.cleanable.dirty.ratio": "1"})

        producer = Producer({**self.settings, "transactional.id": "t", "transaction.timeout.ms": 900_000})
        producer.init_transactions(PATIENCE_SECONDS)
        for end in (producer.commit_transaction, producer.abort_transaction, None):
            producer.begin_transaction()
            self.write("transactions", producer, 14)
            if end:
                end(PATIENCE_SECONDS)
        self.open_transaction = producer

        self.write("again")
        consumer = Consumer({**self.settings, "group.id": "billing"})
        consumer.commit(offsets=[TopicPartition("by-time", 0, 3)], asynchronous=False)
        consumer.close()
        eventually(lambda: "trimmed 0 9" in self.checkpoint("log-start"))
        eventually(lambda: list(self.kafka.log_dir.glob("trimmed-0/*.deleted")))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    require("java", "mvn")
    with RealKafka(tmp_path_factory.mktemp("kafka"), PROMPT_CLEANER) as kafka:
        site = Site(kafka)
        site.prepare()
        site.copy = tmp_path_factory.mktemp("copy") / "logs"
        # The indexes are preallocated and not needed, so most are left out. Checkpoints' drafts come and go.
        shutil.copytree(kafka.log_dir, site.copy, ignore=shutil.ignore_patterns("*.timeindex", "*.tmp"))
        yield site


def inspect(capsys, site, topic, *arguments):
    settings = [f"--config={key}={value}" for key, value in (AT_FIRST | CHANGES[topic]).items()]
    assert main([str(site.copy), "--topic", topic, "--json", *settings, *arguments]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("topic", CHANGES)
def test_it_predicts_which_records_kafka_removes(site, capsys, topic):
    before = site.offsets(topic)
    fates = [inspect(capsys, site, topic, f"--offset={offset}") for offset in before]
    assert {each["state"] for each in fates} == {"retained"}
    survivors = [each["offset"] for each in fates if (each["removal_at_ms"] or 2**63) > each["now_ms"] + 1000]
    assert 0 < len(survivors) < len(before)
    [report] = inspect(capsys, site, topic)["topics"]
    assert (report["records"], report["due"]["records_left"]) == (len(before), len(survivors))

    site.alter(topic, CHANGES[topic])
    eventually(lambda: len(site.offsets(topic)) <= len(survivors))
    time.sleep(0.5)  # Two more of Kafka's checks, in which to remove too much.
    assert site.offsets(topic) == survivors


def test_it_finds_groups_and_open_transactions(site, capsys):
    [report] = inspect(capsys, site, "by-time")["topics"]
    assert report["due"]["unread_lost"] == {"billing": report["due"]["records_lost"] - 3}
    assert inspect(capsys, site, "by-time", "--group=billing")["lag"] == RECORDS - 3
    assert inspect(capsys, site, "transactions", "--offset=30")["reason"] == "open-transaction"


def test_it_reads_the_real_settings_and_its_advice_keeps_records_longer(site, tmp_path, capsys):
    home = site.kafka.log_dir.parent
    properties = f"--server-properties={home / 'server.properties'}"

    def report(topic, *arguments, metadata=home / "metadata"):
        directories = str(site.kafka.log_dir), f"--metadata-dir={metadata}"
        assert main([*directories, "--topic", topic, "--json", *arguments]) == 0
        return json.loads(capsys.readouterr().out)["topics"][0]

    def limit(*arguments, **where):
        return report(*arguments, **where)["settings"]["retention.ms"]["value"]

    configs = {"forever": {"retention.ms": "-1"}, "inherits": {}}
    for name, config in configs.items():
        site.admin.create_topics([NewTopic(name, 1, 1, config=config)])[name].result(PATIENCE_SECONDS)
        site.write(name, count=2)
    assert (limit("forever"), limit("inherits", properties)) == (-1, 1000 * HOUR)
    assert "retention.ms" in report("inherits")["unknown_settings"]
    assert report("inherits")["partitions"][0]["retention"]["command"] is None

    before = report("inherits", properties)["partitions"][0]["retention"]
    command = before["command"].replace("HOST:PORT", site.kafka.bootstrap_servers)
    run_tool("configs", *shlex.split(command)[1:])
    after = report("inherits", properties)["partitions"][0]["retention"]
    assert after["removal_at_ms"] == before["removal_at_ms"] + 1000 * HOUR

    site.alter("1", {"log.retention.bytes": str(1 << 40)}, "broker")
    assert report("inherits")["settings"]["retention.bytes"]["value"] == 1 << 40

    # Once Kafka has dropped the start of the log, only a snapshot holds these topics.
    log = home / "metadata" / "__cluster_metadata-0"
    [segment] = log.glob("*.log")
    dropped = segment.read_bytes()
    end = sum(header.record_count for _, header in iter_headers(dropped))

    def later_snapshot():
        site.alter("forever", {"segment.ms": str(time.time_ns())})
        return next((each for each in log.glob("*.checkpoint") if int(each.name[:20]) >= end), None)

    snapshot, copy = eventually(later_snapshot), tmp_path / log.name
    copy.mkdir()
    (copy / f"{end:020}.log").write_bytes(segment.read_bytes()[len(dropped) :])
    assert "retention.ms" in report("forever", metadata=copy)["unknown_settings"]
    shutil.copy(snapshot, copy)
    assert (limit("forever", metadata=copy), limit("inherits", metadata=copy)) == (-1, 2000 * HOUR)
    without_footer = max(position for position, _ in iter_headers(snapshot.read_bytes()))
    (copy / snapshot.name).write_bytes(snapshot.read_bytes()[:without_footer])
    assert "retention.ms" in report("forever", metadata=copy)["unknown_settings"]
