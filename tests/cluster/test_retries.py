"""A producer's batch may overtake the retry of the one before it. Neither is then lost or doubled."""

import itertools
import time

import confluent_kafka
import pytest

from cordwood_client.blocking import Admin
from support.record_batches import batch
from support.waiting import PATIENCE_SECONDS
from support.wire import Wire

NOT_LEADER, NOT_ENOUGH_REPLICAS, OUT_OF_ORDER = 6, 19, 45


def send(broker, sequence):
    record = ("k", str(sequence), int(time.time() * 1000))
    with Wire(broker.address) as wire:
        reply = wire.produce("t", batch(0, record, producer_id=7, producer_epoch=0, base_sequence=sequence))
    return reply["error_code"]


@pytest.mark.parametrize("written", [0, 2], ids=["a new producer", "a known one"])
def test_a_new_leader_has_a_batch_wait_for_the_one_that_the_old_leader_refused(cluster, written):
    cluster.create_topic("t", [[1, 2]])
    assert [send(cluster[1], each) for each in range(written)] == [0] * written
    with Admin(cluster[1].address) as admin:
        admin.reassign_partitions({("t", 0): [2]})
    cluster.await_state("t", leader=2)
    cluster.catch_up(1)
    assert send(cluster[1], written) == NOT_LEADER
    assert send(cluster[2], written + 1) == NOT_ENOUGH_REPLICAS
    assert [send(cluster[2], written + each) for each in (0, 1, 0)] == [0, 0, 0]
    assert [int(each.value) for each in cluster.records(2, "t")] == list(range(written + 2))


def test_a_gap_is_out_of_order_at_once_where_nothing_was_refused(cluster):
    cluster.create_topic("t", [[1, 2]])
    assert [send(cluster[1], each) for each in (0, 2)] == [0, OUT_OF_ORDER]


def test_librdkafka_doubles_nothing_while_leaders_keep_changing(cluster):
    def write_until(done):
        while not done():
            for number in itertools.islice(numbers, 2 * len(partitions)):
                producer.produce("t", b"%d" % number, partition=number % len(partitions))
            producer.poll(0.005)

    def rotate(turn):
        targets = {("t", each): [(each + turn + at) % 3 + 1 for at in range(3)] for each in partitions}
        admin.reassign_partitions(targets)
        admin.elect_leaders(list(targets))
        time.sleep(0.5)

    partitions, numbers = range(12), itertools.count()
    cluster.create_topic("t", [[1, 2, 3] for _ in partitions])
    settings = {"bootstrap.servers": cluster.bootstrap_servers, "enable.idempotence": True, "log_level": 3}
    with confluent_kafka.Producer(settings) as producer, Admin(cluster.bootstrap_servers) as admin:
        for turn in range(15):
            with cluster.in_background(rotate, turn) as rotating:
                write_until(rotating.done)
                rotating.result()
        assert producer.flush(PATIENCE_SECONDS) == 0
    count = next(numbers)
    for each in partitions:
        state = cluster.state("t", each)
        assert state["epoch"] >= 10
        stored = [int(record.value) for record in cluster.records(state["leader"], "t", each)]
        assert stored == list(range(each, count, len(partitions)))
