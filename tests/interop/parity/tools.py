"""Kafka's Java tools and ours, behind one call."""

import subprocess
from typing import NamedTuple

from support.broker import CORDWOOD
from support.kafka import run_tool
from support.waiting import PATIENCE_SECONDS


class Run(NamedTuple):
    status: int
    out: str
    err: str


class Tools:
    """One set of tools, aimed at one side's broker."""

    def __init__(self, runner, side):
        self._runner, self._side = runner, side
        self.are_java = isinstance(runner, JavaTools)

    def run(self, tool, *arguments, input=""):
        """The result as it is, and not compared."""
        server = () if tool == "dump-log" else ("--bootstrap-server", self._side.broker.address)
        result = self._runner.run(tool, [*server, *map(str, arguments)], input)
        if self._side.broker.is_kafka:
            self._side.broker.await_metadata()
        return result

    def out(self, tool, *arguments, input="", tidy=str):
        """The stdout of a run that must succeed. It is compared, once `tidy` has removed what must vary."""
        result = self.run(tool, *arguments, input=input)
        assert result.status == 0, result
        return self._side.same(tidy(result.out), f"{tool} {arguments}")

    def fails(self, tool, *arguments, saying, input=""):
        """The run must exit with 1 and print these words, on the same stream on every side."""
        result = self.run(tool, *arguments, input=input)
        assert result.status == 1, result
        assert saying in result.out + result.err, result
        self._side.same(saying in result.out, f"{tool} {arguments} fails on stdout")

    def file(self, name, text):
        path = self._side.broker.data_dir.parent / f"{self._side.prefix}-{name}"
        path.write_text(text)
        return path


class Runner:
    def on(self, side):
        return Tools(self, side)


class OurTools(Runner):
    def run(self, tool, arguments, input):
        command = [CORDWOOD, tool, *arguments]
        done = subprocess.run(
            command, input=input, capture_output=True, encoding="utf-8", timeout=PATIENCE_SECONDS
        )
        return Run(done.returncode, done.stdout, done.stderr)


class JavaTools(Runner):
    def run(self, tool, arguments, input):
        done = run_tool(tool, *arguments, input=input, check=False)
        return Run(done.returncode, done.stdout, done.stderr)
