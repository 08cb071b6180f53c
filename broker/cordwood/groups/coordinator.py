"""The groups of one partition of `__consumer_offsets`, and their offsets. No I/O, and no clock."""

import heapq
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TypeAlias

from cordwood.config import BrokerConfig
from cordwood.controller.topics import check_name
from cordwood.coordinator.machine import Partition, ProducerIdAndEpoch, Step, Ticket
from cordwood.coordinator.replay import PendingWrites
from cordwood.groups import stored
from cordwood.groups.classic.group import ClassicGroup, Limits
from cordwood.groups.consumer.group import ConsumerGroup
from cordwood.groups.former_offsets import FormerOffsets
from cordwood.groups.group import Catalog, Group
from cordwood.groups.messages import (
    JOINING,
    Commit,
    Committed,
    ConsumerGroupView,
    GroupState,
    GroupSummary,
    GroupView,
    HeartbeatRequest,
    HeartbeatResult,
    JoinRequest,
    MemberIdentity,
    SyncRequest,
)
from cordwood.groups.migration import downgraded, upgraded
from cordwood.groups.stored import Former, FormerKey
from cordwood.peers.calls import Commits, GroupPosition
from cordwood.protocol import wire
from cordwood_client.errors import (
    CordwoodError,
    GroupIdNotFound,
    GroupSubscribedToTopic,
    IllegalGeneration,
    InvalidGroupId,
    InvalidRequest,
    InvalidSessionTimeout,
    InvalidTopic,
    NonEmptyGroup,
    OffsetMetadataTooLarge,
    RebalanceInProgress,
    UnknownMemberId,
    UnknownTopicOrPartition,
)

Refusals: TypeAlias = dict[Partition, CordwoodError]

FIND_ENDS = "find-ends"
"""The job that leads to `note_ends`."""
_MAX_ID_PREFIX = 1000
_NO_COMMIT = Committed(0, -1, "", 0, "")


class GroupIsGone(IllegalGeneration):
    """The newer versions of OffsetCommit have a code of its own for this."""


