"""`cordwood log-dirs`: print the disk space that partitions take."""

import argparse
import json
from collections.abc import Collection

from cordwood_client.errors import InvalidRequest
from cordwood_client.model import LogDir
from cordwood_client.tools import connect
from cordwood_client.tools.arguments import Parser, notice
from cordwood_client.tools.runner import run


def main(argv: list[str]) -> int:
    parser = Parser("log-dirs", "Print, as JSON, the disk space that each partition takes on each broker.")
    parser.add_connection_options()
    add = parser.add_argument
    add("--describe", action="store_true", required=True, help="the only action")
    add("--topic-list", type=_items, default=[], metavar="A,B", help="the topics (default: all)")
    add("--broker-list", type=_items, default=[], metavar="1,2", help="the broker ids (default: all)")
    arguments = parser.parse(argv)
    return run(lambda: _describe(arguments))


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _describe(arguments: argparse.Namespace) -> None:
    with connect.admin(arguments) as admin:
        running = [str(broker.id) for broker in admin.brokers()]
        if absent := [broker for broker in arguments.broker_list if broker not in running]:
            raise InvalidRequest(
                f"The given brokers do not exist from --broker-list: {','.join(absent)}. "
                f"Current existent brokers: {','.join(running)}"
            )
        chosen = [broker for broker in running if broker in (arguments.broker_list or running)]
        print("Querying brokers for log directories information")
        log_dirs = [admin.log_dir(int(broker)) for broker in chosen]
    brokers = [_report(each, arguments.topic_list) for each in log_dirs]
    for log_dir in log_dirs:
        for path, size in log_dir.set_aside.items():
            notice(f"Note: broker {log_dir.node_id} has also set aside {size:,} bytes in {path!r}.")
    print(f"Received log directory information from brokers {','.join(chosen)}")
    print(json.dumps({"brokers": brokers, "version": 1}, separators=(",", ":")))


def _report(log_dir: LogDir, topics: Collection[str]) -> dict[str, object]:
    partitions = [
        {"partition": str(partition), "size": size, "offsetLag": 0, "isFuture": False}
        for partition, size in sorted(log_dir.sizes.items())
        if not topics or partition.topic in topics
    ]
    return {
        "broker": log_dir.node_id,
        "logDirs": [{"partitions": partitions, "error": None, "logDir": log_dir.path}],
    }
