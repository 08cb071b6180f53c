"""Replicas move between real brokers, by the commands that an operator would type."""

import asyncio
import json
import subprocess
from collections import Counter

import pytest

from cordwood_client import TopicPartition
from cordwood_client.blocking import Admin, Producer
from support.cluster import HASTY, STEADY, Cluster
from support.history import History, check
from support.kafka import run_tool
from support.programs import require
from support.waiting import eventually, until
from support.workload import Workload

FEW = {"offsets.topic.num.partitions": 2, "transaction.state.log.num.partitions": 1}


def assignment_file(directory, topic, replicas):
    partitions = [
        {"topic": topic, "partition": index, "replicas": each} for index, each in enumerate(replicas)
    ]
    (path := directory / "moves.json").write_text(json.dumps({"version": 1, "partitions": partitions}))
    return path


def fill(cluster, topic, count, size=1):
    with Producer(cluster.bootstrap_servers) as producer:
        for number in range(count):
            producer.send(topic, b"<%d>" % number + bytes(size), key=b"key%d" % number, partition=0)


def holders(cluster, topic):
    return [node for node in cluster.brokers if cluster.folder(node, topic).exists()]


def test_the_tool_generates_throttles_lists_cancels_and_verifies(cluster, tmp_path):
    def tool(*flags):
        done = cluster[1].run("reassign-partitions", *flags)
        assert done.returncode == 0, done.stderr
        return done.stdout

    cluster.create_topic("t", [[1]])
    fill(cluster, "t", 300, 10_000)
    (topics := tmp_path / "topics.json").write_text('{"topics": [{"topic": "t"}], "version": 1}')
    proposal = tool("--generate", "--topics-to-move-json-file", topics, "--broker-list", "2").splitlines()[-1]
    (file := tmp_path / "moves.json").write_text(proposal)
    named = ("--reassignment-json-file", file)
    assert tool("--execute", *named, "--throttle", 1000).endswith("started partition reassignment for t-0\n")
    eventually(lambda: cluster.records(2, "t") if 2 in holders(cluster, "t") else None)
    assert tool("--list").splitlines()[1] == "t-0: replicas: 2,1. adding: 2. removing: 1."
    assert (
        "Adding Replicas: 2\tRemoving Replicas: 1"
        in cluster[1].run("topics", "--describe", "--topic", "t").stdout
    )
    assert "t-0 is still in progress" in tool("--verify", *named)
    assert "--additional" in cluster[1].run("reassign-partitions", "--execute", *named).stderr
    assert "cancelled partition reassignment for: t-0" in tool("--cancel", *named, "--preserve-throttles")
    eventually(lambda: holders(cluster, "t") == [1])
    assert "replica set is 1 rather than 2" in tool("--verify", *named)
    assert cluster.etcd.get("settings/default") == {}
    tool("--execute", *named)
    eventually(lambda: "t-0 is completed" in tool("--verify", *named))
    eventually(lambda: holders(cluster, "t") == [2])
    assert len(cluster.records(2, "t")) == 300


def test_kafkas_own_tool_changes_the_replication_factor_under_a_throttle(cluster, tmp_path):
    require("java", "mvn")
    cluster.create_topic("t", [[1], [2]])
    file = assignment_file(tmp_path, "t", [[3, 2], [1, 2, 3]])
    flags = ["--bootstrap-server", cluster[1].address, "--reassignment-json-file", str(file)]
    assert (
        "Successfully started"
        in run_tool("reassign-partitions", *flags, "--execute", "--throttle", "9999999").stdout
    )
    cluster.await_state("t", 0, replicas=[3, 2], isr=[3, 2])
    cluster.await_state("t", 1, replicas=[1, 2, 3], isr=[1, 2, 3])
    assert run_tool("reassign-partitions", *flags, "--verify").stdout.count("is completed") == 2
    assert cluster.etcd.get("topics/t")["config"] == {}


def test_a_copy_that_left_and_came_back_while_its_broker_was_down_starts_empty(cluster):
    cluster.create_topic("t", [[1, 2]], {"cleanup.policy": "compact", "delete.retention.ms": 0})
    fill(cluster, "t", 2)
    cluster.crash(2)
    with Admin(cluster[1].address) as admin, Producer(cluster[1].address) as producer:
        assert admin.reassign_partitions({TopicPartition("t", 0): [1]}) == {("t", 0): None}
        cluster.await_state("t", replicas=[1])
        assert not admin.erase("t", [b"key1"])["complete"]
        for key, value in ((b"key0", None), (b"last", b"v")):
            producer.send("t", value, key=key).result()
        eventually(lambda: admin.clean("t") and len(cluster.records(1, "t")) == 1)
        admin.reassign_partitions({TopicPartition("t", 0): [2, 1]})
        cluster.start(2)
        cluster.await_state("t", isr=[2, 1])
        assert [each.key for each in cluster.records(2, "t")] == [b"last"]
        eventually(lambda: any(each.get("complete") for each in admin.history("t")["entries"]))


