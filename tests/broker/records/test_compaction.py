import random

import pytest
from aiokafka.record.default_records import DefaultRecordBatch

from cordwood.records import (
    HEADER_SIZE,
    BatchDecision,
    Codec,
    KeyMap,
    Marker,
    compact_batches,
    decode_batches,
    iter_headers,
    read_header,
    read_marker,
    verify,
)
from support.record_batches import NOW, altered, batch, compaction_rules, marker

pytestmark = pytest.mark.usefixtures("loops")

HORIZON = NOW + 500
any_codec = pytest.mark.parametrize("codec", [Codec.NONE, Codec.LZ4])


def compacted(data, *, first_offset=0, judge=None, **rules):
    key_map = KeyMap(first_offset, 100)
    assert key_map.add(data)
    result = compact_batches(data, key_map, compaction_rules(**rules), judge)
    checked = verify(result.data, position=0, next_offset=0, base_offset=0, index=None, epochs=None)
    assert (checked.size, checked.fault) == (len(result.data), None)
    return result


def rows(data):
    return decode_batches(data)[0]


def offsets(data):
    return [row[0] for row in rows(data)]


@pytest.mark.parametrize("codec", Codec)
def test_a_rebuilt_batch_keeps_its_identity(codec):
    producer = {"producer_id": 4, "producer_epoch": 2, "base_sequence": 10, "epoch": 3}
    first = batch(
        5, (b"a", b"1", 1), (b"b", b"2", 2, [("h", b"x")]), (b"a", b"3", 9), codec=codec, **producer
    )
    second = batch(8, (b"a", b"4"), codec=codec)
    result = compacted(first + second)
    assert rows(result.data)[0] == (6, 2, b"b", b"2", (("h", b"x"),), 0, 3)
    assert result.data.endswith(second) and result[1:] == (2, 0)
    header = read_header(result.data)
    assert header == read_header(first)._replace(
        length=header.length, crc=header.crc, record_count=1, max_timestamp=2
    )
    assert [r.offset for r in DefaultRecordBatch(result.data[: header.size])] == [6]


def test_log_append_time_survives_a_rebuild():
    data = altered(batch(0, (b"a", b"1", 1), (b"a", None, 2)), attributes=8, max_timestamp=77)
    assert rows(compacted(data).data) == [(1, 77, b"a", None, (), 1, 0)]


@any_codec
def test_a_tombstone_gets_a_horizon_and_goes_once_it_has_passed(codec):
    data = batch(0, (b"a", b"1", 1), (b"a", None, 2), (b"b", b"", 3), codec=codec)
    marked = compacted(data, now_ms=2**60).data
    assert read_header(marked).delete_horizon == HORIZON
    assert [row[:4] for row in rows(marked)] == [(1, 2, b"a", None), (2, 3, b"b", b"")]
    assert compacted(marked, now_ms=HORIZON - 1, horizon_ms=2**50).data == marked
    assert compacted(marked, now_ms=HORIZON, removable_below=2).data == marked

    swept = compact_batches(marked, None, compaction_rules(now_ms=HORIZON, removable_below=3))
    assert [row[:2] for row in rows(swept.data)] == [(2, 3)] and swept[1:] == (1, 1)
    assert read_header(swept.data).delete_horizon is None


@any_codec
def test_a_newer_value_removes_a_tombstone_and_its_horizon(codec):
    marked = compacted(batch(0, (b"a", None), (b"b", b"1"), codec=codec)).data
    result = compacted(marked + batch(2, (b"a", b"2")))
    assert (offsets(result.data), result[1:]) == ([1, 2], (1, 1))
    assert read_header(result.data).delete_horizon is None


def test_an_endless_horizon_keeps_timestamps():
    data = batch(0, *[(bytes([n]), None, n - 1) for n in range(50)])
    marked = compacted(data, horizon_ms=NOW + 2**63 - 1).data
    assert (read_header(marked).delete_horizon, rows(marked)) == (2**63 - 1, rows(data))


@any_codec
def test_records_past_the_rounds_end_are_untouched(codec):
    data = batch(0, (b"a", b"1"), (b"a", None), (b"b", b"1"), (None, b""), (b"a", b"2"), codec=codec)
    key_map = KeyMap(0, 2)
    assert not key_map.add(data)
    assert (key_map.end_offset, key_map.keys) == (4, 2)
    result = compact_batches(data, key_map, compaction_rules(end_offset=3))
    assert (offsets(result.data), read_header(result.data).delete_horizon) == ([1, 2, 3, 4], None)


