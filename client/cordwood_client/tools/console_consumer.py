"""`cordwood console-consumer`: print the records of a topic."""

import argparse
import math
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from cordwood_client.errors import InvalidConfig, InvalidRecord
from cordwood_client.local_errors import IllegalState, NoOffsetForPartition
from cordwood_client.model import Record, TopicPartition
from cordwood_client.properties import read_properties
from cordwood_client.settings import ConsumerSettings
from cordwood_client.tools import connect
from cordwood_client.tools.arguments import Parser, client_properties, duration_ms, notice
from cordwood_client.tools.deserializers import deserializer_for
from cordwood_client.tools.formatters import formatter_for
from cordwood_client.tools.idle import add_idle_flags
from cordwood_client.tools.line_format import RecordFormatter
from cordwood_client.tools.patterns import topic_pattern
from cordwood_client.tools.runner import run, uninterrupted

if TYPE_CHECKING:
    from cordwood_client.blocking import Consumer

_MAX_RECORDS_PER_WRITE = 2000
_END_CHECK_S = 0.1
"""A position can reach the end across a gap, with no record to end the poll."""


def main(argv: list[str]) -> int:
    arguments = _parse(argv)
    return run(lambda: _consume(arguments))


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = Parser("console-consumer", "Print the records of a topic.")
    parser.add_connection_options(config_aliases=["--consumer.config"])
    which = parser.add_mutually_exclusive_group(required=True).add_argument
    which("--topic")
    which("--include", "--whitelist", metavar="REGEX", help="read all topics whose whole name matches")
    which("--blacklist", dest="include", type=_all_but, help=argparse.SUPPRESS)
    add = parser.add_argument
    add("--partition", type=int, metavar="N", help="read only this partition")
    add("--group", metavar="ID", help="share the partitions with this group, and keep its offsets")
    start = parser.add_mutually_exclusive_group().add_argument
    start("--from-beginning", action="store_true", help="start at the oldest record, not at the end")
    start("--offset", type=_offset, metavar="N|earliest|latest", help="where to start; needs --partition")
    add(
        "--isolation-level",
        choices=("read_uncommitted", "read_committed"),
        type=str.lower,
        help="read_committed leaves out aborted and open transactions",
    )
    add("--max-messages", type=int, default=-1, metavar="N", help="exit after this many records")
    add(
        "--timeout-ms", type=duration_ms, default=-1, metavar="MS", help="exit after this long with no record"
    )
    add("--exit-at-end", action="store_true", help="exit after the records that existed at the start")
    names = ", ".join(RecordFormatter.names())
    parser.add_pairs("--property", "--formatter-property", help=f"one of {names}")
    add("--formatter-config", metavar="FILE", help="a file of the same properties")
    add("--key-deserializer", metavar="CLASS", help="a deserializer of Kafka's, such as LongDeserializer")
    add("--value-deserializer", metavar="CLASS", help="the same, for values")
    add(
        "--skip-message-on-error", action="store_true", help="go on past a record that cannot be deserialized"
    )
    parser.add_pairs("--command-property", "--consumer-property", help="a property of the consumer")
    add("--formatter", default="DefaultMessageFormatter", metavar="CLASS", help="a formatter of Kafka's")
    add("--new-consumer", action="store_true", help=argparse.SUPPRESS)
    add("--enable-systest-events", action="store_true", help=argparse.SUPPRESS)
    add_idle_flags(parser, "--csv-reporter-enabled", "--delete-consumer-offsets", "--metrics-dir=")
    arguments = parser.parse(argv)
    if arguments.partition is not None and arguments.topic is None:
        parser.error("The topic is required when partition is specified")
    if arguments.partition is not None and arguments.group is not None:
        parser.error("Options group and partition cannot be specified together")
    if arguments.offset is not None and arguments.partition is None:
        parser.error("The partition is required when offset is specified")
    return arguments


def _all_but(pattern: str) -> str:
    return f"(?!(?:{pattern})$).*"


def _offset(text: str) -> int | str:
    if text.lower() in ("earliest", "latest"):
        return text.lower()
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not 'earliest', 'latest' or a number from 0 up")
    return int(text)


class _Printer:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.count = 0
        properties = read_properties(arguments.formatter_config) if arguments.formatter_config else {}
        properties.update(arguments.property)
        self._read_key = deserializer_for(properties.pop("key.deserializer", arguments.key_deserializer))
        self._read_value = deserializer_for(
            properties.pop("value.deserializer", arguments.value_deserializer)
        )
        self._read_header = deserializer_for(properties.pop("headers.deserializer", None))
        self._formatter = RecordFormatter.from_properties(properties)
        self._other_format = formatter_for(arguments.formatter)
        self._skip_errors = arguments.skip_message_on_error

    def print(self, records: list[Record]) -> None:
        lines: list[bytes] = []
        try:
            plain = not (self._read_key or self._read_value or self._read_header or self._other_format)
            for record in records:
                lines.append(self._formatter.format(record) if plain else self._deserialized(record))
        finally:
            sys.stdout.buffer.write(b"".join(lines))
            sys.stdout.buffer.flush()
            self.count += len(lines)

    def _deserialized(self, record: Record) -> bytes:
        try:
            if self._other_format:
                return self._other_format(record)
            if (read := self._read_header) and self._formatter.print_headers:
                headers = ((name, data if data is None else read(data)) for name, data in record.headers)
                record = record._replace(headers=tuple(headers))
            if self._read_key and self._formatter.print_key and record.key is not None:
                record = record._replace(key=self._read_key(record.key))
            if self._read_value and self._formatter.print_value and record.value is not None:
                record = record._replace(value=self._read_value(record.value))
        except InvalidRecord as error:
            problem = f"{error}, at offset {record.offset} of {record.topic}-{record.partition}."
            if not self._skip_errors:
                raise InvalidRecord(f"{problem} Pass --skip-message-on-error to go on.") from None
            notice(f"Error processing message, skipping this message: {problem}")
            return b""
        return self._formatter.format(record)


