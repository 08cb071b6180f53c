"""The cleaner's thread, and the calls by which other threads steer it."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Collection
from concurrent.futures import Future
from typing import TypeVar

from cordwood.cleaner.planner import CheckIntervals, CompactionState, ReclaimState
from cordwood.cleaner.planner.verdicts import Wait, soonest
from cordwood.cleaner.removals import PartitionId, Recorder
from cordwood.cleaner.schedule import CleanerState, Deadlines, WatchedClock
from cordwood.cleaner.worker import Cleaned, CleanerWorker, Interrupted
from cordwood.config import BrokerConfig
from cordwood.platform import BrokerClock, Threads
from cordwood.storage import Log, StaleView

logger = logging.getLogger(__name__)

TICK_SECONDS = 0.2
"""The least time between two passes, so that the moves of many logs share one synced write."""
_LOGS_PER_PASS = 500  # Beyond that the first would wait too long for the last to be planned.
_MAX_SLEEP_SECONDS = 0.5  # Deadlines are in wall time, which may jump.
_MAX_PASSES_TO_SETTLE = 16  # Busy logs never come to rest.

T = TypeVar("T")


class Cleaner:
    def __init__(
        self, clock: BrokerClock, threads: Threads, broker: BrokerConfig, recorder: Recorder
    ) -> None:
        self._broker_clock = clock
        self._threads = threads
        self._clock = WatchedClock(clock)
        self.cadence = CheckIntervals(self._clock.now_ms(), broker)
        self._worker = CleanerWorker(self._clock, threads, self, recorder)
        self._changed = threads.condition()
        self._deadlines = Deadlines()
        self._states: dict[CleanerState, None] = {}
        self._jobs: deque[Callable[[], None]] = deque()
        self._urgent_jobs: list[tuple[CleanerState, Callable[[], None]]] = []
        """Each is for one log. It does not wait for other logs' rounds, and cuts that one's short."""
        self._releases: dict[CleanerState, Future[None]] = {}
        self._next_tick = 0.0
        self._stopping = False
        self._thread: threading.Thread | None = None

    @property
    def failures(self) -> int:
        return self._worker.failures

    @property
    def is_alive(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def start(self) -> None:
        self._thread = self._thread or self._threads.start("cordwood-cleaner", self._run)

    def stop(self) -> None:
        """Cut any round short, and block until the thread has ended."""
        with self._changed:
            self._stopping = True
            for state in self._states:
                state.released = True
            self._changed.notify()
        if self._thread:
            self._thread.join()
        self.confirm_releases(())

    def reconfigure(self, broker: BrokerConfig) -> None:
        with self._changed:
            if broker != self.cadence.broker:
                self.cadence = CheckIntervals(self.cadence.started_ms, broker)
                for state in self._states:
                    self.wake(state)

    def adopt(
        self, partition: PartitionId, log: Log, removable_below: int = 0, undoable_until_ms: int = 0
    ) -> CleanerState:
        """Until it is told how far the other replicas have compacted, it removes no tombstone."""
        now_ms = self._clock.now_ms()
        state = CleanerState(partition, log, last_round_ms=now_ms, removable_below=removable_below)
        state.undoable_until_ms = undoable_until_ms
        state.reclaim = ReclaimState(due_ms=now_ms, due_below=log.kept_from)  # It may be long overdue.
        with self._changed:
            self._states[state] = None
            self.wake(state)
        return state

    def release(self, state: CleanerState) -> Future[None]:
        """Give a log up. The result comes once the thread can no longer touch it."""
        with self._changed:
            state.released = True
            self._states.pop(state, None)
            if state not in self._releases:
                self._releases[state] = Future()
                self._releases[state].set_running_or_notify_cancel()
            future = self._releases[state]
            self._changed.notify()
        if not self.is_alive:
            self.confirm_releases(())
        return future

    def postpone_rounds(self) -> None:
        """For a few seconds, so that a record which a backup will not hold supersedes none that it should."""
        self._worker.copied_at_ms = self._clock.now_ms()

    def pacing(self, state: CleanerState) -> CompactionState:
        return self._worker.pacing(state)

    def wake(self, state: CleanerState) -> None:
        """Have the log planned again, because something other than time has changed."""
        with self._changed:
            state.note_time_limit()
            self._schedule(state, self._clock.now_ms(), is_step=True)

    def note_commit(self, state: CleanerState) -> None:
        """Called for every rise of the high watermark, so it must stay cheap."""
        due_size = state.due_size
        if due_size is not None and state.log.size >= due_size:
            state.due_size = None
            self.wake(state)

    def clean(self, state: CleanerState) -> Future[Cleaned]:
        return self._submit(lambda: self._worker.clean(state))

    def free(self, state: CleanerState, *, trim: bool) -> Future[None]:
        """Unlink the segments before the start of the log now. With `trim`, free all before it."""
        return self._submit(lambda: self._worker.free_on_demand(state, trim=trim), state)

    def examine(self, state: CleanerState, job: Callable[[Callable[[], None]], T]) -> Future[T]:
        """Run `job` with the log's segments to itself. It must often call the function that it is given."""
        return self._submit(lambda: self._worker.examine(state, job), state)

    def advance_clock(self, offset_ms: int) -> Future[None]:
        """Raise the clock's offset to `offset_ms`, stopping at each deadline on the way to do what is due."""
        return self._submit(lambda: self._advance_clock(offset_ms))

    def take_due(self, *, paced: bool) -> list[CleanerState]:
        with self._changed:
            if paced and self._clock.monotonic() < self._next_tick:
                return []
            self._notice_step_back()
            due = self._deadlines.take_due(
                self._clock.now_ms(), _LOGS_PER_PASS if paced else len(self._states)
            )
            if 0 < len(due) < _LOGS_PER_PASS:
                self._next_tick = self._clock.monotonic() + TICK_SECONDS
            for state in due:
                state.due_size, state.planned_at = None, state.log.high_watermark
            return due

    def run_urgent_jobs(self, busy_with: Collection[CleanerState]) -> Collection[CleanerState]:
        for job in list(self._urgent_jobs):
            if job[0] not in busy_with and job in self._urgent_jobs:
                self._urgent_jobs.remove(job)
                job[1]()
        return [state for state, _ in self._urgent_jobs]

    def confirm_releases(self, busy_with: Collection[CleanerState]) -> None:
        with self._changed:
            confirmed = [
                self._releases.pop(state) for state in list(self._releases) if state not in busy_with
            ]
        for future in confirmed:
            future.set_result(None)

    def wait(self, state: CleanerState, wait: Wait, *, is_step: bool) -> None:
        with self._changed:
            if wait.due_size is not None:
                state.due_size = soonest(state.due_size, wait.due_size)
            if state.log.high_watermark != state.planned_at:
                self.note_commit(state)  # One that the plan may have missed.
            if wait.due_ms is not None:
                self._schedule(state, wait.due_ms, is_step=is_step)

    def _next_due_ms(self) -> int | None:
        self._notice_step_back()
        return self._deadlines.next_ms()

    def _notice_step_back(self) -> None:
        if step_ms := self._clock.take_step_back():
            logger.warning("The clock went back by %.0f s, so all cleaning is planned again", step_ms / 1000)
            started_ms = soonest(self.cadence.started_ms, self._clock.now_ms())
            self.cadence = CheckIntervals(started_ms, self.cadence.broker)
            for state in self._states:
                self.wake(state)

    def _schedule(self, state: CleanerState, due_ms: int, *, is_step: bool) -> None:
        config = state.log.config
        with self._changed:
            if state.due_ms is not None and self.cadence.acts_at(state.due_ms, config) != state.due_ms:
                state.due_ms = state.step_ms = None  # It was set under another mode, policy or interval.
            if (acts_ms := self.cadence.next_pass(due_ms, self._clock.now_ms(), config)) is not None:
                self._deadlines.bring_forward(state, acts_ms)
                if is_step:
                    state.step_ms = soonest(state.step_ms, acts_ms)
                self._changed.notify()

    def _submit(self, job: Callable[[], T], urgent_for: CleanerState | None = None) -> Future[T]:
        future: Future[T] = Future()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    if urgent_for and urgent_for.released:
                        raise StaleView
                    future.set_result(job())
                except Interrupted:
                    future.set_exception(StaleView())
                except Exception as error:
                    future.set_exception(error)

        with self._changed:
            if self._stopping:
                future.cancel()
            elif urgent_for:
                self._urgent_jobs.append((urgent_for, run))
            else:
                self._jobs.append(run)
            self._changed.notify()
        return future

    def _advance_clock(self, offset_ms: int) -> None:
        clock = self._broker_clock
        self._settle()
        while clock.offset_ms < offset_ms and not self._stopping:
            with self._changed:
                step_ms = soonest(*(state.step_ms for state in self._states))
            wanted_ms = offset_ms if step_ms is None else step_ms - clock.wall.now_ms()
            clock.offset_ms = min(offset_ms, max(wanted_ms, clock.offset_ms + 1))
            self._settle()

    def _settle(self) -> None:
        for _ in range(_MAX_PASSES_TO_SETTLE):
            with self._changed:
                due_ms = self._next_due_ms()
            if (due_ms is None or due_ms > self._clock.now_ms()) and not self._worker.has_work_waiting:
                return
            self._work(paced=False)

    def _work(self, *, paced: bool) -> None:
        self.run_urgent_jobs(())
        self._worker.retain_due(paced=paced)
        self._worker.free_waiting(everything=not paced)
        self._worker.run_waiting_rounds()

    def _run(self) -> None:
        while self._wait_for_work():
            try:
                while self._jobs:
                    self._jobs.popleft()()
                self._work(paced=True)
            except Exception:
                logger.exception("The cleaner met an unexpected error, and carries on")

    def _wait_for_work(self) -> bool:
        with self._changed:
            while not (self._jobs or self._urgent_jobs or self._releases or self._worker.has_work_waiting):
                if self._stopping:
                    return False
                due_ms = self._next_due_ms()
                if due_ms is None:
                    self._changed.wait()
                    continue
                seconds = max(
                    (due_ms - self._clock.now_ms()) / 1000, self._next_tick - self._clock.monotonic()
                )
                if seconds <= 0:
                    break
                self._changed.wait(min(seconds, _MAX_SLEEP_SECONDS))
            return True
