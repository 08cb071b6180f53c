"""A group coordinator with its time, its log and its topics in the hands of a test."""

import itertools
from dataclasses import dataclass

from cordwood.config import BrokerLayers, resolve_broker
from cordwood.config.groups import resolve_group
from cordwood.coordinator.machine import Step
from cordwood.groups.consumer_protocol import encode_subscription
from cordwood.groups.coordinator import GroupCoordinator
from cordwood.groups.messages import Commit, JoinRequest, MemberIdentity, SyncRequest
from cordwood_client.errors import CordwoodError

GROUP = "g"
SESSION_SECONDS, REBALANCE_SECONDS = 10, 60


@dataclass(eq=False)
class Pending:
    outcome: object = None


class Rig:
    partitions = 2

    def __init__(self, settings=None):
        self.settings = resolve_broker(
            BrokerLayers({key: str(each) for key, each in (settings or {}).items()})
        )
        self.topics = {"t": "D" * 21 + "A", "u": "B" * 21 + "A"}
        self.log = {}
        self.now, self.jumped_ms = 0.0, 0
        self._numbers = itertools.count()
        self.restart()

    def loaded(self):
        """A second coordinator that knows only the log."""
        return GroupCoordinator(self.log, self.settings, self, lambda: str(next(self._numbers)))

    def restart(self):
        self.machine = self.loaded()
        self.run(GroupCoordinator.resume)

    def run(self, event, *arguments):
        step = Step(self.now, round(self.now * 1000) + self.jumped_ms)
        try:
            return event(self.machine, step, *arguments)
        finally:
            for key, value in step.writes:
                self.log.pop(key, None)
                if value is not None:
                    self.log[key] = value
            for pending, outcome in step.replies:
                assert pending.outcome is None, "answered twice"
                pending.outcome = outcome

    def wait(self, seconds):
        """Ticks only when the machine asks for it, so a deadline that it forgets is never met."""
        end = self.now + seconds
        for _ in range(100_000):
            if self.machine.deadline > end:
                self.now = end
                return
            self.now = max(self.now, self.machine.deadline)
            self.run(GroupCoordinator.tick)
        raise AssertionError("the machine spins")

    def jump(self, minutes):
        self.jumped_ms += minutes * 60_000
        self.run(GroupCoordinator.expire)

    def join(self, member_id="", instance_id=None, topics=("t",), protocols=("range",), **terms):
        offered = dict.fromkeys(protocols, encode_subscription(topics))
        timeouts = SESSION_SECONDS * 1000, REBALANCE_SECONDS * 1000
        usual = JoinRequest(member_id, instance_id, "c", "/host", *timeouts, "consumer", offered)
        return self._ask(
            GroupCoordinator.join,
            JoinRequest(**{**{n: getattr(usual, n) for n in JoinRequest.__slots__}, **terms}),
        )

    def sync(self, caller, assignments=None):
        return self._ask(GroupCoordinator.sync, SyncRequest(caller, assignments or {}))

    def heartbeat(self, caller):
        return self.attempt(GroupCoordinator.heartbeat, caller)

    def leave(self, caller):
        outcome = self.attempt(GroupCoordinator.leave, [caller])
        return outcome[0] if isinstance(outcome, list) else outcome

    def commit(self, caller, offset, topic="t"):
        outcome = self.attempt(GroupCoordinator.commit, caller, {(topic, 0): Commit(offset)})
        return outcome.get((topic, 0)) if isinstance(outcome, dict) else outcome

    def attempt(self, event, *arguments):
        try:
            return self.run(event, GROUP, *arguments)
        except CordwoodError as error:
            return error

    def form(self, *instance_ids):
        """A stable group, each member assigned its own id. The first leads."""
        callers = []
        for count, instance_id in enumerate(instance_ids, 1):
            newcomer = self.join("", instance_id)
            joins = [*(self.join(each.member_id, each.instance_id) for each in callers), newcomer]
            callers = [caller_of(*each) for each in zip(joins, instance_ids[:count], strict=True)]
            shares = {each.member_id: each.member_id.encode() for each in callers}
            assert [self.sync(each, shares).outcome.assignment for each in callers] == list(shares.values())
        return callers

    @property
    def view(self):
        return self.machine.describe(GROUP)

    @property
    def offsets(self):
        return {topic: each.offset for (topic, _), each in self.machine.offsets(GROUP).items()}

    def _ask(self, event, request):
        pending = Pending()
        if error := self.attempt(event, request, pending):
            assert pending.outcome is None, "both answered and refused"
            pending.outcome = error
        return pending

    def topic_id(self, partition):
        return self.topics.get(partition[0]) if partition[1] in range(self.partitions) else None

    def find(self, name):
        return (self.topics[name], self.partitions) if name in self.topics else None

    def name_of(self, topic_id):
        return next((name for name, each in self.topics.items() if each == topic_id), None)

    @property
    def version(self):
        return hash((self.partitions, *self.topics.values()))

    def config(self, group_id):
        return resolve_group({}, self.settings)

    def may_come_back(self, topic_id):
        return False

    def is_held_by(self, group_id, topic_id):
        return False

    def start_offset(self, topic_id, index):
        return 0


def caller_of(join, instance_id=None):
    return MemberIdentity(join.outcome.member_id, join.outcome.generation, instance_id)
