"""Members under the consumer protocol, and classic ones beside them, against the coordinator alone."""

import random

import pytest

from cordwood.groups import consumer_protocol
from cordwood.groups.coordinator import GroupCoordinator
from cordwood.groups.messages import (
    LEAVING,
    LEAVING_FOR_NOW,
    ConsumerGroupView,
    GroupState,
    HeartbeatRequest,
    JoinResult,
    MemberIdentity,
    SyncResult,
)
from cordwood.groups.patterns import compile_pattern
from cordwood_client import errors
from support.group_rig import REBALANCE_SECONDS, Rig, caller_of

AT_ONCE = {"group.consumer.assignment.interval.ms": 0}
SESSION_SECONDS = 45


class Member:
    """It gives up what it is told to at once, and says so in its next heartbeat."""

    def __init__(self, rig, name, topics=("t",), **terms):
        self.rig, self.name, self.epoch, self.owned = rig, name, 0, set()
        self.terms = {"topics": topics, "rebalance_timeout_ms": REBALANCE_SECONDS * 1000, **terms}

    def send(self, **changes):
        def match(regex):
            return frozenset(filter(compile_pattern(regex).fullmatch, self.rig.topics))

        request = HeartbeatRequest(self.name, self.epoch, owned=set(self.owned), **self.terms)
        return self.rig.attempt(GroupCoordinator.consumer_heartbeat, request._replace(**changes), match)

    def beat(self):
        if isinstance(result := self.send(), errors.CordwoodError):
            self.epoch, self.owned = 0, set()
        else:
            self.epoch, self.owned = result.epoch, set(result.assignment)
        return result

    def leave(self):
        self.send(epoch=LEAVING)

    @property
    def caller(self):
        return MemberIdentity(self.name, self.epoch)


class Classic:
    """An eager consumer of `t`, whose requests may wait for the others."""

    def __init__(self, rig):
        self.rig, self.name, self.owned = rig, "", set()
        self._join()

    def beat(self):
        outcome = self._asked and self._asked.outcome
        if self._asked is None:
            outcome = self.rig.heartbeat(self.caller)
        if isinstance(outcome, errors.CordwoodError):
            self.name = "" if isinstance(outcome, errors.UnknownMemberId) else self.name
            self._join()
        elif isinstance(outcome, JoinResult):
            self.name, self.caller = outcome.member_id, caller_of(self._asked)
            names, count = [each.member_id for each in outcome.members], self.rig.partitions
            shares = {
                name: consumer_protocol.encode_assignment(("t", at) for at in range(place, count, len(names)))
                for place, name in enumerate(names)
            }
            self._asked = self.rig.sync(self.caller, shares)
        elif isinstance(outcome, SyncResult):
            assigned = consumer_protocol.assigned_partitions(outcome.assignment)
            self._asked, self.owned = None, {(self.rig.topics[name], index) for name, index in assigned}

    def leave(self):
        self.rig.leave(MemberIdentity(self.name, -1))

    def restart_request(self):
        """Its connection broke with the coordinator."""
        if self._asked and self._asked.outcome is None:
            self._join()

    def _join(self):
        self.owned, self._asked = set(), self.rig.join(self.name)


@pytest.fixture
def rig():
    return Rig(AT_ONCE)


def settle(*members):
    for member in members * 6:
        member.beat()
    return members


def test_a_partition_moves_only_once_its_owner_has_let_go(rig):
    (first,), second = settle(Member(rig, "a")), Member(rig, "b")
    assert len(first.owned) == 2 and not second.beat().assignment
    kept = first.send().assignment
    assert len(kept) == 1 and not second.beat().assignment, "the first has not said that it let go"
    assert rig.view.state is GroupState.RECONCILING
    settle(first, second)
    assert first.owned == {*kept} and len(second.owned - first.owned) == 1
    assert rig.view.state is GroupState.STABLE


def test_a_member_that_never_lets_go_or_falls_silent_is_removed(rig):
    (stubborn,), second = settle(Member(rig, "a")), Member(rig, "b")
    second.beat()
    for _ in range(3):
        assert stubborn.send().epoch == stubborn.epoch and not second.beat().assignment
        rig.wait(REBALANCE_SECONDS / 3)
    assert isinstance(stubborn.send(), errors.UnknownMemberId) and len(second.beat().assignment) == 2
    rig.wait(SESSION_SECONDS - 1)
    assert rig.view.members
    rig.wait(1)
    assert isinstance(second.send(), errors.UnknownMemberId | errors.GroupIdNotFound)


def test_the_epoch_before_will_do_only_for_a_member_that_missed_a_reply(rig):
    first, second = settle(Member(rig, "a"), Member(rig, "b"))
    second.leave()
    assert first.send().epoch == first.send().epoch == first.epoch + 1
    for changes in ({"epoch": first.epoch + 2}, {"owned": {("other", 0)}}):
        assert isinstance(first.send(**changes), errors.FencedMemberEpoch)


