"""A group's members, its target assignment and who holds what, kept in step with the log. No I/O, no clock.

The group's epoch rises whenever a member or a subscribed topic changes. The assignment's epoch follows once
the targets are worked out, and each member's once it has given up what it is no longer to read.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Set

from cordwood.config.groups import GroupConfig
from cordwood.coordinator.machine import Step
from cordwood.groups.consumer import stored
from cordwood.groups.consumer.assignors import ASSIGNORS, Subscriber, Topics, offered
from cordwood.groups.consumer.member import Assignment, Member, Progress, Terms, reconciled
from cordwood.groups.group import Catalog
from cordwood.groups.messages import GroupState, PartitionById


class Roster:
    def __init__(self, group_id: str, catalog: Catalog, saved: stored.Saved) -> None:
        self.id, self._catalog = group_id, catalog
        self.epoch, self.assignment_epoch, self.changed_ms = (
            saved.epoch,
            saved.assignment_epoch,
            saved.changed_ms,
        )
        self.members: dict[str, Member] = {}
        self.by_instance: dict[str, Member] = {}
        self.classic_count = 0
        self.subscribers: Counter[str] = Counter()
        """Of each topic, by name."""
        self._owners: dict[PartitionById, str] = {}
        self._topics: Topics = {}
        self._topics_hash = saved.topics_hash
        self._topics_version: int | None = None
        """Of the catalog, when `_topics` was read. None once other topics are wanted."""
        self._is_changed = False
        self._assigned_at = -math.inf
        for member in saved.members.values():
            self._index(member, 1)

    @property
    def state(self) -> GroupState:
        if not self.members:
            return GroupState.EMPTY
        if self.epoch > self.assignment_epoch:
            return GroupState.ASSIGNING
        settled = (self.assignment_epoch, Progress.STABLE)
        is_stable = all(
            (each.current.epoch, each.current.progress) == settled for each in self.members.values()
        )
        return GroupState.STABLE if is_stable else GroupState.RECONCILING

    def assignor(self, config: GroupConfig) -> str:
        """The one that most members ask for."""
        names = offered(config.assignors)
        votes = Counter(each.terms.assignor for each in self.members.values())
        return max(names, key=votes.__getitem__)

    def is_free(self, partition: PartitionById) -> bool:
        return partition not in self._owners

    def add(self, step: Step, member: Member, *, is_news: bool = True) -> None:
        """`is_news` is False for one that takes another's place."""
        self._index(member, 1)
        self._is_changed |= is_news
        step.writes += (write(self.id, member) for write in (stored.terms, stored.target, stored.current))

    def remove(self, step: Step, member: Member, *, is_news: bool = True) -> None:
        self._index(member, -1)
        self._is_changed |= is_news
        step.writes += stored.without_member(self.id, member.id)

    def set_terms(self, step: Step, member: Member, terms: Terms) -> None:
        if (old := member.terms) != terms:
            self._is_changed |= (old.subscription, old.regex, old.assignor) != (
                terms.subscription,
                terms.regex,
                terms.assignor,
            )
            self._index(member, -1)
            member.terms = terms
            self._index(member, 1)
            step.writes.append(stored.terms(self.id, member))

    def set_assignment(self, step: Step, member: Member, assignment: Assignment) -> None:
        self._own(member, -1)
        member.current = assignment
        self._own(member, 1)
        step.writes.append(stored.current(self.id, member))

    def follow_changes(self, step: Step) -> None:
        """Raise the group's epoch if a member or a topic has changed."""
        topics_hash = self._topics_hash
        if self._topics_version != self._catalog.version:
            self._topics = {
                name: found for name in sorted(self.subscribers) if (found := self._catalog.find(name))
            }
            digest = hashlib.blake2b(repr(self._topics).encode(errors="replace"), digest_size=8).digest()
            topics_hash, self._topics_version = int.from_bytes(digest, signed=True), self._catalog.version
        if self._is_changed or topics_hash != self._topics_hash:
            self.epoch, self._topics_hash, self._is_changed = self.epoch + 1, topics_hash, False
            self.changed_ms = step.now_ms
            step.writes.append(stored.epoch(self.id, self.epoch, topics_hash, self.changed_ms))
            if not self.members:
                self.assignment_epoch = self.epoch
                step.writes.append(stored.assignment_epoch(self.id, self.epoch, step.now_ms))

    def reconcile(
        self, step: Step, member: Member, owned: Set[PartitionById] | None, config: GroupConfig
    ) -> bool:
        """Take the member one step on. Returns whether there was one."""
        self.follow_changes(step)
        # A classic member joins over and over until it has the group's epoch, so it must not wait.
        is_due = self.classic_count or step.now >= self._assigned_at + config.assignment_interval_ms / 1000
        if self.epoch > self.assignment_epoch and is_due:
            self._assign(step, config)
        after = reconciled(member.current, member.target, self.assignment_epoch, owned, self.is_free)
        if has_moved := after is not member.current:
            self.set_assignment(step, member, after)
        return has_moved

    def _assign(self, step: Step, config: GroupConfig) -> None:
        subscribers = (
            Subscriber(each.id, each.terms.instance_id, each.terms.subscription, each.target)
            for each in self.members.values()
        )
        for member_id, target in ASSIGNORS[self.assignor(config)](subscribers, self._topics).items():
            if target != (member := self.members[member_id]).target:
                member.target = target
                step.writes.append(stored.target(self.id, member))
        self.assignment_epoch, self._assigned_at = self.epoch, step.now
        step.writes.append(stored.assignment_epoch(self.id, self.epoch, step.now_ms))

    def _index(self, member: Member, sign: int) -> None:
        terms = member.terms
        for index, key in ((self.members, member.id), (self.by_instance, terms.instance_id)):
            if key and sign > 0:
                index[key] = member
            elif key:
                del index[key]
        self.classic_count += sign * bool(terms.classic)
        for name in terms.subscription:
            self.subscribers[name] += sign
            if self.subscribers[name] == (sign > 0):  # Its first subscriber has come, or its last has gone.
                self._topics_version = None
            if not self.subscribers[name]:
                del self.subscribers[name]
        self._own(member, sign)

    def _own(self, member: Member, sign: int) -> None:
        for partition in member.current.held:
            if sign > 0:
                self._owners[partition] = member.id
            elif self._owners.get(partition) == member.id:
                del self._owners[partition]
