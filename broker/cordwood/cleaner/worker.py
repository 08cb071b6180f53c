"""Applies the planner's verdicts. Everything here runs on the cleaner's thread."""

import contextlib
import logging
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple, Protocol

from cordwood.cleaner.compaction import Compaction, RoundResult, key_map_capacity
from cordwood.cleaner.planner import Cadence, Pacing, hidden_before, plan_compaction, plan_retention
from cordwood.cleaner.planner.verdicts import Hold, NotInPolicy, Retention, Round
from cordwood.cleaner.removals import Recorder, Removal, unlink_before
from cordwood.cleaner.schedule import Setback, Ward
from cordwood.config import Mode, TopicConfig
from cordwood.platform import Clock
from cordwood.storage import LogView, Rewrite, StaleView
from cordwood_client.errors import CordwoodError, StorageError

logger = logging.getLogger(__name__)

RETENTION, COMPACTION = "retention", "compaction"
_MAX_THROTTLE_SECONDS = 0.1


class Cleaned(NamedTuple):
    records_removed: int
    bytes_removed: int


class Interrupted(Exception):
    """The round must stop: its log is wanted elsewhere, its settings changed, or the broker is stopping."""


class Timetable(Protocol):
    cadence: Cadence

    def take_due(self, *, paced: bool) -> list[Ward]:
        """The logs whose deadline has come. With `paced`, none if the last call was too recent."""

    def confirm_releases(self, busy_with: Ward | None) -> None: ...
    def wake(self, ward: Ward) -> None: ...
    def hold(self, ward: Ward, hold: Hold, *, is_step: bool) -> None: ...


