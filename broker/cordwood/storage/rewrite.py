"""The cleaner's output for a group of segments, until it is swapped in or thrown away."""

import contextlib
from collections.abc import Collection, Sequence

from cordwood.records import Buffer
from cordwood.storage.log import Log
from cordwood.storage.segment import Segment

_WRITEBACK_BYTES = 1 << 20
_MAX_QUEUED_BYTES = 2 << 20
"""A producer's sync waits behind all that the disk has yet to write."""
_MAX_QUEUED_WHILE_ALONE_BYTES = 32 << 20
"""Until a producer first asks for a sync. Frequent syncs slow the cleaner down."""


class Rewrite:
    """Use it as a context manager: leaving without `commit` removes the output."""

    def __init__(self, log: Log, old: Sequence[Segment]) -> None:
        self._log = log
        self._old = old
        first = old[0]
        generation = first.files.generation + 1
        self._path = log.directory.cleaned_path(first.base_offset, generation)
        self._new = Segment.empty(log.directory, first.base_offset, first.first_write_ms, generation)
        log.directory.fs.remove(self._path)
        self._file = log.directory.fs.open(self._path, write=True)
        self._written_back = self._synced = 0
        self._earlier_syncs = log.directory.syncs.requests

    def __enter__(self) -> "Rewrite":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
        # An offline log may have committed the swap, so its output is left for recovery to judge.
        if not self._log.failure:
            with contextlib.suppress(OSError):
                self._log.directory.fs.remove(self._path)

    @property
    def size(self) -> int:
        return self._new.size

    def append(self, data: Buffer) -> None:
        if len(data):
            self._log.directory.reserve.refill()
            self._log.directory.budget.admit_rewrite(len(data))
            is_alone = self._log.directory.syncs.requests == self._earlier_syncs
            most = _MAX_QUEUED_WHILE_ALONE_BYTES if is_alone else _MAX_QUEUED_BYTES
            if self._written_back - self._synced >= most:
                self._file.sync()
                self._synced = self._written_back
            self._file.write(self._new.size, data)
            self._new = self._new.extended(
                data, self._log.config.index_interval_bytes, self._new.first_write_ms
            )
            if (waiting := self.size - self._written_back) >= _WRITEBACK_BYTES:
                # The disk works while the cleaner does.
                self._file.start_writeback(self._written_back, waiting)
                self._written_back = self.size

    def commit(self, spent_markers: Collection[int] = ()) -> None:
        self._file.sync()
        self._file.close()
        self._log.swap(
            self._old, self._new._replace(last_write_ms=self._old[-1].last_write_ms), spent_markers
        )
