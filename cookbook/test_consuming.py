"""A confluent-kafka consumer meets rebalances, crashes and retention."""

import subprocess
import sys

import pytest
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition


class Billing:
    """The application. It commits only when it gives partitions up."""

    def __init__(self, config, **more):
        group = {"group.id": "billing", "group.protocol": "consumer", "enable.auto.commit": False}
        self.consumer = Consumer({**config, **group, "auto.offset.reset": "earliest", **more})
        self.consumer.subscribe(["orders"], on_revoke=self.hand_over)
        self.billed, self.errors = [], []

    def work(self, count=100, seconds=0.01):
        for record in self.consumer.consume(count, seconds):
            if record.error():
                self.errors.append(record.error().code())
            else:
                self.billed.append(record.value())

    def hand_over(self, consumer, partitions):
        if done := [each for each in consumer.position(partitions) if each.offset >= 0]:
            consumer.commit(offsets=done, asynchronous=False)


@pytest.fixture
def start_billing(cordwood_broker):
    started = []

    def start(**more):
        started.append(Billing(cordwood_broker.client_config(), **more))
        return started[-1]

    yield start
    for each in started:
        each.consumer.close()


def test_a_rebalance_bills_nothing_twice(cordwood_broker, start_billing):
    cordwood_broker.create_topic("orders", 2)
    cordwood_broker.produce_many("orders", [{"value": "tea", "partition": each} for each in (0, 1)])
    first = start_billing()
    first.work(2, 10)
    second = start_billing()
    cordwood_broker.wait_for_members("billing", 2, meanwhile=lambda: (first.work(), second.work()))
    cordwood_broker.produce_many("orders", [{"value": "cake", "partition": each} for each in (0, 1)])
    second.work(1, 10)
    assert second.billed == [b"cake"]


CRASHING = """
import os, sys
from confluent_kafka import Consumer
config = {"group.id": "billing", "group.protocol": "consumer", "auto.offset.reset": "earliest"}
consumer = Consumer({**config, "bootstrap.servers": sys.argv[1], "enable.auto.commit": False})
consumer.subscribe(["orders"])
record = consumer.poll(30)
os._exit(0)  # Before it has billed the order.
"""


def test_an_order_that_a_crashed_consumer_had_read_is_billed(cordwood_broker, start_billing):
    cordwood_broker.produce("orders", "tea")
    subprocess.run([sys.executable, "-c", CRASHING, cordwood_broker.bootstrap_servers], check=True)
    cordwood_broker.expire_members("billing")
    billing = start_billing()
    billing.work(1, 5)
    assert billing.billed == [b"tea"]


def test_falling_behind_retention_is_noticed(cordwood_broker, start_billing):
    cordwood_broker.create_topic("orders", config={"retention.ms": "1d"})
    cordwood_broker.produce("orders", "tea")
    billing = start_billing()
    billing.work(1, 10)
    billing.consumer.close()
    cordwood_broker.produce("orders", "never billed")
    cordwood_broker.advance("2d")
    cordwood_broker.produce("orders", "cake")
    billing = start_billing(**{"auto.offset.reset": "error"})
    billing.work(1, 10)
    assert billing.errors == [KafkaError._AUTO_OFFSET_RESET]


def shout(config, *, crashes):
    """Copies one order in upper case, together with its offset."""
    producer = Producer({**config, "transactional.id": "shout"})
    producer.init_transactions()
    reading = {"group.id": "shout", "enable.auto.commit": False, "auto.offset.reset": "earliest"}
    consumer = Consumer({**config, **reading})
    consumer.assign([TopicPartition("orders", 0)])
    record = consumer.poll(10)
    producer.begin_transaction()
    producer.produce("loud", record.value().upper())
    producer.flush()
    if crashes:
        consumer.close()
        return
    done = [TopicPartition("orders", 0, record.offset() + 1)]
    producer.send_offsets_to_transaction(done, consumer.consumer_group_metadata())
    producer.commit_transaction()
    consumer.close()


def test_each_order_is_copied_exactly_once(cordwood_broker):
    cordwood_broker.produce_many("orders", ["tea", "cake"])
    cordwood_broker.drop_next_reply("EndTxn")
    for crashes in (True, False, False):
        shout(cordwood_broker.client_config(), crashes=crashes)
    assert [record.value for record in cordwood_broker.wait_for_records("loud", 2)] == [b"TEA", b"CAKE"]
