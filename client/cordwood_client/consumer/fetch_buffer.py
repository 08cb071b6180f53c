"""Records that were fetched and not yet handed out, and the consumer's positions. Any thread may take."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice, repeat
from operator import add
from typing import Any

from cordwood_client.consumer.fetch_reply import PackedRows
from cordwood_client.model import Record, TopicPartition

_new_tuple: Any = tuple.__new__  # Three times as fast as calling Record.


class CompletedFetch:
    """One partition's share of a fetch."""

    __slots__ = ("left", "next_offset", "partition", "rows")

    def __init__(self, partition: TopicPartition, rows: PackedRows | Sequence[Any], next_offset: int) -> None:
        self.partition = partition
        self.rows = iter(rows)
        self.left = len(rows)
        self.next_offset = next_offset


class FetchBuffer:
    """`on_empty` is called, on the taking thread, when the last entry has been taken."""

    def __init__(self, on_empty: Callable[[], None]) -> None:
        self.positions: dict[TopicPartition, int] = {}
        """For each partition, the offset after the last one that the user was given."""
        self._on_empty = on_empty
        self._lock = threading.Lock()
        self._entries: deque[CompletedFetch | Exception] = deque()

    def __bool__(self) -> bool:
        return bool(self._entries)

    def put(self, entries: Iterable[CompletedFetch | Exception]) -> None:
        with self._lock:
            self._entries.extend(entries)

    def reset(self, moves: Mapping[TopicPartition, int | None]) -> dict[TopicPartition, int]:
        """Drop what was fetched and move some positions (None removes one). Returns all the positions."""
        with self._lock:
            self._entries.clear()
            merged = {**self.positions, **moves}
            self.positions = {partition: at for partition, at in merged.items() if at is not None}
            return dict(self.positions)

    def take(self, limit: int) -> list[Record]:
        """Hand out up to `limit` records. A failure is raised in its turn, after the records before it."""
        records: list[Record] = []
        with self._lock:
            entries = self._entries
            if not entries:
                return records
            try:
                while entries and len(records) < limit:
                    entry = entries[0]
                    if isinstance(entry, CompletedFetch):
                        records += self._take_from(entry, limit - len(records))
                    elif records:
                        break
                    else:
                        entries.popleft()
                        raise entry
            finally:
                if not entries:
                    self._on_empty()
        return records

    def _take_from(self, chunk: CompletedFetch, limit: int) -> list[Record]:
        partition = chunk.partition
        fields = map(add, repeat(partition), islice(chunk.rows, limit))
        records: list[Record] = list(map(_new_tuple, repeat(Record), fields))
        chunk.left -= len(records)
        if chunk.left:
            self.positions[partition] = records[-1].offset + 1
        else:
            self.positions[partition] = chunk.next_offset  # Past any gap that compaction left.
            self._entries.popleft()
        return records
