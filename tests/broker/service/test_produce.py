import time

import pytest

from cordwood.records import encode_batch
from cordwood.replica.leadership import RETRY_WINDOW_SECONDS
from cordwood_client.errors import NotEnoughReplicas, OutOfOrderSequenceNumber, StorageError
from support.world import World

FULL_WHEN_UNREAD = {"cordwood.retention.hold.groups": "g", "retention.bytes": 2000}


@pytest.fixture
async def world():
    async with World() as started:
        await started.create("t", FULL_WHEN_UNREAD)
        await started.catch_up()
        yield started


def send(world, *sequences, large=None, pipelined=True):
    """For each batch its offset, or its error. The `large` one does not fit."""
    batches = [
        encode_batch(
            [(None, bytes(5000 if each == large else 1), None, None)],
            now_ms=world.now_ms,
            producer_id=7,
            producer_epoch=0,
            base_sequence=each,
        )
        for each in sequences
    ]
    outcomes = world.service.writes.append_all(world.principal, "t", 0, batches, 1, pipelined)
    return [each.code if isinstance(each, Exception) else each.base_offset for each in outcomes]


async def test_no_batch_of_a_new_producer_gets_ahead_of_its_refused_first(world):
    await world.write("t", 1)
    assert send(world, 0, 1, large=0) == [StorageError.code, NotEnoughReplicas.code]
    assert send(world, 2) == [NotEnoughReplicas.code]
    assert send(world, 0, 1) == [1, 2]
    assert send(world, 0, 1, 2, 3) == [1, 2, 3, 4]


async def test_a_gap_that_nothing_fills_is_out_of_order_in_the_end(world, monkeypatch):
    assert send(world, 0, 1, large=1) == [0, StorageError.code]
    refused_at = time.monotonic()
    for seconds, error in ((1, NotEnoughReplicas), (RETRY_WINDOW_SECONDS, OutOfOrderSequenceNumber)):
        monkeypatch.setattr(world.node.clock, "monotonic", lambda seconds=seconds: refused_at + seconds)
        assert send(world, 2) == [error.code]


async def test_a_producer_that_sends_one_batch_at_a_time_is_told_of_a_gap_at_once(world):
    assert send(world, 0, 1, large=1) == [0, StorageError.code]
    assert send(world, 2, pipelined=False) == [OutOfOrderSequenceNumber.code]
