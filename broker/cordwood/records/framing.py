"""Where Kafka's readers find the compressed data of a batch, which may differ from a codec's library.

They ignore some bytes that the libraries refuse, and read less of LZ4 than its specification allows.
"""

import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

XERIAL_MAGIC = b"\x82SNAPPY\x00"
XERIAL_HEADER = XERIAL_MAGIC + struct.pack(">ii", 1, 1)

LZ4_MAGIC = b"\x04\x22\x4d\x18"
LZ4_CONTENT_SIZE, LZ4_CONTENT_CHECKSUM = 0x08, 0x04
_LZ4_INDEPENDENT, _LZ4_BLOCK_CHECKSUM, _LZ4_DICTIONARY = 0x20, 0x10, 0x01
_LZ4_UNCOMPRESSED = 1 << 31
_LZ4_SHORTEST_FRAME = 11

_GZIP_MAGIC = b"\x1f\x8b\x08"
_GZIP_HEADER_CRC, _GZIP_EXTRA, _GZIP_NAME, _GZIP_COMMENT = 0x02, 0x04, 0x08, 0x10
_GZIP_IGNORED_TAIL_BYTES = 18
_GZIP_STEP_BYTES = 4096

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_ZSTD_SKIPPABLE_MAGIC = b"\x2a\x4d\x18"  # After a byte from 0x50 to 0x5f.
_ZSTD_SINGLE_SEGMENT, _ZSTD_CHECKSUM, _ZSTD_RLE_BLOCK = 0x20, 0x04, 1

_UINT32 = struct.Struct("<I")


class BadFraming(Exception):
    """Its text completes the sentence "The data cannot be read: ..."."""


class Lz4Frame(NamedTuple):
    blocks_start: int
    blocks_end: int
    end: int


def first_lz4_frame(data: memoryview) -> Lz4Frame:
    """The only frame that Kafka reads. Checksums are left to whoever inflates it."""
    if len(data) < _LZ4_SHORTEST_FRAME or data[:4] != LZ4_MAGIC:
        raise BadFraming("it does not start with a frame")
    flags = data[4]
    if not flags & _LZ4_INDEPENDENT:
        raise BadFraming("its blocks are linked, and Kafka's consumers read only independent ones")
    if flags & _LZ4_DICTIONARY:
        raise BadFraming("it names a dictionary")
    start = at = 15 if flags & LZ4_CONTENT_SIZE else 7
    while at + 4 <= len(data):
        (word,) = _UINT32.unpack_from(data, at)
        if word == 1:  # A block that inflates to nothing, which Kafka takes for the end of the data.
            return Lz4Frame(start, at, at)
        if size := word & ~_LZ4_UNCOMPRESSED:
            at += size + (8 if flags & _LZ4_BLOCK_CHECKSUM else 4)
        elif (end := at + (8 if flags & LZ4_CONTENT_CHECKSUM else 4)) <= len(data):
            return Lz4Frame(start, at, end)
        else:
            break
    raise BadFraming("its frame is cut short")


def xerial_blocks(data: memoryview) -> Iterator[memoryview | None]:
    """The blocks of one stream or several joined ones. None stands for bytes that Kafka passes over."""
    at = len(XERIAL_HEADER)
    while at + 4 <= len(data):
        if data[at] == XERIAL_MAGIC[0] and data[at : at + 4] == XERIAL_MAGIC[:4]:
            header, at = data[at : at + len(XERIAL_HEADER)], at + len(XERIAL_HEADER)
            if at > len(data) or int.from_bytes(header[8:12], signed=True) < 1:
                raise BadFraming("a joined stream has a bad header")
            yield None
        else:
            start, at = at + 4, at + 4 + int.from_bytes(data[at : at + 4])
            if at > len(data):
                raise BadFraming("a block is cut short")
            yield data[start:at]
    if at < len(data):
        yield None


def gzip_pieces(data: bytes) -> Iterator[bytes]:
    """The inflated members, a few MiB at most at a time, up to the first bytes that start no member."""
    at = _after_gzip_header(data, 0)
    if at is None:
        raise BadFraming("it has no valid header")
    while at is not None:
        inflater, crc, size = zlib.decompressobj(-zlib.MAX_WBITS), 0, 0
        while not inflater.eof:
            if not (step := data[at : at + _GZIP_STEP_BYTES]):
                raise BadFraming("it is cut short")
            try:
                piece = inflater.decompress(step)
            except zlib.error as error:
                raise BadFraming(str(error)) from None
            at += len(step) - len(inflater.unused_data)
            crc, size = zlib.crc32(piece, crc), size + len(piece)
            yield piece
        if data[at : at + 8] != struct.pack("<II", crc, size):
            raise BadFraming("its checksum or length is wrong")
        at += 8
        at = _after_gzip_header(data, at) if len(data) - at > _GZIP_IGNORED_TAIL_BYTES else None


def _after_gzip_header(data: bytes, start: int) -> int | None:
    at = start + 10
    if at > len(data) or not data.startswith(_GZIP_MAGIC, start):
        return None
    flags = data[start + 3]
    if flags & _GZIP_EXTRA:
        at += 2 + int.from_bytes(data[at : at + 2], "little")
    for text in (_GZIP_NAME, _GZIP_COMMENT):
        if flags & text and not (at := data.find(0, at) + 1):
            return None
    if flags & _GZIP_HEADER_CRC:
        if data[at : at + 2] != _UINT32.pack(zlib.crc32(data[start:at]))[:2]:
            return None
        at += 2
    return at if at <= len(data) else None


def whole_zstd_frames(data: memoryview) -> memoryview:
    """The data without a last frame that breaks off before its first block has ended."""
    start = 0
    while start < len(data):
        if data[start] >> 4 == 5 and _ZSTD_SKIPPABLE_MAGIC.startswith(data[start + 1 : start + 4]):
            end = start + 8 + int.from_bytes(data[start + 4 : start + 8], "little")
            first_block_end = end
        elif _ZSTD_MAGIC.startswith(data[start : start + 4]):
            first_block_end, end = _zstd_frame_ends(data, start)
        else:
            break
        if first_block_end > len(data) and start:
            return data[:start]
        start = end
    return data


def _zstd_frame_ends(data: memoryview, start: int) -> tuple[int, int]:
    """Where the first block ends, and where the frame does. Either may be past the end of the data."""
    flags = int.from_bytes(data[start + 4 : start + 5])
    single = bool(flags & _ZSTD_SINGLE_SEGMENT)
    at = start + 5 + (not single) + (0, 1, 2, 4)[flags & 3] + (single, 2, 4, 8)[flags >> 6]
    first_block_end = 0
    while True:
        word = int.from_bytes(data[at : at + 3], "little")
        at += 3 + (1 if word >> 1 & 3 == _ZSTD_RLE_BLOCK else word >> 3)
        first_block_end = first_block_end or at
        if word & 1 or at > len(data):
            return first_block_end, at + (4 if flags & _ZSTD_CHECKSUM else 0)
