"""Writes one partition's batches, one at a time, so that retries can neither repeat nor reorder records."""

import asyncio
import itertools
import time
from collections.abc import Sequence

from cordwood_client.errors import (
    BrokerNotAvailable,
    CordwoodError,
    InvalidRecord,
    InvalidTimestamp,
    LeaderNotAvailable,
    MessageTooLarge,
    NotLeaderOrFollower,
    OutOfOrderSequenceNumber,
    RecordListTooLarge,
    RequestTimedOut,
)
from cordwood_client.model import TopicPartition
from cordwood_client.producer.batches import Batch, Failed, Row, Written
from cordwood_client.producer.transaction import TransactionManager
from cordwood_client.settings import INT_MAX, MAX_EPOCH, ProducerSettings
from cordwood_client.transport.cluster import Cluster, backoff_delays
from cordwood_client.transport.http import Request, partition_path

_RECORD_FAULTS = (MessageTooLarge, RecordListTooLarge, InvalidRecord, InvalidTimestamp)
"""Refusals for which some records of a batch may be to blame, and not the others."""


def split(rows: Sequence[Row], indexes: range, refusal: CordwoodError) -> list[range]:
    """Cut refused records into runs that the broker may judge differently. One run means all are at fault."""
    if isinstance(refusal, MessageTooLarge | RecordListTooLarge):
        middle = len(indexes) // 2
        return [half for half in (indexes[:middle], indexes[middle:]) if half]

    def trait(index: int) -> object:
        key, _, timestamp, _ = rows[index]
        return timestamp if isinstance(refusal, InvalidTimestamp) else key is None

    runs = (list(run) for _, run in itertools.groupby(indexes, trait))
    return [range(run[0], run[-1] + 1) for run in runs]


class ProducerIds:
    """Gets the id that a producer's partitions share."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._lock = asyncio.Lock()
        self._current: tuple[int, int] | None = None

    async def other_than(self, spent_id: int | None) -> tuple[int, int]:
        """A producer id and its first epoch."""
        async with self._lock:
            if self._current is None or self._current[0] == spent_id:
                try:
                    reply = await self._cluster.send_to_any(Request("POST", "/v1/producers", {}))
                except CordwoodError as error:
                    # No record has left, so a failure that may pass must not use up a retry.
                    raise BrokerNotAvailable(str(error)) if error.retriable else error from None
                self._current = reply["producer_id"], reply["producer_epoch"]
            return self._current


class PartitionWriter:
    def __init__(
        self,
        partition: TopicPartition,
        cluster: Cluster,
        ids: ProducerIds | TransactionManager,
        settings: ProducerSettings,
    ) -> None:
        self._partition = partition
        self._cluster = cluster
        self._ids = ids
        self._settings = settings
        self._producer_id: int | None = None
        self._epoch = 0
        self._sequence = 0
        self._last_failure: CordwoodError | None = None
        self._may_be_written = False
        """Whether a request for the present batch had an outcome that we do not know."""

    async def write(self, batch: Batch) -> None:
        """Give every record of the batch its outcome."""
        self._may_be_written = False
        timeout_ms = self._settings.delivery_timeout_ms
        remaining = batch.created_at + timeout_ms / 1000 - time.monotonic()
        try:
            if remaining <= 0:
                raise TimeoutError
            async with asyncio.timeout(remaining):
                await self._write_runs(batch)
            return
        except TimeoutError:
            failure: CordwoodError = RequestTimedOut(
                f"Records for {self._partition} were not acknowledged within delivery.timeout.ms "
                f"({timeout_ms:,}). {self._last_failure or 'Send less, or raise it.'}"
            )
        except CordwoodError as error:
            failure = error
        batch.outcomes.append(Failed(batch.unsettled(), failure))
        self._begin_epoch()

    async def _write_runs(self, batch: Batch) -> None:
        runs = [range(len(batch.rows))] if batch.rows else []  # Ctrl-C can leave a new batch empty.
        while runs:
            run = runs.pop()
            try:
                batch.outcomes.append(await self._write_with_retries(batch.rows, run))
            except _RECORD_FAULTS as refusal:  # Nothing was written, so the sequence stands.
                parts = split(batch.rows, run, refusal)
                if len(parts) == 1:
                    batch.outcomes.append(Failed(run, refusal))
                else:
                    runs += reversed(parts)

    async def _write_with_retries(self, rows: list[Row], run: range) -> Written:
        retries = self._settings.retries
        delays = backoff_delays(self._settings)
        while True:
            try:
                return await self._write_once(rows, run)
            except OutOfOrderSequenceNumber:
                # The broker has lost earlier batches. Starting afresh is safe if this one never got there.
                if self._may_be_written or self._sequence == 0 or isinstance(self._ids, TransactionManager):
                    raise
                self._begin_epoch()
            except CordwoodError as error:
                self._last_failure = error
                if not error.retriable:
                    raise
                if not isinstance(error, BrokerNotAvailable | LeaderNotAvailable):
                    self._may_be_written = True
                    # Following a leader that moves is not a retry, provided that a repeat is harmless.
                    if not (isinstance(error, NotLeaderOrFollower) and self._settings.enable_idempotence):
                        retries -= 1
                if retries < 0:
                    raise
                await asyncio.sleep(next(delays))

    async def _write_once(self, rows: list[Row], run: range) -> Written:
        settings = self._settings
        body = {
            "records": rows[run.start : run.stop],
            "acks": settings.acks,
            "timeout_ms": min(settings.request_timeout_ms, INT_MAX),
            "compression": settings.compression_type,
        }
        if isinstance(self._ids, TransactionManager):
            producer = await self._ids.enlist(self._partition)
            if producer != (self._producer_id, self._epoch):
                (self._producer_id, self._epoch), self._sequence = producer, 0
            body["transactional_id"] = self._ids.id
        elif settings.enable_idempotence and (self._producer_id is None or self._epoch > MAX_EPOCH):
            self._producer_id, self._epoch = await self._ids.other_than(self._producer_id)
        if settings.enable_idempotence:
            body.update(producer_id=self._producer_id, producer_epoch=self._epoch, sequence=self._sequence)
        request = Request("POST", f"{partition_path(self._partition)}/records", body)
        reply = await self._cluster.send_to_leader(self._partition, request, auto_create=True)
        self._sequence = (self._sequence + len(run)) & INT_MAX
        self._last_failure = None
        return Written(run, reply["base_offset"], reply["log_append_time"])

    def _begin_epoch(self) -> None:
        """Stop depending on what the broker has. This also shuts out a request still on its way."""
        if not isinstance(self._ids, TransactionManager):  # Whose abort does the same.
            self._epoch += 1
            self._sequence = 0
