"""The records of `__transaction_state`, in the format of Kafka 4."""

import logging
from collections.abc import Mapping

from cordwood.coordinator.machine import Partition, ProducerIdAndEpoch
from cordwood.protocol import records as wire
from cordwood.transactions.state import TransactionMetadata, TransactionState

logger = logging.getLogger(__name__)

_KEY_VERSION, _VALUE_VERSION = 0, 1
_STATES = tuple(TransactionState)
_NO_TAGS = b"\0"
_PREVIOUS_TAG = 10_000
"""Our own, far from Kafka's. Its readers pass over tags that they do not know."""


def key(transactional_id: str) -> bytes:
    return wire.int16(_KEY_VERSION) + wire.string(transactional_id)


def value(transaction: TransactionMetadata) -> bytes:
    topics = [
        wire.compact_string(topic) + wire.compact_array([*map(wire.int32, indexes)]) + _NO_TAGS
        for topic, indexes in transaction.indexes_by_topic.items()
    ]
    previous = transaction.previous
    return b"".join(
        (
            wire.int16(_VALUE_VERSION),
            _identity_bytes(transaction.producer),
            wire.int32(transaction.timeout_ms),
            bytes([_STATES.index(transaction.state)]),
            wire.compact_array(topics),
            wire.int64(transaction.updated_ms),
            wire.int64(transaction.started_ms),
            wire.tags({_PREVIOUS_TAG: _identity_bytes(previous)} if previous else {}),
        )
    )


def read_all(records: Mapping[bytes, bytes]) -> dict[str, TransactionMetadata]:
    """Like Kafka, pass over kinds of record that a later release may add."""
    found = {}
    for key_bytes, value_bytes in records.items():
        name = wire.RecordReader(key_bytes)
        try:
            if name.int16() == _KEY_VERSION:
                found[name.string()] = _transaction(wire.RecordReader(value_bytes))
        except ValueError as error:
            logger.error("Ignoring the transaction record with key %r, since %s.", key_bytes[:200], error)
    return found


def _identity_bytes(identity: ProducerIdAndEpoch) -> bytes:
    return wire.int64(identity.producer_id) + wire.int16(identity.epoch)


def _identity(reader: wire.RecordReader) -> ProducerIdAndEpoch:
    return ProducerIdAndEpoch(reader.int64(), reader.int16())


def _transaction(reader: wire.RecordReader) -> TransactionMetadata:
    reader.expect_version(_VALUE_VERSION)
    producer, timeout_ms, status = _identity(reader), reader.int32(), reader.take(1)[0]
    if status >= len(_STATES):
        raise ValueError(f"its state is the unknown {status}")
    partitions: set[Partition] = set()
    for _ in reader.compact_items():
        topic = reader.compact_string()
        partitions.update((topic, reader.int32()) for _ in reader.compact_items())
        reader.tags()
    times = reader.int64(), reader.int64()
    tagged = reader.tags().get(_PREVIOUS_TAG)
    previous = _identity(wire.RecordReader(tagged)) if tagged else None
    return TransactionMetadata(producer, timeout_ms, _STATES[status], frozenset(partitions), *times, previous)
