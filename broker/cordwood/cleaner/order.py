"""The order of the cleaner's work on one log. The worker carries it out, and a forecast runs it ahead."""

from collections.abc import Callable
from enum import Enum, auto

from cordwood.cleaner.planner import CompactionState, plan_compaction
from cordwood.cleaner.planner.verdicts import NotInPolicy, Round, Wait
from cordwood.config import BrokerConfig, TopicConfig
from cordwood.storage import LogView


class Work(Enum):
    EXPIRE = auto()
    """Retention by time alone. The size limit waits, since a round may make the log fit."""
    COMPACT = auto()
    RETAIN = auto()


def order_of_work(config: TopicConfig, *, round_is_due: bool) -> tuple[Work, ...]:
    if not round_is_due:
        return (Work.RETAIN,)
    return (Work.COMPACT, Work.RETAIN) if config.acts_at_checks else tuple(Work)


def plan_round(
    log: LogView, config: TopicConfig, broker: BrokerConfig, state: CompactionState, now_ms: int
) -> Round | Wait:
    if not (state.forced or broker.log_cleaner_enable):
        return Wait(NotInPolicy())
    return plan_compaction(log, config, state, now_ms)


def run_rounds(verdict: Round, config: TopicConfig, run: Callable[[Round], int], *, forced: bool) -> None:
    """`run` returns the offset that it reached, which falls short if the key map filled."""
    reached = run(verdict)
    while reached < verdict.end and (forced or config.finishes_rounds):
        reached = run(Round(reached, verdict.end, verdict.reason))
