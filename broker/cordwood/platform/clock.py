"""The two clocks. What is dated uses wall time, which may jump; timeouts use monotonic time."""

import time
from typing import Protocol


class Clock(Protocol):
    def now_ms(self) -> int:
        """Milliseconds since 1970."""

    def monotonic(self) -> float:
        """Seconds since any fixed moment."""


class SystemClock:
    monotonic = staticmethod(time.monotonic)

    def now_ms(self) -> int:
        return time.time_ns() // 1_000_000


class BrokerClock:
    """Broker time: wall time plus an offset, which is 0 unless the simulated clock was advanced."""

    def __init__(self, wall: Clock) -> None:
        self.wall = wall
        self.monotonic = wall.monotonic
        self.offset_ms = 0

    def now_ms(self) -> int:
        return self.wall.now_ms() + self.offset_ms
