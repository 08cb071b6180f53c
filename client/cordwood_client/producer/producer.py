"""Writes records to topics."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from cordwood_client.client import Client, Servers
from cordwood_client.errors import CordwoodError, RequestTimedOut
from cordwood_client.local_errors import IllegalState
from cordwood_client.model import GroupMetadata, TopicPartition
from cordwood_client.producer.accumulator import CLOSED, Data, Headers
from cordwood_client.producer.batches import Delivery
from cordwood_client.producer.sender import Sender
from cordwood_client.producer.transaction import Phase, TransactionManager
from cordwood_client.settings import ProducerSettings, Properties
from cordwood_client.transport.group_coordinator import Offsets

logger = logging.getLogger(__name__)

SENDS_PER_TURN = 128
"""A loop of sends gives way this often, so that one batch travels while the next is filled."""
_INTERRUPTED_CLOSE_S = 5.0


class Producer(Client):
    """Batches records and sends them in the background. By default each is written once, in order."""

    def __init__(self, bootstrap_servers: Servers = None, config: Properties | None = None) -> None:
        self._settings = ProducerSettings.from_properties(config or {})
        super().__init__(bootstrap_servers, self._settings)
        self._transaction = (
            TransactionManager(self._cluster, self._settings) if self._settings.transactional_id else None
        )
        self._sender = Sender(self._cluster, self._settings, self._transaction)
        self._accumulator = self._sender.accumulator
        self._queueing = asyncio.Lock()
        self._transacting = asyncio.Lock()
        if self._transaction:
            self._accumulator.refuse(Phase.NEW.value)

    async def send(
        self,
        topic: str,
        value: Data = None,
        *,
        key: Data = None,
        partition: int | None = None,
        timestamp: int | None = None,
        headers: Headers | None = None,
    ) -> Delivery:
        """Queue a record, waiting only if the buffer is full. Await the result for its offset."""
        delivery = self._accumulator.append(topic, value, key, partition, timestamp, headers)
        if delivery is None:
            return await self._send_when_ready(topic, value, key, partition, timestamp, headers)
        if delivery._index % SENDS_PER_TURN == 0:
            await asyncio.sleep(0)
        return delivery

    async def _send_when_ready(
        self,
        topic: str,
        value: Data,
        key: Data,
        partition: int | None,
        timestamp: int | None,
        headers: Headers | None,
    ) -> Delivery:
        """The slow way in: learn the topic's partitions, and wait for room."""
        deadline = time.monotonic() + self._settings.max_block_ms / 1000
        async with self._queueing:  # Sends that wait keep their order.
            while True:
                known = self._cluster.topics.get(topic)
                if known is None or not 0 <= (partition or 0) < len(known.partitions):
                    await self._learn(TopicPartition(topic, partition or 0))
                self._sender.progress.clear()
                if delivery := self._accumulator.append(topic, value, key, partition, timestamp, headers):
                    return delivery
                await self._wait_for_room(deadline)

    async def _learn(self, partition: TopicPartition) -> None:
        self._sender.start()
        await self._cluster.retry(
            lambda: self._cluster.topic_with(partition, auto_create=True), self._settings.max_block_ms
        )

    async def _wait_for_room(self, deadline: float) -> None:
        self._accumulator.hurry()  # No batch may linger on room that others need.
        try:
            async with asyncio.timeout(deadline - time.monotonic()):
                await self._sender.progress.wait()
        except TimeoutError:
            raise RequestTimedOut(
                f"The producer's buffer.memory of {self._settings.buffer_memory:,} bytes stayed full for "
                f"max.block.ms ({self._settings.max_block_ms:,}), so the record was not queued. "
                "Check the broker, or send more slowly."
            ) from None

    async def partition_count(self, topic: str) -> int:
        """How many partitions the topic has. Like `send`, this creates it if the broker allows."""
        await self._learn(TopicPartition(topic, 0))
        return len(self._cluster.topics[topic].partitions)

    async def flush(self) -> None:
        """Wait for every record queued so far. Raises the first failure that no delivery has reported."""
        await self._wait_for_outcomes()
        self._raise_unreported()

    async def init_transactions(self) -> None:
        """Take over `transactional.id`. Its last producer is fenced, and any open transaction aborted."""
        async with self._in_phase(Phase.NEW) as transaction:
            await transaction.initialize()

    async def begin_transaction(self) -> None:
        async with self._in_phase(Phase.READY) as transaction:
            transaction.phase = Phase.OPEN

    async def send_offsets_to_transaction(self, offsets: Offsets, group: GroupMetadata | str) -> None:
        """Commit a group's offsets if and when the transaction commits. Pass `consumer.group_metadata()`."""
        async with self._in_phase(Phase.OPEN) as transaction:
            if offsets:
                await transaction.send_offsets(
                    offsets, GroupMetadata(group) if isinstance(group, str) else group
                )

    async def commit_transaction(self) -> None:
        """Flush, and commit. If anything of the transaction was lost, raise why: it must then be aborted."""
        async with self._in_phase(Phase.OPEN, Phase.COMMITTING) as transaction:
            async with self._queueing:  # Sends that wait for room belong to this transaction.
                self._accumulator.refuse("The transaction is being committed. Begin another first.")
            await self._wait_for_outcomes()
            if transaction.failure:
                transaction.phase = Phase.FAILED
                raise transaction.failure
            await transaction.end(commit=True)

    async def abort_transaction(self) -> None:
        """Drop what has not been sent, and hide the rest from readers with `read_committed`."""
        async with self._in_phase(Phase.OPEN, Phase.FAILED, Phase.ABORTING) as transaction:
            transaction.phase = Phase.ABORTING
            self._accumulator.refuse("The transaction is being aborted. Begin another first.")
            await self._sender.discard(IllegalState("The record's transaction was aborted."))
            async with self._queueing:  # Sends that wait must not end up in the next transaction.
                await transaction.end(commit=False)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        """Commits at the end of the block, or aborts on a failure. The first calls `init_transactions`."""
        await self._enter_transaction()
        try:
            yield
            await self.commit_transaction()
        except BaseException as error:
            await self._abort_after(error)
            raise

    async def _enter_transaction(self) -> None:
        if self._transaction and self._transaction.phase is Phase.NEW:
            await self.init_transactions()
        await self.begin_transaction()

    async def _abort_after(self, error: BaseException | None) -> None:
        """Abort, if there is anything to. Only an ordinary exception is worth a long wait."""
        if not self._transaction or self._transaction.phase not in (Phase.OPEN, Phase.FAILED, Phase.ABORTING):
            return
        if isinstance(error, Exception):
            await self.abort_transaction()
        else:
            with suppress(CordwoodError, TimeoutError):  # The coordinator aborts it in the end.
                async with asyncio.timeout(_INTERRUPTED_CLOSE_S):
                    await self.abort_transaction()

    @asynccontextmanager
    async def _in_phase(self, *phases: Phase) -> AsyncIterator[TransactionManager]:
        if (transaction := self._transaction) is None:
            raise IllegalState("This producer has no transactions. Set transactional.id.")
        async with self._transacting:
            transaction.require(*phases)
            try:
                yield transaction
            finally:
                self._accumulator.refuse(None if transaction.phase is Phase.OPEN else transaction.phase.value)

    async def close(self, timeout: float | None = None) -> None:
        """Flush, for at most `timeout` seconds, and release the connections. Raises as `flush` does.

        An open transaction is aborted.
        """
        self._accumulator.refuse(CLOSED)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self._abort_after(None)
                    await self._wait_for_outcomes()
        finally:
            unsent = RequestTimedOut("The producer was closed before the broker acknowledged the records.")
            try:
                await self._sender.stop(unsent)
            finally:
                await super().close()
        self._raise_unreported()

    async def __aexit__(self, *exc_info: object) -> None:
        error = exc_info[1]
        if error is None:
            await self.close()
            return
        try:  # Ctrl-C and cancellation should not wait long, and no failure here may hide the first.
            await self.close(None if isinstance(error, Exception) else _INTERRUPTED_CLOSE_S)
        except CordwoodError as failure:
            logger.error("Some records were not delivered. %s", failure)

    async def _wait_for_outcomes(self) -> None:
        for batch in self._accumulator.hurry():
            if not batch.is_settled:
                await asyncio.wrap_future(batch.settled)

    def _raise_unreported(self) -> None:
        if failures := self._sender.take_failures():
            count = sum(len(failure.indexes) for failure in failures)
            failures[0].error.add_note(f"Records not delivered since the last flush: {count:,}.")
            raise failures[0].error
