"""Helpers that write and read records."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Literal, TypeAlias

from cordwood.testing.base import Helpers
from cordwood.testing.seeding import (
    Data,
    Headers,
    Partitioner,
    Row,
    Seed,
    in_batches,
    partitioner_named,
    row_of,
)
from cordwood_client.errors import InvalidRecord, MessageTooLarge, OffsetOutOfRange, RecordListTooLarge
from cordwood_client.model import Record

Isolation: TypeAlias = Literal["read_committed", "read_uncommitted"]


class RecordHelpers(Helpers):
    def produce(
        self,
        topic: str,
        value: Data,
        *,
        key: Data = None,
        partition: int | None = None,
        timestamp: int | datetime | None = None,
        headers: Headers | None = None,
        partitioner: Partitioner = "java",
    ) -> int:
        """Write one record and return its offset. A key picks the partition; no key picks 0."""
        record = {
            "key": key,
            "value": value,
            "timestamp": timestamp,
            "headers": headers,
            "partition": partition,
        }
        return self.produce_many(topic, [record], partitioner=partitioner)[0]

    def produce_many(
        self, topic: str, records: Iterable[Seed], *, partitioner: Partitioner = "java"
    ) -> list[int]:
        """Each is a value, a `(key, value)` pair or a dict of `produce`'s arguments. Returns offsets."""
        if isinstance(records, str | bytes | dict):
            raise InvalidRecord("Give a list of records. For a dict of keys and values, give its items().")
        choose, seeds = partitioner_named(partitioner), list(map(row_of, records))
        needs_count = self._deployment.is_cluster or any(
            at is None and row.key is not None for row, at in seeds
        )
        count = len(self._deployment.describe(topic, create=True)) if needs_count and seeds else 0
        places = [
            at if at is not None else 0 if row.key is None else choose(row.key, count) for row, at in seeds
        ]
        rows: defaultdict[int, list[Row]] = defaultdict(list)
        for (row, _), index in zip(seeds, places, strict=True):
            rows[index].append(row)
        offsets = {
            index: iter([offset for batch in in_batches(each) for offset in self._write(topic, index, batch)])
            for index, each in rows.items()
        }
        return [next(offsets[index]) for index in places]

    def read(
        self, topic: str, partition: int | None = None, *, isolation_level: Isolation = "read_uncommitted"
    ) -> list[Record]:
        """Every record that the topic, or one partition of it, holds now: by partition, then by offset."""
        indexes = range(len(self._deployment.describe(topic))) if partition is None else [partition]
        return [record for index in indexes for record in self._records(topic, index, None, isolation_level)]

    def _write(self, topic: str, index: int, rows: Sequence[Row]) -> list[int]:
        body = {"records": rows, "keep_timestamps": True}
        try:
            first = self._deployment.call_leader(topic, index, "POST", "/records", body)["base_offset"]
        except (MessageTooLarge, RecordListTooLarge):
            if not (half := len(rows) // 2):
                raise
            return self._write(topic, index, rows[:half]) + self._write(topic, index, rows[half:])
        return list(range(first, first + len(rows)))

    def _records(self, topic: str, index: int, offset: int | None, isolation: Isolation) -> Iterator[Record]:
        """Up to the end as it is at the first fetch. An offset outside the log is its start."""
        if self._deployment.is_cluster:  # A new leader refuses this until it knows all that is committed.
            self._deployment.call_leader(topic, index, "GET", "/offset?at=latest")
        end = None
        while end is None or (offset or 0) < end:
            query = f"/records?isolation_level={isolation}" + ("" if offset is None else f"&offset={offset}")
            try:
                reply = self._deployment.call_leader(topic, index, "GET", query)
            except OffsetOutOfRange:
                if offset is None:
                    raise
                offset = None
                continue
            for row in reply["records"]:
                yield Record(topic, index, **{**row, "headers": tuple(map(tuple, row["headers"]))})
            if end is None:
                end = reply["last_stable_offset" if isolation == "read_committed" else "high_watermark"]
            offset = reply["next_offset"]
