"""`cordwood history`: what was removed and which settings were changed."""

import argparse

from cordwood_client.tools import connect
from cordwood_client.tools.arguments import Parser
from cordwood_client.tools.reports import add_json_option, print_report
from cordwood_client.tools.runner import run


def main(argv: list[str]) -> int:
    parser = Parser("history", "List removals, changes of settings and deleted topics, oldest first.")
    parser.add_connection_options()
    parser.add_argument("--topic", help="only this topic, and the broker settings that it may inherit")
    parser.add_argument("--limit", type=int, metavar="N", help="show the latest N entries (default: 100)")
    add_json_option(parser)
    arguments = parser.parse(argv)
    return run(lambda: _list(arguments))


def _list(arguments: argparse.Namespace) -> None:
    with connect.admin(arguments) as admin:
        print_report(admin.history(arguments.topic, limit=arguments.limit), arguments)
