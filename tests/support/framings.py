"""Ways to frame compressed records, made without the broker's own codecs."""

import gzip
import struct
import zlib
from functools import partial

import lz4.block
import lz4.frame
import snappy
import zstandard

from cordwood.records import Codec, encode_batch
from cordwood.records.header import HEADER_SIZE
from support.record_batches import altered, flipped

_XERIAL = b"\x82SNAPPY\x00"
_SKIPPABLE = struct.pack("<II", 0x184D2A50, 2) + b"no"
_END_MARK = bytes(4)


def _joined(compress, between=b""):
    return lambda data: compress(data[:20]) + between + compress(data[20:])


def _gzip(data):
    return gzip.compress(data, mtime=0)


def _gzip_with(flags, fields=b"", header_crc=False):
    def compress(data):
        whole = _gzip(data)
        header = whole[:3] + bytes([flags]) + whole[4:10] + fields
        return header + (struct.pack("<H", zlib.crc32(header) & 0xFFFF) if header_crc else b"") + whole[10:]

    return compress


def _lz4(data, **options):
    return lz4.frame.compress(data, **{"block_linked": False, "store_size": False, **options})


def _xxh32(data):
    return _lz4(data, content_checksum=True)[-4:]


def _lz4_header(flags, sizes=0x40, fields=b""):
    descriptor = bytes([flags, sizes]) + fields
    return b"\x04\x22\x4d\x18" + descriptor + _xxh32(descriptor)[1:2]


def _lz4_with(*header):
    return lambda data: _lz4_header(*header) + _lz4(data)[7:]


def _chunk(data):
    block = snappy.compress(data)
    return len(block).to_bytes(4) + block


def _xerial(data, version=1, oldest_reader=1):
    return _XERIAL + struct.pack(">ii", version, oldest_reader) + _chunk(data)


def _zstd(data, **options):
    return zstandard.ZstdCompressor(**options).compress(data)


def _zstd_stream(data, window_log):
    """A frame that does not state its size, and so states a window."""
    stream = zstandard.ZstdCompressor().compressobj()
    frame = stream.compress(data) + stream.flush()
    return frame[:5] + bytes([window_log - 10 << 3]) + frame[6:]


def _flip(compress, at):
    return lambda data: bytes(flipped(framed := compress(data), at % len(framed)))


def _then(compress, tail):
    return lambda data: compress(data) + tail


def _after(head, compress):
    return lambda data: head + compress(data)


def _cut(compress, count):
    return lambda data: compress(data)[:-count]


def _lz4_block(data):
    block = lz4.block.compress(data, store_size=False)
    return struct.pack("<I", len(block)) + block


def _lz4_blocks(data):
    return _lz4(data)[7:]


_JUNK = b"junk" * 20
_LZ4_HEADER = _lz4_header(0x60)
_lz4_summed = partial(_lz4, content_checksum=True)
_lz4_with_block_sums = partial(_lz4, block_checksum=True)
_zstd_summed = partial(_zstd, write_checksum=True)

# Each name starts with its codec.
STANDARD = {
    "gzip": _gzip,
    "gzip in two members": _joined(_gzip),
    "gzip after an empty member": _after(_gzip(b""), _gzip),
    "gzip, then an empty member": _then(_gzip, _gzip(b"")),
    "gzip with every optional field": _gzip_with(0x1F, b"\x02\0abname\0comment\0", header_crc=True),
    "lz4": _lz4,
    "lz4 with its size": partial(_lz4, store_size=True),
    "lz4 with a content checksum": _lz4_summed,
    "lz4 with block checksums": _lz4_with_block_sums,
    "lz4 with 4 MiB blocks": partial(_lz4, block_size=lz4.frame.BLOCKSIZE_MAX4MB),
    "snappy": _xerial,
    "snappy without a frame": snappy.compress,
    "snappy with an empty block": lambda data: _xerial(b"") + _chunk(data),
    "snappy of version 0": partial(_xerial, version=0),
    "snappy with little-endian versions": partial(_xerial, version=1 << 24, oldest_reader=1 << 24),
    "zstd": _zstd,
    "zstd in two frames": _joined(_zstd),
    "zstd between skippable frames": _after(_SKIPPABLE, _then(_zstd, _SKIPPABLE)),
    "zstd, then an empty frame": _then(_zstd, _zstd(b"")),
    "zstd with a checksum": _zstd_summed,
    "zstd with a 128 MiB window": partial(_zstd_stream, window_log=27),
}

