"""A lone broker founds a cluster, and a cluster outlives its etcd."""

import shlex
import shutil
import subprocess

import pytest

from cordwood_client import TopicPartition
from cordwood_client.blocking import Admin, Consumer, Producer
from support.broker import BrokerProcess
from support.cluster import HASTY, STEADY, Cluster
from support.waiting import eventually

FEW = {"offsets.topic.num.partitions": 2, "transaction.state.log.num.partitions": 1}
SETTINGS = {**HASTY, **FEW, "replica.lag.time.max.ms": 30_000}


def write(servers, topic, *values, config=None):
    with Producer(servers, config) as producer:
        for value in values:
            producer.send(topic, value, partition=0).result()


def read(servers, topic):
    with Consumer(
        servers, {"auto.offset.reset": "earliest", "isolation.level": "read_committed"}
    ) as consumer:
        consumer.assign([(topic, 0)])
        records, end = [], consumer.end_offsets([(topic, 0)])[topic, 0]
        eventually(lambda: records.extend(consumer.poll(0.2)) or consumer.position((topic, 0)) >= end)
    return [each.value for each in records]


def refusal(broker):
    done = subprocess.run(broker.command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    return done.stderr


def lose_etcd(cluster, snapshot=None):
    cluster.etcd.kill()
    shutil.rmtree(data := cluster.etcd.members[0].data_dir)
    if snapshot:
        shutil.copytree(snapshot, data)
    cluster.etcd.start()


def test_a_lone_broker_becomes_the_first_member_with_all_that_it_had(tmp_path):
    cluster = Cluster(tmp_path, 0, {**STEADY, **FEW})
    first = cluster.add_broker(1)
    with BrokerProcess(first.directory, FEW, port=first.port) as lone, Admin(lone.address) as admin:
        admin.create_topic("t", config={"retention.ms": 10**9})
        write(lone.address, "t", b"gone", b"kept")
        admin.delete_records("t", 0, 1)
        admin.alter_group_offsets("g", {TopicPartition("t", 0): 2})
        with Producer(lone.address, {"transactional.id": "x"}) as producer, producer.transaction():
            producer.send("t", b"committed", partition=0)
        history = admin.history("t")["entries"]
    with cluster.etcd:
        assert "--adopt" in refusal(first)
    first.arguments.append("--adopt")
    with cluster, Admin(first.address) as admin:
        first.restart()
        cluster.add_broker(2).start()
        assert admin.reassign_partitions({TopicPartition("t", 0): [2, 1]}) == {("t", 0): None}
        for topic in ("t", "__consumer_offsets", "__transaction_state"):
            eventually(lambda topic=topic: len(cluster.state(topic)["isr"]) == 2)
        assert admin.history("t")["entries"] == history
        assert (admin.topic_config("t")["retention.ms"], admin.group_offsets("g")) == (10**9, {("t", 0): 2})
        assert [each["transactional_id"] for each in admin.list_transactions()] == ["x"]
        first.stop()
        assert read(cluster[2].address, "t") == [b"kept", b"committed"]

        with BrokerProcess(tmp_path / "other", arguments=["--node-id", 3]) as other:
            pass
        other.arguments += ["--etcd", cluster.etcd.urls, "--adopt"]
        assert "holds a cluster already" in refusal(other)


@pytest.mark.parametrize("is_restored", [False, True], ids=["emptied", "restored"])
def test_the_brokers_rebuild_etcd_from_the_latest_that_any_of_them_knows(tmp_path, is_restored):
    with Cluster(tmp_path, 3, SETTINGS) as cluster, Admin(cluster.bootstrap_servers) as admin:
        for name in ("t", "deleted"):
            cluster.create_topic(name, [[1, 2, 3]])
            write(cluster.bootstrap_servers, name, b"trimmed", b"early")
        snapshot = shutil.copytree(cluster.etcd.members[0].data_dir, tmp_path / "snapshot")
        cluster[1].stop()
        admin.delete_topic("deleted")
        admin.delete_records("t", 0, 1)
        admin.create_topic("new", assignment=[[2]])
        admin.alter_group_offsets("g", {TopicPartition("t", 0): 2})
        for name in ("t", "new"):
            write(cluster[2].address, name, b"late")
        cluster.crash(2, 3)
        lose_etcd(cluster, snapshot if is_restored else None)
        assert "--recover" in refusal(cluster[2])
        for broker in cluster.brokers.values():
            broker.arguments.append("--recover")
        cluster[1].spawn()
        eventually(lambda: "waits for broker(s) 2,3" in cluster[1].log)
        cluster.start(2, 3)
        cluster[1].await_ready()
        assert admin.list_topics() == ["new", "t"]
        assert [read(cluster[1].address, name) for name in ("t", "new")] == [[b"early", b"late"], [b"late"]]
        assert admin.group_offsets("g") == {("t", 0): 2}
        eventually(lambda: not cluster.folder(1, "deleted").exists())
        assert admin.topic_config("t")["cordwood.removal.paused"] is True
        advice = cluster[1].log.rpartition("resume it with: cordwood ")[2].splitlines()[0]
        assert cluster[1].run(*shlex.split(advice)).returncode == 0
        assert admin.topic_config("t")["cordwood.removal.paused"] is False


def test_a_recovery_goes_on_without_a_broker_which_can_still_join_later(tmp_path):
    with Cluster(tmp_path, 3, SETTINGS) as cluster:
        cluster.create_topic("t", [[3, 1, 2]])
        cluster.create_topic("only", [[3]])
        for name in ("t", "only"):
            write(cluster.bootstrap_servers, name, b"before")
        cluster.crash(1, 2, 3)
        lose_etcd(cluster)
        cluster[1].arguments += ["--recover", "--without", "3"]
        cluster[2].arguments += ["--recover"]
        cluster.start(1, 2)
        write(cluster[1].address, "t", b"after")
        cluster.start(3)
        cluster.await_in_sync("t")
        assert [each.value for each in cluster.records(3, "t")] == [b"before", b"after"]
        assert read(cluster[1].address, "only") == [b"before"]


def test_a_member_whose_ledger_is_damaged_is_repaired_and_loses_nothing(cluster):
    cluster.create_topic("t", [[1, 2]])
    cluster.create_topic("only", [[2]])
    for name in ("t", "only"):
        write(cluster.bootstrap_servers, name, b"v")
    cluster[2].stop()
    (cluster[2].data_dir / "ledger").write_bytes(b"garbage")
    advice = refusal(cluster[2]).rpartition("run: cordwood ")[2]
    assert cluster[2].run(*shlex.split(advice)).returncode == 0
    cluster.start(2)
    cluster.await_in_sync("t")
    assert [read(cluster[2].address, name) for name in ("t", "only")] == [[b"v"], [b"v"]]


def test_verify_does_not_give_up_records_that_another_broker_holds(cluster):
    cluster.create_topic("t", [[1, 2]])
    write(cluster.bootstrap_servers, "t", b"first", b"second")
    cluster[2].stop()
    segment = next(cluster.folder(2, "t").glob("*.log"))
    segment.write_bytes(damaged := segment.read_bytes().replace(b"first", b"fXrst"))
    done = cluster[2].run("verify", cluster[2].data_dir, "--repair")
    assert ("Other brokers hold those records" in done.stdout, segment.read_bytes()) == (True, damaged)
    cluster.start(2)
    cluster.await_in_sync("t")
    assert [each.value for each in cluster.records(2, "t")] == [b"first", b"second"]
