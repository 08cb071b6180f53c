"""A WebSocket to another broker, for one call after another. Each costs a fraction of an HTTP request."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import aiohttp
import msgpack

from cordwood_client.errors import BrokerNotAvailable


class PeerLine:
    """For one task at a time. It connects when it is called, and hangs up after any failure."""

    def __init__(
        self, node_id: int, connect: Callable[[], Awaitable[aiohttp.ClientWebSocketResponse]]
    ) -> None:
        self._node_id = node_id
        self._connect = connect
        self._socket: aiohttp.ClientWebSocketResponse | None = None

    async def call(self, request: Any, *, seconds: float) -> Any:
        try:
            async with asyncio.timeout(seconds):
                socket = self._socket = self._socket or await self._connect()
                await socket.send_bytes(msgpack.packb(request))
                message = await socket.receive()
            if message.type is not aiohttp.WSMsgType.BINARY:
                raise ConnectionError("it closed the connection")
            return msgpack.unpackb(message.data)
        except BaseException as error:
            await self.hang_up()  # Or the next call would get this one's reply.
            if isinstance(error, aiohttp.ClientError | OSError | ValueError):
                why = str(error) or "timed out"
                raise BrokerNotAvailable(
                    f"Broker {self._node_id} did not answer ({why}). Check that it runs."
                ) from None
            raise

    async def hang_up(self) -> None:
        socket, self._socket = self._socket, None
        if socket is not None:
            await socket.close()
