"""What a data directory holds and takes, judged from outside as `grep` and `du` would."""

import contextlib
import os
import struct
from pathlib import Path

from cordwood.records import HEADER_SIZE, read_header
from cordwood.records.header import CODEC_MASK, inflated
from cordwood_client.errors import CordwoodError


def searchable(contents):
    """The bytes of those files, and behind them those of each compressed batch in them, inflated."""
    parts = []
    for data in contents:
        parts.append(data)
        position = 0
        with contextlib.suppress(CordwoodError, struct.error):
            while (header := read_header(data, position)).magic == 2 and header.size >= HEADER_SIZE:
                if header.attributes & CODEC_MASK:
                    parts.append(bytes(inflated(data[position : position + header.size], header)))
                position += header.size
    return b"\0".join(parts)


def _each(directory, look):
    """The broker may be running, so files come and go."""
    for folder, _, names in os.walk(directory):
        for path in (Path(folder), *(Path(folder, name) for name in names)):
            with contextlib.suppress(FileNotFoundError, IsADirectoryError):
                yield look(path)


def on_disk(directory):
    return searchable(_each(directory, Path.read_bytes))


def du(directory):
    return sum(_each(directory, lambda path: path.lstat().st_blocks * 512))
