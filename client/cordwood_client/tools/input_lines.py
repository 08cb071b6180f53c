"""Cuts a stream into lines as its bytes arrive."""

import codecs
from collections.abc import Iterable, Iterator

from cordwood_client.errors import MessageTooLarge

MAX_LINE_BYTES = 128 * 1024 * 1024


def lines_of(chunks: Iterable[bytes]) -> Iterator[list[bytes]]:
    """Give the lines that each chunk completes, without their LF, CR or CRLF and without a leading BOM."""
    partial = bytearray()
    bom = codecs.BOM_UTF8
    after_cr = False
    for chunk in chunks:
        # A line is given as soon as its CR comes, so the LF of a CRLF may start the next chunk.
        fresh = chunk.removeprefix(b"\n") if after_cr else chunk
        after_cr = chunk.endswith(b"\r")
        partial += fresh
        if b"\n" in fresh or b"\r" in fresh:
            lines = bytes(partial).removeprefix(bom).splitlines()
            partial, bom = bytearray(b"" if fresh.endswith((b"\n", b"\r")) else lines.pop()), b""
            yield lines
        elif len(partial) > MAX_LINE_BYTES:
            raise MessageTooLarge(
                f"The input has a line of over {MAX_LINE_BYTES:,} bytes. Each line is one record: split it."
            )
    if last := bytes(partial).removeprefix(bom):
        yield [last]
