"""Holds, arrival times and undo across real brokers."""

import pytest
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka import TopicPartition as KafkaPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource

from cordwood_client.blocking import Admin, Producer
from support.cluster import STEADY, Cluster
from support.waiting import eventually
from support.witness import Witness

DAY = 86_400_000
SETTINGS = {**STEADY, "offsets.topic.num.partitions": 1, "offsets.topic.replication.factor": 1}


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path, 3, SETTINGS, ["--simulated-clock"]) as running:
        yield running


def admin_of(cluster, node):
    return Admin(cluster[node].address)


def test_nothing_held_goes_while_the_coordinator_is_away(cluster):
    with admin_of(cluster, 1) as admin:
        admin.create_topic("any")
        admin.alter_group_offsets("g", {("any", 0): 0})
    away = cluster.await_leader("__consumer_offsets")
    others = [node for node in cluster.brokers if node != away]
    witness = Witness(cluster, others, {"retention.ms": DAY, "cordwood.retention.hold.groups": "g"})
    witness.write("read")
    witness.write("unread")
    with admin_of(cluster, others[0]) as admin:
        admin.alter_group_offsets("g", {(witness.topic, 0): 1})
        cluster.crash(away)
        admin.advance_clock("30d")
        assert witness.read(others[0]) == ["read", "unread"]
        assert admin.explain(witness.topic, offset=0)["reason"] == "hold-unknown"
    cluster.start(away)
    eventually(lambda: witness.read(others[0]) == ["unread"])


def test_a_new_leader_ages_records_from_the_same_arrival(cluster):
    cluster.create_topic("t", [[1, 2]], {"retention.ms": 7 * DAY, "cordwood.retention.clock": "arrival"})
    cluster.await_in_sync("t")
    with admin_of(cluster, 3) as admin, Producer(cluster.bootstrap_servers) as producer:
        for _ in range(2):
            producer.send("t", b"old", timestamp=10**12).result()
            admin.advance_clock("1d")

        def goes_at():
            return [admin.explain("t", offset=each).get("removal_at_ms") for each in range(2)]

        before = goes_at()
        assert before[1] - before[0] == pytest.approx(DAY, abs=60_000)
        cluster.crash(1)
        cluster.await_leader("t", other_than=1)
        assert goes_at() == before
        admin.advance_clock("132h")
        assert admin.offset("t", 0, "earliest") == 1


def shorten(client, topic):
    entry = ConfigEntry("retention.bytes", "0", incremental_operation=AlterConfigOpType.SET)
    return client.incremental_alter_configs([ConfigResource("topic", topic, incremental_configs=[entry])])


MISTAKES = {
    "settings": shorten,
    "records": lambda client, topic: client.delete_records([KafkaPartition(topic, 0, 2)]),
    "topic": lambda client, topic: client.delete_topics([topic]),
}


def make(mistake, cluster, topic):
    client = AdminClient({"bootstrap.servers": cluster.bootstrap_servers})
    for future in MISTAKES[mistake](client, topic).values():
        future.result()


def test_what_a_kafka_client_did_is_refused_under_protection_and_else_undone_on_every_replica(cluster):
    witness = Witness(
        cluster, [1, 2, 3], {"cordwood.undo.window.ms": DAY, "cordwood.deletion.protection": "true"}
    )
    topic, keys = witness.topic, ["a", "b", "c"]
    for key in keys:
        witness.write(key)
    for mistake in MISTAKES:
        with pytest.raises(KafkaException) as refusal:
            make(mistake, cluster, topic)
        assert refusal.value.args[0].code() == KafkaError.POLICY_VIOLATION

    with admin_of(cluster, 2) as admin:
        admin.alter_group_offsets("g", {(topic, 0): 1})
        admin.alter_topic_config(topic, {"cordwood.deletion.protection": "false"})
        for mistake in MISTAKES:
            make(mistake, cluster, topic)
            admin.advance_clock("1h")
            assert topic not in admin.list_topics() or admin.offset(topic, 0, "earliest") == 2
            cluster.crash(3)
            admin.undo(topic)
            cluster.start(3)
            assert witness.read(witness.await_in_sync()) == keys
            eventually(lambda: admin.group_offsets("g") == {(topic, 0): 1})
    assert witness.violations() == []
