"""`consumer-groups --reset-offsets`: works out a group's new offsets."""

import argparse
import time
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from cordwood_client.errors import InvalidRequest
from cordwood_client.model import TopicPartition
from cordwood_client.properties import read_text
from cordwood_client.tools.arguments import duration_ms, notice
from cordwood_client.tools.offset_plan import GroupNotInPlan, parse_plan
from cordwood_client.units import parse_iso_duration_ms

if TYPE_CHECKING:
    from cordwood_client.blocking import Admin

SCENARIOS = (
    *("to_earliest", "to_latest", "to_current", "to_offset"),
    *("shift_by", "to_datetime", "by_duration", "from_file"),
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def add_scenarios(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--to-earliest", action="store_const", const=True, help="reset to the start of each log")
    add("--to-latest", action="store_const", const=True, help="reset to the end of each log")
    add("--to-current", action="store_const", const=True, help="keep the offsets, as for an --export")
    add("--to-offset", type=int, metavar="N", help="reset to this offset")
    add("--shift-by", type=int, metavar="N", help="move the offsets forward, or back if negative")
    add(
        "--to-datetime", type=_time_ms, metavar="TIME", help="such as 2026-01-31T09:00:00.000; UTC by default"
    )
    add("--by-duration", type=_duration_ms, metavar="DURATION", help="to this long ago: PT1H30M, or 90m")
    add("--from-file", metavar="CSV", help="reset to the offsets that --export printed")


def topic_argument(text: str) -> tuple[str, list[int] | None]:
    """`TOPIC`, or `TOPIC:0,1` for some of its partitions."""
    topic, colon, indexes = text.partition(":")
    if colon and not all(each.isdecimal() for each in indexes.split(",")):
        raise argparse.ArgumentTypeError(f"{text!r} must be a topic, or a topic and partitions, as in t:0,1")
    return topic, [int(each) for each in indexes.split(",")] if colon else None


def partitions_named(admin: "Admin", topic: str, indexes: Iterable[int] | None) -> list[TopicPartition]:
    if indexes is None:
        return admin.describe_topic(topic).topic_partitions()
    return [TopicPartition(topic, index) for index in indexes]


def plan_reset(admin: "Admin", group_id: str, arguments: argparse.Namespace) -> dict[TopicPartition, int]:
    if arguments.from_file is not None:
        try:
            wanted = parse_plan(read_text(arguments.from_file), arguments.from_file, group_id)
        except GroupNotInPlan as absence:
            if not arguments.all_groups:
                raise
            notice(f"Note: {absence}")
            return {}
        return {partition: _clamped(admin, partition, wanted[partition]) for partition in sorted(wanted)}
    committed = admin.group_offsets(group_id)
    named = {partition for topic in arguments.topic for partition in partitions_named(admin, *topic)}
    partitions = sorted(committed if arguments.all_topics else named)
    return {each: _new_offset(admin, each, committed.get(each), arguments) for each in partitions}


def _new_offset(
    admin: "Admin", partition: TopicPartition, current: int | None, arguments: argparse.Namespace
) -> int:
    if arguments.to_offset is not None:
        return _clamped(admin, partition, arguments.to_offset)
    if arguments.shift_by is not None:
        if current is None:
            raise InvalidRequest(f"The group has no offset in {partition} to shift. Use --to-offset there.")
        return _clamped(admin, partition, current + arguments.shift_by)
    found = current if arguments.to_current else None
    if arguments.to_earliest:
        found = admin.offset(*partition, "earliest")
    elif arguments.to_datetime is not None:
        found = admin.offset(*partition, arguments.to_datetime)
    elif arguments.by_duration is not None:
        found = admin.offset(*partition, max(0, time.time_ns() // 1_000_000 - arguments.by_duration))
    return (admin.offset(*partition, "latest") or 0) if found is None else found


def _clamped(admin: "Admin", partition: TopicPartition, offset: int) -> int:
    start, end = admin.offset(*partition, "earliest") or 0, admin.offset(*partition, "latest") or 0
    nearest = min(max(offset, start), end)
    if nearest != offset:
        notice(f"Note: {partition} runs from {start} to {end}, so {offset} becomes {nearest}.")
    return nearest


def _time_ms(text: str) -> int:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 2026-01-31T09:00:00.000") from None
    return max(0, (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(milliseconds=1))


def _duration_ms(text: str) -> int:
    milliseconds = parse_iso_duration_ms(text)
    return duration_ms(text) if milliseconds is None else milliseconds
