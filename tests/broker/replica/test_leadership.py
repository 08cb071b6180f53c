"""The rules of the high watermark and the in-sync set."""

from dataclasses import replace

import pytest

from cordwood.config import BrokerLayers, resolve_topic
from cordwood.metadata.partition_state import PartitionState
from cordwood.replica.leadership import Leadership

ANY, TWO = (resolve_topic({"min.insync.replicas": count}, BrokerLayers({})) for count in "12")
FULL = PartitionState((1, 2, 3), (1, 2, 3), leader=1, epoch=4)
WITHOUT_3 = replace(FULL, isr=(1, 2))
CREDENTIALS = {2: (20, 7), 3: (30, 7)}


def leadership(offsets, log_end=100, now=0):
    result = Leadership(epoch=4, start_offset=50, began_at=0)
    for node, offset in offsets.items():
        result.note_fetch(node, CREDENTIALS[node], offset, log_end, now)
    return result


def test_the_high_watermark_is_the_least_durable_offset_in_sync():
    leader = leadership({2: 80, 3: 60})
    assert leader.high_watermark(FULL, 100, ANY) == 60
    assert leader.high_watermark(WITHOUT_3, 100, ANY) == 80
    assert leader.high_watermark(WITHOUT_3, 70, ANY) == 70


def test_a_follower_that_has_not_fetched_in_this_epoch_holds_it_back():
    assert leadership({2: 80}).high_watermark(FULL, 100, ANY) == 0


def test_a_fetch_that_was_overtaken_changes_nothing_but_a_restarted_follower_is_believed():
    leader = leadership({2: 80})
    leader.note_fetch(2, CREDENTIALS[2], 70, 100, 1)
    assert leader.high_watermark(WITHOUT_3, 100, ANY) == 80
    leader.note_fetch(2, (21, 7), 70, 100, 2)
    assert leader.high_watermark(WITHOUT_3, 100, ANY) == 70


def test_it_stands_still_below_the_minimum_unless_there_are_no_more_replicas():
    assert leadership({}).high_watermark(replace(FULL, isr=(1,)), 100, TWO) == 0
    assert leadership({}).high_watermark(PartitionState((1,), (1,), 1), 100, TWO) == 100


@pytest.mark.parametrize(("stored", "proposed"), [(FULL, WITHOUT_3), (WITHOUT_3, FULL)])
def test_a_change_in_doubt_counts_both_sets(stored, proposed):
    leader = leadership({2: 80, 3: 60})
    leader.proposed = proposed
    assert leader.high_watermark(stored, 100, ANY) == 60


@pytest.mark.parametrize(
    ("offset", "high_watermark", "credential", "joins"),
    [
        (60, 60, (30, 7), True),
        (59, 60, (30, 7), False),
        (49, 40, (30, 7), False),
        (60, 60, (31, 7), False),
        (60, 60, (30, 8), False),
        (60, 60, None, False),
    ],
    ids=["caught up", "behind the mark", "behind the epoch", "restarted", "state changed", "dead"],
)
def test_who_may_join(offset, high_watermark, credential, joins):
    credentials = {3: credential} if credential else {}
    wanted = leadership({2: 100, 3: offset}).wanted(WITHOUT_3, high_watermark, credentials, ANY, stale_at=0)
    assert wanted == (FULL if joins else WITHOUT_3)


def test_a_follower_that_keeps_pace_with_steady_writes_stays_and_a_slow_or_silent_one_goes():
    leader = leadership({})
    for now in range(1, 10):
        leader.note_fetch(2, CREDENTIALS[2], 100 * (now - 1), 100 * now, now)
        leader.note_fetch(3, CREDENTIALS[3], 10 * now, 100 * now, now)
    assert leader.wanted(FULL, 90, CREDENTIALS, ANY, stale_at=5).isr == (1, 2)
    assert leader.wanted(FULL, 90, CREDENTIALS, TWO, stale_at=20) == replace(FULL, isr=(1,), eligible=(2, 3))
