from hypothesis import given
from hypothesis import strategies as st

from cordwood.records import Matches, decode_batches, engine, find_key, twin
from support.record_batches import keys, logs


@given(logs(), keys, st.integers(0, 8), st.integers(0, 90))
def test_it_finds_what_decoding_finds(batches, key, start, end):
    data = b"".join(batches)
    offsets = [row[0] for row in decode_batches(data, start)[0] if row[2] == key and row[0] < end]
    expected = Matches(len(offsets), offsets[0], offsets[-1]) if offsets else Matches()
    assert find_key(data, key, start, end) == expected
    for header, piece in engine.pieces(data):
        if header is None:
            assert engine.loops.match_key(piece, key, start, end) == twin.match_key(piece, key, start, end)
