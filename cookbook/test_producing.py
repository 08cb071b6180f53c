"""A confluent-kafka producer meets outages, lost replies and refusals."""

import pytest
from confluent_kafka import KafkaError, Producer


class Orders:
    """The application."""

    def __init__(self, config):
        safe = {"enable.idempotence": True, "acks": "all", "message.timeout.ms": 60_000}
        self.producer, self.failures = Producer({**config, **safe}), []

    def place(self, *orders):
        for order in orders:
            self.producer.produce("orders", order, on_delivery=self.note)

    def note(self, error, _):
        if error:
            self.failures.append(error.code())

    def finish(self):
        self.producer.flush(30)


def stored(broker):
    return [record.value for record in broker.read("orders")]


def test_orders_placed_during_an_outage_arrive(cordwood_broker):
    cordwood_broker.create_topic("orders")
    orders = Orders(cordwood_broker.client_config())
    cordwood_broker.kill()
    orders.place("tea")
    orders.producer.poll(1.5)  # The length of the outage.
    cordwood_broker.start()
    orders.finish()
    assert stored(cordwood_broker) == [b"tea"]


def test_a_lost_reply_makes_no_duplicate(cordwood_broker):
    cordwood_broker.drop_next_reply("Produce")
    orders = Orders(cordwood_broker.client_config())
    orders.place("tea")
    orders.finish()
    assert stored(cordwood_broker) == [b"tea"]


def test_a_passing_refusal_is_retried(cordwood_broker):
    cordwood_broker.fail_next("Produce", "NOT_ENOUGH_REPLICAS", times=2, topic="orders")
    orders = Orders(cordwood_broker.client_config())
    orders.place("tea")
    orders.finish()
    assert stored(cordwood_broker) == [b"tea"]
    assert len(cordwood_broker.requests("Produce")) == 3


@pytest.mark.cordwood(users={"shop": "secret"}, tls=True)
def test_a_denied_topic_is_reported(cordwood_broker):
    cordwood_broker.create_topic("orders")
    cordwood_broker.deny("shop", topic="orders", operation="Write")
    orders = Orders(cordwood_broker.client_config("shop"))
    orders.place("tea")
    orders.finish()
    assert orders.failures == [KafkaError.TOPIC_AUTHORIZATION_FAILED]


def test_an_acknowledged_order_outlives_its_leader(cordwood_cluster):
    cordwood_cluster.create_topic("orders")
    leader = cordwood_cluster.leader("orders")
    orders = Orders(cordwood_cluster.client_config())
    orders.place("tea")
    orders.finish()
    leader.kill()
    orders.place("cake")
    orders.finish()
    assert stored(cordwood_cluster) == [b"tea", b"cake"]
    assert {request.fields["acks"] for request in cordwood_cluster.requests("Produce")} == {-1}
