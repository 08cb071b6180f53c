"""Finding all the damage in a log, and taking it out."""

import errno
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from cordwood.config import TopicConfig
from cordwood.platform import BrokerClock, File, FileSystem
from cordwood.records import encode_batch, read_header
from cordwood.records.header import emptied
from cordwood.storage.durable import replace_file
from cordwood.storage.epochs import Epochs
from cordwood.storage.log import Log
from cordwood.storage.log_scan import scan_log
from cordwood.storage.recovery import open_log
from cordwood.storage.rewrite import Rewrite
from cordwood.storage.scanner import CHUNK_BYTES, Chunk, Damage
from cordwood.storage.segment import DAMAGED_SUFFIX, REBUILT_INDEX_INTERVAL_BYTES, LogDirectory, Segment


def find_damage(directory: LogDirectory, clock: BrokerClock, start_offset: int) -> list[Damage]:
    """Read every byte of a log that is not open, and change none. A torn tail is not damage."""
    untouchable = replace(directory, fs=_ReadOnly(directory.fs))
    state = scan_log(untouchable, REBUILT_INDEX_INTERVAL_BYTES, clock, start_offset).state
    return [damage for segment in state.segments for damage in _damage_in(segment, state.epochs)]


def repair_log(
    directory: LogDirectory, config: TopicConfig, clock: BrokerClock, start_offset: int
) -> Iterator[tuple[Damage, Path | None]]:
    """Rewrite each damaged segment as the cleaner would. Yield what was taken out, and where it is kept."""
    log = open_log(directory, config, clock, start_offset).log
    try:
        for segment in log.view().segments:
            if found := _damage_in(segment, log.epochs):
                if segment.files is log.active.files:
                    log.roll()
                copies = [_set_aside(segment, damage) for damage in found]
                _rewrite(log, segment)
                yield from zip(found, copies, strict=True)
    finally:
        log.close("The repair has ended.")


def _parts(segment: Segment, epochs: Epochs) -> Iterator[Chunk | Damage]:
    return segment.walk_near(0, epochs.packed, CHUNK_BYTES)


def _damage_in(segment: Segment, epochs: Epochs) -> list[Damage]:
    return [part for part in _parts(segment, epochs) if isinstance(part, Damage)]


def _set_aside(segment: Segment, damage: Damage) -> Path | None:
    try:
        data = segment.files.read(damage.position, damage.size)
    except FileNotFoundError:
        return None
    if not data:
        return None
    directory = segment.files.directory
    path = directory.segment_path(damage.first_offset, DAMAGED_SUFFIX)
    replace_file(directory.fs, path, data)
    return path


def _rewrite(log: Log, segment: Segment) -> None:
    with Rewrite(log, [segment]) as output:
        for part in _parts(segment, log.epochs):
            if isinstance(part, Chunk):
                output.append(part.data)
            elif part.first_offset < part.next_offset:
                output.append(_placeholder(segment, part.next_offset - 1, log.epochs))
        output.commit()


def _placeholder(segment: Segment, offset: int, epochs: Epochs) -> bytearray:
    """An empty batch, which moves Kafka's consumers past the lost offsets even if nothing follows them."""
    timestamp = segment.summary.first_timestamp
    model = encode_batch([(None, None, None, None)], now_ms=segment.newest_ms if timestamp < 0 else timestamp)
    return emptied(read_header(model)._replace(base_offset=offset, leader_epoch=epochs.at(offset)))


class _ReadOnly:
    """Reading a log saves any index that it had to rebuild. This makes sure that a check does not."""

    def __init__(self, fs: FileSystem) -> None:
        self._fs = fs
        self.mutex, self.status, self.total_bytes_at = fs.mutex, fs.status, fs.total_bytes_at
        self.wait_for_descriptors = fs.wait_for_descriptors

    def open(self, path: Path, *, write: bool = False) -> File:
        return self._refuse(path) if write else self._fs.open(path)

    def names(self, directory: Path) -> list[str]:
        return self._fs.names(directory)

    def exists(self, path: Path) -> bool:
        return self._fs.exists(path)

    def free_bytes_at(self, path: Path) -> int:
        return 0

    def rename(self, source: Path, target: Path) -> None:
        self._refuse(source)

    def lock(self, path: Path) -> Callable[[], None]:
        self._refuse(path)

    def _refuse(self, path: Path) -> NoReturn:
        raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(path))

    make_directory = remove = remove_directory = sync_directory = _refuse
