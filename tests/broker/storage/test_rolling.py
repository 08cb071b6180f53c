from itertools import pairwise

import pytest

from cordwood.records import read_header, stamp
from cordwood.storage import Epochs
from cordwood.storage.rolling import segment_bytes_limit, segment_ms_limit
from cordwood_client.errors import RecordListTooLarge
from support.clock import START_MS, ManualClock
from support.logs import commit, encoded, new_log, recover, rows, topic_config

KAFKA = {"cordwood.mode": "kafka"}
SIZE = len(encoded((b"k", b"v")))


def bases(log):
    return [segment.base_offset for segment in log.view().segments]


def bases_after(settings, *ages):
    log = new_log({**KAFKA, **settings})
    for age in ages:
        commit(log, (b"k", b"v", START_MS + age))
    return bases(log)


def test_an_exact_fit_does_not_roll():
    assert bases_after({"internal.segment.bytes": 2 * SIZE}, *[0] * 5) == [0, 2, 4]
    assert bases_after({"internal.segment.bytes": 2 * SIZE - 1}, *[0] * 3) == [0, 1, 2]


def test_a_batch_is_never_split():
    with pytest.raises(RecordListTooLarge, match=r"raise segment\.bytes"):
        bases_after({"internal.segment.bytes": SIZE - 1}, 0)


def test_age_is_record_time_since_the_first_batch():
    assert bases_after({"segment.ms": 100}, 0, 100, -500, 101, 201, 202) == [0, 3, 5]


def test_the_compaction_lag_shortens_the_age_only_under_compaction():
    assert bases_after({"max.compaction.lag.ms": 10}, 0, 11) == [0]
    assert bases_after({"max.compaction.lag.ms": 10, "cleanup.policy": "compact"}, 0, 10, 11) == [0, 2]


def test_without_a_first_timestamp_age_is_wall_time_and_only_an_append_rolls():
    clock = ManualClock()
    log = new_log({**KAFKA, "segment.ms": 100}, clock)
    commit(log, (b"k", b"v", -1))
    clock.advance(100)
    commit(log, (b"k", b"v", START_MS + 5000))
    clock.advance(1)
    assert bases(log) == [0]
    commit(log, (b"k", b"v", 0))
    assert bases(log) == [0, 2]


def test_jitter_shortens_segments_by_differing_amounts_within_its_bound():
    found = bases_after({"segment.ms": 20, "segment.jitter.ms": 10}, *range(300))
    lengths = {after - before for before, after in pairwise(found)}
    assert len(lengths) > 1
    assert lengths <= set(range(12, 22))


def test_a_full_index_rolls():
    small = {"index.interval.bytes": 0, "segment.index.bytes": 48}
    assert bases_after(small, *[0] * 8) == [0, 7]  # Six offset entries; the first batch has none.
    assert bases_after(small, *range(5)) == [0, 4]  # Three time entries.


def test_an_offset_too_far_from_the_base_rolls():
    log = new_log()
    for offset in (0, 2**31 - 1, 2**31):
        stamp(batch := encoded((b"k", b"v")), offset, 0)
        log.append_copied(memoryview(batch), Epochs())
    log.sync()
    assert bases(log) == [0, 2**31]
    assert [row[0] for row in rows(recover(log.directory.fs.after_power_cut(0)).log)] == [0, 2**31 - 1, 2**31]
    assert read_header(log.view().read(1, log.end_offset, 1).data).base_offset == 2**31 - 1


def test_an_empty_segment_is_not_rolled():
    log = new_log()
    commit(log, (b"k", b"v"))
    log.roll()
    log.roll()
    assert bases(log) == [0, 1]


@pytest.mark.parametrize(
    ("settings", "limits"),
    [
        ({"retention.bytes": 10**7, "retention.ms": 10**6}, (10**6, 80_000)),
        ({"retention.bytes": 1, "retention.ms": 1}, (65_536, 8000)),
        ({"retention.bytes": 1, "retention.ms": 1, **KAFKA}, (2**30, 604_800_000)),
        ({"retention.bytes": 1, "retention.ms": 1, "cleanup.policy": "compact"}, (2**30, 604_800_000)),
    ],
)
def test_exact_mode_rolls_within_a_tenth_of_each_limit(settings, limits):
    config = topic_config(settings)
    assert (segment_bytes_limit(config), segment_ms_limit(config)) == limits
