"""Kafka's four compression codecs, in the framings that its clients read and write."""

import mmap
import threading
from collections.abc import Callable
from enum import IntEnum
from typing import Any, TypeAlias

import cramjam

from cordwood.records import framing
from cordwood_client.errors import CorruptMessage, MessageTooLarge, UnsupportedCompressionType

Buffer: TypeAlias = bytes | bytearray | memoryview
Writable: TypeAlias = bytearray | memoryview
_Reader: TypeAlias = Callable[[memoryview, memoryview], tuple[int, bool]]
"""Inflates data into room. Gives the size, which may pass the room's, and whether the framing is standard."""

MAX_INFLATED_BYTES = 64 << 20
"""What the records of a client's batch may inflate to."""

MAX_STORED_INFLATED_BYTES = MAX_INFLATED_BYTES * 5 // 2
"""A delete horizon lengthens timestamp deltas, which can take a 7-byte record to 17 bytes."""

_KEPT_SCRATCH_BYTES = 4 << 20
_XERIAL_BLOCK_BYTES = 32 << 10
_KAFKA_DEFAULT_LZ4_LEVEL = 9

_cramjam: Any = cramjam  # Its type stubs leave out memoryview and several functions.
_thread = threading.local()


class Codec(IntEnum):
    NONE = 0
    GZIP = 1
    SNAPPY = 2
    LZ4 = 3
    ZSTD = 4

    @classmethod
    def named(cls, name: str) -> "Codec":
        if name == "uncompressed":
            return cls.NONE
        for codec in cls:
            if name == codec.name.lower():
                return codec
        raise UnsupportedCompressionType(
            f"Unknown compression type {name!r}. Use none, gzip, snappy, lz4 or zstd."
        )


def compress(codec: Codec, data: Buffer, level: int | None = None) -> Buffer:
    """Compress at one of Kafka's levels for the codec; None is its default."""
    if codec is Codec.LZ4:
        # Kafka's default level selects the fast compressor, and its reader refuses linked blocks.
        level = 0 if level in (None, _KAFKA_DEFAULT_LZ4_LEVEL) else level
        compressor = _cramjam.lz4.Compressor(level=level, content_checksum=False, block_linked=False)
        compressor.compress(bytes(data))
        return bytes(compressor.finish())
    if codec is Codec.ZSTD:
        return bytes(_cramjam.zstd.compress(data, level=3 if level is None else level))
    if codec is Codec.GZIP:
        return bytes(_cramjam.gzip.compress(data, level=6 if level in (None, -1) else level))
    if codec is Codec.SNAPPY:
        return _compress_xerial(memoryview(data))
    return data


def decompress_onto(target: bytearray, codec: Codec, data: Buffer, limit: int) -> bool:
    """Append what Kafka would inflate to `target`, giving up as soon as it passes `limit` bytes.

    Returns whether the framing is standard. If not, it has a flaw that Kafka overlooks and others may not.
    """
    return _inflate_onto(target, codec, _READERS[codec], data, limit)


def decompress_any_lz4_onto(target: bytearray, data: Buffer, limit: int) -> None:
    """Like `decompress_onto`, for all that LZ4's specification allows: linked blocks, several frames."""
    _inflate_onto(target, Codec.LZ4, _read_any_lz4, data, limit)


def _inflate_onto(target: bytearray, codec: Codec, read: _Reader, data: Buffer, limit: int) -> bool:
    # Untouched pages of an anonymous map cost nothing, so one pass serves any size up to the limit.
    scratch = _thread.__dict__.pop("scratch", None) or memoryview(
        mmap.mmap(-1, MAX_STORED_INFLATED_BYTES + 1, flags=mmap.MAP_PRIVATE)
    )
    room = scratch[: limit + 1]
    try:
        size, standard = read(memoryview(data), room)
    except (_cramjam.DecompressionError, framing.BadFraming) as error:
        raise CorruptMessage(f"The batch's {codec.name.lower()} data cannot be read: {error}.") from None
    if size > limit:
        raise MessageTooLarge(f"The batch inflates to more than {limit:,} bytes. Send smaller batches.")
    target += room[:size]
    if size <= _KEPT_SCRATCH_BYTES:
        _thread.scratch = scratch
    return standard


