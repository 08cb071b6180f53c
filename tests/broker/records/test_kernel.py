"""The compiled kernel must do what its twin does, whatever the input."""

import os
import random
import struct
import subprocess
import sys
from array import array
from dataclasses import replace
from unittest.mock import patch

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cordwood.records import (
    HEADER_SIZE,
    AdmissionRules,
    BatchDecision,
    Codec,
    KeyMap,
    RankedKeyMap,
    Ranking,
    SegmentSummary,
    admit,
    compact_batches,
    decode_batches,
    encode_batch,
    engine,
    iter_headers,
    pack_batches,
    stamp,
    twin,
)
from cordwood_client.errors import CordwoodError
from support.record_batches import NOW, altered, batch, compaction_rules, damaged, flipped, logs, records

thorough = settings(max_examples=250)
sound_logs = logs().map(b"".join)
any_logs = sound_logs.flatmap(damaged)
offsets = st.integers(0, 12) | st.integers(0, 250)


def assert_agree(kernel, action):
    outcomes = []
    for loops in (kernel, twin):
        with patch.object(engine, "loops", loops):
            try:
                outcomes.append(action(loops))
            except (CordwoodError, ValueError) as error:
                outcomes.append((type(error), str(error)))
    assert outcomes[0] == outcomes[1]


def test_checksums_at_every_length_and_alignment(kernel):
    data = memoryview(random.Random(0).randbytes(5000))
    for size in range(4900):
        part = data[size % 9 : size % 9 + size]
        assert kernel.crc32c(part, size) == kernel.crc32c_portable(part, size) == twin.crc32c(part, size)


@thorough
@given(records)
def test_encoding(kernel, given_records):
    assert_agree(kernel, lambda _: encode_batch(given_records, now_ms=NOW))


junk = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=2) | st.binary(max_size=2),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=5,
)


@thorough
@given(records, st.integers(0, 3), junk)
def test_encoding_junk(kernel, given_records, field, value):
    last = list(given_records[-1])
    last[field] = value
    assert_agree(kernel, lambda _: encode_batch([*given_records, last], now_ms=NOW))


@thorough
@given(any_logs, offsets)
def test_decoding(kernel, data, from_offset):
    assert_agree(kernel, lambda _: decode_batches(data, from_offset))
    assert_agree(kernel, lambda _: pack_batches(data, from_offset))


@pytest.mark.parametrize("size", [0, 15, 16, 31, 32, 255, 256, 65_535, 65_536])
def test_packing_at_each_width_of_a_length(kernel, size):
    rows = [(None, bytes(size), 1, [("n" * size, bytes(size))]), (b"", None, 1, [("é", None)] * size)]
    data = encode_batch(rows, now_ms=NOW).replace("é".encode(), b"\xff\xff")
    assert_agree(kernel, lambda _: pack_batches(data))
    assert msgpack.unpackb(pack_batches(data)[0], use_list=False) == tuple(decode_batches(data)[0])


def test_packing_at_each_width_of_an_integer(kernel):
    data = encode_batch([(b"k", b"v", 0, None)], now_ms=NOW)
    for number in (sign * 2**bits + step for sign in (1, -1) for bits in range(63) for step in (-1, 0)):
        changed = altered(data, base_timestamp=number)
        assert_agree(kernel, lambda _, changed=changed: pack_batches(changed))


@thorough
@given(st.data(), records, st.sampled_from(Codec), st.booleans(), st.sampled_from([100, 2**63 - 1]))
def test_admission(kernel, choices, given_records, codec, require_keys, bound):
    data = choices.draw(damaged(batch(0, *given_records, codec=codec), start=21))
    data = bytes(altered(data) if len(data) >= HEADER_SIZE else data)
    rules = AdmissionRules("t-0", 1000, require_keys, False, bound, bound)
    assert_agree(kernel, lambda _: admit(data, rules, NOW))
    assert_agree(kernel, lambda _: admit(bytearray(data), rules, NOW))


HEADER_FLAWS = [
    {},
    *({"attributes": 1 << bit} for bit in range(15)),
    *({"producer_id": 7, "base_sequence": number, "attributes": 16} for number in (-1, 0)),
    *({field: 1} for field in ("base_offset", "magic", "max_timestamp")),
    *({field: 0} for field in ("last_offset_delta", "record_count")),
]


