import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from cordwood.cli.demo import _command_as_typed
from support.broker import CORDWOOD
from support.waiting import PATIENCE_SECONDS


def start_demo(temporary):
    environment = {**os.environ, "TMPDIR": str(temporary), "PATH": os.defpath, "CORDWOOD_MODE": "kafka"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([CORDWOOD, "demo"], env=environment, text=True, start_new_session=True, **pipes)


def assert_nothing_is_left(temporary, output):
    assert list(temporary.iterdir()) == []
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", re.search(r"127\.0\.0\.1:(\d+)", output)[1]))


def test_the_demo_shows_what_it_claims(tmp_path):
    with start_demo(tmp_path) as demo:
        output, errors = demo.communicate(timeout=4 * PATIENCE_SECONDS)
    assert (demo.returncode, errors) == (0, "")
    _, by_time, extended, by_size, compacted, erased, budgeted, history, your_turn = re.split(
        r"\n=+\n", output
    )
    assert "--exit-at-end\n  coffee\n  Processed a total of 1 " in by_time
    assert "offset 0: removed" in by_time
    assert "--exit-at-end\n  coffee\n" in extended
    assert "1 of 1 record" in extended
    assert 0 < float(re.search(r"clicks: .* \(([0-9.]+) KiB\)", by_size)[1]) <= 100
    assert "  bob\tLima\n  ann\tKyiv\n  Processed a total of 2 " in compacted
    assert re.findall(r"wc -l\n +(\d+)", erased) == ["1", "0"]
    assert 10 < int(re.search(r"cut -f 1\n +(\d+)", budgeted)[1]) <= 20
    assert all(
        word in history for word in ("retention.ms", "retention.bytes", "compacted", "erased", "budget")
    )
    assert f"  {CORDWOOD} serve\n" in your_turn
    assert_nothing_is_left(tmp_path, output)


@pytest.mark.parametrize(("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)])
def test_an_interrupted_demo_cleans_up(tmp_path, send, number):
    with start_demo(tmp_path) as demo:
        greeting = demo.stdout.readline()
        next(line for line in demo.stdout if line.startswith("$ "))
        send(demo.pid, number)
        _, errors = demo.communicate(timeout=PATIENCE_SECONDS)
    assert (demo.returncode, errors) == (130, "Interrupted.\n")
    assert_nothing_is_left(tmp_path, greeting)


def test_the_next_commands_name_this_installation(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", [CORDWOOD, "demo"])
    monkeypatch.setenv("PATH", str(Path(CORDWOOD).parent))
    assert _command_as_typed() == "cordwood"
    (tmp_path / "cordwood").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert _command_as_typed() == CORDWOOD
