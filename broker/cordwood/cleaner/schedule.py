"""The logs in the cleaner's care, queued by deadline so that an idle one costs nothing."""

import heapq
import itertools
import threading
from dataclasses import dataclass, field

from cordwood.cleaner.planner import ReclaimState
from cordwood.cleaner.removals import PartitionId
from cordwood.config import NEVER, TopicConfig
from cordwood.platform import Clock
from cordwood.storage import Log

_MIN_RETRY_MS = 1_000
_MAX_RETRY_MS = 60_000
_TOLERATED_STEP_MS = 1_000


class WatchedClock:
    """Notices when time goes back, which leaves every deadline worked out before too far ahead."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.monotonic = clock.monotonic
        self._latest_ms = clock.now_ms()
        self._lock = threading.Lock()

    def now_ms(self) -> int:
        with self._lock:
            self._latest_ms = max(self._latest_ms, now_ms := self._clock.now_ms())
            return now_ms

    def take_step_back(self) -> int:
        """How far time is behind the latest reading. Each step is told once, and a small one not at all."""
        with self._lock:
            step_ms = self._latest_ms - self._clock.now_ms()
            if step_ms <= _TOLERATED_STEP_MS:
                return 0
            self._latest_ms -= step_ms
            return step_ms


@dataclass(slots=True)
class Backoff:
    """A kind of work that is failing on one log, and is retried ever less often."""

    message: str
    retry_ms: int
    wait_ms: int

    @staticmethod
    def after(previous: "Backoff | None", message: str, now_ms: int) -> "Backoff":
        wait_ms = min(2 * previous.wait_ms, _MAX_RETRY_MS) if previous else _MIN_RETRY_MS
        return Backoff(message, now_ms + wait_ms, wait_ms)

    def waits_at(self, now_ms: int) -> bool:
        return self.retry_ms - self.wait_ms <= now_ms < self.retry_ms


@dataclass(eq=False, slots=True)
class CleanerState:
    """One log, and what the cleaner remembers of it."""

    partition: PartitionId
    log: Log
    last_round_ms: int
    leading: bool = False
    """Only the leader moves the start of the log."""
    removable_below: int = NEVER
    swept_ms: int = -1
    undoable_until_ms: int = 0
    released: bool = False
    due_ms: int | None = None
    came_due_ms: int | None = None
    """The deadline that the pass in progress is for."""
    step_ms: int | None = None
    """The next deadline that a jump of the clock must not pass over."""
    due_size: int | None = None
    """A commit that finds the log this large has it planned again."""
    planned_at: int = -1
    """The high watermark when planning began."""
    backoffs: dict[str, Backoff] = field(default_factory=dict)
    records_removed: int = 0
    bytes_removed: int = 0
    time_limit: tuple[int, int] = (-1, 0)
    """The time limit, and the offset from which all was written under it or under a shorter one."""
    reclaim: ReclaimState = field(default_factory=ReclaimState)
    """Only the cleaner's thread writes it."""
    requested_below: int = 0
    """For `reclaim`, from the event loop."""
    compacting_to: int = 0
    """How far any round has set out to go. Records from there on have superseded none."""
    moving_to: int = 0
    """The start that the cleaner last asked for. Any later one is news to it."""

    def forget_future(self, now_ms: int) -> None:
        """After the clock has gone back, what the cleaner did is dated no later than now."""
        self.last_round_ms = min(self.last_round_ms, now_ms)
        self.swept_ms = -1 if self.swept_ms > now_ms else self.swept_ms

    def note_time_limit(self) -> None:
        limit_ms, (known_ms, offset) = _time_limit_ms(self.log.config), self.time_limit
        # Nothing is known of the limits from before the log was opened.
        self.time_limit = limit_ms, offset if 0 <= known_ms <= limit_ms else self.log.end_offset

    def was_written_under(self, config: TopicConfig, offset: int) -> bool:
        """Whether the time limit was no longer than that of `config` when `offset` was written."""
        limit_ms, first = self.time_limit
        return limit_ms <= _time_limit_ms(config) and first <= offset


def _time_limit_ms(config: TopicConfig) -> int:
    return config.retention_ms if config.delete and config.retention_ms is not None else NEVER


class Deadlines:
    """Not thread-safe: the cleaner's lock guards it."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, int, CleanerState]] = []
        self._order = itertools.count()
        self._prune_at = 64

    def bring_forward(self, state: CleanerState, due_ms: int) -> None:
        if state.due_ms is None or due_ms < state.due_ms:
            state.due_ms = due_ms
            heapq.heappush(self._heap, (due_ms, next(self._order), state))
            if len(self._heap) > self._prune_at:
                live = {each[2]: each for each in self._heap if _is_live(each)}
                self._heap = sorted(live.values())
                self._prune_at = 2 * len(self._heap) + 64

    def next_ms(self) -> int | None:
        while self._heap and not _is_live(self._heap[0]):
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else None

    def take_due(self, now_ms: int, most: int) -> list[CleanerState]:
        due: list[CleanerState] = []
        while len(due) < most and (due_ms := self.next_ms()) is not None and due_ms <= now_ms:
            state = heapq.heappop(self._heap)[2]
            state.came_due_ms, state.due_ms, state.step_ms = due_ms, None, None
            due.append(state)
        return due


def _is_live(entry: tuple[int, int, CleanerState]) -> bool:
    return entry[0] == entry[2].due_ms and not entry[2].released
