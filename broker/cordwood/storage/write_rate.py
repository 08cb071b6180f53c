"""How fast a log has grown lately."""

from collections import deque

_SAMPLE_MS = 10_000
_WINDOW_MS = 300_000
_MIN_SPAN_MS = 1_000


class WriteRate:
    __slots__ = ("_samples", "_since_ms", "total_bytes")

    def __init__(self) -> None:
        self.total_bytes = 0
        """Since the log was opened."""
        self._since_ms = -_SAMPLE_MS
        self._samples: deque[tuple[int, int]] = deque(maxlen=_WINDOW_MS // _SAMPLE_MS + 1)

    def note(self, size: int, now_ms: int) -> None:
        if not 0 <= now_ms - self._since_ms < _SAMPLE_MS:
            self._since_ms = now_ms
            self._samples.append((now_ms, self.total_bytes))
        self.total_bytes += size

    def bytes_per_second(self, now_ms: int) -> float:
        """From the first write of the last five minutes until now."""
        for at_ms, before in tuple(self._samples):
            if 0 <= now_ms - at_ms <= _WINDOW_MS:
                return (self.total_bytes - before) * 1000 / max(now_ms - at_ms, _MIN_SPAN_MS)
        return 0
