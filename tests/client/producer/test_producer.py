import asyncio

import pytest

from cordwood_client import IllegalState, Producer, errors
from cordwood_client.key_hash import partition_for_key
from support.proxy import Proxy


def is_produce(request):
    return request.startswith(b"POST /v1/topics/")


def values(records):
    return [record.value for record in records]


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
async def test_every_part_of_a_record_comes_back(shared_broker, topic, read_all, codec):
    async with Producer(shared_broker.address, {"compression.type": codec}) as producer:
        await producer.send(topic, "caf\u00e9", key=b"\xff", headers=[("h", "1"), ("h", None)])
        written = await (await producer.send(topic, None, key=""))
    first, second = read_all(shared_broker.address, topic)
    assert first[4:7] == (b"\xff", "caf\u00e9".encode(), (("h", b"1"), ("h", None)))
    assert (second.key, second.value, second.headers) == (b"", None, ())
    assert written == (topic, 0, 1, second.timestamp)


async def test_keys_choose_their_partition_and_the_rest_spread(shared_broker, admin, topic):
    admin.create_topic(topic, 3)
    async with Producer(shared_broker.address, {"batch.size": 200}) as producer:
        keyed = [await producer.send(topic, b"", key=b"%d" % n) for n in range(20)]
        keyless = [await producer.send(topic, bytes(50)) for _ in range(20)]
        with pytest.raises(errors.UnknownTopicOrPartition, match="from 0 to 2"):
            await producer.send(topic, b"", partition=3)
        admin.add_partitions(topic, 4)
        assert (await (await producer.send(topic, b"", partition=3))).partition == 3
    assert [each.result().partition for each in keyed] == [partition_for_key(b"%d" % n, 3) for n in range(20)]
    assert {each.result().partition for each in keyless} == {0, 1, 2}


async def test_an_oversized_record_fails_alone(shared_broker, admin, topic, read_all):
    admin.create_topic(topic, config={"max.message.bytes": 500})
    sent = [bytes(1000) if n == 7 else b"%50d" % n for n in range(30)]
    async with Producer(shared_broker.address, {"linger.ms": "1m"}) as producer:
        deliveries = [await producer.send(topic, value) for value in sent]
        with pytest.raises(errors.MessageTooLarge):
            await producer.flush()
        await producer.send(topic, b"after")
    with pytest.raises(errors.MessageTooLarge):
        deliveries.pop(7).result()
    assert [each.result().offset for each in deliveries] == list(range(29))
    assert values(read_all(shared_broker.address, topic)) == [*sent[:7], *sent[8:], b"after"]


async def test_close_raises_only_failures_that_nobody_saw(shared_broker, admin, topic):
    admin.create_topic(topic, config={"cleanup.policy": "compact", "cordwood.mode": "kafka"})
    async with Producer(shared_broker.address) as producer:
        keyless, keyed = await producer.send(topic, b"v"), await producer.send(topic, b"v", key=b"k")
        with pytest.raises(errors.InvalidRecord):
            await keyless
        assert (await keyed).offset == 0
    with pytest.raises(errors.InvalidRecord):
        async with Producer(shared_broker.address) as producer:
            await producer.send(topic, b"v")
    with pytest.raises(IllegalState, match="closed"):
        await producer.send(topic, b"v")


async def test_giving_up_on_one_delivery_does_not_touch_its_batch(shared_broker, topic):
    async with Producer(shared_broker.address, {"linger.ms": "1m"}) as producer:
        first, second = await producer.send(topic, b"1"), await producer.send(topic, b"2")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(first, 0.01)
        with pytest.raises(IllegalState, match="Await"):
            second.result()
        called = []
        second.add_done_callback(called.append)
    assert called == [second]
    assert (first.result().offset, second.result().offset) == (0, 1)


async def test_a_full_buffer_holds_sends_back(shared_broker, topic, read_all):
    with Proxy(shared_broker.port) as proxy:
        async with Producer(proxy.address, {"buffer.memory": 1000, "max.block.ms": 200}) as producer:
            await producer.partition_count(topic)
            proxy.hold()
            await producer.send(topic, bytes(900))
            with pytest.raises(errors.RequestTimedOut, match=r"buffer\.memory"):
                await producer.send(topic, bytes(900))
            proxy.restore()
    async with Producer(shared_broker.address, {"buffer.memory": 1000, "linger.ms": "1m"}) as producer:
        for n in range(100):
            await producer.send(topic, b"%100d" % n)
    assert values(read_all(shared_broker.address, topic)) == [bytes(900), *(b"%100d" % n for n in range(100))]


async def test_records_after_a_batch_of_unknown_fate_are_not_taken_for_repeats(
    shared_broker, topic, read_all
):
    with Proxy(shared_broker.port) as proxy:
        async with Producer(proxy.address, {"retries": 2, "retry.backoff.ms": 1}) as producer:
            proxy.lose_reply = is_produce
            with pytest.raises(errors.NetworkError):
                await (await producer.send(topic, b"unknown"))
            assert proxy.replies_lost == 3
            proxy.lose_reply = lambda _: False
            await producer.send(topic, b"next")
    assert values(read_all(shared_broker.address, topic)) == [b"unknown", b"next"]


async def test_an_outage_counts_against_time_and_not_against_retries(shared_broker, topic):
    config = {"retries": 1, "retry.backoff.max.ms": 10, "delivery.timeout.ms": 2000}
    with Proxy(shared_broker.port) as proxy:
        async with Producer(proxy.address, config) as producer:
            await producer.partition_count(topic)
            proxy.cut()
            with pytest.raises(errors.RequestTimedOut, match=rf"delivery\.timeout\.ms.*{proxy.address}"):
                await (await producer.send(topic, b""))


async def test_closing_with_a_timeout_fails_what_is_left(shared_broker, topic):
    with Proxy(shared_broker.port) as proxy:
        producer = Producer(proxy.address, {"batch.size": 0})
        await producer.partition_count(topic)
        proxy.hold()
        deliveries = [await producer.send(topic, b"") for _ in range(3)]
        with pytest.raises(errors.RequestTimedOut, match="closed before") as failure:
            await producer.close(timeout=0.05)
    assert failure.value.__notes__ == ["Records not delivered since the last flush: 3."]
    assert all(delivery.done() for delivery in deliveries)
