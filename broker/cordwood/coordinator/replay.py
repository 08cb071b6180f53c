"""Writes of open transactions, and the replay of a log that has some. No I/O of its own."""

from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Any, Generic, NamedTuple, TypeVar

from cordwood.records import BatchHeader, Buffer, Marker, decode_batches, read_marker

K = TypeVar("K")
V = TypeVar("V")


class PendingWrites(Generic[K, V]):
    """Of two writes to a key the later in the log wins, whichever is committed first, as in compaction."""

    def __init__(self) -> None:
        self._writes: dict[K, dict[int, V]] = {}
        """Under each key by producer id, the oldest first."""

    def __bool__(self) -> bool:
        return bool(self._writes)

    def __iter__(self) -> Iterator[tuple[int, K, V]]:
        return ((owner, key, value) for key, each in self._writes.items() for owner, value in each.items())

    def add(self, producer_id: int, key: K, value: V) -> None:
        writes = self._writes.setdefault(key, {})
        writes.pop(producer_id, None)
        writes[producer_id] = value

    def supersede(self, key: K) -> bool:
        """The key was written outside any transaction. Returns whether that overtook something."""
        return self._writes.pop(key, None) is not None

    def end(self, producer_id: int, *, commit: bool) -> dict[K, V]:
        """The writes that take effect now."""
        ended = {}
        for key, writes in list(self._writes.items()):
            if producer_id in writes:
                owners = list(writes)
                if commit:
                    ended[key] = writes[producer_id]
                for owner in owners[: owners.index(producer_id) + 1] if commit else [producer_id]:
                    del writes[owner]
                if not writes:
                    del self._writes[key]
        return ended


class Contents(NamedTuple):
    """What an internal log comes to."""

    latest: dict[bytes, bytes]
    undecided: list[tuple[int, bytes, bytes]]
    """Producer id, key and value."""


class Replay:
    def __init__(self) -> None:
        self._latest: dict[bytes | None, bytes | None] = {}
        self._undecided: PendingWrites[bytes | None, bytes | None] = PendingWrites()

    def feed(self, batches: Buffer, offset: int) -> int:
        """Take in the batches from `offset` on, and return the offset to go on from."""
        owners: dict[int, int] = {}
        markers: list[tuple[int, Marker, int]] = []

        def note(header: BatchHeader, batch: memoryview) -> bool:
            if not header.is_control:
                owners.update(
                    dict.fromkeys(range(header.base_offset, header.next_offset), header.producer_id)
                )
            elif marker := read_marker(batch):
                markers.append((header.base_offset, marker, header.producer_id))
            return False

        rows, offset = decode_batches(batches, offset, note)
        if owners or self._undecided:
            self._apply(sorted([*rows, *markers], key=itemgetter(0)), owners)
        else:
            self._latest.update((row[2], row[3]) for row in rows)
        return offset

    def contents(self) -> Contents:
        return Contents(
            {key: value for key, value in self._latest.items() if key and value is not None},
            [(owner, key, value) for owner, key, value in self._undecided if key and value is not None],
        )

    def _apply(self, events: Iterable[tuple[Any, ...]], owners: dict[int, int]) -> None:
        for event in events:
            if isinstance(event[1], Marker):
                self._latest.update(self._undecided.end(event[2], commit=event[1].commit))
            elif event[0] in owners:
                self._undecided.add(owners[event[0]], event[2], event[3])
            else:
                self._undecided.supersede(event[2])
                self._latest[event[2]] = event[3]
