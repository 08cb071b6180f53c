"""All that the broker knows about one connection."""

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeAlias

from cordwood.metadata.cache import BrokerAddress
from cordwood.service import Service
from cordwood.service.access import Account, Principal
from cordwood.service.fetch_session import FetchSession

SignInStep: TypeAlias = Callable[[bytes], Awaitable[tuple[bytes, Account | None]]]
"""Answers a client's token, and with the last answer gives the account. Raises `SaslAuthenticationFailed`."""


@dataclass(slots=True)
class Session:
    listener: str
    host: str
    port: int
    account: Account | None
    """None until it has signed in, on a listener that asks for that."""
    has_sasl: bool = False
    mechanism: str | None = None
    expires_at: float = math.inf
    """It must have signed in again by then (KIP-368). This and the next are monotonic seconds."""
    muted_until: float = 0
    """It is over a quota, so no request starts before then (KIP-219)."""
    fetches: FetchSession | None = None
    sign_in_step: SignInStep | None = None
    """Set between the handshake and the end of the sign-in."""
    bare_tokens: bool = False
    """After a handshake of version 0, the tokens travel as frames without a header."""
    ends: bool = False
    """The connection is to be closed after the reply that is being made."""

    def principal(self, client_id: str) -> Principal:
        return Principal(self.account, self.host, client_id)

    def throttle(self, service: Service, client_id: str, quota: str, size_bytes: int) -> int:
        """Count those bytes, and return the pause in milliseconds."""
        if pause_ms := service.quotas.charge(self.principal(client_id), quota, size_bytes):
            self.muted_until = service.env.clock.monotonic() + pause_ms / 1000
        return pause_ms

    def end_fetches(self) -> None:
        if self.fetches:
            self.fetches.close()
        self.fetches = None

    @property
    def must_sign_in(self) -> bool:
        return self.account is None

    @property
    def client(self) -> BrokerAddress:
        return BrokerAddress(self.host, self.port)

    @property
    def revoked(self) -> bool:
        return self.account is not None and self.account.revoked
