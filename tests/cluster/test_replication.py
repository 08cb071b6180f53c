"""A cluster of real processes on real etcd, in its ordinary life."""

import subprocess
from collections import Counter

import confluent_kafka
import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from cordwood_client.blocking import Consumer, Producer
from support.cluster import HASTY, Cluster
from support.log_files import segments
from support.waiting import PATIENCE_SECONDS, eventually
from support.witness import Witness

COMPACT = {"cleanup.policy": "compact", "delete.retention.ms": 0}


def read_all(servers, topic, count):
    records = []
    with Consumer(servers, {"auto.offset.reset": "earliest"}) as consumer:
        consumer.subscribe(topic)
        eventually(lambda: records.extend(consumer.poll(1)) or len(records) >= count)
    return records


def test_two_copies_and_safe_retries_survive_the_loss_of_each_broker(cluster, tmp_path):
    assert cluster[1].run("shims", tmp_path / "bin").returncode == 0
    line = (
        "bin/kafka-topics.sh --create --topic logs --partitions 4 --replication-factor 2 "
        f"--config cleanup.policy=compact --bootstrap-server localhost:{cluster[1].port}"
    )
    created = subprocess.run(line, shell=True, cwd=tmp_path, capture_output=True, text=True)
    assert (created.returncode, created.stdout) == (0, "Created topic logs.\n")
    copies = Counter(node for index in range(4) for node in cluster.replicas("logs", index))
    assert sorted(copies.values()) == [2, 3, 3]

    config = {"enable.idempotence": True, "acks": "all", "retries": 5}
    with Producer(cluster.bootstrap_servers, config) as producer:
        for node in cluster.brokers:
            for number in range(200):
                producer.send("logs", str(number), key=f"{node}-{number}", partition=number % 4)
                if number == 100:
                    cluster.crash(node)
            producer.flush()
            cluster.start(node)
            for index in range(4):
                cluster.await_in_sync("logs", index)
    records = read_all(cluster.bootstrap_servers, "logs", 600)
    for index in range(4):
        expected = [f"{node}-{number}".encode() for node in (1, 2, 3) for number in range(index, 200, 4)]
        assert [record.key for record in records if record.partition == index] == expected


def test_too_few_replicas_in_sync_refuse_acks_all_and_show_nothing_new(cluster):
    witness = Witness(cluster, [1, 2], {"min.insync.replicas": 2})
    witness.write("a")
    cluster.pause(2)
    with cluster.in_background(witness.attempt, 1, "b") as outcome:
        witness.await_stored(1, ["a", "b"])
        cluster.expire(2)
        assert outcome.result() == "NOT_ENOUGH_REPLICAS_AFTER_APPEND"
    assert witness.attempt(1, "refused") == "NOT_ENOUGH_REPLICAS"
    assert witness.attempt(1, "c", acks=1) == 2
    assert witness.read(1) == ["a"]
    cluster.ask(3, "PATCH", f"/topics/{witness.topic}/config", {"set": {"min.insync.replicas": 1}})
    eventually(lambda: witness.read(1) == ["a", "b", "c"])
    assert witness.violations() == []


def test_a_broker_that_is_told_to_stop_hands_over_first(cluster):
    controller, second, third = cluster.controller_first()
    led, followed = Witness(cluster, [controller, second, third]), Witness(cluster, [third, controller])
    led.write("a")
    cluster[controller].stop()
    assert (led.state()["leader"], led.state()["isr"]) == (second, [second, third])
    assert followed.state()["isr"] == [third]
    assert cluster.etcd.get(f"claims/{controller}") is None
    assert led.violations() == []


def test_timeouts_drop_a_dead_leader_and_a_lagging_follower_and_leadership_returns(tmp_path):
    with Cluster(tmp_path, 2, HASTY, proxied=True) as cluster:
        witness = Witness(cluster, [1, 2])
        witness.write("a")
        cluster[1].kill()
        witness.await_state(leader=2, isr=[2])
        witness.write("b")
        cluster.start(1)
        witness.await_state(leader=1, isr=[1, 2])
        cluster.peer_links[1].hold()
        witness.write("c")
        assert len(witness.state()["isr"]) == 1
        assert witness.violations() == []


