"""What a log is told of the consumer groups that hold it."""

from typing import NamedTuple, TypeAlias

Timeline: TypeAlias = tuple[tuple[int, int], ...]
"""Pairs of an offset and a time, both ascending: something was true of all before that offset by then."""


class Hold(NamedTuple):
    groups: tuple[str, ...] = ()
    """Those that were asked. It says nothing once the topic names others."""
    is_known: bool = False
    """False if a coordinator did not answer. The rest is then from the last time that all did."""
    offset: int = 0
    """All of them have committed up to here."""
    slowest: str | None = None
    read: Timeline = ()
    """When they had all got how far."""
