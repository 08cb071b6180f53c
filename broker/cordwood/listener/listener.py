"""One listening socket, wholly plain or wholly TLS."""

import asyncio
import errno
import ipaddress
import logging
import os
import socket

from cordwood.config import BrokerConfig, Endpoint
from cordwood.listener.admission import ConnectionLimiter, Door, ProtocolDetector
from cordwood.metadata.cache import BrokerAddress
from cordwood.platform.network import Network, ServerSocket
from cordwood.platform.tls import server_context
from cordwood_client.errors import InvalidConfig

logger = logging.getLogger(__name__)

_EVERY_INTERFACE = ("", "0.0.0.0", "::")


class Listener:
    """Binds and reads its certificate at once, so that a mistake is found before any data is touched."""

    def __init__(self, endpoint: Endpoint, config: BrokerConfig, network: Network) -> None:
        self.endpoint = endpoint
        self._config = config
        self._tls = None
        if endpoint.uses_tls and config.ssl_keystore_location:
            self._tls = server_context(
                config.ssl_keystore_location,
                config.ssl_key_password,
                config.ssl_truststore_location,
                config.ssl_client_auth,
            )
        self._socket = _bind(endpoint, network)
        self.address = BrokerAddress(endpoint.host or "0.0.0.0", self._socket.address[1])
        self._doors: list[Door] = []
        self._waiting: dict[ProtocolDetector, None] = {}

    @property
    def advertised(self) -> BrokerAddress:
        own = next(
            (each for each in self._config.advertised_listeners if each.name == self.endpoint.name), None
        )
        host, port = (own.host, own.port or self.address.port) if own else self.address
        return BrokerAddress(socket.gethostname() if host in _EVERY_INTERFACE else host, port)

    async def open(self, http: Door, kafka: Door, limiter: ConnectionLimiter) -> None:
        http, kafka = _Closable(http), _Closable(kafka)
        self._doors = [http, kafka]
        if warning := exposure(self.endpoint, self._socket.address[0], self._config.ssl_client_auth):
            logger.warning("%s", warning)
        idle_seconds = self._config.idle_seconds
        await self._socket.serve(
            lambda: ProtocolDetector(http, kafka, limiter, idle_seconds, self._waiting),
            self._tls,
            idle_seconds,
        )

    async def close(self) -> None:
        self._socket.close()
        for detector in list(self._waiting):
            detector.transport.abort()
        await asyncio.gather(*(door.close() for door in self._doors))


class _Closable:
    """Turns away a connection that closing missed, since it was still in its TLS handshake."""

    def __init__(self, door: Door) -> None:
        self._door = door
        self._closed = False

    def admit(self, transport: asyncio.Transport, first_bytes: bytes) -> None:
        if self._closed:
            transport.abort()
        else:
            self._door.admit(transport, first_bytes)

    async def close(self) -> None:
        self._closed = True
        await self._door.close()


def exposure(endpoint: Endpoint, bound_to: str, client_auth: str) -> str | None:
    """What is risky about a listener on that IP address, if anything."""
    if ipaddress.ip_address(bound_to).is_loopback:
        return None
    if not endpoint.needs_sign_in and not (endpoint.uses_tls and client_auth == "required"):
        return (
            f"Listener {endpoint.name} on {bound_to} is open beyond loopback without sign-in: anyone who can "
            "reach it may read and delete everything. See docs/security.md."
        )
    if not endpoint.uses_tls:
        return f"Listener {endpoint.name} has no TLS, so passwords may cross the network in the clear."
    return None


def _bind(endpoint: Endpoint, network: Network) -> ServerSocket:
    host = endpoint.host or "0.0.0.0"
    try:
        return network.bind(host, endpoint.port)
    except OSError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        remedy = "Stop what is using it, or choose" if error.errno == errno.EADDRINUSE else "Choose"
        raise InvalidConfig(
            f"Cannot listen on {BrokerAddress(host, endpoint.port)}: {why}. "
            f"{remedy} another address with --listen HOST:PORT."
        ) from None
