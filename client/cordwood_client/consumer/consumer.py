"""Reads records from topics."""

import asyncio
import inspect
import logging
import re
import time
from collections.abc import Iterable, Mapping
from contextlib import AsyncExitStack, nullcontext, suppress
from functools import partial
from typing import Any, Self

from cordwood_client.client import Client, Servers, cancel_and_wait, gather
from cordwood_client.consumer.coordinator import Callback, Callbacks, ConsumerCoordinator, ConsumerHooks
from cordwood_client.consumer.fetcher import Fetcher
from cordwood_client.consumer.incremental import IncrementalCoordinator
from cordwood_client.consumer.subscription import Subscription
from cordwood_client.errors import CordwoodError, OffsetOutOfRange, UnknownTopicOrPartition
from cordwood_client.local_errors import IllegalState, NoOffsetForPartition
from cordwood_client.model import GroupMetadata, Record, Topic, TopicPartition
from cordwood_client.settings import ConsumerSettings, Properties
from cordwood_client.transport.cluster import backoff_delays
from cordwood_client.transport.group_coordinator import Offsets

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
        self._group: ConsumerCoordinator | None = None
        self._share = Subscription()
        """The partitions that the group has given this member."""
        self._found_at_start: dict[TopicPartition, str] = {}
        if self._settings.group_id:
            reader = ConsumerHooks(
                lambda: self._fetcher.buffer.positions, self._read_share, self._fetcher.wake
            )
            is_classic = self._settings.group_protocol == "classic"
            self._group = (ConsumerCoordinator if is_classic else IncrementalCoordinator)(
                self._cluster, self._settings, reader
            )

    async def assign(self, partitions: Partitions) -> None:
        """Read exactly these partitions. New ones start at the group's offset, or at `auto.offset.reset`."""
        wanted = _topic_partitions(partitions)
        for partition in wanted:
            await self._cluster.retry(partial(self._cluster.topic_with, partition))
        await self._change_to(Subscription(partitions=tuple(wanted), by_hand=True))

    async def subscribe(
        self,
        topics: str | Iterable[str] | re.Pattern[str],
        *,
        on_assign: Callback | None = None,
        on_revoke: Callback | None = None,
        on_lost: Callback | None = None,
    ) -> None:
        """Read these topics, or those whose whole name matches a compiled pattern.

        Partitions and topics that appear later are read too, from their beginning. With a `group.id` the
        partitions are shared with the other members, and `poll` tells the callbacks of each change.
        """
        if self._group or on_assign or on_revoke or on_lost:
            self._require_group().callbacks = Callbacks(on_assign, on_revoke, on_lost)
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
        position = self._fetcher.buffer.positions.get(assigned)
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

    async def commit(self, offsets: Offsets | None = None) -> None:
        """Store where the group goes on: these offsets, or the position in each assigned partition."""
        await self._require_group().commit(
            dict(self._fetcher.buffer.positions) if offsets is None else offsets
        )

    async def committed(self, partitions: Partitions | None = None) -> dict[TopicPartition, int | None]:
        """The group's offset in these partitions, or in all assigned ones. None where it has none."""
        wanted = self.assignment() if partitions is None else _topic_partitions(partitions)
        offsets = await self._require_group().link.committed(wanted)
        return {partition: offsets.get(partition) for partition in wanted}

    def group_metadata(self) -> GroupMetadata:
        """For `Producer.send_offsets_to_transaction`, so that the offsets are refused after a rebalance."""
        group = self._require_group()
        fields: dict[str, Any] = dict(group.caller())
        return GroupMetadata(group.link.group_id, **fields)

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
        """Leave the group, after any automatic commit. Release the connections, and end any iteration."""
        await self._close(commit=True)

    async def __aexit__(self, *exc_info: object) -> None:
        # After a failure, the records that were last handed out may not have been processed.
        await self._close(commit=not any(exc_info))

    async def _abandon(self) -> None:
        if self._group:
            self._group.callbacks = Callbacks()
        await self._close(commit=False)

    async def _close(self, *, commit: bool) -> None:
        async with AsyncExitStack() as steps:
            steps.push_async_callback(super().close)
            steps.push_async_callback(self._fetcher.close)
            steps.push_async_callback(cancel_and_wait, [self._watcher] if self._watcher else [])
            if self._group and not self._closed:
                steps.push_async_callback(self._group.close, commit=commit)
            steps.callback(setattr, self, "_closed", True)
            if inspect.isawaitable(farewell := self._announce_close()):
                await farewell

    def _announce_close(self) -> object:
        """Call `on_revoke`, while it can still commit. Safe on any thread."""
        return self._group.announce_loss() if self._group and not self._closed else None

    def _take(self, max_records: int | None) -> list[Record]:
        """Hand out what has arrived. Unlike the other methods, this one is safe on any thread."""
        if self._closed:
            raise IllegalState("This consumer is closed. Make a new one.")
        if max_records is not None and max_records < 1:
            raise ValueError(f"max_records must be at least 1, not {max_records}.")
        if group := self._group:
            group.turns.grant()
            if group.is_rebalancing:
                return []
        return self._fetcher.buffer.take(max_records or self._settings.max_poll_records)

    async def _wait(self, deadline: float | None = None) -> bool:
        """Wait until there may be something to take; False at the deadline. Cancelling loses nothing."""
        if self._subscription is None:
            raise IllegalState("The consumer has nothing to read. Call subscribe or assign first.")
        group = self._group
        if group and group.turns:
            await group.turns.finish()
            return True
        rebalancing = group if group and group.is_rebalancing else None
        if not rebalancing and (unplaced := self._assigned.keys() - self._fetcher.buffer.positions.keys()):
            raise _no_offset(min(unplaced))
        with suppress(TimeoutError), group.turns.polling() if group else nullcontext():
            async with asyncio.timeout(None if deadline is None else deadline - time.monotonic()):
                await (rebalancing.changed() if rebalancing else self._fetcher.wait())
                return True
        return False

    def _require_group(self) -> ConsumerCoordinator:
        if self._group is None:
            raise IllegalState("This consumer has no group. Set group.id.")
        return self._group

    def _require_assigned(self, partition: tuple[str, int]) -> TopicPartition:
        partition = TopicPartition(*partition)
        if partition not in self._assigned:
            remedy = "Poll until the group assigns it." if self._group else "Call subscribe or assign first."
            raise IllegalState(f"Partition {partition} is not assigned. {remedy}")
        return partition

    def _seek_all(self, offsets: Mapping[TopicPartition, int]) -> None:
        self._fetcher.move({self._require_assigned(partition): at for partition, at in offsets.items()})

    async def _edge_offsets(self, partitions: Partitions, edge: str) -> dict[TopicPartition, int]:
        wanted = _topic_partitions(partitions)
        offsets = await gather(self._cluster.edge_offset(partition, edge) for partition in wanted)
        return dict(zip(wanted, offsets, strict=True))

    async def _change_to(self, subscription: Subscription) -> None:
        if self._group and self._subscription and self._subscription.by_hand != subscription.by_hand:
            raise IllegalState("A consumer with a group.id cannot mix assign and subscribe. Make another.")
        async with self._changing:
            missing = await self._cluster.retry(partial(self._look_up, subscription))
            for error in missing:
                logger.warning("Waiting for a topic to be created. %s", error)
            self._found_at_start = subscription.select(self._cluster.topics)
            await self._follow(subscription)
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

    async def _follow(self, subscription: Subscription) -> None:
        """Act on what the subscription's topics are now."""
        if self._group is None or subscription.by_hand:
            await self._reassign(subscription)
        elif not self._group.is_rebalancing:
            await self._reassign(self._share)
        if self._group and not self._closed:
            self._group.follow(subscription.wanted_topics(self._cluster.topics))

    async def _read_share(self, partitions: list[TopicPartition]) -> None:
        async with self._changing:
            self._share = Subscription(partitions=tuple(partitions))
            if partitions:  # The leader may know of partitions that this member does not.
                await self._cluster.refresh({partition.topic for partition in partitions})
            await self._reassign(self._share)

    async def _reassign(self, subscription: Subscription) -> None:
        selected = subscription.select(self._cluster.topics)
        if selected == self._assigned:
            return
        new = {partition: at for partition, at in selected.items() if self._assigned.get(partition) != at}
        moves: dict[TopicPartition, int | None] = dict.fromkeys([*(self._assigned.keys() - selected), *new])
        self._fetcher.move({**moves, **await self._starts(new)})
        self._assigned = selected

    async def _starts(self, topic_ids: Mapping[TopicPartition, str]) -> dict[TopicPartition, int]:
        committed = await self._group.link.committed(topic_ids) if self._group and topic_ids else {}
        starts = {partition: committed[partition] for partition in topic_ids if partition in committed}
        if (reset := self._settings.auto_offset_reset) != "none":
            fresh = [partition for partition in topic_ids if partition not in starts]
            # All of a partition that appeared since subscribing was written since, so none of it is skipped.
            edges = (
                reset if self._found_at_start.get(each) == topic_ids[each] else "earliest" for each in fresh
            )
            starts.update(
                zip(fresh, await gather(map(self._cluster.reset_offset, fresh, edges)), strict=True)
            )
        return starts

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
                    await self._follow(self._subscription)
                if self._group:
                    await self._group.review_partitions()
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
