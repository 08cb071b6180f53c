"""What a state machine kept in an internal topic looks like to the shard that runs it. No I/O, no clock."""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeAlias

Partition: TypeAlias = tuple[str, int]
Ticket: TypeAlias = object
"""Stands for a caller who waits for a reply. A machine only keeps it and hands it back."""


class ProducerIdAndEpoch(NamedTuple):
    """A producer, as its batches name it."""

    producer_id: int
    epoch: int


@dataclass(slots=True)
class Step:
    """One event's time going in, and its writes and replies coming out."""

    now: float
    """Monotonic seconds, for timeouts."""
    now_ms: int
    """Broker time, for whatever is dated."""
    clock_offset_ms: int = 0
    """How far the simulated clock has put broker time ahead."""
    writes: list[tuple[bytes, bytes | None]] = field(default_factory=list)
    """Keys and values, in order. None removes a key."""
    replies: list[tuple[Ticket, object]] = field(default_factory=list)
    """A reply that is an exception is raised at the caller."""
    producer: ProducerIdAndEpoch | None = None
    """Set if the writes belong to this producer's open transaction."""
    jobs: list[str] = field(default_factory=list)
    """Keys for which there is work to do outside the machine."""

    @property
    def wall_ms(self) -> int:
        return self.now_ms - self.clock_offset_ms


class StateMachine(Protocol):
    """It changes at once, ahead of its log. The shard holds replies back until the log has caught up."""

    def resume(self, step: Step) -> None:
        """The first event after loading."""

    def tick(self, step: Step) -> None:
        """Do what is due."""

    @property
    def deadline(self) -> float:
        """When to tick next. It may be early, but never late."""
