"""Errors that arise in the client. No broker sends them, so they have no code of their own."""

from cordwood_client.errors import CordwoodError


class IllegalState(CordwoodError):
    """The call does not fit the client's state: it is closed, say, or the partition is not assigned."""


class NoOffsetForPartition(CordwoodError):
    """A partition has no position, and `auto.offset.reset=none` forbids choosing one."""
