"""Wall time that moves only when a test says so."""

import time

START_MS = 1_700_000_000_000


class ManualClock:
    monotonic = staticmethod(time.monotonic)

    def __init__(self, now_ms=START_MS):
        self._now_ms = now_ms

    def now_ms(self):
        return self._now_ms

    def advance(self, ms):
        """A negative step sets the clock back."""
        self._now_ms += ms
