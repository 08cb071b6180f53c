"""One budget for the bytes that all connections hold: requests still arriving, and replies not yet taken."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import AsyncIterator

logger = logging.getLogger(__name__)

SMALL_BYTES = 64 << 10
"""Less than this is not counted. `max.connections` bounds it."""
_ALLOWANCE_SHARE = 4
_FREEING_SECONDS = 0.002
"""A connection lets go of its bytes a few turns of the event loop after it is closed."""


class Allowance:
    """Bytes that the broker's own work will soon give back, so that it is safe to wait for them."""

    def __init__(self, limit_bytes: int) -> None:
        self._free_bytes = limit_bytes
        self._queue = asyncio.Lock()
        self._given_back = asyncio.Event()
        self._waiting = 0

    @property
    def has_room(self) -> bool:
        """If so, any amount may be taken, so that no reply is too large for ever."""
        return self._free_bytes > 0 and not self._waiting

    async def await_room(self) -> None:
        """First come, first served. Take the bytes before the next `await`."""
        self._waiting += 1
        try:
            async with self._queue:
                while self._free_bytes <= 0:
                    self._given_back.clear()
                    await self._given_back.wait()
        finally:
            self._waiting -= 1

    def take(self, size: int) -> None:
        self._free_bytes -= size

    def give_back(self, size: int) -> None:
        self._free_bytes += size
        self._given_back.set()


class Buffers:
    """When the budget is passed, the connections that have held their bytes longest are closed.

    Making newcomers wait instead would let one client that has stopped delay all the others. Fetches
    wait only for replies that the broker is still working on, which no client can hold up.
    """

    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes
        self.from_disk = Allowance(max(1, limit_bytes // _ALLOWANCE_SHARE))
        """For replies that are being read by a thread."""
        self.in_memory = Allowance(max(1, limit_bytes // _ALLOWANCE_SHARE))
        """For those that are being decoded or freed. Kept apart, so a slow disk delays no cached read."""
        self._decoding = asyncio.Lock()
        self._arriving: dict[asyncio.WriteTransport, int] = {}
        """Everyone who may hold bytes, longest first, with the size of any unfinished request."""
        self._upper_bound = 0

    def note_request(self, transport: asyncio.WriteTransport, size: int) -> None:
        """The connection now holds `size` bytes for its current request. 0 once it has let them go."""
        before = self._arriving.get(transport)
        if size >= SMALL_BYTES:
            self._grow(max(0, size - (before or 0)))
            self._arriving[transport] = size
        elif before:
            self._requeue(transport)

    def note_reply(self, transport: asyncio.WriteTransport, size: int) -> None:
        """Call it before `size` bytes are written to the connection."""
        if size >= SMALL_BYTES:
            self._grow(size)
            self._requeue(transport)

    def forget(self, transport: asyncio.WriteTransport) -> None:
        """The connection holds nothing any more. Call it once it is lost, and then note no more."""
        self._arriving.pop(transport, None)

    @contextlib.asynccontextmanager
    async def decoding(self, size: int) -> AsyncIterator[None]:
        """For work on `size` fetched bytes that pauses. They take turns, since decoding multiplies them."""
        self.in_memory.take(size)
        try:
            async with self._decoding:
                yield
        finally:
            self.in_memory.give_back(size)

    def _requeue(self, transport: asyncio.WriteTransport) -> None:
        if not transport.get_write_buffer_size():
            self.forget(transport)
        self._arriving[transport] = 0

    def _grow(self, size: int) -> None:
        # Nothing says when a reply has drained, so the true total is measured only when it might be too high.
        self._upper_bound += size
        if self._upper_bound <= self._limit_bytes:
            return
        held = {
            transport: arriving + transport.get_write_buffer_size()
            for transport, arriving in self._arriving.items()
        }
        self._arriving = {transport: self._arriving[transport] for transport in held if held[transport]}
        self._upper_bound = sum(held.values()) + size
        for transport in list(self._arriving):
            if self._upper_bound <= self._limit_bytes:
                break
            logger.warning(
                "Closing the connection from %s: it has held %d bytes longest, and all connections together "
                "are over queued.max.request.bytes",
                *(transport.get_extra_info("peername"), held[transport]),
            )
            self._upper_bound -= held[transport]
            del self._arriving[transport]
            _cut(transport)
            self.in_memory.take(held[transport])
            asyncio.get_running_loop().call_later(_FREEING_SECONDS, self.in_memory.give_back, held[transport])


def _cut(transport: asyncio.WriteTransport) -> None:
    # A client that ends only its own side leaves the transport closing, and uvloop then ignores `abort`.
    if transport.is_closing() and (connection := transport.get_extra_info("socket")):
        with contextlib.suppress(OSError), connection.dup() as duplicate:
            duplicate.shutdown(socket.SHUT_RDWR)
    transport.abort()
