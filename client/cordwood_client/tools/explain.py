"""`cordwood explain`: why records are here or gone, and when they will go."""

import argparse

from cordwood_client.tools import connect
from cordwood_client.tools.arguments import Parser
from cordwood_client.tools.reports import add_json_option, add_subject_options, print_report
from cordwood_client.tools.runner import run


def main(argv: list[str], connect_to: connect.Connect = connect.admin) -> int:
    parser = Parser("explain", "Say why records are here or gone, when they will go, and what changes that.")
    parser.add_connection_options()
    parser.add_argument("--topic", help="without it, check every topic and group for trouble")
    add_subject_options(parser)
    add_json_option(parser)
    arguments = parser.parse(argv)
    if arguments.topic is None and (arguments.partition, arguments.offset, arguments.key) != (
        None,
        None,
        None,
    ):
        parser.error("--partition, --offset and --key need --topic")
    return run(lambda: _explain(arguments, connect_to))


def _explain(arguments: argparse.Namespace, connect_to: connect.Connect) -> None:
    with connect_to(arguments) as admin:
        if arguments.topic is None:
            report = admin.audit(arguments.group)
        else:
            about = {name: getattr(arguments, name) for name in ("offset", "key", "group")}
            report = admin.explain(arguments.topic, arguments.partition, **about)
    print_report(report, arguments)
