"""Walks a segment file, checking every batch, and finds its way past damage."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from cordwood.platform import Readable
from cordwood.records import HEADER_SIZE, Verified, read_header, verify
from cordwood.storage.index import SparseIndex
from cordwood_client.errors import CorruptMessage

CHUNK_BYTES = 1 << 20
_SEARCH_BYTES = 8 << 20
_MAGIC = b"\x02"
_MAGIC_POSITION = 16


class Chunk(NamedTuple):
    """A run of whole, verified batches."""

    position: int
    data: memoryview
    next_offset: int
    file: Readable


class Damage(NamedTuple):
    """Bytes that cannot be served, and the offsets that they may have held."""

    path: Path
    position: int
    size: int
    first_offset: int
    next_offset: int
    fault: str


class DamagedLog(CorruptMessage):
    def __init__(self, damage: Damage) -> None:
        super().__init__(
            f"{damage.path} is damaged at byte {damage.position} ({damage.fault}), so offsets "
            f"{damage.first_offset} to {damage.next_offset - 1} cannot be read. If another replica is in "
            "sync, this one is copied again by itself: just retry. For an only copy, go on from offset "
            f"{damage.next_offset}, or give those offsets up by stopping the broker and running: "
            f"cordwood verify {shlex.quote(str(damage.path.parent.parent))} --repair"
        )
        self.damage = damage


@dataclass(frozen=True, slots=True)
class Scanner:
    file: Readable
    path: Path
    base_offset: int
    size: int
    end_offset: int
    """Offsets below this are known to have been stored."""
    index: SparseIndex | None
    """Vouches for each gap in the offsets. With None, any forward gap passes."""
    epochs: bytes | None

    def walk(
        self, position: int, next_offset: int, chunk_bytes: int = CHUNK_BYTES
    ) -> Iterator[Chunk | Damage]:
        """Yield all from `position` on, in chunks of at most `chunk_bytes` or else of one batch."""
        exact = True
        while position < self.size:
            try:
                data, verified = self._check(position, max(chunk_bytes, HEADER_SIZE), next_offset, exact)
            except FileNotFoundError:
                offsets = next_offset, max(self.end_offset, next_offset)
                yield Damage(self.path, position, self.size - position, *offsets, "the file is missing")
                return
            if verified.size:
                yield Chunk(position, memoryview(data)[: verified.size], verified.next_offset, self.file)
                position, next_offset, exact = position + verified.size, verified.next_offset, True
                continue
            resume, resume_offset = self._next_good_batch(position, next_offset)
            fault = verified.fault or "a batch is cut short"
            yield Damage(self.path, position, resume - position, next_offset, resume_offset, fault)
            position, next_offset, exact = resume, resume_offset, False

    def _read(self, position: int, size: int) -> bytes:
        return self.file.read(position, min(size, self.size - position))

    def _verify(self, data: bytes | memoryview, position: int, next_offset: int, exact: bool) -> Verified:
        return verify(
            data,
            position=position,
            next_offset=next_offset,
            base_offset=self.base_offset,
            index=self.index.entries_between(position, position + len(data)) if self.index else None,
            epochs=self.epochs,
            exact=exact,
        )

    def _check(self, position: int, size: int, next_offset: int, exact: bool) -> tuple[bytes, Verified]:
        data = self._read(position, size)
        verified = self._verify(data, position, next_offset, exact)
        if verified.size == 0 and verified.fault is None and len(data) >= HEADER_SIZE:
            batch_size = read_header(data).size
            if position + batch_size <= self._boundary_after(position):
                data = self._read(position, batch_size)
                verified = self._verify(data, position, next_offset, exact)
        return data, verified

    def _boundary_after(self, position: int) -> int:
        """The next position at which a batch is known to start."""
        indexed = self.index.around_position(position)[1] if self.index else None
        return min(indexed or self.size, self.size)

    def _next_good_batch(self, bad: int, next_offset: int) -> tuple[int, int]:
        """The position and base offset of the first sound batch after the one at `bad`, or the end."""
        header = self._read(bad, HEADER_SIZE)
        if len(header) == HEADER_SIZE:
            # Most damage spares the length, so try it before searching.
            following = bad + read_header(header).size
            in_block = bad + HEADER_SIZE <= following <= self._boundary_after(bad)
            if in_block and (found := self._batch_at(following, next_offset)):
                return found
        position = bad
        while position < self.size:
            boundary = self._boundary_after(position)
            if found := self._search(position + 1, boundary, next_offset) or self._batch_at(
                boundary, next_offset
            ):
                return found
            position = boundary
        return self.size, max(self.end_offset, next_offset)

    def _batch_at(self, position: int, next_offset: int) -> tuple[int, int] | None:
        data, verified = self._check(position, HEADER_SIZE, next_offset, exact=False)
        return (position, read_header(data).base_offset) if verified.size else None

    def _search(self, start: int, end: int, next_offset: int) -> tuple[int, int] | None:
        for window_start in range(start, end, _SEARCH_BYTES):
            window = self._read(window_start, min(2 * _SEARCH_BYTES, end - window_start))
            magic = window.find(_MAGIC, _MAGIC_POSITION)
            while 0 <= magic < _SEARCH_BYTES + _MAGIC_POSITION:
                at = magic - _MAGIC_POSITION
                verified = self._verify(memoryview(window)[at:], window_start + at, next_offset, exact=False)
                # A record's value may itself look like a batch. A real one leads on to the next known point.
                leads_on = at + verified.size == len(window) or verified.next_offset == self.end_offset
                runs_past_window = verified.fault is None and window_start + len(window) < end
                if verified.size and (leads_on or runs_past_window):
                    return window_start + at, read_header(window, at).base_offset
                magic = window.find(_MAGIC, magic + 1)
        return None