class _Bookmarks:
    """How far each partition has been printed. A group commits that, however far the consumer has read."""

    def __init__(self, consumer: "Consumer") -> None:
        self._consumer = consumer
        self._printed: dict[TopicPartition, int] = {}
        self.ends: dict[TopicPartition, int] | None = None
        """With --exit-at-end. None until there is an assignment."""

    def note(self) -> None:
        """Call it when all that was polled has been printed, or lies past the end."""
        for partition in self._printed:
            with suppress(IllegalState, NoOffsetForPartition):  # Its topic has just been deleted.
                position = self._consumer.position(partition)
                if self.ends is not None:
                    position = min(position, max(self._printed[partition], self.ends.get(partition, 0)))
                self._printed[partition] = position

    def open(self, partitions: list[TopicPartition]) -> None:
        self._printed = {partition: self._consumer.position(partition) for partition in partitions}

    def rewind(self) -> None:
        printed, self._printed = self._printed, {}
        for partition in printed.keys() & self._consumer.assignment():
            self._consumer.seek(partition, printed[partition])

    def before_ends(self, records: list[Record]) -> list[Record]:
        if (ends := self.ends) is None:
            return records
        return [record for record in records if record.offset < ends.get(TopicPartition(*record[:2]), 0)]

    def at_end(self) -> bool:
        ends = self.ends
        return ends is not None and all(at >= ends.get(each, 0) for each, at in self._printed.items())


def _consume(arguments: argparse.Namespace) -> None:
    printer, properties = _Printer(arguments), _properties(arguments)
    with connect.consumer(connect.target(arguments, ConsumerSettings, properties)) as consumer:
        bookmarks = _Bookmarks(consumer)
        try:
            _start(consumer, bookmarks, arguments, in_group=bool(properties.get("group.id")))
            _print_until_done(consumer, printer, bookmarks, arguments)
        except KeyboardInterrupt:
            pass  # The usual way to stop.
        bookmarks.rewind()
    notice(f"Processed a total of {printer.count} messages")
    if arguments.enable_systest_events:
        print("shutdown_complete")


def _properties(arguments: argparse.Namespace) -> dict[str, str]:
    properties = {"client.id": "console-consumer", **client_properties(arguments)}
    properties.update(arguments.command_property)
    if arguments.group is not None and properties.setdefault("group.id", arguments.group) != arguments.group:
        raise InvalidConfig(
            f"--group {arguments.group} conflicts with group.id={properties['group.id']}. Give only one."
        )
    if not properties.get("group.id"):
        properties.pop("enable.auto.commit", None)
    if arguments.from_beginning or arguments.offset == "earliest":
        properties["auto.offset.reset"] = "earliest"
    elif arguments.offset == "latest":
        properties["auto.offset.reset"] = "latest"
    if arguments.isolation_level:
        properties["isolation.level"] = arguments.isolation_level
    return properties


def _start(
    consumer: "Consumer", bookmarks: _Bookmarks, arguments: argparse.Namespace, in_group: bool
) -> None:
    def begin(partitions: list[TopicPartition]) -> None:
        bookmarks.open(partitions)
        if arguments.exit_at_end:
            bookmarks.ends = consumer.end_offsets(partitions)

    def pause(_: list[TopicPartition]) -> None:
        bookmarks.rewind()
        bookmarks.ends = None

    topics = arguments.topic if arguments.include is None else topic_pattern(arguments.include)
    # With --exit-at-end there is no point in waiting for a topic that does not exist.
    existing = consumer.partitions_for(topics) if arguments.exit_at_end and isinstance(topics, str) else None
    if arguments.partition is not None:
        consumer.assign([(arguments.topic, arguments.partition)])
        if isinstance(arguments.offset, int):
            consumer.seek((arguments.topic, arguments.partition), arguments.offset)
        elif arguments.offset and in_group:  # The flag beats the group's offset.
            (consumer.seek_to_beginning if arguments.offset == "earliest" else consumer.seek_to_end)()
    elif in_group:
        consumer.subscribe(topics, on_assign=begin, on_revoke=pause)
        return
    elif existing:
        consumer.assign(existing)
    else:
        consumer.subscribe(topics)
    begin(consumer.assignment())


def _print_until_done(
    consumer: "Consumer", printer: _Printer, bookmarks: _Bookmarks, arguments: argparse.Namespace
) -> None:
    limit = arguments.max_messages if arguments.max_messages >= 0 else sys.maxsize
    patience_s = arguments.timeout_ms / 1000 if arguments.timeout_ms >= 0 else math.inf
    give_up_at = time.monotonic() + patience_s
    while printer.count < limit and not bookmarks.at_end():
        timeout = min(give_up_at - time.monotonic(), _END_CHECK_S if arguments.exit_at_end else math.inf)
        wanted = min(limit - printer.count, _MAX_RECORDS_PER_WRITE)
        records = consumer.poll(None if timeout == math.inf else timeout, wanted)
        with uninterrupted():  # The count and the bookmarks must be of what was printed.
            printer.print(bookmarks.before_ends(records))
            bookmarks.note()
        if records:
            give_up_at = time.monotonic() + patience_s
        elif time.monotonic() >= give_up_at:
            notice(f"No record arrived within --timeout-ms {arguments.timeout_ms}.")
            return
