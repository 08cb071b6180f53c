"""Opens a log after any kind of stop. Each step can be interrupted and repeated.

1. Load `log.state`. If it is lost or out of date, learn everything from the segment files instead.
2. Finish or discard the cleaner's output, and remove the files that the state has dropped.
3. Read what was written after the state. Bad bytes below the synced mark are damage: they stay, and their
   offsets are never reused. Bad bytes past it are a torn tail, which is cut off.
"""

import logging
import re
from dataclasses import dataclass
from typing import NamedTuple

from cordwood.config import TopicConfig
from cordwood.platform import BrokerClock, File
from cordwood.records import HEADER_SIZE, seek
from cordwood.storage.checkpoint import STATE_FILE, SYNCED_FILE, LogState, decode_state
from cordwood.storage.durable import DRAFT_SUFFIX, SyncedMark, read_file
from cordwood.storage.log import Log
from cordwood.storage.replay import note_producers, with_epochs_of
from cordwood.storage.scanner import Chunk, Damage, DamagedLog, Scanner
from cordwood.storage.segment import CLEANED_SUFFIX, LogDirectory, Segment

logger = logging.getLogger(__name__)

_SEGMENT_FILE = re.compile(r"(\d{20})(\.log|\.index|\.timeindex)")
_CLEANED_FILE = re.compile(rf"(\d{{20}})\.log\.(\d+){re.escape(CLEANED_SUFFIX)}")
_OVERLAP_SUFFIX = ".overlap"


class Recovered(NamedTuple):
    log: Log
    damage: list[Damage]
    """Found on the way. Recovery reads only the tail, so a reader may find more."""


def open_log(
    directory: LogDirectory, config: TopicConfig, clock: BrokerClock, start_offset: int
) -> Recovered:
    """Blocks. `start_offset` is the durable start of the log, which the metadata holds."""
    recovery = _Recovery.begin(directory, config, clock, start_offset)
    recovery.sweep()
    recovery.read_tail()
    for damage in recovery.damage:
        logger.error("%s", DamagedLog(damage))
    log = Log(directory, recovery.finish(), config, clock)
    if recovery.changed:
        log.checkpoint()
    recovery.remove_expired()
    return Recovered(log, recovery.damage)


