"""What the planner decides, and why. A reason holds its numbers; wording is added at the edge."""

from dataclasses import dataclass
from typing import TypeAlias

# Why a prefix of the log goes.


@dataclass(frozen=True, slots=True)
class Expired:
    limit_ms: int


@dataclass(frozen=True, slots=True)
class OverSize:
    size_bytes: int
    limit_bytes: int


@dataclass(frozen=True, slots=True)
class Requested:
    """Somebody asked, with delete-records."""


@dataclass(frozen=True, slots=True)
class OverTopicSize:
    limit_bytes: int


@dataclass(frozen=True, slots=True)
class OverDiskBudget:
    limit_bytes: int


@dataclass(frozen=True, slots=True)
class Consumed:
    """Every holding group read it that long ago."""

    limit_ms: int


RemovalReason: TypeAlias = Expired | Consumed | OverSize | OverTopicSize | OverDiskBudget | Requested

# Why the rest stays, or is not compacted yet.


@dataclass(frozen=True, slots=True)
class NotInPolicy:
    """`cleanup.policy` does not ask for this kind of cleaning."""


@dataclass(frozen=True, slots=True)
class NothingToClean:
    """The log is empty or, for compaction, has had no write since the last round."""


@dataclass(frozen=True, slots=True)
class WithinLimits:
    timestamp_ms: int
    """What dates the oldest batch (in Kafka mode, segment) that is left."""


@dataclass(frozen=True, slots=True)
class Uncommitted:
    """What comes next is not committed yet, or lies behind an open transaction."""

    stable_offset: int


@dataclass(frozen=True, slots=True)
class Paused:
    """`cordwood.removal.paused` is set."""


@dataclass(frozen=True, slots=True)
class Held:
    """A holding group has yet to commit past what comes next, or its position is unknown."""


@dataclass(frozen=True, slots=True)
class AwaitingUndoWindow:
    """What compaction removes cannot be brought back."""

    until_ms: int


@dataclass(frozen=True, slots=True)
class InActiveSegment:
    base_offset: int


@dataclass(frozen=True, slots=True)
class TooYoung:
    timestamp_ms: int
    min_lag_ms: int


@dataclass(frozen=True, slots=True)
class BelowRatio:
    ratio: float
    limit: float


@dataclass(frozen=True, slots=True)
class BackingOff:
    last_round_ms: int


WaitReason: TypeAlias = (
    NotInPolicy
    | NothingToClean
    | WithinLimits
    | Uncommitted
    | Paused
    | Held
    | AwaitingUndoWindow
    | InActiveSegment
    | TooYoung
    | BelowRatio
    | BackingOff
)

# Why a round of compaction starts.


@dataclass(frozen=True, slots=True)
class Dirty:
    ratio: float


@dataclass(frozen=True, slots=True)
class Overdue:
    max_lag_ms: int


@dataclass(frozen=True, slots=True)
class HorizonPassed:
    horizon_ms: int


RoundReason: TypeAlias = Dirty | Overdue | HorizonPassed | Expired | OverSize | Requested


@dataclass(frozen=True, slots=True)
class Remove:
    """Move the start of the log from `start` to `end`."""

    start: int
    end: int
    reason: RemovalReason


@dataclass(frozen=True, slots=True)
class Wait:
    """Nothing to do until `due_ms`, or until a commit finds the log at `due_size` bytes or more."""

    reason: WaitReason
    due_ms: int | None = None
    due_size: int | None = None


@dataclass(frozen=True, slots=True)
class Retention:
    removals: tuple[Remove, ...]
    unlink_before: int
    """The segments that end at or before this offset can go from the disk."""
    wait: Wait


@dataclass(frozen=True, slots=True)
class Round:
    """Compact the log below `end`, where the keys from `start` on supersede earlier ones.

    With `start == end` nothing is superseded, and only the segments with an expired tombstone are rewritten.
    """

    start: int
    end: int
    reason: RoundReason


def soonest(*moments: int | None) -> int | None:
    return min((moment for moment in moments if moment is not None), default=None)
