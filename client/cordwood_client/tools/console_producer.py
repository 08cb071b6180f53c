"""`cordwood console-producer`: write each line of standard input as a record."""

import argparse
import os
import select
from collections import deque
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from cordwood_client.errors import CordwoodError, MessageTooLarge
from cordwood_client.properties import read_properties
from cordwood_client.settings import ProducerSettings
from cordwood_client.tools import connect
from cordwood_client.tools.arguments import (
    Parser,
    client_properties,
    duration_ms,
    notice,
    size_bytes,
)
from cordwood_client.tools.idle import add_idle_flags
from cordwood_client.tools.input_lines import lines_of
from cordwood_client.tools.line_format import LineReader
from cordwood_client.tools.runner import run

if TYPE_CHECKING:
    from cordwood_client.blocking import Producer
    from cordwood_client.producer.batches import Delivery

_PROPERTY_FLAGS = (
    ("--batch-size", "batch.size", size_bytes),
    ("--max-partition-memory-bytes", "batch.size", size_bytes),
    ("--timeout", "linger.ms", duration_ms),
    ("--request-required-acks", "acks", str),
    ("--request-timeout-ms", "request.timeout.ms", duration_ms),
    ("--message-send-max-retries", "retries", int),
    ("--retry-backoff-ms", "retry.backoff.ms", duration_ms),
    ("--max-block-ms", "max.block.ms", duration_ms),
    ("--metadata-expiry-ms", "metadata.max.age.ms", duration_ms),
    ("--max-memory-bytes", "buffer.memory", size_bytes),
    ("--socket-buffer-size", "send.buffer.bytes", size_bytes),
)
_DEFAULTS = {"client.id": "console-producer", "batch.size": 16384}
_INTERRUPTED_FLUSH_S = 10.0
_OUTCOME_CHECK_S = 0.01


def main(argv: list[str]) -> int:
    arguments = _parse(argv)
    return run(lambda: _produce(arguments))


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = Parser("console-producer", "Write each line of standard input to a topic.")
    parser.add_connection_options(server_aliases=["--broker-list"], config_aliases=["--producer.config"])
    add = parser.add_argument
    add("--topic", required=True)
    add("--sync", action="store_true", help="wait for each record, and stop at the first that is refused")
    parser.add_pairs("--property", "--reader-property", help=f"one of {', '.join(LineReader.names())}")
    add("--reader-config", metavar="FILE", help="a file of the same properties")
    parser.add_pairs("--command-property", "--producer-property", help="a property of the producer")
    add(
        "--compression-codec",
        dest="compression.type",
        nargs="?",
        const="gzip",
        metavar="CODEC",
        help="none, gzip (if no name is given), snappy, lz4 or zstd",
    )
    for flag, name, kind in _PROPERTY_FLAGS:
        add(flag, dest=name, type=kind, metavar="N", help=f"sets {name}")
    add("--line-reader", default="LineMessageReader", help=argparse.SUPPRESS)
    add_idle_flags(parser, "--new-producer", "--old-producer", "--key-serializer=", "--value-serializer=")
    add_idle_flags(parser, "--queue-enqueuetimeout-ms=", "--queue-size=")
    arguments = parser.parse(argv)
    if not arguments.line_reader.endswith("LineMessageReader"):
        parser.error(f"Cannot load the Java class {arguments.line_reader}. Use --property to shape the input")
    return arguments


def _produce(arguments: argparse.Namespace) -> int:
    from_file = read_properties(arguments.reader_config) if arguments.reader_config else {}
    reader = LineReader.from_properties(from_file | dict(arguments.property))
    flags = {name: value for name, value in vars(arguments).items() if "." in name and value is not None}
    properties = _DEFAULTS | client_properties(arguments) | dict(arguments.command_property) | flags
    target = connect.target(arguments, ProducerSettings, properties)
    producer = connect.producer(target)
    session = _Session(producer, reader, arguments)
    flush_s = None
    try:
        producer.partition_count(arguments.topic)  # Fail now, and not after the user has typed.
        with connect.admin_beside(target) as admin:
            session.keyless_warning = _keyless_warning(arguments.topic, admin.topic_config(arguments.topic))
        for lines in lines_of(_read_stdin(session)):
            session.send(lines)
    except KeyboardInterrupt:
        flush_s = _INTERRUPTED_FLUSH_S
    finally:
        session.close(flush_s)
    return 1 if session.refused else 0


def _keyless_warning(topic: str, config: Mapping[str, object]) -> str | None:
    if "compact" not in str(config["cleanup.policy"]):
        return None
    fate = "are refused" if config.get("cordwood.mode", "kafka") == "kafka" else "are never compacted"
    return (
        f"Warning: topic {topic} is compacted, and records without a key {fate}. "
        "To send lines such as key:value, add --property parse.key=true --property key.separator=:"
    )


def _read_stdin(session: "_Session") -> Iterator[bytes]:
    prompt = os.isatty(0) and os.isatty(1)
    while True:
        while session.report_outcomes() and not select.select([0], [], [], _OUTCOME_CHECK_S)[0]:
            pass
        if prompt:
            print(">", end="", flush=True)
        if not (chunk := os.read(0, 65536)):
            return
        yield chunk


class _Session:
    """Sends lines, and reports each record that is refused as soon as that is known."""

    def __init__(self, producer: "Producer", reader: LineReader, arguments: argparse.Namespace) -> None:
        self.refused = False
        self.keyless_warning: str | None = None
        self._producer = producer
        self._reader = reader
        self._arguments = arguments
        self._line_number = 0
        self._in_flight: deque[tuple[Delivery, int, bytes | None, bytes | None]] = deque()

    def send(self, lines: list[bytes]) -> None:
        for line in lines:
            self._line_number += 1
            record = self._reader.parse(line, self._line_number)
            if record.key is None and self.keyless_warning:
                notice(self.keyless_warning)
                self.keyless_warning = None
            try:
                delivery = self._producer.send(
                    self._arguments.topic, record.value, key=record.key, headers=record.headers
                )
            except MessageTooLarge as error:
                if self._arguments.sync:
                    raise
                self._report(error, self._line_number, record.key, record.value)
                continue
            if self._arguments.sync:
                delivery.result()
            else:
                self._in_flight.append((delivery, self._line_number, record.key, record.value))

    def close(self, flush_s: float | None) -> None:
        try:
            self._producer.close(flush_s)
        except CordwoodError:
            self.report_outcomes()
            if not self.refused:  # Otherwise it has just been reported, with its line.
                raise

    def report_outcomes(self) -> bool:
        """Report the refusals that are known by now, and say whether any record is still on its way."""
        while self._in_flight and self._in_flight[0][0].done():
            delivery, line_number, key, value = self._in_flight.popleft()
            try:
                delivery.result()
            except CordwoodError as error:
                self._report(error, line_number, key, value)
        return bool(self._in_flight)

    def _report(self, error: CordwoodError, line_number: int, *key_and_value: bytes | None) -> None:
        self.refused = True
        key, value = ("null" if data is None else f"{len(data)} bytes" for data in key_and_value)
        notice(
            f"Error when sending message to topic {self._arguments.topic} with key: {key}, value: {value} "
            f"with error: {error} (line {line_number})"
        )
