"""Prints the broker's own reports: as it worded them, or as JSON."""

import argparse
import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from cordwood_client.tools.arguments import Parser, client_properties
from cordwood_client.transport.addresses import default_bootstrap_servers

WOULD_LOSE_DATA = 3
_COMMAND = re.compile(r"^( *\$ cordwood .*?)( --bootstrap-server \S+)?$", re.MULTILINE)


def add_json_option(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_subject_options(parser: Parser) -> None:
    """The flags that narrow an explanation from a topic to a part of it."""
    parser.add_argument("--partition", type=int, metavar="P", help="only this partition")
    which = parser.add_mutually_exclusive_group().add_argument
    which("--offset", type=_offset, metavar="N", help="one record, here or gone")
    which("--key", type=text_key, metavar="K", help="the records with this key, in every partition")
    which("--key-hex", dest="key", type=hex_key, metavar="HEX", help="the same, for a key that is not text")
    which("--group", metavar="G", help="what a consumer group has yet to read, and when it loses that")


def print_report(report: Mapping[str, Any], arguments: argparse.Namespace) -> None:
    if arguments.json:
        print_json({name: value for name, value in report.items() if name != "text"})
        return
    options = connection_options(arguments) if _COMMAND.search(report["text"]) else ""
    print(_COMMAND.sub(lambda line: line[1] + options, report["text"]))


def print_dry_runs(reports: Sequence[Mapping[str, Any]]) -> int:
    """For those of deletions. Returns the exit status."""
    print("Dry run: nothing was changed.", *(report["text"] for report in reports), sep="\n")
    return WOULD_LOSE_DATA if any(report["records_lost"] for report in reports) else 0


def connection_options(arguments: argparse.Namespace) -> str:
    """What makes a suggested command reach the broker that this one asked, from any terminal."""
    servers = arguments.bootstrap_server or client_properties(arguments).get("bootstrap.servers")
    options = ["--bootstrap-server", servers or default_bootstrap_servers()]
    if arguments.command_config is not None:
        options += ["--command-config", os.path.abspath(arguments.command_config)]
    return " " + shlex.join(options)


def _offset(text: str) -> int:
    if not (text.isascii() and text.isdecimal()):
        raise argparse.ArgumentTypeError(f"{text!r} is not an offset. Give a whole number, 0 or more")
    return int(text)


def text_key(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def hex_key(text: str) -> bytes:
    try:
        return bytes.fromhex(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not pairs of hexadecimal digits") from None


def print_json(value: object) -> None:
    print(json.dumps(value))
