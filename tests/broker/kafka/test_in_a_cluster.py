"""Leader hints, elections and features, which take several brokers."""

import pytest

from cordwood.metadata import keys
from support.cluster import STEADY, Cluster
from support.record_batches import batch
from support.waiting import eventually
from support.wire import Wire, fetch_request, produce_request

NOT_LEADER = 6


@pytest.fixture(scope="module")
def brokers(tmp_path_factory):
    settings = {**STEADY, "auto.leader.rebalance.enable": "false"}
    with Cluster(tmp_path_factory.mktemp("cluster"), 2, settings) as running:
        yield running


def test_a_deposed_leader_ends_a_resting_session_and_names_its_successor(brokers):
    brokers.create_topic("t", [[1, 2]])
    brokers.crash(1)
    brokers.await_leader("t", other_than=1)
    brokers.start(1)
    brokers.await_in_sync("t")
    with Wire(brokers[2].address) as wire:
        opening = fetch_request("t")
        opening["topics"][0]["topic_id"] = wire.topic_id("t")
        session = {
            "session_id": wire.call("fetch", 16, session_epoch=0, **opening)["session_id"],
            "min_bytes": 1,
        }
        assert wire.call("fetch", 16, session_epoch=1, **session)["responses"] == []
        wire.send("fetch", 16, session_epoch=2, max_wait=600_000, **session)
        done = brokers[2].run("leader-election", "--election-type", "preferred", "--all-topic-partitions")
        assert "(PREFERRED) for partitions t-0" in done.stdout
        _, fetched = wire.receive("fetch", 16)
        produced = wire.call("produce", 10, **produce_request("t", batch(0, ("k", "v", 0))))
    leader = {"leader_id": 1, "leader_epoch": brokers.state("t")["epoch"]}
    for reply, where in ((fetched, "partitions"), (produced, "partition_responses")):
        (partition,) = reply["responses"][0][where]
        assert (partition["error_code"], partition["current_leader"]) == (NOT_LEADER, leader)
        assert [f"{each['host']}:{each['port']}" for each in reply["node_endpoints"]] == [brokers[1].address]


def test_a_feature_is_on_only_once_every_broker_has_it(brokers):
    def levels():
        with Wire(brokers[1].address) as wire:
            features = wire.call("api_versions", 4)["finalized_features"]
        return {each["name"]: each["max_version_level"] for each in features}

    brokers.crash(2)
    as_an_earlier_release_left_it = brokers.etcd.get(keys.node(2))
    del as_an_earlier_release_left_it["features"]
    brokers.etcd.put(keys.node(2), as_an_earlier_release_left_it)
    eventually(lambda: levels() == {})
    with Wire(brokers[1].address) as wire:
        refused = wire.call("consumer_group_heartbeat", 1, group_id="g", member_id="m")
    assert refused["error_code"] == 35 and "broker" in refused["error_message"]
    brokers.start(2)
    eventually(lambda: levels() == {"group.version": 1, "transaction.version": 2})
