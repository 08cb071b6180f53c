"""aiokafka and FastStream, with waits that leave the event loop to the application."""

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from faststream import AckPolicy
from faststream.kafka import KafkaBroker

pytestmark = pytest.mark.asyncio


async def test_a_slow_reply_is_retried_safely(cordwood_broker):
    cordwood_broker.create_topic("orders")
    cordwood_broker.delay("Produce", "3s")
    patience = {"request_timeout_ms": 1000, "enable_idempotence": True}
    async with AIOKafkaProducer(**cordwood_broker.client_arguments(), **patience) as producer:
        await producer.send_and_wait("orders", b"tea")
    assert len(cordwood_broker.read("orders")) == 1


async def test_an_aborted_order_is_not_shipped(cordwood_broker):
    arguments = cordwood_broker.client_arguments()
    async with AIOKafkaProducer(**arguments, transactional_id="shop") as producer:
        await producer.begin_transaction()
        await producer.send_and_wait("orders", b"cancelled")
        await producer.abort_transaction()
    cordwood_broker.produce("orders", "tea")
    reading = {"auto_offset_reset": "earliest", "isolation_level": "read_committed"}
    async with AIOKafkaConsumer("orders", **arguments, **reading) as consumer:
        assert (await consumer.getone()).value == b"tea"


def shop(servers):
    """A FastStream application that ships orders, and sets aside those that it cannot read."""
    broker = KafkaBroker(servers)

    @broker.subscriber("orders", group_id="shop", auto_offset_reset="earliest", ack_policy=AckPolicy.ACK)
    async def ship(order: bytes):
        topic = "shipped" if order.isalpha() else "dead-letters"
        await broker.publish(order, topic)

    return broker


async def test_a_bad_order_is_set_aside_and_holds_up_no_other(cordwood_broker):
    cordwood_broker.produce_many("orders", ["???", "tea"])
    async with shop(cordwood_broker.bootstrap_servers) as application:
        await application.start()
        await cordwood_broker.aio.wait_until_caught_up("shop")
    assert "dead-letters" in cordwood_broker.state()
    assert [record.value for record in cordwood_broker.read("shipped")] == [b"tea"]


async def test_a_restart_ships_nothing_twice(cordwood_broker):
    for count, order in enumerate(["tea", "cake"], 1):
        cordwood_broker.produce("orders", order)
        async with shop(cordwood_broker.bootstrap_servers) as application:
            await application.start()
            shipped = await cordwood_broker.aio.wait_for_records("shipped", count)
            await cordwood_broker.aio.wait_until_caught_up("shop")
    assert [record.value for record in shipped] == [b"tea", b"cake"]
