"""Calls from one broker to another, over a private route whose version is in its path."""

from collections.abc import Awaitable, Callable
from typing import Any

import aiohttp
import msgpack

from cordwood.cluster.metadata import Metadata
from cordwood_client.errors import BrokerNotAvailable, InvalidRequest, error_named

PEER_ROUTE = "/peer/v1/{operation}"
CLUSTER_HEADER = "Cordwood-Cluster"
_MSGPACK = "application/msgpack"
_CONNECT_SECONDS = 2

Handler = Callable[[Any], Awaitable[Any]]


class Peers:
    def __init__(self, metadata: Metadata, cluster_id: str) -> None:
        self._metadata = metadata
        self._cluster_id = cluster_id
        self._handlers: dict[str, Handler] = {}
        self._session: aiohttp.ClientSession | None = None

    def serve(self, operation: str, handler: Handler) -> None:
        """Requests and replies are plain msgpack values. A typed error is raised again at the caller."""
        self._handlers[operation] = handler

    async def answer(self, cluster_id: str, operation: str, request: Any) -> Any:
        if cluster_id != self._cluster_id or operation not in self._handlers:
            raise InvalidRequest("This route is for the brokers of this cluster. Clients use /v1.")
        return await self._handlers[operation](request)

    async def call(self, node_id: int, operation: str, request: Any, *, seconds: float | None = 30) -> Any:
        """Ask a broker, which may be this one."""
        if node_id == self._metadata.node_id:
            reply = await self._handlers[operation](msgpack.unpackb(msgpack.packb(request)))
            return msgpack.unpackb(msgpack.packb(reply))
        address = self._metadata.address(node_id, None)
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                headers={"Content-Type": _MSGPACK, CLUSTER_HEADER: self._cluster_id},
                read_bufsize=1 << 20,
            )
        try:
            async with self._session.post(
                f"http://{address}{PEER_ROUTE.format(operation=operation)}",
                data=msgpack.packb(request),
                timeout=aiohttp.ClientTimeout(total=seconds, connect=_CONNECT_SECONDS),
            ) as response:
                body = msgpack.unpackb(await response.read())
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise BrokerNotAvailable(
                f"Broker {node_id} at {address} did not answer ({str(error) or 'timed out'}). "
                "Check that it runs."
            ) from None
        if not response.ok:
            raise error_named(body["error"], body["message"])
        return body

    async def close(self) -> None:
        if self._session:
            await self._session.close()
