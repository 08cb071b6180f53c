"""The transactional ids of one partition of `__transaction_state`. No I/O, and no clock.

A transaction ends in two steps. Its outcome is stored, which decides it, and the id is given out as a
job. Whoever runs the job puts a marker into each partition, and then calls `complete`.
"""

import math
from collections.abc import Collection, Mapping

from cordwood.config import BrokerConfig
from cordwood.coordinator.machine import Partition, ProducerIdAndEpoch, Step
from cordwood.protocol import wire
from cordwood.transactions import stored
from cordwood.transactions.state import LAST_EPOCH, TransactionListing, TransactionMetadata, TransactionState
from cordwood_client.errors import (
    ConcurrentTransactions,
    InvalidProducerEpoch,
    InvalidProducerIdMapping,
    InvalidRequest,
    InvalidTransactionTimeout,
    InvalidTxnState,
    ProducerFenced,
    TransactionalIdNotFound,
)


class TransactionCoordinator:
    def __init__(self, records: Mapping[bytes, bytes], config: BrokerConfig) -> None:
        self._config = config
        self._known = stored.read_all(records)
        self._times_out_at: dict[str, float] = {}
        self._expiry_at = math.inf
        self.deadline = math.inf

    def resume(self, step: Step) -> None:
        for name, transaction in self._known.items():
            if transaction.state.is_ending:
                step.jobs.append(name)
            elif transaction.state is TransactionState.ONGOING:
                # The last coordinator's clock may have been ahead of this one.
                spent_ms = max(0, step.wall_ms - transaction.started_ms)
                self._times_out_at[name] = step.now + (transaction.timeout_ms - spent_ms) / 1000
        self._expiry_at = step.now
        self.tick(step)

    def tick(self, step: Step) -> None:
        for name in [name for name, at in self._times_out_at.items() if at <= step.now]:
            transaction = self._known[name]
            self._decide(step, name, _in_next_epoch(transaction, transaction.producer), commit=False)
        if self._expiry_at <= step.now:
            self._expire(step)
        self.deadline = min((self._expiry_at, *self._times_out_at.values()))

    def init(
        self, step: Step, name: str, timeout_ms: int, claimed: ProducerIdAndEpoch | None, spare_id: int
    ) -> ProducerIdAndEpoch:
        """Fence whoever had the id. A producer that only wants a new epoch says who it was (KIP-360)."""
        self._check_init(name, timeout_ms)
        known = self._known.get(name)
        producer = ProducerIdAndEpoch(spare_id, 0)
        if known:
            if claimed and claimed not in (known.producer, known.previous, known.successor):
                raise _fenced(name, known, claimed)
            if claimed and claimed == known.previous and known.state is TransactionState.EMPTY:
                return known.producer  # The first reply was lost.
            if known.state is TransactionState.ONGOING:
                self._decide(step, name, _in_next_epoch(known, claimed), commit=False)
            if known.state.is_open:
                raise _still_ending(name)
            if known.producer.epoch + 1 < LAST_EPOCH:
                producer = _in_next_epoch(known, claimed).producer
        self._store(step, name, TransactionMetadata(producer, timeout_ms, previous=claimed))
        return producer

    def _check_init(self, name: str, timeout_ms: int) -> None:
        if not name or not wire.fits_string(name):
            raise InvalidRequest(f"transactional.id must be text of 1 to {wire.MAX_STRING_BYTES:,} bytes.")
        limit = self._config.transaction_max_timeout_ms
        if not 0 < timeout_ms <= limit:
            raise InvalidTransactionTimeout(
                f"transaction.timeout.ms is {timeout_ms}, but must be from 1 to {limit}. "
                "Change it, or the broker's transaction.max.timeout.ms."
            )

    def add(
        self, step: Step, name: str, producer: ProducerIdAndEpoch, partitions: Collection[Partition]
    ) -> None:
        """The first partitions begin a transaction, and start its timeout."""
        known = self._owned(name, producer)
        if known.state.is_ending:
            raise _still_ending(name)
        _require_spare_epoch(name, producer)
        if known.partitions.issuperset(partitions):
            return
        if known.state is not TransactionState.ONGOING:
            known = known._replace(state=TransactionState.ONGOING, started_ms=step.wall_ms, previous=None)
            self._times_out_at[name] = step.now + known.timeout_ms / 1000
            self.deadline = min(self.deadline, self._times_out_at[name])
        self._store(step, name, known._replace(partitions=known.partitions.union(partitions)))

    def verify(self, name: str, producer: ProducerIdAndEpoch, partition: Partition) -> None:
        """Raise unless a marker is sure to follow what this producer writes to the partition now."""
        known = self._owned(name, producer)
        if known.state is not TransactionState.ONGOING or partition not in known.partitions:
            raise InvalidTxnState(
                f"Partition {partition[0]}-{partition[1]} is not in an open transaction of {name[:200]!r}. "
                "Add it to one before writing."
            )

    def end(
        self,
        step: Step,
        name: str,
        producer: ProducerIdAndEpoch,
        *,
        commit: bool,
        new_epoch: bool,
        spare_id: int | None = None,
    ) -> ProducerIdAndEpoch:
        """Decide the outcome. `new_epoch` shuts out whatever of this transaction is still on its way.

        If that epoch is the last, the producer goes on with `spare_id`.
        """
        known = self._known.get(name)
        if new_epoch and known and producer == known.previous and known.state is not TransactionState.EMPTY:
            return _repeated(name, known, commit=commit)
        known = self._owned(name, producer)
        if not new_epoch:
            if known.state is not TransactionState.ONGOING:
                return _repeated(name, known, commit=commit)
        elif known.state.is_ending:
            raise _still_ending(name)
        elif commit and known.state is not TransactionState.ONGOING:
            raise _nothing_open(name)
        else:  # An abort needs no open transaction: the request that would open it may be late.
            _require_spare_epoch(name, producer)
            known = _in_next_epoch(known, producer)
            known = known._replace(next_id=spare_id if known.producer.epoch == LAST_EPOCH else None)
        self._decide(step, name, known, commit=commit)
        return known.successor

    def complete(self, step: Step, name: str) -> None:
        """Every partition has committed its marker."""
        known = self._known[name]
        state = TransactionState.COMPLETE_COMMIT if known.state.committed else TransactionState.COMPLETE_ABORT
        self._store(
            step,
            name,
            known._replace(state=state, partitions=frozenset(), producer=known.successor, next_id=None),
        )

    def describe(self, name: str) -> TransactionMetadata:
        if known := self._known.get(name):
            return known
        raise TransactionalIdNotFound(
            f"No producer has used the transactional id {name[:200]!r} lately. Check its spelling."
        )

    def listing(self) -> list[TransactionListing]:
        return [
            TransactionListing(name, each.producer.producer_id, each.state, each.started_ms)
            for name, each in self._known.items()
        ]

    def _owned(self, name: str, producer: ProducerIdAndEpoch) -> TransactionMetadata:
        known = self._known.get(name)
        if known and known.next_id == producer.producer_id:
            raise _still_ending(name)
        if known is None or known.producer.producer_id != producer.producer_id:
            raise InvalidProducerIdMapping(
                f"The transactional id {name[:200]!r} does not belong to producer {producer.producer_id}: "
                "it has expired, or another has it. Start a new producer."
            )
        if known.producer != producer:
            raise _fenced(name, known, producer)
        return known

    def _decide(self, step: Step, name: str, transaction: TransactionMetadata, *, commit: bool) -> None:
        self._times_out_at.pop(name, None)
        state = TransactionState.PREPARE_COMMIT if commit else TransactionState.PREPARE_ABORT
        self._store(step, name, transaction._replace(state=state))
        step.jobs.append(name)

    def _store(self, step: Step, name: str, transaction: TransactionMetadata) -> None:
        transaction = self._known[name] = transaction._replace(updated_ms=step.wall_ms)
        step.writes.append((stored.key(name), stored.value(transaction)))

    def _expire(self, step: Step) -> None:
        config = self._config
        self._expiry_at = step.now + config.transaction_remove_expired_transaction_cleanup_interval_ms / 1000
        limit_ms = step.wall_ms - config.transactional_id_expiration_ms
        for name, transaction in list(self._known.items()):
            if transaction.updated_ms > step.wall_ms:  # The clock has gone back.
                self._known[name] = transaction._replace(updated_ms=step.wall_ms)
            elif transaction.updated_ms <= limit_ms and not transaction.state.is_open:
                del self._known[name]
                step.writes.append((stored.key(name), None))


