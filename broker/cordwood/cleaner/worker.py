"""Applies the planner's verdicts. Everything here runs on the cleaner's thread."""

import contextlib
import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

from cordwood.cleaner.compaction import Compaction, RoundResult, key_map_capacity
from cordwood.cleaner.order import Work, order_of_work, plan_round, run_rounds
from cordwood.cleaner.planner import (
    CheckIntervals,
    CompactionState,
    hidden_before,
    plan_reclaim,
    plan_retention,
)
from cordwood.cleaner.planner.verdicts import AwaitingUndoWindow, NotInPolicy, Retention, Round, Wait
from cordwood.cleaner.reclaim import reclaim
from cordwood.cleaner.removals import PartitionId, Recorder, Removal, has_segments_before, unlink_before
from cordwood.cleaner.schedule import Backoff, CleanerState
from cordwood.config import NEVER, TopicConfig
from cordwood.platform import Clock, Threads
from cordwood.storage import LogView, Rewrite, StaleView
from cordwood_client.errors import CordwoodError, StorageError

logger = logging.getLogger(__name__)

T = TypeVar("T")

RETENTION, COMPACTION, RECLAIM = "retention", "compaction", "freeing of disk space"
_MAX_THROTTLE_SECONDS = 0.1
_FREEING_SECONDS = 0.1
_RECHECK_MS = 60_000
_COPY_MS = 10_000


class Cleaned(NamedTuple):
    records_removed: int
    bytes_removed: int


class Interrupted(Exception):
    """The round must stop: its log is wanted elsewhere, its settings changed, or the broker is stopping."""


class CleanerSchedule(Protocol):
    cadence: CheckIntervals

    def take_due(self, *, paced: bool) -> list[CleanerState]:
        """The logs whose deadline has come. With `paced`, none if the last call was too recent."""

    def run_urgent_jobs(self, busy_with: Collection[CleanerState]) -> Collection[CleanerState]:
        """Run those for other logs, and return the logs for which some still wait."""

    def confirm_releases(self, busy_with: Collection[CleanerState]) -> None: ...
    def wake(self, state: CleanerState) -> None: ...
    def wait(self, state: CleanerState, wait: Wait, *, is_step: bool) -> None: ...


