"""A stand-in for a log. It shares the log's segments, and keeps its own rewrites in a temporary file."""

import contextlib
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import IO

from cordwood.records import Buffer
from cordwood.storage import LogView, ProducerStates, Segment

_IN_MEMORY_BYTES = 8 << 20


class SimulatedLog:
    def __init__(self, view: LogView, producers: ProducerStates, index_interval_bytes: int) -> None:
        self._view = view
        self._producers = producers
        self._index_interval_bytes = index_interval_bytes
        self._scratch = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115 - `close` ends it.
        self._used = 0

    def close(self) -> None:
        self._scratch.close()

    def view(self) -> LogView:
        return self._view

    def producer_snapshot(self) -> ProducerStates:
        return self._producers

    def sync(self) -> None:
        """Nothing here has to be durable."""

    def roll(self) -> None:
        view = self._view
        if view.active.size:
            fresh = Segment.empty(view.active.files.directory, view.end_offset, view.active.last_write_ms)
            self._view = replace(view, segments=(*view.segments, fresh))

    def mark_cleaned(self, offset: int) -> None:
        self._view = replace(self._view, cleaned_to=offset)

    def advance_start(self, offset: int) -> None:
        self._view = replace(self._view, start_offset=offset)

    def drop_segments(self, count: int) -> None:
        self._view = replace(self._view, segments=self._view.segments[count:])

    @contextlib.contextmanager
    def rewrite(self, old: Sequence[Segment]) -> Iterator["_Draft"]:
        draft = _Draft(old, _FileTail(self._scratch, self._used), self._index_interval_bytes)
        yield draft
        if draft.spent_markers is not None:
            view, first = self._view, self._view.slot_of(old[0].base_offset)
            self._used += draft.segment.size
            self._view = replace(
                view,
                segments=(*view.segments[:first], draft.segment, *view.segments[first + len(old) :]),
                aborted=[each for each in view.aborted if each.marker_offset not in draft.spent_markers],
            )


class _FileTail:
    """The end of the temporary file, seen as a file of its own."""

    def __init__(self, scratch: IO[bytes], start: int) -> None:
        self._scratch = scratch
        self._start = start
        self._size = 0

    def read(self, position: int, size: int) -> bytes:
        self._scratch.seek(self._start + position)
        return self._scratch.read(max(0, min(size, self._size - position)))

    def write(self, position: int, data: Buffer) -> None:
        self._scratch.seek(self._start + position)
        self._size = max(self._size, position + self._scratch.write(data))

    def is_cached(self, position: int) -> bool:
        return False

    def send(self, socket: int, position: int, size: int) -> int:
        return 0

    def start_writeback(self, position: int, size: int) -> None:
        """It is never synced."""

    def punch_hole(self, position: int, size: int) -> bool:
        return False

    def truncate(self, size: int) -> None:
        self._size = size

    def size(self) -> int:
        return self._size

    def sync(self) -> None:
        """It does not outlive the question."""

    def close(self) -> None:
        """`SimulatedLog` closes the temporary file."""


class _Draft:
    def __init__(self, old: Sequence[Segment], file: _FileTail, index_interval_bytes: int) -> None:
        self.segment = Segment.empty(old[0].files.directory, old[0].base_offset, old[0].first_write_ms)
        self.segment.files.writer = self._file = file
        self.spent_markers: Collection[int] | None = None
        self._last_write_ms = old[-1].last_write_ms
        self._index_interval_bytes = index_interval_bytes

    def append(self, data: Buffer) -> None:
        if len(data):
            self._file.write(self.segment.size, data)
            self.segment = self.segment.extended(
                data, self._index_interval_bytes, self.segment.first_write_ms
            )

    def commit(self, spent_markers: Collection[int]) -> None:
        self.segment = self.segment._replace(last_write_ms=self._last_write_ms)
        self.spent_markers = frozenset(spent_markers)
