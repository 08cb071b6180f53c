import pytest

from cordwood.cluster.replication.pulling import poll_seconds
from cordwood.config import BrokerLayers, resolve_broker


@pytest.mark.parametrize(
    ("partitions", "lag_ms", "seconds"),
    [(0, 30_000, 0.5), (25, 30_000, 0.5), (100, 30_000, 2), (5000, 30_000, 5), (5000, 1500, 0.5)],
)
def test_a_wide_poll_waits_longer_but_well_within_the_lag(partitions, lag_ms, seconds):
    config = resolve_broker(BrokerLayers({"replica.lag.time.max.ms": str(lag_ms)}))
    assert poll_seconds(partitions, config) == seconds
