"""`cordwood get-offsets`: print the offset of partitions at a point in time."""

import argparse
import re
import sys
from collections.abc import Container
from typing import NamedTuple

from cordwood_client.errors import InvalidRequest
from cordwood_client.model import TopicPartition
from cordwood_client.tools import connect
from cordwood_client.tools.arguments import Parser, notice
from cordwood_client.tools.idle import add_idle_flags
from cordwood_client.tools.patterns import topic_pattern
from cordwood_client.tools.runner import run

_ALL_PARTITIONS = range(sys.maxsize)
_NAMED_TIMES = {
    **dict.fromkeys(("latest", "-1"), "latest"),
    **dict.fromkeys(("earliest", "-2", "earliest-local", "-4"), "earliest"),
    **dict.fromkeys(("max-timestamp", "-3"), "max-timestamp"),
    # Nothing is tiered, so there are no such offsets.
    **dict.fromkeys(("latest-tiered", "-5", "earliest-pending-upload", "-6"), None),
}
_RULE = re.compile(r"(?P<topic>[^:]*)(?::(?:(?P<only>[0-9]+)|(?P<first>[0-9]*)-(?P<stop>[0-9]*))?)?")


class PartitionFilter(NamedTuple):
    topics: re.Pattern[str]
    partitions: Container[int]

    def covers(self, partition: TopicPartition) -> bool:
        return partition.partition in self.partitions and self.topics.fullmatch(partition.topic) is not None


def main(argv: list[str]) -> int:
    parser = Parser("get-offsets", "Print TOPIC:PARTITION:OFFSET for each partition.")
    parser.add_connection_options(server_aliases=["--broker-list"])
    add = parser.add_argument
    add("--topic", metavar="REGEX", help="the topics (default: all)")
    add("--partitions", type=_partitions, metavar="0,1", help="the partitions (default: all)")
    add("--topic-partitions", metavar="T:0,U:1-3", help="topics with partitions; a range excludes its end")
    add("--time", type=_time, default="latest", help="latest (default), earliest, max-timestamp, or ms")
    add("--exclude-internal-topics", action="store_true")
    add_idle_flags(parser, "--max-wait-ms=", "--offsets=")
    arguments = parser.parse(argv)
    if arguments.topic_partitions is not None and (arguments.topic is not None or arguments.partitions):
        parser.error("--topic-partitions cannot be used with --topic or --partitions")
    return run(lambda: _print_offsets(arguments))


def _partitions(text: str) -> set[int]:
    try:
        return {int(number) for number in text.split(",") if number.strip()}
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a list of partition numbers, such as 0,1"
        ) from None


def _time(text: str) -> str | int | None:
    if text in _NAMED_TIMES:
        return _NAMED_TIMES[text]
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(
            f"{text!r} is not latest, earliest, max-timestamp or a time in milliseconds since 1970"
        )
    return int(text)


def parse_rules(text: str) -> list[PartitionFilter]:
    """Read the value of `--topic-partitions`."""
    rules = []
    for part in text.split(","):
        rule = _RULE.fullmatch(part.strip())
        if rule is None:
            raise InvalidRequest(f"Invalid rule specification: {part}. Write TOPIC, TOPIC:0 or TOPIC:1-3.")
        partitions = range(int(rule["first"] or 0), int(rule["stop"] or _ALL_PARTITIONS.stop))
        topics = topic_pattern(rule["topic"] or ".*")
        rules.append(PartitionFilter(topics, {int(rule["only"])} if rule["only"] else partitions))
    return rules


def _print_offsets(arguments: argparse.Namespace) -> int:
    if arguments.topic_partitions is None:
        rules = [
            PartitionFilter(topic_pattern(arguments.topic or ".*"), arguments.partitions or _ALL_PARTITIONS)
        ]
    else:
        rules = parse_rules(arguments.topic_partitions)
    with connect.admin(arguments) as admin:
        partitions = [
            partition
            for topic in admin.describe_topics()
            if not (topic.internal and arguments.exclude_internal_topics)
            for partition in topic.topic_partitions()
            if any(rule.covers(partition) for rule in rules)
        ]
        if not partitions:
            notice("Error occurred: Could not match any topic-partitions with the specified filters")
            return 1
        for partition in sorted(partitions, key=str):
            offset = None if arguments.time is None else admin.offset(*partition, at=arguments.time)
            if offset is not None:
                print(f"{partition.topic}:{partition.partition}:{offset}")
    return 0
