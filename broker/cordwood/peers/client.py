"""The connections over which this broker calls the others."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic

import aiohttp
from msgspec.msgpack import decode, encode

from cordwood.metadata.cache import MetadataCache
from cordwood.peers.calls import PeerCall, Q, R
from cordwood.platform import Network
from cordwood.platform.tls import client_context
from cordwood_client.errors import BrokerNotAvailable, error_named

_CONNECT_SECONDS = 2
_FAILURES = aiohttp.ClientError, OSError, ValueError


class PeerClient:
    def __init__(self, metadata: MetadataCache, network: Network, authorization: Callable[[], str]) -> None:
        self._metadata = metadata
        self._authorization = authorization
        config, tls = metadata.broker_config, None
        if config.peer_listener.uses_tls:
            tls = client_context(
                config.ssl_keystore_location,
                config.ssl_key_password,
                config.ssl_truststore_location,
                check_hostname=bool(config.ssl_endpoint_identification_algorithm),
            )
        self._scheme = "https" if tls else "http"
        self._session = aiohttp.ClientSession(connector=network.connector(tls), read_bufsize=1 << 20)

    async def call(self, node_id: int, path: str, request: bytes, seconds: float | None) -> bytes:
        address = self._metadata.address(node_id, None)
        try:
            async with self._session.post(
                f"{self._scheme}://{address}{path}",
                data=request,
                headers={"Content-Type": "application/msgpack", "Authorization": self._authorization()},
                timeout=aiohttp.ClientTimeout(total=seconds, connect=_CONNECT_SECONDS),
                allow_redirects=False,
            ) as response:
                body = await response.read()
            if response.ok:
                return body
            refusal = decode(body)
        except _FAILURES as error:
            raise _no_answer(f"Broker {node_id} at {address}", error) from None
        raise error_named(refusal["error"], refusal["message"])

    def connection(self, node_id: int, path: str, operation: PeerCall[Q, R]) -> "PeerConnection[Q, R]":
        async def connect() -> aiohttp.ClientWebSocketResponse:
            async with asyncio.timeout(_CONNECT_SECONDS):
                return await self._session.ws_connect(
                    f"{self._scheme}://{self._metadata.address(node_id, None)}{path}",
                    headers={"Authorization": self._authorization()},
                    timeout=aiohttp.ClientWSTimeout(ws_close=0),
                    max_msg_size=0,
                )

        return PeerConnection(node_id, operation, connect)

    async def close(self) -> None:
        await self._session.close()


class PeerConnection(Generic[Q, R]):
    """A WebSocket for one call after another, each of which costs a fraction of an HTTP request.

    For one task at a time. It connects when it is called, and closes after any failure.
    """

    def __init__(
        self,
        node_id: int,
        operation: PeerCall[Q, R],
        connect: Callable[[], Awaitable[aiohttp.ClientWebSocketResponse]],
    ) -> None:
        self._node_id = node_id
        self._operation = operation
        self._connect = connect
        self._socket: aiohttp.ClientWebSocketResponse | None = None

    async def call(self, request: Q, *, seconds: float) -> R:
        try:
            async with asyncio.timeout(seconds):
                socket = self._socket = self._socket or await self._connect()
                await socket.send_bytes(encode(request))
                message = await socket.receive()
            if message.type is not aiohttp.WSMsgType.BINARY:
                raise ConnectionError("it closed the connection")
            return self._operation.read_reply(message.data)
        except BaseException as error:
            await self.close()  # Or the next call would get this one's reply.
            if isinstance(error, _FAILURES):
                raise _no_answer(f"Broker {self._node_id}", error) from None
            raise

    async def close(self) -> None:
        socket, self._socket = self._socket, None
        if socket is not None:
            await socket.close()


def _no_answer(who: str, error: Exception) -> BrokerNotAvailable:
    return BrokerNotAvailable(f"{who} did not answer ({str(error) or 'timed out'}). Check that it runs.")
