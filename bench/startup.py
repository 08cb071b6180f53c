"""From launch on an empty directory to the ready line and to a reply over HTTP, and the cost of idling."""

import argparse
import time

from harness.brokers import CORDWOOD_DEFAULTS
from harness.meter import MB, Meter
from harness.report import summary
from harness.stage import Stage


def one_start(stage):
    process = stage.contender.process(stage.directory())
    started = time.perf_counter()
    with process:
        ready = time.perf_counter() - started
        process.get("/v1/health")
        answered = time.perf_counter() - started
        with Meter([process.process.pid]) as idle:
            time.sleep(0.2 if stage.quick else 3)
    return ready, answered, idle.peak_bytes / MB, 100 * idle.broker_cpu_seconds / idle.seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only check that it works")
    with Stage(CORDWOOD_DEFAULTS, parser.parse_args().quick) as stage:
        ready, answered, resident, cpu = zip(*stage.repeat(lambda: one_start(stage)), strict=True)
    print("Median (range)")
    print(f"Ready in        {summary(ready)} s; goal: under 1")
    print(f"HTTP answers in {summary(answered)} s")
    print(f"Resident, idle  {summary(resident)} MB; goal: under 80")
    print(f"CPU, idle       {summary(cpu)} % of a core; goal: under 1")


if __name__ == "__main__":
    main()
