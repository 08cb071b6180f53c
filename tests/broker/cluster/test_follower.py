"""What a broker's return costs its leaders."""

import time

from support.record_batches import batch
from support.waiting import eventually
from support.wire import Wire

PARTITIONS = 120


def test_a_returning_broker_does_not_start_a_new_poll_for_each_log_that_it_checks(cluster):
    def in_sync():
        return [len(each["isr"]) for each in cluster.ask(leader, "GET", "/topics/t")["partitions"]]

    def count_poll(request):
        polls.append(request.startswith(b"GET /peer/v1/replicate"))
        return False

    leader, follower, _ = cluster.controller_first()
    cluster.ask(leader, "POST", "/topics", {"name": "t", "assignment": [[leader, follower]] * PARTITIONS})
    record = batch(0, ("k", "v", int(time.time() * 1000)))
    data = {"name": "t", "partition_data": [{"index": at, "records": record} for at in range(PARTITIONS)]}
    with Wire(cluster[leader].address) as wire:
        (written,) = wire.call("produce", 9, acks=-1, timeout=50_000, topic_data=[data])["responses"]
    assert {each["error_code"] for each in written["partition_responses"]} == {0}
    cluster[follower].stop()
    eventually(lambda: set(in_sync()) == {1})

    link, polls = cluster.peer_links[leader], []
    link.mute, usual = count_poll, link.mute
    try:
        cluster.start(follower)
        eventually(lambda: set(in_sync()) == {2})
    finally:
        link.mute = usual
    assert 0 < sum(polls) < PARTITIONS // 8
