"""What a partition remembers of each producer: enough to spot retries and to follow transactions."""

from bisect import bisect_left
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from cordwood.records import BatchHeader, Marker
from cordwood.records.header import CONTROL, TRANSACTIONAL
from cordwood_client.errors import (
    CordwoodError,
    InvalidProducerEpoch,
    InvalidTxnState,
    OutOfOrderSequenceNumber,
)

REMEMBERED_BATCHES = 5
_SEQUENCE_MODULUS = 1 << 31


class RememberedBatch(NamedTuple):
    first_sequence: int
    last_sequence: int
    base_offset: int
    last_offset: int
    timestamp: int


class ProducerState(NamedTuple):
    epoch: int
    batches: tuple[RememberedBatch, ...]
    last_offset: int
    """Of its latest batch or marker."""
    seen_ms: int
    """Wall time, so that neither old timestamps nor the simulated clock make a retry look new."""
    transaction_start: int = -1
    coordinator_epoch: int = -1

    def described(self, producer_id: int) -> dict[str, int]:
        """With the fields of DescribeProducers."""
        return {
            "producer_id": producer_id,
            "producer_epoch": self.epoch,
            "last_sequence": self.batches[-1].last_sequence if self.batches else -1,
            "last_timestamp": self.seen_ms,
            "coordinator_epoch": self.coordinator_epoch,
            "current_txn_start_offset": self.transaction_start,
        }


class AbortedTransaction(NamedTuple):
    producer_id: int
    first_offset: int
    marker_offset: int
    stable_offset: int
    """No transaction that began before this was still open at the marker."""


class Undo(NamedTuple):
    offset: int
    producer_id: int
    before: ProducerState | None


_UNKNOWN = ProducerState(-1, (), -1, -1)
_new = tuple.__new__
"""For what each batch makes: a named tuple's own constructor takes three times as long."""


def _due_sequence(producer: ProducerState, epoch: int) -> int:
    if epoch != producer.epoch or not producer.batches:
        return 0
    return (producer.batches[-1].last_sequence + 1) % _SEQUENCE_MODULUS


def find_duplicate(producer: ProducerState | None, header: BatchHeader) -> RememberedBatch | None:
    """The earlier copy of a retried batch, or None for a new one. Raises if it is out of turn."""
    if producer is None:
        return None
    if header.producer_epoch < producer.epoch:
        raise InvalidProducerEpoch(
            f"Producer {header.producer_id} wrote with epoch {header.producer_epoch}, but epoch "
            f"{producer.epoch} has taken over. Close this producer."
        )
    if producer.transaction_start >= 0 and not header.is_transactional:
        raise InvalidTxnState(
            f"Producer {header.producer_id} has a transaction open here, so it cannot write outside one. "
            "Commit or abort first."
        )
    sequence = header.base_sequence
    if header.producer_epoch == producer.epoch:
        for batch in producer.batches:
            if batch.first_sequence == sequence and batch.last_sequence == header.last_sequence:
                return batch
    if sequence != (expected := _due_sequence(producer, header.producer_epoch)):
        raise OutOfOrderSequenceNumber(
            f"Producer {header.producer_id} sent sequence number {header.base_sequence} where {expected} was "
            "due. Send the missing batches first, or start again with a new producer id."
        )
    return None


