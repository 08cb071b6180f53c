"""What goes into the coordinator and comes out of it, whichever door it came through."""

from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, TypeAlias

NO_GENERATION = -1
JOINING, LEAVING, LEAVING_FOR_NOW = 0, -1, -2
"""The epochs by which a member says so. The last is for a static member that will be back."""

PartitionById: TypeAlias = tuple[str, int]
"""A topic's id, and an index."""


class GroupState(StrEnum):
    EMPTY = "Empty"
    PREPARING = "PreparingRebalance"
    COMPLETING = "CompletingRebalance"
    STABLE = "Stable"
    ASSIGNING = "Assigning"
    RECONCILING = "Reconciling"


class GroupType(StrEnum):
    CLASSIC = "classic"
    CONSUMER = "consumer"


class MemberIdentity(NamedTuple):
    """Who a request says it is from. The default is someone outside the group."""

    member_id: str = ""
    generation: int = NO_GENERATION
    instance_id: str | None = None

    @property
    def is_outsider(self) -> bool:
        return self.generation < 0 and not self.member_id and not self.instance_id


@dataclass(frozen=True, slots=True)
class JoinRequest:
    member_id: str
    """Empty for a new member."""
    instance_id: str | None
    client_id: str
    client_host: str
    session_timeout_ms: int
    rebalance_timeout_ms: int
    protocol_type: str
    protocols: Mapping[str, bytes]
    """The member's metadata under each protocol that it can use, the preferred first."""
    wants_id_first: bool = False
    """A new member gets its id and joins again with it, so a lost reply adds no member (KIP-394)."""
    can_skip_assignment: bool = False


class SyncRequest(NamedTuple):
    caller: MemberIdentity
    assignments: Mapping[str, bytes]
    """By member id. Only the leader's count."""
    protocol_type: str | None = None
    protocol: str | None = None


class IdOffer(NamedTuple):
    member_id: str


class MemberView(NamedTuple):
    """In the order of the stored record."""

    member_id: str
    instance_id: str | None
    client_id: str
    client_host: str
    rebalance_timeout_ms: int
    session_timeout_ms: int
    metadata: bytes
    assignment: bytes


class JoinResult(NamedTuple):
    member_id: str
    generation: int
    protocol_type: str
    protocol: str
    leader: str
    members: tuple[MemberView, ...]
    """Given to the leader alone."""
    skip_assignment: bool = False


class SyncResult(NamedTuple):
    protocol_type: str
    protocol: str
    assignment: bytes


class GroupView(NamedTuple):
    state: GroupState
    protocol_type: str
    """Empty for a group that only stores offsets."""
    generation: int
    protocol: str | None
    leader: str | None
    changed_ms: int
    """When it came into its state, in broker time."""
    members: tuple[MemberView, ...]


class GroupSummary(NamedTuple):
    group_id: str
    protocol_type: str
    state: GroupState
    type: GroupType = GroupType.CLASSIC


class HeartbeatRequest(NamedTuple):
    """Of the consumer protocol. None, and a timeout of -1, leave a field as it was."""

    member_id: str
    epoch: int
    client_id: str = ""
    client_host: str = ""
    instance_id: str | None = None
    rack_id: str | None = None
    rebalance_timeout_ms: int = -1
    topics: Collection[str] | None = None
    regex: str | None = None
    assignor: str | None = None
    owned: Set[PartitionById] | None = None


class HeartbeatResult(NamedTuple):
    member_id: str
    epoch: int
    interval_ms: int = 0
    assignment: Collection[PartitionById] | None = None
    """None if the member has been told."""


class ConsumerView(NamedTuple):
    member_id: str
    instance_id: str | None
    rack_id: str | None
    client_id: str
    client_host: str
    epoch: int
    topics: list[str]
    regex: str | None
    assignment: list[PartitionById]
    target: list[PartitionById]
    type: GroupType
    """The protocol that the member itself speaks."""


class ConsumerGroupView(NamedTuple):
    state: GroupState
    epoch: int
    assignment_epoch: int
    assignor: str
    members: list[ConsumerView]


class Commit(NamedTuple):
    offset: int
    leader_epoch: int = -1
    metadata: str = ""


class Committed(NamedTuple):
    offset: int
    leader_epoch: int
    metadata: str
    committed_ms: int
    topic_id: str
    """Tells the topic from a later one of the same name."""


def by_topic(partitions: Iterable[tuple[str, int]]) -> dict[str, list[int]]:
    """By names or by ids, in order."""
    topics: dict[str, list[int]] = {}
    for topic, index in sorted(partitions):
        topics.setdefault(topic, []).append(index)
    return topics
