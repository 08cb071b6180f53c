"""`cordwood erase`: remove every record of some keys from every file."""

import argparse

from cordwood_client.errors import InvalidRequest
from cordwood_client.properties import read_text
from cordwood_client.tools import connect
from cordwood_client.tools.arguments import Parser
from cordwood_client.tools.reports import WOULD_LOSE_DATA, add_json_option, hex_key, print_report, text_key
from cordwood_client.tools.runner import run


def main(argv: list[str]) -> int:
    parser = Parser(
        "erase", "Remove every record of some keys, from every file of every replica. There is no undo."
    )
    parser.add_connection_options()
    where = parser.add_mutually_exclusive_group(required=True).add_argument
    where("--topic", help="the topic's name, not a pattern")
    where("--all-topics", action="store_true", help="all but the internal ones")
    add = parser.add_argument
    add("--key", dest="keys", type=text_key, action="append", default=[], metavar="K", help="may be repeated")
    add(
        "--key-hex",
        dest="keys",
        type=hex_key,
        action="append",
        metavar="HEX",
        help="for a key that is not text",
    )
    add("--key-file", action="append", default=[], metavar="FILE", help="a key on each line")
    add("--tombstone", action="store_true", help="also tell consumers; the key itself then stays a while")
    add(
        "--dry-run",
        action="store_true",
        help="count the records, and change nothing; exit 3 if there are any",
    )
    add("--verify", action="store_true", help="then read all files again")
    add_json_option(parser)
    arguments = parser.parse(argv)
    if not (arguments.keys or arguments.key_file):
        parser.error("name the keys with --key, --key-hex or --key-file")
    if b"" in arguments.keys:  # Most often a shell variable that is not set.
        parser.error("a key is empty")
    return run(lambda: _erase(arguments))


def parse_keys(text: str, source: str) -> list[bytes]:
    """One key on each line. A misread key would stay unnoticed, so what is in doubt is refused."""
    keys = []
    for number, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), start=1):
        if not line.strip(" \t,;"):
            continue
        if flaw := _flaw(line):
            raise InvalidRequest(
                f"{source}, line {number} {flaw}. Put each key alone on its line. If that is the key, give "
                "it with --key. Nothing was erased."
            )
        keys.append(line.encode(errors="surrogateescape"))
    if not keys:
        raise InvalidRequest(f"{source} has no keys. Put one on each line.")
    return keys


def _flaw(line: str) -> str | None:
    if line != line.strip():
        return "starts or ends with a blank"
    if line[0] == line[-1] == '"':
        return "is in quotes"
    is_json = line[0] in "{[" and line[-1] in "}]"
    if not is_json and (separator := next((each for each in "\t,;" if each in line), None)):
        return f"has {separator!r}, as if it had several columns"
    return None


def _erase(arguments: argparse.Namespace) -> int:
    keys = [
        *arguments.keys,
        *(key for path in arguments.key_file for key in parse_keys(read_text(path), path)),
    ]
    with connect.admin(arguments) as admin:
        options = {
            name: getattr(arguments, name) for name in ("all_topics", "tombstone", "dry_run", "verify")
        }
        report = admin.erase(arguments.topic, keys, **options)
    print_report(report, arguments)
    if arguments.dry_run:
        return WOULD_LOSE_DATA if report["records_erased"] or report["records_set_aside"] else 0
    # A broker that is away is no failure: it erases when it is back.
    return int(bool(report["failures"]) or not (report["complete"] or report["waiting_for"]))
