"""An immutable view of a log, and every question that can be asked of one.

Any thread may use a view. A question raises `StaleView` if it needs a segment that has since gone.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, islice
from operator import attrgetter
from typing import NamedTuple

from cordwood.config import NEVER
from cordwood.records import BatchHeader, decode_batches, iter_headers, read_header, seek
from cordwood.storage.epochs import Epochs
from cordwood.storage.hold import Hold, Timeline
from cordwood.storage.producers import AbortedTransaction
from cordwood.storage.scanner import CHUNK_BYTES, Chunk, Damage, DamagedLog
from cordwood.storage.segment import Segment, Sightings

_PROBE_BYTES = 16 << 10
_SIGHTED_BATCHES = 8
_base_offset_of, _size_of = attrgetter("base_offset"), attrgetter("summary.size")


class BatchPosition(NamedTuple):
    """A batch's place in the log. A damaged stretch counts as one batch, and the end as an empty one."""

    offset: int
    next_offset: int
    bytes_before: int
    timestamp_ms: int
    """Of its newest record; without one, of its segment's last write."""


class TimedOffset(NamedTuple):
    offset: int
    timestamp: int
    leader_epoch: int


@dataclass(frozen=True)
class LogView:
    segments: tuple[Segment, ...]
    """Oldest first. The last is the active one."""
    start_offset: int
    high_watermark: int
    stable_offset: int
    """The high watermark, or the start of the oldest open transaction if that is lower."""
    cleaned_to: int
    """Below this, compaction has left each key at most once."""
    epochs: Epochs | None
    aborted: Sequence[AbortedTransaction] = ()
    max_segment_bytes: int = NEVER
    """What limits on the whole topic or disk allow, besides the topic's own settings."""
    undoable_from: int = NEVER
    hold: Hold = Hold()  # noqa: RUF009 - it is immutable.
    arrivals: Timeline = ()
    """As far as they are stored."""

    @property
    def kept_from(self) -> int:
        """The start of the log or, while `undo` can bring removed records back, the first of those."""
        return min(self.start_offset, self.undoable_from)

    @cached_property
    def arrived_by(self) -> Timeline:
        """For the whole log. Where nothing is stored, the last write to the segment stands in."""
        timeline = list(self.arrivals)
        for segment in self.segments[self.slot_of(timeline[-1][0]) if timeline else 0 :]:
            end, at_ms = timeline[-1] if timeline else (0, 0)
            if segment.size and segment.summary.next_offset > end:
                timeline.append((segment.summary.next_offset, max(at_ms, segment.last_write_ms)))
        return tuple(timeline)

    @property
    def active(self) -> Segment:
        return self.segments[-1]

    @property
    def end_offset(self) -> int:
        return self.active.summary.next_offset

    @property
    def size(self) -> int:
        """The length of the segment files, including what precedes the start of the log."""
        return self._bytes_before[-1]

    @property
    def disk_bytes(self) -> int:
        return self.size - self.segments[0].files.hole.size

    @property
    def removed_bytes(self) -> int:
        """Those of `disk_bytes` that are in batches before the start of the log."""
        if self.start_offset <= self.segments[0].files.hole.next_offset:
            return 0
        return self.place_of(self.start_offset).bytes_before - self.segments[0].files.hole.size

    @cached_property
    def _bytes_before(self) -> list[int]:
        return [0, *accumulate(map(_size_of, self.segments))]

    @property
    def _packed_epochs(self) -> bytes | None:
        return self.epochs.packed if self.epochs else None

    def slot_of(self, offset: int) -> int:
        """The index in `segments` of the one that holds, or would hold, `offset`."""
        return max(0, bisect_right(self.segments, offset, key=_base_offset_of) - 1)

    def upper_bound(self, slot: int) -> int:
        return self.segments[slot + 1].base_offset if slot + 1 < len(self.segments) else self.end_offset

    def walk(self, start: int, end: int, chunk_bytes: int = CHUNK_BYTES) -> Iterator[Chunk | Damage]:
        """Yield the batches that end at or after `start` and before `end`, and any damage among them."""
        for slot in range(self.slot_of(start), len(self.segments)):
            segment = self.segments[slot]
            if segment.base_offset >= end:
                return
            for part in segment.walk(start, self._packed_epochs, chunk_bytes):
                if isinstance(part, Damage):
                    if part.first_offset < end:
                        yield part
                elif part.next_offset <= end:
                    yield part
                elif size := seek(part.data, offset=end)[0]:
                    next_offset = min(end, read_header(part.data, size).base_offset)
                    yield Chunk(part.position, part.data[:size], next_offset, part.file)
                if part.next_offset >= end:
                    return

    def batches(self, start: int, end: int, chunk_bytes: int = CHUNK_BYTES) -> Iterator[Chunk]:
        """Like `walk`, but damage raises `DamagedLog`."""
        for part in self.walk(start, end, chunk_bytes):
            if isinstance(part, Damage):
                raise DamagedLog(part)
            yield part

    def read(self, offset: int, end: int, max_bytes: int) -> Chunk | None:
        """Batches from `offset` on, all from one segment: as many as fit in `max_bytes`, and at least one."""
        return next(self.batches(offset, end, max_bytes), None) if offset < end else None

    def is_cached(self, offset: int, max_bytes: int) -> bool:
        """Whether `read` is unlikely to wait for the disk."""
        segment = self.segments[self.slot_of(offset)]
        return offset < segment.summary.next_offset and segment.is_cached(offset, max_bytes)

    def place_of(self, offset: int) -> BatchPosition:
        """The first batch that ends at or after `offset`."""
        for slot in range(self.slot_of(offset), len(self.segments)):
            for position, header in self.segments[slot].sighted_from(offset):
                return self._place_at(slot, position, header)
            for part in self.segments[slot].walk(offset, self._packed_epochs, _PROBE_BYTES):
                return self._place(slot, part, 0)
        return self._end_place()

    def place_after_bytes(self, count: int) -> BatchPosition:
        """The first batch that has at least `count` bytes of the log before it."""
        for slot in range(max(0, bisect_right(self._bytes_before, count) - 1), len(self.segments)):
            position = max(0, count - self._bytes_before[slot])
            for part in self.segments[slot].walk_near(position, self._packed_epochs, _PROBE_BYTES):
                if part.position >= position:
                    return self._place(slot, part, 0)
                if isinstance(part, Chunk):
                    at = seek(part.data, position=position - part.position)[0]
                    if at < len(part.data):
                        return self._place(slot, part, at)
        return self._end_place()

    def first_as_new_as(self, timestamp_ms: int, start: int) -> BatchPosition:
        """The first batch from offset `start` on whose timestamp is at least `timestamp_ms`."""
        for slot in range(self.slot_of(start), len(self.segments)):
            segment = self.segments[slot]
            untimed_match = segment.summary.untimed > 0 and segment.last_write_ms >= timestamp_ms
            if not untimed_match and segment.newest_ms < timestamp_ms:
                continue
            for position, header in segment.sighted_from(start):
                if (place := self._place_at(slot, position, header)).timestamp_ms >= timestamp_ms:
                    return place
            skip_to = (
                start if untimed_match else max(start, segment.sparse_index().offset_older_than(timestamp_ms))
            )
            for part in segment.walk(skip_to, self._packed_epochs, _PROBE_BYTES):
                if isinstance(part, Damage):
                    return self._place(slot, part, 0)
                at = seek(part.data, timestamp=max(timestamp_ms, 0))[0]
                if untimed_match:
                    untimed = (where for where, header in iter_headers(part.data) if header.max_timestamp < 0)
                    at = min(at, next(untimed, at))
                if at < len(part.data):
                    ahead = islice(iter_headers(part.data, at), _SIGHTED_BATCHES)
                    seen = [(part.position + where, header) for where, header in ahead]
                    files, offsets = segment.files, range(seen[0][1].base_offset, seen[-1][1].next_offset)
                    files.sightings = Sightings(offsets, seen), *files.sightings[:1]
                    return self._place(slot, part, at)
        return self._end_place()

    def record_at_time(self, timestamp_ms: int, end: int) -> TimedOffset | None:
        """The first record from the start of the log, and below `end`, with at least that timestamp."""
        start = self.start_offset
        while (place := self.first_as_new_as(timestamp_ms, start)).offset < end:
            if found := self._find_record(place, lambda timestamp: timestamp >= timestamp_ms):
                return found if found.offset < end else None
            start = place.next_offset
        return None

    def newest_record(self, end: int) -> TimedOffset | None:
        """The readable record with the highest timestamp; the first of them on a tie."""
        newest = -1
        for slot in range(self.slot_of(self.start_offset), len(self.segments)):
            segment = self.segments[slot]
            if self.start_offset <= segment.summary.max_timestamp_offset < end:
                newest = max(newest, segment.summary.max_timestamp)
            elif segment.summary.max_timestamp > newest:
                bounds = max(self.start_offset, segment.base_offset), min(end, self.upper_bound(slot))
                for chunk in self.batches(*bounds):
                    newest = max(newest, *(header.max_timestamp for _, header in iter_headers(chunk.data)))
        if newest < 0:
            return None
        # A header may speak of a record that is before the start of the log, or was compacted away.
        return self.record_at_time(newest, end) or self._newest_by_decoding(end)

    def _newest_by_decoding(self, end: int) -> TimedOffset | None:
        best = TimedOffset(-1, -1, -1)
        for chunk in self.batches(self.start_offset, end):
            for at, header in iter_headers(chunk.data):
                if header.max_timestamp > best.timestamp:
                    rows = decode_batches(chunk.data[at : at + header.size], self.start_offset)[0]
                    for offset, timestamp, *_, leader_epoch in rows:
                        if timestamp > best.timestamp:
                            best = TimedOffset(offset, timestamp, leader_epoch)
        return best if best.offset >= 0 else None

    def count_records(self, start: int, end: int) -> int:
        """How many records have offsets in that range, not counting gaps and markers."""
        count = 0
        for slot in range(self.slot_of(start), self.slot_of(end) + 1):
            segment = self.segments[slot]
            summary = segment.summary
            low, high = max(start, segment.files.hole.next_offset), min(end, summary.next_offset)
            if low >= high:
                continue
            if summary.records == summary.next_offset - segment.base_offset:
                count += high - low
            elif (low, high) == (segment.base_offset, summary.next_offset):
                count += summary.records
            else:
                count += self._count_in(segment, low, high)
        return count

    def is_gapless(self, start: int, end: int) -> bool:
        """True only if each offset in that range has a record. It reads nothing."""
        segments = self.segments[self.slot_of(start) : self.slot_of(end - 1) + 1]
        whole = all(each.summary.records == each.summary.next_offset - each.base_offset for each in segments)
        return whole and self.count_records(start, end) == end - start

    def _count_in(self, segment: Segment, start: int, end: int) -> int:
        count = 0
        for part in segment.walk(start, self._packed_epochs):
            if isinstance(part, Chunk):
                # A bound may fall inside a batch, so the batches at the two edges are opened.
                at, whole = seek(part.data, offset=end)
                count += whole + _records_below(part.data, at, end) - _records_below(part.data, 0, start)
            if part.next_offset >= end:
                break
        return count

    def _find_record(self, place: BatchPosition, matches: Callable[[int], bool]) -> TimedOffset | None:
        for chunk in self.batches(place.offset, place.next_offset, _PROBE_BYTES):
            for offset, timestamp, *_, leader_epoch in decode_batches(chunk.data, self.start_offset)[0]:
                if matches(timestamp):
                    return TimedOffset(offset, timestamp, leader_epoch)
        return None

    def _place(self, slot: int, part: Chunk | Damage, at: int) -> BatchPosition:
        if isinstance(part, Damage):
            bytes_before = self._bytes_before[slot] + part.position
            return BatchPosition(
                part.first_offset, part.next_offset, bytes_before, self.segments[slot].newest_ms
            )
        return self._place_at(slot, part.position + at, read_header(part.data, at))

    def _place_at(self, slot: int, position: int, header: BatchHeader) -> BatchPosition:
        timestamp = header.max_timestamp if header.max_timestamp >= 0 else self.segments[slot].last_write_ms
        return BatchPosition(
            header.base_offset, header.next_offset, self._bytes_before[slot] + position, timestamp
        )

    def _end_place(self) -> BatchPosition:
        return BatchPosition(self.end_offset, self.end_offset, self.size, -1)


def _records_below(data: memoryview, position: int, offset: int) -> int:
    """How many records of the batch at `position`, if there is one, precede `offset`."""
    if position == len(data) or (header := read_header(data, position)).base_offset >= offset:
        return 0
    return sum(row[0] < offset for row in decode_batches(data[position : position + header.size])[0])
