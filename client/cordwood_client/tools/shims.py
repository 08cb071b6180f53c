"""`cordwood shims`: write scripts that give the tools Kafka's names."""

import os
import shlex
import sys
from pathlib import Path

from cordwood_client.errors import InvalidRequest
from cordwood_client.tools.arguments import Parser
from cordwood_client.tools.runner import run

KAFKA_TOOLS = (
    "acls",
    "broker-api-versions",
    "configs",
    "console-consumer",
    "console-producer",
    "consumer-groups",
    "delete-records",
    "dump-log",
    "get-offsets",
    "leader-election",
    "log-dirs",
    "reassign-partitions",
    "topics",
    "transactions",
)
_HEADER = b"#!/bin/sh\n# Written by 'cordwood shims'.\n"


def main(argv: list[str]) -> int:
    parser = Parser(
        "shims", "Write kafka-topics, kafka-topics.sh and so on, so Kafka's commands run as typed."
    )
    parser.add_argument("directory", type=Path, metavar="DIR", help="where to write them; made if need be")
    arguments = parser.parse(argv)
    return run(lambda: _write(arguments.directory))


def _write(directory: Path) -> None:
    scripts = {directory / f"kafka-{tool}{suffix}": tool for tool in KAFKA_TOOLS for suffix in ("", ".sh")}
    for path in scripts:
        if os.path.lexists(path) and not (path.is_file() and path.read_bytes().startswith(_HEADER)):
            raise InvalidRequest(f"{path} exists and is not one of Cordwood's. Choose another directory.")
    directory.mkdir(parents=True, exist_ok=True)
    for path, tool in scripts.items():
        # The interpreter's path keeps its links, which lead to the environment. -P keeps the user's own
        # modules in the current directory from hiding ours.
        command = f'exec {shlex.quote(sys.executable)} -P -m cordwood {tool} "$@"\n'
        path.write_bytes(_HEADER + os.fsencode(command))
        path.chmod(0o755)
    print(
        f"Wrote {len(scripts)} scripts to {directory}. Try: {directory.absolute() / 'kafka-topics.sh'} --list"
    )
