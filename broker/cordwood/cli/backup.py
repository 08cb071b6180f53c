"""`cordwood backup`."""

import argparse
from pathlib import Path

import uvloop

from cordwood.cli.archive.directory import BackupDirectory, TopicCopy
from cordwood.cli.archive.taking import Backup
from cordwood.platform import system_environment
from cordwood_client.tools import connect
from cordwood_client.tools.arguments import Parser
from cordwood_client.tools.progress import ProgressBar
from cordwood_client.tools.reports import add_json_option, print_json
from cordwood_client.tools.runner import run
from cordwood_client.units import format_size


def main(argv: list[str]) -> int:
    parser = Parser(
        "backup",
        "Copy topics, with their settings and groups' positions, from running brokers. Run again, it copies "
        "only what is new, and drops what has since been removed.",
    )
    parser.add_connection_options()
    parser.add_argument("--to", type=Path, required=True, metavar="DIR", help="empty, or an earlier backup")
    parser.add_argument("--topic", action="append", help="only this topic; may be repeated")
    add_json_option(parser)
    arguments = parser.parse(argv)
    return run(lambda: uvloop.run(_back_up(arguments)))


def totals(topic: TopicCopy) -> dict[str, int]:
    return {
        "partitions": len(topic.partitions),
        "records": sum(each.records for each in topic.ranges),
        "size_bytes": sum(each.size_bytes for each in topic.ranges),
        "groups": len({group for each in topic.partitions for group in each.groups}),
    }


def described(name: str, topic: TopicCopy) -> str:
    partitions, records, size_bytes, groups = totals(topic).values()
    return (
        f"{name}: {records:,} record(s), {format_size(size_bytes)}, {partitions:,} partition(s), "
        f"{groups:,} group(s)"
    )


async def _back_up(arguments: argparse.Namespace) -> None:
    env, bar = system_environment(), ProgressBar("Backed up")
    directory = BackupDirectory(env.fs, arguments.to.expanduser().absolute())
    try:
        async with connect.asyncio_admin(arguments) as admin:
            await admin.brokers()  # A wrong address must not leave a directory behind.
            with directory.for_writing():
                taken = await Backup(admin, directory, env, bar.show_bytes).take(arguments.topic)
    finally:
        bar.finish()
    topics = dict(sorted(taken.manifest.topics.items()))
    if arguments.json:
        rows = [{"topic": name, "at_ms": each.at_ms, **totals(each)} for name, each in topics.items()]
        print_json({"topics": rows, "copied_bytes": taken.copied_bytes})
        return
    for name, topic in topics.items():
        print(described(name, topic))
    print(
        f"{directory.path} holds {len(topics):,} topic(s). This run copied {format_size(taken.copied_bytes)}."
    )
