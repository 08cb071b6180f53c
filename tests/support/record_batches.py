"""Builders and hypothesis strategies for record batches."""

from hypothesis import strategies as st

from cordwood.records import Codec, CompactionRules, encode_batch, encode_marker, read_header, stamp
from cordwood.records.header import DELETE_HORIZON, LOG_APPEND_TIME, write_header

NOW = 1_000_000


def batch(offset, *records, epoch=0, **options):
    """A stored batch of records given as (key, value[, timestamp[, headers]])."""
    encoded = encode_batch([(*record, None, None)[:4] for record in records], now_ms=NOW, **options)
    stamp(encoded, offset, epoch)
    return encoded


def marker(offset, *, commit=True):
    encoded = encode_marker(7, 1, commit=commit, coordinator_epoch=3, now_ms=NOW)
    stamp(encoded, offset, 0)
    return encoded


def altered(encoded, **fields):
    """A copy with other header fields, and a valid checksum."""
    return write_header(bytearray(encoded), read_header(encoded)._replace(**fields))


def flipped(encoded, position, bits=1):
    damaged = bytearray(encoded)
    damaged[position] ^= bits
    return damaged


def compaction_rules(**changes):
    defaults = {"end_offset": 2**40, "now_ms": NOW, "horizon_ms": NOW + 500, "removable_below": 2**40}
    return CompactionRules(**{**defaults, "drop_keyless": True, "keep_headers": frozenset(), **changes})


timestamps = st.integers(NOW - 200, NOW + 200) | st.sampled_from([None, -1, 0, 2**63 - 1])
fields = st.none() | st.binary(max_size=6) | st.text(max_size=4) | st.sampled_from([b"x" * 55, b"y" * 200])
keys = st.sampled_from([None, b"", b"a", b"b", b"eight-b.", b"longer than sixteen bytes"])
headers = st.none() | st.lists(st.tuples(st.text(max_size=3), fields), max_size=2)
records = st.lists(st.tuples(keys, fields, timestamps, headers), min_size=1, max_size=6)


@st.composite
def logs(draw, codecs=(Codec.NONE, Codec.NONE, Codec.LZ4, Codec.SNAPPY)):
    """Lists of stored batches of every kind, with gaps between some."""
    batches, offset = [], 0
    for _ in range(draw(st.integers(1, 6))):
        offset += draw(st.sampled_from([0, 0, 0, 1, 70]))
        if draw(st.integers(0, 7)) == 7:
            encoded = marker(offset)
        else:
            codec, transactional = draw(st.sampled_from(codecs)), draw(st.integers(0, 3)) == 3
            encoded = batch(offset, *draw(records), codec=codec, transactional=transactional)
        flags = draw(st.sampled_from([0, 0, DELETE_HORIZON, LOG_APPEND_TIME]))
        batches.append(altered(encoded, attributes=read_header(encoded).attributes | flags))
        offset = read_header(encoded).next_offset
    return batches


@st.composite
def damaged(draw, encoded, *, start=0):
    """The bytes with a few overwritten from `start` on, and perhaps cut short."""
    result = bytearray(encoded)
    values = st.sampled_from([0, 1, 2, 0x7F, 0x80, 0xFF]) | st.integers(0, 255)
    for _ in range(draw(st.integers(0, 3))):
        at = draw(st.integers(start, len(result) - 1))
        run = min(draw(st.sampled_from([1, 1, 1, 5, 10])), len(result) - at)
        result[at : at + run] = bytes([draw(values)]) * run
    return result[: draw(st.integers(0, len(result)))] if draw(st.integers(0, 4)) == 4 else result
