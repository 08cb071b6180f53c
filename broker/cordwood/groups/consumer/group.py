"""Answers the members of a group under the consumer protocol, and classic ones while it changes over."""

import math
from collections.abc import Callable, Iterable, Set

from cordwood.config.groups import GroupConfig
from cordwood.coordinator.machine import Partition, Step, Ticket
from cordwood.groups import consumer_protocol, refusals
from cordwood.groups.consumer import stored
from cordwood.groups.consumer.member import ClassicTerms, Member, Progress, Terms
from cordwood.groups.consumer.roster import Roster
from cordwood.groups.consumer_protocol import CONSUMER
from cordwood.groups.group import Catalog
from cordwood.groups.messages import (
    JOINING,
    LEAVING,
    LEAVING_FOR_NOW,
    ConsumerGroupView,
    ConsumerView,
    GroupSummary,
    GroupType,
    HeartbeatRequest,
    HeartbeatResult,
    IdOffer,
    JoinRequest,
    JoinResult,
    MemberIdentity,
    PartitionById,
    SyncRequest,
    SyncResult,
)
from cordwood_client.errors import (
    FencedMemberEpoch,
    IllegalGeneration,
    InconsistentGroupProtocol,
    StaleMemberEpoch,
    UnreleasedInstanceId,
)


