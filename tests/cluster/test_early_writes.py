"""One broker may name a leader that has not yet heard of its election."""

import time

from support.record_batches import batch
from support.wire import Wire, produce_request

NOT_LEADER = 6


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
