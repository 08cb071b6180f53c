"""The records of `__transaction_state`, in the format of Kafka 4."""

import logging
from collections.abc import Mapping
from struct import Struct

from cordwood.coordinator.machine import ProducerIdAndEpoch
from cordwood.protocol.codec import Codec, Field
from cordwood.protocol.stored import TRANSACTION_KEY, TRANSACTION_VALUE, Versioned
from cordwood.protocol.wire import BadRequest
from cordwood.transactions.state import TransactionMetadata, TransactionState

logger = logging.getLogger(__name__)

_VERSION = 1
_STATES = tuple(TransactionState)
_PAIR = Struct(">qh")
_PRODUCER = Codec(lambda reader: ProducerIdAndEpoch(*reader.unpack(_PAIR)), lambda pair: _PAIR.pack(*pair))
# The tag is our own, far from Kafka's. Its readers pass over tags that they do not know.
_VALUE = Versioned(
    range(_VERSION, _VERSION + 1),
    [*TRANSACTION_VALUE.fields, Field("previous", _PRODUCER, tag=10_000)],
    _VERSION,
)


def key(transactional_id: str) -> bytes:
    return TRANSACTION_KEY.encode(0, {"transactionalId": transactional_id})


def value(transaction: TransactionMetadata) -> bytes:
    topics = transaction.indexes_by_topic.items()
    fields = {
        "producerId": transaction.producer.producer_id,
        "producerEpoch": transaction.producer.epoch,
        "transactionTimeoutMs": transaction.timeout_ms,
        "transactionStatus": _STATES.index(transaction.state),
        "transactionPartitions": [{"topic": topic, "partitionIds": indexes} for topic, indexes in topics],
        "transactionLastUpdateTimestampMs": transaction.updated_ms,
        "transactionStartTimestampMs": transaction.started_ms,
        "nextProducerId": transaction.next_id,
        "previous": transaction.previous,
    }
    return _VALUE.encode(_VERSION, fields)


def read_all(records: Mapping[bytes, bytes]) -> dict[str, TransactionMetadata]:
    """Like Kafka, pass over kinds of record that a later release may add."""
    found = {}
    for key_bytes, value_bytes in records.items():
        try:
            if TRANSACTION_KEY.is_type_of(key_bytes):
                found[TRANSACTION_KEY.decode(key_bytes)[1]["transactionalId"]] = _transaction(value_bytes)
        except BadRequest as error:
            logger.error("Ignoring the transaction record with key %r, since %s.", key_bytes[:200], error)
    return found


def _transaction(data: bytes) -> TransactionMetadata:
    _, fields = _VALUE.decode(data)
    if not 0 <= (status := fields["transactionStatus"]) < len(_STATES):
        raise BadRequest(f"its state is the unknown {status}")
    topics = fields["transactionPartitions"] or ()
    return TransactionMetadata(
        ProducerIdAndEpoch(fields["producerId"], fields["producerEpoch"]),
        fields["transactionTimeoutMs"],
        _STATES[status],
        frozenset((each["topic"], index) for each in topics for index in each["partitionIds"]),
        fields["transactionLastUpdateTimestampMs"],
        fields["transactionStartTimestampMs"],
        fields.get("previous"),
        fields.get("nextProducerId"),
    )
