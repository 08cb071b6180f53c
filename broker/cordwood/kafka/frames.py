"""Cuts a connection's bytes into frames, each of which is announced by its size."""

from collections import deque
from collections.abc import Iterator

from cordwood.kafka.wire import INT32, BadRequest

_SCRATCH_BYTES = 128 << 10
_MAX_SPARE_BYTES = 2 << 20
_MAX_SPARES = 8
_TRUST = 32
"""The room made for an unfinished frame is about this many times what has arrived of it."""


class ReadSpace:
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

    def __init__(self, space: ReadSpace) -> None:
        self._space = space
        self._scratch = space.scratch
        self._start_of_size = b""
        self._unfinished: bytearray | None = None
        self._size = 0
        self._filled = 0

    @property
    def held_bytes(self) -> int:
        return len(self._unfinished or b"")

    def room(self) -> memoryview:
        """Where the next bytes go. Call `received` before another connection is read."""
        if self._unfinished is not None:
            return memoryview(self._unfinished)[self._filled : self._size]
        kept = len(self._start_of_size)
        self._scratch[:kept] = self._start_of_size
        return self._scratch[kept:]

    def received(self, count: int, max_bytes: int) -> Iterator[memoryview]:
        """The frames that `count` more bytes complete. Each is valid until the next is asked for."""
        if (buffer := self._unfinished) is None:
            yield from self._split(self._scratch[: len(self._start_of_size) + count], max_bytes)
            return
        self._filled += count
        if self._filled == self._size:
            self._unfinished = None
            yield memoryview(buffer)[: self._size]
            self._space.give_back(buffer)
        elif self._filled == len(buffer):
            self._keep(memoryview(buffer))

    def _split(self, data: memoryview, max_bytes: int) -> Iterator[memoryview]:
        self._start_of_size = b""
        position = 0
        while len(data) - position >= INT32.size:
            (self._size,) = INT32.unpack_from(data, position)
            if not 0 <= self._size <= max_bytes:
                raise BadRequest(
                    f"it announces {self._size:,} bytes, and the limit is {max_bytes:,}. "
                    "Send less at once, or see socket.request.max.bytes"
                )
            start = position + INT32.size
            position = start + self._size
            if position > len(data):
                self._keep(data[start:])
                return
            yield data[start:position]
        self._start_of_size = bytes(data[position:])

    def _keep(self, arrived: memoryview) -> None:
        self._filled = len(arrived)
        self._unfinished = self._space.take(min(self._size, _TRUST * (INT32.size + self._filled)))
        memoryview(self._unfinished)[: self._filled] = arrived


class Backlog:
    """Frames that wait for their turn, packed so that many small ones cost no more than their bytes."""

    def __init__(self) -> None:
        self._packed = bytearray()

    def __len__(self) -> int:
        """In bytes."""
        return len(self._packed)

    def clear(self) -> None:
        self._packed.clear()

    def append(self, frame: memoryview) -> None:
        self._packed += INT32.pack(len(frame))
        self._packed += frame

    def peek(self, size: int) -> bytearray:
        return self._packed[INT32.size : INT32.size + size]

    def pop(self) -> memoryview:
        (size,) = INT32.unpack_from(self._packed)
        frame = self.peek(size)
        del self._packed[: INT32.size + size]
        return memoryview(frame)
