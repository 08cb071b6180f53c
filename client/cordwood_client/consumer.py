"""Reads records from topics."""

import asyncio
import logging
import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Self

from cordwood_client.client import Client, Servers, cancel_and_wait, gather
from cordwood_client.cluster import backoff_delays
from cordwood_client.errors import CordwoodError, OffsetOutOfRange, UnknownTopicOrPartition
from cordwood_client.fetcher import Fetcher
from cordwood_client.local_errors import IllegalState, NoOffsetForPartition
from cordwood_client.model import Record, Topic, TopicPartition
from cordwood_client.settings import ConsumerSettings, Properties
from cordwood_client.subscription import Subscription

logger = logging.getLogger(__name__)

Partitions = Iterable[tuple[str, int]]
"""TopicPartitions, or plain `(topic, partition)` pairs."""

_MIN_WATCH_INTERVAL_S = 0.01


class Consumer(Client):
    """Reads the partitions that it is assigned or subscribed to, in order within each."""

    def __init__(self, bootstrap_servers: Servers = None, config: Properties | None = None) -> None:
        self._settings = ConsumerSettings.from_properties(config or {})
        super().__init__(bootstrap_servers, self._settings)
        self._stale = asyncio.Event()
        self._fetcher = Fetcher(self._cluster, self._settings, self._stale.set)
        self._subscription: Subscription | None = None
        self._assigned: dict[TopicPartition, str] = {}
        """Each partition being read, with the id of its topic, which tells a recreated topic from the old."""
        self._watcher: asyncio.Task[None] | None = None
        self._changing = asyncio.Lock()
        self._closed = False

    async def assign(self, partitions: Partitions) -> None:
        """Read exactly these partitions. New ones start where `auto.offset.reset` says, as of now."""
        wanted = _topic_partitions(partitions)
        for partition in wanted:
            await self._cluster.retry(partial(self._cluster.topic_with, partition))
        await self._change_to(Subscription(partitions=tuple(wanted)))

    async def subscribe(self, topics: str | Iterable[str] | re.Pattern[str]) -> None:
        """Read every partition of these topics, or of those whose whole name matches a compiled pattern.

        Partitions and topics that appear later are read too, from their beginning.
        """
        if isinstance(topics, re.Pattern):
            await self._change_to(Subscription(pattern=topics))
        else:
            await self._change_to(
                Subscription(topics=(topics,) if isinstance(topics, str) else tuple(topics))
            )

    async def partitions_for(self, topic: str) -> list[TopicPartition]:
        """All the partitions that the topic has now."""
        self._cluster.distrust(topic)
        return (await self._cluster.retry(partial(self._cluster.topic, topic))).topic_partitions()

    def assignment(self) -> list[TopicPartition]:
        return sorted(self._assigned)

    def position(self, partition: tuple[str, int]) -> int:
        """The offset from which the next record of the partition will come."""
        assigned = self._require_assigned(partition)
        position = self._fetcher.prefetched.positions.get(assigned)
        if position is None:
            raise _no_offset(assigned)
        return position

    def seek(self, partition: tuple[str, int], offset: int) -> None:
        """Read the partition from this offset, or from the first record after it if it was compacted away."""
        if offset < 0:
            raise OffsetOutOfRange(
                f"Cannot seek to {offset}: offsets start at 0. Use seek_to_end for the end."
            )
        self._fetcher.move({self._require_assigned(partition): offset})

    async def seek_to_beginning(self, partitions: Partitions | None = None) -> None:
        """Go to the oldest record of these partitions, or of all assigned ones."""
        self._seek_all(await self.beginning_offsets(partitions))

    async def seek_to_end(self, partitions: Partitions | None = None) -> None:
        """Skip all that has been written so far to these partitions, or to all assigned ones."""
        self._seek_all(await self.end_offsets(partitions))

    async def beginning_offsets(self, partitions: Partitions | None = None) -> dict[TopicPartition, int]:
        return await self._edge_offsets(self.assignment() if partitions is None else partitions, "earliest")

    async def end_offsets(self, partitions: Partitions | None = None) -> dict[TopicPartition, int]:
        """For each partition, the position of a consumer that has read everything."""
        return await self._edge_offsets(self.assignment() if partitions is None else partitions, "latest")

    async def offsets_for_times(
        self, times: Mapping[TopicPartition, int] | Mapping[tuple[str, int], int]
    ) -> dict[TopicPartition, int | None]:
        """For each partition, the first offset at or after a time in ms, or None if all records are older."""
        partitions = _topic_partitions(times)
        offsets = await gather(map(self._cluster.offset, partitions, times.values()))
        return dict(zip(partitions, offsets, strict=True))

    async def poll(self, timeout: float | None = None, max_records: int | None = None) -> list[Record]:
        """The next records, as soon as there are any. After `timeout` seconds without, an empty list."""
        await asyncio.sleep(0)  # A loop of polls must not starve the fetches, or the rest of the program.
        deadline = deadline_after(timeout)
        while not (records := self._take(max_records)) and await self._wait(deadline):
            pass
        return records

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Record:
        while not self._closed:
            if records := self._take(1):
                return records[0]
            await self._wait()
        raise StopAsyncIteration

    async def close(self) -> None:
        """Release the connections, and end any iteration."""
        self._closed = True
        try:
            await cancel_and_wait([self._watcher] if self._watcher else [])
            await self._fetcher.close()
        finally:
            await super().close()

    def _take(self, max_records: int | None) -> list[Record]:
        """Hand out what has arrived. Unlike the other methods, this one is safe on any thread."""
        if self._closed:
            raise IllegalState("This consumer is closed. Make a new one.")
        if max_records is not None and max_records < 1:
            raise ValueError(f"max_records must be at least 1, not {max_records}.")
        return self._fetcher.prefetched.take(max_records or self._settings.max_poll_records)

    async def _wait(self, deadline: float | None = None) -> bool:
        """Wait until there may be something to take; False at the deadline. Cancelling loses nothing."""
        if self._subscription is None:
            raise IllegalState("The consumer has nothing to read. Call subscribe or assign first.")
        if unplaced := self._assigned.keys() - self._fetcher.prefetched.positions.keys():
            raise _no_offset(min(unplaced))
        with suppress(TimeoutError):
            async with asyncio.timeout(None if deadline is None else deadline - time.monotonic()):
                await self._fetcher.wait()
                return True
        return False

    def _require_assigned(self, partition: tuple[str, int]) -> TopicPartition:
        partition = TopicPartition(*partition)
        if partition not in self._assigned:
            raise IllegalState(f"Partition {partition} is not assigned. Call subscribe or assign first.")
        return partition

    def _seek_all(self, offsets: Mapping[TopicPartition, int]) -> None:
        self._fetcher.move({self._require_assigned(partition): at for partition, at in offsets.items()})

    async def _edge_offsets(self, partitions: Partitions, edge: str) -> dict[TopicPartition, int]:
        wanted = _topic_partitions(partitions)
        offsets = await gather(self._cluster.edge_offset(partition, edge) for partition in wanted)
        return dict(zip(wanted, offsets, strict=True))

    async def _change_to(self, subscription: Subscription) -> None:
        async with self._changing:
            missing = await self._cluster.retry(partial(self._look_up, subscription))
            for error in missing:
                logger.warning("Waiting for a topic to be created. %s", error)
            await self._reassign(subscription, self._settings.auto_offset_reset)
            self._subscription = subscription
        if self._watcher is None:
            self._watcher = asyncio.create_task(self._watch())

    async def _look_up(self, subscription: Subscription) -> list[CordwoodError]:
        """Refresh the subscription's topics, and return an error for each that does not exist."""
        auto_create = self._settings.allow_auto_create_topics
        found = await self._cluster.refresh(subscription.names(), auto_create=auto_create)
        errors = [error for error in found.values() if not isinstance(error, Topic)]
        for error in errors:
            if subscription.partitions or not isinstance(error, UnknownTopicOrPartition):
                raise error
        return errors

    async def _reassign(self, subscription: Subscription, start: str) -> None:
        selected = subscription.select(self._cluster.topics)
        if selected == self._assigned:
            return
        new = [
            partition for partition, topic_id in selected.items() if self._assigned.get(partition) != topic_id
        ]
        moves: dict[TopicPartition, int | None] = dict.fromkeys([*(self._assigned.keys() - selected), *new])
        if self._settings.auto_offset_reset != "none":
            moves.update(await self._edge_offsets(new, start))
        self._fetcher.move(moves)
        self._assigned = selected

    async def _watch(self) -> None:
        """Follow changes of leaders, partitions and topics."""
        delays = backoff_delays(self._settings)
        while True:
            assert self._subscription is not None
            waiting = not self._assigned or not all(map(self._has_leader, self._assigned))
            interval = next(delays) if waiting else self._settings.metadata_max_age_ms / 1000
            with suppress(TimeoutError):
                async with asyncio.timeout(max(interval, _MIN_WATCH_INTERVAL_S)):
                    await self._stale.wait()
            self._stale.clear()
            try:
                async with self._changing:
                    await self._look_up(self._subscription)
                    # All of a partition that appears now was written since subscribing, so none is skipped.
                    await self._reassign(self._subscription, "earliest")
            except Exception as error:  # A task has no caller, so the poll must raise it.
                if not (isinstance(error, CordwoodError) and error.retriable):
                    self._fetcher.report(error)
            self._fetcher.fetch_from_leaders()
            if not waiting:
                delays = backoff_delays(self._settings)

    def _has_leader(self, partition: TopicPartition) -> bool:
        return self._cluster.known_leader(partition) is not None


def deadline_after(timeout: float | None) -> float | None:
    return None if timeout is None else time.monotonic() + timeout


def _topic_partitions(partitions: Partitions) -> list[TopicPartition]:
    return [TopicPartition(*partition) for partition in partitions]


def _no_offset(partition: TopicPartition) -> NoOffsetForPartition:
    return NoOffsetForPartition(
        f"Partition {partition} has no position, and auto.offset.reset is none. Seek to an offset first."
    )
