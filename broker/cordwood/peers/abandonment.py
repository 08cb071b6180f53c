"""Lets a slow request that removes data stop once nobody waits for its answer."""

from collections.abc import Callable
from contextvars import ContextVar

from cordwood_client.errors import RequestTimedOut

_is_connected: ContextVar[Callable[[], bool]] = ContextVar("is_connected", default=lambda: True)


def note_connection(is_connected: Callable[[], bool]) -> None:
    """Holds for the current task, and for those that it starts from now on."""
    _is_connected.set(is_connected)


def require_caller() -> None:
    """Call it before each step that cannot be undone. A caller that has left takes its request for failed."""
    if not _is_connected.get()():
        raise RequestTimedOut("The caller closed its connection, so the rest of its request was dropped.")