@pytest.mark.parametrize("flaw", HEADER_FLAWS, ids=str)
def test_each_rule_of_admission_at_its_edge(kernel, flaw):
    sound = altered(batch(0, (b"a", b"1", NOW - 5), (None, b"2", NOW + 5)), **flaw)
    plain = AdmissionRules("t-0", len(sound), False, False, 5, 5)
    changes = [{}, {"max_message_bytes": len(sound) - 1}, {"require_keys": True}, {"log_append_time": True}]
    changes += [{"before_max_ms": 4}, {"after_max_ms": 4}, {"after_max_ms": 2**63 - 1}]
    changes += [{"codec": codec} for codec in Codec]
    assert {name for each in changes for name in each} == {*plain.__slots__} - {"partition", "level"}
    for data in (sound, sound[:-1], sound + sound, flipped(sound, 17), altered(flipped(sound, HEADER_SIZE))):
        for rules in (replace(plain, **each) for each in changes):
            assert_agree(kernel, lambda _, data=data, rules=rules: admit(bytearray(data), rules, NOW))
            assert kernel.check_batch(bytearray(data), rules, NOW) == twin.check_batch(
                bytearray(data), rules, NOW
            )
    # The bits from 7 up mean nothing, and are stored as they come.
    is_sound = flaw.get("base_sequence") == 0 or flaw.get("attributes", 0) >= 1 << 7 or not flaw
    assert (kernel.check_batch(bytearray(sound), plain, NOW) is None) == is_sound


@thorough
@given(st.data(), sound_logs, st.booleans(), st.none() | st.lists(st.tuples(offsets, st.integers(0, 1))))
def test_verification(kernel, choices, sound, exact, epochs):
    _, index, _ = twin.index_batches(sound, 0, 100, SegmentSummary.empty(0))
    position, header = choices.draw(st.sampled_from(list(iter_headers(sound))))
    data = choices.draw(damaged(sound[position:]))
    options = {
        "position": position,
        "base_offset": 0,
        "next_offset": choices.draw(st.sampled_from([header.base_offset, 0])),
        "index": choices.draw(st.sampled_from([index, index[:-3], b"", None])),
        "epochs": None if epochs is None else array("q", sum(sorted(epochs), ())).tobytes(),
    }
    assert_agree(kernel, lambda loops: loops.verify(data, exact=exact, **options))


@thorough
@given(any_logs, st.none() | offsets, st.none() | st.integers(NOW - 9, NOW + 250), st.none() | offsets)
def test_seeking_and_indexing(kernel, data, offset, timestamp, position):
    assert_agree(
        kernel, lambda loops: loops.seek(data, offset=offset, timestamp=timestamp, position=position)
    )
    assert_agree(kernel, lambda loops: loops.index_batches(data, 0, offset or 0, SegmentSummary.empty(0)))


rounds = st.fixed_dictionaries(
    {
        "now_ms": st.sampled_from([0, NOW, 2**63 - 1]),
        "horizon_ms": st.sampled_from([NOW, 2**64]),
        "removable_below": offsets,
        "drop_keyless": st.booleans(),
        "keep_headers": st.frozensets(offsets),
    }
)


def compact_twice(data, first_offset, max_keys, rules):
    def fate(header, _):
        if header.base_offset % 2:
            return BatchDecision.ORDINARY
        return BatchDecision.SPENT if header.is_control else BatchDecision.ABORTED

    results = []
    for _ in range(2):
        key_map = KeyMap(first_offset, max_keys)
        has_room = key_map.add(data, lambda *seen: fate(*seen) is BatchDecision.ABORTED)
        first_offset = key_map.end_offset
        result = compact_batches(data, key_map, compaction_rules(end_offset=first_offset, **rules), fate)
        results.append((has_room, first_offset, key_map.keys, result))
        data = result.data
    return results


@thorough
@given(sound_logs, st.just(0) | offsets, st.sampled_from([1, 2, 3, 6, 100]), rounds)
def test_compaction(kernel, data, first_offset, max_keys, rules):
    assert_agree(kernel, lambda _: compact_twice(data, first_offset, max_keys, rules))


