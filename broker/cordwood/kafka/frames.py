"""Cuts a connection's bytes into frames, each of which is announced by its size."""

from collections import deque
from collections.abc import Iterable, Iterator

from cordwood.protocol.wire import INT32, BadRequest

_SIZE_BYTES = INT32.size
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

    def held_bytes(self) -> int:
        return 0 if self._unfinished is None else len(self._unfinished)

    def room(self) -> memoryview:
        """Where the next bytes go. Call `received` before another connection is read."""
        if self._unfinished is not None:
            return memoryview(self._unfinished)[self._filled : self._size]
        if not (kept := len(self._start_of_size)):
            return self._scratch
        self._scratch[:kept] = self._start_of_size
        return self._scratch[kept:]

    def received(self, count: int, max_bytes: int) -> Iterable[memoryview]:
        """The frames that `count` more bytes complete. They are valid until any connection is read again."""
        if (buffer := self._unfinished) is None:
            return self._split(self._scratch[: len(self._start_of_size) + count], max_bytes)
        self._filled += count
        if self._filled == self._size:
            self._unfinished = None
            self._space.give_back(buffer)
            return (memoryview(buffer)[: self._size],)
        if self._filled == len(buffer):
            self._keep(memoryview(buffer))
        return ()

    def _split(self, data: memoryview, max_bytes: int) -> Iterator[memoryview]:
        self._start_of_size = b""
        position, end = 0, len(data)
        while (start := position + _SIZE_BYTES) <= end:
            (size,) = INT32.unpack_from(data, position)
            if not 0 <= size <= max_bytes:
                raise BadRequest(
                    f"it announces {size:,} bytes, and the limit is {max_bytes:,}. "
                    "Send less at once, or see socket.request.max.bytes"
                )
            position = start + size
            if position > end:
                self._size = size
                self._keep(data[start:])
                return
            yield data[start:position]
        if position < end:
            self._start_of_size = bytes(data[position:])

    def _keep(self, arrived: memoryview) -> None:
        self._filled = len(arrived)
        self._unfinished = self._space.take(min(self._size, _TRUST * (_SIZE_BYTES + self._filled)))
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

    def put_back(self, frame: memoryview) -> None:
        self._packed[:0] = INT32.pack(len(frame)) + frame

    def peek(self, size: int) -> bytearray:
        return self._packed[_SIZE_BYTES : _SIZE_BYTES + size]

    def pop(self) -> memoryview:
        (size,) = INT32.unpack_from(self._packed)
        frame = self.peek(size)
        del self._packed[: _SIZE_BYTES + size]
        return memoryview(frame)
