from random import Random

import pytest

from cordwood.records import Codec, Eraser, HashedKeys, decode_batches, encode_batch, iter_headers, stamp
from cordwood.records.twin.siphash import key_digest

pytestmark = pytest.mark.usefixtures("loops")

SALT = bytes(range(16))


def batch(offset, epoch, *keys, value=b"v", **options):
    encoded = encode_batch([(key, value, None, None) for key in keys], now_ms=1, **options)
    stamp(encoded, offset, epoch)
    return bytes(encoded)


def keys_in(data):
    return [(row[0], row[2]) for row in decode_batches(data)[0]]


def test_the_kernel_and_its_twin_give_a_key_one_digest(kernel):
    chance = Random(1)
    for size in (*range(40), 255, 256, 1000):
        salt, key = chance.randbytes(16), chance.randbytes(size)
        assert kernel.key_digest(salt, key) == key_digest(salt, key)


@pytest.mark.parametrize("codec", Codec)
@pytest.mark.parametrize("transactional", [False, True])
def test_only_those_keys_go_and_every_header_stays(codec, transactional):
    options = {"codec": codec, "transactional": transactional, "producer_id": 7, "producer_epoch": 0}
    data = batch(0, 0, b"a", None, b"ab", b"", **options) + batch(
        4, 0, b"a", b"a", base_sequence=4, **options
    )
    erased = Eraser(HashedKeys.of(SALT, [b"a", b"", b"absent"])).erase(data)
    assert (keys_in(erased.data), erased.records_removed) == ([(1, None), (2, b"ab")], 4)
    headers = [header for _, header in iter_headers(erased.data)]
    assert [(each.last_offset, each.record_count, each.producer_id) for each in headers] == [
        (3, 2, 7),
        (5, 0, 7),
    ]
    assert headers[1].last_sequence == 5


def test_other_tombstones_get_no_horizon():
    data = batch(0, 0, b"other", value=None)
    assert Eraser(HashedKeys.of(SALT, [b"a"])).erase(data).data == data


@pytest.mark.parametrize("padding", [1, 9000])
@pytest.mark.parametrize(
    ("epoch", "end", "left"), [(1, 2, [2, 3]), (1, 4, [3]), (2, 0, [3]), (0, 9, [1, 2, 3]), (2, 4, [])]
)
def test_an_erasure_ends_at_an_offset_of_an_epoch(epoch, end, left, padding):
    data = b"".join(batch(at, each, b"a", value=bytes(padding)) for at, each in enumerate((0, 1, 1, 2)))
    erased = Eraser(HashedKeys.of(SALT, [b"a"]), epoch, end).erase(data)
    assert [offset for offset, _ in keys_in(erased.data)] == left
