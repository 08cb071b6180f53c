"""One listening socket. The first byte of each connection decides which door it goes to."""

import asyncio
import errno
import os
import socket
from typing import Protocol

from cordwood.cluster import Address
from cordwood.config import Endpoint
from cordwood_client.errors import InvalidConfig

_BACKLOG = 1024
_EVERY_INTERFACE = ("", "0.0.0.0", "::")


class Door(Protocol):
    async def open(self) -> None: ...

    def admit(self, transport: asyncio.Transport, first_bytes: bytes) -> None:
        """Take over a connection, from which `first_bytes` have been read."""

    async def close(self) -> None: ...


class Listener:
    """Binds at once, so that a port in use is found before any data is touched."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.name = endpoint.name
        self._socket = _bind(endpoint)
        self.address = Address(endpoint.host or "0.0.0.0", self._socket.getsockname()[1])
        self._server: asyncio.Server | None = None
        self._doors: list[Door] = []
        self._undecided: set[asyncio.Transport] = set()

    def advertised(self, configured: tuple[Endpoint, ...]) -> Address:
        own = next((each for each in configured if each.name == self.name), None)
        host, port = (own.host, own.port or self.address.port) if own else self.address
        return Address(socket.gethostname() if host in _EVERY_INTERFACE else host, port)

    async def open(self, http: Door, kafka: Door, idle_seconds: float) -> None:
        for door in (http, kafka):
            await door.open()
            self._doors.append(door)
        self._server = await asyncio.get_running_loop().create_server(
            lambda: _Porter(http, kafka, idle_seconds, self._undecided), sock=self._socket, backlog=_BACKLOG
        )

    async def close(self) -> None:
        (self._server or self._socket).close()
        for transport in list(self._undecided):
            transport.close()
        await asyncio.gather(*(door.close() for door in self._doors))


class _Porter(asyncio.Protocol):
    def __init__(
        self, http: Door, kafka: Door, idle_seconds: float, undecided: set[asyncio.Transport]
    ) -> None:
        self._http, self._kafka = http, kafka
        self._idle_seconds = idle_seconds
        self._undecided = undecided

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._transport = transport
        self._undecided.add(transport)
        self._timer = asyncio.get_running_loop().call_later(self._idle_seconds, transport.close)

    def data_received(self, data: bytes) -> None:
        self.connection_lost(None)
        # HTTP starts with a letter. As the first byte of a Kafka frame, that would announce over a gigabyte.
        (self._http if data[:1].isalpha() else self._kafka).admit(self._transport, data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._undecided.discard(self._transport)


def _bind(endpoint: Endpoint) -> socket.socket:
    host = endpoint.host or "0.0.0.0"
    try:
        # IPv4 first: clients given `localhost` try it, and not all of them try the other.
        family, *_, address = min(socket.getaddrinfo(host, endpoint.port, type=socket.SOCK_STREAM))
        return socket.create_server(address, family=family, backlog=_BACKLOG)
    except OSError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        remedy = "Stop what is using it, or choose" if error.errno == errno.EADDRINUSE else "Choose"
        raise InvalidConfig(
            f"Cannot listen on {Address(host, endpoint.port)}: {why}. "
            f"{remedy} another address with --listen HOST:PORT."
        ) from None
