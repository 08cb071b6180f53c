"""Limits the rate at which replicas that are out of sync are copied, on one side of the copying (KIP-73)."""

from collections.abc import Collection

from cordwood.config import NEVER
from cordwood.platform import Clock
from cordwood.replica.replica import Replica

_STEPS_PER_SECOND = 10


def is_throttled(replica: Replica, follower: int, listed: Collection[str], here: int) -> bool:
    """Every copy that a reassignment adds is, and any other that the topic lists for this broker."""
    state = replica.state
    return follower not in state.isr and (
        follower in state.adding or "*" in listed or f"{replica.partition.partition}:{here}" in listed
    )


class Throttle:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._rate = NEVER
        self._owed_bytes = 0.0
        self._counted_at = 0.0

    def pause_seconds(self, rate: int) -> float:
        """Until more may be copied, at that many bytes a second from now on."""
        now = self._clock.monotonic()
        self._owed_bytes -= (now - self._counted_at) * self._rate
        self._rate, self._counted_at = max(rate, 1), now
        # It may run a step ahead, so that the time of a round trip is not lost.
        self._owed_bytes = max(-self.step_bytes, self._owed_bytes)
        return max(0, self._owed_bytes / self._rate)

    @property
    def step_bytes(self) -> int:
        return self._rate // _STEPS_PER_SECOND

    def charge(self, size_bytes: int) -> None:
        self._owed_bytes += size_bytes
