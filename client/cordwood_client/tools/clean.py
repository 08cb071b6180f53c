"""`cordwood clean`: apply a topic's cleanup policy now."""

import argparse
import dataclasses
import json

from cordwood_client.tools import connect
from cordwood_client.tools.arguments import Parser
from cordwood_client.tools.runner import run


def main(argv: list[str]) -> int:
    parser = Parser(
        "clean",
        "Roll a topic's segments and apply its cleanup policy now, whatever the dirty ratio. "
        "Compaction lags and tombstone horizons still hold.",
    )
    parser.add_connection_options()
    parser.add_argument("--topic", required=True)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    arguments = parser.parse(argv)
    return run(lambda: _clean(arguments))


def _clean(arguments: argparse.Namespace) -> None:
    with connect.admin(arguments) as admin:
        results = admin.clean(arguments.topic)
    if arguments.json:
        partitions = [dataclasses.asdict(result) for result in results]
        print(json.dumps({"topic": arguments.topic, "partitions": partitions}))
        return
    several_brokers = len({result.node_id for result in results}) > 1
    for result in results:
        where = f" on broker {result.node_id}" if several_brokers else ""
        records = f"{result.records_removed:,} record{'' if result.records_removed == 1 else 's'}"
        print(
            f"Cleaned {arguments.topic}-{result.partition}{where}: removed {records} "
            f"({result.bytes_removed:,} bytes); the log starts at offset {result.log_start_offset} "
            f"and ends at {result.log_end_offset}."
        )