def _in_next_epoch(
    transaction: TransactionMetadata, previous: ProducerIdAndEpoch | None
) -> TransactionMetadata:
    producer_id, epoch = transaction.producer
    return transaction._replace(producer=ProducerIdAndEpoch(producer_id, epoch + 1), previous=previous)


def _repeated(name: str, known: TransactionMetadata, *, commit: bool) -> ProducerIdAndEpoch:
    if known.state.committed is None:
        raise _nothing_open(name)
    if known.state.committed != commit:
        outcome = "aborted, by its producer or its timeout" if commit else "committed"
        raise InvalidTxnState(f"The transaction of {name[:200]!r} was already {outcome}. Begin another.")
    return known.successor


def _require_spare_epoch(name: str, producer: ProducerIdAndEpoch) -> None:
    if producer.epoch == LAST_EPOCH:
        raise InvalidProducerEpoch(
            f"Producer {producer.producer_id} has used up its epochs. Initialize {name[:200]!r} again."
        )


def _fenced(name: str, known: TransactionMetadata, producer: ProducerIdAndEpoch) -> ProducerFenced:
    if producer == known.previous:
        return ProducerFenced(
            f"The transaction of {name[:200]!r} in epoch {producer.epoch} is over: it was ended, or took "
            f"longer than transaction.timeout.ms ({known.timeout_ms:,}). Abort it, and begin another."
        )
    return ProducerFenced(
        f"The transactional id {name[:200]!r} is in epoch {known.producer.epoch}, not {producer.epoch}: "
        "another producer has taken it over. Close this one."
    )


def _nothing_open(name: str) -> InvalidTxnState:
    return InvalidTxnState(f"{name[:200]!r} has no open transaction to end. Add a partition to begin one.")


def _still_ending(name: str) -> ConcurrentTransactions:
    return ConcurrentTransactions(
        f"The last transaction of {name[:200]!r} is still being ended in its partitions. Try again."
    )
