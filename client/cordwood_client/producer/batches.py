"""A batch of records on its way to one partition, and the outcome of each record in it."""

import asyncio
import concurrent.futures
import threading
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, Self

from cordwood_client.errors import CordwoodError
from cordwood_client.local_errors import IllegalState
from cordwood_client.model import RecordMetadata, TopicPartition

Row = tuple[bytes | None, bytes | None, int, tuple[tuple[str, bytes | None], ...]]
"""Key, value, timestamp and headers: a record as the protocol takes it."""


@dataclass(frozen=True, slots=True)
class Written:
    indexes: range
    base_offset: int
    log_append_time: int | None


@dataclass(slots=True)
class Failed:
    indexes: range
    error: CordwoodError
    reported: bool = False
    """Whether the user has been told, through a delivery or by a flush."""


class Batch:
    __slots__ = (
        "created_at",
        "due_at",
        "is_settled",
        "outcomes",
        "partition",
        "rows",
        "sender_thread",
        "settled",
        "size",
    )

    def __init__(self, partition: TopicPartition, sender_thread: int, linger_ms: int) -> None:
        self.partition = partition
        self.sender_thread = sender_thread
        self.created_at = time.monotonic()
        self.due_at = self.created_at + linger_ms / 1000
        self.rows: list[Row] = []
        self.size = 0
        self.outcomes: list[Written | Failed] = []
        self.is_settled = False  # Asking the future takes a lock, which is too dear for every record.
        # One future serves the whole batch and any thread. Once running, no single waiter can cancel it.
        self.settled: concurrent.futures.Future[None] = concurrent.futures.Future()
        self.settled.set_running_or_notify_cancel()

    def settle(self) -> None:
        self.is_settled = True
        self.settled.set_result(None)

    def unsettled(self) -> range:
        """The records without an outcome. Outcomes are added in the order of the records."""
        return range(self.outcomes[-1].indexes.stop if self.outcomes else 0, len(self.rows))


class Delivery:
    """The future outcome of one `send`. Await it, or in blocking code call `result`."""

    __slots__ = ("_batch", "_index")

    def __init__(self, batch: Batch, index: int) -> None:
        self._batch = batch
        self._index = index

    def __await__(self) -> Generator[Any, None, RecordMetadata]:
        if not self.done():
            yield from asyncio.wrap_future(self._batch.settled).__await__()
        return self.result()

    def done(self) -> bool:
        return self._batch.is_settled

    def result(self, timeout: float | None = None) -> RecordMetadata:
        """Where the record was written. Raises why it was not, or TimeoutError after `timeout` seconds."""
        batch = self._batch
        if not batch.is_settled:
            if threading.get_ident() == batch.sender_thread:
                raise IllegalState("Waiting here would stop the record from being sent. Await the delivery.")
            batch.settled.result(timeout)
        for outcome in batch.outcomes:
            if self._index in outcome.indexes:
                break
        if isinstance(outcome, Failed):
            outcome.reported = True
            raise outcome.error.with_traceback(None)
        offset = outcome.base_offset + self._index - outcome.indexes.start
        timestamp = batch.rows[self._index][2] if outcome.log_append_time is None else outcome.log_append_time
        return RecordMetadata(*batch.partition, offset, timestamp)

    def add_done_callback(self, callback: Callable[[Self], object]) -> None:
        """Call `callback(delivery)` once there is an outcome. It runs on the event loop: keep it short."""
        self._batch.settled.add_done_callback(lambda _: callback(self))