class CleanerWorker:
    def __init__(self, clock: Clock, threads: Threads, schedule: CleanerSchedule, recorder: Recorder) -> None:
        self._clock = clock
        self._threads = threads
        self._schedule = schedule
        self._recorder = recorder
        self._awaiting_round: dict[CleanerState, None] = {}
        self._awaiting_space: dict[CleanerState, int] = {}
        """The logs with files to free, each with the offset before which whole segments go."""
        self._compacting: CleanerState | None = None
        self._busy: list[CleanerState] = []
        """The logs whose segments are being read or rewritten. Other logs' work goes on in their pauses."""
        self.failures = 0
        self.copied_at_ms = -_COPY_MS
        """When a backup last read a compacted log."""

    def run_waiting_rounds(self) -> None:
        """One turn for each log that waits now. Those that come due meanwhile wait for the next call."""
        for state in list(self._awaiting_round):
            del self._awaiting_round[state]
            sized_to = None
            with self._attempt(state, COMPACTION):
                sized_to = self._compact(state, forced=False)
            self._retain([(state, sized_to)])
            self.free_waiting()

    def free_waiting(self, *, everything: bool = False) -> None:
        """Files go a few logs at a time, between the moves, which are due sooner."""
        idle = (state for state in self._awaiting_space if state not in self._busy)
        until = self._clock.monotonic() + _FREEING_SECONDS
        for state in list(idle):
            if (offset := self._awaiting_space.pop(state, None)) is not None:
                self._free(state, offset)
            if not everything and self._clock.monotonic() > until:
                return

    @property
    def has_work_waiting(self) -> bool:
        return bool(self._awaiting_round or self._awaiting_space)

    def free_on_demand(self, state: CleanerState, *, trim: bool) -> None:
        """Unlink the segments before the start of the log and, with `trim`, free the rest before it too."""
        if trim:
            self._reclaim(state, requested=False)
        else:
            self._free(state, state.log.start_offset)

    def examine(self, state: CleanerState, job: Callable[[Callable[[], None]], T]) -> T:
        """Run a long job during which no segment of the log goes. It gets a function to call now and then."""

        def pause() -> None:
            self._retain_meanwhile(state)
            self._schedule.run_urgent_jobs(self._busy)
            self.free_waiting()

        try:
            with self._busy_with(state):
                return job(pause)
        finally:
            self._schedule.wake(state)

    def clean(self, state: CleanerState) -> Cleaned:
        """Apply the whole policy now, and raise if that fails."""
        before = state.records_removed, state.bytes_removed
        if state.released:
            raise StaleView
        state.backoffs.clear()
        state.log.roll()
        for work in order_of_work(state.log.config, round_is_due=True):
            if work is Work.COMPACT:
                with self._attempt(state, COMPACTION):
                    self._compact(state, forced=True)
            else:
                self._retain([(state, 0 if work is Work.EXPIRE else None)])
                if (offset := self._awaiting_space.pop(state, None)) is not None:
                    self._free(state, offset)
        if not state.log.config.by_segment and state.reclaim.due_ms is not None:
            self._reclaim(state, requested=True)
        if state.released:
            raise StaleView
        if state.backoffs:
            raise StorageError(next(iter(state.backoffs.values())).message)
        return Cleaned(state.records_removed - before[0], state.bytes_removed - before[1])

    def pacing(self, state: CleanerState, *, forced: bool = False) -> CompactionState:
        state.forget_future(self._clock.now_ms())
        backoff_ms = self._schedule.cadence.broker.log_cleaner_backoff_ms
        # Only the metadata ends a window, since another broker's clock may say that it is still open.
        until_ms = state.undoable_until_ms and max(
            state.undoable_until_ms, self._clock.now_ms() + _RECHECK_MS
        )
        return CompactionState(
            backoff_ms, state.last_round_ms, state.swept_ms, state.removable_below, forced, until_ms
        )

    def retain_due(self, *, paced: bool) -> None:
        """Apply retention to the logs that are due, and note those that need a round."""
        self._schedule.confirm_releases(self._busy)
        batch: list[tuple[CleanerState, int | None]] = []
        for state in self._schedule.take_due(paced=paced):
            if state is not self._compacting and self._needs_round(state):
                self._awaiting_round[state] = None
            round_is_due = state is self._compacting or state in self._awaiting_round
            first, *_ = order_of_work(state.log.config, round_is_due=round_is_due)
            if first is not Work.COMPACT:  # From there on, `run_waiting_rounds` does it.
                batch.append((state, 0 if first is Work.EXPIRE else None))
        self._retain(batch)

    def _needs_round(self, state: CleanerState) -> bool:
        if not (state.log.config.compact or state.backoffs):
            return False
        backoff = state.backoffs.get(COMPACTION)
        if backoff and backoff.waits_at(self._clock.now_ms()):
            self._schedule.wait(state, Wait(NotInPolicy(), backoff.retry_ms), is_step=False)
            return False
        with self._attempt(state, COMPACTION, proves_recovery=False):
            verdict = self._plan_round(state, state.log.view(), forced=False)
            if isinstance(verdict, Round):
                return True
            state.backoffs.pop(COMPACTION, None)
            self._schedule.wait(state, verdict, is_step=not isinstance(verdict.reason, AwaitingUndoWindow))
        return False

    def _plan_round(self, state: CleanerState, view: LogView, *, forced: bool) -> Round | Wait:
        if state.released:
            return Wait(NotInPolicy())
        if 0 <= self._clock.now_ms() - self.copied_at_ms < _COPY_MS and not (
            forced or state.log.config.internal
        ):
            return Wait(NotInPolicy(), self.copied_at_ms + _COPY_MS)
        broker, pacing = self._schedule.cadence.broker, self.pacing(state, forced=forced)
        return plan_round(view, state.log.config, broker, pacing, self._clock.now_ms())

    def _compact(self, state: CleanerState, *, forced: bool) -> int:
        """Run the round that is due, and more if the key map fills. Return the offset that they saw."""
        view = state.log.view()
        verdict = self._plan_round(state, view, forced=forced)
        if isinstance(verdict, Round):
            run_rounds(
                verdict, state.log.config, partial(self._run_round, state, forced=forced), forced=forced
            )
        if state.log.config.acts_at_checks and not forced and self._needs_round(state):
            self._awaiting_round[state] = None
        else:
            self._schedule.wake(state)
        return view.high_watermark

    def _run_round(self, state: CleanerState, verdict: Round, *, forced: bool) -> int:
        config, now_ms, result = state.log.config, self._clock.now_ms(), RoundResult()
        max_keys = key_map_capacity(self._schedule.cadence.broker)
        pacing = self.pacing(state, forced=forced)
        started, hold = self._clock.monotonic(), state.log.hold
        self._compacting, state.compacting_to = state, max(state.compacting_to, verdict.end)
        self._busy.append(state)
        try:
            Compaction(
                state.log,
                partial(Rewrite, state.log),
                config,
                pacing,
                max_keys,
                now_ms,
                lambda size: self._pause(state, config, size),
                result,
                self._threads.ahead,
            ).run(verdict)
        finally:
            self._compacting = None
            self._busy.remove(state)
            state.records_removed += result.records_removed
            state.bytes_removed += result.bytes_removed
            self._recorder.round_finished(state.partition, result)
        after = pacing.after(verdict, now_ms)
        state.last_round_ms = after.last_round_ms
        is_current = (pacing.removable_below, hold) == (state.removable_below, state.log.hold)
        state.swept_ms = after.swept_ms if is_current else -1
        logger.log(
            logging.INFO if result.records_removed else logging.DEBUG,
            "Compacted %s up to offset %d: removed %d records and %d bytes in %.3f s, "
            "with %d keys in %d bytes",
            *(state.log.name, result.end, result.records_removed, result.bytes_removed),
            *(self._clock.monotonic() - started, result.keys, result.map_bytes),
        )
        return result.end

    def _pause(self, state: CleanerState, config: TopicConfig, bytes_read: int) -> None:
        rate = self._schedule.cadence.broker.log_cleaner_io_max_bytes_per_second
        resume = self._clock.monotonic() + (bytes_read / rate if rate > 0 else 0)
        while True:
            if state.log.config != config:
                raise Interrupted
            self._retain_meanwhile(state)
            has_request = state in self._awaiting_space and state.reclaim.is_requested
            if state in self._schedule.run_urgent_jobs(self._busy) or has_request:
                raise Interrupted
            self.free_waiting()
            if (left := resume - self._clock.monotonic()) <= 0:
                return
            self._threads.sleep(min(left, _MAX_THROTTLE_SECONDS))

    def _retain_meanwhile(self, state: CleanerState) -> None:
        if state.released:
            raise Interrupted
        self.retain_due(paced=True)

    @contextlib.contextmanager
    def _busy_with(self, state: CleanerState) -> Iterator[None]:
        self._busy.append(state)
        try:
            yield
        finally:
            self._busy.remove(state)

    def _retain(self, states: Sequence[tuple[CleanerState, int | None]]) -> None:
        """Plan each log, make all the moves durable at once, and only then see which files can be freed."""
        plans: list[tuple[CleanerState, Retention, list[Removal]]] = []
        for state, sized_to in states:
            with self._attempt(state, RETENTION, proves_recovery=False):
                view, config = state.log.view(), state.log.config
                plan = Retention((), hidden_before(view, config), Wait(NotInPolicy()))
                if state.leading and not state.released:
                    plan = plan_retention(view, config, self._clock.now_ms(), sized_to)
                due_ms, state.came_due_ms = state.came_due_ms, None
                moves = [
                    Removal.of(
                        state.partition,
                        each,
                        view,
                        config,
                        due_ms,
                        state.was_written_under(config, each.start),
                    )
                    for each in plan.removals
                ]
                plans.append((state, plan, moves))
                if moves:
                    state.moving_to = moves[-1].verdict.end
        failure: Exception | None = None
        moved: Collection[PartitionId] = ()
        try:
            if removals := [removal for _, _, removals in plans for removal in removals]:
                moved = self._recorder.move_starts(removals)
        except Exception as error:  # Raised again below for each log concerned, which reports and retries it.
            failure = error
        for state, plan, removals in plans:
            with self._attempt(state, RETENTION, proves_recovery=False):
                if removals and state.partition not in moved:
                    state.moving_to = 0
                    raise failure or StaleView
                state.records_removed += sum(removal.records for removal in removals)
                state.bytes_removed += sum(removal.size_bytes for removal in removals)
                # In exact mode a late pass removes just what several timely ones would have.
                self._schedule.wait(state, plan.wait, is_step=state.log.config.acts_at_checks)
                if not state.released:
                    self._plan_freeing(state, plan.unlink_before)
                if removals and state.log.config.compact:
                    self._schedule.wake(state)

    def _plan_freeing(self, state: CleanerState, offset: int) -> None:
        view, now_ms = state.log.view(), self._clock.now_ms()
        if state.requested_below != state.reclaim.requested_below:
            state.reclaim = state.reclaim._replace(requested_below=state.requested_below)
        state.reclaim = plan_reclaim(view, state.log.config, state.reclaim, now_ms)
        due_ms, backoff = state.reclaim.due_ms, state.backoffs.get(RECLAIM)
        if due_ms is None:
            state.backoffs.pop(RECLAIM, None)
        elif backoff and backoff.waits_at(now_ms):
            due_ms = max(due_ms, backoff.retry_ms)
        if has_segments_before(view, offset) or (due_ms is not None and due_ms <= now_ms):
            self._awaiting_space[state] = offset
        else:
            state.backoffs.pop(RETENTION, None)
        if due_ms is not None and now_ms < due_ms < (state.due_ms or NEVER):
            self._schedule.wait(state, Wait(NotInPolicy(), due_ms), is_step=False)

    def _free(self, state: CleanerState, offset: int) -> None:
        """Unlink the segments before `offset`, and free more if that is due."""
        if state.released:
            return
        with self._attempt(state, RETENTION):
            unlink_before(state.log, offset)
            first = state.log.view().segments[0].base_offset
            state.reclaim = state.reclaim._replace(done_below=max(state.reclaim.done_below, first))
        if state.reclaim.due_ms is not None and state.reclaim.due_ms <= self._clock.now_ms():
            self._reclaim(state, requested=state.reclaim.is_requested)

    def _reclaim(self, state: CleanerState, *, requested: bool) -> None:
        backoff = state.backoffs.get(RECLAIM)
        if state.released or (backoff and backoff.waits_at(self._clock.now_ms())):
            return
        with self._attempt(state, RECLAIM), self._busy_with(state):
            pause = partial(self._retain_meanwhile, state)
            below = reclaim(state.log, requested=requested, now=self._clock.monotonic(), pause=pause)
            state.reclaim = state.reclaim._replace(
                done_below=below, due_ms=None, last_ms=self._clock.now_ms()
            )
            self._schedule.wake(state)  # The size at which it is next due has changed.

    @contextlib.contextmanager
    def _attempt(self, state: CleanerState, work: str, *, proves_recovery: bool = True) -> Iterator[None]:
        """Keep one log's failure from reaching the others: report it, and come back later."""
        try:
            yield
        except (Interrupted, StaleView):
            self._schedule.wake(state)
        except Exception as error:
            if state.released:
                return
            self.failures += 1
            expected = isinstance(error, CordwoodError | OSError)
            message = f"The {work} of {state.log.name} failed, and will be retried: {error}"
            previous = state.backoffs.get(work)
            if previous is None or previous.message != message:
                logger.error("%s", message, exc_info=not expected)
            state.backoffs[work] = Backoff.after(previous, message, self._clock.now_ms())
            self._schedule.wait(state, Wait(NotInPolicy(), state.backoffs[work].retry_ms), is_step=False)
        else:
            if proves_recovery:
                state.backoffs.pop(work, None)
