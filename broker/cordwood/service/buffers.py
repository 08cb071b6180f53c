"""One budget for the bytes that all connections hold: requests still arriving, and replies not yet taken."""

import asyncio
import logging

logger = logging.getLogger(__name__)

SMALL_BYTES = 64 << 10
"""Less than this is not counted. `max.connections` bounds it."""


class Buffers:
    """When the budget is passed, the connections that have held their bytes longest are closed.

    Making newcomers wait instead would let one client that has stopped delay all the others.
    """

    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes
        self._arriving: dict[asyncio.WriteTransport, int] = {}
        """Everyone who may hold bytes, longest first, with the size of any unfinished request."""
        self._upper_bound = 0

    def note_request(self, transport: asyncio.WriteTransport, size: int) -> None:
        """The connection now holds `size` bytes for its current request. 0 once it has let them go."""
        before = self._arriving.get(transport)
        if size >= SMALL_BYTES:
            self._arriving[transport] = size
            self._grow(max(0, size - (before or 0)))
        elif before:
            self._requeue(transport)

    def note_reply(self, transport: asyncio.WriteTransport, size: int) -> None:
        """Call it before `size` bytes are written to the connection."""
        if size >= SMALL_BYTES:
            self._grow(size)
            self._requeue(transport)

    def _requeue(self, transport: asyncio.WriteTransport) -> None:
        if transport.is_closing() or not transport.get_write_buffer_size():
            self._arriving.pop(transport, None)
        self._arriving[transport] = 0

    def _grow(self, size: int) -> None:
        # Nothing says when a reply has drained, so the true total is measured only when it might be too high.
        self._upper_bound += size
        if self._upper_bound <= self._limit_bytes:
            return
        held = {
            transport: arriving + transport.get_write_buffer_size()
            for transport, arriving in self._arriving.items()
            if not transport.is_closing()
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
            transport.abort()
