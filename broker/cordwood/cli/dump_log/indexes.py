"""Prints an index file, and holds it against its segment."""

import os
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

from cordwood.cli.dump_log.segments import header_at, headers_in, report
from cordwood.storage.index import OFFSET_ENTRY, TIME_ENTRY
from cordwood_client.errors import CorruptMessage

ENTRY_FORMATS = {".index": OFFSET_ENTRY, ".timeindex": TIME_ENTRY}


def _entries(path: Path, index: BinaryIO) -> Iterator[tuple[int, int]]:
    """The entries in use. Kafka preallocates the active segment's indexes, so zeros end them."""
    entry_format = ENTRY_FORMATS[path.suffix]
    while any(entry := index.read(entry_format.size)):
        if len(entry) < entry_format.size:
            raise CorruptMessage(f"{path} ends inside an entry. Delete it, and the broker will rebuild it.")
        first, second = entry_format.unpack(entry)
        yield first, second


def check_index_form(path: Path, index: BinaryIO) -> None:
    for before, after in pairwise([(-1, -1), *_entries(path, index)]):
        if after[0] <= before[0] or after[1] <= before[1]:
            raise CorruptMessage(f"{path} is out of order. Delete it, and the broker will rebuild it.")
    print(f"{path} passed sanity check.")


def dump_index(path: Path, index: BinaryIO, base_offset: int, *, quiet: bool) -> bool:
    """Return whether the index agrees with its segment."""
    compare = _compare_offsets if path.suffix == ".index" else _compare_timestamps
    mismatches, is_empty = [], True
    with path.with_suffix(".log").open("rb") as log:
        for line, mismatch in compare(_entries(path, index), log, base_offset):
            is_empty = False
            if not quiet:
                print(line)
            if mismatch:
                mismatches.append(mismatch)
    if is_empty:
        print(f"{path} is empty.")
    if mismatches:
        title = "Mismatches" if path.suffix == ".index" else "Found timestamp mismatch"
        report(f"{title} in :{path.absolute()}", *mismatches)
    return not mismatches


def _compare_offsets(
    entries: Iterator[tuple[int, int]], log: BinaryIO, base_offset: int
) -> Iterator[tuple[str, str | None]]:
    size = os.fstat(log.fileno()).st_size
    for relative_offset, position in entries:
        offset = base_offset + relative_offset
        first = header = header_at(log, position)
        # Kafka's followers and cleaner index a run of batches by its first position and its last offset.
        end = position
        while header is not None and header.last_offset < offset and (end := end + header.size) < size:
            header = header_at(log, end)
        agrees = header is not None and header.last_offset == offset
        mismatch = f"  Index offset: {offset}, log offset: {first.last_offset if first else -1}"
        yield f"offset: {offset} position: {position}", None if agrees else mismatch


def _compare_timestamps(
    entries: Iterator[tuple[int, int]], log: BinaryIO, base_offset: int
) -> Iterator[tuple[str, str | None]]:
    headers = (header for _, header in headers_in(log, os.fstat(log.fileno()).st_size))
    header = next(headers, None)
    for timestamp, relative_offset in entries:
        offset = base_offset + relative_offset
        while header is not None and header.last_offset < offset:
            header = next(headers, None)
        found = -1 if header is None else header.max_timestamp
        mismatch = f"  Index timestamp: {timestamp}, log timestamp: {found}"
        yield f"timestamp: {timestamp} offset: {offset}", None if found == timestamp else mismatch
