"""Each test of the cookbook fails once its application has the bug that it is there to find."""

import re
import subprocess
import sys

import pytest

from support.installing import ROOT

SAFE = '"enable.idempotence": True, "acks": "all"'
BUGS = {
    "test_orders_placed_during_an_outage_arrive": ("60_000", "100"),
    "test_a_lost_reply_makes_no_duplicate": (SAFE, '"acks": "all"'),
    "test_a_passing_refusal_is_retried": (SAFE, '"retries": 0'),
    "test_a_denied_topic_is_reported": (", on_delivery=self.note", ""),
    "test_an_acknowledged_order_outlives_its_leader": (SAFE, '"acks": 1'),
    "test_a_rebalance_bills_nothing_twice": (", on_revoke=self.hand_over", ""),
    "test_an_order_that_a_crashed_consumer_had_read_is_billed": (
        "os._exit(0)",
        "consumer.commit(record, asynchronous=False); os._exit(0)",
    ),
    "test_falling_behind_retention_is_noticed": (
        '"auto.offset.reset": "error"',
        '"auto.offset.reset": "earliest"',
    ),
    "test_each_order_is_copied_exactly_once": ("record.offset() + 1", "record.offset()"),
    "test_a_slow_reply_is_retried_safely": ('"enable_idempotence": True', '"acks": "all"'),
    "test_an_aborted_order_is_not_shipped": (', "isolation_level": "read_committed"', ""),
    "test_a_bad_order_is_set_aside_and_holds_up_no_other": (' if order.isalpha() else "dead-letters"', ""),
    "test_a_restart_ships_nothing_twice": ("AckPolicy.ACK", "AckPolicy.MANUAL"),
}
SOURCES = {
    name: text
    for text in (path.read_text() for path in (ROOT / "cookbook").glob("test_*.py"))
    for name in re.findall(r"def (test_\w+)", text)
}


def test_every_test_has_a_bug_and_is_in_the_manual():
    assert SOURCES.keys() == BUGS.keys()
    assert {*re.findall(r"`(test_\w+)`", (ROOT / "docs/cookbook.md").read_text())} == BUGS.keys()


@pytest.mark.slow
def test_each_fails_with_its_bug(tmp_path):
    for name, (right, wrong) in BUGS.items():
        assert SOURCES[name].count(right) == 1, name
        (tmp_path / f"{name}.py").write_text(SOURCES[name].replace(right, wrong))
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-n2",
        "--tb=line",
        "-vv",
        *(f"{name}.py::{name}" for name in BUGS),
    ]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=280).stdout
    failed = re.findall(r"^FAILED \S+::(\w+) - (?:assert|AssertionError|\S+TimedOut)", output, re.MULTILINE)
    assert sorted(failed) == sorted(BUGS), output[-3000:]
