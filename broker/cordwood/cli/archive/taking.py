"""Brings a backup up to date with a running cluster."""

import asyncio
import contextlib
from collections.abc import Callable, Collection
from dataclasses import dataclass

from msgspec.structs import replace

from cordwood.cli.archive.directory import BackupDirectory, Manifest, PartitionCopy, Range, TopicCopy
from cordwood.platform import Environment, File
from cordwood.records import Buffer, crc32c, from_offset, read_header, seek
from cordwood.records.copying import require_intact
from cordwood_client.admin.admin import Admin
from cordwood_client.client import gather
from cordwood_client.errors import CorruptMessage, InvalidRequest, OffsetOutOfRange
from cordwood_client.model import Reply

PARTITIONS_AT_ONCE = 4

_FILE_BYTES = 32 << 20
_ATTEMPTS = 5
_COMPARED = ("start_offset", "end_offset", "records", "last_epoch", "checksum")


@dataclass
class Taken:
    manifest: Manifest
    copied_bytes: int = 0


class Backup:
    def __init__(
        self,
        admin: Admin,
        directory: BackupDirectory,
        env: Environment,
        on_progress: Callable[[int, int], None] = lambda done_bytes, total_bytes: None,
    ) -> None:
        self._admin, self._directory, self._env, self._on_progress = admin, directory, env, on_progress
        self._held: dict[tuple[str, int], list[Range]] = {}
        """By topic id and partition. A later attempt builds on an earlier one."""
        self._copied_bytes = self._done_bytes = self._total_bytes = 0

    async def take(self, names: Collection[str] | None) -> Taken:
        """With `names`, the backup's other topics stay as they are. Call it inside `for_writing`."""
        earlier = await self._env.threads.run(self._directory.earlier_manifest)
        for topic in earlier.topics.values() if earlier else ():
            self._held |= {(topic.id, index): each.ranges for index, each in enumerate(topic.partitions)}
        for attempts_left in reversed(range(_ATTEMPTS)):
            snapshot = await self._admin.snapshot_topics(names)
            if earlier and earlier.cluster_id != snapshot["cluster_id"]:
                raise InvalidRequest(
                    f"{self._directory.path} is a backup of another cluster, and would lose all "
                    "that this one "
                    "lacks. Name another directory."
                )
            try:
                topics = await self._copy_topics(snapshot)
                break
            except OffsetOutOfRange:  # Compaction has overtaken the snapshot.
                if not attempts_left:
                    raise
        manifest = Manifest(
            snapshot["cluster_id"], {**(earlier.topics if earlier and names else {}), **topics}
        )
        await self._env.threads.run(self._directory.publish, manifest)
        return Taken(manifest, self._copied_bytes)

    async def _copy_topics(self, snapshot: Reply) -> dict[str, TopicCopy]:
        topics, copies = snapshot["topics"], {}
        # Compacted topics go first, since their compaction waits.
        order = sorted(topics, key=lambda name: not topics[name]["is_compacted"])
        work = [(name, each) for name in order for each in topics[name]["partitions"]]
        self._done_bytes, self._total_bytes = 0, sum(each["marks"]["size_bytes"] for _, each in work)
        waiting = iter(work)

        async def copy_in_turn() -> None:
            for name, partition in waiting:
                marks = partition["marks"]
                start, ranges = await self._copy_partition(name, marks)
                self._held[marks["topic_id"], marks["partition"]] = ranges
                copies[name, marks["partition"]] = PartitionCopy(
                    start, marks["end_offset"], partition["groups"], ranges
                )

        await gather(copy_in_turn() for _ in range(PARTITIONS_AT_ONCE))
        return {
            name: TopicCopy(
                topic["id"],
                snapshot["at_ms"],
                topic["replication_factor"],
                topic["config"],
                [copies[name, index] for index in range(len(topic["partitions"]))],
            )
            for name, topic in topics.items()
        }

    async def _copy_partition(self, name: str, marks: Reply) -> tuple[int, list[Range]]:
        """Where it starts, and ranges that cover it from there."""
        start, ranges = marks["start_offset"], list[Range]()
        kept = await self._unchanged(name, marks)
        for following in (*kept, None):
            offset = ranges[-1].end_offset if ranges else start
            end = following.start_offset if following else marks["end_offset"]
            while offset < end:
                ranges.append(await self._copy_range(name, marks, offset, end))
                if ranges[-1].start_offset > offset:  # All before it has been removed meanwhile.
                    start, ranges = ranges[-1].start_offset, ranges[-1:]
                offset = ranges[-1].end_offset
            ranges += [following] if following else []
        return start, ranges

    async def _unchanged(self, name: str, marks: Reply) -> list[Range]:
        """Those of the earlier ranges that are sound here, and still the same on the broker."""
        start, kept = marks["start_offset"], []
        for held in self._held.get((marks["topic_id"], marks["partition"]), ()):
            with contextlib.suppress(CorruptMessage):
                # After an undo, a batch that was cut at the old start is whole again.
                if held.end_offset <= start or max(start, held.base_offset) < held.start_offset:
                    continue
                if held.start_offset < start:
                    held = await self._env.threads.run(self._trimmed, held, marks)
                else:
                    await self._env.threads.run(self._directory.verify, held)
                if await self._admin.compare_batches(
                    name, marks, {each: getattr(held, each) for each in _COMPARED}
                ):
                    kept.append(held)
                    self._note(held.size_bytes)
        return kept

    def _trimmed(self, held: Range, marks: Reply) -> Range:
        data = from_offset(b"".join(self._directory.pieces(held)), start := marks["start_offset"])
        empty = self._empty(marks, start)
        with contextlib.closing(self._open(empty)) as file:
            trimmed = _written(file, empty, data, seek(data, offset=held.end_offset)[1])
            file.sync()
        return replace(trimmed, end_offset=held.end_offset, last_epoch=held.last_epoch)

    async def _copy_range(self, name: str, marks: Reply, offset: int, end: int) -> Range:
        """One file's worth. Each reply is written while the next is on its way."""
        threads, reply = self._env.threads, await self._admin.read_batches(name, marks, offset, end)
        held = self._empty(marks, reply["start_offset"])
        with contextlib.closing(await threads.run(self._open, held)) as file:
            while True:
                offset, data = reply["next_offset"], reply["data"]
                held = replace(held, end_offset=offset, last_epoch=reply["last_epoch"])
                writing = asyncio.ensure_future(threads.run(_written, file, held, data, reply["records"]))
                try:
                    has_more = offset < end and held.size_bytes + len(data) < _FILE_BYTES
                    reply = await self._admin.read_batches(name, marks, offset, end) if has_more else {}
                finally:
                    held = await writing
                self._copied_bytes += len(data)
                self._note(len(data))
                if reply.get("start_offset") != offset:
                    await threads.run(file.sync)
                    return held

    def _empty(self, marks: Reply, start: int) -> Range:
        """Its file's name is new, since the manifest may still list an earlier one of that range."""
        name = f"{marks['topic_id']}-{marks['partition']}-{start}-{self._env.random.randbytes(6).hex()}.log"
        return Range(start, start, start, 0, 0, 0, 0, name)

    def _open(self, held: Range) -> File:
        return self._directory.fs.open(self._directory.path_of(held.file), write=True)

    def _note(self, size_bytes: int) -> None:
        self._done_bytes += size_bytes
        self._on_progress(self._done_bytes, self._total_bytes)


def _written(file: File, held: Range, data: Buffer, records: int) -> Range:
    if len(data) and not held.size_bytes:
        held = replace(held, base_offset=read_header(data).base_offset)
    require_intact(data)
    file.write(held.size_bytes, data)
    file.start_writeback(held.size_bytes, len(data))
    size, checksum = held.size_bytes + len(data), crc32c(data, held.checksum)
    return replace(held, size_bytes=size, checksum=checksum, records=held.records + records)
