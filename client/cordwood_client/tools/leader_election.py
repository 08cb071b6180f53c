"""`cordwood leader-election`: give partitions their preferred leader, or any."""

import argparse

from cordwood_client.errors import ElectionNotNeeded
from cordwood_client.model import TopicPartition
from cordwood_client.properties import read_text
from cordwood_client.tools import connect
from cordwood_client.tools.arguments import Parser
from cordwood_client.tools.partition_files import PARTITIONS_EXAMPLE, parse_partitions
from cordwood_client.tools.reports import add_json_option, print_json
from cordwood_client.tools.runner import run
from cordwood_client.tools.tables import printable


def main(argv: list[str]) -> int:
    parser = Parser(
        "leader-election", "Elect the preferred leader of partitions, or any where there is none."
    )
    parser.add_connection_options(config_aliases=["--admin.config"])
    parser.add_argument(
        "--election-type",
        type=str.lower,
        choices=("preferred", "unclean"),
        required=True,
        help="unclean may elect a replica that lacks acknowledged records",
    )
    which = parser.add_mutually_exclusive_group(required=True).add_argument
    which("--all-topic-partitions", action="store_true")
    which("--topic", help="with --partition")
    which("--path-to-json-file", metavar="FILE", help=f"holds {PARTITIONS_EXAMPLE}")
    parser.add_argument("--partition", type=int, metavar="P")
    add_json_option(parser)
    arguments = parser.parse(argv)
    if (arguments.topic is None) != (arguments.partition is None):
        parser.error("--topic and --partition go together")
    return run(lambda: _elect(arguments))


def _elect(arguments: argparse.Namespace) -> int:
    named = None if arguments.topic is None else [TopicPartition(arguments.topic, arguments.partition)]
    if path := arguments.path_to_json_file:
        named = parse_partitions(read_text(path), path)
    with connect.admin(arguments) as admin:
        outcomes = admin.elect_leaders(named, unclean=arguments.election_type == "unclean")
    elected = [str(each) for each, error in outcomes.items() if error is None]
    unchanged = [str(each) for each, error in outcomes.items() if isinstance(error, ElectionNotNeeded)]
    failed = {
        str(each): str(error)
        for each, error in outcomes.items()
        if error and not isinstance(error, ElectionNotNeeded)
    }
    if arguments.json:
        print_json({"elected": elected, "unchanged": unchanged, "failed": failed})
        return bool(failed)
    kind = arguments.election_type.upper()
    if elected:
        print(f"Successfully completed leader election ({kind}) for partitions {', '.join(elected)}")
    if unchanged:
        print(f"Valid replica already elected for partitions {', '.join(unchanged)}")
    for partition, why in failed.items():
        print(printable(f"Error completing leader election ({kind}) for partition: {partition}: {why}"))
    return bool(failed)
