"""Runs a command, and turns whatever ends it into one line and an exit status."""

import io
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cordwood_client.errors import CordwoodError
from cordwood_client.tools.arguments import notice

INTERRUPTED = 130


def run(command: Callable[[], int | None]) -> int:
    """Call `command` and return its exit status. SIGTERM reaches it as KeyboardInterrupt, like Ctrl-C."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")  # For names that the locale cannot show.
    try:
        with _signals_as_interrupts(), _warnings_on_stderr():
            status = command() or 0
            sys.stdout.flush()
            return status
    except BrokenPipeError:
        discard_stdout()
        return 0
    except KeyboardInterrupt:
        notice("Interrupted.")
        return INTERRUPTED
    except CordwoodError as error:
        notice(f"Error: {error}")
    except OSError as error:
        subject = f"{error.filename}: " if error.filename else ""
        notice(f"Error: {subject}{error.strerror or error}.")
        try:
            sys.stdout.flush()
        except OSError:
            discard_stdout()
    return 1


def discard_stdout() -> None:
    """Give up on stdout, so that Python's own flush at exit does not report the failure again."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())


class _Interrupts:
    """Raises KeyboardInterrupt for a signal, at once or when the step that must stay whole is over."""

    def __init__(self) -> None:
        self._deferring = False
        self._pending = False

    def handle(self, *_: object) -> None:
        if self._deferring and not self._pending:
            self._pending = True
        else:
            raise KeyboardInterrupt

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Hold back one interrupt until the block ends. A second gets through, in case the block is stuck."""
        self._deferring, self._pending = True, False
        try:
            yield
        finally:
            self._deferring = False
        if self._pending:
            raise KeyboardInterrupt


_interrupts = _Interrupts()
uninterrupted = _interrupts.deferred


@contextmanager
def _signals_as_interrupts() -> Iterator[None]:
    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    previous = {number: signal.signal(number, _interrupts.handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def _warnings_on_stderr() -> Iterator[None]:
    """Show what the library logs, which includes the broker's warnings about settings."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("Warning: %(message)s"))
    logger = logging.getLogger("cordwood_client")
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