class GroupCoordinator:
    def __init__(
        self,
        records: Mapping[bytes, bytes],
        config: BrokerConfig,
        catalog: Catalog,
        unique: Callable[[], str],
        undecided: Iterable[tuple[int, bytes, bytes]] = (),
    ) -> None:
        """`records` is what the log holds, and `unique` gives the random part of each new member id."""
        self._config = config
        self._catalog, self._topic_id = catalog, catalog.topic_id
        self._unique = unique
        self._limits = Limits(config.group_max_size, config.group_initial_rebalance_delay_ms)
        saved, self._offsets, former, consumer_groups = stored.read_all(records)
        self._former = FormerOffsets(former)
        self._by_topic: dict[str, dict[tuple[str, int], int]] = {}
        """The same offsets by topic, then by group and partition. Retention asks for one topic at a time."""
        for name, offsets in self._offsets.items():
            for partition, committed in offsets.items():
                self._index(name, partition, committed)
        self._groups: dict[str, Group] = {name: ClassicGroup(name, self._limits) for name in self._offsets}
        self._groups |= {name: ClassicGroup(name, self._limits, view) for name, view in saved.items()}
        self._groups |= {name: ConsumerGroup(name, catalog, each) for name, each in consumer_groups.items()}
        self._undecided: PendingWrites[tuple[str, Partition], Committed] = PendingWrites()
        for producer_id, key, value in undecided:
            for name, offsets in stored.read_all({key: value}).offsets.items():
                self._groups.setdefault(name, ClassicGroup(name, self._limits))
                for partition, committed in offsets.items():
                    self._undecided.add(producer_id, (name, partition), committed)
        self._waiters: list[tuple[float, str]] = []
        self._waiter_at: dict[str, float] = {}
        self._expiry_at = math.inf

    @property
    def deadline(self) -> float:
        return min(self._expiry_at, self._waiters[0][0] if self._waiters else math.inf)

    def resume(self, step: Step) -> None:
        for group in self._groups.values():
            group.resume(step)
            self._watch(group)
        self.follow_topics(step)
        self.expire(step)

    def tick(self, step: Step) -> None:
        while self._waiters and self._waiters[0][0] <= step.now:
            at, group_id = heapq.heappop(self._waiters)
            if self._waiter_at.get(group_id) == at:
                del self._waiter_at[group_id]
                if group := self._groups.get(group_id):
                    group.tick(step)
                    self._settle(step, group)
        if self._expiry_at <= step.now:
            self.expire(step)

    def join(self, step: Step, group_id: str, request: JoinRequest, ticket: Ticket) -> None:
        self._check_join(group_id, request)
        known = self._joinable(group_id) if request.member_id else self._groups.get(group_id)
        is_vacant = isinstance(known, ConsumerGroup) and known.is_unused
        group = known if known and not is_vacant else ClassicGroup(group_id, self._limits)
        new_id = f"{(request.instance_id or request.client_id)[:_MAX_ID_PREFIX]}-{self._unique()}"
        try:
            group.join(step, request, new_id, ticket)
            if known and is_vacant:
                known.erase(step)
            self._groups[group_id] = group
        finally:
            self._settle(step, group)

    def consumer_heartbeat(
        self, step: Step, group_id: str, request: HeartbeatRequest, match: Callable[[str], frozenset[str]]
    ) -> HeartbeatResult:
        """`match` gives the topics that fit a pattern."""
        if request.regex:
            match(request.regex)  # It may be refused, and nothing must have changed by then.
        group = self._groups.get(group_id)
        if not isinstance(group, ConsumerGroup):
            if request.epoch != JOINING:
                raise GroupIdNotFound(f"Consumer group {group_id[:200]} not found. Join it as a new member.")
            if isinstance(group, ClassicGroup):
                group = upgraded(step, group, self._catalog)
            else:
                group = ConsumerGroup(group_id, self._catalog)
            self._groups[group_id] = group
        try:
            return group.consumer_heartbeat(step, request, match)
        finally:
            self._settle(step, group)

    def sync(self, step: Step, group_id: str, request: SyncRequest, ticket: Ticket) -> None:
        group = self._joinable(group_id)
        group.sync(step, request, ticket)
        self._watch(group)

    def heartbeat(self, step: Step, group_id: str, caller: MemberIdentity) -> None:
        group = self._joinable(group_id)
        try:
            group.heartbeat(step, caller)  # It only puts a deadline off, and `tick` finds the later one.
        except RebalanceInProgress:
            if isinstance(group, ConsumerGroup):  # Where it also sets one.
                self._watch(group)
            raise

    def leave(
        self, step: Step, group_id: str, callers: Sequence[MemberIdentity]
    ) -> list[CordwoodError | None]:
        group = self._joinable(group_id)
        outcomes: list[CordwoodError | None] = []
        for caller in callers:
            try:
                group.leave(step, caller)
                outcomes.append(None)
            except CordwoodError as error:
                outcomes.append(error)
        self._settle(step, group)
        return outcomes

    def commit(
        self,
        step: Step,
        group_id: str,
        caller: MemberIdentity,
        offsets: Mapping[Partition, Commit],
        producer: ProducerIdAndEpoch | None = None,
    ) -> Refusals:
        """Store each offset that can be, and return why the others cannot. A producer's await its marker."""
        _check_group_id(group_id)
        step.producer = producer
        if group := self._groups.get(group_id):
            group.admit_commit(step, caller, offsets)
        elif caller.generation >= 0:
            raise GroupIsGone(f"Group {group_id!r} no longer exists. Join again.")
        refusals: Refusals = {}
        limit = min(self._config.offset_metadata_max_bytes, wire.MAX_STRING_BYTES)
        for partition, commit in offsets.items():
            if (topic_id := self._topic_id(partition)) is None:
                refusals[partition] = no_partition(partition)
            elif len(commit.metadata) > limit or not wire.fits_string(commit.metadata):
                refusals[partition] = OffsetMetadataTooLarge(
                    f"The metadata of an offset must be text of at most {limit:,} characters. "
                    "Send less, or raise the broker's offset.metadata.max.bytes."
                )
            else:
                committed = Committed(*commit, step.now_ms, topic_id)
                if producer:
                    self._undecided.add(producer.producer_id, (group_id, partition), committed)
                else:
                    self._undecided.supersede((group_id, partition))
                    self._store(group_id, partition, committed)
                step.writes.append((stored.offset_key(group_id, partition), stored.offset_value(committed)))
        if group is None and len(refusals) < len(offsets):
            self._groups[group_id] = ClassicGroup(group_id, self._limits)
        return refusals

    def offsets(self, group_id: str, caller: MemberIdentity | None = None) -> dict[Partition, Committed]:
        if caller and (group := self._groups.get(group_id)):
            group.admit_fetch(caller)
        return dict(self._offsets.get(group_id, {}))

    def unstable(self, group_id: str) -> set[Partition]:
        """Where an open transaction may yet change the group's offset."""
        return {partition for _, (name, partition), _ in self._undecided if name == group_id}

    def end_transaction(self, producer_id: int, *, commit: bool) -> None:
        """The producer's marker is now in the log."""
        for (group_id, partition), committed in self._undecided.end(producer_id, commit=commit).items():
            self._store(group_id, partition, committed)

    def positions(self, topic: str | None) -> list[GroupPosition]:
        """In one topic, or in all. Those that have expired are among them."""
        return [
            GroupPosition(group_id, name, index, offset)
            for name in (self._by_topic if topic is None else [topic])
            for (group_id, index), offset in self._by_topic.get(name, {}).items()
        ] + self.expired_positions(topic)

    def expired_positions(self, topic: str | None) -> list[GroupPosition]:
        return [
            GroupPosition(key.group_id, *key.partition, former.committed.offset)
            for key, former in self._former.items(topic)
            if former.has_expired
            and key.topic_id == self._topic_id(key.partition)
            and not self._has_offset(key)
        ]

    def commits(self, group_id: str, partitions: Sequence[Partition], topic_id: str) -> Commits:
        found = map(self._offsets.get(group_id, {}).get, partitions)
        valid = [each if each and each.topic_id == topic_id else _NO_COMMIT for each in found]
        return Commits(
            [each.offset if each.offset > 0 else 0 for each in valid], [each.committed_ms for each in valid]
        )

    def topics_of_unknown_end(self) -> set[str]:
        """The ids of those that `note_ends` has yet to hear of."""
        return {
            key.topic_id
            for key, former in self._former.items()
            if former.has_expired and former.end_offset < 0
        }

    def note_ends(self, step: Step, ends: Mapping[tuple[str, int], int]) -> None:
        """An expired offset is remembered until what the log now holds after it is gone."""
        for key, former in self._former.items():
            end_offset = ends.get((key.topic_id, key.partition[1]))
            if former.has_expired and former.end_offset < 0 and end_offset is not None:
                self._former.put(step, key, former._replace(end_offset=end_offset))
        self._review_former(step)

    def listing(self) -> list[GroupSummary]:
        return [group.summary() for group in self._groups.values()]

    def describe(self, group_id: str) -> GroupView | ConsumerGroupView:
        view = self._existing(group_id).view()
        if isinstance(view, ConsumerGroupView) or view.state is GroupState.STABLE:
            return view
        # Until the rebalance ends, these belong to a generation that is over or not yet agreed.
        members = tuple(member._replace(metadata=b"", assignment=b"") for member in view.members)
        return view._replace(protocol=None, members=members)

    def delete(self, step: Step, group_id: str) -> None:
        former = self._former.keys_of(group_id)
        if group_id in self._groups or not former:
            group = self._existing(group_id)
            if group.state is not GroupState.EMPTY:
                raise _in_use(group)
            self._forget(step, group_id)
        for key in former:
            self._former.drop(step, key)

    def delete_offsets(self, step: Step, group_id: str, partitions: Collection[Partition]) -> Refusals:
        group = self._existing(group_id)
        if (subscribed := group.subscribed_topics()) is None:
            raise _in_use(group)
        refusals: Refusals = {}
        for partition in partitions:
            if self._topic_id(partition) is None:
                refusals[partition] = no_partition(partition)
            elif partition[0] in subscribed:
                refusals[partition] = GroupSubscribedToTopic(
                    f"Group {group_id!r} is subscribed to topic {partition[0]!r}. Stop its members first."
                )
        self._drop(step, group_id, [each for each in partitions if each not in refusals])
        for key in self._former.keys_of(group_id):
            if key.partition in partitions and key.partition not in refusals:
                self._former.drop(step, key)
        return refusals

    def follow_topics(self, step: Step) -> None:
        """Drop the offsets of deleted topics, and restore those of topics that were brought back."""
        for group_id, offsets in list(self._offsets.items()):
            gone = [each for each, committed in offsets.items() if committed.topic_id != self._topic_id(each)]
            restorable = [each for each in gone if self._catalog.may_come_back(offsets[each].topic_id)]
            self._remember(step, group_id, restorable, has_expired=False)
            self._drop(step, group_id, gone)
        for _, (group_id, partition), committed in list(self._undecided):
            if committed.topic_id != self._topic_id(partition):
                self._drop(step, group_id, [partition])
        self._review_former(step)

    def expire(self, step: Step) -> None:
        """Drop the offsets that have been of no use for the whole retention, and groups left with none."""
        self._expiry_at = step.now + self._config.offsets_retention_check_interval_ms / 1000
        limit_ms = step.now_ms - self._config.offsets_retention_minutes * 60_000
        in_transaction = {group_id for _, (group_id, _), _ in self._undecided}
        for group in [each for each in self._groups.values() if each.id not in in_transaction]:
            self._forget_future(group, step.now_ms)
            is_empty = group.state is GroupState.EMPTY
            may_expire = group.changed_ms <= limit_ms if is_empty else group.state is GroupState.STABLE
            if may_expire and (subscribed := group.subscribed_topics()) is not None:
                offsets = self._offsets.get(group.id, {}).items()
                old = [
                    partition
                    for partition, committed in offsets
                    if committed.committed_ms <= limit_ms
                    and partition[0] not in subscribed
                    and not self._catalog.is_held_by(group.id, committed.topic_id)
                ]
                self._remember(step, group.id, old, has_expired=True)
                self._drop(step, group.id, old)
            if group.is_unused and group.id not in self._offsets:
                self._forget(step, group.id)
        self._review_former(step)
        if self.topics_of_unknown_end():
            step.jobs.append(FIND_ENDS)

    def _remember(
        self, step: Step, group_id: str, partitions: Iterable[Partition], *, has_expired: bool
    ) -> None:
        for partition in partitions:
            committed = self._offsets[group_id][partition]
            if committed.offset >= 0:
                self._former.put(
                    step, FormerKey(group_id, partition, committed.topic_id), Former(committed, has_expired)
                )

    def _review_former(self, step: Step) -> None:
        for key, former in self._former.items():
            if key.topic_id != self._topic_id(key.partition):
                is_spent = not self._catalog.may_come_back(key.topic_id)
            elif former.has_expired:
                unread_from = max(
                    former.committed.offset, self._catalog.start_offset(key.topic_id, key.partition[1])
                )
                is_spent = self._has_offset(key) or 0 <= former.end_offset <= unread_from
            else:
                is_spent = True
                self._restore(step, key, former.committed._replace(committed_ms=step.now_ms))
            if is_spent:
                self._former.drop(step, key)

    def _restore(self, step: Step, key: FormerKey, committed: Committed) -> None:
        if not self._has_offset(key):
            self._groups.setdefault(key.group_id, ClassicGroup(key.group_id, self._limits))
            self._store(key.group_id, key.partition, committed)
            step.writes.append(
                (stored.offset_key(key.group_id, key.partition), stored.offset_value(committed))
            )

    def _has_offset(self, key: FormerKey) -> bool:
        return key.partition in self._offsets.get(key.group_id, ())

    def _store(self, group_id: str, partition: Partition, committed: Committed) -> None:
        self._offsets.setdefault(group_id, {})[partition] = committed
        self._index(group_id, partition, committed)

    def _index(self, group_id: str, partition: Partition, committed: Committed) -> None:
        self._by_topic.setdefault(partition[0], {})[group_id, partition[1]] = committed.offset

    def _unindex(self, group_id: str, partition: Partition) -> None:
        of_topic = self._by_topic[partition[0]]
        del of_topic[group_id, partition[1]]
        if not of_topic:
            del self._by_topic[partition[0]]

    def _forget_future(self, group: Group, now_ms: int) -> None:
        """What is dated before the clock went back starts its retention now."""
        group.changed_ms = min(group.changed_ms, now_ms)
        offsets = self._offsets.get(group.id, {})
        for partition, committed in offsets.items():
            if committed.committed_ms > now_ms:
                offsets[partition] = committed._replace(committed_ms=now_ms)

    def _drop(self, step: Step, group_id: str, partitions: Iterable[Partition]) -> None:
        offsets = self._offsets.get(group_id, {})
        for partition in partitions:
            was_undecided = self._undecided.supersede((group_id, partition))
            if was_committed := offsets.pop(partition, None):
                self._unindex(group_id, partition)
            if was_committed or was_undecided:
                step.writes.append((stored.offset_key(group_id, partition), None))
        if not offsets:
            self._offsets.pop(group_id, None)

    def _forget(self, step: Step, group_id: str) -> None:
        self._drop(step, group_id, [*self._offsets.get(group_id, ()), *sorted(self.unstable(group_id))])
        self._groups.pop(group_id).erase(step)

    def _settle(self, step: Step, group: Group) -> None:
        """After its members may have changed."""
        is_classic = isinstance(group, ConsumerGroup) and 0 < len(group.members) == group.classic_count
        if isinstance(group, ConsumerGroup) and is_classic and self._catalog.config(group.id).may_downgrade:
            group = self._groups[group.id] = downgraded(step, group, self._limits)
        self._watch(group)

    def _watch(self, group: Group) -> None:
        if (deadline := group.deadline) < self._waiter_at.get(group.id, math.inf):
            self._waiter_at[group.id] = deadline
            heapq.heappush(self._waiters, (deadline, group.id))

    def _existing(self, group_id: str) -> Group:
        if group := self._groups.get(group_id):
            return group
        raise GroupIdNotFound(f"Group {group_id[:200]!r} does not exist. List the groups to find its name.")

    def _joinable(self, group_id: str) -> Group:
        if group := self._groups.get(group_id):
            return group
        if not group_id:
            raise _no_group_id()
        raise UnknownMemberId(f"Group {group_id[:200]!r} does not exist. Join it as a new member.")

    def _check_join(self, group_id: str, request: JoinRequest) -> None:
        if not group_id:
            raise _no_group_id()
        _check_group_id(group_id)
        low, high = self._config.group_min_session_timeout_ms, self._config.group_max_session_timeout_ms
        if not low <= request.session_timeout_ms <= high:
            raise InvalidSessionTimeout(
                f"session.timeout.ms is {request.session_timeout_ms}, but must be from {low} to {high}. "
                "Change it, or the broker's group.min.session.timeout.ms or group.max.session.timeout.ms."
            )
        names = request.instance_id or "", request.client_id, request.protocol_type, *request.protocols
        if not all(map(wire.fits_string, names)):
            raise InvalidRequest(f"Ids and names must be text of at most {wire.MAX_STRING_BYTES:,} bytes.")


def _check_group_id(group_id: str) -> None:
    if not wire.fits_string(group_id):
        raise InvalidGroupId(f"A group id must be text of at most {wire.MAX_STRING_BYTES:,} bytes.")


def _no_group_id() -> InvalidGroupId:
    return InvalidGroupId("The group id is empty. Set group.id.")


def no_partition(partition: Partition) -> CordwoodError:
    topic, index = partition
    try:
        check_name(topic)
    except InvalidTopic as error:
        return error
    return UnknownTopicOrPartition(
        f"There is no partition {index} of a topic {topic[:260]!r}. Check the name."
    )


def _in_use(group: Group) -> NonEmptyGroup:
    return NonEmptyGroup(f"Group {group.id!r} has {len(group.view().members)} member(s). Stop them first.")
