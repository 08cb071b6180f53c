"""What compaction may do with transactional batches and their markers."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable

from cordwood.records import BatchDecision, BatchHeader
from cordwood.storage import AbortedTransaction


class TransactionFilter:
    """Sees a log's batches in order. A marker must outlive its transaction's batches, even empty ones."""

    def __init__(
        self, aborted: Iterable[AbortedTransaction], end_offset: int, *, sees_whole_log: bool
    ) -> None:
        self._aborted: dict[int, list[AbortedTransaction]] = defaultdict(list)
        for transaction in aborted:
            self._aborted[transaction.producer_id].append(transaction)
        self._end_offset = end_offset
        self._sees_whole_log = sees_whole_log
        self._awaiting_marker: set[int] = set()
        self.spent_markers: set[int] = set()

    def is_aborted(self, header: BatchHeader, _batch: memoryview) -> bool:
        transactions = self._aborted.get(header.producer_id, [])
        at = bisect_left(transactions, header.base_offset, key=lambda each: each.marker_offset)
        return at < len(transactions) and transactions[at].first_offset <= header.base_offset

    def decide(self, header: BatchHeader, batch: memoryview) -> BatchDecision:
        if not header.is_control:
            self._awaiting_marker.add(header.producer_id)
            return BatchDecision.ABORTED if self.is_aborted(header, batch) else BatchDecision.ORDINARY
        met_its_data = header.producer_id in self._awaiting_marker
        self._awaiting_marker.discard(header.producer_id)
        # A round that skips segments cannot know that the data is gone, unless an earlier round said so.
        known_spent = self._sees_whole_log or header.delete_horizon is not None
        if met_its_data or not known_spent or header.last_offset >= self._end_offset:
            return BatchDecision.ORDINARY
        self.spent_markers.add(header.base_offset)
        return BatchDecision.SPENT
