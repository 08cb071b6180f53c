"""Lets time pass on a simulated log, in which nothing more is written and no setting changes."""

from bisect import bisect_left
from dataclasses import replace
from typing import NamedTuple, Self

from cordwood.cleaner.compaction import Compaction, RoundResult, key_map_capacity
from cordwood.cleaner.order import Work, order_of_work, plan_round, run_rounds
from cordwood.cleaner.planner import deciding_timestamp, expires_ms, held_from, plan_retention
from cordwood.cleaner.planner.holds import consumed_ms
from cordwood.cleaner.planner.verdicts import RemovalReason, Round, Wait, soonest
from cordwood.cleaner.removals import unlink_before
from cordwood.config import NEVER
from cordwood.forecast.simulated_log import SimulatedLog
from cordwood.forecast.snapshot import PartitionSnapshot
from cordwood.records import read_header
from cordwood.storage import LogView

END_OF_TIME_MS = 1 << 62
QUICK_BUDGET_BYTES = 64 << 20
"""How much compaction a quick answer may rehearse. Past its budget, a forecast is marked as approximate."""
_MIN_ROUND_BYTES = 256 << 10
_MAX_LEAPS = 3


class PredictedRemoval(NamedTuple):
    at_ms: int
    reason: RemovalReason | None
    """None stands for compaction."""


