"""Puts replies on a connection: small ones together, and records from their file where that is safe."""

import asyncio
import contextlib
import os
from collections import deque
from struct import Struct

from cordwood.kafka.api import FileRecords, Reply
from cordwood.protocol.wire import INT32
from cordwood.service.buffers import SMALL_BYTES, Buffers

_HEADER = Struct(">ii")
_TLS_SLICE_BYTES = 256 << 10


class SendQueue:
    def __init__(self, transport: asyncio.Transport, buffers: Buffers) -> None:
        self._transport = transport
        self._buffers = buffers
        self._unsent = bytearray()
        self._is_plain = transport.get_extra_info("sslcontext") is None
        self._socket = transport.get_extra_info("socket") if self._is_plain else None
        self._slices: deque[memoryview] = deque()
        self.held_bytes = 0
        """Of slices that wait until the transport is writable. The connection counts them."""
        self.is_writable = True

    def clear(self) -> None:
        self._slices.clear()
        self.held_bytes = 0

    def put(self, correlation_id: int | None, reply: Reply) -> None:
        """Call `flush` before the turn ends."""
        size = 0
        for each in reply:
            size += len(each)
        self._unsent += (
            INT32.pack(size) if correlation_id is None else _HEADER.pack(INT32.size + size, correlation_id)
        )
        if size >= SMALL_BYTES:
            self._put_large(reply, size)
            return
        for each in reply:
            self._unsent += each  # type: ignore[arg-type]  # A stored piece is never small.
        if len(self._unsent) >= SMALL_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._unsent:
            unsent, self._unsent = self._unsent, bytearray()
            if self._slices:
                self._add_slices(unsent)
            elif not self._transport.is_closing():
                self._transport.write(unsent)
        while self._slices and self.is_writable and not self._transport.is_closing():
            self.held_bytes -= len(piece := self._slices.popleft())
            self._transport.write(piece)

    def _add_slices(self, data: bytes | bytearray | memoryview) -> None:
        view = memoryview(data)
        self._slices += (view[at : at + _TLS_SLICE_BYTES] for at in range(0, len(view), _TLS_SLICE_BYTES))
        self.held_bytes += len(view)

    def _put_large(self, reply: Reply, size: int) -> None:
        pieces: list[bytes | memoryview] = [bytes(self._unsent)]
        self._unsent.clear()
        if not self._is_plain:
            # TLS encrypts all that it is given at once, into buffers that it neither reports nor shrinks.
            for each in (*pieces, *reply):
                self._add_slices(each.data if isinstance(each, FileRecords) else each)
            return
        self._buffers.note_reply(self._transport, size)
        if self._transport.is_closing():
            return
        # The transport can be bypassed only while it holds nothing, and until the socket is full.
        socket = (
            self._socket.fileno() if self._socket and not self._transport.get_write_buffer_size() else None
        )
        for piece in reply:
            if not isinstance(piece, FileRecords):
                pieces.append(piece)
            elif socket is None:
                pieces.append(piece.data)
            elif pieces := _send_now(socket, b"".join(pieces), piece):
                socket = None
        if pieces := list(filter(None, pieces)):
            # In early releases of Python 3.12 and 3.13, only `write` pauses a protocol whose buffer is full.
            self._transport.writelines(pieces[:-1])
            if not self._transport.is_closing():
                self._transport.write(pieces[-1])


def _send_now(socket: int, before: bytes, stored: FileRecords) -> list[bytes | memoryview]:
    """Return what the socket did not take. Any error is left for the transport to meet."""
    sent = 0
    with contextlib.suppress(OSError):
        sent = os.write(socket, before)
    if sent < len(before):
        return [memoryview(before)[sent:], stored.data]
    sent = stored.source.file.send(socket, stored.source.position, len(stored))
    return [stored.data[sent:]] if sent < len(stored) else []
