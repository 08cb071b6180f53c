"""A few records of a partition, for a person to read, each with when it will go and why."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from cordwood.forecast.explain_record import explain_offset
from cordwood.forecast.snapshot import PartitionSnapshot, Reply
from cordwood.records import Row, decode_batches, find_key, iter_headers
from cordwood.storage import LogView

MAX_SHOWN_BYTES = 16 << 10
MAX_SHOWN_HEADERS = 50
_MAX_HEADER_BYTES = 512
_MAX_SEARCHED_BYTES = 64 << 20
"""Under compaction each record's fate takes a search of the log. Beyond this, it is left to be asked for."""


class RecordQuery(NamedTuple):
    """Without an offset or a time, it is for the last records before `before`, or before the end."""

    limit: int
    offset: int | None = None
    timestamp_ms: int | None = None
    before: int | None = None
    key: bytes | None = None


def partition_records(snapshot: PartitionSnapshot, query: RecordQuery) -> Reply:
    view = snapshot.view
    start, end = query.offset, view.high_watermark
    if query.timestamp_ms is not None:
        found = view.record_at_time(query.timestamp_ms, end)
        start = found.offset if found else end
    if start is None:
        rows = _last_rows(view, end if query.before is None else min(query.before, end), query)
    else:
        rows = list(islice(_rows(view, max(start, view.start_offset), end, query.key), query.limit))
    is_cheap = not snapshot.config.compact or view.size * len(rows) <= _MAX_SEARCHED_BYTES
    return {
        "partition": snapshot.partition,
        "start_offset": view.start_offset,
        "end_offset": end,
        "records": [_shown(row, explain_offset(snapshot, row[0]) if is_cheap else None) for row in rows],
    }


def _last_rows(view: LogView, end: int, query: RecordQuery) -> list[Row]:
    """Further and further back, since compaction leaves gaps and a key may be rare."""
    rows, span = list[Row](), query.limit
    while len(rows) < query.limit and end > view.start_offset:
        start = max(view.start_offset, end - span)
        rows[:0] = deque(_rows(view, start, end, query.key), query.limit - len(rows))
        end, span = start, 4 * span
    return rows


def _rows(view: LogView, start: int, end: int, key: bytes | None) -> Iterator[Row]:
    for chunk in view.batches(start, view.high_watermark) if start < end else ():
        if key is None or find_key(chunk.data, key, start, end).records:
            for at, header in iter_headers(chunk.data):
                if header.base_offset >= end:
                    return
                rows = decode_batches(chunk.data[at : at + header.size], start)[0]
                yield from (row for row in rows if row[0] < end and key in (None, row[2]))
        if chunk.next_offset >= end:
            return


def _shown(row: Row, fate: Reply | None) -> Reply:
    offset, timestamp_ms, key, value, headers, *_ = row
    return {
        "offset": offset,
        "timestamp_ms": timestamp_ms if timestamp_ms >= 0 else None,
        "key": _excerpt(key, MAX_SHOWN_BYTES),
        "value": _excerpt(value, MAX_SHOWN_BYTES),
        "headers": [
            (name[:_MAX_HEADER_BYTES], _excerpt(data, _MAX_HEADER_BYTES))
            for name, data in headers[:MAX_SHOWN_HEADERS]
        ],
        "header_count": len(headers),
        "fate": fate and {name: fate.get(name) for name in ("removal_at_ms", "reason", "message", "kind")},
    }


def _excerpt(data: bytes | None, limit: int) -> Reply | None:
    return None if data is None else {"hex": data[:limit].hex(), "size": len(data)}
