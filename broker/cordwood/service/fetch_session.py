"""A reader's partitions, kept between its fetches so that only those with news cost anything (KIP-227)."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from cordwood.platform.waiting import Watchers
from cordwood.replica.replica import Replica
from cordwood.service.fetched import Fetched, FetchResult, FetchTarget

_Key: TypeAlias = tuple[str, int]

MAX_SESSION_PARTITIONS = 500_000
"""Of all sessions together."""


@dataclass(slots=True)
class _Entry:
    target: FetchTarget
    on_commit: Callable[[], None]
    replica: Replica | None = None
    marks: tuple[int, int, int] | None = None
    """As the reader was last told them."""


class SessionRoom:
    def __init__(self) -> None:
        self.partitions = MAX_SESSION_PARTITIONS


class FetchSession:
    def __init__(self, session_id: int, room: SessionRoom, *, by_id: bool) -> None:
        self.id, self.by_id = session_id, by_id
        self.epoch = 0
        """Of the next fetch."""
        self.news = Watchers()
        """Told when a partition becomes due."""
        self._room = room
        self._entries: dict[_Key, _Entry] = {}
        self._due: dict[_Key, None] = {}

    @property
    def due(self) -> list[FetchTarget]:
        """Those that may have something to tell. One that was just served comes last."""
        return [self._entries[each].target for each in self._due]

    @property
    def partitions(self) -> Iterable[_Key]:
        return self._entries.keys()

    def update(self, targets: Sequence[FetchTarget], forgotten: Iterable[_Key]) -> bool:
        """Take in a fetch. False if there is no room for its partitions."""
        for key in forgotten:
            self._forget(key)
        for target in targets:
            if entry := self._entries.get(key := target[:2]):
                entry.target = target
            elif self._room.partitions:
                self._entries[key] = _Entry(target, partial(self._note, key))
                self._room.partitions -= 1
            else:
                return False
            self._due[key] = None
        self.epoch = self.epoch % (2**31 - 1) + 1
        return True

    def rest(
        self, targets: Sequence[FetchTarget], results: Sequence[FetchResult], served: Mapping[int, Replica]
    ) -> None:
        """Those that are read to their end are due again only after a commit, or a change of leader."""
        for at, replica in served.items():
            result, entry = results[at], self._entries.get(key := targets[at][:2])
            if entry and isinstance(result, Fetched) and not (result.data or result.has_more):
                is_current = replica.leadership and replica.log.high_watermark == result.high_watermark
                if is_current and entry.marks == _marks(result):
                    self._watch(entry, replica)
                    self._due.pop(key, None)

    def changes(
        self, targets: Sequence[FetchTarget], results: Sequence[FetchResult]
    ) -> list[tuple[FetchTarget, FetchResult]]:
        """What the reader is to be told."""
        told = []
        for target, result in zip(targets, results, strict=True):
            if entry := self._entries.get(key := target[:2]):
                marks = _marks(result) if isinstance(result, Fetched) else None
                if isinstance(result, Fetched) and result.data:
                    self._due[key] = self._due.pop(key, None)
                elif marks and marks == entry.marks:
                    continue
                entry.marks = marks
                told.append((target, result))
        return told

    def close(self) -> None:
        for key in list(self._entries):
            self._forget(key)

    def _note(self, key: _Key) -> None:
        if key not in self._due:
            self._due[key] = None
            self.news.notify()

    def _watch(self, entry: _Entry, replica: Replica | None) -> None:
        if entry.replica:
            entry.replica.commit_watchers.discard(entry.on_commit)
        entry.replica = replica
        if replica:
            replica.commit_watchers.add(entry.on_commit)

    def _forget(self, key: _Key) -> None:
        if entry := self._entries.pop(key, None):
            self._watch(entry, None)
            self._due.pop(key, None)
            self._room.partitions += 1


def _marks(fetched: Fetched) -> tuple[int, int, int]:
    return fetched.high_watermark, fetched.last_stable_offset, fetched.log_start_offset
