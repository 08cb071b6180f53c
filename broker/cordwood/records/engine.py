"""Chooses who runs the inner loops: the compiled kernel, or its twin in plain Python.

Both know only uncompressed batches. Codecs and transactions are handled once, by their callers.
"""

import os
from collections.abc import Iterator
from importlib import import_module
from typing import TYPE_CHECKING

from cordwood.records import twin
from cordwood.records.codecs import Buffer
from cordwood.records.header import HEADER_SIZE, BatchHeader, read_header

if TYPE_CHECKING or os.environ.get("CORDWOOD_PURE_PYTHON") == "1":
    loops = twin
else:
    try:
        loops = import_module("cordwood.records._kernel")
    except ImportError:
        loops = twin

COMPILED = loops is not twin


def pieces(data: Buffer) -> Iterator[tuple[BatchHeader | None, memoryview]]:
    """Split whole batches into runs that the loops take as they are, and single batches that need care.

    Only the latter (compressed, transactional or control) come with their header.
    """
    view, position = memoryview(data), 0
    while len(view) - position >= HEADER_SIZE:
        header, end = None, loops.plain_run_end(view, position)
        if end == position:
            header = read_header(view, position)
            end += header.size
            if end > len(view):
                return
        yield header, view[position:end]
        position = end
