"""Kafka's four compression codecs, in the framings that its clients read and write."""

import mmap
import struct
import threading
from enum import IntEnum
from typing import Any, TypeAlias

import cramjam

from cordwood_client.errors import CorruptMessage, MessageTooLarge, UnsupportedCompressionType

Buffer: TypeAlias = bytes | bytearray | memoryview
Writable: TypeAlias = bytearray | memoryview

MAX_INFLATED_BYTES = 64 << 20
"""What the records of a client's batch may inflate to."""

MAX_STORED_INFLATED_BYTES = MAX_INFLATED_BYTES * 5 // 2
"""A delete horizon lengthens timestamp deltas, which can take a 7-byte record to 17 bytes."""

_KEPT_SCRATCH_BYTES = 4 << 20
_XERIAL_MAGIC = b"\x82SNAPPY\x00"
_XERIAL_HEADER = _XERIAL_MAGIC + struct.pack(">ii", 1, 1)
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


def decompress_onto(target: bytearray, codec: Codec, data: Buffer, limit: int) -> None:
    """Append the inflated data to `target`, giving up as soon as it passes `limit` bytes."""
    # Untouched pages of an anonymous map cost nothing, so one pass serves any size up to the limit.
    scratch = _thread.__dict__.pop("scratch", None) or memoryview(
        mmap.mmap(-1, MAX_STORED_INFLATED_BYTES + 1, flags=mmap.MAP_PRIVATE)
    )
    room = scratch[: limit + 1]
    try:
        size = _DECOMPRESSORS[codec](data, room)
    except _cramjam.DecompressionError as error:
        if "write whole buffer" not in str(error):
            raise CorruptMessage(f"The batch's {codec.name.lower()} data is damaged: {error}.") from None
        size = len(room)
    if size > limit:
        raise MessageTooLarge(f"The batch inflates to more than {limit:,} bytes. Send smaller batches.")
    target += room[:size]
    if size <= _KEPT_SCRATCH_BYTES:
        _thread.scratch = scratch


def _compress_xerial(data: memoryview) -> bytearray:
    framed = bytearray(_XERIAL_HEADER)
    for start in range(0, len(data), _XERIAL_BLOCK_BYTES):
        block = _cramjam.snappy.compress_raw(data[start : start + _XERIAL_BLOCK_BYTES])
        framed += len(block).to_bytes(4)
        framed += block
    return framed


def _decompress_snappy(data: Buffer, room: memoryview) -> int:
    view = memoryview(data)
    if view[: len(_XERIAL_MAGIC)] != _XERIAL_MAGIC:
        return _decompress_snappy_block(view, room)
    size, position = 0, len(_XERIAL_HEADER)
    while position < len(view) and size < len(room):
        start = position + 4
        position = start + int.from_bytes(view[position:start])
        if position > len(view):
            raise CorruptMessage("The batch's snappy data is damaged: a block is cut short.")
        size += _decompress_snappy_block(view[start:position], room[size:])
    return size


def _decompress_snappy_block(block: memoryview, room: memoryview) -> int:
    size: int = _cramjam.snappy.decompress_raw_len(block)
    if size < len(room):
        size = _cramjam.snappy.decompress_raw_into(block, room)
    return size


_DECOMPRESSORS = {
    Codec.GZIP: _cramjam.gzip.decompress_into,
    Codec.SNAPPY: _decompress_snappy,
    Codec.LZ4: _cramjam.lz4.decompress_into,
    Codec.ZSTD: _cramjam.zstd.decompress_into,
}
