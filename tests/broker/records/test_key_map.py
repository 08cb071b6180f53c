"""A map that takes its keys in slices must remove just what one with room for all of them does."""

import random

import pytest

from cordwood.records import (
    BatchDecision,
    Codec,
    KeyMap,
    SlicedKeyMap,
    compact_batches,
    keys_per_slice,
    read_header,
)
from support.record_batches import batch, compaction_rules, marker

pytestmark = pytest.mark.usefixtures("loops")


def is_aborted(header, _):
    return header.base_offset % 3 == 0


def fate(header, data):
    return (
        BatchDecision.ABORTED
        if is_aborted(header, data) and not header.is_control
        else BatchDecision.ORDINARY
    )


def random_log(chance, offset):
    """Batches of every kind, with gaps. The first ten hold no key twice."""
    unique, batches = iter(chance.sample(range(400), 300)), []
    for number in range(60):
        keys = [next(unique) if number < 10 else chance.randrange(400) for _ in range(chance.randint(1, 30))]
        records = [
            (b"%d" % key if key % 97 else None, b"value" if chance.random() < 0.98 else None) for key in keys
        ]
        options = {"codec": chance.choice([Codec.NONE, Codec.LZ4]), "transactional": chance.random() < 0.3}
        batches.append(marker(offset) if chance.random() < 0.1 else batch(offset, *records, **options))
        offset = read_header(batches[-1]).next_offset + chance.choice([0, 0, 50])
    return batches


@pytest.mark.parametrize("seed", range(12))
def test_slices_remove_the_same_records(seed):
    chance = random.Random(seed)
    batches = random_log(chance, first := chance.choice([0, 2**40]))
    dirty_from, end = (read_header(batches[number]).base_offset for number in (10, 55))
    reads = []

    def read(start, stop):
        reads.append(start)
        wanted = [each for each in batches if start <= read_header(each).base_offset < stop]
        return (b"".join(wanted[at : at + 7]) for at in range(0, len(wanted), 7))

    sliced, roomy = SlicedKeyMap(range(first, end), max_keys=100), KeyMap(dirty_from, 1000)
    sliced.fill(read, dirty_from, is_aborted)
    assert 3 <= reads.count(dirty_from) <= 7
    assert all(roomy.add(data, is_aborted) for data in read(dirty_from, end))
    rules = compaction_rules(end_offset=end)
    found, expected = (compact_batches(b"".join(batches), each, rules, fate) for each in (sliced, roomy))
    assert found == expected
    assert sliced.keys == roomy.keys


def test_the_offsets_may_take_up_to_half_of_the_memory():
    assert keys_per_slice(range(190_000_000), 5_000_000) == 4_000_000
    assert keys_per_slice(range(500_000_000), 5_000_000) is None
    assert keys_per_slice(range(2**32 + 1), 2**30) is None
    assert keys_per_slice(range(10), 999) is None
