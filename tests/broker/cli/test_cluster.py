import contextlib
import os
import re
import signal
import socket
import subprocess

import pytest

from cordwood_client.blocking import Admin
from support.broker import CORDWOOD
from support.programs import require
from support.waiting import PATIENCE_SECONDS, eventually


@contextlib.contextmanager
def cluster_command(directory):
    log = directory / "stderr"
    with log.open("w") as stderr:
        command = [CORDWOOD, "cluster", "--port", "0"]
        process = subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, stderr=stderr, text=True)
    with process:
        try:
            line = process.stdout.readline()
            assert line.startswith("Cordwood ready on "), log.read_text()
            yield line.split()[-1], log
        finally:
            process.send_signal(signal.SIGINT)
            assert process.wait(PATIENCE_SECONDS) == 0
    assert "Traceback" not in log.read_text()


def test_it_runs_a_cluster_until_ctrl_c_and_keeps_its_data(tmp_path):
    require("etcd")
    with cluster_command(tmp_path) as (servers, log), Admin(servers) as admin:
        assert [len(each.replicas) for each in admin.create_topic("kept", 2).partitions] == [3, 3]
        processes = [int(pid) for pid in re.findall(r"is process (\d+)", log.read_text())]
        os.kill(processes[2], signal.SIGKILL)
        eventually(lambda: "--node-id 3" in log.read_text())
        eventually(lambda: [broker.id for broker in admin.brokers()] == [1, 2])
    for pid in processes:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)
    # A second etcd could not open the directory if the first were still running.
    with cluster_command(tmp_path) as (servers, _), Admin(servers) as admin:
        assert admin.list_topics() == ["kept"]


def test_without_etcd_it_says_what_to_install(tmp_path):
    done = subprocess.run(
        [CORDWOOD, "cluster"], cwd=tmp_path, env={"PATH": ""}, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert re.fullmatch(r"Error: A cluster needs etcd on PATH\. Install it: .*\n", done.stderr)
    assert not list(tmp_path.iterdir())


def test_a_port_in_use_starts_nothing(tmp_path):
    require("etcd")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = [CORDWOOD, "cluster", "--brokers", "1", "--port", str(taken.getsockname()[1])]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert re.fullmatch(r"Error: Cannot listen on .*already in use.*--port\.\n", done.stderr)
    assert not list(tmp_path.iterdir())
