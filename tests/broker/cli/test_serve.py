import contextlib
import json
import os
import re
import signal
import subprocess
from http.client import HTTPConnection

import pytest

from cordwood_client.blocking import Admin
from cordwood_client.errors import NotCoordinator
from support.broker import CORDWOOD, BrokerProcess
from support.http_client import request
from support.waiting import PATIENCE_SECONDS, eventually
from support.wire import Wire, fetch_request


def refused(*arguments, cwd=None):
    """The one line with which `cordwood serve` gave up."""
    command = [CORDWOOD, "serve", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, timeout=PATIENCE_SECONDS)
    assert (done.returncode, done.stdout) == (1, "")
    (line,) = done.stderr.splitlines()
    return line


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_it_picks_a_port_and_a_directory_and_stops_on_a_signal(tmp_path, number):
    command = [CORDWOOD, "serve", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            ready = re.fullmatch(r"Cordwood ready on (127\.0\.0\.1:\d+)\n", process.stdout.readline())
            with Admin(ready[1]) as admin:
                assert admin.list_topics() == []
        finally:
            process.send_signal(number)
        stdout, stderr = process.communicate(timeout=PATIENCE_SECONDS)
    assert (process.returncode, stdout) == (0, "")
    assert str(tmp_path / "cordwood-data") in stderr
    assert "Traceback" not in stderr


def test_stopping_answers_those_who_wait(tmp_path):
    records, hour_ms = "/v1/topics/t/partitions/0/records", 3_600_000
    settings = {"group.initial.rebalance.delay.ms": hour_ms, "offsets.topic.num.partitions": 1}
    with (
        BrokerProcess(tmp_path, settings) as broker,
        contextlib.closing(HTTPConnection(broker.address, timeout=PATIENCE_SECONDS)) as reader,
        Wire(broker.address) as fetcher,
        Wire(broker.address) as member,
    ):
        request(broker, "POST", records, {"records": [{}]})
        reader.request("GET", f"{records}?offset=1&wait_ms={hour_ms}")
        fetcher.send("fetch", 12, **fetch_request("t", 1, wait_ms=hour_ms))
        eventually(lambda: request(broker, "GET", "/v1/groups/g/offsets").status == 200)
        timeouts = {"session_timeout": 600_000, "rebalance_timeout": hour_ms}
        protocols = {"protocol_type": "any", "protocols": [{"name": "any", "metadata": b""}]}
        member.send("join_group", 3, group_id="g", member_id="", **timeouts, **protocols)
        # Once the last request waits, so do those that were sent before it.
        eventually(lambda: request(broker, "GET", "/v1/groups/g").body.get("members"))
        broker.stop()
        assert json.load(reader.getresponse())["records"] == []
        assert fetcher.receive("fetch", 12)[1]["responses"][0]["partitions"][0]["error_code"] == 0
        assert member.receive("join_group", 3)[1]["error_code"] == NotCoordinator.code


def test_a_file_does_not_lead_away_from_the_data_in_a_fallback_directory(tmp_path, monkeypatch):
    with BrokerProcess(tmp_path) as broker:
        pass
    (file := tmp_path / "server.properties").write_text(f"log.dirs={tmp_path / 'other'}\n")
    monkeypatch.setenv("CORDWOOD_FALLBACK_LOG_DIRS", str(broker.data_dir))
    assert f"--data-dir {broker.data_dir}" in refused(file, "--listen", broker.address)
    assert not (tmp_path / "other").exists()
    with BrokerProcess(tmp_path, arguments=[file]):
        pass


def test_flags_beat_variables_which_beat_the_file(tmp_path):
    file = tmp_path / "server.properties"
    file.write_bytes(
        b"\xef\xbb\xbfnum.partitions = 2\r\nlog.retention.hours: 1\r\nlog.segment.bytes=2000000\r\n"
    )
    broker = BrokerProcess(tmp_path, {"num.partitions": 4}, [file])
    broker.environment |= {"CORDWOOD_NUM_PARTITIONS": "3", "CORDWOOD_LOG_RETENTION_HOURS": "2"}
    with broker, Admin(broker.address) as admin:
        assert len(admin.create_topic("t").partitions) == 4
        config = {
            each["name"]: each["value"]
            for each in request(broker, "GET", "/v1/topics/t/config").body["config"]
        }
    assert (config["retention.ms"], config["segment.bytes"]) == ("7200000", "2000000")


def test_a_port_in_use_leaves_no_data_directory(broker, tmp_path):
    line = refused("--listen", broker.address, "--data-dir", tmp_path / "other")
    assert re.fullmatch(
        rf"Error: Cannot listen on {broker.address}: Address already in use\..*--listen.*", line
    )
    assert not (tmp_path / "other").exists()


def test_a_data_directory_in_use_is_left_alone(broker):
    before = contents(broker.data_dir)
    assert "in use by another broker" in refused("--listen", "127.0.0.1:0", "--data-dir", broker.data_dir)
    assert contents(broker.data_dir) == before


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["--node-id", 2], "belongs to broker 1, not 2"),
        (["--etcd", "http://127.0.0.1:1"], "belongs to a lone broker"),
    ],
)
def test_another_brokers_directory_is_left_alone(broker, arguments, says):
    broker.stop()
    before = contents(broker.data_dir)
    assert says in refused("--listen", "127.0.0.1:0", "--data-dir", broker.data_dir, *arguments)
    assert contents(broker.data_dir) == before


def test_a_change_of_mode_that_a_topic_does_not_fit_stops_the_start(broker):
    with Admin(broker.address) as admin:
        admin.create_topic("hourly", config={"retention.hours": 1})
    broker.stop()
    line = refused(
        "--listen", "127.0.0.1:0", "--data-dir", broker.data_dir, "--override", "cordwood.mode=kafka"
    )
    assert "'hourly'" in line
    assert "retention.ms=3600000" in line


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["--override", "retention.bytes=5"], "log.retention.bytes"),
        (["--override", "log.retention.huors=5"], "log.retention.hours"),
        (["--override", "num.partitions=many"], "num.partitions"),
        (["--listen", "9092"], "--listen takes HOST:PORT"),
        (["missing.properties"], "missing.properties"),
        (["--data-dir", f"{os.devnull}/data"], "Choose another with --data-dir"),
        (["--dat-dir", "x"], "Did you mean --data-dir?"),
    ],
)
def test_a_bad_argument_gets_one_line_and_makes_nothing(tmp_path, arguments, says):
    assert says in refused("--listen", "127.0.0.1:0", *arguments, cwd=tmp_path)
    assert not list(tmp_path.iterdir())


def test_an_unknown_command_names_the_nearest():
    done = subprocess.run([CORDWOOD, "kafka-topics.sh"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (
        1,
        "cordwood: 'kafka-topics.sh' is not a command. Did you mean topics?\n",
    )
