"""The membership of one group under Kafka's classic protocol. No I/O, and no clock.

A rebalance has two rounds. While it is being prepared, every member must join again. While it is being
completed, all wait for the leader's assignment. Eager and cooperative consumers differ only in what they
put into those rounds, which the coordinator passes on unread.
"""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from cordwood.coordinator.machine import Partition, Step, Ticket
from cordwood.groups import refusals, stored
from cordwood.groups.classic.member import Member
from cordwood.groups.consumer_protocol import CONSUMER, subscribed_topics
from cordwood.groups.messages import (
    GroupState,
    GroupSummary,
    GroupView,
    IdOffer,
    JoinRequest,
    JoinResult,
    MemberIdentity,
    SyncRequest,
    SyncResult,
)
from cordwood_client.errors import (
    IllegalGeneration,
    InconsistentGroupProtocol,
)

_NEW = GroupView(GroupState.EMPTY, "", 0, None, None, -1, ())
_MIN_ROUND_SECONDS = 0.1


class Limits(NamedTuple):
    max_size: int
    initial_delay_ms: int


class ClassicGroup:
    def __init__(self, group_id: str, limits: Limits, saved: GroupView = _NEW) -> None:
        self.id = group_id
        self.state, self.protocol_type, self.generation = saved.state, saved.protocol_type, saved.generation
        self.protocol, self.leader, self.changed_ms = saved.protocol, saved.leader, saved.changed_ms
        self.members = {
            each.member_id: Member.restored(each, saved.protocol_type, saved.protocol or "")
            for each in saved.members
        }
        self.offered_ids: dict[str, float] = {}
        """Ids that were handed out and have not joined yet, and when each lapses."""
        self._limits = limits
        self._by_instance = {each.instance_id: each for each in self.members.values() if each.instance_id}
        self._round_ends_at = math.inf
        self._gathering_until = math.inf
        """Finite while a group that was empty waits for more members."""
        self._unsynced: set[str] = set()

    @property
    def deadline(self) -> float:
        sessions = (member.expires_at for member in self.members.values())
        return min(self._round_ends_at, self._gathering_until, *self.offered_ids.values(), *sessions)

    @property
    def is_unused(self) -> bool:
        return self.state is GroupState.EMPTY and not self.offered_ids

    def summary(self) -> GroupSummary:
        return GroupSummary(self.id, self.protocol_type, self.state)

    def view(self) -> GroupView:
        members = tuple(member.view(self.protocol) for member in self.members.values())
        fields = self.protocol_type, self.generation, self.protocol, self.leader, self.changed_ms
        return GroupView(self.state, *fields, members)

    def subscribed_topics(self) -> set[str] | None:
        topics: set[str] = set()
        for member in self.members.values():
            if (own := self._topics_of(member.terms)) is None:
                return None
            topics |= own
        return topics

    def resume(self, step: Step) -> None:
        for member in self.members.values():
            member.heard_at = step.now
        if len(self.members) > self._limits.max_size:
            self.rebalance(step)

    def join(self, step: Step, request: JoinRequest, new_id: str, ticket: Ticket) -> None:
        """`new_id` is for a member that has none."""
        member = self._by_instance.get(request.instance_id or "")
        if request.member_id and (request.instance_id or request.member_id not in self.offered_ids):
            member = self._member(request.member_id, request.instance_id)
        self._check_protocols(request, member)
        self._check_room(step, request, member)
        if member and request.member_id:
            self._rejoin(step, member, request, ticket)
        elif member:
            self._replace(step, member, Member(new_id, request, member.assignment, step.now), ticket)
        elif request.wants_id_first and not request.member_id and not request.instance_id:
            self.offered_ids[new_id] = step.now + request.session_timeout_ms / 1000
            step.replies.append((ticket, IdOffer(new_id)))
        else:
            self.offered_ids.pop(request.member_id, None)
            self._add(Member(request.member_id or new_id, request, joining=ticket))
            if self._gathering_until < math.inf:
                self._gathering_until = step.now + self._limits.initial_delay_ms / 1000
            self.rebalance(step)

    def sync(self, step: Step, request: SyncRequest, ticket: Ticket) -> None:
        member = self._current(request.caller)
        if request.protocol_type not in (None, self.protocol_type) or request.protocol not in (
            None,
            self.protocol,
        ):
            raise InconsistentGroupProtocol(
                f"Group {self.id!r} uses {self.protocol_type!r} with {self.protocol!r}. Join again."
            )
        if self.state is GroupState.PREPARING:
            raise refusals.rebalancing(self.id)
        member.answer_sync(step, refusals.rebalancing(self.id))
        member.syncing = ticket
        self._unsynced.discard(member.id)
        if not self._unsynced:
            self._round_ends_at = math.inf
        if self.state is GroupState.COMPLETING and member.id == self.leader:
            for each in self.members.values():
                each.assignment = request.assignments.get(each.id, b"")
            self._enter(step, GroupState.STABLE)
            self.save(step)
            self._hand_out(step, self.members.values())
        elif self.state is GroupState.STABLE:
            self._hand_out(step, [member])

    def heartbeat(self, step: Step, caller: MemberIdentity) -> None:
        self._current(caller).heard_at = step.now
        if self.state is GroupState.PREPARING:
            raise refusals.rebalancing(self.id)

    def leave(self, step: Step, caller: MemberIdentity) -> None:
        """An operator may name a static member by its instance id alone."""
        if self.offered_ids.pop(caller.member_id, None) is not None:
            self._close_join_if_due(step)
            return
        by_instance = None if caller.member_id else self._by_instance.get(caller.instance_id or "")
        self._remove(step, by_instance or self._member(caller.member_id, caller.instance_id))
        self.rebalance(step)

    def admit_commit(self, step: Step, caller: MemberIdentity, partitions: Iterable[Partition]) -> None:
        """Members commit for their generation. Anyone else may only while the group is empty."""
        if caller.is_outsider and step.producer:  # Its epoch has fenced any forerunner.
            return
        if caller.generation < 0 and self.state is GroupState.EMPTY and not step.producer:
            return
        if caller.is_outsider:
            raise refusals.outsider(self.id)
        member = self._current(caller)
        if step.producer:
            return
        if self.state is GroupState.COMPLETING:
            raise refusals.rebalancing(self.id)
        member.heard_at = step.now

    def admit_fetch(self, caller: MemberIdentity) -> None:
        """Anyone may."""

    def erase(self, step: Step) -> None:
        for member in self.members.values():
            member.turn_away(step, refusals.rebalancing(self.id))
        step.writes.append((stored.group_key(self.id), None))

    def tick(self, step: Step) -> None:
        self.offered_ids = {each: lapse for each, lapse in self.offered_ids.items() if lapse > step.now}
        late = self._unsynced if self._round_ends_at <= step.now else ()
        gone = [each for each in self.members.values() if each.expires_at <= step.now or each.id in late]
        for member in gone:
            self._remove(step, member)
        if gone:
            self.rebalance(step)
        else:
            self._close_join_if_due(step)

    def _member(self, member_id: str, instance_id: str | None) -> Member:
        member = self._by_instance.get(instance_id) if instance_id else self.members.get(member_id)
        if member is None:
            raise refusals.unknown(self.id, member_id or instance_id or "")
        if member.id != member_id:
            raise refusals.fenced(self.id, member.instance_id)
        return member

    def _current(self, caller: MemberIdentity) -> Member:
        member = self._member(caller.member_id, caller.instance_id)
        if caller.generation != self.generation:
            raise IllegalGeneration(
                f"Group {self.id!r} is in generation {self.generation}, not {caller.generation}. Join again."
            )
        return member

    def _check_protocols(self, request: JoinRequest, known: Member | None) -> None:
        if not request.protocol_type or not request.protocols:
            raise InconsistentGroupProtocol("A member must name its protocol type and at least one strategy.")
        if self.members and request.protocol_type != self.protocol_type:
            raise InconsistentGroupProtocol(
                f"Group {self.id!r} is of type {self.protocol_type!r}, not {request.protocol_type!r}. "
                "Use another group.id."
            )
        others = [member for member in self.members.values() if member is not known]
        if others and (shared := _shared_protocols(others)).isdisjoint(request.protocols):
            raise InconsistentGroupProtocol(
                f"The members of group {self.id!r} can use {', '.join(sorted(shared))}, but this one only "
                f"{', '.join(request.protocols)}. Change partition.assignment.strategy."
            )

    def _check_room(self, step: Step, request: JoinRequest, known: Member | None) -> None:
        if len(self.members) < self._limits.max_size + (known is not None):
            return
        if known and self.state is GroupState.PREPARING:
            # The limit was lowered under the group, and those who come back first keep their places.
            back = sum(each.joining is not None for each in self.members.values() if each is not known)
            if back < self._limits.max_size:
                return
            self._remove(step, known)
        self.offered_ids.pop(request.member_id, None)
        self._close_join_if_due(step)
        raise refusals.full(self.id, self._limits.max_size, "group.max.size")

    def _rejoin(self, step: Step, member: Member, request: JoinRequest, ticket: Ticket) -> None:
        # A leader joins a stable group again when it sees that the partitions have changed.
        settled = self.state is GroupState.COMPLETING or (
            self.state is GroupState.STABLE and member.id != self.leader
        )
        if settled and member.offers_the_same(request):
            member.heard_at = step.now
            step.replies.append((ticket, self._joined(member)))
            return
        member.answer_join(step, refusals.rebalancing(self.id))
        member.accept(request)
        member.joining = ticket
        self.rebalance(step)

    def _replace(self, step: Step, old: Member, new: Member, ticket: Ticket) -> None:
        """A static member has restarted. If it wants what it had, it gets that without a rebalance."""
        leader = self.leader
        old.turn_away(step, refusals.fenced(self.id, old.instance_id))
        del self.members[old.id]
        self._add(new)
        if leader == old.id:
            self.leader = new.id
        same_topics = self._topics_of(old.terms) == self._topics_of(new.terms)
        if self.state is not GroupState.STABLE or not same_topics or self._vote() != self.protocol:
            new.joining = ticket
            self.rebalance(step)
            return
        if old.id in self._unsynced:
            self._unsynced = self._unsynced - {old.id} | {new.id}
        self.save(step)
        joined = self._joined(new)
        if new.terms.can_skip_assignment:
            step.replies.append((ticket, joined._replace(skip_assignment=new.id == self.leader)))
        else:
            # Told that it leads, an older client would make an assignment that nobody will receive.
            step.replies.append((ticket, joined._replace(leader=leader or "", members=())))

    def _add(self, member: Member) -> None:
        self.protocol_type = member.terms.protocol_type
        self.members[member.id] = member
        if member.instance_id:
            self._by_instance[member.instance_id] = member

    def _remove(self, step: Step, member: Member) -> None:
        member.turn_away(step, refusals.unknown(self.id, member.id))
        del self.members[member.id]
        self._by_instance.pop(member.instance_id or "", None)

    def rebalance(self, step: Step) -> None:
        if self.state is not GroupState.PREPARING:
            if self.state is GroupState.EMPTY and self._limits.initial_delay_ms:
                self._gathering_until = step.now + self._limits.initial_delay_ms / 1000
            self._enter(step, GroupState.PREPARING)
            self._start_round(step)
            self._unsynced = set()
            for member in self.members.values():
                member.answer_sync(step, refusals.rebalancing(self.id))
        self._close_join_if_due(step)

    def _start_round(self, step: Step) -> None:
        longest_ms = max((each.terms.rebalance_timeout_ms for each in self.members.values()), default=0)
        self._round_ends_at = step.now + max(longest_ms / 1000, _MIN_ROUND_SECONDS)

    def _close_join_if_due(self, step: Step) -> None:
        if self.state is not GroupState.PREPARING:
            return
        if step.now >= self._gathering_until or not self.members:
            self._gathering_until = math.inf
        absent = [member for member in self.members.values() if member.joining is None]
        expects_more = absent or self._gathering_until < math.inf or (self.offered_ids and self.members)
        if expects_more and step.now < self._round_ends_at:
            return
        self._gathering_until = math.inf
        for member in absent:
            if not member.instance_id:  # A static member keeps its place for as long as its session.
                self._remove(step, member)
        present = [member for member in self.members.values() if member.joining is not None]
        if present:
            self._begin_generation(step, present)
        elif self.members:
            self._start_round(step)
        else:
            self.generation += 1
            self.protocol = self.leader = None
            self._round_ends_at = math.inf
            self._enter(step, GroupState.EMPTY)
            self.save(step)

    def _begin_generation(self, step: Step, present: list[Member]) -> None:
        self.generation += 1
        self.protocol = self._vote()
        if all(member.id != self.leader for member in present):
            self.leader = present[0].id
        self._enter(step, GroupState.COMPLETING)
        self._start_round(step)
        self._unsynced = set(self.members)
        for member in present:
            member.answer_join(step, self._joined(member))

    def _vote(self) -> str:
        """Each member votes for the first of its protocols that all can use."""
        shared = _shared_protocols(self.members.values())
        votes = Counter(
            next(name for name in member.terms.protocols if name in shared)
            for member in self.members.values()
        )
        return votes.most_common(1)[0][0]

    def _topics_of(self, terms: JoinRequest) -> set[str] | None:
        if terms.protocol_type != CONSUMER:
            return None
        topics = subscribed_topics(next(iter(terms.protocols.values())))
        return None if topics is None else set(topics)

    def _joined(self, member: Member) -> JoinResult:
        members = self.view().members if member.id == self.leader else ()
        protocol, leader = self.protocol or "", self.leader or ""
        return JoinResult(member.id, self.generation, self.protocol_type, protocol, leader, members)

    def _hand_out(self, step: Step, members: Iterable[Member]) -> None:
        for member in members:
            member.answer_sync(step, SyncResult(self.protocol_type, self.protocol or "", member.assignment))

    def _enter(self, step: Step, state: GroupState) -> None:
        self.state, self.changed_ms = state, step.now_ms

    def save(self, step: Step) -> None:
        step.writes.append((stored.group_key(self.id), stored.group_value(self.view())))


def _shared_protocols(members: Iterable[Member]) -> set[str]:
    return set.intersection(*(set(member.terms.protocols) for member in members))
