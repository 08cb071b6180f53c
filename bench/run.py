"""Measure Apache Kafka and Cordwood in turn, with the same clients and data, and print the ratios.

"Cordwood" has its default settings, and so syncs before it answers. Kafka does not. Data goes under TMPDIR.
"""

import argparse
import contextlib
import os
import platform
import shutil
import sys
import time

from cordwood.records import COMPILED
from harness import report
from harness.brokers import CORDWOOD, CORDWOOD_DEFAULTS, KAFKA
from harness.contest import hold
from harness.stage import Stage
from rows import ROWS
from support.kafka import KAFKA_VERSION


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="only check that each row works")
    arguments = parser.parse_args()
    if unknown := sorted(set(arguments.rows) - set(ROWS)):
        parser.error(f"there is no row {unknown[0]!r}. Choose from {', '.join(ROWS)}.")
    arguments.rows = [name for name in ROWS if name in (arguments.rows or ROWS)]
    needed = ["java", "mvn", "openssl", *(["etcd"] if "replication" in arguments.rows else [])]
    if missing := [program for program in needed if not shutil.which(program)]:
        parser.error(f"install {' and '.join(missing)} to run these rows.")
    return arguments


def main():
    arguments, started = parse_arguments(), time.monotonic()
    contenders = (KAFKA, CORDWOOD_DEFAULTS, CORDWOOD)
    figures = {contender.name: [] for contender in contenders}
    with contextlib.ExitStack() as stack:
        stages = [stack.enter_context(Stage(contender, arguments.quick)) for contender in contenders]
        for name in arguments.rows:
            print(f"{time.monotonic() - started:4.0f} s  {name}", file=sys.stderr)
            for entries in zip(*map(ROWS[name].contests, stages), strict=True):
                for known, new in zip(figures.values(), hold(entries, arguments.quick), strict=True):
                    known += new
                medians = (report.rounded(known[-1].median) for known in figures.values())
                print(f"        {new[-1].title}: {', '.join(medians)}", file=sys.stderr)
    kernel = "compiled kernel" if COMPILED else "WITHOUT the compiled kernel"
    print(f"Kafka {KAFKA_VERSION}; Python {platform.python_version()}, {kernel}")
    print(f"{platform.platform()}, {os.cpu_count()} cores; {time.monotonic() - started:.0f} s in all")
    if arguments.quick:
        print("A quick run is small and cold: its figures mean nothing.")
    print(report.table(figures))


if __name__ == "__main__":
    main()