@pytest.mark.parametrize(
    ("replicas", "error"),
    [
        ([1, 9], "no such broker"),
        ([2, 2], "more than once"),
        ([], "must have some"),
        (None, "nothing to cancel"),
    ],
)
def test_a_bad_target_is_refused_and_changes_nothing(cluster, replicas, error):
    cluster.create_topic("t", [[1]])
    with Admin(cluster[1].address) as admin:
        assert error in str(admin.reassign_partitions({TopicPartition("t", 0): replicas})["t", 0])
        assert admin.list_reassignments() == {}


async def test_a_cluster_grows_and_retires_a_running_and_a_dead_broker_under_load(tmp_path):
    async def brokers(node, *flags):
        return await asyncio.to_thread(cluster[node].run, "brokers", *flags)

    with Cluster(tmp_path, 3, {**HASTY, **FEW}) as cluster:
        cluster.create_topic("t", [[1, 2], [2, 3], [3, 1], [1, 2]], {"min.insync.replicas": 1})
        assert "id" in cluster.ask(1, "GET", "/groups/g/coordinator")
        histories = {("t", index): History() for index in range(4)}
        async with Workload(cluster.bootstrap_servers, histories, seed=1).running():
            await until(lambda: all(each.acknowledged for each in histories.values()))
            await asyncio.to_thread(cluster.add_broker(4).start)
            assert "Dry run" in (await brokers(1, "--balance", "--dry-run")).stdout
            assert cluster.replicas("t", 3) == [1, 2]
            listed = json.loads((await brokers(1, "--balance", "--json")).stdout)["brokers"]
            assert sorted(each["replicas"] for each in listed) == [3, 3, 4, 4]
            assert "Broker 1 has left" in (await brokers(1, "--drain", 1)).stdout
            assert (cluster[1].process.wait(30), holders(cluster, "t").count(1)) == (0, 0)
            cluster.crash(2)
            done = await brokers(3, "--drain", 2, "--throttle", "10MB")
            assert [line.split()[0] for line in done.stdout.splitlines()[-2:]] == ["3", "4"], done.stderr
            assert "Add a broker" in (await brokers(3, "--drain", 3)).stderr
        for partition, history in histories.items():
            assert Counter(cluster.replicas(*partition)) == {3: 1, 4: 1}
            assert list(check(history, {})) == []
        assert sorted(cluster.replicas("__consumer_offsets")) == [3, 4]
        again = subprocess.run(cluster[2].command, capture_output=True, text=True, timeout=30)
        assert (again.returncode, "has forgotten it" in again.stderr) == (1, True)


def test_racks_are_told_to_clients_and_keep_replicas_apart(tmp_path):
    cluster = Cluster(tmp_path, 3, STEADY)
    for node, rack in ((1, "east"), (2, "east"), (3, "west")):
        cluster[node].settings = {**STEADY, "broker.rack": rack}
    with cluster, Admin(cluster.bootstrap_servers) as admin:
        assert [each.rack for each in admin.brokers()] == ["east", "east", "west"]
        assert all(3 in each.replicas for each in admin.create_topic("t", 6, 2).partitions)


def test_the_scrub_mends_a_follower_that_nobody_reads(cluster):
    cluster.create_topic("t", [[1, 2]])
    fill(cluster, "t", 50)
    segment = next(cluster.folder(2, "t").glob("*.log"))
    sound = segment.read_bytes()
    with segment.open("r+b") as file:
        file.seek(70)
        file.write(bytes([sound[70] ^ 1]))
    with Admin(cluster[2].address) as admin:
        admin.alter_broker_config(2, {"cordwood.scrub.interval.ms": 1})
        eventually(lambda: list(cluster[2].data_dir.glob("t-0.*-stray")))
        admin.alter_broker_config(2, delete=["cordwood.scrub.interval.ms"])
    cluster.await_in_sync("t")
    assert segment.read_bytes() == sound
