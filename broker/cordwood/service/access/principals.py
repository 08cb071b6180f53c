"""Users, their roles, and the caller of a request."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from cordwood.service.access.acls import AccessLists

ANONYMOUS_NAME = "ANONYMOUS"
_MAX_ID_LENGTH = 100


class Role(IntEnum):
    """Each includes those before it."""

    READ_ONLY = 1
    READ_WRITE = 2
    ADMIN = 3

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", "-")


@dataclass(slots=True)
class Account:
    """Shared by all of a user's connections, so that a change reaches those that are open."""

    name: str
    role: Role
    revoked: bool = False
    """The user was removed, or has a new password."""
    lists: AccessLists | None = None
    """What binds it beside its role."""


class Principal(NamedTuple):
    """Who sent a request."""

    account: Account | None
    """None, for a caller who has yet to sign in, may do nothing."""
    host: str | None = None
    client_id: str | None = None

    @property
    def description(self) -> str | None:
        """For the history, such as `user ann with billing at 10.0.0.7`."""
        name = "".join(
            each if each.isprintable() else "?" for each in (self.client_id or "")[:_MAX_ID_LENGTH]
        )
        if self.account and self.account.name != ANONYMOUS_NAME:
            name = f"user {self.account.name} with {name}" if name else f"user {self.account.name}"
        return " at ".join(filter(None, (name, self.host))) or None


ANONYMOUS = Principal(Account(ANONYMOUS_NAME, Role.ADMIN))
"""For callers inside the process. A door gets its accounts from `Accounts`."""
