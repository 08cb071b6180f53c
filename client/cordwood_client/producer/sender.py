"""Moves batches from the accumulator to the brokers, with one task for each partition that has any."""

import asyncio
import threading
import time
from contextlib import suppress

from cordwood_client.client import cancel_and_wait
from cordwood_client.errors import CordwoodError
from cordwood_client.model import TopicPartition
from cordwood_client.producer.accumulator import Accumulator
from cordwood_client.producer.batches import Batch, Failed
from cordwood_client.producer.transaction import TransactionManager
from cordwood_client.producer.writer import PartitionWriter, ProducerIds
from cordwood_client.settings import ProducerSettings
from cordwood_client.transport.cluster import Cluster

_MAX_FAILURES_KEPT = 10_000


class Sender:
    def __init__(
        self, cluster: Cluster, settings: ProducerSettings, transaction: TransactionManager | None
    ) -> None:
        self.accumulator = Accumulator(settings, cluster.topics, self._wake_from_any_thread)
        self.progress = asyncio.Event()
        """Set whenever a batch gets its outcome, and so frees room."""
        self._cluster = cluster
        self._settings = settings
        self._ids = transaction or ProducerIds(cluster)
        self._transaction = transaction
        self._loop: asyncio.AbstractEventLoop | None = None
        self._writers: dict[TopicPartition, PartitionWriter] = {}
        self._draining: dict[TopicPartition, tuple[asyncio.Task[None], asyncio.Event]] = {}
        self._failures: list[Failed] = []
        self._stopped = False

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.accumulator.sender_thread = threading.get_ident()

    async def stop(self, reason: CordwoodError) -> None:
        """Stop sending, and fail whatever has no outcome yet."""
        self._stopped = True
        try:
            await cancel_and_wait(task for task, _ in self._draining.values())
        finally:
            self._draining.clear()  # A task that is cancelled before it starts does not take itself out.
            for batch in self.accumulator.take_all():
                self._settle(batch, reason)

    async def discard(self, reason: CordwoodError) -> None:
        """Fail whatever has no outcome yet, forget all failures, and be ready for more."""
        try:
            await self.stop(reason)
        finally:
            self._failures, self._stopped = [], False

    def take_failures(self) -> list[Failed]:
        """The failures of which the user has not been told, oldest first."""
        failures, self._failures = self._failures, []
        return [failure for failure in failures if not failure.reported]

    def _wake_from_any_thread(self, partition: TopicPartition) -> None:
        assert self._loop is not None  # No topic is known before `start`, so nothing can be appended.
        self._loop.call_soon_threadsafe(self._wake, partition)

    def _wake(self, partition: TopicPartition) -> None:
        if partition in self._draining:
            self._draining[partition][1].set()
        elif not self._stopped:
            changed = asyncio.Event()
            self._draining[partition] = asyncio.create_task(self._drain(partition, changed)), changed

    async def _drain(self, partition: TopicPartition, changed: asyncio.Event) -> None:
        if partition not in self._writers:
            self._writers[partition] = PartitionWriter(partition, self._cluster, self._ids, self._settings)
        try:
            while (due_at := self.accumulator.due_at(partition)) is not None:
                if (wait := due_at - time.monotonic()) > 0:
                    changed.clear()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(wait):
                            await changed.wait()
                else:
                    await self._write(self.accumulator.take(partition))
        finally:
            self._draining.pop(partition, None)

    async def _write(self, batch: Batch) -> None:
        failure = None
        try:
            await self._writers[batch.partition].write(batch)
        except Exception as error:  # Whatever went wrong, nobody may be left waiting for this batch.
            failure = CordwoodError(f"Sending to {batch.partition} failed unexpectedly: {error!r}")
            failure.__cause__ = error
        self._settle(batch, failure)

    def _settle(self, batch: Batch, failure: CordwoodError | None) -> None:
        if failure is not None and batch.unsettled():
            batch.outcomes.append(Failed(batch.unsettled(), failure))
        for outcome in batch.outcomes:
            if isinstance(outcome, Failed):
                self._keep(outcome)
        self.accumulator.release(batch)
        batch.settle()
        self.progress.set()

    def _keep(self, failure: Failed) -> None:
        failure.error.__traceback__ = failure.error.__context__ = None  # Their frames hold the records.
        if self._transaction:
            self._transaction.note_failure(failure.error)
        if len(self._failures) >= _MAX_FAILURES_KEPT:
            self._failures = self.take_failures()[: _MAX_FAILURES_KEPT // 2]
        self._failures.append(failure)
