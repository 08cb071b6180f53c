"""When the active segment closes."""

from collections.abc import Iterator, Sequence
from zlib import crc32

from cordwood.config import NEVER, TopicConfig
from cordwood.records import BatchHeader, iter_headers
from cordwood.storage.index import OFFSET_ENTRY, TIME_ENTRY
from cordwood.storage.segment import Segment

MAX_RELATIVE_OFFSET = (1 << 31) - 1
SEGMENTS_PER_LIMIT = 10
MIN_SEGMENT_BYTES = 64 << 10
"""No limit on disk use makes segments smaller than this."""
_MIN_EXACT_MS = 10_000


def segment_bytes_limit(config: TopicConfig, at_most: int = NEVER) -> int:
    """In exact mode segments are kept small beside the limits, since a whole one is the cheapest to free."""
    if not config.by_segment and config.delete and config.retention_bytes is not None:
        at_most = min(at_most, config.retention_bytes // SEGMENTS_PER_LIMIT)
    return min(config.segment_bytes, max(at_most, MIN_SEGMENT_BYTES))


def retention_span_ms(config: TopicConfig) -> int | None:
    """How much time one segment may span for its disk space to be freed promptly, if that matters."""
    if not config.by_segment and config.delete and config.retention_ms is not None:
        # A little less, so that under a short limit a segment goes whole before its first bytes are overdue.
        return max(config.retention_ms // SEGMENTS_PER_LIMIT, _MIN_EXACT_MS) * 4 // 5
    return None


def segment_ms_limit(config: TopicConfig) -> int:
    limit = min(config.segment_ms, retention_span_ms(config) or config.segment_ms)
    return min(limit, config.max_compaction_lag_ms) if config.compact else limit


class RollLimits:
    """A topic's limits on a segment, worked out once since each append is held against them."""

    __slots__ = ("_by_arrival", "_jitter_ms", "_max_bytes", "_max_ms", "_offset_entries", "_time_index_bytes")

    def __init__(self, config: TopicConfig, max_bytes: int = NEVER) -> None:
        self._max_bytes = segment_bytes_limit(config, max_bytes)
        self._max_ms = segment_ms_limit(config)
        self._by_arrival = config.by_arrival
        self._jitter_ms = min(config.segment_jitter_ms, config.segment_ms)
        if retention_span_ms(config) == self._max_ms < _MIN_EXACT_MS:
            # Or thousands of partitions that began together would all roll, and be freed, in the same second.
            self._jitter_ms = self._max_ms // 4
        self._offset_entries = config.segment_index_bytes // OFFSET_ENTRY.size
        self._time_index_bytes = (config.segment_index_bytes // TIME_ENTRY.size - 1) * TIME_ENTRY.size

    def must_roll(
        self, active: Segment, incoming: BatchHeader, size: int, now_ms: int, entries: int = 0
    ) -> bool:
        """Whether `size` bytes that end with the batch `incoming` must go to a new segment.

        `entries` is how many the indexes may gain before that batch.
        """
        summary = active.summary
        if summary.size == 0:
            return False
        first_ms = -1 if self._by_arrival else summary.first_timestamp
        age_ms = incoming.max_timestamp - first_ms if first_ms >= 0 else abs(now_ms - active.first_write_ms)
        jitter_ms = (
            self._jitter_ms and crc32(b"%a %d" % (active.files.path, active.first_write_ms)) % self._jitter_ms
        )
        last_offset = max(summary.next_offset, incoming.base_offset) + incoming.last_offset_delta
        return (
            summary.size + size > self._max_bytes
            or age_ms > self._max_ms - jitter_ms
            or summary.sparse_entries + entries >= self._offset_entries
            or len(active.sparse_index().times) + entries * TIME_ENTRY.size >= self._time_index_bytes
            or last_offset - active.base_offset > MAX_RELATIVE_OFFSET
        )

    def takes_all(self, active: Segment, headers: Sequence[BatchHeader], size: int, now_ms: int) -> bool:
        """True only if none of these clients' batches, appended in turn, would close the segment."""
        offsets, newest_ms = 0, headers[0].max_timestamp
        for header in headers:
            offsets += header.record_count
            if header.max_timestamp > newest_ms:
                newest_ms = header.max_timestamp
        whole = headers[-1]._replace(last_offset_delta=offsets - 1, max_timestamp=newest_ms)
        return active.size > 0 and not self.must_roll(active, whole, size, now_ms, len(headers) - 1)

    def runs_that_fit(
        self, data: memoryview, active: Segment, now_ms: int
    ) -> Iterator[tuple[memoryview, BatchHeader]]:
        """Yield `data` whole if it fits the segment, else batch by batch, each with its last header."""
        headers = list(iter_headers(data))
        if headers and active.size and not self.must_roll(active, headers[-1][1], len(data), now_ms):
            yield data, headers[-1][1]
        else:
            yield from ((data[position : position + header.size], header) for position, header in headers)