@thorough
@given(st.data(), records, rounds)
def test_compaction_of_a_damaged_batch(kernel, choices, given_records, rules):
    data = choices.draw(damaged(batch(3, *given_records)))
    assert_agree(kernel, lambda _: compact_twice(data, 0, 100, rules))


versions = st.sampled_from(
    [None, b"", b"7", b"007", b"12345678", b"9" * 18, b"9" * 19, b"-1", b"\xff" * 8, bytes(7) + b"\x09"]
)
versioned = st.tuples(
    st.sampled_from([None, b"a", b"b", b"c"]),
    st.sampled_from([None, b"v"]),
    st.integers(-1, 3),
    st.lists(st.tuples(st.sampled_from(["v", "vv", ""]), versions), max_size=2),
)


@thorough
@given(
    sound_logs | st.lists(versioned, min_size=1, max_size=12).map(lambda rows: bytes(batch(0, *rows))),
    st.sampled_from([None, b"v", b""]),
    offsets,
    offsets,
    st.sampled_from([1, 6, 100]),
)
def test_ranked_compaction(kernel, data, header, first_offset, spared, max_keys):
    def compact(_):
        key_map = RankedKeyMap(first_offset, max_keys, Ranking(header), spared)
        has_room = key_map.add(data)
        key_map.compare_with([data], 0)
        result = compact_batches(data, key_map, compaction_rules(end_offset=key_map.end_offset))
        return has_room, key_map.keys, key_map.table.spared_is_stale, result

    assert_agree(kernel, compact)


@pytest.mark.parametrize(
    "ascending", [(None, b"\xff" * 8), (b"9" * 19, b"0"), (b"9", b"10"), (b"8", bytes(7) + b"\x09")]
)
def test_versions_are_digits_or_a_long_and_all_else_is_lowest(ascending):
    data = batch(0, *((b"k", b"v", NOW, [("v", each)]) for each in reversed(ascending)))
    key_map = RankedKeyMap(0, 10, Ranking(b"v"), -1)
    key_map.add(data)
    assert [row[0] for row in decode_batches(compact_batches(data, key_map, compaction_rules()).data)[0]] == [
        0
    ]


def numbered_keys(first, count):
    return batch(first, *[(struct.pack(">I", key), b"") for key in range(first, first + count)])


def test_the_key_map_stays_within_its_memory(kernel):
    max_keys = 300_000
    table = kernel.KeyTable(0, max_keys)
    assert table.memory_bytes < 5000
    for first in range(0, max_keys, 5000):
        keys = numbered_keys(first, 5000)
        stamp(keys, first * 20, 0)  # Spread out, so that the bitmap reaches its full size too.
        assert table.add(keys)
        assert table.memory_bytes <= 40 * table.keys
    assert table.keys == max_keys
    assert table.memory_bytes <= max_keys * (128 << 20) / 5_033_164


def test_batches_that_survive_whole_or_not_at_all_are_not_inflated(kernel):
    first, second = (batch(offset, (b"a", b"1"), (b"b", b"2"), codec=Codec.LZ4) for offset in (0, 2))
    with patch.object(engine, "loops", kernel):
        key_map = KeyMap(0, 10)
        key_map.add(first + second)
        first[HEADER_SIZE] = second[HEADER_SIZE] = 0  # No longer lz4.
        assert compact_batches(first + second, key_map, compaction_rules()) == (second, 2, 0)


@pytest.mark.parametrize(("setting", "compiled"), [("", "True"), ("1", "False")])
@pytest.mark.usefixtures("kernel")
def test_the_environment_can_ask_for_the_twin(setting, compiled):
    command = [sys.executable, "-c", "import cordwood.records as r; print(r.COMPILED)"]
    printed = subprocess.check_output(command, env={**os.environ, "CORDWOOD_PURE_PYTHON": setting}, text=True)
    assert printed.strip() == compiled


@given(st.binary(max_size=80), st.booleans(), st.integers() | st.integers(-(2**31), 2**31))
def test_searching_an_index(kernel, index, by_position, at_least):
    assert_agree(kernel, lambda loops: loops.first_entry(index, by_position, at_least))
