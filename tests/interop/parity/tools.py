"""Kafka's Java tools and ours, behind one call."""

import subprocess
import threading
from pathlib import Path
from typing import NamedTuple

from support.broker import CORDWOOD
from support.kafka import QUICK_START_JVM, TOOLS, jars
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
    def __init__(self, directory):
        self._log = directory / "tool-driver.log"
        self._turn = threading.Lock()

    def __enter__(self):
        driver = Path(__file__).with_name("ToolDriver.java")
        quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
        command = ["java", *QUICK_START_JVM, quiet, "-Dfile.encoding=UTF-8", "-cp", f"{jars()}/*", driver]
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log
            )
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()

    def run(self, tool, arguments, input):
        strings = [text.encode() for text in (input, TOOLS[tool], *arguments)]
        with self._turn:
            watchdog = threading.Timer(2 * PATIENCE_SECONDS, self._process.kill)
            watchdog.start()
            try:
                self._process.stdin.write(
                    len(strings).to_bytes(4) + b"".join(len(s).to_bytes(4) + s for s in strings)
                )
                self._process.stdin.flush()
                return Run(self._number(), self._text(), self._text())
            finally:
                watchdog.cancel()

    def _number(self):
        digits = self._process.stdout.read(4)
        assert digits, f"a tool hung, or ended the JVM:\n{self._log.read_text()}"
        return int.from_bytes(digits)

    def _text(self):
        return self._process.stdout.read(self._number()).decode(errors="replace")