def test_a_broker_with_a_new_disk_gets_everything_back(cluster):
    plain, compacted = Witness(cluster, [1, 2]), Witness(cluster, [2, 1], COMPACT)
    plain.write("a", "b")
    for key in "xyxz":
        compacted.write(key)
    compacted.clean(1)
    cluster.crash(1)
    cluster.lose_disk(1)
    cluster.start(1)
    plain.await_in_sync()
    compacted.await_in_sync()
    cluster.crash(2)
    assert plain.read(cluster.await_leader(plain.topic, other_than=2)) == ["a", "b"]
    assert compacted.read(cluster.await_leader(compacted.topic, other_than=2)) == ["y", "x", "z"]
    assert plain.violations() == compacted.violations() == []


def test_settings_and_retention_reach_every_replica(cluster):
    witness = Witness(cluster, [1, 2, 3])
    witness.write("a", "b")
    path = f"/topics/{witness.topic}/config"
    assert cluster.ask(3, "PATCH", path, {"set": {"retention.ms": 1}})["overrides"] == {"retention.ms": "1"}
    for node in cluster.brokers:
        witness.await_stored(node, [])
        assert {"retention.ms": "1"}.items() <= {
            each["name"]: each["value"] for each in cluster.ask(node, "GET", path)["config"]
        }.items()
    cluster.ask(2, "PATCH", path, {"delete": ["retention.ms"]})
    cluster[1].stop()
    assert witness.read(cluster.await_leader(witness.topic, other_than=1)) == []
    assert witness.write("c") == 2


def test_deleted_records_leave_every_replica_even_from_inside_a_batch(cluster):
    witness = Witness(cluster, [1, 2, 3], {"segment.bytes": 200})
    for keys in ("ab", "cd", "ef"):
        witness.write(*keys)
    assert len(segments(cluster.folder(1, witness.topic))) == 3
    assert witness.delete_before(1, 3) == {"log_start_offset": 3}
    for node in cluster.brokers:
        witness.await_stored(node, list("def"))
    cluster.crash(1)
    assert witness.read(cluster.await_leader(witness.topic, other_than=1)) == list("def")
    assert witness.get(2, "records?offset=2")["error"] == "OFFSET_OUT_OF_RANGE"
    assert witness.violations() == []


def test_the_clean_command_compacts_every_replica_through_any_broker(cluster):
    witness = Witness(cluster, [1, 2], COMPACT)
    witness.write("a", "b", "a", "gone")
    witness.write("gone", tombstone=True)
    for expected in (["b", "a", "gone"], ["b", "a"]):
        assert cluster[3].run("clean", "--topic", witness.topic).returncode == 0
        assert witness.stored_keys(1) == witness.stored_keys(2) == expected


def test_the_cleaner_compacts_every_replica_unasked(cluster):
    witness = Witness(cluster, [1, 2, 3], {**COMPACT, "max.compaction.lag.ms": 1})
    witness.write("a", "b", "a")
    for node in cluster.brokers:
        witness.await_stored(node, ["b", "a"])


def test_a_deleted_key_stays_deleted_when_the_replica_that_missed_it_leads(cluster):
    witness = Witness(cluster, [1, 2, 3], COMPACT)
    witness.write("k", "other")
    cluster.crash(3)
    witness.await_state(isr=[1, 2])
    witness.write("k", tombstone=True)
    for _ in range(3):
        witness.clean(1)
    assert [each.value for each in cluster.records(1, witness.topic) if each.key == b"k"] == [None]
    cluster.start(3)
    witness.await_in_sync()
    for node in cluster.brokers:
        eventually(lambda: witness.clean(3) and witness.stored_keys(node) == ["other"])  # noqa: B023
    cluster.crash(1, 2)
    witness.await_state(leader=3)
    assert witness.read(cluster.await_leader(witness.topic)) == ["other"]


