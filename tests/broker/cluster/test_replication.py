"""A cluster of real processes on real etcd, in its ordinary life."""

import shutil

import pytest

from support.cluster import Cluster


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as running:
        yield running


def write(cluster, node, topic, *values, **fields):
    body = {"records": [{"key": value, "value": value} for value in values], **fields}
    return cluster.ask(node, "POST", f"/topics/{topic}/partitions/0/records", body)


def read(cluster, node, topic):
    return [
        record["value"]
        for record in cluster.ask(node, "GET", f"/topics/{topic}/partitions/0/records")["records"]
    ]


def test_records_survive_the_death_of_each_leader(cluster):
    cluster.create_topic("t", [[1, 2, 3]])
    assert write(cluster, 1, "t", "a")["base_offset"] == 0
    cluster[1].kill()
    assert cluster.await_leader("t", other_than=1) == 2
    assert write(cluster, 2, "t", "b")["base_offset"] == 1
    cluster[2].stop()
    assert cluster.await_leader("t", other_than=2) == 3
    assert write(cluster, 3, "t", "c")["base_offset"] == 2
    shutil.rmtree(cluster[2].data_dir)
    cluster.start(1, 2)
    cluster.await_state("t", leader=1, isr=[1, 2, 3])
    assert read(cluster, cluster.await_leader("t"), "t") == ["a", "b", "c"]
    print(*(each.log for each in cluster.brokers.values()), sep="\n")