@dataclass
class _Recovery:
    directory: LogDirectory
    config: TopicConfig
    clock: BrokerClock
    state: LogState
    synced_offset: int
    rebuilding: bool
    """There is no usable state, so nothing vouches for gaps and epochs."""
    bases: list[int]
    damage: list[Damage]
    changed: bool = False

    @staticmethod
    def begin(
        directory: LogDirectory, config: TopicConfig, clock: BrokerClock, start_offset: int
    ) -> "_Recovery":
        fs = directory.fs
        synced = SyncedMark(fs, directory.path / SYNCED_FILE).read()
        state = decode_state(read_file(fs, directory.path / STATE_FILE), directory)
        found = (_SEGMENT_FILE.fullmatch(name) for name in fs.names(directory.path))
        bases = [int(match[1]) for match in found if match and match[2] == ".log"]
        expected = synced.sequence if synced else 0
        never_saved = state is None and synced is not None and expected == 0
        rebuilding = bool(bases) and not never_saved and (state is None or state.sequence < expected)
        if state is None or rebuilding:
            base = (
                min(bases) if rebuilding and min(bases) <= start_offset else start_offset if rebuilding else 0
            )
            state = LogState([Segment.empty(directory, base, clock.now_ms())], sequence=expected)
        if rebuilding:
            logger.warning("%s is lost or out of date; reading the whole log", directory.path / STATE_FILE)
        state.start_offset = max(state.start_offset, start_offset)
        synced_offset = max(synced.point if synced else 0, state.end_offset)
        if rebuilding and synced is None:
            # Nothing says what was synced. Only the last segment can have been cut short by a crash.
            synced_offset = max(bases)
        return _Recovery(directory, config, clock, state, synced_offset, rebuilding, bases, [], rebuilding)

    def sweep(self) -> None:
        fs, path = self.directory.fs, self.directory.path
        generations = {segment.base_offset: segment.files.generation for segment in self.state.segments}
        active_base = self.state.segments[-1].base_offset
        for name in fs.names(path):
            if match := _CLEANED_FILE.fullmatch(name):
                if generations.get(int(match[1])) == int(match[2]):
                    fs.rename(path / name, self.directory.segment_path(int(match[1])))
                    self.bases = sorted({*self.bases, int(match[1])})
                else:
                    fs.remove(path / name)
            elif name.endswith(DRAFT_SUFFIX):
                fs.remove(path / name)
            elif match := _SEGMENT_FILE.fullmatch(name):
                base = int(match[1])
                if base < active_base and base not in generations:
                    # The state may so far be only in the page cache, and must outlast what it replaced.
                    fs.sync_directory(path)
                    fs.remove(path / name)

    def read_tail(self) -> None:
        segments = self.state.segments
        later = [base for base in self.bases if base > segments[-1].base_offset]
        whole = self._read_active(later[0] if later else None)
        for at, base in enumerate(later):
            self.changed = True
            if base < self.state.end_offset:
                # Only without a state: the leftover of a merge, or else something we cannot judge.
                path = self.directory.segment_path(base)
                self.directory.fs.rename(path, path.with_name(path.name + _OVERLAP_SUFFIX))
            elif whole and self._bridge_to(base):
                segments.append(Segment.empty(self.directory, base, self.clock.now_ms()))
                whole = self._read_active(later[at + 1] if at + 1 < len(later) else None)
            else:
                whole = False
                self.directory.remove_segment(base)

    def finish(self) -> LogState:
        state = self.state
        end_offset = max(state.end_offset, self.synced_offset, state.start_offset)
        if state.end_offset < end_offset > state.start_offset:
            self._lose_up_to(end_offset)
        active = state.segments[-1]
        if state.end_offset < end_offset or any(each.path == active.files.path for each in self.damage):
            state.segments.append(Segment.empty(self.directory, end_offset, self.clock.now_ms()))
            self.changed = True
        while len(state.segments) > 1 and state.segments[1].base_offset <= state.start_offset:
            del state.segments[0]
            self.changed = True
        self._report_missing()
        return state

    def remove_expired(self) -> None:
        for base in self.bases:
            if base < self.state.segments[0].base_offset:
                self.directory.remove_segment(base)

    def _report_missing(self) -> None:
        present = set(self.bases) | {int(damage.path.stem) for damage in self.damage}
        for segment in self.state.segments:
            if segment.size and segment.base_offset not in present:
                base, end = segment.base_offset, segment.summary.next_offset
                self.damage.append(
                    Damage(segment.files.path, 0, segment.size, base, end, "the file is missing")
                )
                logger.error("%s", DamagedLog(self.damage[-1]))

    def _bridge_to(self, base: int) -> bool:
        """Whether a segment at `base` belongs to the log, noting the loss if some offsets lie between."""
        if base == self.state.end_offset or base <= self.state.start_offset:
            return True
        if base > self.synced_offset:
            return False
        if not self.rebuilding:  # When rebuilding, it may just be what compaction left.
            self._lose_up_to(base)
        return True

    def _lose_up_to(self, offset: int) -> None:
        active = self.state.segments[-1]
        first_offset = active.summary.next_offset
        self._keep_damage(
            Damage(active.files.path, active.size, HEADER_SIZE, first_offset, offset, "data is missing")
        )

    def _keep_damage(self, damage: Damage) -> None:
        self.damage.append(damage)
        self.state.segments[-1] = self.state.segments[-1].with_damage(damage)
        self.changed = True

    def _read_active(self, next_base: int | None) -> bool:
        """Take in the rest of the last segment's file. False if it ended in a torn tail."""
        segment = self.state.segments[-1]
        if segment.base_offset not in self.bases:
            if segment.size and segment.summary.next_offset > self.state.start_offset:
                self._keep_damage(_lost_end(segment, 0, "the file is missing"))
            return True
        file = self.directory.fs.open(segment.files.path, write=True)
        if file.size() < segment.size:
            self._keep_damage(_lost_end(segment, file.size(), "the file is cut short"))
        if file.size() <= segment.size:
            return True
        self.changed = True
        segment.files.pinned_index = segment.sparse_index()
        scanner = Scanner(
            file,
            segment.files.path,
            segment.base_offset,
            file.size(),
            self.synced_offset if next_base is None else min(self.synced_offset, next_base),
            None if self.rebuilding else segment.sparse_index(),
            None if self.rebuilding else self.state.epochs.packed,
        )
        whole = all(
            self._take(part, file) for part in scanner.walk(segment.size, segment.summary.next_offset)
        )
        if not whole:
            logger.warning(
                "Cut %d torn bytes off %s", file.size() - self.state.segments[-1].size, scanner.path
            )
            file.truncate(self.state.segments[-1].size)
        file.sync()
        return whole

    def _take(self, part: Chunk | Damage, file: File) -> bool:
        state = self.state
        if isinstance(part, Damage):
            if part.first_offset >= self.synced_offset:
                return False
            self._keep_damage(part)
            return True
        if part.next_offset > self.synced_offset:
            # After a failed sync the cache may hold pages that it will never write. Writing them again does.
            at = seek(part.data, offset=self.synced_offset)[0]
            file.write(part.position + at, part.data[at:])
        note_producers(part.data, state.producers, self.clock.wall.now_ms())
        if self.rebuilding:
            state.epochs = with_epochs_of(part.data, state.epochs)
        state.segments[-1] = state.segments[-1].extended(
            part.data, self.config.index_interval_bytes, self.clock.now_ms()
        )
        return True


def _lost_end(segment: Segment, position: int, fault: str) -> Damage:
    offsets = segment.base_offset, segment.summary.next_offset
    return Damage(segment.files.path, position, segment.size - position, *offsets, fault)
