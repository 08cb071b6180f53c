"""`cordwood explain`: why records are here or gone, and when they will go."""

import argparse

from cordwood_client.tools import connect
from cordwood_client.tools.arguments import Parser
from cordwood_client.tools.reports import add_json_option, add_subject_options, print_report
from cordwood_client.tools.runner import run


def main(argv: list[str]) -> int:
    parser = Parser("explain", "Say why records are here or gone, when they will go, and what changes that.")
    parser.add_connection_options()
    parser.add_argument("--topic", required=True)
    add_subject_options(parser)
    add_json_option(parser)
    arguments = parser.parse(argv)
    return run(lambda: _explain(arguments))


def _explain(arguments: argparse.Namespace) -> None:
    with connect.admin(arguments) as admin:
        report = admin.explain(
            arguments.topic,
            arguments.partition,
            offset=arguments.offset,
            key=arguments.key,
            group=arguments.group,
        )
    print_report(report, arguments)
