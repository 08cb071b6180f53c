"""`cordwood plan`: how a cluster differs from a file of topics, and what making it so would delete."""

import argparse
import sys
from dataclasses import asdict
from typing import Any

from cordwood.cli.live_kafka import either_admin
from cordwood.cli.topics_file.changes import Change, described, differences, totals
from cordwood.cli.topics_file.deployment import Deployment
from cordwood.cli.topics_file.document import TopicsFile, WantedTopic, as_toml
from cordwood_client.tools.arguments import Parser
from cordwood_client.tools.reports import WOULD_LOSE_DATA, add_json_option, print_json
from cordwood_client.tools.runner import run


def main(argv: list[str]) -> int:
    parser = Parser(
        "plan",
        "Show how a cluster, Cordwood or Kafka, differs from a file of topics. Exit 3 if records would go.",
    )
    parser.add_argument("file", nargs="?", metavar="FILE", help="the topics, in TOML")
    parser.add_argument("--export", action="store_true", help="print that file for the cluster as it is")
    add_shared_options(parser)
    arguments = parser.parse(argv)
    if arguments.export == (arguments.file is not None) or (arguments.export and arguments.prune):
        parser.error("Give a FILE, or else --export alone, as in: cordwood plan --export > topics.toml")
    return run(lambda: (_export if arguments.export else _plan)(arguments))


def add_shared_options(parser: Parser) -> None:
    parser.add_connection_options()
    parser.add_argument(
        "--prune", action="store_true", help="also delete the topics that the file does not name"
    )
    add_json_option(parser)


def planned(
    deployment: Deployment, file: TopicsFile, *, prune: bool, may_write: bool
) -> tuple[list[Change], dict[str, Any]]:
    """The changes, and the report on them."""
    unlisted = [each for each in deployment.names if each not in file.topics]
    present = deployment.present(file.topics) | dict.fromkeys(unlisted, WantedTopic())
    changes = differences(present, file.topics, prune=prune)
    deployment.check(changes, file, may_write=may_write)
    for change in changes:
        deployment.rehearse(change)
    left_alone, at_most = [] if prune else unlisted, deployment.is_kafka
    report = {
        "changes": list(map(asdict, changes)),
        "unlisted": left_alone,
        **totals(changes),
        "at_most": at_most,
    }
    return changes, report | {"text": described(changes, left_alone, at_most=at_most)}


def _plan(arguments: argparse.Namespace) -> int:
    file = TopicsFile(arguments.file)
    with either_admin(arguments) as admin:
        _, report = planned(Deployment(admin), file, prune=arguments.prune, may_write=False)
    text = report.pop("text")
    print_json(report) if arguments.json else print(text)
    return WOULD_LOSE_DATA if report["records_lost"] else 0


def _export(arguments: argparse.Namespace) -> int:
    with either_admin(arguments) as admin:
        deployment = Deployment(admin)
        topics = deployment.present(deployment.names)
    if arguments.json:
        print_json({"topics": {name: asdict(each) for name, each in topics.items()}})
    else:
        sys.stdout.buffer.write(f"{as_toml(topics)}\n".encode())  # TOML is UTF-8, whatever the locale.
    return 0
