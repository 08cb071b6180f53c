"""Searches one log's files for the records of some keys, and rewrites the segments that hold any."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from cordwood.records import Eraser
from cordwood.storage import Chunk, Damage, Log, LogView, Rewrite, Segment
from cordwood.storage.loose_files import batch_files, walk_file
from cordwood.storage.segment import DAMAGED_SUFFIX, OVERLAP_SUFFIX


class Found(NamedTuple):
    records: int = 0
    """Those that the erasure covers."""
    later_records: int = 0
    """Those with the same keys that were written after it."""
    unreadable_bytes: int = 0
    bytes_read: int = 0

    def plus(self, other: "Found") -> "Found":
        return Found(*map(sum, zip(self, other, strict=True)))


def records_by_topic(by_broker: Iterable[Mapping[str, int]]) -> Counter[str]:
    """From each broker's counts by `topic-partition`. A record counts once, however many replicas had it."""
    most = Counter[str]()
    for counts in by_broker:
        most |= Counter(counts)
    totals = Counter[str]()
    for label, records in most.items():
        totals[label.rpartition("-")[0]] += records
    return totals


def erase_in_log(log: Log, pause: Callable[[], None], eraser: Eraser, count: Callable[[int], None]) -> None:
    """`count` hears of each segment's records as they go, so it is true of an interrupted pass too."""
    view = log.view()
    head = view.segments[0]
    # A crash may have come between saving a hole and punching it.
    has_unread_bytes = head.files.hole.size > 0 and (
        head is view.active or not log.punch_hole(head, head.files.hole)
    )
    for slot in range(len(view.segments)):
        offset = (
            head.base_offset if slot == 0 and has_unread_bytes else _first_match(log, slot, eraser, pause)
        )
        if offset is not None:
            if slot == len(log.view().segments) - 1:
                log.roll()
            count(_rewrite(log, slot, offset, eraser, pause))
    for path in _loose_files(log):
        log.directory.fs.remove(path)
    log.sync_names()


def search_log(log: Log, pause: Callable[[], None], eraser: Eraser) -> Found:
    """Read every file in the log's folder that can hold records."""
    view, found = log.view(), Found()
    for part in view.walk(0, view.end_offset):
        found = found.plus(search([part], eraser))
        pause()
    for path in _loose_files(log):
        found = found.plus(search(walk_file(log.directory.fs, path), Eraser(eraser.keys)))
    return found


def search(parts: Iterable[Chunk | Damage], eraser: Eraser) -> Found:
    found, at_any_offset = Found(), Eraser(eraser.keys)
    for part in parts:
        if isinstance(part, Damage):
            found = found.plus(Found(unreadable_bytes=part.size))
        else:
            records = at_any_offset.erase(part.data).records_removed
            covered = (
                records if eraser == at_any_offset or not records else eraser.erase(part.data).records_removed
            )
            found = found.plus(Found(covered, records - covered, 0, len(part.data)))
    return found


def _chunks(view: LogView, segment: Segment) -> Iterator[Chunk]:
    return view.batches(segment.base_offset, segment.summary.next_offset)


def _first_match(log: Log, slot: int, eraser: Eraser, pause: Callable[[], None]) -> int | None:
    """An offset before which the segment holds nothing to erase. None if it holds nothing at all."""
    view = log.view()
    offset = view.segments[slot].base_offset
    for chunk in _chunks(view, view.segments[slot]):
        if not eraser.covers(chunk.data):
            break
        if eraser.erase(chunk.data).records_removed:
            return offset
        offset = chunk.next_offset
        pause()
    return None


def _rewrite(log: Log, slot: int, clean_below: int, eraser: Eraser, pause: Callable[[], None]) -> int:
    view, erased = log.view(), 0
    with Rewrite(log, [view.segments[slot]]) as output:
        for chunk in _chunks(view, view.segments[slot]):
            if chunk.next_offset <= clean_below:
                output.append(chunk.data)
            else:
                data, records, _ = eraser.erase(chunk.data)
                output.append(data)
                erased += records
            pause()
        output.commit()
    return erased


def _loose_files(log: Log) -> list[Path]:
    """Those that a failed unlink left behind. What is set aside on purpose is seen to with all the rest."""
    paths, view = batch_files(log.directory.fs, log.directory.path), log.view()
    listed = {segment.files.path for segment in view.segments}
    return [
        path
        for path in paths
        if path not in listed and not path.name.endswith((DAMAGED_SUFFIX, OVERLAP_SUFFIX))
    ]
