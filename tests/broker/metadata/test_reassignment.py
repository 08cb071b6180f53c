from dataclasses import replace

from cordwood.config import BrokerLayers, resolve_topic
from cordwood.metadata.partition_state import PartitionState, reassigned, reassigning, with_isr

LIVE = dict.fromkeys(range(1, 7), 9)
CONFIG = resolve_topic({"min.insync.replicas": "2"}, BrokerLayers({}))


def led(*replicas):
    return PartitionState(replicas, replicas, leader=replicas[0], epoch=4, incarnation=9)


def test_all_replicas_are_replaced_only_once_all_new_ones_are_in_sync():
    moving = reassigning(led(1, 2, 3), (4, 5, 6))
    assert (moving.replicas, moving.isr, moving.adding, moving.removing) == (
        (4, 5, 6, 1, 2, 3),
        (1, 2, 3),
        (4, 5, 6),
        (1, 2, 3),
    )
    almost = with_isr(moving, (1, 2, 3, 4, 5), CONFIG)
    assert reassigned(almost, LIVE, CONFIG) == almost
    done = reassigned(with_isr(moving, range(7), CONFIG), LIVE, CONFIG)
    assert done == replace(led(4, 5, 6), epoch=5, retired=(1, 2, 3))
    assert PartitionState.of((1, 2, 3), done.stored()) == done


def test_a_replica_that_is_being_added_does_not_stop_commits():
    assert reassigning(led(1), (1, 2, 3)).can_commit(CONFIG)


def test_a_move_does_not_end_with_fewer_copies_in_sync_than_it_could():
    moving = reassigning(with_isr(led(1, 2, 3), (1, 2), CONFIG), (2, 3))
    assert reassigned(moving, LIVE, CONFIG) == moving


def test_a_cancelled_move_keeps_its_new_copy_while_that_is_needed():
    moving = with_isr(reassigning(led(1, 2), (1, 3, 4)), (1, 3), CONFIG)
    cancelled = reassigning(moving, moving.original)
    assert reassigned(cancelled, LIVE, CONFIG) == cancelled
    assert reassigned(with_isr(cancelled, (1, 2, 3), CONFIG), LIVE, CONFIG).retired == (3, 4)


def test_a_broker_that_is_added_again_is_no_replica_until_it_has_deleted_its_old_copy():
    assert not reassigning(replace(led(1), retired=(2,)), (1, 2)).is_replica(2)
