"""`cordwood.disk.budget` as levels of disk use. Each kind of write stops at its own."""

from collections.abc import Callable
from typing import NamedTuple

from cordwood.platform.metering import MeteredFileSystem, OverBudget
from cordwood_client.errors import StorageError

_MIN_MARGIN_BYTES = 2 << 20
_SEGMENTS_PER_BUDGET = 50
_INTERNAL_SEGMENTS_PER_BUDGET = 400


class NoRoom(StorageError):
    """Records were refused by the budget. The disk itself is sound, and room may be on its way."""


class Levels(NamedTuple):
    """In rising order."""

    removal_stops: int
    removal_starts: int
    writes_wait: int
    records: int
    internal: int
    """For offset commits, the state of transactions and their markers."""
    rewrites: int
    limit: int

    @staticmethod
    def of(limit: int) -> "Levels":
        margin = max(limit // 10, _MIN_MARGIN_BYTES)
        records = limit - margin
        step = limit // 20
        return Levels(
            records - 3 * step,
            records - 2 * step,
            records - step,
            records,
            limit - margin // 2,
            limit - margin // 8,
            limit,
        )

    def segment_bytes(self, *, internal: bool) -> int:
        """So small that a rewrite fits. An internal log is compacted only as its segments close."""
        return self.limit // (_INTERNAL_SEGMENTS_PER_BUDGET if internal else _SEGMENTS_PER_BUDGET)


class DiskBudget:
    def __init__(self, meter: MeteredFileSystem | None = None) -> None:
        self.levels: Levels | None = None
        self.listeners: list[Callable[[], None]] = []
        """Called on the event loop by each append that finds removal due."""
        self.refused_bytes = 0
        """The largest append that was refused since somebody last set this to 0."""
        self._meter = meter

    @property
    def used_bytes(self) -> int:
        return self._meter.used_bytes if self._meter else 0

    def set_limit(self, limit_bytes: int | None) -> None:
        assert self._meter
        self._meter.limit_bytes = limit_bytes
        self.levels = None if limit_bytes is None else Levels.of(limit_bytes)

    def admit_records(self, name: str, size: int, *, internal: bool) -> None:
        if (levels := self.levels) and (wanted := self.used_bytes + size) > levels.removal_starts:
            for listener in self.listeners:
                listener()
            if wanted > (levels.internal if internal else levels.records):
                self.refused_bytes = max(self.refused_bytes, size)
                raise NoRoom(
                    f"Cannot write to {name}: {OverBudget(levels.limit).strerror}. It frees space only from "
                    "topics that delete by time or size, and are not held, paused or protected. Retry, or "
                    "else delete data or raise the budget."
                )

    def admit_folder(self, *, internal: bool) -> None:
        if (levels := self.levels) and self.used_bytes > (levels.internal if internal else levels.records):
            raise OverBudget(levels.limit)

    def admit_rewrite(self, size: int) -> None:
        if (levels := self.levels) and self.used_bytes + size > levels.rewrites:
            raise OverBudget(levels.limit)
