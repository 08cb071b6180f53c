"""Gathers records into batches. It does no I/O, and any thread may append."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence

from cordwood_client.errors import InvalidRecord, MessageTooLarge
from cordwood_client.key_hash import partition_for_key
from cordwood_client.local_errors import IllegalState
from cordwood_client.model import Topic, TopicPartition
from cordwood_client.producer.batches import Batch, Delivery
from cordwood_client.producer.partitioner import RoundRobinPartitioner, StickyPartitioner
from cordwood_client.settings import ProducerSettings

Data = bytes | bytearray | memoryview | str | None
Headers = Mapping[str, Data] | Sequence[tuple[str, Data]]

CLOSED = "This producer is closed. Make a new one."

# About what the batch format adds to a record, and to each of its headers.
_RECORD_OVERHEAD = 10
_HEADER_OVERHEAD = 4


class Accumulator:
    """`on_change` is told, on the appending thread, of each partition with a new or hurried batch."""

    def __init__(
        self,
        settings: ProducerSettings,
        topics: Mapping[str, Topic],
        on_change: Callable[[TopicPartition], None],
    ) -> None:
        self.sender_thread = 0
        self._topics = topics
        self._on_change = on_change
        self._settings = settings
        self._largest = min(settings.max_request_size, settings.buffer_memory)
        self._batch_size = min(settings.batch_size, self._largest)
        self._lock = threading.Lock()
        self._free = settings.buffer_memory
        self._refusal: str | None = None
        chosen = settings.partitioner_class
        self._ignores_keys = chosen != "DefaultPartitioner" if chosen else settings.partitioner_ignore_keys
        self._partitioners: dict[str, RoundRobinPartitioner | StickyPartitioner] = defaultdict(
            RoundRobinPartitioner
            if chosen == "RoundRobinPartitioner"
            else lambda: StickyPartitioner(self._batch_size)
        )
        self._waiting: dict[TopicPartition, deque[Batch]] = defaultdict(deque)
        self._open: dict[tuple[str, int], Batch] = {}
        self._unsettled: dict[Batch, None] = {}

    def append(
        self,
        topic: str,
        value: Data,
        key: Data,
        partition: int | None,
        timestamp: int | None,
        headers: Headers | None,
    ) -> Delivery | None:
        """Add a record. None means not yet: the partition is not known, or the buffer is full."""
        # This runs once per record, so the common case calls as little as it can.
        size = _RECORD_OVERHEAD
        if value is not None:
            value = value if isinstance(value, bytes) else _as_bytes(value, "value")
            size += len(value)
        if key is not None:
            key = key if isinstance(key, bytes) else _as_bytes(key, "key")
            size += len(key)
        pairs = _header_pairs(headers) if headers else ()
        if pairs:
            size += sum(_HEADER_OVERHEAD + len(name) + len(data or b"") for name, data in pairs)
        if size > self._largest:
            raise self._too_large(size)
        timestamp = time.time_ns() // 1_000_000 if timestamp is None else _checked_timestamp(timestamp)
        known = self._topics.get(topic)
        with self._lock:
            if self._refusal:
                raise IllegalState(self._refusal)
            if known is None or size > self._free:
                return None
            count = len(known.partitions)
            if partition is not None:
                if not 0 <= partition < count:
                    return None
            elif count == 1:
                partition = 0
            elif key is None or self._ignores_keys:
                partition = self._partitioners[topic].choose(known, size)
            else:
                partition = partition_for_key(key, count)
            batch = self._open.get((topic, partition))
            if batch is None or batch.size + size > self._batch_size:
                batch = self._begin_batch(TopicPartition(topic, partition))
            self._free -= size
            batch.size += size
            batch.rows.append((key, value, timestamp, pairs))
            return Delivery(batch, len(batch.rows) - 1)

    def _begin_batch(self, partition: TopicPartition) -> Batch:
        batch = Batch(partition, self.sender_thread, self._settings.linger_ms)
        self._on_change(partition)
        self._waiting[partition].append(batch)
        self._open[partition] = batch
        self._unsettled[batch] = None
        return batch

    def _too_large(self, size: int) -> MessageTooLarge:
        limit = "max.request.size" if size > self._settings.max_request_size else "buffer.memory"
        return MessageTooLarge(
            f"The record takes {size:,} bytes, which is over the producer's {limit} of {self._largest:,}. "
            f"Send less, or raise {limit} and the topic's max.message.bytes."
        )

    def due_at(self, partition: TopicPartition) -> float | None:
        """When the partition's oldest batch should go, on the monotonic clock. None if it has none."""
        with self._lock:
            waiting = self._waiting[partition]
            if not waiting:
                return None
            oldest = waiting[0]
            full = self._open.get(partition) is not oldest or oldest.size >= self._batch_size
            return oldest.created_at if full else oldest.due_at

    def take(self, partition: TopicPartition) -> Batch:
        """Remove the partition's oldest batch, which accepts no more records."""
        with self._lock:
            batch = self._waiting[partition].popleft()
            if self._open.get(partition) is batch:
                del self._open[partition]
            return batch

    def release(self, batch: Batch) -> None:
        """Give back the room of a batch that has its outcome."""
        with self._lock:
            self._free += batch.size
            del self._unsettled[batch]

    def hurry(self) -> list[Batch]:
        """Make every batch due now, and return all that have no outcome yet, oldest first."""
        with self._lock:
            for batch in self._open.values():
                if batch.due_at > batch.created_at:
                    batch.due_at = batch.created_at
                    self._on_change(batch.partition)
            return list(self._unsettled)

    def refuse(self, reason: str | None) -> None:
        """Take no more records, for this reason. None lets them in again."""
        with self._lock:
            if self._refusal != CLOSED:
                self._refusal = reason

    def take_all(self) -> list[Batch]:
        """Remove the batches that wait, and return all that have no outcome yet."""
        with self._lock:
            self._waiting.clear()
            self._open.clear()
            return list(self._unsettled)


def _as_bytes(data: object, part: str) -> bytes:
    if isinstance(data, str):
        return data.encode()
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes(data)
    raise TypeError(
        f"A record's {part} must be bytes, str or None, not {type(data).__name__}. Encode it first."
    )


def _header_pairs(headers: Headers) -> tuple[tuple[str, bytes | None], ...]:
    pairs = []
    for name, data in headers.items() if isinstance(headers, Mapping) else headers:
        if not isinstance(name, str):
            raise TypeError(f"A header's name must be str, not {type(name).__name__}.")
        name.encode()  # Fail this record now, and not its whole batch later.
        pairs.append((name, None if data is None else _as_bytes(data, "header value")))
    return tuple(pairs)


def _checked_timestamp(timestamp: object) -> int:
    if not isinstance(timestamp, int) or isinstance(timestamp, bool) or not 0 <= timestamp < 2**63:
        raise InvalidRecord(f"{timestamp!r} is not a timestamp. Give whole milliseconds since 1970.")
    return timestamp
