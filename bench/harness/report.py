"""Figures, and the table in which they are printed."""

import statistics
from typing import NamedTuple

from harness.meter import MB, Meter

_SATURATED = 0.9


class Goal(NamedTuple):
    """A bound on a contender's median divided by Kafka's."""

    ratio: float
    at_most: bool = False

    def verdict(self, ratio):
        met = ratio <= self.ratio if self.at_most else ratio >= self.ratio
        return f"at {'most' if self.at_most else 'least'} {self.ratio:g}: {'met' if met else 'MISSED'}"


class Sample(NamedTuple):
    value: float
    meter: Meter | None = None


class Figure(NamedTuple):
    title: str
    unit: str
    goal: Goal | None
    samples: list[Sample]

    @property
    def median(self):
        return statistics.median(sample.value for sample in self.samples)


def rounded(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def summary(values):
    return f"{rounded(statistics.median(values))} ({rounded(min(values))} to {rounded(max(values))})"


def table(figures):
    """`figures` has each contender's, in one order. The first is the reference."""
    width = max(map(len, figures)) + 2
    lines = [("", "median (range)", "ratio", "broker CPU s", "peak MB", "client CPU", "")]
    for contest in zip(*figures.values(), strict=True):
        reference = contest[0]
        lines += [f"\n{reference.title}, in {reference.unit}"]
        for name, figure in zip(figures, contest, strict=True):
            ratio = figure.median / reference.median
            *costs, warning = _costs([sample.meter for sample in figure.samples if sample.meter])
            remarks = "; ".join(filter(None, [figure.goal and figure.goal.verdict(ratio), warning]))
            lines.append((name, summary([s.value for s in figure.samples]), f"{ratio:.2f}", *costs, remarks))
    layout = f"  {{:<{width}}}" + "{:>34}{:>7}{:>14}{:>9}{:>12}  {}"
    return "\n".join(line if isinstance(line, str) else layout.format(*line).rstrip() for line in lines)


def _costs(meters):
    if not meters:
        return "", "", "", ""
    cpu = statistics.median(meter.broker_cpu_seconds for meter in meters)
    client = statistics.median(meter.client_cpu_seconds / meter.seconds for meter in meters)
    peak = max(meter.peak_bytes for meter in meters) / MB
    return (
        f"{cpu:.2f}",
        rounded(peak),
        f"{client:.0%}",
        "the client is the limit" if client > _SATURATED else "",
    )
