"""The most resident memory while taking large batches at full speed. The startup row has the idle figure."""

from harness import data
from harness.contest import contest
from harness.meter import MB
from harness.report import Sample
from rows.produce import PRODUCERS, throughput


def contests(stage):
    batches = data.idempotent(stage.scaled(400 * MB) // PRODUCERS, 1000, data.LARGE_BATCH)

    def run():
        meter = throughput(stage.broker, batches).meter
        return Sample(meter.peak_bytes / MB, meter)

    yield contest(run, "Resident memory under load", "MB", stage.goal(defaults=0.06, at_most=True), times=3)
