"""Finds records in a log, in bounded memory."""

from enum import Enum, auto
from typing import NamedTuple

from cordwood.cleaner.transactions import TransactionFilter
from cordwood.records import Matches, Ranking, decode_batches, find_key, iter_headers, read_header, version_of
from cordwood.storage import Chunk, LogView

_SAMPLE_BYTES = 4 << 20


class RecordKind(Enum):
    VALUE = auto()
    TOMBSTONE = auto()
    KEYLESS = auto()
    ABORTED = auto()
    MARKER = auto()


class Found(NamedTuple):
    offset: int
    timestamp_ms: int
    key: bytes | None
    sort: RecordKind
    horizon_ms: int | None


def record_at(view: LogView, offset: int) -> Found | None:
    """None if compaction has left a gap there."""
    chunk = view.read(offset, view.end_offset, 1)
    if chunk is None:
        return None
    header = read_header(chunk.data)
    if header.is_control and header.record_count and header.base_offset == offset:
        return Found(offset, header.max_timestamp, None, RecordKind.MARKER, header.delete_horizon)
    rows = decode_batches(chunk.data[: header.size], offset)[0]
    if not rows or rows[0][0] != offset:
        return None
    _, timestamp_ms, key, value, *_ = rows[0]
    sort = RecordKind.KEYLESS if key is None else RecordKind.TOMBSTONE if value is None else RecordKind.VALUE
    if header.is_transactional and _transactions(view).is_aborted(header, chunk.data):
        sort = RecordKind.ABORTED
    return Found(offset, timestamp_ms, key, sort, header.delete_horizon)


def first_timestamp(view: LogView, start: int) -> int | None:
    """That of the first record from `start` on."""
    for part in view.walk(start, view.high_watermark, 1):
        if isinstance(part, Chunk) and (rows := decode_batches(part.data, start)[0]):
            return rows[0][1] if rows[0][1] >= 0 else None
    return None


def search(view: LogView, key: bytes, start: int, *, first_only: bool = False) -> Matches:
    """The key's records from `start` on, leaving out those of aborted transactions."""
    found, transactions = Matches(), _transactions(view)
    for chunk in view.batches(start, view.end_offset):
        found = found.followed_by(find_key(chunk.data, key, start, view.end_offset, transactions.is_aborted))
        if first_only and found.records:
            break
    return found


def latest_by(view: LogView, key: bytes, ranking: Ranking) -> int | None:
    """The offset of the key's record with the highest version."""
    ranks: list[tuple[int, int]] = []
    transactions = _transactions(view)
    for chunk in view.batches(view.start_offset, view.end_offset):
        if find_key(chunk.data, key, view.start_offset, view.end_offset).records:
            for at, header in iter_headers(chunk.data):
                batch = chunk.data[at : at + header.size]
                if not (header.is_transactional and transactions.is_aborted(header, batch)):
                    for offset, timestamp, its_key, _, headers, *_ in decode_batches(
                        batch, view.start_offset
                    )[0]:
                        if its_key == key:
                            named = ((name.encode(errors="replace"), value) for name, value in headers)
                            ranks = [max((*ranks, (version_of(ranking, timestamp, named), offset)))]
    return ranks[0][1] if ranks else None


def sample_keyless(view: LogView) -> Matches:
    """The records without a key near the two ends of the log, which is all of a small one."""
    found, start = Matches(), view.start_offset
    for skip_to in (start, view.place_after_bytes(view.size - _SAMPLE_BYTES).offset):
        start, left = max(start, skip_to), _SAMPLE_BYTES
        for part in view.walk(start, view.end_offset):
            if isinstance(part, Chunk):
                found = found.followed_by(find_key(part.data, None, start, view.end_offset))
                left -= len(part.data)
            start = part.next_offset
            if left <= 0:
                break
    return found


def _transactions(view: LogView) -> TransactionFilter:
    return TransactionFilter(view.aborted, view.end_offset, sees_whole_log=False)
