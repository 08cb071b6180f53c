import pytest

from cordwood_client.consumer.fetch_buffer import Chunk, Prefetched
from cordwood_client.errors import CorruptMessage
from cordwood_client.model import TopicPartition

FIRST = TopicPartition("t", 0)


def chunk(offsets, next_offset):
    return Chunk(FIRST, [(offset, 0, None, b"", (), 0, 0) for offset in offsets], next_offset)


def test_the_position_follows_what_was_handed_out_and_steps_over_gaps():
    emptied = []
    prefetched = Prefetched(lambda: emptied.append(True))
    prefetched.put([chunk([1, 4], 7), chunk([], 9)])
    assert [record.offset for record in prefetched.take(1)] == [1]
    assert (prefetched.positions, emptied) == ({FIRST: 2}, [])
    assert [record.offset for record in prefetched.take(10)] == [4]
    assert (prefetched.positions, emptied) == ({FIRST: 9}, [True])


def test_a_failure_comes_after_the_records_before_it():
    prefetched = Prefetched(lambda: None)
    prefetched.put([chunk([0], 1), CorruptMessage("damaged")])
    assert len(prefetched.take(10)) == 1
    with pytest.raises(CorruptMessage):
        prefetched.take(10)
    assert prefetched.positions == {FIRST: 1}
