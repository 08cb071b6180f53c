"""`cordwood delete-records`: delete the records before given offsets."""

import argparse
import json
import re
from typing import Any

from cordwood_client.errors import CordwoodError, InvalidRequest
from cordwood_client.model import TopicPartition
from cordwood_client.properties import read_text
from cordwood_client.tools import connect
from cordwood_client.tools.arguments import Parser, notice
from cordwood_client.tools.losses import tell_of_undo
from cordwood_client.tools.reports import print_dry_runs
from cordwood_client.tools.runner import run

_JAVA_ERRORS = "org.apache.kafka.common.errors"  # Scripts look for the names that Kafka's tool prints.
_EXAMPLE = '{"partitions": [{"topic": "t", "partition": 0, "offset": 5}], "version": 1}'


def main(argv: list[str]) -> int:
    parser = Parser("delete-records", "Delete the records of partitions, up to given offsets.")
    parser.add_connection_options()
    parser.add_argument(
        "--offset-json-file",
        required=True,
        metavar="FILE",
        help=f"holds {_EXAMPLE}; offset -1 deletes everything",
    )
    parser.add_argument("--dry-run", action="store_true", help="say what would go; exit 3 if anything would")
    arguments = parser.parse(argv)
    return run(lambda: _delete(arguments))


def parse_offsets(text: str, source: str) -> dict[TopicPartition, int]:
    """Read the whole file before anything is deleted, and refuse whatever is in doubt."""
    try:
        document = json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise InvalidRequest(
            f"{source}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}). "
            f"Write it as {_EXAMPLE}."
        ) from None
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"{source}: {error}. Write it as {_EXAMPLE}.") from None
    if not isinstance(document, dict) or not isinstance(document.get("partitions"), list):
        raise InvalidRequest(f'{source} has no list of "partitions". Write it as {_EXAMPLE}.')
    if document.get("version", 1) not in (1, "1"):
        raise InvalidRequest(f"{source}: Not supported version field value {document['version']}. Use 1.")
    offsets: dict[TopicPartition, int] = {}
    for number, entry in enumerate(document["partitions"], start=1):
        where = f"{source}, entry {number}"
        if not isinstance(entry, dict) or not isinstance(entry.get("topic"), str):
            raise InvalidRequest(f'{where} needs a "topic". Write the file as {_EXAMPLE}.')
        partition = TopicPartition(entry["topic"], _whole_number(entry, "partition", where))
        if partition in offsets:
            raise InvalidRequest(f"Offset json file contains duplicate topic partitions: {partition}")
        offsets[partition] = _whole_number(entry, "offset", where)
    return offsets


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    for name, value in pairs:
        if fields[name] is not value and fields[name] != value:
            raise ValueError(f'"{name}" is given twice in one object')
    return fields


def _whole_number(entry: dict[str, Any], name: str, where: str) -> int:
    value = entry.get(name)
    digits = str(value).removesuffix(".0")
    if not re.fullmatch(r"-?[0-9]{1,19}", digits):
        raise InvalidRequest(f'{where}: "{name}" must be a whole number, and is {json.dumps(value)}.')
    return int(digits)


def _delete(arguments: argparse.Namespace) -> int:
    offsets = parse_offsets(read_text(arguments.offset_json_file), arguments.offset_json_file)
    status = 0
    with connect.admin(arguments) as admin:
        admin.brokers()  # A missing broker is one failure, not one for each partition.
        if arguments.dry_run:
            return print_dry_runs(
                [admin.dry_run_delete_records(*each, offset) for each, offset in offsets.items()]
            )
        print("Executing records delete operation")
        results, trimmed = [], []
        for partition, offset in offsets.items():
            try:
                first = admin.offset(*partition, "earliest") or 0
                start = admin.delete_records(*partition, before=offset)
                notice(f"Deleted the records of {partition} before offset {start}.")
                if start > first:
                    notice(f"It started at offset {first}.")
                    trimmed.append(partition.topic)
                result = f"low_watermark: {start}"
            except CordwoodError as error:
                result, status = f"error: {_JAVA_ERRORS}.{type(error).__name__}Exception: {error}", 1
            results.append(f"partition: {partition}\t{result}")
        for topic in dict.fromkeys(trimmed):
            tell_of_undo(admin, topic, "delete-records", arguments)
    print("Records delete operation completed:", *results, sep="\n")
    return status
