"""What the tools say after a lossy change, judged by running the commands that they print."""

import json
import re

import pytest

from cordwood_client.blocking import Admin, Producer


@pytest.fixture
def shared_broker(broker):
    """One of its own, since the advice changes its defaults."""
    return broker


def follow_advice(cordwood, result):
    [command] = re.findall(r"\$ cordwood (.*)", result.err)
    followed = cordwood(command)
    assert followed.status == 0, followed
    return followed


@pytest.mark.parametrize(
    ("command", "loss"),
    [
        ("configs --alter --topic {} --add-config retention.ms=1", "removes 3 of the 3 records of"),
        ("delete-records --offset-json-file {}.json", "before offset 3"),
        ("topics --delete --topic {}", "It had 3 record(s)."),
    ],
)
def test_the_first_loss_tells_how_to_get_a_window_and_the_second_how_to_undo(
    broker, cordwood, tmp_path, monkeypatch, command, loss
):
    monkeypatch.chdir(tmp_path)
    with Admin(broker.address) as admin, Producer(broker.address) as producer:
        for topic in ("first", "second"):
            for _ in range(3):
                producer.send(topic, b"v", partition=0, timestamp=admin.clock()["now_ms"] - 1000).result()
            offsets = {"partitions": [{"topic": topic, "partition": 0, "offset": 3}]}
            (tmp_path / f"{topic}.json").write_text(json.dumps(offsets))

        lost = cordwood(command.format("first"))
        assert loss in lost.err and "This cannot be undone" in lost.err
        assert "No change can be undone" in cordwood("undo").err
        follow_advice(cordwood, lost)

        lost = cordwood(command.format("second"))
        [change] = json.loads(cordwood("undo --list --json").out)["changes"]
        assert change["until_ms"] - change["at_ms"] == 3_600_000
        assert "It can be undone until" in cordwood("undo --list --topic second").out
        assert "Undid this" in follow_advice(cordwood, lost).out
        assert admin.explain("second")["records"] == 3


def test_a_harmless_change_gets_no_advice_and_can_be_discarded(cordwood):
    cordwood("topics --create --topic t --config cordwood.undo.window.ms=1h")
    assert cordwood("configs --alter --topic t --add-config retention.ms=-1").err == ""
    assert "1 change can no longer be undone" in cordwood("undo --discard").out
    assert cordwood("undo --topic t").status == 1
