"""The files of a backup. Only what the manifest lists counts, and it is replaced last, in one step."""

import contextlib
import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from cordwood.platform import FileSystem
from cordwood.records import crc32c
from cordwood.storage.durable import read_file, replace_file
from cordwood_client.errors import CorruptMessage, InvalidRequest

VERSION = 1
READ_BYTES = 4 << 20

_MANIFEST, _LOCK, _BATCHES = "manifest.json", "cordwood-backup.lock", "batches"
_FILE_NAME = re.compile(r"[\w-]+\.log", re.ASCII)


class Range(msgspec.Struct, frozen=True):
    """One file: the committed batches of some offsets."""

    start_offset: int
    end_offset: int
    base_offset: int
    """Of its first batch, which may begin before the log did."""
    records: int
    last_epoch: int
    checksum: int
    size_bytes: int
    file: str


class PartitionCopy(msgspec.Struct):
    start_offset: int
    end_offset: int
    groups: dict[str, int]
    ranges: list[Range]

    @property
    def first_offset(self) -> int:
        return min((self.start_offset, *(each.base_offset for each in self.ranges)))


class TopicCopy(msgspec.Struct):
    id: str
    at_ms: int
    replication_factor: int
    config: dict[str, str]
    partitions: list[PartitionCopy]

    @property
    def ranges(self) -> list[Range]:
        return [each for partition in self.partitions for each in partition.ranges]


class Manifest(msgspec.Struct):
    cluster_id: str
    topics: dict[str, TopicCopy]


class _Envelope(msgspec.Struct):
    version: int
    sha256: str
    backup: msgspec.Raw


class BackupDirectory:
    """All of it blocks."""

    def __init__(self, fs: FileSystem, path: Path) -> None:
        self.fs, self.path = fs, path

    @contextlib.contextmanager
    def for_writing(self) -> Iterator[None]:
        fs, path = self.fs, self.path
        if not fs.exists(path / _LOCK):
            for each in (*reversed(path.parents), path):
                if not fs.exists(each):
                    fs.make_directory(each)
                    fs.sync_directory(each.parent)
            if self.earlier_manifest() is None and (
                others := [each for each in fs.names(path) if each != "lost+found"]
            ):
                raise InvalidRequest(
                    f"{path} holds {others[0]!r}, and is no backup. Name an empty directory."
                )
        try:
            release = fs.lock(path / _LOCK)
        except BlockingIOError:
            raise InvalidRequest(f"Another backup is writing to {path}. Wait for it.") from None
        try:
            if not fs.exists(path / _BATCHES):
                fs.make_directory(path / _BATCHES)
            yield
        finally:
            release()

    def read_manifest(self) -> Manifest:
        path = self.path / _MANIFEST
        if not self.fs.exists(path):
            raise CorruptMessage(
                f"{self.path} has no {_MANIFEST}: it is no backup, or one that never finished."
            )
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
            envelope = msgspec.json.decode(read_file(self.fs, path), type=_Envelope)
            if hashlib.sha256(envelope.backup).hexdigest() == envelope.sha256 and envelope.version > 0:
                if envelope.version > VERSION:
                    raise InvalidRequest(f"{path} is from a later release. Upgrade Cordwood.")
                manifest = msgspec.json.decode(envelope.backup, type=Manifest)
                if all(
                    _FILE_NAME.fullmatch(each.file)
                    for topic in manifest.topics.values()
                    for each in topic.ranges
                ):
                    return manifest
        raise CorruptMessage(
            f"{path} is damaged, so the backup cannot be trusted. Use another, or make a new one."
        )

    def earlier_manifest(self) -> Manifest | None:
        return self.read_manifest() if self.fs.exists(self.path / _MANIFEST) else None

    def publish(self, manifest: Manifest) -> None:
        """Make this the backup, and remove every file that it does not list."""
        self.fs.sync_directory(self.path / _BATCHES)
        body = msgspec.json.encode(manifest)
        envelope = _Envelope(VERSION, hashlib.sha256(body).hexdigest(), msgspec.Raw(body))
        replace_file(self.fs, self.path / _MANIFEST, msgspec.json.encode(envelope))
        listed = {each.file for topic in manifest.topics.values() for each in topic.ranges}
        for name in self.fs.names(self.path / _BATCHES):
            if name not in listed:
                self.fs.remove(self.path_of(name))
        self.fs.sync_directory(self.path / _BATCHES)

    def path_of(self, name: str) -> Path:
        return self.path / _BATCHES / name

    def pieces(self, held: Range) -> Iterator[bytes]:
        """The file's bytes. At their end it raises, unless they are those that were written."""
        path, size, checksum = self.path_of(held.file), 0, 0
        with contextlib.suppress(FileNotFoundError), contextlib.closing(self.fs.open(path)) as file:
            while data := file.read(size, READ_BYTES):
                size, checksum = size + len(data), crc32c(data, checksum)
                yield data
            if (size, checksum) == (held.size_bytes, held.checksum):
                return
        raise CorruptMessage(
            f"{path} is missing or damaged, so the backup is not whole. Run the backup again to "
            "mend it, or use "
            "another."
        )

    def verify(self, held: Range) -> None:
        for _ in self.pieces(held):
            pass