class Worker:
    def __init__(self, clock: Clock, timetable: Timetable, recorder: Recorder) -> None:
        self._clock = clock
        self._timetable = timetable
        self._recorder = recorder
        self._awaiting_round: dict[Ward, None] = {}
        self._compacting: Ward | None = None
        self.failures = 0

    def run_waiting_rounds(self) -> None:
        """One turn for each log that waits now. Those that come due meanwhile wait for the next call."""
        for ward in list(self._awaiting_round):
            del self._awaiting_round[ward]
            sized_to = None
            with self._attempt(ward, COMPACTION):
                sized_to = self._compact(ward, forced=False)
            self._retain([(ward, sized_to)])

    @property
    def has_rounds_waiting(self) -> bool:
        return bool(self._awaiting_round)

    def clean(self, ward: Ward) -> Cleaned:
        """Apply the whole policy now, and raise if that fails."""
        before = ward.records_removed, ward.bytes_removed
        if ward.released:
            raise StaleView
        ward.setbacks.clear()
        ward.log.roll()
        if ward.log.config.mode is Mode.EXACT:
            self._retain([(ward, 0)])
        with self._attempt(ward, COMPACTION):
            self._compact(ward, forced=True)
        self._retain([(ward, None)])
        if ward.setbacks:
            raise StorageError(next(iter(ward.setbacks.values())).message)
        return Cleaned(ward.records_removed - before[0], ward.bytes_removed - before[1])

    def pacing(self, ward: Ward, *, forced: bool = False) -> Pacing:
        ward.forget_future(self._clock.now_ms())
        backoff_ms = self._timetable.cadence.broker.log_cleaner_backoff_ms
        return Pacing(backoff_ms, ward.last_round_ms, ward.swept_ms, ward.removable_below, forced)

    def retain_due(self, *, paced: bool) -> None:
        """Apply retention to the logs that are due, and note those that need a round."""
        self._timetable.confirm_releases(self._compacting)
        batch: list[tuple[Ward, int | None]] = []
        for ward in self._timetable.take_due(paced=paced):
            if ward is not self._compacting and self._needs_round(ward):
                self._awaiting_round[ward] = None
            if ward is not self._compacting and ward not in self._awaiting_round:
                batch.append((ward, None))
            elif ward.log.config.mode is Mode.EXACT:
                batch.append((ward, 0))  # Time does not wait for the round; the size cap does.
        self._retain(batch)

    def _needs_round(self, ward: Ward) -> bool:
        setback = ward.setbacks.get(COMPACTION)
        if setback and setback.waits_at(self._clock.now_ms()):
            self._timetable.hold(ward, Hold(NotInPolicy(), setback.retry_ms), is_step=False)
            return False
        with self._attempt(ward, COMPACTION, proves_recovery=False):
            verdict = self._plan_round(ward, ward.log.view(), forced=False)
            if isinstance(verdict, Round):
                return True
            ward.setbacks.pop(COMPACTION, None)
            self._timetable.hold(ward, verdict, is_step=True)
        return False

    def _plan_round(self, ward: Ward, view: LogView, *, forced: bool) -> Round | Hold:
        if ward.released or not (forced or self._timetable.cadence.broker.log_cleaner_enable):
            return Hold(NotInPolicy())
        return plan_compaction(view, ward.log.config, self.pacing(ward, forced=forced), self._clock.now_ms())

    def _compact(self, ward: Ward, *, forced: bool) -> int:
        """Run the round that is due, and more if the key map fills. Return the offset that they saw."""
        view = ward.log.view()
        verdict = self._plan_round(ward, view, forced=forced)
        if isinstance(verdict, Round):
            reached = self._run_round(ward, verdict, forced=forced)
            # Kafka plans each round afresh, so there the dirty ratio may hold the rest back.
            while reached < verdict.end and (forced or ward.log.config.mode is Mode.EXACT):
                reached = self._run_round(ward, Round(reached, verdict.end, verdict.reason), forced=forced)
        if ward.log.config.mode is Mode.KAFKA and not forced and self._needs_round(ward):
            self._awaiting_round[ward] = None
        else:
            self._timetable.wake(ward)
        return view.high_watermark

    def _run_round(self, ward: Ward, verdict: Round, *, forced: bool) -> int:
        config, now_ms, result = ward.log.config, self._clock.now_ms(), RoundResult()
        max_keys = key_map_capacity(self._timetable.cadence.broker)
        pacing = self.pacing(ward, forced=forced)
        started = time.monotonic()
        self._compacting = ward
        try:
            Compaction(
                ward.log,
                partial(Rewrite, ward.log),
                config,
                pacing,
                max_keys,
                now_ms,
                lambda size: self._pause(ward, config, size),
                result,
            ).run(verdict)
        finally:
            self._compacting = None
            ward.records_removed += result.records_removed
            ward.bytes_removed += result.bytes_removed
            self._recorder.round_finished(ward.partition, result)
        after = pacing.after(verdict, now_ms)
        ward.last_round_ms = after.last_round_ms
        ward.swept_ms = after.swept_ms if pacing.removable_below == ward.removable_below else -1
        logger.log(
            logging.INFO if result.records_removed else logging.DEBUG,
            "Compacted %s up to offset %d: removed %d records and %d bytes in %.3f s, "
            "with %d keys in %d bytes",
            *(ward.log.name, result.end, result.records_removed, result.bytes_removed),
            *(time.monotonic() - started, result.keys, result.map_bytes),
        )
        return result.end

    def _pause(self, ward: Ward, config: TopicConfig, bytes_read: int) -> None:
        rate = self._timetable.cadence.broker.log_cleaner_io_max_bytes_per_second
        resume = time.monotonic() + (bytes_read / rate if rate > 0 else 0)
        while True:
            if ward.released or ward.log.config != config:
                raise Interrupted
            self.retain_due(paced=True)
            if (left := resume - time.monotonic()) <= 0:
                return
            time.sleep(min(left, _MAX_THROTTLE_SECONDS))

    def _retain(self, wards: Sequence[tuple[Ward, int | None]]) -> None:
        """Plan each log, make all the moves durable at once, and only then unlink."""
        plans: list[tuple[Ward, Retention, list[Removal]]] = []
        for ward, sized_to in wards:
            with self._attempt(ward, RETENTION, proves_recovery=False):
                view, config = ward.log.view(), ward.log.config
                plan = Retention((), hidden_before(view, config), Hold(NotInPolicy()))
                if ward.leading and not ward.released:
                    plan = plan_retention(view, config, self._clock.now_ms(), sized_to)
                due_ms, ward.came_due_ms = ward.came_due_ms, None
                moves = [
                    Removal.of(
                        ward.partition, each, view, config, due_ms, ward.was_written_under(config, each.start)
                    )
                    for each in plan.removals
                ]
                plans.append((ward, plan, moves))
        failure: Exception | None = None
        try:
            if removals := [removal for _, _, removals in plans for removal in removals]:
                self._recorder.move_starts(removals)
        except Exception as error:  # Raised again below for each log concerned, which reports and retries it.
            failure = error
        for ward, plan, removals in plans:
            with self._attempt(ward, RETENTION):
                if failure and removals:
                    raise failure
                ward.records_removed += sum(removal.records for removal in removals)
                ward.bytes_removed += sum(removal.size_bytes for removal in removals)
                if ward is not self._compacting and not ward.released:
                    unlink_before(ward.log, plan.unlink_before)
                # In exact mode a late pass removes just what several timely ones would have.
                self._timetable.hold(ward, plan.hold, is_step=ward.log.config.mode is Mode.KAFKA)
                if removals and ward.log.config.compact:
                    self._timetable.wake(ward)

    @contextlib.contextmanager
    def _attempt(self, ward: Ward, work: str, *, proves_recovery: bool = True) -> Iterator[None]:
        """Keep one log's failure from reaching the others: report it, and come back later."""
        try:
            yield
        except (Interrupted, StaleView):
            self._timetable.wake(ward)
        except Exception as error:
            if ward.released:
                return
            self.failures += 1
            expected = isinstance(error, CordwoodError | OSError)
            message = f"The {work} of {ward.log.name} failed, and will be retried: {error}"
            previous = ward.setbacks.get(work)
            if previous is None or previous.message != message:
                logger.error("%s", message, exc_info=not expected)
            ward.setbacks[work] = Setback.after(previous, message, self._clock.now_ms())
            self._timetable.hold(ward, Hold(NotInPolicy(), ward.setbacks[work].retry_ms), is_step=False)
        else:
            if proves_recovery:
                ward.setbacks.pop(work, None)
