"""Fetches ahead of the consumer, from all leaders at once. It is told what to read, and from where."""

import asyncio
import logging
from collections.abc import Callable, Mapping

from cordwood_client.client import cancel_and_wait
from cordwood_client.consumer.fetch_buffer import CompletedFetch, FetchBuffer
from cordwood_client.consumer.fetch_reply import unpack_fetch_reply
from cordwood_client.errors import CordwoodError, OffsetOutOfRange, UnknownTopicOrPartition
from cordwood_client.model import Reply, TopicPartition
from cordwood_client.settings import ConsumerSettings
from cordwood_client.transport.cluster import Cluster, backoff_delays
from cordwood_client.transport.http import Request, error_in

logger = logging.getLogger(__name__)


class Fetcher:
    """`on_stale` is called when a fetch suggests that leaders or topics have changed."""

    def __init__(self, cluster: Cluster, settings: ConsumerSettings, on_stale: Callable[[], None]) -> None:
        self.buffer = FetchBuffer(self._emptied_on_any_thread)
        self._cluster = cluster
        self._settings = settings
        self._on_stale = on_stale
        self._offsets: dict[TopicPartition, int] = {}
        """Where to fetch next, ahead of the positions. The partitions served longest ago come first."""
        self._fetching: dict[int, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._emptied = asyncio.Event()
        self._arrived = asyncio.Event()
        self._loop: asyncio.AbstractEventLoop | None = None

    def move(self, positions: Mapping[TopicPartition, int | None]) -> None:
        """Set where partitions are read next; None stops reading one. What was fetched ahead is dropped."""
        for task in self._fetching.values():
            task.cancel()
        self._fetching.clear()
        self._offsets = self.buffer.reset(positions)
        self._arrived.set()  # Whoever waits must start the fetches again.

    def fetch_from_leaders(self) -> None:
        """Make sure that each leader is being fetched from."""
        for leader in {self._cluster.known_leader(partition) for partition in self._offsets}:
            if leader is not None and (leader not in self._fetching or self._fetching[leader].done()):
                task = self._fetching[leader] = asyncio.create_task(self._follow(leader))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)

    async def wait(self) -> None:
        """Wait until there may be something to take."""
        self.fetch_from_leaders()
        if not self.buffer:
            self._arrived.clear()
            await self._arrived.wait()

    def wake(self) -> None:
        self._arrived.set()

    def report(self, error: Exception) -> None:
        """Have a poll raise this, unless it has other things to hand out first."""
        if not self.buffer:
            self._put([error])

    async def close(self) -> None:
        self.move(dict.fromkeys(self._offsets))
        await cancel_and_wait(self._tasks)

    def _put(self, entries: list[CompletedFetch | Exception]) -> None:
        self._loop = asyncio.get_running_loop()
        self.buffer.put(entries)
        self._arrived.set()

    def _emptied_on_any_thread(self) -> None:
        assert self._loop is not None  # Something was put before.
        self._loop.call_soon_threadsafe(self._emptied.set)

    async def _follow(self, leader: int) -> None:
        delays = backoff_delays(self._settings)
        while asked := {p: at for p, at in self._offsets.items() if self._cluster.known_leader(p) == leader}:
            try:
                outcomes = await self._fetch(leader, asked)
            except Exception as error:  # A task has no caller, so the poll must raise it.
                outcomes = dict.fromkeys(list(asked)[:1], error)
            # One reply is being handed out and one waits here, which bounds the memory used.
            while self.buffer:
                self._emptied.clear()
                await self._emptied.wait()
            if self._accept(asked, outcomes):
                delays = backoff_delays(self._settings)
            else:
                await asyncio.sleep(next(delays))

    async def _fetch(
        self, leader: int, asked: Mapping[TopicPartition, int]
    ) -> dict[TopicPartition, CompletedFetch | Exception]:
        settings = self._settings
        max_bytes = settings.max_partition_fetch_bytes
        body = {
            "partitions": [
                {"topic": topic, "partition": partition, "offset": offset, "max_bytes": max_bytes}
                for (topic, partition), offset in asked.items()
            ],
            "max_bytes": settings.fetch_max_bytes,
            "min_bytes": settings.fetch_min_bytes,
            "wait_ms": settings.fetch_max_wait_ms,
            "isolation_level": settings.isolation_level,
        }
        timeout_ms = settings.request_timeout_ms + settings.fetch_max_wait_ms
        request = Request("POST", "/v1/fetch", body, timeout_ms, unpack_fetch_reply)
        reply = await self._cluster.send_to_broker(leader, request)
        entries = zip(asked, reply["partitions"], strict=True)
        return {
            partition: await self._read(partition, asked[partition], entry) for partition, entry in entries
        }

    async def _read(self, partition: TopicPartition, offset: int, entry: Reply) -> CompletedFetch | Exception:
        error = error_in(entry)
        if error is None:
            return CompletedFetch(partition, entry["records"], entry["next_offset"])
        reset = self._settings.auto_offset_reset
        if not isinstance(error, OffsetOutOfRange) or reset == "none":
            return error
        restart = await self._cluster.reset_offset(partition, reset)
        logger.warning(
            "Offset %d is outside the log of %s; going on from the %s offset, %d.",
            *(offset, partition, reset if isinstance(reset, str) else "by_duration", restart),
        )
        return CompletedFetch(partition, (), restart)

    def _accept(
        self,
        asked: Mapping[TopicPartition, int],
        outcomes: Mapping[TopicPartition, CompletedFetch | Exception],
    ) -> bool:
        """Queue a reply's records and lasting errors. False asks for a pause before the next fetch."""
        chunks: list[CompletedFetch | Exception] = []
        errors: list[CompletedFetch | Exception] = []
        failed = False
        for partition, outcome in outcomes.items():
            if self._offsets.get(partition) != asked[partition]:
                continue  # Its new leader has answered in the meantime.
            if isinstance(outcome, CompletedFetch):
                if outcome.next_offset != asked[partition]:
                    del self._offsets[partition]
                    self._offsets[partition] = outcome.next_offset
                    chunks.append(outcome)
                continue
            failed = True
            if isinstance(outcome, CordwoodError) and (
                outcome.retriable or isinstance(outcome, UnknownTopicOrPartition)
            ):
                self._on_stale()
            else:
                errors.append(outcome)
        if chunks or errors:
            self._put(chunks + errors)
        return bool(chunks) or not failed
