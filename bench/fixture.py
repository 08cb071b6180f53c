"""How soon a test's broker is ready, and what the plugin costs a pytest run that wants none."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from confluent_kafka import Producer

from cordwood.testing import TemporaryBroker, TemporaryCluster
from harness.meter import timed

RUNS = 7
LATER_TESTS = 20

BROKER_TESTS = f"""
import pytest
from confluent_kafka import Producer

@pytest.mark.parametrize("turn", range({1 + LATER_TESTS}))
def test_week(cordwood_broker, turn):
    cordwood_broker.create_topic("orders", config={{"retention.ms": "7d"}})
    producer = Producer({{"bootstrap.servers": cordwood_broker.bootstrap_servers}})
    producer.produce("orders", b"two teas")
    producer.flush()
    cordwood_broker.advance("8d")
    assert cordwood_broker.read("orders") == []
"""
REPORTER = """
def pytest_runtest_logreport(report):
    print(f"\\ntook {report.when} {report.duration}")
"""


def run_pytest(directory, *arguments):
    began = time.perf_counter()
    command = [sys.executable, "-m", "pytest", "-q", *arguments]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True)
    return time.perf_counter() - began, result.stdout


def measure_broker(directory):
    (directory / "test_broker.py").write_text(BROKER_TESTS)
    (directory / "conftest.py").write_text(REPORTER)
    first, later = [], []
    for _ in range(RUNS):
        _, output = run_pytest(directory, "test_broker.py")
        seconds = [float(each) for each in re.findall(r"^took \w+ ([0-9.e-]+)", output, re.MULTILINE)]
        phases = [seconds[at : at + 3] for at in range(0, len(seconds), 3)]
        first.append(phases[0])
        later += phases[1:]
    for name, tests in (("first test of a run", first), ("each later test", later)):
        ready = statistics.median(setup for setup, _, _ in tests)
        whole = statistics.median(map(sum, tests))
        print(f"{name}: ready in {ready * 1000:.0f} ms; a week of retention in {whole * 1000:.0f} ms in all")


def measure_plugin(directory):
    (directory / "test_plain.py").write_text("def test_plain():\n    assert True\n")
    pairs = [
        (
            run_pytest(directory, "test_plain.py")[0],
            run_pytest(directory, "test_plain.py", "-pno:cordwood")[0],
        )
        for _ in range(RUNS)
    ]
    loaded, blocked = (min(times) for times in zip(*pairs, strict=True))
    script = "import pytest, time; t = time.perf_counter(); import cordwood.testing.plugin; "
    script += "print(time.perf_counter() - t)"
    imported = min(float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(RUNS))
    print(f"importing the plugin: {imported * 1000:.1f} ms")
    print(
        f"a run without a broker: {loaded:.3f} s, or {blocked:.3f} s with no plugin ({loaded / blocked:.2f}x)"
    )


def send(producer, count=1):
    for _ in range(count):
        producer.produce("t", b"v")
    assert producer.flush(60) == 0


def measure_cluster():
    def once():
        began = time.perf_counter()
        with TemporaryCluster() as cluster:
            ready = time.perf_counter() - began
            cluster.create_topic("t")
            send(producer := Producer({**cluster.client_config(), "log_level": 0}))
            moved = timed(lambda: (cluster.move_leader("t"), send(producer)))
            return ready, moved, timed(lambda: (cluster.leader("t").kill(), send(producer)))

    runs = zip(*(once() for _ in range(RUNS)), strict=True)
    for name, times in zip(("ready", "a write after a move", "a write after a kill"), runs, strict=True):
        print(f"a cluster, {name}: {statistics.median(times):.2f} s, at worst {max(times):.2f} s")


def measure_seeding():
    with TemporaryBroker() as broker:
        broker.create_topic("t")
        ways = {
            "a new confluent-kafka producer": lambda: send(Producer(broker.client_config()), 300),
            "produce": lambda: [broker.produce("t", "v") for _ in range(300)],
            "produce_many": lambda: broker.produce_many("t", ["v"] * 300),
        }
        for name, work in ways.items():
            print(
                f"300 records by {name}: {statistics.median(timed(work) for _ in range(RUNS)) * 1000:.1f} ms"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        # An installed package has its bytecode, which a work tree may lack.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(Path(name, "bytecode"))
        measure_plugin(Path(name))
        measure_broker(Path(name))
        measure_cluster()
        measure_seeding()
