"""Listening sockets, and connections to other brokers and to etcd."""

import asyncio
import socket
import ssl
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import aiohttp

_BACKLOG = 1024
_HANDSHAKE_SECONDS = 10


class ServerSocket(Protocol):
    address: tuple[str, int]
    """The IP address and the port that it is bound to."""

    async def serve(
        self, accept: Callable[[], asyncio.Protocol], tls: ssl.SSLContext | None, idle_seconds: float
    ) -> None:
        """Start to accept connections. One whose client does not read for `idle_seconds` is ended."""

    def close(self) -> None: ...


class Network(Protocol):
    def bind(self, host: str, port: int) -> ServerSocket: ...
    def connector(self, tls: ssl.SSLContext | None) -> "aiohttp.BaseConnector": ...


class _SystemServerSocket:
    def __init__(self, host: str, port: int) -> None:
        # IPv4 first: clients given `localhost` try it, and not all of them try the other.
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        self._socket = socket.create_server(address, family=family, backlog=_BACKLOG)
        self._server: asyncio.Server | None = None
        self.address: tuple[str, int] = self._socket.getsockname()[:2]

    async def serve(
        self, accept: Callable[[], asyncio.Protocol], tls: ssl.SSLContext | None, idle_seconds: float
    ) -> None:
        if sys.platform == "linux":  # Connections inherit it.
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(idle_seconds * 1000))
        self._server = await asyncio.get_running_loop().create_server(
            accept,
            sock=self._socket,
            backlog=_BACKLOG,
            ssl=tls,
            ssl_handshake_timeout=_HANDSHAKE_SECONDS if tls else None,
        )

    def close(self) -> None:
        (self._server or self._socket).close()


class SystemNetwork:
    def bind(self, host: str, port: int) -> ServerSocket:
        return _SystemServerSocket(host, port)

    def connector(self, tls: ssl.SSLContext | None) -> "aiohttp.BaseConnector":
        import aiohttp  # Only here, so that a lone broker starts sooner.

        return aiohttp.TCPConnector(limit=0, ssl=tls or True)
