"""A real lone broker inside the test's process, without sockets, on a disk and a clock that the test owns."""

import asyncio
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cordwood.config import check_static
from cordwood.controller.topics import NewTopic
from cordwood.groups.messages import Commit, MemberIdentity
from cordwood.metadata.cache import BrokerAddress
from cordwood.node.node import Node
from cordwood.platform import system_environment
from cordwood.records import decode_batches, encode_batch
from cordwood.service import Service
from cordwood.service.access import ANONYMOUS
from cordwood.service.erasure import ErasureRequest
from cordwood.service.fetched import FetchTarget
from cordwood_client.errors import CordwoodError
from support.clock import ManualClock
from support.disk_contents import searchable
from support.memory_fs import MemoryFileSystem
from support.waiting import PATIENCE_SECONDS

DATA = Path("/data")


class Record(NamedTuple):
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None


class World:
    """Use it as `async with World() as world`. Settings may be given as numbers."""

    def __init__(self, settings=None, *, fs=None, clock=None, simulated_clock=True):
        self.settings = {"log.dirs": DATA, **(settings or {})}
        self.fs = fs or MemoryFileSystem()
        self.clock = clock or ManualClock()
        self.simulated_clock = simulated_clock
        self.principal = ANONYMOUS
        self.node = self.service = None

    async def __aenter__(self):
        return await self.start()

    async def __aexit__(self, *_):
        await self.stop()

    async def start(self):
        static = check_static({}, {}, _as_text(self.settings)).values
        env = replace(system_environment(), fs=self.fs, clock=self.clock)
        self.node = Node(static, env, simulated_clock=self.simulated_clock)
        try:
            await self.node.start({"PLAINTEXT": BrokerAddress("127.0.0.1", 0)})
            self.service = Service(self.node)
        except BaseException:
            await self.stop()
            raise
        return self

    async def stop(self):
        node, service, self.node, self.service = self.node, self.service, None, None
        if service:
            service.stop_waiting()
        if node:
            await node.stop()

    async def restart(self):
        await self.stop()
        await self.start()

    async def crash(self, seed=None):
        """Kill the broker and start it again. With a seed the power goes too. `fs` is then a new object."""
        self.fs = self.fs.after_kill() if seed is None else self.fs.after_power_cut(seed)
        await self.restart()

    @property
    def now_ms(self):
        return self.node.clock.now_ms()

    async def settle(self):
        """Wait until the cleaner has done all that is due."""
        await asyncio.wrap_future(self.node.cleaner.advance_clock(self.node.clock.offset_ms))

    async def advance(self, ms):
        """Move wall time in one jump, and settle."""
        self.clock.advance(ms)
        await self.settle()

    async def jump(self, ms):
        """Advance the simulated clock, as a user does."""
        await self.service.clock.advance(self.principal, ms)

    async def commit(self, group, topic, offset, partition=0):
        await self.service.groups.coordinator(self.principal, group, "PLAINTEXT")
        refusals = await self.service.groups.commit(
            self.principal, group, MemberIdentity(), {(topic, partition): Commit(offset)}
        )
        assert not any(refusals.values())

    async def committed(self, group):
        offsets, _ = await self.service.groups.offsets_and_unstable(self.principal, group)
        return {partition: each.offset for partition, each in offsets.items()}

    async def write(self, topic, count, partition=0, size=1):
        """That many batches of one record, each with its own key."""
        for _ in range(count):
            key = b"key%d" % self.log(topic, partition).end_offset
            await self.produce(topic, (key, b"v" * size), partition=partition)
            await self.settle()

    async def catch_up(self):
        """Wait until holds, caps and the budget have acted too."""
        await self.node.apply_shared_limits()
        await self.settle()

    @property
    def insight(self):
        return self.service.insight

    async def offsets(self, topic, partition=0):
        return [each.offset for each in await self.read(topic, partition)]

    async def explain(self, topic, **about):
        return await self.service.insight.explain(self.principal, topic, **about)

    async def history(self, topic=None):
        return (await self.service.insight.history(self.principal, topic))["entries"]

    async def undo(self, topic=None):
        return await self.service.undo.take_back(self.principal, topic)

    async def create(self, topic, config=None, partitions=1):
        await self.service.topics.create(
            self.principal, NewTopic(topic, partitions, config=_as_text(config or {}))
        )

    async def alter(self, topic, config):
        """Set these overrides and keep the others. None removes one."""
        merged = {**self.node.metadata.topic(topic).overrides, **config}
        kept = {key: value for key, value in merged.items() if value is not None}
        await self.service.settings.alter_topic(self.principal, topic, _as_text(kept))

    async def produce(self, topic, *records, partition=0, acks=-1, **options):
        """Write one batch of (key, value[, timestamp[, headers]]), and return its base offset."""
        rows = [(*record, None, None)[:4] for record in records]
        batch = encode_batch(rows, now_ms=self.now_ms, **options)
        produced = self.service.writes.append(self.principal, topic, partition, batch, acks)
        await produced.acknowledged(PATIENCE_SECONDS * 1000)
        return produced.base_offset

    async def fetch(self, topic, offset, partition=0, max_bytes=1 << 20):
        target = FetchTarget(topic, partition, offset, max_bytes)
        [fetched] = await self.service.reads.fetch(
            self.principal, [target], max_bytes=max_bytes, min_bytes=0, wait_ms=0
        )
        if isinstance(fetched, CordwoodError):
            raise fetched
        return fetched

    async def read(self, topic, partition=0, offset=None):
        """What a consumer gets from `offset`, or from the start, up to the high watermark."""
        if offset is None:
            offset = self.service.reads.earliest(self.principal, topic, partition).offset
        records = []
        while True:
            fetched = await self.fetch(topic, offset, partition)
            records += (Record(*row[:4]) for row in decode_batches(fetched.data, fetched.offset)[0])
            offset = fetched.next_offset
            if not fetched.has_more:
                return records

    async def clean(self, topic):
        return await self.service.removals.clean(self.principal, topic)

    async def delete_records(self, topic, before, partition=0):
        return await self.service.removals.delete_records(self.principal, topic, partition, before)

    async def erase(self, topic, *keys, **options):
        return await self.service.erasures.erase(self.principal, ErasureRequest(topic, keys, **options))

    def on_disk(self):
        """All that the files of a disk in memory hold, with every batch decompressed too."""
        return searchable(self.fs.contents(DATA).values())

    def replica(self, topic, partition=0):
        return self.node.replicas.held[self.node.metadata.partition(topic, partition)]

    def log(self, topic, partition=0):
        return self.replica(topic, partition).log


def _as_text(settings):
    return {key: str(value) for key, value in settings.items()}
