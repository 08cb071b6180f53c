"""Reads a Kafka log directory as Kafka would find it at its next start. Nothing is written."""

import re
import struct
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from cordwood.cleaner.transactions import TransactionFilter
from cordwood.platform import LocalFileSystem
from cordwood.records import decode_batches
from cordwood.storage import Damage, LogView, ProducerStates, Segment
from cordwood.storage.index import IndexCache
from cordwood.storage.replay import note_producers
from cordwood.storage.reserve import Reserve
from cordwood.storage.scanner import Scanner
from cordwood.storage.segment import LogDirectory
from cordwood_client.errors import CorruptMessage, InvalidRequest

_FOLDER = re.compile(r"([A-Za-z0-9._-]+)-([0-9]{1,9})")  # Not those that end in -delete, -future or -stray.
_SEGMENT = re.compile(r"([0-9]{20})\.log(|\.swap|\.cleaned)")
METADATA_TOPIC = "__cluster_metadata"
_INDEX_INTERVAL_BYTES = 4096
_MAX_INDEX_ENTRIES = 4096
_OFFSET_COMMIT_KEYS = (b"\x00\x00", b"\x00\x01")  # Other versions hold groups' members.


class KafkaPartitionFolder(NamedTuple):
    topic: str
    partition: int
    path: Path

    def files(self, suffix: str) -> dict[int, Path]:
        """By base offset, the `.log` files whose names go on with `suffix`."""
        matches = ((_SEGMENT.fullmatch(path.name), path) for path in self.path.iterdir())
        return {int(match[1]): path for match, path in matches if match and match[2] == suffix}

    def size_bytes(self) -> int:
        return sum(path.stat().st_size for suffix in ("", ".swap") for path in self.files(suffix).values())


class CopiedLog(NamedTuple):
    view: LogView
    producers: ProducerStates
    ignored_bytes: int
    """At the end of the last segment: preallocated space, or a write that the copy cut short."""


class KafkaDirectory:
    def __init__(self, path: Path) -> None:
        """`path` is a log directory, or the folder of one partition."""
        children = sorted(path.iterdir())
        is_partition = any(_SEGMENT.fullmatch(child.name) for child in children)
        root, candidates = (path.resolve().parent, [path.resolve()]) if is_partition else (path, children)
        self.root = root
        self.folders = sorted(
            KafkaPartitionFolder(match[1], int(match[2]), each)
            for each in candidates
            if each.is_dir() and (match := _FOLDER.fullmatch(each.name)) and match[1] != METADATA_TOPIC
        )
        if not self.folders:
            raise InvalidRequest(f"{path} has no folder named TOPIC-PARTITION. Name one of Kafka's log.dirs.")
        self._starts = _read_checkpoint(root / "log-start-offset-checkpoint")
        self._cleaned = _read_checkpoint(root / "cleaner-offset-checkpoint")

    def load(self, folder: KafkaPartitionFolder, on_read: Callable[[int], None]) -> CopiedLog:
        return _load(folder, self._starts.get(folder[:2], 0), self._cleaned.get(folder[:2], 0), on_read)


def scan_folder(folder: KafkaPartitionFolder) -> LogView:
    """A log that the checkpoints do not list."""
    return _load(folder, 0, 0, lambda _: None).view


def scan_file(path: Path) -> LogView:
    """One file of batches from offset 0 on, such as a snapshot."""
    directory = _directory(path.parent)
    segment, tail = _scan(directory, 0, path, ProducerStates(), lambda _: None)
    if tail:
        raise _unreadable(tail)
    end = segment.summary.next_offset
    return LogView((segment,), 0, end, end, 0, None, [])


def scan_files(files: Sequence[tuple[int, Path]], start: int, written_ms: int) -> LogView:
    """Sound files with their base offsets, as if they had been written at that time."""
    directory = _directory(files[0][1].parent)
    scanned = (_scan(directory, base, path, ProducerStates(), lambda _: None)[0] for base, path in files)
    segments = tuple(each._replace(first_write_ms=written_ms, last_write_ms=written_ms) for each in scanned)
    end = segments[-1].summary.next_offset
    return LogView(segments, min(max(start, files[0][0]), end), end, end, 0, None, [])


def _directory(path: Path) -> LogDirectory:
    fs = LocalFileSystem()
    return LogDirectory(fs, path, IndexCache(), Reserve(fs))


