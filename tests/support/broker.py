"""A real `cordwood serve`, as a process on a free loopback port."""

import contextlib
import os
import select
import signal
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path

from support.ports import reserve_port
from support.waiting import PATIENCE_SECONDS

CORDWOOD = str(Path(sys.executable).with_name("cordwood"))


class BrokerProcess:
    """Keeps its port and its data across restarts."""

    def __init__(self, directory, settings=None, arguments=(), port=None, program=CORDWOOD):
        self.directory = Path(directory)
        self.program = str(program)
        self.data_dir = self.directory / "data"
        self.log_path = self.directory / "broker.log"
        self.settings = dict(settings or {})
        self.arguments = [str(argument) for argument in arguments]
        self.port = port or reserve_port()
        self.address = f"127.0.0.1:{self.port}"
        self.environment = {**os.environ, "CORDWOOD_BOOTSTRAP_SERVER": self.address}
        self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, error_type, *_):
        try:
            if self.running:
                self.stop()
        finally:
            if error_type or "Traceback" in self.log:
                print(f"--- the log of the broker on {self.address}\n{self.log}")
        assert error_type or "Traceback" not in self.log, "the broker logged a traceback"

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    @property
    def log(self):
        return self.log_path.read_text() if self.log_path.exists() else ""

    @property
    def command(self):
        command = [self.program, "serve", *self.arguments, "--data-dir", str(self.data_dir)]
        if "listeners" not in self.settings:
            command += ["--listen", self.address]
        for key, value in self.settings.items():
            command += ["--override", f"{key}={value}"]
        return command

    def spawn(self):
        self.directory.mkdir(parents=True, exist_ok=True)
        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                env=self.environment,
            )
        return self

    def await_ready(self):
        readable, _, _ = select.select([self.process.stdout], [], [], PATIENCE_SECONDS)
        line = self.process.stdout.readline() if readable else b""
        if not line.startswith(b"Cordwood ready on "):
            self.kill()
            raise AssertionError(f"the broker did not start:\n{self.log}")
        return self

    def start(self):
        return self.spawn().await_ready()

    def stop(self):
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        try:
            status = self.process.wait(PATIENCE_SECONDS)
        finally:
            self.kill()
        assert status == 0, f"the broker exited with {status}:\n{self.log}"

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()

    def restart(self):
        self.stop()
        return self.start()

    def get(self, path):
        with contextlib.closing(
            HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_SECONDS)
        ) as connection:
            connection.request("GET", path)
            return connection.getresponse().read()

    def run(self, *arguments, input=None):
        """Run a `cordwood` command against this broker. Its output is text, unless `input` is bytes."""
        return subprocess.run(
            [self.program, *map(str, arguments)],
            input="" if input is None else input,
            capture_output=True,
            text=not isinstance(input, bytes),
            env=self.environment,
            timeout=2 * PATIENCE_SECONDS,
        )
