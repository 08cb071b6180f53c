"""The rules of elections."""

from dataclasses import replace

import pytest

from cordwood.config import BrokerLayers, resolve_topic
from cordwood.metadata.partition_state import (
    Offer,
    PartitionState,
    elect,
    with_isr,
    without_full_disks,
    without_replica,
)

ALL = {1: 10, 2: 20, 3: 30}
LED_BY_1 = PartitionState((1, 2, 3), (1, 2, 3), leader=1, epoch=4, incarnation=10)


def config(min_isr=1, unclean=False):
    overrides = {"min.insync.replicas": str(min_isr), "unclean.leader.election.enable": str(unclean).lower()}
    return resolve_topic(overrides, BrokerLayers({}))


def govern(state, *live, rebalance=False, **settings):
    return elect(state, {node: ALL[node] for node in live}, config(**settings), rebalance=rebalance)


def test_a_new_partition_is_led_by_its_first_live_replica():
    new = PartitionState.of((3, 1, 2), None)
    assert govern(new, 1, 2, 3) == PartitionState((3, 1, 2), (3, 1, 2), 3, 0, 30)
    assert govern(new, 1, 2) == PartitionState((3, 1, 2), (1, 2), 1, 0, 10)
    assert govern(new) == new


def test_a_dead_follower_is_dropped_without_an_election():
    assert govern(LED_BY_1, 1, 2, 3) == LED_BY_1
    assert govern(LED_BY_1, 1, 3) == replace(LED_BY_1, isr=(1, 3))


def test_a_dead_leader_is_replaced_only_from_the_in_sync_set():
    state = replace(LED_BY_1, isr=(1, 3))
    assert govern(state, 2, 3) == PartitionState((1, 2, 3), (3,), 3, 5, 30)
    assert govern(state, 2) == replace(state, leader=None)


def test_a_leader_that_joined_again_gets_a_new_epoch():
    state = elect(LED_BY_1, {**ALL, 1: 11}, config(), rebalance=False)
    assert state == replace(LED_BY_1, epoch=5, incarnation=11)


def test_the_death_of_all_erases_neither_set():
    state = replace(LED_BY_1, isr=(1,), eligible=(3,))
    assert govern(state, min_isr=2) == replace(state, leader=None)


def test_only_those_that_leave_while_nothing_can_commit_stay_eligible():
    two = govern(LED_BY_1, 1, 2, min_isr=2)
    one = govern(two, 1, min_isr=2)
    assert (two.eligible, one.eligible) == ((), (2,))
    assert govern(one, 3, min_isr=2).leader is None
    assert govern(one, 2, 3, min_isr=2) == PartitionState((1, 2, 3), (2,), 2, 5, 20, eligible=(1,))
    assert with_isr(one, (1, 3), config(2)).eligible == ()


def test_nothing_commits_until_a_lowered_minimum_has_emptied_the_eligible_set():
    stalled = replace(LED_BY_1, isr=(1,), eligible=(2,))
    assert not stalled.can_commit(config(1))
    assert with_isr(stalled, stalled.isr, config(1)).can_commit(config(1))


def test_leadership_returns_only_to_a_preferred_replica_that_is_in_sync():
    state = PartitionState((1, 2, 3), (1, 2, 3), 3, 4, 30)
    assert govern(state, 1, 2, 3) == state
    assert govern(state, 1, 2, 3, rebalance=True) == replace(LED_BY_1, epoch=5)
    behind = replace(state, isr=(2, 3))
    assert govern(behind, 1, 2, 3, rebalance=True) == behind


def test_an_unclean_election_is_recorded():
    state = govern(replace(LED_BY_1, isr=(1,)), 3, unclean=True)
    assert (state.leader, state.isr, state.epoch, state.unclean_epoch) == (3, (3,), 5, 5)


def test_a_replica_that_may_have_lost_data_waits_for_one_that_has_not():
    state = without_replica(replace(LED_BY_1, isr=(1,), eligible=(2,)), Offer(4, 100, 1))
    assert (state.leader, state.trusted) == (None, (2,))
    assert govern(state, 1, 3, min_isr=2).leader is None


@pytest.mark.parametrize(("offers", "winner"), [([(4, 7), (4, 9), (4, 8)], 2), ([(3, 9), (3, 8), (4, 1)], 3)])
def test_when_none_is_trusted_the_latest_epoch_and_then_the_longest_log_wins(offers, winner):
    state = LED_BY_1
    for node, offer in enumerate(offers, 1):
        assert govern(replace(state, leader=None), *range(1, node)).leader is None
        state = without_replica(state, Offer(*offer, node))
    state = govern(state, 1, 2, 3)
    assert (state.leader, state.isr, state.unclean_epoch, state.offers) == (winner, (winner,), 5, ())


def test_an_empty_log_does_not_win_while_another_replica_is_off():
    state = without_replica(PartitionState((1, 2), (1,), 1, 4, 10), Offer(-1, 0, 1))
    assert govern(state, 1).leader is None
    assert govern(without_replica(state, Offer(2, 5, 2)), 1, 2).leader == 2


def test_an_offer_made_under_a_leader_does_not_count_later():
    state = without_replica(PartitionState((1, 2), (1, 2), 1, 4, 10), Offer(-1, 0, 2))
    state = without_replica(state, Offer(4, 3, 1))
    assert govern(state, 1, 2).leader is None, "broker 2 may have copied more than 3 records since"


def test_a_state_survives_being_stored():
    state = PartitionState((1, 2, 3), (1,), None, 7, 10, (2,), (Offer(6, 9, 3),), 2)
    assert PartitionState.of(state.replicas, state.stored()) == state


def test_full_disks_leave_only_while_enough_others_can_commit():
    handed_over = without_full_disks(LED_BY_1, {3}, config())
    assert (handed_over.leader, handed_over.isr) == (None, (3,))
    assert govern(handed_over, 1, 2, 3, rebalance=True).leader == 3
    assert without_full_disks(LED_BY_1, {1, 2}, config(min_isr=2)) == replace(LED_BY_1, isr=(1, 2))
    assert without_full_disks(LED_BY_1, {3}, config(min_isr=2)) == LED_BY_1
    assert without_full_disks(LED_BY_1, set(), config()) == LED_BY_1
