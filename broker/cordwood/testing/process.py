"""The test's end of a process that runs brokers. `cordwood.testing.host` is the other end.

On a thread, a broker would stall whenever a client held the GIL, and would see the test's patches and
frozen clocks. A process costs its imports, so under pytest one is kept for the next test.
"""

import contextlib
import json
import os
import selectors
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from cordwood_client.errors import BrokerNotAvailable, error_named

_REPLY_SECONDS = 120
_spares: list["HostProcess"] | None = None


class HostProcess:
    """Runs one broker or store at a time."""

    def __init__(self, log_path: Path) -> None:
        self._log_path, self.owes_reply = log_path, False
        with log_path.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "cordwood.testing.host"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                # aiohttp parses the system's certificates on import, which this broker has no use for.
                env={**os.environ, "SSL_CERT_FILE": os.devnull},
                start_new_session=True,  # Ctrl-C at a debugger's prompt is not for the broker.
            )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def send(self, request: Mapping[str, object]) -> None:
        """Then call `receive`. Several processes can work in between."""
        assert self._process.stdin
        self._log_path = Path(str(request.get("log", self._log_path)))
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
        self.owes_reply = True

    def receive(self) -> None:
        replies, line = self._process.stdout, b""
        assert replies
        try:
            with selectors.DefaultSelector() as selector:
                selector.register(replies, selectors.EVENT_READ)
                if selector.select(_REPLY_SECONDS):
                    line = replies.readline()
        finally:
            if not line:
                self.kill()  # Also after an interrupt, as a late reply would answer the next request.
        if not line:
            log = self._log_path.read_text(errors="replace")
            raise BrokerNotAvailable(f"The broker's process died or hung. This is its log:\n{log}")
        self.owes_reply = False
        if reply := json.loads(line):
            raise error_named(reply["error"], reply["message"])

    def ask(self, request: Mapping[str, object]) -> None:
        self.send(request)
        self.receive()

    def release(self) -> None:
        """Call it when it runs nothing."""
        if _spares is not None and self.is_alive and not self.owes_reply:
            _spares.append(self)
        else:
            self.kill()

    def freeze(self) -> None:
        """Until it is killed."""
        self._process.send_signal(signal.SIGSTOP)

    def kill(self) -> None:
        with self._process:
            self._process.kill()


def acquire_host(log_path: Path) -> HostProcess:
    while _spares:
        if (spare := _spares.pop()).is_alive:
            return spare
        spare.kill()
    return HostProcess(log_path)


@contextlib.contextmanager
def reusing_hosts() -> Iterator[None]:
    """Until the block ends, a process whose broker has stopped waits to run the next one."""
    global _spares
    outer, spares = _spares, list[HostProcess]()
    _spares = spares
    try:
        yield
    finally:
        _spares = outer
        for spare in spares:
            spare.kill()
