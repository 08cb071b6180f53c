"""Small files that must survive a crash: checksummed frames, atomic replacement and the synced mark."""

import contextlib
import struct
from pathlib import Path
from typing import Any, NamedTuple

import msgpack

from cordwood.platform import File, FileSystem, SyncJob, lacks_descriptors
from cordwood.records import crc32c
from cordwood.records.header import MAX_BASE_OFFSET

_FRAME = struct.Struct(">II")  # Payload length, then the checksum of the payload.
_MARK = struct.Struct(">qq")
DRAFT_SUFFIX = ".tmp"
_DESCRIPTOR_WAITS = 40


def frame(value: object) -> bytes:
    payload: bytes = msgpack.packb(value)
    return _FRAME.pack(len(payload), crc32c(payload)) + payload


def unframe(data: bytes, position: int = 0) -> tuple[Any, int] | None:
    """The value at `position` and where its frame ends, or None if the frame is cut short or damaged."""
    start = position + _FRAME.size
    if start > len(data):
        return None
    length, checksum = _FRAME.unpack_from(data, position)
    payload = memoryview(data)[start : start + length]
    # Zeroed bytes would pass as an empty payload, whose checksum is 0.
    if length == 0 or len(payload) < length or crc32c(payload) != checksum:
        return None
    try:
        # Whatever can be written must be readable, so any key will do.
        return msgpack.unpackb(payload, strict_map_key=False), start + length
    except (ValueError, TypeError):
        return None


def read_file(fs: FileSystem, path: Path) -> bytes:
    """A whole file. A missing one reads as empty, since callers treat the two alike."""
    try:
        file = fs.open(path)
    except FileNotFoundError:
        return b""
    with contextlib.closing(file):
        return file.read(0, file.size())


def write_draft(fs: FileSystem, path: Path, data: bytes) -> Path:
    """Write the next version of `path` beside it. Failing here changes nothing."""
    draft = path.with_name(path.name + DRAFT_SUFFIX)
    fs.remove(draft)
    try:
        with contextlib.closing(fs.open(draft, write=True)) as file:
            file.write(0, data)
            file.sync()
    except OSError:
        with contextlib.suppress(OSError):
            fs.remove(draft)
        raise
    return draft


def sync_directory(fs: FileSystem, path: Path) -> None:
    """Wait a little for a descriptor if need be, since giving up here may take a log offline."""
    for _ in range(_DESCRIPTOR_WAITS):
        try:
            return fs.sync_directory(path)
        except OSError as error:
            if not lacks_descriptors(error):
                raise
        fs.wait_for_descriptors()
    return fs.sync_directory(path)


def publish_draft(fs: FileSystem, draft: Path, path: Path) -> None:
    """Put a draft in place. After a failure here, a restart may find either version."""
    fs.rename(draft, path)
    sync_directory(fs, path.parent)


def replace_file(fs: FileSystem, path: Path, data: bytes) -> None:
    publish_draft(fs, write_draft(fs, path, data), path)


class Synced(NamedTuple):
    sequence: int
    """Which version of the companion file this describes. One above the file's exposes an old copy."""
    point: int


class SyncedMark:
    """Says how much of an append-only file is durable, which tells a torn tail from damage.

    It is written after each sync and need not be synced itself: any version that survives is a true lower
    bound. So it costs no second flush.
    """

    def __init__(self, fs: FileSystem, path: Path) -> None:
        self._fs = fs
        self._path = path
        self._file: File | None = None

    def read(self) -> Synced | None:
        match unframe(read_file(self._fs, self._path)):
            case (bytes(payload), _) if len(payload) == _MARK.size:
                synced = Synced(*_MARK.unpack(payload))
                return synced if all(0 <= number <= MAX_BASE_OFFSET for number in synced) else None
        return None

    def write(self, synced: Synced, *, sync: bool = False) -> None:
        if self._file is None:
            self._file = self._fs.open(self._path, write=True)
        self._file.write(0, _encode_mark(*synced))
        if sync:
            self._file.sync()

    def after_sync_of(self, file: File, sequence: int, point: int) -> SyncJob | None:
        """A sync that then writes this mark. None until `write` has opened the mark's file."""
        return SyncJob(file, self._file, _encode_mark(sequence, point)) if self._file else None

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None


def _encode_mark(sequence: int, point: int) -> bytes:
    # A fixed size, so that overwriting it needs no new space on a full disk.
    return frame(_MARK.pack(sequence, point))
