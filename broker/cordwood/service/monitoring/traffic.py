"""Counters on the paths of writes and reads. They must cost next to nothing."""

import asyncio
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass

from cordwood.metadata import keys
from cordwood.metadata.cache import MetadataCache, MetadataDelta
from cordwood.platform import Clock

LATENCY_BOUNDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5, 30)
"""In seconds."""
_SAMPLE_SECONDS = 0.02


@dataclass(slots=True)
class Volume:
    count: int = 0
    size_bytes: int = 0


class Traffic:
    """What flows in one direction."""

    def __init__(self, metadata: MetadataCache, clock: Clock) -> None:
        self.by_topic_id: defaultdict[str, Volume] = defaultdict(Volume)
        self.latency = Latency(clock)
        self._metadata = metadata
        metadata.listeners.append(self._forget_deleted)

    def _forget_deleted(self, change: MetadataDelta) -> None:
        if keys.TOPICS in change.kinds:
            for topic_id in self.by_topic_id.keys() - self._metadata.topics_by_id.keys():
                del self.by_topic_id[topic_id]


class Latency:
    """A histogram of a sample of the requests. The others pay only for a look at `wants_sample`."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.wants_sample = True
        self.counts = [0] * (len(LATENCY_BOUNDS) + 1)
        """One for each bound, and one for all that took longer."""
        self.total_seconds = 0.0

    def sample(self, began: float, until: asyncio.Future[None] | None = None) -> None:
        """Note the time from `began`, in monotonic time, to now or to the end of `until`."""
        self.wants_sample = False
        asyncio.get_running_loop().call_later(_SAMPLE_SECONDS, self._want_another)
        if until is None:
            self._note(began)
        else:
            until.add_done_callback(lambda _: self._note(began))

    def _want_another(self) -> None:
        self.wants_sample = True

    def _note(self, began: float) -> None:
        seconds = self._clock.monotonic() - began
        self.counts[bisect_left(LATENCY_BOUNDS, seconds)] += 1
        self.total_seconds += seconds
