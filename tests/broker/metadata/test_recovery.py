from cordwood.config import BrokerLayers, resolve_topic
from cordwood.metadata.partition_state import Offer, PartitionState, elect, without_replica
from cordwood.metadata.recovery import PAUSED, Knowledge, best_informed, recovered

CONFIG = resolve_topic({}, BrokerLayers({}))
VALUES = {
    **{f"nodes/{node}": {"directory_id": f"d{node}"} for node in (1, 2, 3)},
    "topics/t": {"id": "x", "assignment": [[1, 2, 3]], "config": {PAUSED: "false", "retention.ms": "5"}},
    "partitions/x/0": PartitionState((1, 2, 3), (1, 2, 3), 3, 7, 50).stored(),
    "peer-secret": "old",
}


def knows(recoveries=0, **counters):
    return Knowledge(recoveries, counters, [1, 2, 3])


def test_the_latest_copy_wins_and_one_that_ran_on_a_restored_etcd_does_not():
    assert best_informed({1: knows(tip=5, a=5, b=2), 2: knows(tip=6, a=5, b=6)}) == 2
    assert best_informed({1: knows(tip=900, a=900, b=2, c=3), 2: knows(tip=9, a=7, b=8, c=9)}) == 2
    assert best_informed({1: knows(tip=900, a=900), 2: knows(1, tip=3, a=3)}) == 2
    assert best_informed({1: Knowledge(0, {"tip": 4}, [])}) is None


def test_no_topic_is_exempt_from_the_pause():
    result = recovered(VALUES, {"d1", "d2", "d3"})
    assert (result["settings/default"], result["topics/t"]["config"]) == (
        {PAUSED: "true"},
        {"retention.ms": "5"},
    )
    assert "peer-secret" not in result


def test_without_the_last_leader_the_fullest_of_the_others_leads_whichever_starts_first():
    state = PartitionState.of((), recovered(VALUES, {"d1", "d2"})["partitions/x/0"])
    state = without_replica(state, Offer(7, 10, 1))
    assert elect(state, {1: 4}, CONFIG, rebalance=False).leader is None
    state = elect(without_replica(state, Offer(7, 12, 2)), {1: 4, 2: 5}, CONFIG, rebalance=False)
    assert (state.leader, state.epoch > 1000) == (2, True)
