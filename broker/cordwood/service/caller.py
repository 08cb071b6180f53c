"""Who sent the request that is being served, for the history. Each door notes it; nothing checks it."""

from contextvars import ContextVar

from cordwood.service.access import signed_in_name

_MAX_NAME_LENGTH = 100
_caller: ContextVar[tuple[str | None, str | None]] = ContextVar("caller", default=(None, None))


def note_caller(client_id: str | None, host: str | None) -> None:
    """Holds for the current task, and for those that it starts from now on."""
    _caller.set((client_id, host))


def describe_caller() -> str | None:
    """Such as `billing at 10.0.0.7`. None when the broker acts of its own accord."""
    client_id, host = _caller.get()
    name = "".join(each if each.isprintable() else "?" for each in (client_id or "")[:_MAX_NAME_LENGTH])
    if user := signed_in_name():
        name = f"user {user} with {name}" if name else f"user {user}"
    return " at ".join(filter(None, (name, host))) or None
