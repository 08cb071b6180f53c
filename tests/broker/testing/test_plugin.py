"""The plugin, in pytest runs of their own."""

import subprocess
import sys

import pytest

from support.waiting import PATIENCE_SECONDS


@pytest.fixture
def run_pytest(tmp_path):
    def run(source, *arguments):
        (tmp_path / "test_it.py").write_text(source)
        command = [
            sys.executable,
            "-m",
            "pytest",
            "--strict-markers",
            "-p",
            "no:hypothesispytest",
            *arguments,
        ]
        result = subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, timeout=2 * PATIENCE_SECONDS
        )
        return result.stdout

    return run


def test_a_run_without_a_broker_imports_only_the_plugin(run_pytest):
    output = run_pytest("""
import sys

def test_modules():
    ours = sorted(name for name in sys.modules if name.startswith(("cordwood", "aiohttp", "msgpack")))
    assert ours == ["cordwood", "cordwood.testing", "cordwood.testing.plugin"]
""")
    assert "1 passed" in output


def test_under_xdist_tests_are_isolated_marks_merge_and_failures_show_the_log(run_pytest):
    output = run_pytest(
        """
import time
import pytest

pytestmark = pytest.mark.cordwood({"num.partitions": 2, "log.retention.ms": "1h"})

@pytest.mark.parametrize("turn", range(6))
def test_isolated(cordwood_broker, turn):
    assert cordwood_broker.now_ms() < (time.time() + 3600) * 1000
    assert cordwood_broker.produce("orders", "x", partition=1) == 0
    cordwood_broker.advance("1d")

@pytest.mark.cordwood({"cordwood.mode": "exact", "num.partitions": 3})
def test_marked(cordwood_broker):
    cordwood_broker.produce("orders", "x", partition=2)
    cordwood_broker.advance("3601s")
    assert cordwood_broker.read("orders") == []
    assert "in exact mode" in cordwood_broker.log

def test_failing(cordwood_broker):
    cordwood_broker.advance("1234ms")
    assert False

@pytest.mark.cordwood(mode="exact")
def test_wrongly_marked(cordwood_broker):
    pass
""",
        "-n2",
    )
    assert "1 failed, 7 passed, 1 error" in output
    assert "takes one dict of broker settings" in output
    (_, log) = output.split("Cordwood broker log")
    assert "Advanced the clock by 1234 ms" in log
    assert "Advanced the clock by 86400000 ms" not in log


def test_a_session_broker_reports_each_test_apart_and_an_idle_fault_fails_its_test(run_pytest):
    output = run_pytest("""
import pytest

@pytest.fixture(scope="session")
def cordwood_session_arguments():
    return {"settings": {"num.partitions": 2}}

def test_first(cordwood_session_broker):
    cordwood_session_broker.produce("earlier", "x")

def test_accident(cordwood_session_broker):
    cordwood_session_broker.produce("later", "x", partition=1)
    cordwood_session_broker.drop_next_reply("Produce")

def test_afterwards(cordwood_session_broker):
    assert len(cordwood_session_broker.read("earlier")) == 1
""")
    assert "1 failed, 2 passed" in output
    report, state, log = output.replace("Cordwood broker log", "Cordwood topics").split("Cordwood topics")
    assert "drop-reply for Produce struck 0 of 1" in report
    assert "Topic 'later': partition 0 is empty at offset 0; partition 1 has offsets 0 to 0." in state
    assert "Created topic later" in log and "Created topic earlier" not in log
