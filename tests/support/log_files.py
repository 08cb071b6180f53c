"""A partition's files, read and harmed from outside the broker."""

import contextlib
import os

from cordwood.platform import LocalFileSystem
from cordwood.records import HEADER_SIZE, decode_batches, read_header
from cordwood.storage.checkpoint import STATE_FILE, SYNCED_FILE
from cordwood.storage.durable import SyncedMark, unframe
from support.history import Entry
from support.waiting import eventually


def segments(folder):
    return sorted(folder.glob("*.log"))


def read_records(folder):
    """The broker may be running, so this reads again if segments come or go meanwhile."""

    def snapshot():
        with contextlib.suppress(FileNotFoundError):
            paths = segments(folder)
            contents = [path.read_bytes() for path in paths]
            return [contents] if paths == segments(folder) else None

    return decode_segments(eventually(snapshot)[0])


def decode_segments(contents):
    entries, next_offset = [], 0
    for data in contents:
        for position, header in _batches(data):
            if header.record_count == 0:  # It may stand for a hole.
                continue
            # A segment that was just merged into the one before it may still be there.
            rows, next_offset = decode_batches(data[position : position + header.size], next_offset)
            entries += [Entry.of(offset, key, value, headers) for offset, _, key, value, headers, *_ in rows]
    return entries


def drop_unsynced(folder):
    """Cut the segments back to what the log has recorded as synced."""
    mark = SyncedMark(LocalFileSystem(), folder / SYNCED_FILE).read()
    synced = max(mark.point if mark else 0, _saved_end(folder))
    for path in segments(folder):
        unsynced = (at for at, header in _batches(path.read_bytes()) if header.next_offset > synced)
        if (position := next(unsynced, None)) is not None:
            os.truncate(path, position)


def flip_bit(path, position):
    data = bytearray(path.read_bytes())
    data[position] ^= 1
    path.write_bytes(data)


def _saved_end(folder):
    """The state is saved after a sync and before the mark, so it may vouch for more."""
    if not (folder / STATE_FILE).exists():
        return 0
    state = unframe((folder / STATE_FILE).read_bytes())[0]
    return dict(zip(state["summary_fields"], state["segments"][-1][4], strict=True))["next_offset"]


def _batches(data):
    position = 0
    while position + HEADER_SIZE <= len(data):
        header = read_header(data, position)
        if position + header.size > len(data):
            return
        yield position, header
        position += header.size
