"""`cordwood restore`."""

import argparse
import asyncio
from pathlib import Path
from typing import Any

import uvloop

from cordwood.cli.archive.directory import BackupDirectory, TopicCopy
from cordwood.cli.archive.preview import retention_loss
from cordwood.cli.archive.restoring import begin_restore, restore_positions, restore_topic
from cordwood.cli.backup import described, totals
from cordwood.forecast import formatting as words
from cordwood.platform import Environment, system_environment
from cordwood_client.admin.admin import Admin
from cordwood_client.errors import InvalidRequest, TopicAlreadyExists, UnknownTopicOrPartition
from cordwood_client.tools import connect
from cordwood_client.tools.arguments import Parser, notice, with_plain_numbers
from cordwood_client.tools.progress import ProgressBar
from cordwood_client.tools.reports import WOULD_LOSE_DATA, add_json_option, print_json
from cordwood_client.tools.runner import run


def main(argv: list[str]) -> int:
    parser = Parser(
        "restore",
        "Create topics from a backup, with their offsets, settings and groups' positions. Exits 3, and does "
        "nothing, if retention would at once remove some of the records.",
    )
    parser.add_connection_options()
    add = parser.add_argument
    add("--from", dest="source", type=Path, required=True, metavar="DIR", help="the backup")
    add("--topic", action="append", help="only this topic; may be repeated")
    add("--as", dest="name", metavar="NAME", help="with one --topic: the name to give it")
    parser.add_pairs("--config", help="a topic setting to use instead of the backup's; may be repeated")
    add("--allow-loss", action="store_true", help="restore although retention will remove records")
    add("--dry-run", action="store_true", help="only check the backup, and say what retention would remove")
    add_json_option(parser)
    arguments = parser.parse(argv)
    if arguments.name is not None and len(arguments.topic or ()) != 1:
        parser.error("--as goes with one --topic")
    return run(lambda: uvloop.run(_restore(arguments, system_environment())))


async def _restore(arguments: argparse.Namespace, env: Environment) -> int:
    directory = BackupDirectory(env.fs, arguments.source.expanduser())
    topics, config = _chosen(directory, arguments), with_plain_numbers(arguments.config)
    say = (lambda _: None) if arguments.json else print
    async with connect.asyncio_admin(arguments) as admin:
        rows = {
            name: await _check(admin, directory, env, name, topic, config) for name, topic in topics.items()
        }
        lost = {field: sum(each[field] for each in rows.values()) for field in ("records_lost", "bytes_lost")}
        for name, row in rows.items():
            say(f"{described(name, topics[name])}, as of {words.date(topics[name].at_ms)}")
            if row["records_lost"]:
                say(f"  Retention would at once remove up to {row['records_lost']:,} of its records.")
        is_refused = bool(lost["records_lost"]) and not arguments.allow_loss
        if restores := not (is_refused or arguments.dry_run):
            await _fill(admin, directory, env, topics, config, rows)
    if arguments.json:
        print_json({"restored": restores, **lost, "topics": list(rows.values())})
    say(f"Restored {len(rows):,} topic(s)." if restores else "The backup is whole. Nothing was restored.")
    if is_refused:
        say(
            "To keep every record, add --config cordwood.removal.paused=true. To let those go, add "
            "--allow-loss."
        )
    return WOULD_LOSE_DATA if is_refused else any(each.get("groups_failed") for each in rows.values())


def _chosen(directory: BackupDirectory, arguments: argparse.Namespace) -> dict[str, TopicCopy]:
    """By the name that each is to have."""
    held = directory.read_manifest().topics
    for name in arguments.topic or ():
        if name not in held:
            raise UnknownTopicOrPartition(
                f"The backup has no topic {name!r}. It has: {', '.join(sorted(held))[:500]}."
            )
    return {arguments.name or name: held[name] for name in sorted(arguments.topic or held)}


async def _check(
    admin: Admin,
    directory: BackupDirectory,
    env: Environment,
    name: str,
    topic: TopicCopy,
    config: dict[str, str],
) -> dict[str, Any]:
    try:
        plan = await begin_restore(admin, name, topic, config, validate_only=True)
    except TopicAlreadyExists as error:
        raise InvalidRequest(
            f"{error} Nothing was restored. Delete it, choose others with --topic, or use --topic with --as."
        ) from None
    if (factor := plan["replication_factor"]) < topic.replication_factor:
        notice(
            f"Note: {name} had {topic.replication_factor} replicas, and there are brokers for only {factor}."
        )
    await asyncio.gather(*(env.threads.run(directory.verify, each) for each in topic.ranges))
    records, size_bytes = await env.threads.run(
        retention_loss, directory, name, topic, plan["config"], plan["now_ms"]
    )
    return {
        "topic": name,
        "at_ms": topic.at_ms,
        **totals(topic),
        "records_lost": records,
        "bytes_lost": size_bytes,
    }


async def _fill(
    admin: Admin,
    directory: BackupDirectory,
    env: Environment,
    topics: dict[str, TopicCopy],
    config: dict[str, str],
    rows: dict[str, dict[str, Any]],
) -> None:
    bar = ProgressBar("Restored", sum(each["size_bytes"] for each in rows.values()))
    try:
        for name, topic in topics.items():
            topic_id = (await begin_restore(admin, name, topic, config))["id"]
            await restore_topic(admin, directory, env.threads, topic, topic_id, bar.note)
            rows[name]["groups_failed"] = await restore_positions(admin, name, topic)
            for group, why in rows[name]["groups_failed"].items():
                offsets = {
                    index: each.groups[group]
                    for index, each in enumerate(topic.partitions)
                    if group in each.groups
                }
                notice(f"Group {group!r} did not get its offsets in {name}, {offsets}: {why}")
    finally:
        bar.finish()
