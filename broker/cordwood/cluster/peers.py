"""Calls from one broker to another, over a private route whose version is in its path."""

import asyncio
import hmac
import secrets
from collections.abc import Awaitable, Callable
from typing import Any

import aiohttp
import msgpack

from cordwood.cluster import keys
from cordwood.cluster.metadata import Address, Metadata
from cordwood.cluster.peer_line import PeerLine
from cordwood.cluster.store import ABSENT
from cordwood.platform.tls import client_context
from cordwood_client.errors import (
    BrokerNotAvailable,
    ClusterAuthorizationFailed,
    UnsupportedVersion,
    error_named,
)

PEER_ROUTE = "/peer/v1/{operation}"
_MSGPACK = "application/msgpack"
_CONNECT_SECONDS = 2

Handler = Callable[[Any], Awaitable[Any]]


class Peers:
    """Brokers sign in to each other with a secret that is kept in etcd, so it is as safe as the metadata."""

    def __init__(self, metadata: Metadata) -> None:
        self._metadata = metadata
        self._handlers: dict[str, Handler] = {}
        self._session: aiohttp.ClientSession | None = None
        config = metadata.broker_config
        self._tls = None
        if config.etcd_endpoints and config.peer_listener.uses_tls:
            self._tls = client_context(
                config.ssl_keystore_location,
                config.ssl_key_password,
                config.ssl_truststore_location,
                check_hostname=bool(config.ssl_endpoint_identification_algorithm),
            )

    async def agree_on_secret(self) -> None:
        store = self._metadata.store
        while store.get(keys.PEER_SECRET) is None:
            await store.commit({keys.PEER_SECRET: secrets.token_urlsafe()}, {keys.PEER_SECRET: ABSENT})

    def serve(self, operation: str, handler: Handler) -> None:
        """Requests and replies are plain msgpack values. A typed error is raised again at the caller."""
        self._handlers[operation] = handler

    def handler_for(self, operation: str, authorization: str) -> Handler:
        known = self._metadata.store.get(keys.PEER_SECRET) is not None
        if not (
            known
            and hmac.compare_digest(authorization.encode(errors="replace"), self._authorization.encode())
        ):
            raise ClusterAuthorizationFailed(
                "This route is for the brokers of this cluster. Clients use /v1."
            )
        if operation not in self._handlers:
            raise UnsupportedVersion(
                f"This broker does not know the operation {operation[:80]!r}. Upgrade it."
            )
        return self._handlers[operation]

    async def call(self, node_id: int, operation: str, request: Any, *, seconds: float | None = 30) -> Any:
        """Ask a broker, which may be this one."""
        if node_id == self._metadata.node_id:
            reply = await self._handlers[operation](msgpack.unpackb(msgpack.packb(request)))
            return msgpack.unpackb(msgpack.packb(reply))
        address = self._metadata.address(node_id, None)
        try:
            async with self._opened_session().post(
                self._url(address, operation),
                data=msgpack.packb(request),
                headers={"Content-Type": _MSGPACK, "Authorization": self._authorization},
                timeout=aiohttp.ClientTimeout(total=seconds, connect=_CONNECT_SECONDS),
                allow_redirects=False,
            ) as response:
                body = msgpack.unpackb(await response.read())
        except (aiohttp.ClientError, OSError, ValueError) as error:
            why = str(error) or "timed out"
            raise BrokerNotAvailable(
                f"Broker {node_id} at {address} did not answer ({why}). Check that it runs."
            ) from None
        if not response.ok:
            raise error_named(body["error"], body["message"])
        return body

    def line(self, node_id: int, operation: str) -> PeerLine:
        """For frequent calls to another broker, of an operation that raises no errors."""

        async def connect() -> aiohttp.ClientWebSocketResponse:
            async with asyncio.timeout(_CONNECT_SECONDS):
                return await self._opened_session().ws_connect(
                    self._url(self._metadata.address(node_id, None), operation),
                    headers={"Authorization": self._authorization},
                    timeout=aiohttp.ClientWSTimeout(ws_close=0),
                    max_msg_size=0,
                )

        return PeerLine(node_id, connect)

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def _opened_session(self) -> aiohttp.ClientSession:
        if self._session is None:
            connector = aiohttp.TCPConnector(limit=0, ssl=self._tls or True)
            self._session = aiohttp.ClientSession(connector=connector, read_bufsize=1 << 20)
        return self._session

    def _url(self, address: Address | None, operation: str) -> str:
        return f"{'https' if self._tls else 'http'}://{address}{PEER_ROUTE.format(operation=operation)}"

    @property
    def _authorization(self) -> str:
        return f"Bearer {self._metadata.store.get(keys.PEER_SECRET)}"
