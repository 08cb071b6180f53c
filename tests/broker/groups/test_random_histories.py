"""Members that do anything in any order, with restarts in between, must never break what follows."""

import random
from collections import Counter

import pytest

from cordwood.groups.messages import GroupState, IdOffer, JoinResult, MemberIdentity, SyncResult
from support.group_rig import GROUP, REBALANCE_SECONDS, SESSION_SECONDS, Rig

MAX_SIZE = 4


class Actor:
    def __init__(self, instance_id):
        self.caller = MemberIdentity(instance_id=instance_id)
        self.pending = None
        self.leads = ()


class History:
    def __init__(self, seed):
        self.random = random.Random(seed)
        delay_ms = self.random.choice([0, 3000])
        self.rig = Rig({"group.max.size": MAX_SIZE, "group.initial.rebalance.delay.ms": delay_ms})
        self.actors = [Actor(each) for each in (None, None, None, "a", "a", "b")]
        self.waiting = []
        self.generations, self.offsets = {}, {}
        self.seen = Counter()

    def step(self):
        actor = self.random.choice(self.actors)
        actions = (
            self.join,
            self.sync,
            self.commit,
            self.beat,
            self.leave,
            self.forget,
            self.wait,
            self.restart,
        )
        self.random.choices(actions, (8, 10, 4, 4, 1, 1, 3, 0.3))[0](actor)
        self.collect()
        self.check()

    def ask(self, actor, pending):
        actor.pending = pending
        self.waiting.append((actor, actor.caller, pending))

    def join(self, actor):
        protocols = self.random.choice([["range"], ["range", "other"], ["other", "range"]])
        member_id, _, instance_id = actor.caller
        first = self.random.random() < 0.3
        self.ask(actor, self.rig.join(member_id, instance_id, protocols=protocols, wants_id_first=first))

    def sync(self, actor):
        shares = {
            each: f"{actor.caller.generation}/{place}".encode() for place, each in enumerate(actor.leads)
        }
        self.ask(actor, self.rig.sync(actor.caller, shares))

    def commit(self, actor):
        view = self.rig.view if self.rig.machine.listing() else None
        offset = self.random.randrange(1000)
        if self.rig.commit(actor.caller, offset) is None:
            self.offsets = {"t": offset}
            if view and view.members:
                assert actor.caller.generation == view.generation
                assert actor.caller.member_id in [each.member_id for each in view.members]
                self.seen["commit by a member"] += 1

    def beat(self, actor):
        self.rig.heartbeat(actor.caller)

    def leave(self, actor):
        self.rig.leave(actor.caller)
        self.forget(actor)

    def forget(self, actor):
        actor.__init__(actor.caller.instance_id)

    def wait(self, _):
        self.rig.wait(self.random.choice([0.5, 2, 2, 6, 30]))

    def restart(self, _):
        self.rig.restart()
        self.waiting.clear()
        # A generation that never got its assignment was not stored, so its number may be used again.
        stored = self.rig.view.generation if self.rig.machine.listing() else 0
        self.generations = {number: each for number, each in self.generations.items() if number <= stored}

    def collect(self):
        answered = [each for each in self.waiting if each[2].outcome is not None]
        self.waiting = [each for each in self.waiting if each[2].outcome is None]
        for actor, caller, pending in answered:
            outcome = pending.outcome
            self.seen[type(outcome).__name__] += 1
            if isinstance(outcome, JoinResult):
                assert self.generations.setdefault(outcome.generation, outcome.protocol) == outcome.protocol
            if isinstance(outcome, SyncResult) and outcome.assignment:
                assert outcome.assignment.startswith(f"{caller.generation}/".encode())
                stored = {
                    each.member_id: each.assignment for each in self.rig.loaded().describe(GROUP).members
                }
                assert stored[caller.member_id] == outcome.assignment
                self.seen["assignment"] += 1
            if actor.pending is pending:
                self.learn(actor, outcome)

    def learn(self, actor, outcome):
        if isinstance(outcome, JoinResult):
            actor.caller = actor.caller._replace(member_id=outcome.member_id, generation=outcome.generation)
            actor.leads = [each.member_id for each in outcome.members]
        elif isinstance(outcome, IdOffer):
            actor.caller = actor.caller._replace(member_id=outcome.member_id)
        elif getattr(outcome, "name", "") in ("UNKNOWN_MEMBER_ID", "FENCED_INSTANCE_ID"):
            self.forget(actor)

    def check(self):
        rig = self.rig
        assert rig.offsets == self.offsets
        assert rig.loaded().offsets(GROUP) == rig.machine.offsets(GROUP)
        if not rig.machine.listing():
            self.generations.clear()
            return
        view = rig.view
        instances = [each.instance_id for each in view.members if each.instance_id]
        assert len(instances) == len(set(instances))
        assert len(view.members) <= MAX_SIZE
        assert (view.state is GroupState.EMPTY) == (not view.members)
        if view.state is GroupState.STABLE:
            assert view.leader in [each.member_id for each in view.members]
            assert rig.loaded().describe(GROUP) == view

    def fall_silent(self):
        self.rig.wait(3 * (REBALANCE_SECONDS + SESSION_SECONDS))
        assert [pending for *_, pending in self.waiting if pending.outcome is None] == []
        assert all(each.state is GroupState.EMPTY for each in self.rig.machine.listing())


@pytest.mark.parametrize("first_seed", range(0, 200, 50))
def test_random_histories(first_seed):
    seen = Counter()
    for seed in range(first_seed, first_seed + 50):
        print("seed", seed)
        history = History(seed)
        for _ in range(300):
            history.step()
        history.fall_silent()
        seen += history.seen
    rare = ("assignment", "commit by a member", "FencedInstanceId", "GroupMaxSizeReached", "IdOffer")
    assert all(seen[each] for each in rare), seen
