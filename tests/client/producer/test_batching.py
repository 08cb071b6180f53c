import pytest

from cordwood_client.errors import InvalidRecord, InvalidTimestamp, MessageTooLarge
from cordwood_client.key_hash import murmur2
from cordwood_client.model import Partition, Topic, TopicPartition
from cordwood_client.producer.accumulator import Accumulator
from cordwood_client.producer.partitioner import StickyPartitioner
from cordwood_client.producer.writer import split
from cordwood_client.settings import ProducerSettings

FIRST = TopicPartition("t", 0)


def topic(*leaders):
    return Topic(
        "t", "id", False, tuple(Partition(n, leader, 0, (), (), ()) for n, leader in enumerate(leaders))
    )


def accumulator(**settings):
    return Accumulator(ProducerSettings(**settings), {"t": topic(1)}, lambda _: None)


def append(to, value, name="t", partition=None, timestamp=None, headers=None):
    return to.append(name, value, None, partition, timestamp, headers)


@pytest.mark.parametrize(
    ("key", "java_hash"),
    [
        (b"", 275646681),
        (b"21", -973932308),
        (b"abc", 479470107),
        (b"foobar", -790332482),
        (b"a-little-bit-long-string", -985981536),
        (b"a-little-bit-longer-string", -1486304829),
    ],
)
def test_murmur2_agrees_with_kafkas_java_client(key, java_hash):
    assert murmur2(key) == java_hash & 0xFFFFFFFF


def test_records_without_keys_fill_a_batch_then_move_to_the_next_led_partition():
    sticky = StickyPartitioner(batch_size=100)
    chosen = [sticky.choose(topic(1, None, 1), 50) for _ in range(6)]
    assert chosen in ([0, 0, 2, 2, 0, 0], [2, 2, 0, 0, 2, 2])


def test_a_full_batch_is_due_at_once_and_an_open_one_lingers_until_hurried():
    batches = accumulator(batch_size=250, linger_ms=60_000)
    for _ in range(3):
        append(batches, bytes(100))
    due_at = batches.due_at(FIRST)
    full = batches.take(FIRST)
    assert (len(full.rows), due_at) == (2, full.created_at)
    assert batches.due_at(FIRST) > full.created_at + 59
    _, last = batches.hurry()
    assert batches.due_at(FIRST) == last.created_at


def test_a_large_record_gets_a_batch_to_itself():
    batches = accumulator(batch_size=250)
    for size in (1, 1000, 1):
        append(batches, bytes(size))
    assert [len(batch.rows) for batch in batches.hurry()] == [1, 1, 1]


def test_a_full_buffer_takes_nothing_until_a_batch_is_released():
    batches = accumulator(buffer_memory=250)
    assert [append(batches, bytes(100)) is not None for _ in range(3)] == [True, True, False]
    batches.release(batches.take(FIRST))
    assert append(batches, bytes(100)) is not None


def test_unknown_topics_and_partitions_take_nothing():
    assert append(accumulator(), b"", name="other") is None
    assert append(accumulator(), b"", partition=1) is None


@pytest.mark.parametrize(
    ("record", "error"),
    [
        ({"value": bytes(2_000_000)}, MessageTooLarge),
        ({"value": {"a": 1}}, TypeError),
        ({"value": 7}, TypeError),
        ({"value": b"", "timestamp": 1.7e9}, InvalidRecord),
        ({"value": b"", "headers": {b"name": b""}}, TypeError),
    ],
)
def test_a_bad_record_is_refused_before_it_joins_a_batch(record, error):
    batches = accumulator()
    with pytest.raises(error):
        append(batches, **record)
    assert batches.hurry() == []


def test_refused_records_are_split_by_what_the_broker_judges():
    rows = [(b"k", b"", 1, ()), (None, b"", 1, ()), (None, b"", 2, ()), (b"k", b"", 2, ())]
    assert split(rows, range(1, 4), MessageTooLarge()) == [range(1, 2), range(2, 4)]
    assert split(rows, range(1, 2), MessageTooLarge()) == [range(1, 2)]
    assert split(rows, range(4), InvalidRecord()) == [range(1), range(1, 3), range(3, 4)]
    assert split(rows, range(4), InvalidTimestamp()) == [range(2), range(2, 4)]