@any_codec
def test_records_without_a_key(codec):
    data = batch(0, (b"a", b"1"), (None, b"2"), (None, None), codec=codec)
    assert compacted(data, drop_keyless=False).data == data
    assert compacted(data)[1:] == (2, 0)


@any_codec
def test_an_emptied_batch_leaves_its_header_only_on_request(codec):
    first, second = batch(0, (b"a", b"1", 8), codec=codec, producer_id=4), batch(1, (b"a", b"2"))
    assert compacted(first + second).data == second
    kept = compacted(first + second, keep_headers=frozenset({0, 9})).data
    assert kept[HEADER_SIZE:] == second
    assert read_header(kept)[5:] == (0, 0, -1, 8, 4, -1, -1, 0)
    assert compacted(kept, keep_headers=frozenset({0})).data == kept
    assert compacted(kept).data == second


def test_aborted_records_go_and_supersede_nothing():
    committed = batch(0, (b"a", b"1"))
    data = committed + batch(1, (b"a", b"2"), transactional=True) + marker(2, commit=False)
    key_map = KeyMap(0, 10)
    assert key_map.add(data, skip=lambda *_: True) and key_map.end_offset == 3
    fates = iter([BatchDecision.ABORTED, BatchDecision.ORDINARY])
    result = compact_batches(data, key_map, compaction_rules(), lambda *_: next(fates))
    assert result == (committed + marker(2, commit=False), 1, 0)


def test_a_spent_marker_waits_for_its_horizon():
    def spent(data, **rules):
        return compacted(data, judge=lambda *_: BatchDecision.SPENT, **rules).data

    assert spent(marker(4), end_offset=4) == marker(4)
    marked = spent(marker(4))
    assert (read_header(marked).delete_horizon, read_marker(marked)) == (HORIZON, Marker(True, 3))
    assert spent(marked, now_ms=HORIZON - 1) == spent(marked, now_ms=HORIZON, removable_below=4) == marked
    assert spent(marked, now_ms=HORIZON) == b""
    header = read_header(spent(marked, now_ms=HORIZON, keep_headers=frozenset({4})))
    assert (header.size, header.attributes, header.producer_id) == (HEADER_SIZE, 0x30, 7)


def test_the_clean_part_is_superseded_but_not_mapped():
    data = batch(0, (b"a", b"1"), (b"b", b"1"), (b"b", b"2"), (b"a", b"2"))
    assert offsets(compacted(data, first_offset=3).data) == [1, 2, 3]


def test_a_full_map_stops_even_at_a_known_key_and_stays_full():
    key_map = KeyMap(0, 1)
    assert key_map.add(batch(0, (b"a", b"1")))
    assert not key_map.add(batch(1, (b"a", b"2")))
    assert not key_map.add(marker(2))
    assert key_map.end_offset == 1


def test_a_map_spans_32_bits_of_offsets_from_its_first_key():
    key_map, first = KeyMap(0, 10), 2**35
    data = batch(first, (b"a", b"1")) + batch(first + 2**32 - 1, (b"a", b"2"), (b"a", b"3"))
    assert not key_map.add(data)
    assert key_map.end_offset == first + 2**32
    result = compact_batches(data, key_map, compaction_rules(end_offset=key_map.end_offset))
    assert [row[3] for row in rows(result.data)] == [b"2", b"3"]


@any_codec
@pytest.mark.parametrize(("keys", "max_keys"), [(6000, 10**6), (6000, 2500), (300, 301)])
def test_rounds_leave_the_latest_record_of_each_key(codec, keys, max_keys):
    chosen = [b"key-%d" % key for key in random.Random(1).choices(range(keys), k=12_000)]
    data = b"".join(
        batch(n, *[(key, b"v") for key in chosen[n : n + 150]], codec=codec) for n in range(0, 12_000, 150)
    )
    clean_below = 0
    while clean_below < len(chosen):
        key_map = KeyMap(clean_below, max_keys)
        key_map.add(data)
        assert key_map.end_offset > clean_below
        clean_below = key_map.end_offset
        data = compact_batches(data, key_map, compaction_rules(end_offset=clean_below)).data
    assert offsets(data) == sorted({key: offset for offset, key in enumerate(chosen)}.values())
    assert all(header.codec is codec for _, header in iter_headers(data))