def _load(
    folder: KafkaPartitionFolder, start: int, cleaned_to: int, on_read: Callable[[int], None]
) -> CopiedLog:
    """Kafka's own indexes are not read: they may be preallocated, stale or missing."""
    directory = _directory(folder.path)
    files = _files_after_recovery(folder, directory)
    segments, producers, ignored_bytes = [], ProducerStates(), 0
    for base_offset, path in files:
        segment, tail = _scan(directory, base_offset, path, producers, on_read)
        if tail and (base_offset, path) != files[-1]:
            raise _unreadable(tail)
        segments.append(segment)
        ignored_bytes = tail.size if tail else 0
    if not segments or start > segments[-1].summary.next_offset:
        segments, producers = [Segment.empty(directory, start, 0)], ProducerStates()
    # The stored high watermark is seconds old at best, and rises to the end as soon as Kafka runs.
    start, end = max(start, segments[0].base_offset), segments[-1].summary.next_offset
    stable = max(start, producers.settle(end))
    view = LogView(tuple(segments), start, end, stable, cleaned_to, None, producers.aborted)
    return CopiedLog(view, producers, ignored_bytes)


def committed_offsets(view: LogView) -> Iterator[tuple[str, str, int, int | None]]:
    """The commits in a partition of `__consumer_offsets`: group, topic, partition, and offset or None."""
    transactions = TransactionFilter(view.aborted, view.end_offset, sees_whole_log=False)
    offset = view.start_offset
    while chunk := view.read(offset, view.stable_offset, 1 << 20):
        rows, offset = decode_batches(chunk.data, offset, transactions.is_aborted)
        for _, _, key, value, *_ in rows:
            if key and key.startswith(_OFFSET_COMMIT_KEYS):
                try:
                    group, rest = _string(key[2:])
                    topic, rest = _string(rest)
                    committed = struct.unpack_from(">q", value, 2)[0] if value else None
                    yield group, topic, struct.unpack_from(">i", rest)[0], committed
                except struct.error:
                    continue  # Not written by Kafka's coordinator.


def _string(data: bytes) -> tuple[str, bytes]:
    end = 2 + struct.unpack_from(">H", data)[0]
    return data[2:end].decode(errors="replace"), data[end:]


def _read_checkpoint(path: Path) -> dict[tuple[str, int], int]:
    if not path.exists():
        return {}
    try:
        rows = (line.split() for line in path.read_text().splitlines()[2:] if line.strip())
        return {(topic, int(partition)): int(offset) for topic, partition, offset in rows}
    except ValueError:
        raise InvalidRequest(f"{path} is not a Kafka checkpoint. Copy it again, or leave it out.") from None


def _files_after_recovery(folder: KafkaPartitionFolder, directory: LogDirectory) -> list[tuple[int, Path]]:
    """A `.swap` file replaces the segments that it covers, unless its round was cut short before it."""
    unfinished = min(folder.files(".cleaned"), default=None)
    swaps = {
        base: path for base, path in folder.files(".swap").items() if unfinished is None or base < unfinished
    }
    files = folder.files("")
    if swaps:
        last = _scan(directory, max(swaps), swaps[max(swaps)], ProducerStates(), lambda _: None)[0]
        files = {
            base: path for base, path in files.items() if not min(swaps) <= base < last.summary.next_offset
        }
    return sorted((files | swaps).items())


def _scan(
    directory: LogDirectory,
    base_offset: int,
    path: Path,
    producers: ProducerStates,
    on_read: Callable[[int], None],
) -> tuple[Segment, Damage | None]:
    """The segment, and the unreadable bytes at its end if there are any."""
    status = path.stat()
    written_ms = status.st_mtime_ns // 1_000_000
    segment = Segment.empty(directory, base_offset, written_ms)
    segment.files.path = path
    interval = max(_INDEX_INTERVAL_BYTES, status.st_size // _MAX_INDEX_ENTRIES)
    scanner = Scanner(segment.files, path, base_offset, status.st_size, base_offset, None, None)
    for part in scanner.walk(0, base_offset):
        if isinstance(part, Damage):
            is_old_format = segment.size == 0 and any(segment.files.read(8, 4)) and "magic" in part.fault
            if part.position + part.size < status.st_size or is_old_format:
                raise _unreadable(part)
            on_read(part.size)
            return segment, part
        segment = segment.extended(part.data, interval, written_ms)
        note_producers(part.data, producers, written_ms)
        producers.settle(part.next_offset)
        on_read(len(part.data))
    return segment, None


def _unreadable(damage: Damage) -> CorruptMessage:
    return CorruptMessage(
        f"{damage.path} cannot be read at byte {damage.position} ({damage.fault}). It is damaged, or in a "
        "format from before Kafka 0.11. Copy it again."
    )
