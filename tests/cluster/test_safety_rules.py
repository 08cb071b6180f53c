"""Schedules that each depend on one safety rule, on real processes."""

import pytest

from support.waiting import eventually
from support.witness import Witness


def leader_dies_with_a_write_that_nobody_copied(cluster):
    witness = Witness(cluster, [1, 2])
    witness.write("copied")
    cluster.peer_links[1].cut()
    witness.attempt(1, "uncopied", timeout_ms=200)
    cluster.crash(1)
    witness.await_state(leader=2)
    witness.write("later")
    return witness


def leadership_goes_back_and_forth(cluster):
    """Each leader takes writes that the other never sees, at the same offsets."""
    witness = Witness(cluster, [1, 2], {"min.insync.replicas": 2})
    witness.write("shared")
    cluster.peer_links[1].cut()
    cluster.peer_links[2].cut()
    for node, other in ((1, 2), (2, 1), (1, 2)):
        witness.await_state(leader=node)
        for _ in range(node):
            witness.write(f"only on {node}", acks=1)
        cluster.crash(node)
        if not cluster[other].running:
            cluster.start(other)
    witness.await_state(leader=2)
    return witness


def the_only_replica_in_sync_dies(cluster):
    witness = Witness(cluster, [1, 2])
    witness.write("on both")
    witness.drop_follower(1, 2)
    witness.write("on the leader alone")
    cluster.crash(1)
    eventually(lambda: witness.state()["leader"] != 1)
    witness.attempt(2, "on the stale one")
    return witness


def the_first_replica_returns_with_an_empty_disk(cluster):
    witness = Witness(cluster, [1, 2], {"min.insync.replicas": 2})
    witness.write("kept")
    cluster.crash(1, 2)
    cluster.lose_disk(1)
    cluster.start(1)
    witness.attempt(1, "over it", acks=1)
    cluster.lose_unsynced(2)
    return witness


def a_replica_sleeps_through_a_deletion(cluster):
    witness = Witness(cluster, [1, 2], {"cleanup.policy": "compact", "delete.retention.ms": 0})
    witness.write("deleted", "kept")
    cluster.crash(2)
    witness.await_state(isr=[1])
    witness.write("deleted", tombstone=True)
    for _ in range(3):
        witness.write("filler")
        witness.clean(1)
    return witness


@pytest.mark.parametrize(
    "schedule",
    [
        leader_dies_with_a_write_that_nobody_copied,
        leadership_goes_back_and_forth,
        the_only_replica_in_sync_dies,
        the_first_replica_returns_with_an_empty_disk,
        a_replica_sleeps_through_a_deletion,
    ],
    ids=lambda schedule: schedule.__name__,
)
def test_nothing_is_violated_when(cluster, schedule):
    witness = schedule(cluster)
    assert witness.violations() == []
    assert witness.state()["unclean_epoch"] == -1
