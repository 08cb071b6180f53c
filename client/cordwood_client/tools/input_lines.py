"""Cuts a stream into lines as its bytes arrive."""

import codecs
from collections.abc import Iterable, Iterator

from cordwood_client.errors import MessageTooLarge

MAX_LINE_BYTES = 128 * 1024 * 1024


def lines_of(chunks: Iterable[bytes]) -> Iterator[list[bytes]]:
    """Give the lines that each chunk completes, without their LF or CRLF and without a leading BOM."""
    partial = bytearray()
    bom = codecs.BOM_UTF8
    for chunk in chunks:
        partial += chunk
        if b"\n" in chunk:
            *lines, rest = bytes(partial).removeprefix(bom).split(b"\n")
            partial, bom = bytearray(rest), b""
            yield [line.removesuffix(b"\r") for line in lines]
        elif len(partial) > MAX_LINE_BYTES:
            raise MessageTooLarge(
                f"The input has a line of over {MAX_LINE_BYTES:,} bytes. Each line is one record: split it."
            )
    if last := bytes(partial).removeprefix(bom):
        yield [last]