OVERLOOKED = {
    "gzip, then a byte": _then(_gzip, b"\0"),
    "gzip, then junk": _then(_gzip, _JUNK),
    "gzip in two members, then zeros": _then(_joined(_gzip), bytes(100)),
    "gzip with every optional field, then junk": _then(STANDARD["gzip with every optional field"], _JUNK),
    "gzip, then its magic and junk": _then(_gzip, b"\x1f\x8b" + _JUNK),
    "gzip, then a bare header": _then(_gzip, _gzip(b"")[:10]),
    "gzip, then a header whose name never ends": _then(_gzip, _gzip_with(8)(b"")[:10] + _JUNK),
    "gzip, then a header with a bad checksum": _then(_gzip, _gzip_with(2, b"xx")(b"")),
    "gzip with reserved flags": _gzip_with(0xE0),
    "lz4, then a byte": _then(_lz4, b"\0"),
    "lz4, then junk": _then(_lz4, _JUNK),
    "lz4 with block checksums, then junk": _then(_lz4_with_block_sums, _JUNK),
    "lz4, then an empty frame": _then(_lz4, _lz4(b"")),
    "lz4, then another frame": _then(_lz4, _lz4(b"more")),
    "lz4 with a wrong size": _lz4_with(0x68, 0x40, struct.pack("<Q", 5)),
    "lz4 with a bad content checksum": _flip(_lz4_summed, -1),
    "lz4 ended by an empty uncompressed block": _then(_cut(_lz4, 1), b"\x80"),
    "lz4 with an empty last block": _then(_cut(_lz4, 4), _lz4_block(b"") + _END_MARK),
    "snappy in two streams": _joined(_xerial),
    "snappy in two streams, one with half its magic": lambda data: (
        _xerial(data[:20]) + _XERIAL[:4] + b"what" + _xerial(data[20:])[8:]
    ),
    "snappy, then three bytes": _then(_xerial, b"\1\1\1"),
    "snappy, then a bare header": _then(_xerial, _xerial(b"")[:16]),
    "zstd, then a byte of its magic": _then(_zstd, _zstd(b"")[:1]),
    "zstd, then the start of a frame": lambda data: _zstd_summed(data) + _zstd(data)[:14],
    "zstd, then the start of a skippable frame": _then(_zstd, _SKIPPABLE[:-1]),
}
"""Flaws that Kafka accepts."""

ONCE_STORED = {
    "lz4 with linked blocks": partial(_lz4, block_linked=True),
    "lz4 in two frames": _joined(_lz4),
    "lz4 with a frame for each record": lambda data: _lz4(data[:9]) + _lz4(data[9:]),
    "lz4 after an empty frame": _after(_lz4(b""), _lz4),
    "lz4 after a skippable frame": _after(_SKIPPABLE, _lz4),
    "lz4 that names a dictionary": _lz4_with(0x61, 0x40, bytes(4)),
    "lz4 with an empty first block": _after(_LZ4_HEADER + _lz4_block(b""), _lz4_blocks),
    "lz4 with an empty uncompressed first block": _after(_LZ4_HEADER + b"\0\0\0\x80", _lz4_blocks),
}
"""Valid LZ4 that Kafka refuses, and that logs of format 1 may hold."""

UNREADABLE = {
    "gzip, then a header and junk": _then(_gzip, _gzip(b"")[:10] + b"\xff" * 40),
    "gzip, then most of a member": _then(_gzip, _gzip(b"")[:-1]),
    "gzip, then another member": _then(_gzip, _gzip(b"more")),
    "gzip with a gap between members": _joined(_gzip, b"\0"),
    "gzip with a bad header checksum": _gzip_with(2, b"xx"),
    "gzip with a bad checksum": _flip(_gzip, -6),
    "gzip with a wrong length": _flip(_gzip, -2),
    "gzip cut short": _cut(_gzip, 1),
    "gzip cut in its data": _cut(_gzip, 12),
    "gzip that is zlib": zlib.compress,
    "lz4 with a bad header checksum": _flip(_lz4, 6),
    "lz4 with a bad block checksum": _flip(_lz4_with_block_sums, -5),
    "lz4 with half a content checksum": _cut(_lz4_summed, 2),
    "lz4 with a reserved flag": _lz4_with(0x62),
    "lz4 of version 2": _lz4_with(0xA0),
    "lz4 with an unknown block size": _lz4_with(0x60, 0x30),
    "lz4 with a reserved bit beside the block size": _lz4_with(0x60, 0x41),
    "lz4 with a block over its stated size": lambda data: _LZ4_HEADER + _lz4_block(data) + _END_MARK,
    "lz4 with linked blocks that it denies": lambda data: _LZ4_HEADER + _lz4(data, block_linked=True)[7:],
    "lz4 without an end mark": _cut(_lz4, 4),
    "lz4 in the legacy frame": _after(b"\x02\x21\x4c\x18", _lz4_block),
    "snappy without a frame, then a byte": _then(snappy.compress, b"\0"),
    "snappy in two blocks without a frame": _joined(snappy.compress),
    "snappy in two streams, one of version 0": lambda data: _xerial(data[:20]) + _xerial(data[20:], 0),
    "snappy, then a block of no bytes": _then(_xerial, bytes(4)),
    "snappy, then junk": _then(_xerial, _JUNK),
    "snappy, then part of a header": _then(_xerial, _xerial(b"")[:12]),
    "snappy cut short": _cut(_xerial, 1),
    "snappy in its own stream format": lambda data: snappy.StreamCompressor().add_chunk(data),
    "zstd, then a byte": _then(_zstd, b"\0"),
    "zstd, then junk": _then(_zstd, _JUNK),
    "zstd, then another frame": _then(_zstd, _zstd(b"more")),
    "zstd with a bad checksum": _flip(_zstd_summed, -1),
    "zstd with half a checksum": _cut(_zstd_summed, 2),
    "zstd cut short": _cut(_zstd, 1),
    "zstd with a 256 MiB window": partial(_zstd_stream, window_log=28),
    **{f"{codec} of no bytes": lambda _: b"" for codec in ("gzip", "lz4", "snappy", "zstd")},
}

ACCEPTED = STANDARD | OVERLOOKED
REFUSED = ONCE_STORED | UNREADABLE

RECORDS = [(b"a", b"1"), (b"b", b"more than one block " * 5000)]


def framed(name, timestamp):
    """A batch of `RECORDS` in that framing."""
    plain = encode_batch([(key, value, timestamp, None) for key, value in RECORDS], now_ms=timestamp)
    data = (ACCEPTED | REFUSED)[name](bytes(plain[HEADER_SIZE:]))
    return altered(plain[:HEADER_SIZE] + data, attributes=Codec.named(name.split()[0].rstrip(",")))
