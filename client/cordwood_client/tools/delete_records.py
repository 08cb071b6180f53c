"""`cordwood delete-records`: delete the records before given offsets."""

import argparse

from cordwood_client.errors import CordwoodError
from cordwood_client.properties import read_text
from cordwood_client.tools import connect
from cordwood_client.tools.arguments import Parser, notice
from cordwood_client.tools.losses import tell_of_undo
from cordwood_client.tools.partition_files import OFFSETS_EXAMPLE, parse_offsets
from cordwood_client.tools.reports import print_dry_runs
from cordwood_client.tools.runner import run

_JAVA_ERRORS = "org.apache.kafka.common.errors"  # Scripts look for the names that Kafka's tool prints.


def main(argv: list[str]) -> int:
    parser = Parser("delete-records", "Delete the records of partitions, up to given offsets.")
    parser.add_connection_options()
    parser.add_argument(
        "--offset-json-file",
        required=True,
        metavar="FILE",
        help=f"holds {OFFSETS_EXAMPLE}; offset -1 deletes everything",
    )
    parser.add_argument("--dry-run", action="store_true", help="say what would go; exit 3 if anything would")
    arguments = parser.parse(argv)
    return run(lambda: _delete(arguments))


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