def skips_sequence(producer: ProducerState | None, previous: BatchHeader | None, header: BatchHeader) -> bool:
    """Whether an earlier batch of its producer is missing. `previous` is about to be appended before it."""
    if header.producer_id < 0 or (producer and header.producer_epoch < producer.epoch):
        return False
    due = [_due_sequence(producer or _UNKNOWN, header.producer_epoch)]
    if previous and (previous.producer_id, previous.producer_epoch) == (
        header.producer_id,
        header.producer_epoch,
    ):
        due.append(previous.last_sequence + 1)
    return all(0 < (header.base_sequence - each) % _SEQUENCE_MODULUS < _SEQUENCE_MODULUS // 2 for each in due)


def are_new_and_in_turn(by_id: Mapping[int, ProducerState], headers: Sequence[BatchHeader]) -> bool:
    """True only if `find_duplicate` would pass each of these batches, once those before it are recorded."""
    first = headers[0]
    if first.producer_id < 0:
        return all(header.producer_id < 0 for header in headers)
    for one, two in pairwise(headers):
        expected = one.producer_id, one.producer_epoch, one.attributes, one.base_sequence + one.record_count
        if (two.producer_id, two.producer_epoch, two.attributes, two.base_sequence) != expected:
            return False
    try:
        return find_duplicate(by_id.get(first.producer_id), first) is None
    except CordwoodError:
        return False


def aborted_between(aborted: Sequence[AbortedTransaction], start: int, end: int) -> list[AbortedTransaction]:
    found = []
    for transaction in islice(
        aborted, bisect_left(aborted, start, key=lambda each: each.marker_offset), None
    ):
        if transaction.first_offset < end:
            found.append(transaction)
        if transaction.stable_offset >= end:
            break
    return found


class ProducerStates:
    """Follows the log. Changes past the high watermark can be undone, since a replica may be truncated."""

    def __init__(
        self,
        by_id: Mapping[int, ProducerState] | None = None,
        aborted: Iterable[AbortedTransaction] = (),
        undo: Iterable[Undo] = (),
    ) -> None:
        self.by_id = dict(by_id or {})
        self.aborted = list(aborted)
        """In marker order. Appended to or replaced, never edited, so that views can share it."""
        self.undo = deque(undo)
        self._open = {
            key: each.transaction_start for key, each in self.by_id.items() if each.transaction_start >= 0
        }

    def copy(self) -> "ProducerStates":
        return ProducerStates(self.by_id, self.aborted, self.undo)

    def record(self, header: BatchHeader, base_offset: int, marker: Marker | None, wall_ms: int) -> None:
        """Take note of a batch that is now in the log, at that offset."""
        _, _, _, _, _, attributes, delta, _, timestamp, producer_id, epoch, sequence, count = header[:]
        last_offset, before = base_offset + delta, self.by_id.get(producer_id)
        self.undo.append(_new(Undo, (base_offset, producer_id, before)))
        known_epoch, batches, _, _, began, coordinator_epoch = (before or _UNKNOWN)[:]
        batches, start = batches if known_epoch == epoch else (), began
        if attributes & CONTROL:
            start, coordinator_epoch = -1, marker.coordinator_epoch if marker else coordinator_epoch
        else:
            if sequence >= 0:
                batch = sequence, (sequence + delta) % _SEQUENCE_MODULUS, base_offset, last_offset, timestamp
                batches = (*batches[1 - REMEMBERED_BATCHES :], _new(RememberedBatch, batch))
            # A batch that compaction emptied belongs to a transaction that ended long ago.
            if attributes & TRANSACTIONAL and count and start < 0:
                start = base_offset
        self._set(
            producer_id, _new(ProducerState, (epoch, batches, last_offset, wall_ms, start, coordinator_epoch))
        )
        if marker and not marker.commit and began >= 0:
            stable = min(self._open.values(), default=last_offset + 1)
            self.aborted.append(AbortedTransaction(producer_id, began, base_offset, stable))

    def settle(self, high_watermark: int) -> int:
        """Forget how to undo what is committed, and return the last stable offset."""
        while self.undo and self.undo[0].offset < high_watermark:
            self.undo.popleft()
        stable = min(high_watermark, *self._open.values()) if self._open else high_watermark
        # A transaction stays open to readers until its marker is committed too.
        for each in self.undo:
            if (before := each.before) is not None and 0 <= before.transaction_start < stable:
                stable = before.transaction_start
        return stable

    def open_at(self, high_watermark: int) -> dict[int, int]:
        """By producer, the first offset of each transaction that has no committed marker."""
        ending = ((key, before.transaction_start) for _, key, before in self.undo if before)
        return {key: start for key, start in (*self._open.items(), *ending) if 0 <= start < high_watermark}

    def roll_back(self, offset: int) -> None:
        while self.undo and self.undo[-1].offset >= offset:
            undone = self.undo.pop()
            self._set(undone.producer_id, undone.before)
        # An unclean election cuts deeper than the undo list goes. A retry must not be told that it is there.
        if any(producer.last_offset >= offset for producer in self.by_id.values()):
            earlier = self.before(offset)
            for key in list(self.by_id):
                self._set(key, earlier.get(key))
        self.aborted = [each for each in self.aborted if each.marker_offset < offset]

    def before(self, offset: int) -> dict[int, ProducerState]:
        """The producers as far as a replica that starts at `offset` could not learn them from the log."""
        earlier = {}
        for key, producer in self.by_id.items():
            batches = tuple(batch for batch in producer.batches if batch.last_offset < offset)
            if batches or producer.last_offset < offset:
                start = producer.transaction_start if producer.transaction_start < offset else -1
                last_offset = min(producer.last_offset, offset - 1)
                earlier[key] = producer._replace(
                    batches=batches, last_offset=last_offset, transaction_start=start
                )
        return earlier

    def forget_aborted(self, before_offset: int, marker_offsets: Collection[int] = ()) -> None:
        self.aborted = [
            each
            for each in self.aborted
            if each.marker_offset >= before_offset and each.marker_offset not in marker_offsets
        ]

    def expire(self, seen_before_ms: int, now_ms: int) -> None:
        """One that was seen before the clock went back counts as seen now."""
        self.by_id = {
            key: each if each.seen_ms <= now_ms else each._replace(seen_ms=now_ms)
            for key, each in self.by_id.items()
            if each.seen_ms > seen_before_ms or key in self._open
        }

    def _set(self, producer_id: int, producer: ProducerState | None) -> None:
        self._open.pop(producer_id, None)
        if producer is None:
            self.by_id.pop(producer_id, None)
            return
        self.by_id[producer_id] = producer
        if producer.transaction_start >= 0:
            self._open[producer_id] = producer.transaction_start
