"""Opens a log after any kind of stop, by acting on its scan. Each step can be interrupted and repeated."""

import contextlib
import logging
from typing import NamedTuple

from cordwood.config import TopicConfig
from cordwood.platform import BrokerClock, File
from cordwood.storage.log import Log
from cordwood.storage.log_scan import LogScan, Tail, scan_log
from cordwood.storage.scanner import CHUNK_BYTES, Damage, DamagedLog
from cordwood.storage.segment import OVERLAP_SUFFIX, LogDirectory

logger = logging.getLogger(__name__)


class Recovered(NamedTuple):
    log: Log
    damage: list[Damage]
    """Found on the way. Recovery reads only the tail, so a reader may find more."""


def open_log(
    directory: LogDirectory, config: TopicConfig, clock: BrokerClock, start_offset: int
) -> Recovered:
    """Blocks. `start_offset` is the durable start of the log, which the metadata holds."""
    scan = scan_log(directory, config.index_interval_bytes, clock, start_offset)
    if scan.rebuilding:
        logger.warning("The state of %s was lost or out of date, so its whole log was read", directory.path)
    for damage in scan.damage:
        logger.error("%s", DamagedLog(damage))
    if scan.changed or scan.leftovers or scan.unfinished_swaps:
        _tidy(directory, scan)
    log = Log(directory, scan.state, config, clock)
    try:
        if scan.changed:
            _checkpoint(log)
        for base_offset in scan.expired:
            directory.remove_segment(base_offset)
    except BaseException:
        log.close("Its recovery failed.")
        raise
    return Recovered(log, scan.damage)


def _checkpoint(log: Log) -> None:
    try:
        log.checkpoint()
    except OSError as error:
        # Reads must go on when the disk is full. No new record is vouched for until the state is saved.
        logger.warning("Cannot save the state of %s yet: %s", log.name, error.strerror)
        log.unrecoverable_tail = True


def _tidy(directory: LogDirectory, scan: LogScan) -> None:
    fs = directory.fs
    # The state may so far be only in the page cache, and must outlast what it replaced.
    fs.sync_directory(directory.path)
    for files in scan.unfinished_swaps:
        fs.rename(files.path, path := directory.segment_path(files.base_offset))
        files.path = path
    for path in scan.leftovers:
        fs.remove(path)
    for path in scan.overlaps:
        fs.rename(path, path.with_name(path.name + OVERLAP_SUFFIX))
    for tail in scan.tails:
        with contextlib.closing(fs.open(tail.path, write=True)) as file:
            _secure(file, tail)
    for base_offset in scan.torn:
        directory.remove_segment(base_offset)
    if scan.torn or scan.overlaps:
        fs.sync_directory(directory.path)


def _secure(file: File, tail: Tail) -> None:
    # After a failed sync the cache may hold pages that it will never write. Writing them again does.
    for position in range(tail.synced_bytes, tail.size, CHUNK_BYTES):
        file.write(position, file.read(position, min(CHUNK_BYTES, tail.size - position)))
    if (torn_bytes := file.size() - tail.size) > 0:
        logger.warning("Cut %d torn bytes off %s", torn_bytes, tail.path)
        file.truncate(tail.size)
    file.sync()
