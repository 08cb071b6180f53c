"""How much more can be written before a size limit removes a record, and when that is at the recent rate."""

from collections.abc import Iterator
from typing import NamedTuple

from cordwood.cleaner.entries import Cause
from cordwood.cleaner.planner import held_from, readable_bytes
from cordwood.forecast.rehearsal import END_OF_TIME_MS
from cordwood.forecast.snapshot import PartitionSnapshot
from cordwood.storage.rolling import segment_bytes_limit


class Headroom(NamedTuple):
    size_bytes: int
    """What can still be written to all that shares the limit."""
    at_ms: int | None
    """None if nothing was written lately."""


def headrooms(snapshot: PartitionSnapshot, offset: int) -> dict[str, Headroom]:
    """By the name of each size limit that can remove the record at `offset`."""
    view, config, now_ms = snapshot.view, snapshot.config, snapshot.now_ms
    if not (
        config.delete and offset < min(view.high_watermark, held_from(view.hold, config, against_size=True))
    ):
        return {}
    found = {}
    for setting, size_bytes, rate in _limits(snapshot, offset):
        size_bytes = max(0, size_bytes)
        at_ms = now_ms + int(size_bytes * 1000 / rate) if rate else None
        if at_ms is not None and setting == Cause.SIZE:
            at_ms = snapshot.cadence.next_pass(at_ms, now_ms, config)
        found[setting] = Headroom(size_bytes, at_ms if at_ms and at_ms < END_OF_TIME_MS else None)
    return found


def _limits(snapshot: PartitionSnapshot, offset: int) -> Iterator[tuple[str, int, float]]:
    view, config = snapshot.view, snapshot.config
    if (limit_bytes := config.retention_bytes) is not None:
        room = limit_bytes - readable_bytes(view, offset)
        if config.by_segment:  # Its segment goes once those that follow it reach the limit.
            slot = view.slot_of(offset)
            room = limit_bytes - sum(each.size for each in view.segments[slot + 1 :])
            if view.segments[slot] is view.active:
                room += segment_bytes_limit(config, view.max_segment_bytes) - view.active.size
        yield Cause.SIZE.value, room, snapshot.bytes_per_second
    if snapshot.shared_limits:
        # An estimate: the same share of the other logs is taken to be older, and so to go first.
        older, own = (readable_bytes(view, view.start_offset, end) for end in (offset, None))
        for each in snapshot.shared_limits:
            goes_first = each.size_bytes * older // max(own, 1) - each.step_bytes
            yield each.setting, max(0, each.free_bytes) + max(0, goes_first), each.bytes_per_second
