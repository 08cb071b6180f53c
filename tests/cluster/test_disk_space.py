"""Removal, caps, the budget and erasure across real brokers, judged by their files."""

from random import Random

import pytest

from cordwood_client.blocking import Admin, Producer
from cordwood_client.errors import PolicyViolation
from support.cluster import STEADY, Cluster
from support.disk_contents import du, on_disk
from support.log_files import flip_bit, segments
from support.waiting import eventually
from support.witness import Witness

CAP = "cordwood.retention.topic.bytes"


def holders(cluster, text):
    return [node for node, broker in cluster.brokers.items() if text in on_disk(broker.data_dir)]


@pytest.fixture
def admin(cluster):
    with Admin(cluster[1].address) as client:
        yield client


def test_deleted_records_leave_every_replica_and_one_that_was_away(cluster):
    witness = Witness(cluster, [1, 2, 3], {"retention.ms": -1})
    witness.write("gone-1", "gone-2", "stays-1")
    witness.write("stays-2")
    cluster.crash(3)
    witness.delete_before(1, 2)
    eventually(lambda: holders(cluster, b"gone-") == [3])
    cluster.start(3)
    eventually(lambda: holders(cluster, b"gone-") == [])
    assert witness.violations() == []


def test_clean_returns_once_every_replica_has_freed_what_a_limit_removed(cluster, admin):
    witness = Witness(cluster, [1, 2, 3], {"retention.bytes": 4000})
    witness.write("first-of-many")
    while admin.offset(witness.topic, 0, "earliest") == 0:
        witness.write("later")
    admin.clean(witness.topic)
    assert holders(cluster, b"first-of-many") == []


def test_a_cap_takes_the_oldest_across_brokers(cluster, admin):
    cluster.create_topic("capped", [[1, 2], [2, 3], [3, 1]], {"retention.ms": -1})
    chance, order = Random(0), []
    with Producer(cluster.bootstrap_servers) as producer:
        for number in range(150):
            index = chance.choice((0, 0, 1) if number < 75 else (1, 2, 2, 2))
            sent = producer.send(
                "capped", chance.randbytes(10_000), partition=index, timestamp=10**12 + number
            )
            order.append((index, sent.result().offset))

    def starts():
        return [admin.offset("capped", index, "earliest") for index in range(3)]

    report = admin.dry_run_topic_config("capped", {CAP: 505_000})
    admin.alter_topic_config("capped", {CAP: 505_000})
    expected = [sum(index == each for each, _ in order[:100]) for index in range(3)]
    assert report["records_lost"] == 100
    eventually(lambda: starts() == expected)
    folders = [folder for broker in cluster.brokers.values() for folder in broker.data_dir.glob("capped-*")]
    eventually(lambda: sum(map(du, folders)) < 2 * 1.1 * 505_000 + 6 * 32_768)
    admin.clean("capped")
    assert starts() == expected


def test_a_follower_keeps_to_its_own_budget_and_stays_in_sync(tmp_path):
    budget, value = 12 << 20, Random(0).randbytes(100_000)
    with Cluster(tmp_path, 2, STEADY) as cluster, Admin(cluster.bootstrap_servers) as admin:
        admin.alter_broker_config(2, {"cordwood.disk.budget": "12MiB"})
        cluster.create_topic("t", [[1, 2], [1, 2]], {"min.insync.replicas": 2})
        with Producer(cluster.bootstrap_servers) as producer:
            for _ in range(40):
                for delivery in [producer.send("t", value, partition=number % 2) for number in range(10)]:
                    delivery.result()
                assert du(cluster[2].data_dir) <= budget
        assert budget / 2 < admin.log_dir(2).used_bytes < admin.log_dir(2).budget_bytes == budget
        assert cluster.state("t")["isr"] == [1, 2]
        assert admin.explain("t", 0, offset=0)["reason"] == "cordwood.disk.budget"


def test_a_broker_that_was_away_erases_before_it_is_ready(cluster, admin):
    witness = Witness(cluster, [1, 2, 3])
    witness.write("before", "ann@example.org", "after")
    cluster.crash(3)
    receipt = admin.erase(witness.topic, "ann@example.org", verify=True)
    assert (receipt["records_erased"], receipt["complete"], receipt["waiting_for"]) == (1, False, (3,))
    assert (receipt["verified"]["records_found"], receipt["verified"]["not_searched"]) == (0, (3,))
    assert holders(cluster, b"ann@example.org") == [3]
    assert b"ann@example.org" not in on_disk(cluster.etcd.members[0].data_dir)

    cluster.start(3)
    assert holders(cluster, b"ann@example.org") == []
    eventually(lambda: admin.history(witness.topic)["entries"][-1]["complete"])
    witness.await_in_sync()
    cluster.crash(1, 2)
    assert witness.read(cluster.await_leader(witness.topic)) == ["before", "after"]


def test_a_key_written_after_its_erasure_stays_on_a_replica_that_erases_late(cluster, admin):
    witness = Witness(cluster, [1, 2, 3])
    witness.write("ann")
    cluster.crash(3)
    witness.write("ann", "bob")
    admin.erase(witness.topic, "ann")
    witness.write("ann")
    cluster.start(3)
    for node in (1, 2, 3):
        witness.await_stored(node, ["bob", "ann"])


def test_a_partition_without_a_leader_is_erased_when_it_has_one_again(cluster, admin):
    witness = Witness(cluster, [3])
    witness.write("ann", "bob")
    cluster.crash(3)
    witness.await_state(leader=None)
    assert admin.erase(None, "ann", all_topics=True)["waiting_for"] == (3,)
    cluster.start(3)
    assert witness.read(cluster.await_leader(witness.topic)) == ["bob"]


def test_the_copy_that_damage_set_aside_is_listed_and_erased_from(cluster, admin):
    witness = Witness(cluster, [1, 2])
    witness.write("flipped")
    witness.write("set-aside-key")
    cluster[2].stop()
    flip_bit(segments(cluster.folder(2, witness.topic))[0], 70)
    cluster.start(2)
    (path,) = eventually(lambda: admin.log_dir(2).set_aside)
    assert path.endswith("-stray")
    assert admin.erase(witness.topic, "set-aside-key")["complete"]
    assert holders(cluster, b"set-aside-key") == []


def test_what_an_earlier_release_cannot_load_waits_for_its_upgrade(cluster, admin):
    witness = Witness(cluster, [1])
    cluster[3].stop()
    cluster.etcd.put(
        "nodes/3", {name: value for name, value in cluster.etcd.get("nodes/3").items() if name != "format"}
    )
    eventually(
        lambda: "error" in cluster.ask(1, "POST", "/erase/dry-run", {"topic": witness.topic, "keys": ["k"]})
    )
    for attempt in (
        lambda: admin.erase(witness.topic, "k"),
        lambda: admin.alter_topic_config(witness.topic, {CAP: 1}),
        lambda: admin.create_topic("new", config={CAP: 1}),
        lambda: admin.alter_broker_config(None, {"cordwood.disk.budget": "50%"}),
    ):
        with pytest.raises(PolicyViolation, match="newer release than broker 3"):
            attempt()
    cluster.start(3)
    assert admin.erase(witness.topic, "k")["complete"]
