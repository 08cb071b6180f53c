import re
from pathlib import Path

import pytest

from support.broker import BrokerProcess
from support.cluster import Cluster, http
from support.metrics import Metrics
from support.waiting import eventually

pytestmark = pytest.mark.cordwood({"cordwood.mode": "exact"})

DAY = 86_400
MANUAL = Path(__file__).parents[3] / "docs" / "monitoring.md"


def commit(address, group, topic, offset):
    body = {"offsets": [{"topic": topic, "partition": 0, "offset": offset}]}
    assert "error" not in http(address, "POST", f"/v1/groups/{group}/offsets", body)["partitions"][0]


def about(seconds):
    """Real time passes too."""
    return pytest.approx(seconds, abs=300)


def test_traffic_is_counted_by_topic_and_timed(cordwood_broker):
    address = cordwood_broker.bootstrap_servers
    http(address, "POST", "/v1/topics/orders/partitions/0/records", {"records": [{"value": "x"}] * 3})
    cordwood_broker.produce("orders", "y")
    cordwood_broker.create_topic("idle")
    cordwood_broker.read("orders")
    cordwood_broker.read("idle")
    # A fetch that waits for more reads twice, but delivers once.
    wanted = {"partitions": [{"topic": "orders", "partition": 0, "offset": 0}], "min_bytes": 9999}
    http(address, "POST", "/v1/fetch", {**wanted, "wait_ms": 50})
    metrics = Metrics(address)
    size = metrics.value("log_size_bytes", topic="orders")
    assert size == cordwood_broker.explain("orders")["size_bytes"]
    assert metrics.value("produced_records_total", topic="orders") == 4
    assert metrics.value("produced_bytes_total", topic="orders") == size
    assert metrics.value("fetched_bytes_total", topic="orders") == 2 * size
    assert metrics.value("fetches_total", topic="orders") == 2
    assert metrics.value("fetches_total", topic="idle") == 0
    for name in ("produce", "fetch"):
        assert 1 <= metrics.value(f"{name}_latency_seconds_count") <= 2
        assert metrics.value(f"{name}_latency_seconds_sum") > 0


def test_latency_goes_on_being_sampled_when_writes_wait_for_the_disk(broker):
    def count():
        http(broker.address, "POST", "/v1/topics/orders/partitions/0/records", {"records": [{"value": "x"}]})
        return Metrics(broker.address).value("produce_latency_seconds_count") >= 3

    eventually(count)


def test_a_slow_group_is_warned_of_its_loss_and_then_charged_with_it(cordwood_broker):
    address, group = cordwood_broker.bootstrap_servers, 'slow"\\é'
    cordwood_broker.create_topic("orders", config={"retention.ms": "7d"})
    for _ in range(4):
        cordwood_broker.produce("orders", "x")
        cordwood_broker.advance("1d")
    commit(address, "slow%22%5C%C3%A9", "orders", 1)
    commit(address, "done", "orders", 4)
    before = Metrics(address)
    assert before.value("log_oldest_record_age_seconds", topic="orders") == about(4 * DAY)
    assert before.value("group_lag_offsets", group=group) == 3
    assert before.value("group_time_to_loss_seconds", group=group) == about(4 * DAY)
    assert before.value("expired_unread_records_total", group=group) == 0
    assert before.value("group_lag_offsets", group="done") == 0
    assert before.values("group_time_to_loss_seconds", group="done") == []

    cordwood_broker.advance("5d12h")
    after = Metrics(address)
    assert after.value("log_start_offset", topic="orders") == 3
    assert after.value("log_oldest_record_age_seconds", topic="orders") == about(6.5 * DAY)
    assert after.value("removed_records_total", topic="orders", reason="retention.ms") == 3
    assert after.value("expired_unread_records_total", group=group) == 2
    assert after.value("expired_unread_records_total", group="done") == 0
    assert after.value("group_expired_offsets", group=group) == 2
    assert after.value("group_lag_offsets", group=group) == 1
    assert after.value("group_time_to_loss_seconds", group=group) == about(DAY / 2)
    assert after.value("clock_offset_seconds") == 9.5 * DAY


