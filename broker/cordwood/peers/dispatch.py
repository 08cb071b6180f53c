"""Calls from one broker to another, over a private route whose version is in its path."""

import asyncio
import contextlib
import hmac
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NoReturn

from msgspec.msgpack import encode

from cordwood.metadata import keys
from cordwood.metadata.cache import MetadataCache
from cordwood.metadata.store import ABSENT
from cordwood.peers.abandonment import require_caller
from cordwood.peers.calls import PING, PeerCall, Q, R
from cordwood.platform import Environment
from cordwood_client.errors import (
    BrokerNotAvailable,
    ClusterAuthorizationFailed,
    UnsupportedVersion,
)

if TYPE_CHECKING:
    from cordwood.peers.client import PeerClient, PeerConnection

PEER_ROUTE = "/peer/v1/{operation}"
_PING_INTERVAL_SECONDS = 0.5

EncodedHandler = Callable[[bytes], Awaitable[bytes]]


class Peers:
    """Brokers sign in to each other with a secret that is kept in etcd, so it is as safe as the metadata."""

    def __init__(self, metadata: MetadataCache, env: Environment) -> None:
        self._env = env
        self._metadata = metadata
        self._handlers: dict[str, EncodedHandler] = {}
        self.serve(PING, _pong)
        self._client: PeerClient | None = None
        if metadata.broker_config.etcd_endpoints:
            from cordwood.peers import (
                client as peer_client,  # Only here, so that a lone broker starts sooner.
            )

            self._client = peer_client.PeerClient(metadata, env.network, self._authorization)

    async def agree_on_secret(self) -> None:
        store = self._metadata.store
        while store.get(keys.PEER_SECRET) is None:
            await store.commit(
                {keys.PEER_SECRET: self._env.random.randbytes(32).hex()}, {keys.PEER_SECRET: ABSENT}
            )

    def serve(self, operation: PeerCall[Q, R], handler: Callable[[Q], Awaitable[R]]) -> None:
        """A `CordwoodError` that the handler raises is raised again at the caller."""

        async def answer(request: bytes) -> bytes:
            return encode(await handler(operation.read_request(request)))

        self._handlers[operation.name] = answer

    def handler_for(self, operation: str, authorization: str) -> EncodedHandler:
        known = self._metadata.store.get(keys.PEER_SECRET) is not None
        if not (
            known
            and hmac.compare_digest(authorization.encode(errors="replace"), self._authorization().encode())
        ):
            raise ClusterAuthorizationFailed(
                "This route is for the brokers of this cluster. Clients use /v1."
            )
        return self._handler(operation)

    async def call(
        self, node_id: int, operation: PeerCall[Q, R], request: Q, *, seconds: float | None = 30
    ) -> R:
        """Ask a broker, which may be this one."""
        if node_id == self._metadata.node_id:
            return operation.read_reply(await self._handler(operation.name)(encode(request)))
        if self._client is None:
            raise BrokerNotAvailable(f"There is no broker {node_id}: this one runs alone.")
        path = PEER_ROUTE.format(operation=operation.name)
        return operation.read_reply(await self._client.call(node_id, path, encode(request), seconds))

    async def call_while_alive(self, node_id: int, operation: PeerCall[Q, R], request: Q) -> R:
        """For work of any length. Gives up on a broker that is silent for `broker.session.timeout.ms`."""
        if node_id == self._metadata.node_id:
            return await self.call(node_id, operation, request)
        call = asyncio.create_task(self.call(node_id, operation, request, seconds=None))
        pings = asyncio.create_task(self._ping_until_silent(node_id))
        try:
            await asyncio.wait((call, pings), return_when=asyncio.FIRST_COMPLETED)
            return call.result() if call.done() else pings.result()
        finally:
            # That closes the connection, by which the other broker knows not to go on.
            call.cancel()
            pings.cancel()
            await asyncio.gather(call, pings, return_exceptions=True)

    def connection(self, node_id: int, operation: PeerCall[Q, R]) -> "PeerConnection[Q, R]":
        """For frequent calls to another broker, of an operation that raises no errors."""
        assert self._client is not None
        return self._client.connection(node_id, PEER_ROUTE.format(operation=operation.name), operation)

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    def _handler(self, name: str) -> EncodedHandler:
        if name not in self._handlers:
            raise UnsupportedVersion(f"This broker does not know the operation {name[:80]!r}. Upgrade it.")
        return self._handlers[name]

    async def _ping_until_silent(self, node_id: int) -> NoReturn:
        seconds = self._metadata.broker_config.broker_session_timeout_ms / 1000
        while True:
            await asyncio.sleep(_PING_INTERVAL_SECONDS)
            require_caller()
            with contextlib.suppress(UnsupportedVersion):  # An older broker's refusal is an answer too.
                await self.call(node_id, PING, None, seconds=seconds)

    def _authorization(self) -> str:
        return f"Bearer {self._metadata.store.get(keys.PEER_SECRET)}"


async def _pong(_: None) -> None:
    """To be answered is all that the caller wants."""
