import pytest
from confluent_kafka import Producer

from cordwood.testing import TemporaryCluster
from cordwood_client import blocking, errors
from support.waiting import PATIENCE_SECONDS
from support.wire import Wire


def values(cluster):
    return [each.value for each in cluster.read("t")]


@pytest.mark.cordwood(users={"bob": "secret"}, tls=True)
def test_records_outlive_each_leader_in_turn(cordwood_cluster):
    cluster = cordwood_cluster
    cluster.create_topic("t", config={"min.insync.replicas": 2})
    producer = Producer({**cluster.client_config(), "enable.idempotence": True, "log_level": 0})
    for broker, end in zip(cluster.brokers, ("kill", "stop", "kill"), strict=True):
        assert cluster.move_leader("t", 0, broker) is broker
        cluster.produce("t", "seeded")
        getattr(broker, end)()
        producer.produce("t", end)
        assert producer.flush(PATIENCE_SECONDS) == 0 and cluster.leader("t") is not broker
        broker.start()
    cluster.restart()
    assert values(cluster) == [b"seeded", b"kill", b"seeded", b"stop", b"seeded", b"kill"]


def test_a_coordinator_moves_with_its_offsets_and_a_paused_leader_is_replaced(cordwood_cluster):
    cluster = cordwood_cluster
    cluster.produce("t", "v")
    with blocking.Admin(cluster.bootstrap_servers) as admin:
        admin.alter_group_offsets("g", {("t", 0): 1})
        before = cluster.coordinator("g")
        assert cluster.move_coordinator("g") is not before
        assert admin.describe_group("g").coordinator.id == cluster.coordinator("g").node_id != before.node_id
    before = cluster.coordinator(transactional_id="x")
    assert cluster.move_coordinator(transactional_id="x") is not before
    with (leader := cluster.leader("t")).paused():
        assert cluster.leader("t") is not leader
        cluster.wait_until_caught_up("g", timeout=PATIENCE_SECONDS)
    cluster.advance("8d")
    assert values(cluster) == []


def test_a_fault_counts_across_the_cluster_or_belongs_to_one_broker(cordwood_cluster):
    def codes():
        for broker in cluster.brokers:
            with Wire(broker.bootstrap_servers) as wire:
                yield wire.call("list_groups", 4)["error_code"]

    cluster = cordwood_cluster
    cluster.fail_next("ListGroups", "NOT_COORDINATOR", times=2)
    assert list(codes()) == [16, 16, 0]
    cluster.brokers[1].fail_next("ListGroups", "NOT_COORDINATOR")
    assert list(codes()) == [0, 16, 0]
    assert [each.node_id for each in cluster.requests("ListGroups") if each.fault] == [1, 2, 2]
    assert len(cluster.brokers[2].requests()) == 2
    cluster.create_topic("t", replication_factor=1)
    for to, said in ((None, "only one replica"), (7, "no replica")):
        with pytest.raises(errors.InvalidRequest, match=said):
            cluster.move_leader("t", 0, to)
    cluster.kill()
    cluster.reset()
    assert cluster.produce("t", "afresh") == 0
    assert "--- broker 3" in cluster.log


def test_settings_in_place_of_the_count_are_refused():
    with pytest.raises(errors.InvalidConfig, match="settings="):
        TemporaryCluster({"num.partitions": 3})
