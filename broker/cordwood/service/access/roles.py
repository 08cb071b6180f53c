"""Roles, and the account on whose behalf the current request runs."""

from contextvars import ContextVar
from dataclasses import dataclass
from enum import IntEnum

from cordwood_client.errors import ClusterAuthorizationFailed, CordwoodError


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


_account: ContextVar[Account | None] = ContextVar("account", default=None)


def act_as(account: Account | None) -> None:
    """Holds for the current task. None, an open listener or the broker itself, may do everything."""
    _account.set(account)


def signed_in_name() -> str | None:
    account = _account.get()
    return account.name if account else None


def allows(role: Role) -> bool:
    account = _account.get()
    return account is None or account.role >= role


def require(role: Role, action: str, error: type[CordwoodError] = ClusterAuthorizationFailed) -> None:
    """Reading needs no check, since the doors let in only those who have some role."""
    if not allows(role) and (account := _account.get()):
        raise error(
            f"User {account.name!r} is {account.role.label}, and it takes the role {role.label} to {action}."
        )
