import pytest

from cordwood.groups.messages import GroupState, IdOffer, MemberIdentity
from cordwood_client import errors
from support.group_rig import REBALANCE_SECONDS, SESSION_SECONDS, Rig, caller_of


@pytest.fixture
def rig():
    return Rig()


def keep_alive(rig, callers, seconds):
    for _ in range(seconds):
        rig.wait(1)
        for caller in callers:
            rig.heartbeat(caller)


def member_ids(rig):
    return [member.member_id for member in rig.view.members]


def test_a_newcomer_waits_for_the_others_and_all_wait_for_the_leader(rig):
    [first] = rig.form(None)
    second = rig.join(topics=["u"])
    assert second.outcome is None
    assert isinstance(rig.heartbeat(first), errors.RebalanceInProgress)
    assert rig.commit(first, 5) is None, "a member must be able to commit before it gives partitions up"

    again = rig.join(first.member_id)
    assert again.outcome.leader == second.outcome.leader == first.member_id
    assert again.outcome.generation == second.outcome.generation == first.generation + 1
    assert (len(again.outcome.members), second.outcome.members) == (2, ())

    follower = rig.sync(caller_of(second), {second.outcome.member_id: b"ignored"})
    assert follower.outcome is None
    assert isinstance(rig.commit(caller_of(second), 6), errors.RebalanceInProgress)
    leader = rig.sync(caller_of(again), {second.outcome.member_id: b"all"})
    assert (leader.outcome.assignment, follower.outcome.assignment) == (b"", b"all")
    assert isinstance(rig.commit(first, 7), errors.IllegalGeneration)
    assert rig.offsets == {"t": 5}


def test_a_follower_starts_a_rebalance_only_by_changing_what_it_offers(rig):
    leader, follower = rig.form(None, None)
    assert rig.join(follower.member_id).outcome.generation == follower.generation
    assert rig.heartbeat(leader) is None
    # The second round of a cooperative rebalance: the member reports the partitions that it has let go.
    assert rig.join(follower.member_id, topics=["t", "u"]).outcome is None
    assert isinstance(rig.heartbeat(leader), errors.RebalanceInProgress)


def test_the_leader_starts_a_rebalance_by_joining_again(rig):
    leader, follower = rig.form(None, None)
    assert rig.join(leader.member_id).outcome is None
    assert isinstance(rig.heartbeat(follower), errors.RebalanceInProgress)


def test_a_silent_member_goes_when_its_session_ends(rig):
    silent, alive = rig.form(None, None)
    keep_alive(rig, [alive], SESSION_SECONDS - 1)
    assert rig.view.state is GroupState.STABLE
    rig.wait(1)
    assert isinstance(rig.heartbeat(silent), errors.UnknownMemberId)
    assert rig.join(alive.member_id).outcome.leader == alive.member_id


def test_a_member_that_beats_but_does_not_join_goes_at_the_rebalance_timeout(rig):
    [busy] = rig.form(None)
    newcomer = rig.join()
    keep_alive(rig, [busy], REBALANCE_SECONDS - 1)
    assert newcomer.outcome is None
    rig.wait(1)
    assert member_ids(rig) == [newcomer.outcome.member_id]


def test_a_leader_that_never_assigns_is_removed(rig):
    first, second = rig.form(None, None)
    leader, follower = rig.join(first.member_id), rig.join(second.member_id)
    waiting = rig.sync(caller_of(follower))
    keep_alive(rig, [caller_of(leader)], REBALANCE_SECONDS)
    assert isinstance(waiting.outcome, errors.RebalanceInProgress)
    assert member_ids(rig) == [second.member_id]


def test_an_offered_id_is_no_member_and_holds_a_rebalance_only_for_a_session(rig):
    [first] = rig.form(None)
    used, lost = (rig.join(wants_id_first=True).outcome for _ in range(2))
    assert isinstance(used, IdOffer)
    assert rig.heartbeat(first) is None
    joins = rig.join(used.member_id), rig.join(first.member_id)
    assert joins[0].outcome is None
    rig.wait(SESSION_SECONDS)
    assert [each.outcome.member_id for each in joins] == [used.member_id, first.member_id]
    assert isinstance(rig.join(lost.member_id).outcome, errors.UnknownMemberId)


def test_each_newcomer_prolongs_the_initial_delay_up_to_the_rebalance_timeout():
    rig = Rig({"group.initial.rebalance.delay.ms": 25_000})
    joins = []
    for _ in range(3):
        joins.append(rig.join())
        rig.wait(19)
    assert [each.outcome for each in joins] == [None] * 3
    rig.wait(3)
    assert [each.outcome.generation for each in joins] == [1] * 3


