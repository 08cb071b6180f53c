import asyncio
import re
import time
from pathlib import Path

import pytest

from cordwood_client import Admin, Consumer, IllegalState, NoOffsetForPartition, Producer, errors

EARLIEST = {"auto.offset.reset": "earliest"}


async def write(broker, topic, *values, **fields):
    async with Producer(broker.address) as producer:
        for value in values:
            await producer.send(topic, value, **fields)


async def next_value(consumer):
    return (await asyncio.wait_for(anext(consumer), 60)).value


async def test_latest_means_as_of_subscribing(shared_broker, topic):
    await write(shared_broker, topic, b"old")
    async with Consumer(shared_broker.address) as consumer:
        await consumer.subscribe([topic])
        await write(shared_broker, topic, b"new")
        assert await next_value(consumer) == b"new"
        assert await consumer.poll(0.05) == []


async def test_seeking_drops_what_was_fetched_ahead(shared_broker, topic):
    await write(shared_broker, topic, *(b"%d" % n for n in range(10)))
    async with Consumer(shared_broker.address, EARLIEST) as consumer:
        await consumer.assign([(topic, 0)])
        assert [record.offset for record in await consumer.poll(60, max_records=1)] == [0]
        assert consumer.position((topic, 0)) == 1
        consumer.seek((topic, 0), 7)
        assert await next_value(consumer) == b"7"
        await consumer.seek_to_beginning()
        assert await next_value(consumer) == b"0"
        await consumer.seek_to_end()
        assert consumer.position((topic, 0)) == 10


async def test_topics_and_partitions_that_appear_later_are_read_whole(shared_broker, admin, topic):
    async with Consumer(shared_broker.address, {"metadata.max.age.ms": 50}) as consumer:
        await consumer.subscribe(re.compile(f"{topic}-[ab]"))
        await write(shared_broker, f"{topic}-c", b"unwanted")
        await write(shared_broker, f"{topic}-a", b"new topic")
        assert await next_value(consumer) == b"new topic"
        admin.add_partitions(f"{topic}-a", 2)
        await write(shared_broker, f"{topic}-a", b"new partition", partition=1)
        assert await next_value(consumer) == b"new partition"
        admin.delete_topic(f"{topic}-a")
        await write(shared_broker, f"{topic}-a", b"recreated")
        assert await next_value(consumer) == b"recreated"


async def test_gaps_from_compaction_are_stepped_over(shared_broker, admin, topic):
    admin.create_topic(topic, config={"cleanup.policy": "compact"})
    for key in "abbbca":
        await write(shared_broker, topic, b"", key=key)
    admin.clean(topic)
    async with Consumer(shared_broker.address, EARLIEST | {"max.partition.fetch.bytes": 1}) as consumer:
        await consumer.subscribe(topic)
        assert [(await anext(consumer)).offset for _ in range(3)] == [3, 4, 5]
        assert {(topic, 0): consumer.position((topic, 0))} == await consumer.end_offsets()


@pytest.mark.parametrize("reset", ["earliest", "none"])
async def test_a_deleted_offset_follows_the_reset_policy(shared_broker, admin, topic, reset):
    await write(shared_broker, topic, b"0", b"1", b"2")
    admin.delete_records(topic, 0, before=2)
    async with Consumer(shared_broker.address, {"auto.offset.reset": reset}) as consumer:
        await consumer.assign([(topic, 0)])
        if reset == "none":
            with pytest.raises(NoOffsetForPartition):
                await consumer.poll(60)
            consumer.seek((topic, 0), 1)
            with pytest.raises(errors.OffsetOutOfRange):
                await consumer.poll(60)
            consumer.seek((topic, 0), 2)
        else:
            consumer.seek((topic, 0), 1)
        assert await next_value(consumer) == b"2"


async def test_offsets_for_times(shared_broker, topic):
    now = int(time.time() * 1000)
    await write(shared_broker, topic, b"", timestamp=now - 2000)
    await write(shared_broker, topic, b"", timestamp=now)
    async with Consumer(shared_broker.address) as consumer:
        assert await consumer.offsets_for_times({(topic, 0): now - 1000}) == {(topic, 0): 1}
        assert await consumer.offsets_for_times({(topic, 0): now + 1}) == {(topic, 0): None}


async def test_misuse_is_named(shared_broker, topic):
    async with Consumer(shared_broker.address) as consumer:
        with pytest.raises(IllegalState, match="subscribe or assign"):
            await consumer.poll(0)
        with pytest.raises(IllegalState, match="not assigned"):
            consumer.seek((topic, 0), 0)
        with pytest.raises(errors.UnknownTopicOrPartition):
            await consumer.assign([(topic, 0)])
        with pytest.raises(errors.InvalidTopic):
            await consumer.subscribe("not a name")


async def test_closing_ends_an_iteration(shared_broker, topic):
    await write(shared_broker, topic, b"only")
    async with Consumer(shared_broker.address, EARLIEST) as consumer:
        await consumer.subscribe(topic)
        assert await next_value(consumer) == b"only"
        rest = asyncio.ensure_future(anext(consumer, "ended"))
        await asyncio.sleep(0)
    assert await rest == "ended"


async def test_reading_goes_on_after_a_restart(broker, topic):
    await write(broker, topic, b"before")
    async with Consumer(broker.address, EARLIEST) as consumer:
        await consumer.subscribe(topic)
        assert await next_value(consumer) == b"before"
        await asyncio.to_thread(broker.restart)
        await write(broker, topic, b"after")
        assert await next_value(consumer) == b"after"


async def test_damage_is_raised_and_not_skipped(broker, topic):
    await write(broker, topic, b"precious")
    async with Admin(broker.address) as admin:
        log_dir = await admin.log_dir((await admin.brokers())[0].id)
    [segment] = Path(log_dir.path, f"{topic}-0").glob("*.log")
    with segment.open("r+b") as file:
        file.seek(segment.read_bytes().index(b"precious"))
        file.write(b"X")
    async with Consumer(broker.address, EARLIEST) as consumer:
        await consumer.subscribe(topic)
        for _ in range(2):
            with pytest.raises(errors.CorruptMessage):
                await consumer.poll(60)
        assert consumer.position((topic, 0)) == 0
