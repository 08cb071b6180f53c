"""Batches that share a write must leave all just as it would be had they come one by one."""

import errno

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cordwood_client.errors import CordwoodError, StorageError
from support.clock import START_MS
from support.logs import FOLDER, encoded, new_log, rows

LIMITS = st.fixed_dictionaries(
    {},
    optional={
        "segment.bytes": st.integers(100, 2000),
        "segment.ms": st.integers(1, 30),
        "segment.index.bytes": st.integers(24, 100),
        "index.interval.bytes": st.just(0),
    },
)
RARELY = st.sampled_from([0] * 10 + [-1, 1])
BATCHES = st.tuples(st.integers(1, 3), st.integers(-1, 20), RARELY, RARELY, RARELY)
RUNS = st.lists(st.tuples(st.sampled_from([-1, 5]), st.lists(BATCHES, min_size=1, max_size=6)), max_size=6)


def one_by_one(log, batches):
    for batch in batches:
        try:
            yield log.append(batch)
        except CordwoodError as error:
            yield error


def comparable(outcomes):
    return [str(each) if isinstance(each, CordwoodError) else each for each in outcomes]


@settings(max_examples=400)
@given(LIMITS, RUNS)
def test_the_outcomes_and_files_are_the_same(limits, runs):
    joined, single, sequence = new_log(limits), new_log(limits), 0
    for producer, shapes in runs:
        batches = []
        for count, delay_ms, other_producer, other_epoch, skip in shapes:
            identity = {}
            if producer + other_producer >= 0:
                identity = {"producer_id": producer + other_producer, "producer_epoch": 1 + other_epoch}
                identity["base_sequence"] = max(0, sequence + skip * count)
                sequence += count * (skip == 0)
            timestamp = -1 if delay_ms < 0 else START_MS + delay_ms
            batches.append(encoded(*[(b"key", b"value", timestamp)] * count, **identity))
        expected = comparable(one_by_one(single, [bytearray(each) for each in batches]))
        assert comparable(joined.append_all(batches)) == expected
    for log in (joined, single):
        log.checkpoint()
    assert joined.directory.fs.contents(FOLDER) == single.directory.fs.contents(FOLDER)


@pytest.mark.parametrize("identity", [{}, {"producer_id": 5, "producer_epoch": 0}])
def test_a_run_takes_one_write(identity):
    log, writes = new_log(), []
    sequences = [{"base_sequence": number} if identity else {} for number in range(5)]
    first, *rest = (encoded((b"k", b"v"), **identity, **sequence) for sequence in sequences)
    log.append(first)
    log.directory.fs.hooks.append(writes.append)
    assert [each.base_offset for each in log.append_all(rest)] == [1, 2, 3, 4]
    assert [call.kind for call in writes] == ["write"]


def test_when_the_shared_write_fails_each_batch_gets_its_own_try():
    log = new_log()
    log.append(encoded((b"a", b"0")))
    log.directory.fs.fail(lambda call: call.kind == "write", errno.ENOSPC, times=2)
    refused, written = log.append_all([encoded((b"b", b"1")), encoded((b"c", b"2"))])
    assert (type(refused), written.base_offset) == (StorageError, 1)
    assert [row[:2] for row in rows(log)] == [(0, b"a"), (1, b"c")]
