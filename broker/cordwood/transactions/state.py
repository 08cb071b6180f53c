"""What the coordinator knows of one transactional id."""

from enum import StrEnum
from typing import NamedTuple

from cordwood.coordinator.machine import Partition, ProducerIdAndEpoch

LAST_EPOCH = 32767
"""No transaction begins in it, so that there is always an epoch left with which to fence one."""


class TransactionState(StrEnum):
    """In the order of their numbers in the log."""

    EMPTY = "Empty"
    ONGOING = "Ongoing"
    PREPARE_COMMIT = "PrepareCommit"
    PREPARE_ABORT = "PrepareAbort"
    COMPLETE_COMMIT = "CompleteCommit"
    COMPLETE_ABORT = "CompleteAbort"

    @property
    def is_ending(self) -> bool:
        """The outcome is decided, and some partitions may lack its marker."""
        return self in (TransactionState.PREPARE_COMMIT, TransactionState.PREPARE_ABORT)

    @property
    def is_open(self) -> bool:
        return self is TransactionState.ONGOING or self.is_ending

    @property
    def committed(self) -> bool | None:
        """None while there is no outcome."""
        if self in (TransactionState.EMPTY, TransactionState.ONGOING):
            return None
        return self in (TransactionState.PREPARE_COMMIT, TransactionState.COMPLETE_COMMIT)


class TransactionMetadata(NamedTuple):
    """Its times are wall time, which the simulated clock does not move."""

    producer: ProducerIdAndEpoch
    timeout_ms: int
    state: TransactionState = TransactionState.EMPTY
    partitions: frozenset[Partition] = frozenset()
    updated_ms: int = -1
    started_ms: int = -1
    previous: ProducerIdAndEpoch | None = None
    """What the producer may still go by, since it was not replaced but has not learnt of its new epoch."""
    next_id: int | None = None
    """Takes the place of an id whose epochs are used up, once the last transaction is complete."""

    @property
    def successor(self) -> ProducerIdAndEpoch:
        """What the producer's next transaction goes by."""
        return self.producer if self.next_id is None else ProducerIdAndEpoch(self.next_id, 0)

    @property
    def indexes_by_topic(self) -> dict[str, list[int]]:
        topics: dict[str, list[int]] = {}
        for topic, index in sorted(self.partitions):
            topics.setdefault(topic, []).append(index)
        return topics


class TransactionListing(NamedTuple):
    transactional_id: str
    producer_id: int
    state: TransactionState
    started_ms: int
