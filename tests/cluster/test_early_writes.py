"""One broker may name a leader that has not yet heard of its election."""

import time

import pytest

from cordwood_client.blocking import Admin
from cordwood_client.errors import LeaderNotAvailable, UnknownTopicOrPartition
from support.record_batches import batch
from support.wire import Wire, produce_request

LEADER_NOT_AVAILABLE, NOT_LEADER = 5, 6


def test_a_leader_that_is_behind_catches_up_before_it_refuses_a_write(cluster):
    controller, leader, _ = cluster.controller_first()
    record = batch(0, ("k", "v", int(time.time() * 1000)))
    with Wire(cluster[leader].address) as wire, Wire(cluster[leader].address) as other:
        for each in (wire, other):
            each.call("api_versions", 0)
        cluster.etcd_links[leader].hold()
        created = cluster.ask(controller, "POST", "/topics", {"name": "t", "assignment": [[leader]]})
        assert created["partitions"][0]["leader"] == leader
        wire.send("produce", 9, **produce_request("t", record))
        other.call("api_versions", 0)  # By now the broker has read the write.
        cluster.etcd_links[leader].restore()
        wire.send("produce", 9, **produce_request("t", record))
        results = [wire.receive("produce", 9)[1]["responses"][0]["partition_responses"][0] for _ in range(2)]
    assert [(each["error_code"], each["base_offset"]) for each in results] == [(0, 0), (0, 1)]
    with Wire(cluster[controller].address) as wire:
        assert wire.produce("t", record)["error_code"] == NOT_LEADER


def test_the_client_tells_a_leader_that_is_behind_from_a_topic_that_is_gone(cluster):
    controller, leader, _ = cluster.controller_first()
    with Admin(cluster[controller].address, {"default.api.timeout.ms": 500}) as hasty:
        cluster.etcd_links[leader].hold()
        cluster.ask(controller, "POST", "/topics", {"name": "t", "assignment": [[leader]]})
        with pytest.raises(LeaderNotAvailable) as refusal:
            hasty.offset("t", 0, "latest")
        assert refusal.value.retriable
    cluster.etcd_links[leader].restore()
    with Admin(cluster[controller].address) as admin:
        assert admin.offset("t", 0, "latest") == 0
        cluster.ask(leader, "DELETE", "/topics/t")
        with pytest.raises(UnknownTopicOrPartition):
            admin.offset("t", 0, "latest")


def test_a_broker_that_cannot_reach_etcd_does_not_deny_a_new_topic(cluster):
    controller, behind, _ = cluster.controller_first()
    cluster.etcd_links[behind].hold()
    cluster.ask(controller, "POST", "/topics", {"name": "t", "assignment": [[controller]]})
    for method, path in (("GET", ""), ("GET", "/config"), ("GET", "/explain"), ("POST", "/clean")):
        assert cluster.ask(behind, method, f"/topics/t{path}")["error"] == "LEADER_NOT_AVAILABLE", path
    with Wire(cluster[behind].address) as wire:
        described = wire.call("metadata", 4, topics=[{"name": "t"}], allow_auto_topic_creation=False)
    assert described["topics"][0]["error_code"] == LEADER_NOT_AVAILABLE
