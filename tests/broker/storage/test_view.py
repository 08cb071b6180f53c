"""Each question that a view answers from its indexes, against the answer from reading everything."""

import random

import pytest

from cordwood.records import Codec, decode_batches, iter_headers
from cordwood.storage import StaleView
from support.clock import START_MS
from support.faults import ROUNDS
from support.logs import commit, compact, new_log, recover, segment_files


def random_log(seed):
    chance = random.Random(seed)
    settings = {"segment.bytes": 700, "index.interval.bytes": chance.choice([0, 150, 4096])}
    log = new_log(settings)
    for number in range(40):
        untimed = chance.random() < 0.1
        records = [
            (
                b"%d" % chance.randrange(30),
                bytes(chance.randrange(40)),
                -1 if untimed else 10 * number + chance.randrange(90),
            )
            for _ in range(chance.randint(1, 3))
        ]
        commit(log, *records, codec=chance.choice([Codec.NONE, Codec.NONE, Codec.GZIP]))
        if number == 25 and seed % 2:
            compact(log)
    log = recover(log.directory.fs.after_power_cut(seed), settings).log if seed % 3 else log
    log.advance_start(chance.randrange(12))
    return log


@pytest.fixture(params=range(6 * ROUNDS))
def log(request):
    return random_log(request.param)


def everything(log):
    """Each batch's position in the whole log and its header; then the readable records."""
    data = b"".join(segment_files(log.directory.fs).values())
    return list(iter_headers(data)), decode_batches(data, log.start_offset)[0]


def test_places_by_offset_and_by_size(log):
    view, (batches, _) = log.view(), everything(log)
    places = [(each.base_offset, each.next_offset, position) for position, each in batches]
    end = view.end_offset, view.end_offset, view.size
    for offset in range(view.end_offset + 1):
        assert view.place_of(offset)[:3] == next((each for each in places if each[1] > offset), end)
    for count in (*range(0, view.size + 20, 13), *(each[2] for each in places)):
        assert view.place_after_bytes(count)[:3] == next((each for each in places if each[2] >= count), end)


def test_a_read_gives_whole_batches_that_fit_and_at_least_one(log):
    view, (batches, _) = log.view(), everything(log)
    for offset in range(view.end_offset):
        wanted = [header for _, header in batches if header.last_offset >= offset]
        for max_bytes in (0, 250):
            chunk = view.read(offset, view.end_offset, max_bytes)
            found = [header for _, header in iter_headers(chunk.data)]
            assert found == wanted[: max(1, len(found))]
            assert len(chunk.data) == sum(each.size for each in found) <= max(max_bytes, found[0].size)
        assert view.read(offset, wanted[0].last_offset, 1000) is None


def test_lookups_by_time(log):
    view, (batches, records) = log.view(), everything(log)
    for time in (*range(0, 500, 7), START_MS, START_MS + 1):
        for end in (view.end_offset // 2, view.end_offset):
            first = next((row[:2] for row in records if row[1] >= time and row[0] < end), None)
            found = view.record_at_time(time, end)
            assert (found and found[:2]) == first
        dates = ((each, START_MS if each.max_timestamp < 0 else each.max_timestamp) for _, each in batches)
        new = (
            each.base_offset for each, date in dates if date >= time and each.last_offset >= view.start_offset
        )
        assert view.first_as_new_as(time, view.start_offset).offset == next(new, view.end_offset)


def test_the_newest_record(log):
    for start in range(log.start_offset, log.end_offset):
        log.advance_start(start)
        timed = [row[:2] for row in everything(log)[1] if row[1] >= 0]
        found = log.view().newest_record(log.end_offset)
        assert (found and found[:2]) == max(timed, key=lambda row: row[1], default=None)


def test_counts_of_records(log):
    view, (_, records) = log.view(), everything(log)
    for start in range(view.start_offset, view.end_offset, 3):
        for end in range(start, view.end_offset + 1, 4):
            assert view.count_records(start, end) == sum(start <= row[0] < end for row in records)


def test_a_view_does_not_change_and_says_when_it_is_stale():
    log = new_log()
    commit(log, (b"k", b"old"))
    view = log.view()
    commit(log, (b"k", b"new"))
    assert (view.end_offset, view.read(0, 2, 1000).next_offset) == (1, 1)
    compact(log)
    with pytest.raises(StaleView):
        view.read(0, 1, 1000)