def test_compaction_and_records_that_arrive_expired(cordwood_broker):
    address = cordwood_broker.bootstrap_servers
    cordwood_broker.create_topic("users", config={"cleanup.policy": "compact", "cordwood.mode": "kafka"})
    for value in "abc":
        cordwood_broker.produce("users", value, key="k")
    cordwood_broker.produce("orders", "dated in seconds", timestamp=1_700_000_000)
    assert Metrics(address).values("log_uncompacted_offsets") == [3]
    cordwood_broker.clean("users")
    cordwood_broker.clean("orders")
    eventually(
        lambda: Metrics(address).value("removed_records_total", topic="users", reason="compaction") == 2
    )
    metrics = Metrics(address)
    assert (
        metrics.values("log_uncompacted_offsets") == metrics.values("log_tombstone_holdback_offsets") == [0]
    )
    assert metrics.value("expired_on_arrival_records_total", topic="orders") == 1
    assert metrics.values("log_oldest_record_age_seconds", topic="orders") == []
    assert (metrics.value("cleaner_up"), metrics.value("cleaner_failures_total")) == (1, 0)


def test_the_series_of_a_deleted_topic_go_and_do_not_come_back(cordwood_broker):
    address = cordwood_broker.bootstrap_servers
    cordwood_broker.produce("orders", "x")
    commit(address, "billing", "orders", 0)
    http(address, "DELETE", "/v1/topics/orders/partitions/0/records?before=1")
    assert Metrics(address).value("expired_unread_records_total", topic="orders") == 1
    http(address, "DELETE", "/v1/topics/orders")
    assert [each for each in Metrics(address).samples if each.labels.get("topic") == "orders"] == []
    cordwood_broker.create_topic("orders")
    assert {each.value for each in Metrics(address).samples if each.name.endswith("records_total")} == {0}


def test_damage_shows_in_the_replica_and_in_the_cleaner(tmp_path):
    with BrokerProcess(tmp_path, {"cordwood.mode": "kafka"}) as broker:
        http(broker.address, "POST", "/v1/topics", {"name": "users", "config": {"cleanup.policy": "compact"}})
        records = "/v1/topics/users/partitions/0/records"
        http(broker.address, "POST", records, {"records": [{"key": "k", "value": "precious"}]})
        assert Metrics(broker.address).value("replica_damaged") == 0
        (segment,) = broker.data_dir.glob("users-0/*.log")
        segment.write_bytes(segment.read_bytes().replace(b"precious", b"scrawled"))
        assert "error" in http(broker.address, "GET", records)
        http(broker.address, "POST", "/v1/topics/users/clean", {})
        metrics = Metrics(broker.address)
        assert metrics.value("replica_damaged") == metrics.value("cleaner_failing_partitions") == 1
        assert metrics.value("cleaner_failures_total") >= 1


def test_the_manual_names_every_series_and_no_other(cordwood_broker):
    families = Metrics(cordwood_broker.bootstrap_servers).families
    names = {each.name + "_total" * (each.type == "counter") for each in families}
    documented = set(re.findall(r"cordwood_[a-z_]+", MANUAL.read_text()))
    assert documented == {name for name in names if name.startswith("cordwood_")}


def test_a_stopped_replica_shows_as_missing_and_holds_tombstones_back(tmp_path):
    with Cluster(tmp_path, 2) as cluster:
        cluster.create_topic("users", [[1, 2]], {"cleanup.policy": "compact"})
        cluster.create_topic("alone", [[2]])
        leader, follower = Metrics(cluster[1].address), Metrics(cluster[2].address)
        assert (leader.value("replica_leader"), follower.value("replica_leader", topic="users")) == (1, 0)
        assert (leader.value("partition_in_sync_replicas"), leader.value("partition_under_replicated")) == (
            2,
            0,
        )
        assert follower.values("partition_in_sync_replicas", topic="users") == []
        assert leader.value("controller") + follower.value("controller") == 1

        cluster[2].stop()
        cluster.await_state("users", isr=[1])
        records = [{"key": "k", "value": "v"}, {"key": "k", "value": None}]
        cluster.ask(1, "POST", "/topics/users/partitions/0/records", {"records": records})
        cluster.ask(1, "POST", "/topics/users/clean", {})
        eventually(lambda: Metrics(cluster[1].address).value("offline_partitions") == 1)
        metrics = Metrics(cluster[1].address)
        assert metrics.value("partition_under_replicated") == 1
        assert metrics.value("log_tombstone_holdback_offsets") == 2

        cluster.start(2)
        cluster.await_in_sync("users")
        cluster.ask(1, "POST", "/topics/users/clean", {})
        eventually(lambda: Metrics(cluster[1].address).value("log_tombstone_holdback_offsets") == 0)
        cluster.etcd.kill()
        eventually(lambda: Metrics(cluster[1].address).value("metadata_connected") == 0)
