"""Seeded records, encoded once and sent to every contender."""

import functools
import random
import time
from typing import NamedTuple

from cordwood.records import Codec, encode_batch, read_header
from cordwood.records.header import write_header

NOW_MS = time.time_ns() // 1_000_000
SMALL_BATCH, LARGE_BATCH = 16_000, 1_000_000
_RECORD_OVERHEAD = 22  # A ten-byte key, and the record's own fields.
_DISTINCT_VALUES = 4093


@functools.cache
def values(size):
    """Half noise and half repetition, so that lz4 about halves them."""
    chance = random.Random(size)
    return [chance.randbytes(size // 2).ljust(size, b".") for _ in range(_DISTINCT_VALUES)]


def key_of(number):
    return b"%010d" % number


def value_at(offset, size):
    return values(size)[offset % _DISTINCT_VALUES]


def encode(key_numbers, value_size, batch_bytes, codec=Codec.NONE):
    count, pool = batch_bytes // (value_size + _RECORD_OVERHEAD), values(value_size)
    batches = []
    for first in range(0, len(key_numbers), count):
        numbered = enumerate(key_numbers[first : first + count], first)
        rows = [(key_of(key), pool[offset % _DISTINCT_VALUES], None, None) for offset, key in numbered]
        batches.append(bytes(encode_batch(rows, now_ms=NOW_MS, codec=codec)))
    return batches


@functools.cache
def stream(total_bytes, value_size, batch_bytes):
    """About `total_bytes` of full batches, of which a few megabytes are distinct."""
    records = batch_bytes // (value_size + _RECORD_OVERHEAD) * (4_000_000 // batch_bytes)
    distinct = encode(range(records), value_size, batch_bytes)
    return [distinct[number % len(distinct)] for number in range(max(total_bytes // batch_bytes, 1))]


@functools.cache
def idempotent(total_bytes, value_size, batch_bytes):
    """Such a stream from one producer, numbered in turn. A broker takes an id that it has not given out."""
    batches, sequence = [], 0
    for batch in stream(total_bytes, value_size, batch_bytes):
        header = read_header(batch)._replace(producer_id=10**12, producer_epoch=0, base_sequence=sequence)
        batches.append(bytes(write_header(bytearray(batch), header)))
        sequence += header.record_count
    return batches


class Updates(NamedTuple):
    batches: list[bytes]
    records: int
    value_size: int
    last_offsets: dict[int, int]
    """Of each key."""


@functools.cache
def updates(records, value_size, codec=Codec.NONE):
    """Five writes of each key in random order, so that compaction has to rebuild nearly every batch."""
    order = list(range(records // 5)) * 5
    random.Random(records).shuffle(order)
    last_offsets = {key: offset for offset, key in enumerate(order)}
    return Updates(encode(order, value_size, SMALL_BATCH, codec), records, value_size, last_offsets)
