import random

import cramjam
import pytest
from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

from cordwood.records import (
    HEADER_SIZE,
    Codec,
    Marker,
    decode_batches,
    encode_batch,
    iter_headers,
    iter_records,
    read_header,
    read_marker,
)
from cordwood.records.header import emptied
from cordwood_client.errors import CorruptMessage, InvalidRecord, UnsupportedCompressionType
from support.record_batches import NOW, altered, batch, flipped, marker

pytestmark = pytest.mark.usefixtures("loops")

# The last value spans several snappy and lz4 blocks.
RECORDS = [
    (b"k", b"v", 5_000, [("trace", b"1"), ("né", None)]),
    (None, b"", 4_000, []),
    (b"", None, 2**50, []),
    (b"big", random.Random(0).randbytes(1000) * 200, 5_001, []),
]


def test_a_batch_has_kafkas_layout():
    encoded = encode_batch([["k", b"v", None, [["h", None]]]], now_ms=5)
    assert encoded[:17].hex(" ") == "00 00 00 00 00 00 00 00 00 00 00 3d ff ff ff ff 02"
    assert encoded[HEADER_SIZE:] == b"\x16\x00\x00\x00\x02k\x02v\x02\x02h\x01"
    assert read_header(encoded)[5:] == (0, 0, 5, 5, -1, -1, -1, 1)


@pytest.mark.parametrize("codec", Codec)
def test_aiokafka_reads_our_batches(codec):
    theirs = DefaultRecordBatch(bytes(batch(40, *RECORDS, codec=codec, producer_id=9, base_sequence=0)))
    assert theirs.validate_crc()
    assert (theirs.compression_type, theirs.producer_id, theirs.max_timestamp) == (codec, 9, 2**50)
    assert [(r.offset, r.key, r.value, r.timestamp, list(r.headers)) for r in theirs] == [
        (offset, *record) for offset, record in enumerate(RECORDS, 40)
    ]


@pytest.mark.parametrize("codec", Codec)
@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_we_read_aiokafkas_batches(codec, kind):
    builder = DefaultRecordBatchBuilder(2, int(codec), False, -1, -1, -1, 1 << 20)
    for offset, (key, value, timestamp, headers) in enumerate(RECORDS):
        builder.append(offset, timestamp, key, value, headers)
    encoded = kind(bytes(builder.build()))
    rows, next_offset = decode_batches(encoded)
    assert (read_header(encoded).codec, next_offset) == (codec, 4)
    assert [(key, value, ms, list(headers)) for _, ms, key, value, headers, *_ in rows] == RECORDS


def test_snappy_is_read_without_framing_too():
    plain = batch(0, *RECORDS)
    raw = altered(plain[:HEADER_SIZE] + cramjam.snappy.compress_raw(plain[HEADER_SIZE:]), attributes=2)
    assert decode_batches(raw) == decode_batches(plain)


def test_lz4_blocks_are_independent():
    frame_flags = batch(0, *RECORDS, codec=Codec.LZ4)[HEADER_SIZE + 4]
    assert frame_flags & 0x20


def test_codecs_have_kafkas_names():
    assert [Codec.named(name) for name in ("none", "uncompressed", "gzip", "zstd")] == [0, 0, 1, 4]
    with pytest.raises(UnsupportedCompressionType, match="'brotli'"):
        Codec.named("brotli")


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ("kvth", "must be a list"),
        ([b"k", b"v"], "must be a list"),
        ([1, b"v", None, None], "key of type int"),
        ([b"k", {}, None, None], "value of type dict"),
        ([b"k", "\ud800", None, None], "not valid Unicode"),
        *[([b"k", b"v", ms, None], "timestamp") for ms in (1.5, True, "1", -2, 2**63)],
        *[([b"k", b"v", 1, bad], "pairs") for bad in ({"a": "b"}, ["ab"], [[None, b""]], [["a"]])],
        ([b"k", b"v", 1, [["a", 1]]], "header value of type int"),
    ],
)
def test_a_bad_record_is_named_with_its_cause(record, cause):
    with pytest.raises(InvalidRecord, match=f"Record 1 .*{cause}"):
        encode_batch([[b"k", b"v", None, None], record], now_ms=NOW)


@pytest.mark.parametrize("records", [[], None, {"a": 1}])
def test_a_batch_needs_records(records):
    with pytest.raises(InvalidRecord, match="at least one record"):
        encode_batch(records, now_ms=NOW)


def test_a_producer_epoch_must_fit():
    with pytest.raises(InvalidRecord, match="16"):
        batch(0, (b"k", b"v"), producer_epoch=2**15)


def test_decoding_starts_mid_batch_and_passes_markers_and_a_torn_tail():
    data = batch(3, (b"a", b"1"), (b"b", b"2", 7), epoch=4) + marker(5) + batch(6, (b"c", b"3"))[:-1]
    assert decode_batches(data, 4) == ([(4, 7, b"b", b"2", (), 0, 4)], 6)
    assert [position for position, _ in iter_headers(data)] == [0, read_header(data).size]
    assert decode_batches(b"", 9) == ([], 9)


def test_log_append_time_applies_to_every_record():
    rows, _ = decode_batches(altered(batch(0, (b"a", b"1", 5)), attributes=8, max_timestamp=77))
    assert rows == [(0, 77, b"a", b"1", (), 1, 0)]


def test_skip_sees_only_transactional_and_control_batches():
    aborted, seen = batch(1, (b"b", b"2"), transactional=True), []
    data = batch(0, (b"a", b"1"), codec=Codec.GZIP) + aborted + marker(2)
    rows, next_offset = decode_batches(data, skip=lambda _, whole: seen.append(bytes(whole)) or True)
    assert ([row[0] for row in rows], next_offset, seen) == ([0], 3, [aborted, marker(2)])


def test_decoding_stops_once_enough_is_inflated():
    data = b"".join(batch(offset, (None, bytes(9 << 20)), codec=Codec.ZSTD) for offset in range(3))
    rows, next_offset = decode_batches(data)
    assert (len(rows), next_offset) == (2, 2)


def test_malformed_records_are_corruption():
    with pytest.raises(CorruptMessage, match="offset 8"):
        decode_batches(flipped(batch(8, (b"a", b"1")), HEADER_SIZE, 0x10))


def test_markers():
    assert read_marker(marker(0)) == Marker(commit=True, coordinator_epoch=3)
    assert read_marker(marker(0, commit=False)) == Marker(commit=False, coordinator_epoch=3)
    assert [row[2:4] for row in iter_records(marker(0))] == [(b"\0\0\0\1", b"\0\0\0\0\0\3")]
    assert read_marker(emptied(read_header(marker(0)))) is None
    assert read_marker(altered(batch(0, (b"\0\0\0\2", bytes(6))), attributes=0x20)) is None
    assert read_marker(batch(0, (b"\0\0\0\1", bytes(6)))) is None


def test_sequences_wrap():
    assert read_header(batch(0, *[(b"", b"")] * 3, base_sequence=2**31 - 1)).last_sequence == 1
    assert read_header(batch(0, *[(b"", b"")] * 3)).last_sequence == -1
