import os
import subprocess
import sys
from pathlib import Path

import pytest

from simulation.rules import RULES

KEPT_SEEDS = {
    13: "a starting broker's event loop waited for a sync of its ledger",
    17: "the same",
    44: "a broker whose start had failed never exited, since a task had missed its cancellation",
    107: "a stopping broker's event loop waited for a sync of its ledger",
    134: "a late report of a full disk kept a broker out of the in-sync sets for good",
    139: "as 107",
    177: "a power cut undid the folder of a replica that had been copied afresh",
}
"""Each found a fault. A change of timing gives a seed another run, so a fault needs a test of its own too."""


def simulate(*arguments):
    command = [sys.executable, "-m", "simulation", "--jobs", "1", *map(str, arguments)]
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    return subprocess.run(command, capture_output=True, text=True, env=environment)


def test_the_kept_seeds_pass():
    run = simulate(",".join(map(str, KEPT_SEEDS)))
    assert (run.returncode, run.stdout.count(": ok")) == (0, len(KEPT_SEEDS)), run.stdout + run.stderr


def test_a_seed_replays_exactly_whatever_ran_before_it():
    alone, third = (simulate(seeds, "--verbose").stdout.splitlines()[:-1] for seeds in ("3", "2,3"))
    assert len(alone) > 50
    assert alone[-1].startswith("seed 3: ok")
    assert third[-len(alone) :] == alone


@pytest.mark.slow
@pytest.mark.parametrize("name", RULES)
def test_a_run_fails_without_the_rule(name):
    seed = RULES[name].seed
    run = simulate(f"{seed},1-200", "--without", name)
    assert "FAILED" in run.stdout, run.stdout + run.stderr
    failing = run.stdout.partition(": FAILED")[0].split()[-1]
    assert simulate(failing).returncode == 0
