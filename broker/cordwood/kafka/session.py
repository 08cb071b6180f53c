"""All that the broker knows about one connection."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeAlias

from cordwood.metadata.cache import BrokerAddress
from cordwood.service.access import Account

SignInStep: TypeAlias = Callable[[bytes], Awaitable[tuple[bytes, Account | None]]]
"""Answers a client's token, and with the last answer gives the account. Raises `SaslAuthenticationFailed`."""


@dataclass(slots=True)
class Session:
    listener: str
    host: str
    port: int
    account: Account | None
    """None until it has signed in, on a listener that asks for that."""
    sign_in_step: SignInStep | None = None
    """Set between the handshake and the end of the sign-in."""
    bare_tokens: bool = False
    """After a handshake of version 0, the tokens travel as frames without a header."""
    ends: bool = False
    """The connection is to be closed after the reply that is being made."""

    @property
    def must_sign_in(self) -> bool:
        return self.account is None

    @property
    def client(self) -> BrokerAddress:
        return BrokerAddress(self.host, self.port)

    @property
    def revoked(self) -> bool:
        return self.account is not None and self.account.revoked
