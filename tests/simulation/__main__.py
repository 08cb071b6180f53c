"""Runs whole clusters on virtual time, one for each seed. See docs/simulation.md."""

import argparse
import importlib
import multiprocessing
import os
import sys
import time
from functools import partial

from simulation.rules import RULES, cut_out

_LAZY_IMPORTS = ("cordwood.http", "cordwood.web", "cordwood.replication", "cordwood.metadata.etcd.store")


def seeds(text):
    """Such as 7, 1-200 or 3,9-12."""
    spans = (part.split("-") for part in text.split(","))
    return [seed for span in spans for seed in range(int(span[0]), int(span[-1]) + 1)]


def parse_arguments():
    parser = argparse.ArgumentParser(prog="make simulate ARGS=", description=__doc__)
    parser.add_argument("seeds", type=seeds, nargs="?", default="1-50", help=seeds.__doc__)
    parser.add_argument("--verbose", action="store_true", help="print each fault and what the brokers log")
    parser.add_argument(
        "--without", choices=RULES, help="cut a safety rule out, and stop at the first failure"
    )
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="how many seeds run at once")
    return parser.parse_args()


def run_seed(seed, verbose):
    from simulation.scenario import simulate

    outcome = simulate(seed, verbose=verbose)
    sys.stdout.flush()
    return seed, outcome, time.process_time()


def main():
    arguments = parse_arguments()
    if arguments.without:
        cut_out(RULES[arguments.without])
    for name in ("simulation.scenario", *_LAZY_IMPORTS):
        importlib.import_module(name)
    runs = failures = elections = virtual_seconds = cpu_seconds = 0
    # A run leaves its process unfit for another, so each gets a fork.
    with multiprocessing.get_context("fork").Pool(arguments.jobs, maxtasksperchild=1) as pool:
        for seed, outcome, cpu in pool.imap(partial(run_seed, verbose=arguments.verbose), arguments.seeds):
            runs, failures, elections = (
                runs + 1,
                failures + bool(outcome.violations),
                elections + outcome.elections,
            )
            virtual_seconds, cpu_seconds = virtual_seconds + outcome.seconds, cpu_seconds + cpu
            print(f"seed {seed}: {'FAILED' if outcome.violations else 'ok'}, digest {outcome.digest:08x}")
            for kind, detail in dict(reversed(outcome.violations)).items():
                print(f"    {kind}: {detail}")
            sys.stdout.flush()
            if failures and arguments.without:
                break
    print(
        f"{failures} of {runs} seeds failed. {elections} elections in {virtual_seconds:.0f} virtual s, "
        f"at {virtual_seconds / cpu_seconds:.0f} times real time on each core."
    )
    return bool(failures)


if __name__ == "__main__":
    if os.environ.get("PYTHONHASHSEED") != "0":  # The order of a set of strings depends on it.
        os.execve(sys.executable, sys.orig_argv, {**os.environ, "PYTHONHASHSEED": "0"})
    sys.exit(main())