class ConsumerGroup(Roster):
    def __init__(self, group_id: str, catalog: Catalog, saved: stored.Saved | None = None) -> None:
        super().__init__(group_id, catalog, saved or stored.Saved())
        self.deadline = math.inf
        """No member's is earlier. Heartbeats only put those off, so `tick` alone looks at all of them."""

    @property
    def is_unused(self) -> bool:
        return not self.members

    def summary(self) -> GroupSummary:
        return GroupSummary(self.id, CONSUMER, self.state, GroupType.CONSUMER)

    def view(self) -> ConsumerGroupView:
        members = [
            ConsumerView(
                each.id,
                *each.terms[:4],
                each.current.epoch,
                sorted(each.terms.topics),
                each.terms.regex,
                sorted(each.current.held),
                sorted(each.target),
                GroupType.CLASSIC if each.terms.classic else GroupType.CONSUMER,
            )
            for each in self.members.values()
        ]
        assignor = self.assignor(self._catalog.config(self.id))
        return ConsumerGroupView(self.state, self.epoch, self.assignment_epoch, assignor, members)

    def subscribed_topics(self) -> Set[str]:
        return self.subscribers.keys()

    def resume(self, step: Step) -> None:
        config = self._catalog.config(self.id)
        for member in self.members.values():
            self._hear(step, member, config)
            self._expect(step, member, is_due=member.current.progress is Progress.REVOKING)

    def tick(self, step: Step) -> None:
        for member in [
            each for each in self.members.values() if min(each.expires_at, each.due_at) <= step.now
        ]:
            self.remove(step, member)
        self.follow_changes(step)
        self.deadline = min(
            (min(each.expires_at, each.due_at) for each in self.members.values()), default=math.inf
        )

    def erase(self, step: Step) -> None:
        for member_id in self.members:
            step.writes += stored.without_member(self.id, member_id)
        step.writes += stored.without_group(self.id)

    def consumer_heartbeat(
        self, step: Step, request: HeartbeatRequest, match: Callable[[str], frozenset[str]]
    ) -> HeartbeatResult:
        """The protocol's one request: it joins, acknowledges, keeps the session alive, and leaves."""
        config = self._catalog.config(self.id)
        if request.epoch in (LEAVING, LEAVING_FOR_NOW):
            return self._leave(step, self._member(request.member_id, request.instance_id), request.epoch)
        if request.epoch == JOINING:
            member = self._admit(
                step,
                request.member_id,
                request.instance_id,
                config,
                lambda terms: terms.updated(request, match),
            )
        else:
            member = self._member(request.member_id, request.instance_id)
            self._check_epoch(member, request)
            self.set_terms(step, member, member.terms.updated(request, match))
        before = member.current.assigned
        if self.reconcile(step, member, request.owned, config):
            self._expect(step, member, is_due=member.current.progress is Progress.REVOKING)
        self._hear(step, member, config)
        # A member says everything again when it has missed a reply.
        is_full = request.rebalance_timeout_ms != -1 and request.owned is not None
        is_news = is_full or before.keys() != member.current.assigned.keys()
        assignment = list(member.current.assigned) if is_news else None
        return HeartbeatResult(member.id, member.current.epoch, config.heartbeat_interval_ms, assignment)

    def join(self, step: Step, request: JoinRequest, new_id: str, ticket: Ticket) -> None:
        """A classic member is answered at once, as a follower whose generation is its own epoch."""
        config, terms = self._catalog.config(self.id), self._classic_terms(request)
        if request.wants_id_first and not request.member_id and not request.instance_id:
            step.replies.append((ticket, IdOffer(new_id)))
            return
        if request.member_id and request.instance_id:
            self._member(request.member_id, request.instance_id)
        member = self._admit(step, request.member_id or new_id, request.instance_id, config, lambda _: terms)
        protocol, subscription = next(iter(request.protocols.items()))
        self.reconcile(step, member, self.by_id(consumer_protocol.owned_partitions(subscription)), config)
        self._hear(step, member, config)
        self._expect(step, member, is_due=True)
        step.replies.append((ticket, JoinResult(member.id, member.current.epoch, CONSUMER, protocol, "", ())))

    def sync(self, step: Step, request: SyncRequest, ticket: Ticket) -> None:
        member, protocols = self._classic(request.caller)
        protocol = next(iter(protocols))
        if request.protocol_type not in (None, CONSUMER) or request.protocol not in (None, protocol):
            raise InconsistentGroupProtocol(
                f"This member of group {self.id!r} uses {protocol!r}. Join again."
            )
        self._hear(step, member, self._catalog.config(self.id))
        self._expect(step, member, is_due=False)
        step.replies.append((ticket, SyncResult(CONSUMER, protocol, self.encoded(member))))

    def heartbeat(self, step: Step, caller: MemberIdentity) -> None:
        member, _ = self._classic(caller)
        self._hear(step, member, self._catalog.config(self.id))
        self.follow_changes(step)
        current = member.current
        can_have_more = current.progress is Progress.AWAITING and all(
            map(self.is_free, member.target - current.assigned.keys())
        )
        if current.epoch < self.epoch or current.progress is Progress.REVOKING or can_have_more:
            if member.due_at == math.inf:
                self._expect(step, member, is_due=True)
            raise refusals.rebalancing(self.id)

    def leave(self, step: Step, caller: MemberIdentity) -> None:
        """Also how an operator removes a member, a static one by its instance id alone."""
        static = None if caller.member_id else self.by_instance.get(caller.instance_id or "")
        self._leave(step, static or self._member(caller.member_id, caller.instance_id), LEAVING)

    def admit_commit(self, step: Step, caller: MemberIdentity, partitions: Iterable[Partition]) -> None:
        """An earlier epoch will do for partitions that the member has had ever since (KIP-1251)."""
        if (caller.generation < 0 and not self.members) or (caller.is_outsider and step.producer):
            return
        if caller.is_outsider:
            raise refusals.outsider(self.id)
        member = self._member(caller.member_id, None)
        if caller.generation != member.current.epoch:
            held = member.current.held
            since = (held.get((self._catalog.topic_id(each) or "", each[1]), math.inf) for each in partitions)
            if not max(since, default=0) <= caller.generation <= member.current.epoch:
                raise self._stale(member, caller, as_classic=bool(member.terms.classic or step.producer))

    def admit_fetch(self, caller: MemberIdentity) -> None:
        if (
            not caller.is_outsider
            and caller.generation != (member := self._member(caller.member_id, None)).current.epoch
        ):
            raise self._stale(member, caller, as_classic=bool(member.terms.classic))

    def by_id(self, partitions: Iterable[Partition]) -> set[PartitionById]:
        return {(topic_id, each[1]) for each in partitions if (topic_id := self._catalog.topic_id(each))}

    def encoded(self, member: Member) -> bytes:
        """Its partitions, as a classic member reads them."""
        named = ((self._catalog.name_of(topic_id), index) for topic_id, index in member.current.assigned)
        return consumer_protocol.encode_assignment((name, index) for name, index in named if name)

    def _admit(
        self,
        step: Step,
        member_id: str,
        instance_id: str | None,
        config: GroupConfig,
        terms_from: Callable[[Terms], Terms],
    ) -> Member:
        member, forerunner = self.members.get(member_id), self.by_instance.get(instance_id or "")
        if member and instance_id and forerunner is not member:
            raise refusals.fenced(self.id, instance_id)
        known = member or forerunner
        terms = terms_from(known.terms if known else Terms(instance_id))
        if known is None:
            if len(self.members) >= config.max_size:
                raise refusals.full(self.id, config.max_size, "group.consumer.max.size")
            self.add(step, known := Member(member_id, terms))
        elif known is not member or known.current.epoch == LEAVING_FOR_NOW:
            if known.current.epoch != LEAVING_FOR_NOW and not (known.terms.classic or terms.classic):
                raise UnreleasedInstanceId(
                    f"Another member of group {self.id!r} has group.instance.id {instance_id!r}. Stop it, or "
                    "wait for its session to end."
                )
            self.remove(step, known, is_news=False)
            since_ever = dict.fromkeys(known.current.assigned, JOINING)
            current = known.current._replace(epoch=JOINING, previous_epoch=JOINING, assigned=since_ever)
            self.add(step, known := Member(member_id, known.terms, current, known.target), is_news=False)
        self.set_terms(step, known, terms._replace(instance_id=known.terms.instance_id))
        return known

    def _leave(self, step: Step, member: Member, epoch: int) -> HeartbeatResult:
        if epoch == LEAVING_FOR_NOW:  # It keeps its partitions until its session ends.
            self.set_assignment(step, member, member.current._replace(epoch=epoch, revoking={}))
            self._expect(step, member, is_due=False)
        else:
            self.remove(step, member)
            self.follow_changes(step)
        return HeartbeatResult(member.id, epoch)

    def _member(self, member_id: str, instance_id: str | None) -> Member:
        member = self.by_instance.get(instance_id) if instance_id else self.members.get(member_id)
        if member is None:
            raise refusals.unknown(self.id, member_id or instance_id or "")
        if member.id != member_id:
            raise refusals.fenced(self.id, instance_id)
        return member

    def _check_epoch(self, member: Member, request: HeartbeatRequest) -> None:
        """The epoch before will do if the reply that raised it was lost, and the member has nothing more."""
        current = member.current
        has_nothing_more = request.owned is not None and request.owned <= current.assigned.keys()
        was_lost = request.epoch == current.previous_epoch < current.epoch and has_nothing_more
        if request.epoch != current.epoch and not was_lost:
            raise FencedMemberEpoch(
                f"This member of group {self.id!r} has epoch {current.epoch}, not {request.epoch}. "
                "Give up all partitions, and join again."
            )

    def _classic_terms(self, request: JoinRequest) -> Terms:
        shared = set(request.protocols)
        for each in self.members.values() if self.classic_count else ():
            if each.terms.classic and each.id != request.member_id:
                shared &= each.terms.classic.protocols.keys()
        topics = consumer_protocol.subscribed_topics(next(iter(request.protocols.values()), b""))
        if request.protocol_type != CONSUMER or topics is None or not shared:
            raise InconsistentGroupProtocol(
                f"Group {self.id!r} takes only consumers that share a strategy with its classic members. "
                "Change partition.assignment.strategy, or group.id."
            )
        classic = ClassicTerms(request.session_timeout_ms, request.protocols)
        names = request.instance_id, None, request.client_id, request.client_host
        return Terms(
            *names, frozenset(topics), rebalance_timeout_ms=request.rebalance_timeout_ms, classic=classic
        )

    def _classic(self, caller: MemberIdentity) -> tuple[Member, Iterable[str]]:
        member = self._member(caller.member_id, caller.instance_id)
        if member.terms.classic is None:
            raise refusals.unknown(self.id, caller.member_id)
        if caller.generation != member.current.epoch:
            raise self._stale(member, caller, as_classic=True)
        return member, member.terms.classic.protocols

    def _stale(
        self, member: Member, caller: MemberIdentity, *, as_classic: bool
    ) -> IllegalGeneration | StaleMemberEpoch:
        message = (
            f"This member of group {self.id!r} has epoch {member.current.epoch}, not {caller.generation}."
        )
        return (
            IllegalGeneration(f"{message} Join again.")
            if as_classic
            else StaleMemberEpoch(f"{message} Retry.")
        )

    def _hear(self, step: Step, member: Member, config: GroupConfig) -> None:
        member.expires_at = step.now + (member.terms.classic or config).session_timeout_ms / 1000
        self.deadline = min(self.deadline, member.expires_at)

    def _expect(self, step: Step, member: Member, *, is_due: bool) -> None:
        member.due_at = step.now + member.terms.rebalance_timeout_ms / 1000 if is_due else math.inf
        self.deadline = min(self.deadline, member.due_at)
