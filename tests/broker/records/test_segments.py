import struct
from array import array

import pytest

from cordwood.records import SegmentSummary
from support.record_batches import altered, batch, flipped, marker

SIZE = 79


def pair(offset, timestamp=1, epoch=0):
    return batch(offset, (b"a", b"1", timestamp), (b"b", b"2", timestamp), epoch=epoch)


def index_of(*entries):
    return b"".join(struct.pack(">ii", *entry) for entry in entries)


@pytest.fixture
def verify(loops):
    defaults = {"position": 0, "next_offset": 100, "base_offset": 100, "index": b"", "epochs": None}
    return lambda data, **changes: loops.verify(data, **{**defaults, **changes})


def test_crc32c_check_value(loops):
    assert loops.crc32c(b"123456789") == loops.crc32c(b"6789", loops.crc32c(b"12345")) == 0xE3069283


@pytest.mark.parametrize("tail", [0, 5, 12, 61, SIZE - 1])
def test_a_partial_batch_is_no_fault(verify, tail):
    assert verify(pair(100) + pair(102)[:tail]) == (SIZE, 102, None)


@pytest.mark.parametrize(
    ("second", "fault"),
    [
        (bytes(12), "length under the minimum"),
        (altered(pair(102), magic=1), "wrong magic byte"),
        (flipped(pair(102), -2), "checksum mismatch"),
        (altered(pair(102), last_offset_delta=-1), "negative offset delta or record count"),
        (pair(101), "wrong base offset"),
        (pair(103), "wrong base offset"),
        (altered(pair(102), last_offset_delta=2**31 - 1), "wrong base offset"),
        (pair(102, epoch=1), "wrong leader epoch"),
    ],
)
def test_verification_stops_at_a_fault(verify, second, fault):
    assert verify(pair(100) + second, epochs=array("q", [0, 0]).tobytes()) == (SIZE, 102, fault)


def test_every_flipped_bit_is_noticed(verify):
    data, epochs = pair(100) + pair(110), array("q", [0, 0]).tobytes()
    assert verify(data, index=index_of((11, SIZE)), epochs=epochs) == (2 * SIZE, 112, None)
    for bit in range(len(data) * 8):
        found = verify(flipped(data, bit // 8, 1 << bit % 8), index=index_of((11, SIZE)), epochs=epochs)
        assert found.size == bit // 8 // SIZE * SIZE


def test_the_index_is_consulted_at_the_files_position(verify):
    index = index_of((3, 10), (11, 500), (21, 500 + SIZE), (90, 9000))
    assert verify(pair(110) + pair(120) + pair(122), position=500, index=index) == (3 * SIZE, 124, None)


def test_without_an_index_offsets_only_have_to_rise(verify):
    assert verify(pair(105) + pair(110) + pair(111), index=None) == (2 * SIZE, 112, "wrong base offset")
    assert verify(pair(98 + 2**31), index=None).fault is None
    assert verify(pair(99 + 2**31), index=None).fault == "wrong base offset"


def test_an_inexact_start_excuses_only_the_first_batch(verify):
    assert verify(pair(105) + pair(110), exact=False) == (SIZE, 107, "wrong base offset")


def test_epochs_change_at_their_start_offset(verify):
    data = pair(100, epoch=2) + pair(102, epoch=5)
    assert verify(data, epochs=array("q", [0, 1, 100, 2, 102, 5, 104, 6]).tobytes()).fault is None
    assert verify(data, epochs=array("q", [101, 2]).tobytes()) == (0, 100, "wrong leader epoch")


def test_seek(loops):
    data = pair(0, 50) + altered(marker(2), max_timestamp=1) + pair(7, 70)
    third = len(data) - SIZE
    assert loops.seek(data, offset=1) == loops.seek(data, timestamp=50) == (0, 0)
    assert loops.seek(data, offset=3) == loops.seek(data, timestamp=51) == (third, 2)
    assert loops.seek(data, position=1) == loops.seek(data, position=SIZE) == (SIZE, 2)
    assert loops.seek(data, SIZE, offset=8) == (third, 0)
    assert loops.seek(data + data[:70], offset=9) == (len(data), 4)


def test_entries_are_sparse_and_times_only_rise(loops):
    data = b"".join(pair(100 + 2 * n, ms) for n, ms in enumerate([5, 9, 9, 3, 4, 6, 20]))
    summary, offsets, times = loops.index_batches(data, 100, SIZE, SegmentSummary.empty(100))
    assert offsets == index_of((5, 2 * SIZE), (9, 4 * SIZE), (13, 6 * SIZE))
    assert times == struct.pack(">qiqi", 9, 3, 20, 13)
    assert summary == SegmentSummary(7 * SIZE, 114, 14, 5, 20, 113, -1, SIZE, 3, 20, 0, 0)


def test_each_gap_has_one_entry(loops):
    data = pair(103) + pair(110) + pair(120)
    summary, offsets, _ = loops.index_batches(data, 100, SIZE, SegmentSummary.empty(100))
    assert offsets == index_of((4, 0), (11, SIZE), (21, 2 * SIZE))
    assert (summary.gaps, summary.sparse_entries) == (3, 1)


def test_the_summary_notes_horizons_markers_and_missing_times(loops):
    summary = SegmentSummary.empty(0)
    horizons = [altered(pair(n), attributes=0x40, base_timestamp=ms) for n, ms in [(3, 8), (5, 6), (7, 9)]]
    for appended in [pair(0, -1), marker(2), *horizons]:
        summary, _, _ = loops.index_batches(appended, 0, 4096, summary)
    assert (summary.earliest_horizon, summary.records) == (6, 8)
    assert (summary.untimed, summary.first_timestamp) == (1, -1)


def test_an_offset_beyond_the_index_is_refused(loops):
    with pytest.raises(ValueError, match="31 bits"):
        loops.index_batches(pair(2**31 - 1), 0, 4096, SegmentSummary.empty(0))
