"""Makes checksums right, so that the fuzzer gets past them."""

from cordwood.records import HEADER_SIZE, crc32c, read_header
from cordwood.records.header import write_header


def framed(payload: bytes) -> bytes:
    """As state files and the ledger hold it."""
    return len(payload).to_bytes(4) + crc32c(payload).to_bytes(4) + payload


def resealed(data: bytes) -> bytes:
    """Record batches. One whose length is impossible takes all that is left."""
    batches, position = [], 0
    while len(data) - position >= HEADER_SIZE:
        header = read_header(data, position)
        size = header.size if header.size >= HEADER_SIZE else len(data)
        batches.append(write_header(bytearray(data[position : position + size]), header))
        position += size
    return b"".join(batches)
