"""Fills a new topic from a backup."""

import contextlib
from collections.abc import Callable, Iterator, Mapping

from cordwood.cli.archive.directory import BackupDirectory, Range, TopicCopy
from cordwood.cli.archive.taking import PARTITIONS_AT_ONCE
from cordwood.platform import Threads
from cordwood.records import iter_headers
from cordwood_client.admin.admin import Admin
from cordwood_client.client import gather
from cordwood_client.errors import CordwoodError
from cordwood_client.model import Reply, TopicPartition


async def begin_restore(
    admin: Admin, name: str, topic: TopicCopy, config: Mapping[str, str], *, validate_only: bool = False
) -> Reply:
    first_offsets, settings = [each.first_offset for each in topic.partitions], {**topic.config, **config}
    return await admin.begin_restore(
        name, first_offsets, topic.replication_factor, settings, validate_only=validate_only
    )


async def restore_topic(
    admin: Admin,
    directory: BackupDirectory,
    threads: Threads,
    topic: TopicCopy,
    topic_id: str,
    on_sent: Callable[[int], None] = lambda size_bytes: None,
) -> None:
    """Fill and finish a restore that has begun. After a failure nothing is left of it."""
    waiting = enumerate(topic.partitions)

    async def fill_in_turn() -> None:
        for index, partition in waiting:
            for held in partition.ranges:
                runs = _whole_batches(directory, held)
                while (data := await threads.run(next, runs, None)) is not None:
                    await admin.restore_batches(topic_id, index, data, 0)
                    on_sent(len(data))
            await admin.restore_batches(topic_id, index, b"", partition.end_offset)

    try:
        await gather(fill_in_turn() for _ in range(PARTITIONS_AT_ONCE))
        await admin.finish_restore(topic_id, [each.start_offset for each in topic.partitions])
    except BaseException:
        with contextlib.suppress(CordwoodError):
            await admin.abort_restore(topic_id)
        raise


async def restore_positions(admin: Admin, name: str, topic: TopicCopy) -> dict[str, str]:
    """Returns why, for each group that could not be given its position."""
    positions: dict[str, dict[TopicPartition, int]] = {}
    for index, partition in enumerate(topic.partitions):
        for group, offset in partition.groups.items():
            positions.setdefault(group, {})[TopicPartition(name, index)] = offset
    failures = {}
    for group, offsets in positions.items():
        try:
            await admin.alter_group_offsets(group, offsets)
        except CordwoodError as error:
            failures[group] = str(error)
    return failures


def _whole_batches(directory: BackupDirectory, held: Range) -> Iterator[memoryview]:
    rest = b""
    for piece in directory.pieces(held):
        data = memoryview(rest + piece)
        size = max((at + header.size for at, header in iter_headers(data)), default=0)
        rest = bytes(data[size:])
        yield data[:size]
