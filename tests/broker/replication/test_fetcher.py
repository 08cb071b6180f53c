import math
import random

import pytest

from cordwood.config import BrokerLayers, resolve_broker
from cordwood.replication.fetcher import FetchSets, poll_seconds


@pytest.mark.parametrize(
    ("partitions", "lag_ms", "seconds"),
    [(0, 30_000, 0.5), (25, 30_000, 0.5), (100, 30_000, 2), (5000, 30_000, 5), (5000, 1500, 0.5)],
)
def test_a_wide_poll_waits_longer_but_well_within_the_lag(partitions, lag_ms, seconds):
    config = resolve_broker(BrokerLayers({"replica.lag.time.max.ms": str(lag_ms)}))
    assert poll_seconds(partitions, config) == seconds


class Partition:
    appended_at = -math.inf


def test_a_partition_leaves_the_busy_poll_as_soon_as_the_quiet_one_has_it():
    sides, partitions = FetchSets(), [Partition()]
    assert sides.choose_busy(partitions, 0) == []
    assert sides.choose_quiet(partitions, 0) == partitions
    partitions[0].appended_at = 1
    assert sides.choose_busy(partitions, 1) == partitions
    assert sides.choose_quiet(partitions, 1) == []
    assert sides.choose_busy(partitions, 60) == partitions
    assert sides.choose_quiet(partitions, 60) == partitions
    assert sides.choose_busy(partitions, 60) == []


def test_every_partition_is_always_in_one_poll_at_least():
    rng, sides, partitions, now = random.Random(1), FetchSets(), [Partition() for _ in range(8)], 0
    polls = {choose: choose(partitions, now) for choose in (sides.choose_busy, sides.choose_quiet)}
    for _ in range(2000):
        now += rng.expovariate(1)
        rng.choice(partitions).appended_at = now
        choose = rng.choice(list(polls))
        polls[choose] = choose(partitions, now)
        assert set().union(*polls.values()) == set(partitions)
