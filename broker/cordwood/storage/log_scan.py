"""Works out what a log holds after any kind of stop, and what recovery must do, without changing the log.

1. Load `log.state`. If it is lost or out of date, learn everything from the segment files instead.
2. Tell the cleaner's committed output from its abandoned output, and find the files that the state dropped.
3. Read what was written after the state. Bad bytes below the synced mark are damage: they stay, and their
   offsets are never reused. Bad bytes past it are a torn tail.
"""

import contextlib
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from cordwood.platform import BrokerClock
from cordwood.records import HEADER_SIZE, seek
from cordwood.storage.checkpoint import STATE_FILE, SYNCED_FILE, LogState, decode_state
from cordwood.storage.durable import DRAFT_SUFFIX, SyncedMark, read_file
from cordwood.storage.holes import find_hole
from cordwood.storage.replay import note_producers, with_epochs_of
from cordwood.storage.scanner import Chunk, Damage, Scanner
from cordwood.storage.segment import CLEANED_SUFFIX, LOG_SUFFIX, LogDirectory, Segment, SegmentFiles

_SEGMENT_FILE = re.compile(r"(\d{20})(\.log|\.index|\.timeindex)")
_CLEANED_FILE = re.compile(rf"(\d{{20}})\.log\.(\d+){re.escape(CLEANED_SUFFIX)}")


class Tail(NamedTuple):
    """A segment file that may differ from what is durable."""

    path: Path
    synced_bytes: int
    size: int
    """Whatever follows is torn."""


@dataclass
class LogScan:
    state: LogState
    rebuilding: bool
    """There is no usable state, so nothing vouches for gaps and epochs."""
    changed: bool
    """`state` is not the one on disk, or that one may so far be only in the page cache."""
    damage: list[Damage] = field(default_factory=list)
    unfinished_swaps: list[SegmentFiles] = field(default_factory=list)
    """Committed output of the cleaner. Its `path` is still the temporary one."""
    leftovers: list[Path] = field(default_factory=list)
    overlaps: list[Path] = field(default_factory=list)
    """Only without a state: segments that a merge left behind, or else that cannot be judged."""
    tails: list[Tail] = field(default_factory=list)
    torn: list[int] = field(default_factory=list)
    """The base offsets of segments that follow a torn tail."""
    expired: list[int] = field(default_factory=list)
    """Those of segments before the start of the log, which may go once the state is saved."""


def scan_log(directory: LogDirectory, index_interval: int, clock: BrokerClock, start_offset: int) -> LogScan:
    fs = directory.fs
    names = fs.names(directory.path)
    found = (_SEGMENT_FILE.fullmatch(name) for name in names)
    bases = [int(match[1]) for match in found if match and match[2] == LOG_SUFFIX]
    synced = SyncedMark(fs, directory.path / SYNCED_FILE).read()
    state = decode_state(read_file(fs, directory.path / STATE_FILE), directory)
    expected = synced.sequence if synced else 0
    never_saved = STATE_FILE not in names and synced is not None and expected == 0
    if state and state.sequence < expected:
        state = None
    rebuilding = state is None and bool(bases) and not never_saved
    if state is None:
        base = min(*bases, start_offset) if rebuilding else 0
        state = LogState([Segment.empty(directory, base, clock.now_ms())], sequence=expected)
    state.start_offset = max(state.start_offset, start_offset)
    # Without a state even the mark is in doubt, and doubt is no reason to cut any segment but the last.
    synced_offset = max(synced.point if synced else 0, state.end_offset, *(bases if rebuilding else ()))
    scan = LogScan(state, rebuilding, changed=rebuilding or state.sequence > expected)
    surveyor = _LogScanner(directory, index_interval, clock, scan, synced_offset, bases)
    surveyor.sort_files(names)
    surveyor.read_tail()
    surveyor.finish()
    return scan


