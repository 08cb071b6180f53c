"""Cuts a connection's bytes into frames, each of which is announced by its size."""

from collections import deque
from collections.abc import Iterator

from cordwood.kafka.wire import INT32, BadRequest

_SCRATCH_BYTES = 128 << 10
_MAX_SPARE_BYTES = 2 << 20
_MAX_SPARES = 8
_MIN_FRAME_BYTES = 8
_TRUST = 32
"""The room made for an unfinished frame is about this many times what has arrived of it."""


class Buffers:
    """The memory that all connections of a listener read into, so that an idle one holds none."""

    def __init__(self, scratch_bytes: int = _SCRATCH_BYTES) -> None:
        self.scratch = memoryview(bytearray(scratch_bytes))
        # A fresh megabyte for each large frame costs more in page faults than all the rest of a produce.
        self._spares: deque[bytearray] = deque(maxlen=_MAX_SPARES)

    def take(self, size: int) -> bytearray:
        """At least `size` bytes, which may hold an earlier frame."""
        unit = len(self.scratch)
        if size <= unit:
            return bytearray(size)
        if self._spares and len(spare := self._spares.pop()) >= size:
            return spare
        return bytearray(size + -size % unit)

    def give_back(self, buffer: bytearray) -> None:
        if len(self.scratch) < len(buffer) <= _MAX_SPARE_BYTES:
            self._spares.append(buffer)


class Frames:
    """Whole frames are read where they land, in the shared scratch buffer.

    A frame that comes in pieces gets a buffer of its own, and the socket is read straight into that.
    """

    def __init__(self, buffers: Buffers, max_bytes: int) -> None:
        self._buffers = buffers
        self._scratch = buffers.scratch
        self._max_bytes = max_bytes
        self._start_of_size = b""
        self._unfinished: bytearray | None = None
        self._size = 0
        self._filled = 0

    def room(self) -> memoryview:
        """Where the next bytes go. Call `received` before another connection is read."""
        if self._unfinished is not None:
            return memoryview(self._unfinished)[self._filled : self._size]
        kept = len(self._start_of_size)
        self._scratch[:kept] = self._start_of_size
        return self._scratch[kept:]

    def received(self, count: int) -> Iterator[memoryview]:
        """The frames that `count` more bytes complete. Each is valid until the next is asked for."""
        if (buffer := self._unfinished) is None:
            yield from self._split(self._scratch[: len(self._start_of_size) + count])
            return
        self._filled += count
        if self._filled == self._size:
            self._unfinished = None
            yield memoryview(buffer)[: self._size]
            self._buffers.give_back(buffer)
        elif self._filled == len(buffer):
            self._keep(memoryview(buffer))

    def _split(self, data: memoryview) -> Iterator[memoryview]:
        self._start_of_size = b""
        position = 0
        while len(data) - position >= INT32.size:
            (self._size,) = INT32.unpack_from(data, position)
            self._check_size()
            start = position + INT32.size
            position = start + self._size
            if position > len(data):
                self._keep(data[start:])
                return
            yield data[start:position]
        self._start_of_size = bytes(data[position:])

    def _keep(self, arrived: memoryview) -> None:
        self._filled = len(arrived)
        self._unfinished = self._buffers.take(min(self._size, _TRUST * (INT32.size + self._filled)))
        memoryview(self._unfinished)[: self._filled] = arrived

    def _check_size(self) -> None:
        if self._size < _MIN_FRAME_BYTES:
            raise BadRequest(f"it announces {self._size:,} bytes, too few for a request")
        if self._size > self._max_bytes:
            raise BadRequest(
                f"it announces {self._size:,} bytes, and socket.request.max.bytes is {self._max_bytes:,}"
            )