class Rehearsal:
    """Use it as a context manager. It only moves forward, so ask about offsets in rising order."""

    def __init__(self, snapshot: PartitionSnapshot, budget_bytes: int) -> None:
        self.now_ms = snapshot.now_ms
        self.approximate = False
        """A round came due that the budget did not cover."""
        self._config, self._cadence, self._pacing = snapshot.config, snapshot.cadence, snapshot.pacing
        # No round runs while segments are kept for undo, so they must not count in one.
        view = replace(snapshot.view, undoable_from=NEVER)
        self._simulated_log = SimulatedLog(view, snapshot.producers, snapshot.config.index_interval_bytes)
        self._max_keys = key_map_capacity(snapshot.cadence.broker)
        self._budget_bytes = budget_bytes
        self._stalled: Round | None = None
        self._moves: list[tuple[int, PredictedRemoval]] = []
        self._decisive_offset: int | None = None
        self._next_ms = self._pass_for(self.now_ms)

    @staticmethod
    def thorough(snapshot: PartitionSnapshot, full_rounds: int) -> "Rehearsal":
        """With the budget for that many rounds over the whole log, or for very many over a small one."""
        return Rehearsal(snapshot, full_rounds * snapshot.view.size + 4 * QUICK_BUDGET_BYTES)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._simulated_log.close()

    @property
    def view(self) -> LogView:
        return self._simulated_log.view()

    def plan_round(self, now_ms: int | None = None) -> Round | Wait:
        return plan_round(self.view, self._config, self._cadence.broker, self._pacing, now_ms or self.now_ms)

    def first_unaffordable_round(self) -> Round | None:
        """Go on until the budget stops a round, which with no budget is the next one."""
        while self._next_ms is not None and not self._stalled:
            self.act(self._next_ms)
        return self._stalled

    def run_until(self, until_ms: int) -> None:
        """Make the first pass, and those that compaction asks for, as far as they come by then."""
        while self._next_ms is not None and self._next_ms <= until_ms:
            self.act(self._next_ms)

    def move_start(self, offset: int) -> None:
        """As a limit on the whole topic or disk would."""
        view = self.view
        end = min(offset, view.stable_offset, held_from(view.hold, self._config, against_size=True))
        self._simulated_log.advance_start(max(view.start_offset, end))

    def start_passes(self, offset: int) -> PredictedRemoval | None:
        """When the start of the log moves past `offset`."""
        while self.view.start_offset <= offset:
            if not self._step_towards(offset):
                return None
        return next((departure for end, departure in self._moves if end > offset), None)

    def record_goes(self, offset: int, superseded_by: int | None) -> PredictedRemoval | None:
        """When the record at `offset` goes, by whatever means."""
        self._decisive_offset, leaps = superseded_by, 0
        while self.view.start_offset <= offset:
            decided = self._stalled is not None and self._is_decisive(self._stalled)
            if decided or not self.view.count_records(offset, offset + 1):
                return PredictedRemoval(self.now_ms, None)
            if self._stalled and leaps < _MAX_LEAPS:
                leaps += 1
                self._leap(offset, superseded_by)
            if not self._step_towards(offset):
                return None
        return self.start_passes(offset)

    def act(self, now_ms: int) -> None:
        """One pass of the cleaner, and those that its own work brings about at the same moment."""
        self.now_ms, config, again = now_ms, self._config, True
        while again:
            again, round_is_due = False, not self._stalled and isinstance(self.plan_round(), Round)
            for work in order_of_work(config, round_is_due=round_is_due):
                if work is Work.COMPACT:
                    again = self._compact() and (
                        not config.acts_at_checks or isinstance(self.plan_round(), Round)
                    )
                elif self._stalled and self._is_decisive(self._stalled):
                    return
                elif work is Work.EXPIRE:
                    self._retain(sized_to=0)
                else:
                    again |= self._retain(sized_to=None) and config.compact and not config.acts_at_checks
        self._next_ms = None
        if config.compact and not self._stalled:
            verdict = self.plan_round()
            # Removing a segment may tip the dirty ratio. For single batches the planner foresees that.
            removal_ms = plan_retention(self.view, config, now_ms).wait.due_ms if config.by_segment else None
            self._next_ms = self._pass_for(
                now_ms if isinstance(verdict, Round) else soonest(verdict.due_ms, removal_ms)
            )

    def _pass_for(self, due_ms: int | None) -> int | None:
        if due_ms is None or due_ms >= END_OF_TIME_MS:
            return None
        return self._cadence.next_pass(max(due_ms, self.now_ms), self.now_ms, self._config)

    def _step_towards(self, offset: int) -> bool:
        at_ms = soonest(self._next_ms, self._expiry_pass(offset))
        if at_ms is not None:
            self.act(at_ms)
        return at_ms is not None

    def _expiry_pass(self, offset: int) -> int | None:
        view, config = self.view, self._config
        if not config.delete or offset >= view.stable_offset:
            return None
        last = view.upper_bound(view.slot_of(offset)) - 1 if config.by_segment else offset
        due_ms = consumed_ms(view.hold, config, last)
        if config.retention_ms is not None:
            due_ms = soonest(
                due_ms, expires_ms(deciding_timestamp(view, config, offset), config.retention_ms)
            )
        at_ms = self._pass_for(due_ms)
        removals = () if at_ms is None else plan_retention(view, config, at_ms).removals
        return at_ms if removals and removals[-1].end > offset else None

    def _retain(self, sized_to: int | None) -> bool:
        plan = plan_retention(self.view, self._config, self.now_ms, sized_to)
        for removal in plan.removals:
            self._moves.append((removal.end, PredictedRemoval(self.now_ms, removal.reason)))
            self._simulated_log.advance_start(removal.end)
        unlink_before(self._simulated_log, plan.unlink_before)
        return bool(plan.removals)

    def _compact(self) -> bool:
        if self._stalled or not isinstance(verdict := self.plan_round(), Round):
            return False
        rewritten = sum(segment.size for segment in self.view.segments if segment.base_offset < verdict.end)
        self._budget_bytes -= max(rewritten, _MIN_ROUND_BYTES)
        if self._budget_bytes < 0 or self._is_decisive(verdict):
            self._stalled = verdict
            self.approximate |= not self._is_decisive(verdict)
            return False
        run_rounds(verdict, self._config, self._run_round, forced=False)
        return True

    def _run_round(self, verdict: Round) -> int:
        log, result = self._simulated_log, RoundResult()
        terms = self._config, self._pacing, self._max_keys, self.now_ms
        Compaction(log, log.rewrite, *terms, pause=lambda _: None, result=result).run(verdict)
        self._pacing = self._pacing.after(verdict, self.now_ms)
        return result.end

    def _is_decisive(self, verdict: Round) -> bool:
        """A round that is sure to map the newer value removes the older, so it need not be carried out."""
        newer = self._decisive_offset
        if newer is None or not verdict.start <= newer < verdict.end:
            return False
        return self._config.finishes_rounds or newer - verdict.start < self._max_keys

    def _leap(self, offset: int, superseded_by: int | None) -> None:
        """Pass over a long run of rounds, to the first moment at which one could matter to the record."""
        view, wanted = self.view, superseded_by or offset

        def covers(now_ms: int) -> bool:
            verdict = self.plan_round(now_ms)
            return isinstance(verdict, Round) and verdict.end > wanted

        batch = view.read(offset, view.end_offset, 1)
        horizon_ms = read_header(batch.data).delete_horizon if batch and superseded_by is None else None
        moments = range(max(self.now_ms, horizon_ms or 0), END_OF_TIME_MS)
        due_ms = moments.start + bisect_left(moments, True, key=covers)
        self._stalled, self._next_ms = None, self._pass_for(due_ms)
        self._budget_bytes = 2 * max(view.size, _MIN_ROUND_BYTES)