def test_a_commit_needs_an_epoch_in_which_the_member_had_the_partition(rig):
    (first,) = settle(Member(rig, "a"))
    earlier = first.caller
    _, second = settle(first, Member(rig, "b"))
    assert (rig.topics["t"], 0) in first.owned and rig.commit(earlier, 1) is None
    assert isinstance(rig.commit(MemberIdentity("b", earlier.generation), 2), errors.StaleMemberEpoch)
    assert isinstance(rig.commit(MemberIdentity("a", first.epoch + 1), 3), errors.StaleMemberEpoch)
    second.leave()
    assert isinstance(rig.commit(second.caller, 4), errors.UnknownMemberId)
    assert rig.offsets == {"t": 1}


def test_a_static_member_comes_back_to_its_partitions_and_disturbs_nobody(rig):
    old, other = settle(Member(rig, "a", instance_id="one"), Member(rig, "b"))
    new, epoch = Member(rig, "c", instance_id="one"), rig.view.epoch
    assert isinstance(new.beat(), errors.UnreleasedInstanceId)
    old.send(epoch=LEAVING_FOR_NOW)
    rig.restart()
    settle(other, new)
    assert (new.owned, rig.view.epoch) == (old.owned, epoch)
    assert isinstance(old.send(), errors.FencedInstanceId)


def test_a_pattern_follows_topics_as_they_come_grow_and_go(rig):
    (member,) = settle(Member(rig, "a", topics=None, regex="[tv]"))
    rig.topics["v"], rig.partitions = "C" * 21 + "A", 3
    assert len(settle(member)[0].owned) == 6
    del rig.topics["t"]
    assert {topic_id for topic_id, _ in settle(member)[0].owned} == {rig.topics["v"]}
    assert isinstance(member.send(regex="(?=t)"), errors.InvalidRegularExpression)
    assert rig.view.members[0].regex == "[tv]"


def test_a_live_group_changes_protocol_and_back_with_its_offsets(rig):
    (classic,) = settle(Classic(rig))
    assert rig.commit(classic.caller, 7) is None
    modern = Member(rig, "a")
    assert not modern.beat().assignment and isinstance(rig.view, ConsumerGroupView)
    settle(classic, modern)
    assert len(classic.owned) == len(modern.owned - classic.owned) == 1
    modern.leave()
    assert not isinstance(rig.view, ConsumerGroupView)
    assert len(settle(classic)[0].owned) == 2 and rig.offsets == {"t": 7}


def test_a_policy_can_forbid_the_change():
    rig = Rig({"group.consumer.migration.policy": "disabled"})
    (classic,) = settle(Classic(rig))
    assert "migration.policy" in str(Member(rig, "a").beat()) and rig.heartbeat(classic.caller) is None


@pytest.mark.parametrize("with_classic", [False, True])
def test_no_history_gives_a_partition_two_readers_and_each_settles(with_classic):
    for seed in range(150):
        chance, rig, members = random.Random(seed), Rig(AT_ONCE if seed % 2 else None), []
        rig.partitions = 5
        for step in range(120):
            event = chance.choice(["beat"] * 12 + ["lost reply", "come", "come", "go", "restart", "wait"])
            member = chance.choice(members) if members else None
            if event == "come" and with_classic and chance.random() < 0.5:
                members.append(Classic(rig))
            elif event == "come":
                assignor = chance.choice([None, "range", "uniform"])
                members.append(Member(rig, f"m{step}", chance.choice(["t", "tu"]), assignor=assignor))
            elif event == "restart":
                rig.restart()
                for each in members:
                    getattr(each, "restart_request", str)()
            elif event == "wait":
                rig.wait(0.4)
            elif event == "go" and member and member.name:
                members.remove(member)
                member.leave()
            elif event == "lost reply" and isinstance(member, Member):
                member.send()
            elif member:
                member.beat()
            # Under the classic protocol a member learns only later that it has lost its partitions.
            owned = [each for member in members if isinstance(member, Member) for each in member.owned]
            assert len(owned) == len({*owned}), (seed, step)
        for _ in range(REBALANCE_SECONDS // 2):
            settle(*members)
            rig.wait(3)
        owned = [each for member in members for each in member.owned]
        wanted = {name for each in members for name in getattr(each, "terms", {"topics": "t"})["topics"]}
        assert sorted(owned) == sorted((rig.topics[name], at) for name in wanted for at in range(5)), seed
        if members and isinstance(rig.view, ConsumerGroupView):
            assert rig.loaded().describe("g") == rig.view, seed