@dataclass
class _LogScanner:
    directory: LogDirectory
    index_interval: int
    clock: BrokerClock
    scan: LogScan
    synced_offset: int
    bases: list[int]

    @property
    def state(self) -> LogState:
        return self.scan.state

    def sort_files(self, names: list[str]) -> None:
        listed = {segment.base_offset: segment.files for segment in self.state.segments}
        for name in names:
            path = self.directory.path / name
            if match := _CLEANED_FILE.fullmatch(name):
                files = listed.get(int(match[1]))
                if files and files.generation == int(match[2]):
                    files.path = path
                    self.scan.unfinished_swaps.append(files)
                    self.bases = sorted({*self.bases, files.base_offset})
                else:
                    self.scan.leftovers.append(path)
            elif match := _SEGMENT_FILE.fullmatch(name):
                if int(match[1]) < self.state.segments[-1].base_offset and int(match[1]) not in listed:
                    self.scan.leftovers.append(path)
            elif name.endswith(DRAFT_SUFFIX):
                self.scan.leftovers.append(path)

    def read_tail(self) -> None:
        segments = self.state.segments
        later = [base for base in self.bases if base > segments[-1].base_offset]
        whole = self._read_active(later[0] if later else None)
        for at, base in enumerate(later):
            self.scan.changed = True
            if base < self.state.end_offset:
                self.scan.overlaps.append(self.directory.segment_path(base))
            elif whole and self._bridge_to(base):
                segments.append(Segment.empty(self.directory, base, self.clock.now_ms()))
                whole = self._read_active(later[at + 1] if at + 1 < len(later) else None)
            else:
                whole = False
                self.scan.torn.append(base)

    def finish(self) -> None:
        state, scan = self.state, self.scan
        end_offset = max(state.end_offset, self.synced_offset, state.start_offset)
        if state.end_offset < end_offset > state.start_offset:
            self._lose_up_to(end_offset)
        active = state.segments[-1]
        if state.end_offset < end_offset or any(each.path == active.files.path for each in scan.damage):
            state.segments.append(Segment.empty(self.directory, end_offset, self.clock.now_ms()))
            scan.changed = True
        while len(state.segments) > 1 and state.segments[1].base_offset <= state.start_offset:
            del state.segments[0]
            scan.changed = True
        scan.expired = [base for base in self.bases if base < state.segments[0].base_offset]
        present, reported = set(self.bases), {damage.path for damage in scan.damage}
        for segment in state.segments:
            if segment.size and segment.base_offset not in present and segment.files.path not in reported:
                scan.damage.append(_lost_end(segment, 0, "the file is missing"))

    def _bridge_to(self, base: int) -> bool:
        """Whether a segment at `base` belongs to the log, noting the loss if some offsets lie between."""
        if base == self.state.end_offset or base <= self.state.start_offset:
            return True
        if base > self.synced_offset:
            return False
        # When rebuilding, a gap may just be what compaction left. But that never removes the first segment.
        if not self.scan.rebuilding or self.state.segments[-1].base_offset not in self.bases:
            self._lose_up_to(base)
        return True

    def _lose_up_to(self, offset: int) -> None:
        active = self.state.segments[-1]
        first_offset = active.summary.next_offset
        self._keep_damage(
            Damage(active.files.path, active.size, HEADER_SIZE, first_offset, offset, "data is missing")
        )

    def _keep_damage(self, damage: Damage) -> None:
        self.scan.damage.append(damage)
        self.state.segments[-1] = self.state.segments[-1].with_damage(damage)
        self.scan.changed = True

    def _read_active(self, next_base: int | None) -> bool:
        """Take in the rest of the last segment's file. False if it ended in a torn tail."""
        segment, rebuilding = self.state.segments[-1], self.scan.rebuilding
        if segment.base_offset not in self.bases:
            if segment.size and segment.summary.next_offset > self.state.start_offset:
                self._keep_damage(_lost_end(segment, 0, "the file is missing"))
            return True
        with contextlib.closing(self.directory.fs.open(segment.files.path)) as file:
            size = file.size()
            if rebuilding and (hole := find_hole(file, segment.base_offset)).size:
                segment = self.state.segments[-1] = segment.starting_with(hole)
        if size < segment.size:
            self._keep_damage(_lost_end(segment, size, "the file is cut short"))
        if size <= segment.size:
            if self.scan.changed:  # A truncation may have been killed before it synced the file.
                self.scan.tails.append(Tail(self.directory.segment_path(segment.base_offset), size, size))
            return True
        self.scan.changed = True
        segment.files.pinned_index = segment.sparse_index()
        scanner = Scanner(
            segment.files,
            segment.files.path,
            segment.base_offset,
            size,
            self.synced_offset if next_base is None else min(self.synced_offset, next_base),
            None if rebuilding else segment.sparse_index(),
            None if rebuilding else self.state.epochs.packed,
        )
        synced_bytes = size
        for part in scanner.walk(segment.size, segment.summary.next_offset):
            if isinstance(part, Chunk):
                self._take(part)
                if part.next_offset > self.synced_offset:
                    unsynced_at = part.position + seek(part.data, offset=self.synced_offset)[0]
                    synced_bytes = min(synced_bytes, unsynced_at)
            elif part.first_offset < self.synced_offset:
                self._keep_damage(part)
            else:
                break
        kept_bytes = self.state.segments[-1].size

        self.scan.tails.append(
            Tail(self.directory.segment_path(segment.base_offset), synced_bytes, kept_bytes)
        )
        return kept_bytes == size

    def _take(self, chunk: Chunk) -> None:
        state = self.state
        note_producers(chunk.data, state.producers, self.clock.wall.now_ms())
        if self.scan.rebuilding:
            state.epochs = with_epochs_of(chunk.data, state.epochs)
        state.segments[-1] = state.segments[-1].extended(chunk.data, self.index_interval, self.clock.now_ms())


def _lost_end(segment: Segment, position: int, fault: str) -> Damage:
    offsets = segment.base_offset, segment.summary.next_offset
    return Damage(segment.files.path, position, segment.size - position, *offsets, fault)