def test_a_retry_gets_its_first_offset_from_the_next_leader_and_ids_are_never_reused(cluster):
    witness = Witness(cluster, [1, 2])
    producers = [cluster.ask(node, "POST", "/producers", {}) for node in cluster.brokers]
    first, second = witness.prepare("a", "b"), witness.prepare("c")
    assert witness.send(1, first, **producers[0], sequence=0) == 0
    cluster.peer_links[1].cut()
    assert witness.send(1, second, **producers[0], sequence=2, timeout_ms=100) == "REQUEST_TIMED_OUT"
    cluster.crash(1)
    cluster.await_leader(witness.topic, other_than=1)
    witness.write("between")
    assert witness.send(2, first, **producers[0], sequence=0) == 0
    assert witness.send(2, second, **producers[0], sequence=2) == 3
    assert witness.violations() == []

    # The first leader had that batch at another offset, and must have forgotten it.
    cluster[2].stop()
    cluster.await_leader(witness.topic, other_than=2)
    assert witness.send(1, second, **producers[0], sequence=2) == 3
    producers.append(cluster.ask(1, "POST", "/producers", {}))
    assert len({producer["producer_id"] for producer in producers}) == 4


def test_librdkafka_follows_the_leader(cluster):
    cluster.create_topic("followed", [[1, 2, 3]])
    servers = {"bootstrap.servers": cluster.bootstrap_servers}
    producer = confluent_kafka.Producer({**servers, "enable.idempotence": True})
    consumer = confluent_kafka.Consumer({**servers, "group.id": "unused", "enable.auto.commit": False})
    consumer.assign([confluent_kafka.TopicPartition("followed", 0, 0)])
    values = []
    try:
        for round_number, fault in enumerate((lambda: None, lambda: cluster.crash(1), cluster[2].stop)):
            for number in range(100):
                producer.produce("followed", b"%d" % (100 * round_number + number))
            fault()
            assert producer.flush(PATIENCE_SECONDS) == 0
            while len(values) < 100 * (round_number + 1):
                message = consumer.poll(PATIENCE_SECONDS)
                assert message is not None and not message.error()
                values.append(int(message.value()))
    finally:
        consumer.close()
    assert values == list(range(300))


async def test_aiokafka_follows_the_leader(cluster):
    cluster.create_topic("followed", [[1, 2, 3]])
    servers = {"bootstrap_servers": cluster.bootstrap_servers}
    async with (
        AIOKafkaProducer(**servers, enable_idempotence=True) as producer,
        AIOKafkaConsumer("followed", **servers, auto_offset_reset="earliest") as consumer,
    ):
        for offset, fault in enumerate((lambda: None, lambda: cluster.crash(1), cluster[2].stop)):
            fault()
            assert (await producer.send_and_wait("followed", b"%d" % offset)).offset == offset
            assert (await consumer.getone()).value == b"%d" % offset


@pytest.mark.parametrize("how", ["killed", "stopped"])
def test_group_offsets_survive_their_coordinator(cluster, how):
    witness = Witness(cluster, [1, 2, 3])
    witness.write(*"abcdef")
    partition, config = (witness.topic, 0), {"group.id": how, "enable.auto.commit": False}
    with Consumer(cluster.bootstrap_servers, config) as consumer:
        consumer.assign([partition])
        for offset in (2, 4):
            consumer.commit({partition: offset})
            coordinator = cluster.ask(1, "GET", f"/groups/{how}/coordinator")["id"]
            cluster.crash(coordinator) if how == "killed" else cluster[coordinator].stop()
            assert consumer.committed() == {partition: offset}
            cluster.start(coordinator)
    with Consumer(cluster.bootstrap_servers, config) as consumer:
        consumer.subscribe(witness.topic)
        assert consumer.poll(PATIENCE_SECONDS)[0].key == b"e"


def test_a_failover_of_more_partitions_than_one_etcd_transaction_holds(cluster):
    count = 150
    cluster.ask(1, "POST", "/topics", {"name": "wide", "assignment": [[1, 2]] * count})

    def all_are(**expected):
        partitions = cluster.ask(3, "GET", "/topics/wide")["partitions"]
        return all(expected.items() <= each.items() for each in partitions)

    eventually(lambda: all_are(leader=1))
    cluster.crash(1)
    eventually(lambda: all_are(leader=2, isr=[2]))
    cluster.lose_disk(1)
    cluster.start(1)
    eventually(lambda: all_are(isr=[1, 2]))
    topic_id = cluster.etcd.get("topics/wide")["id"]
    cluster.ask(1, "DELETE", "/topics/wide")
    eventually(lambda: not any(cluster.etcd.get(f"partitions/{topic_id}/{index}") for index in range(count)))
