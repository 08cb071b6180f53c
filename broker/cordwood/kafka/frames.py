"""Cuts a connection's bytes into frames, each of which is announced by its size."""

from collections.abc import Iterator

from cordwood.kafka.wire import INT32, BadRequest

SCRATCH_BYTES = 128 << 10
_MIN_FRAME_BYTES = 8
_TRUST = 32
"""The room made for an unfinished frame is at most this many times what has arrived of it."""


class Frames:
    """Whole frames are read in `scratch`, which all connections share, so an idle one holds no buffer.

    A frame that comes in pieces gets a buffer of its own, and the socket is read straight into that.
    """

    def __init__(self, scratch: memoryview, max_bytes: int) -> None:
        self._scratch = scratch
        self._max_bytes = max_bytes
        self._start_of_size = b""
        self._unfinished: memoryview | None = None
        self._size = 0
        self._filled = 0

    def room(self) -> memoryview:
        """Where the next bytes go. Call `received` before another connection is read."""
        if self._unfinished is not None:
            return self._unfinished[self._filled :]
        kept = len(self._start_of_size)
        self._scratch[:kept] = self._start_of_size
        return self._scratch[kept:]

    def received(self, count: int) -> Iterator[memoryview]:
        """The frames that `count` more bytes complete. Copy any that must outlive the next read."""
        if (frame := self._unfinished) is None:
            yield from self._split(self._scratch[: len(self._start_of_size) + count])
            return
        self._filled += count
        if self._filled == self._size:
            self._unfinished = None
            yield frame
        elif self._filled == len(frame):
            self._keep(frame)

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
        self._unfinished = memoryview(bytearray(min(self._size, _TRUST * (INT32.size + self._filled))))
        self._unfinished[: self._filled] = arrived

    def _check_size(self) -> None:
        if self._size < _MIN_FRAME_BYTES:
            raise BadRequest(f"it announces {self._size:,} bytes, too few for a request")
        if self._size > self._max_bytes:
            raise BadRequest(
                f"it announces {self._size:,} bytes, and socket.request.max.bytes is {self._max_bytes:,}"
            )
