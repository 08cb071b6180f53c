import pytest

from cordwood_client.consumer.fetch_buffer import CompletedFetch, FetchBuffer
from cordwood_client.errors import CorruptMessage
from cordwood_client.model import TopicPartition

FIRST = TopicPartition("t", 0)


def chunk(offsets, next_offset):
    return CompletedFetch(FIRST, [(offset, 0, None, b"", (), 0, 0) for offset in offsets], next_offset)


def test_the_position_follows_what_was_handed_out_and_steps_over_gaps():
    emptied = []
    buffer = FetchBuffer(lambda: emptied.append(True))
    buffer.put([chunk([1, 4], 7), chunk([], 9)])
    assert [record.offset for record in buffer.take(1)] == [1]
    assert (buffer.positions, emptied) == ({FIRST: 2}, [])
    assert [record.offset for record in buffer.take(10)] == [4]
    assert (buffer.positions, emptied) == ({FIRST: 9}, [True])


def test_a_failure_comes_after_the_records_before_it():
    buffer = FetchBuffer(lambda: None)
    buffer.put([chunk([0], 1), CorruptMessage("damaged")])
    assert len(buffer.take(10)) == 1
    with pytest.raises(CorruptMessage):
        buffer.take(10)
    assert buffer.positions == {FIRST: 1}
