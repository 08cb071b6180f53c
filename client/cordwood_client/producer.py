"""Writes records to topics."""

import asyncio
import logging
import time
from contextlib import suppress

from cordwood_client.accumulator import Data, Headers
from cordwood_client.batches import Delivery
from cordwood_client.client import Client, Servers
from cordwood_client.errors import CordwoodError, RequestTimedOut
from cordwood_client.model import TopicPartition
from cordwood_client.sender import Sender
from cordwood_client.settings import ProducerSettings, Properties

logger = logging.getLogger(__name__)

SENDS_PER_TURN = 128
"""A loop of sends gives way this often, so that one batch travels while the next is filled."""
_INTERRUPTED_CLOSE_S = 5.0


class Producer(Client):
    """Batches records and sends them in the background. By default each is written once, in order."""

    def __init__(self, bootstrap_servers: Servers = None, config: Properties | None = None) -> None:
        self._settings = ProducerSettings.from_properties(config or {})
        super().__init__(bootstrap_servers, self._settings)
        self._sender = Sender(self._cluster, self._settings)
        self._accumulator = self._sender.accumulator
        self._queueing = asyncio.Lock()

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

    async def close(self, timeout: float | None = None) -> None:
        """Flush, for at most `timeout` seconds, and release the connections. Raises as `flush` does."""
        self._accumulator.close()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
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