def test_a_static_member_restarts_without_a_rebalance_and_fences_its_old_self(rig):
    leader, old = rig.form("a", "b")
    new = caller_of(rig.join("", "b"), "b")
    assert new.generation == old.generation
    assert rig.sync(new).outcome.assignment == old.member_id.encode()
    assert rig.heartbeat(leader) is None
    rig.restart()
    assert rig.heartbeat(new) is None
    for outcome in (rig.heartbeat(old), rig.commit(old, 1), rig.join(old.member_id, "b").outcome):
        assert isinstance(outcome, errors.FencedInstanceId)


def test_a_static_leader_is_told_that_it_leads_only_if_it_can_skip_assigning(rig):
    old, _ = rig.form("a", "b")
    plain = rig.join("", "a").outcome
    assert (plain.leader, plain.members) == (old.member_id, ())
    modern = rig.join("", "a", can_skip_assignment=True).outcome
    assert (modern.leader, len(modern.members), modern.skip_assignment) == (modern.member_id, 2, True)


def test_a_static_member_that_comes_back_for_other_topics_causes_a_rebalance(rig):
    leader, _ = rig.form("a", "b")
    assert rig.join("", "b", topics=["u"]).outcome is None
    assert isinstance(rig.heartbeat(leader), errors.RebalanceInProgress)


def test_a_static_member_outlasts_the_rebalance_timeout_but_not_an_operator(rig):
    [busy] = rig.form("a")
    newcomer = rig.join()
    keep_alive(rig, [busy], REBALANCE_SECONDS)
    assert newcomer.outcome.leader == newcomer.outcome.member_id
    assert busy.member_id in member_ids(rig)
    assert rig.leave(MemberIdentity(instance_id="a")) is None
    assert member_ids(rig) == [newcomer.outcome.member_id]


def test_the_protocol_is_the_most_wanted_of_those_that_all_have():
    rig = Rig({"group.initial.rebalance.delay.ms": 1000})
    joins = [rig.join(protocols=each) for each in (["x", "a", "b"], ["b", "a"], ["x", "b", "a"])]
    assert isinstance(rig.join(protocols=["x"]).outcome, errors.InconsistentGroupProtocol)
    assert isinstance(
        rig.join(protocols=["a"], protocol_type="other").outcome, errors.InconsistentGroupProtocol
    )
    rig.wait(1)
    assert {each.outcome.protocol for each in joins} == {"b"}


@pytest.mark.parametrize(
    ("terms", "error"),
    [
        ({"session_timeout_ms": 5999}, errors.InvalidSessionTimeout),
        ({"session_timeout_ms": 1_800_001}, errors.InvalidSessionTimeout),
        ({"protocols": ()}, errors.InconsistentGroupProtocol),
        ({"member_id": "invented"}, errors.UnknownMemberId),
        ({"instance_id": "é" * 20_000}, errors.InvalidRequest),
        ({"client_id": "\ud800"}, errors.InvalidRequest),
    ],
)
def test_a_refused_join_leaves_no_group(rig, terms, error):
    assert isinstance(rig.join(**terms).outcome, error)
    assert (rig.machine.listing(), rig.log) == ([], {})


def test_a_full_group_refuses_newcomers_and_a_lowered_limit_keeps_the_quickest():
    rig = Rig({"group.max.size": 3})
    callers = rig.form(None, None, None)
    assert isinstance(rig.join().outcome, errors.GroupMaxSizeReached)
    assert rig.view.state is GroupState.STABLE

    rig.settings = Rig({"group.max.size": 2}).settings
    rig.restart()
    joins = [rig.join(each.member_id) for each in reversed(callers)]
    assert isinstance(joins[2].outcome, errors.GroupMaxSizeReached)
    assert sorted(member_ids(rig)) == sorted(each.outcome.member_id for each in joins[:2])


def test_a_new_coordinator_keeps_the_members_and_starts_their_sessions_afresh(rig):
    callers, before = rig.form(None, "b"), rig.view
    rig.wait(SESSION_SECONDS - 1)
    rig.restart()
    rig.wait(SESSION_SECONDS - 1)
    assert rig.view == before
    assert rig.sync(callers[1]).outcome.assignment == callers[1].member_id.encode()
    rig.wait(SESSION_SECONDS)
    assert rig.loaded().describe("g").state is GroupState.EMPTY
