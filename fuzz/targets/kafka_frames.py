"""A connection's bytes, arriving in pieces of any size, must give the frames that they give all at once."""

from itertools import cycle

from cordwood.kafka.frames import Backlog, Frames, ReadSpace
from cordwood.protocol.wire import BadRequest
from targets.inputs import split

_MAX_BYTES = 1 << 20
_SCRATCH_BYTES = 64


def seeds():
    stream = b"".join(size.to_bytes(4) + bytes([size % 251]) * size for size in (0, 1, 60, 61, 700, 3, 300))
    for sizes in (b"\0\0\0", b"\2\x3b\xff", b"\xff\xff\xff"):
        yield sizes + stream


def check(data):
    sizes, stream = split(data, 3)
    frames, backlog, position, refused = Frames(ReadSpace(_SCRATCH_BYTES)), Backlog(), 0, False
    try:
        for size in cycle(sizes):
            if position == len(stream):
                break
            room = frames.room()
            assert len(room) > 0
            piece = stream[position : position + min(size + 1, len(room))]
            room[: len(piece)] = piece
            position += len(piece)
            for frame in frames.received(len(piece), _MAX_BYTES):
                backlog.append(frame)
            assert frames.held_bytes() <= 64 * (position + _SCRATCH_BYTES)
    except BadRequest:
        refused = True
    found = []
    while backlog:
        found.append(bytes(backlog.pop()))
    assert (found, refused) == _all_at_once(stream)


def _all_at_once(stream):
    frames = []
    while len(stream) >= 4:
        size, stream = int.from_bytes(stream[:4], signed=True), stream[4:]
        if not 0 <= size <= _MAX_BYTES:
            return frames, True
        if size > len(stream):
            break
        frames.append(stream[:size])
        stream = stream[size:]
    return frames, False
