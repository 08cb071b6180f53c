import importlib
import shlex
from typing import NamedTuple

import pytest


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cordwood(shared_broker, monkeypatch, capsys):
    """Runs a tool in this process, which is much quicker than starting one."""
    monkeypatch.setenv("CORDWOOD_BOOTSTRAP_SERVER", shared_broker.address)

    def run(line):
        tool, *argv = shlex.split(line)
        try:
            status = importlib.import_module(f"cordwood_client.tools.{tool.replace('-', '_')}").main(argv)
        except SystemExit as exit:
            status = exit.code
        return Result(status, *capsys.readouterr())

    return run
