"""One piece of work, which the contenders do in turn so that a machine's drift falls on all alike."""

from collections.abc import Callable
from typing import NamedTuple

from harness.report import Figure, Goal


class Measure(NamedTuple):
    title: str
    unit: str
    goal: Goal | None


class Contest(NamedTuple):
    run: Callable[[], tuple]
    """Does the work once on one contender, and gives a sample for each measure."""
    measures: list[Measure]
    times: int = 5
    warm_ups: int = 1


def contest(run, title, unit, goal, **counts):
    """With a single measure."""
    return Contest(lambda: (run(),), [Measure(title, unit, goal)], **counts)


def hold(entries, quick):
    """Take each contender's entry for one contest, and return its figures."""
    times, warm_ups = (1, 0) if quick else (entries[0].times, entries[0].warm_ups)
    rounds = [[entry.run() for entry in entries] for _ in range(warm_ups + times)][warm_ups:]
    figures = []
    for entry, runs in zip(entries, zip(*rounds, strict=True), strict=True):
        by_measure = zip(entry.measures, zip(*runs, strict=True), strict=True)
        figures.append([Figure(*measure, samples) for measure, samples in by_measure])
    return figures
