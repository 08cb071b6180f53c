"""What goes into the coordinator and comes out of it, whichever door it came through."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

NO_GENERATION = -1


class GroupState(StrEnum):
    EMPTY = "Empty"
    PREPARING = "PreparingRebalance"
    COMPLETING = "CompletingRebalance"
    STABLE = "Stable"


class MemberIdentity(NamedTuple):
    """Who a request says it is from. The default is someone outside the group."""

    member_id: str = ""
    generation: int = NO_GENERATION
    instance_id: str | None = None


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
