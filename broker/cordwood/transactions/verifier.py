"""A leader's part in transactions: it takes only writes that a marker will follow (KIP-890).

The coordinator dates every permit and every marker with its point in its own log. That tells a marker which
was held up on its way from the one that belongs to the transaction now open.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import TypeAlias, TypeVar

from cordwood.coordinator.machine import ProducerIdAndEpoch
from cordwood.coordinator.shard import LogPoint
from cordwood.records import encode_marker
from cordwood.replica.replica import Replica
from cordwood_client.errors import (
    CoordinatorNotAvailable,
    CordwoodError,
    NotLeaderOrFollower,
    OutOfOrderSequenceNumber,
    TransactionCoordinatorFenced,
)

T = TypeVar("T")
Verify: TypeAlias = Callable[[], Awaitable[LogPoint]]
"""Asks the coordinator whether the partition is in the producer's open transaction."""


class TransactionVerifier:
    """Serves one partition for one leader epoch."""

    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self.leadership = replica.leadership
        self._permits: dict[int, LogPoint] = {}
        self._turns: dict[int, asyncio.Lock] = {}
        self._waiting: Counter[int] = Counter()
        self._turned_away: dict[int, tuple[int, int]] = {}
        """The epoch and sequence of a first batch that must be sent again."""

    def is_open_to(self, producer: ProducerIdAndEpoch) -> bool:
        """Whether a write may go in at once."""
        return producer.producer_id not in self._waiting and self._has_open_transaction(producer)

    def enter(
        self, producer: ProducerIdAndEpoch, sequence: int, verify: Verify, write: Callable[[], T]
    ) -> asyncio.Task[T]:
        """Call `write` once the coordinator allows it. A producer's writes keep the order of these calls."""
        key = producer.producer_id
        turn = self._turns.setdefault(key, asyncio.Lock())
        self._waiting[key] += 1

        async def in_turn() -> T:
            async with turn:
                if self._has_open_transaction(producer):
                    return write()
                return await self._write_first(producer, sequence, verify, write)

        def leave(task: asyncio.Task[T]) -> None:
            self._waiting[key] -= 1
            if not self._waiting[key]:
                del self._waiting[key], self._turns[key]
            if not task.cancelled():
                task.exception()  # The client may have left, which is no cause for a warning.

        task = asyncio.create_task(in_turn())
        task.add_done_callback(leave)
        return task

    def mark(
        self, producer: ProducerIdAndEpoch, decided_at: LogPoint | None, *, commit: bool, now_ms: int
    ) -> bool:
        """Append a marker, unless its transaction is long over. An operator's marker has no point."""
        self._require_leadership()
        key = producer.producer_id
        known = self._replica.log.producers.by_id.get(key)
        coordinator_epoch = max(known.coordinator_epoch, 0) if known else 0
        if decided_at:
            if decided_at.epoch < coordinator_epoch:
                raise TransactionCoordinatorFenced(
                    f"{self._replica.log.name} has heard from a later coordinator of producer {key}."
                )
            if (known and producer.epoch < known.epoch) or decided_at <= self._permits.get(key, (-1, -1)):
                return False
            coordinator_epoch = decided_at.epoch
        marker = encode_marker(*producer, commit=commit, coordinator_epoch=coordinator_epoch, now_ms=now_ms)
        self._replica.append(marker, needs_quorum=True)
        self._permits.pop(key, None)
        self._turned_away.pop(key, None)
        return True

    async def _write_first(
        self, producer: ProducerIdAndEpoch, sequence: int, verify: Verify, write: Callable[[], T]
    ) -> T:
        key = producer.producer_id
        # A log takes any sequence from a producer that it does not know, so a later batch could get ahead.
        epoch, due = self._turned_away.get(key, (-1, -1))
        if epoch == producer.epoch and due < sequence:
            raise OutOfOrderSequenceNumber(
                f"Producer {key} sent sequence number {sequence} where {due} was due. Send that batch again."
            )
        try:
            permit = await self._permit(key, verify)
            written = write()
        except CordwoodError as error:
            if error.retriable and sequence >= 0 and key not in self._replica.log.producers.by_id:
                self._turned_away[key] = producer.epoch, sequence
            raise
        self._turned_away.pop(key, None)
        if self._has_open_transaction(producer):
            self._permits[key] = permit
        return written

    async def _permit(self, producer_id: int, verify: Verify) -> LogPoint:
        """Good only until the next `await`."""
        log = self._replica.log
        while True:
            known = log.producers.by_id.get(producer_id)
            permit = await verify()
            self._require_leadership()
            if known and permit.epoch < known.coordinator_epoch:
                raise CoordinatorNotAvailable("The transaction's coordinator has been replaced. Try again.")
            if log.producers.by_id.get(producer_id) is known:  # Or a marker has landed in the meantime.
                return permit

    def _has_open_transaction(self, producer: ProducerIdAndEpoch) -> bool:
        known = self._replica.log.producers.by_id.get(producer.producer_id)
        return known is not None and known.transaction_start >= 0 and known.epoch == producer.epoch

    def _require_leadership(self) -> None:
        if self._replica.leadership is not self.leadership:
            raise NotLeaderOrFollower(
                f"The leader of {self._replica.log.name} has changed. Ask for the metadata again."
            )


class TransactionVerifiers:
    """A verifier for each partition that is led here, from its first use."""

    def __init__(self) -> None:
        self._verifiers: dict[Replica, TransactionVerifier] = {}

    def of(self, replica: Replica) -> TransactionVerifier:
        verifier = self._verifiers.get(replica)
        if verifier is None or verifier.leadership is not replica.leadership:
            verifier = self._verifiers[replica] = TransactionVerifier(replica)
        return verifier

    def drop_unused(self) -> None:
        self._verifiers = {
            key: verifier
            for key, verifier in self._verifiers.items()
            if verifier.leadership is key.leadership
        }