def _compress_xerial(data: memoryview) -> bytearray:
    framed = bytearray(framing.XERIAL_HEADER)
    for start in range(0, len(data), _XERIAL_BLOCK_BYTES):
        block = _cramjam.snappy.compress_raw(data[start : start + _XERIAL_BLOCK_BYTES])
        framed += len(block).to_bytes(4)
        framed += block
    return framed


def _into(library: Any, data: Buffer, room: memoryview) -> int:
    try:
        return int(library.decompress_into(data, room))
    except _cramjam.DecompressionError as error:
        if "write whole buffer" not in str(error):
            raise
        return len(room)


def _read_gzip(data: memoryview, room: memoryview) -> tuple[int, bool]:
    try:
        return _into(_cramjam.gzip, data, room), True
    except _cramjam.DecompressionError:
        size = 0
    for piece in framing.gzip_pieces(bytes(data)):
        start, size = size, size + len(piece)
        if size >= len(room):
            break
        room[start:size] = piece
    return size, False


def _read_snappy(data: memoryview, room: memoryview) -> tuple[int, bool]:
    if data[: len(framing.XERIAL_MAGIC)] != framing.XERIAL_MAGIC:
        return _read_snappy_block(data, room), True
    size, standard = 0, True
    for block in framing.xerial_blocks(data):
        if block is None:
            standard = False
        elif (size := size + _read_snappy_block(block, room[size:])) >= len(room):
            break
    return size, standard


def _read_snappy_block(block: memoryview, room: memoryview) -> int:
    size: int = _cramjam.snappy.decompress_raw_len(block)
    if size < len(room):
        size = _cramjam.snappy.decompress_raw_into(block, room)
    return size


def _read_lz4(data: memoryview, room: memoryview) -> tuple[int, bool]:
    start, blocks_end, end = framing.first_lz4_frame(data)
    if end == len(data):
        try:
            return _into(_cramjam.lz4, data, room), True
        except _cramjam.DecompressionError:
            pass
    # Kafka checks neither the stated size nor the checksum of the content, so the frame is read without them.
    if data[:start] != _lz4_header(bytes(data[4 : start - 1])):
        raise framing.BadFraming("its header fails its checksum")
    flags = data[4] & ~(framing.LZ4_CONTENT_SIZE | framing.LZ4_CONTENT_CHECKSUM)
    frame = _lz4_header(bytes([flags, data[5]])) + data[start:blocks_end] + bytes(4)
    return _into(_cramjam.lz4, frame, room), False


def _lz4_header(descriptor: bytes) -> bytes:
    # It ends in the second byte of the descriptor's xxHash, which cramjam gives only as a frame's checksum.
    compressor = _cramjam.lz4.Compressor(content_checksum=True)
    compressor.compress(descriptor)
    return framing.LZ4_MAGIC + descriptor + bytes(compressor.finish())[-3:-2]


def _read_any_lz4(data: memoryview, room: memoryview) -> tuple[int, bool]:
    return _into(_cramjam.lz4, data, room), True


def _read_zstd(data: memoryview, room: memoryview) -> tuple[int, bool]:
    try:
        return _into(_cramjam.zstd, data, room), True
    except _cramjam.DecompressionError:
        return _into(_cramjam.zstd, framing.whole_zstd_frames(data), room), False


_READERS: dict[Codec, _Reader] = {
    Codec.GZIP: _read_gzip,
    Codec.SNAPPY: _read_snappy,
    Codec.LZ4: _read_lz4,
    Codec.ZSTD: _read_zstd,
}
