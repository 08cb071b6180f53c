"""One member: what it asked for, and each step from the partitions that it has to those that it should."""

import math
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from cordwood.groups.messages import HeartbeatRequest, PartitionById


class ClassicTerms(NamedTuple):
    session_timeout_ms: int
    protocols: Mapping[str, bytes]


class Terms(NamedTuple):
    instance_id: str | None = None
    rack_id: str | None = None
    client_id: str = ""
    client_host: str = ""
    topics: frozenset[str] = frozenset()
    regex: str | None = None
    rebalance_timeout_ms: int = -1
    assignor: str | None = None
    matched: frozenset[str] = frozenset()
    """The topics that fit `regex`, of those that the member may see."""
    classic: ClassicTerms | None = None
    """Set if it speaks the classic protocol."""

    @property
    def subscription(self) -> frozenset[str]:
        return self.topics | self.matched if self.matched else self.topics

    def updated(self, request: HeartbeatRequest, match: Callable[[str], frozenset[str]]) -> "Terms":
        regex = self.regex if request.regex is None else request.regex or None
        return Terms(
            self.instance_id,
            request.rack_id or self.rack_id,
            request.client_id,
            request.client_host,
            self.topics if request.topics is None else frozenset(request.topics),
            regex,
            self.rebalance_timeout_ms if request.rebalance_timeout_ms == -1 else request.rebalance_timeout_ms,
            request.assignor or self.assignor,
            match(regex) if regex else frozenset(),
        )


class Progress(IntEnum):
    """With Kafka's numbers."""

    STABLE = 0
    REVOKING = 1
    """It must give up some partitions before it gets the next epoch."""
    AWAITING = 2
    """Others have yet to give up some of its partitions."""


class Assignment(NamedTuple):
    epoch: int = 0
    previous_epoch: int = 0
    progress: Progress = Progress.STABLE
    assigned: Mapping[PartitionById, int] = {}
    """Each with the epoch since which the member has had it."""
    revoking: Mapping[PartitionById, int] = {}

    @property
    def held(self) -> dict[PartitionById, int]:
        """Nobody else may be given these."""
        return {**self.assigned, **self.revoking}


@dataclass(slots=True)
class Member:
    id: str
    terms: Terms = field(default_factory=Terms)
    current: Assignment = field(default_factory=Assignment)
    target: Set[PartitionById] = frozenset()
    expires_at: float = math.inf
    due_at: float = math.inf
    """By when it must have revoked, or under the classic protocol joined or synced."""


def reconciled(
    current: Assignment,
    target: Set[PartitionById],
    target_epoch: int,
    owned: Set[PartitionById] | None,
    is_free: Callable[[PartitionById], bool],
) -> Assignment:
    """The next step. `owned` is what the member says it still reads, or None if it has not said."""
    if current.progress is Progress.STABLE and current.epoch == target_epoch:
        return current
    if current.revoking and (owned is None or not owned.isdisjoint(current.revoking)):
        return current
    kept = {each: epoch for each, epoch in current.assigned.items() if each in target}
    revoking = {each: epoch for each, epoch in current.assigned.items() if each not in target}
    if revoking and (owned is None or not owned.isdisjoint(revoking)):
        return Assignment(current.epoch, current.epoch, Progress.REVOKING, kept, revoking)
    kept |= {
        each: target_epoch
        for each in sorted(target - kept.keys())
        if each in current.revoking or is_free(each)
    }
    progress = Progress.STABLE if len(kept) == len(target) else Progress.AWAITING
    if (target_epoch, progress, kept) == (current.epoch, current.progress, current.assigned):
        return current
    return Assignment(target_epoch, current.epoch, progress, kept)
