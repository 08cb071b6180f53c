"""The first moments of a connection: whether there is room for it, and which door it goes to."""

import asyncio
import logging
from typing import Protocol

from cordwood.platform import Clock
from cordwood.platform.descriptors import descriptor_shares

logger = logging.getLogger(__name__)

_FIRST_BYTES_SECONDS = 60
_REFUSAL_SECONDS = 1
_MAX_REFUSALS = 8
_COMPLAINT_SECONDS = 10
_REFUSAL = (
    b"HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Type: text/plain\r\n\r\n"
    b"The broker has max.connections open. Close some, or raise the limit.\n"
)


class Door(Protocol):
    def admit(self, transport: asyncio.Transport, first_bytes: bytes) -> None:
        """Take over a connection, from which `first_bytes` have been read."""

    async def close(self) -> None: ...


class ConnectionLimiter:
    """The open connections of all listeners."""

    def __init__(self, max_connections: int, clock: Clock) -> None:
        self._clock = clock
        self._limit = min(max_connections, descriptor_shares().connections)
        self._refused: list[asyncio.Transport] = []
        self._open: list[asyncio.Transport] = []
        self._recount_at = 0
        self._quiet_until = 0.0

    def admits(self, transport: asyncio.Transport) -> bool:
        # The doors do not say when a connection ends, so the closed ones are weeded out now and then.
        if len(self._open) >= self._recount_at:
            self._open = [each for each in self._open if not each.is_closing()]
            self._recount_at = min(self._limit, 2 * len(self._open) + 16)
        if len(self._open) < self._limit:
            self._open.append(transport)
            return True
        if self._clock.monotonic() >= self._quiet_until:
            self._quiet_until = self._clock.monotonic() + _COMPLAINT_SECONDS
            logger.warning(
                "Refusing connections: %d are open. See max.connections and ulimit -n", self._limit
            )
        return False

    def may_await_refusal(self, transport: asyncio.Transport) -> bool:
        """Whether one that was not admitted may stay to be told why. Each takes a spare descriptor."""
        self._refused = [each for each in self._refused if not each.is_closing()]
        if has_room := len(self._refused) < _MAX_REFUSALS:
            self._refused.append(transport)
        return has_room


class ProtocolDetector(asyncio.Protocol):
    def __init__(
        self,
        http: Door,
        kafka: Door,
        limiter: ConnectionLimiter,
        idle_seconds: float,
        waiting: dict["ProtocolDetector", None],
    ) -> None:
        self._http, self._kafka = http, kafka
        self._limiter = limiter
        self._patience_seconds = min(idle_seconds, _FIRST_BYTES_SECONDS)
        self._waiting = waiting

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.transport = transport
        self._welcome = self._limiter.admits(transport)
        self._waiting[self] = None
        seconds = self._patience_seconds if self._welcome else _REFUSAL_SECONDS
        self._timer = asyncio.get_running_loop().call_later(seconds, transport.abort)
        if not (self._welcome or self._limiter.may_await_refusal(transport)):
            transport.abort()

    def data_received(self, data: bytes) -> None:
        self.connection_lost(None)
        # HTTP starts with a letter. As the first byte of a Kafka frame, that would announce over a gigabyte.
        is_http = data[:1].isalpha()
        if self._welcome:
            (self._http if is_http else self._kafka).admit(self.transport, data)
        else:
            self.transport.write(_REFUSAL if is_http else b"")
            self.transport.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._waiting.pop(self, None)
