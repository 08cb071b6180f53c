"""What the coordinator needs of a group under either protocol, and what a group needs of the cluster."""

from collections.abc import Iterable, Set
from typing import Protocol

from cordwood.config.groups import GroupConfig
from cordwood.coordinator.machine import Partition, Step, Ticket
from cordwood.groups.messages import (
    ConsumerGroupView,
    GroupState,
    GroupSummary,
    GroupView,
    JoinRequest,
    MemberIdentity,
    SyncRequest,
)


class Catalog(Protocol):
    @property
    def version(self) -> int:
        """Rises whenever a topic is made, grown or deleted."""

    def topic_id(self, partition: Partition) -> str | None:
        """None if there is no such partition."""

    def find(self, name: str) -> tuple[str, int] | None:
        """A topic's id, and how many partitions it has."""

    def name_of(self, topic_id: str) -> str | None: ...

    def may_come_back(self, topic_id: str) -> bool:
        """Whether the topic is deleted, and that can be undone."""

    def is_held_by(self, group_id: str, topic_id: str) -> bool: ...
    def start_offset(self, topic_id: str, index: int) -> int: ...
    def config(self, group_id: str) -> GroupConfig: ...


class Group(Protocol):
    id: str
    changed_ms: int
    """While it is empty: since when, in broker time."""

    @property
    def state(self) -> GroupState: ...
    @property
    def deadline(self) -> float: ...
    @property
    def is_unused(self) -> bool:
        """It has no member, and expects none."""

    def summary(self) -> GroupSummary: ...
    def view(self) -> GroupView | ConsumerGroupView: ...
    def subscribed_topics(self) -> Set[str] | None:
        """None if that cannot be told, so that any topic may be in use."""

    def resume(self, step: Step) -> None:
        """A new coordinator gives every member a whole session in which to find it."""

    def tick(self, step: Step) -> None: ...
    def erase(self, step: Step) -> None:
        """Remove its records from the log, other than offsets."""

    # The requests of the classic protocol. Both kinds of group take them.
    def join(self, step: Step, request: JoinRequest, new_id: str, ticket: Ticket) -> None: ...
    def sync(self, step: Step, request: SyncRequest, ticket: Ticket) -> None: ...
    def heartbeat(self, step: Step, caller: MemberIdentity) -> None: ...
    def leave(self, step: Step, caller: MemberIdentity) -> None: ...

    def admit_commit(self, step: Step, caller: MemberIdentity, partitions: Iterable[Partition]) -> None:
        """Raise unless the caller may commit there. `step` says whether that is in a transaction."""

    def admit_fetch(self, caller: MemberIdentity) -> None: ...
