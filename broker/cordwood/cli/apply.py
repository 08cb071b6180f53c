"""`cordwood apply`: make a cluster's topics as a file says."""

import argparse

from cordwood.cli.live_kafka import either_admin
from cordwood.cli.plan import add_shared_options, planned
from cordwood.cli.topics_file.deployment import Deployment
from cordwood.cli.topics_file.document import TopicsFile
from cordwood_client.errors import CordwoodError
from cordwood_client.tools.arguments import Parser, notice
from cordwood_client.tools.reports import WOULD_LOSE_DATA, print_json
from cordwood_client.tools.runner import run


def main(argv: list[str]) -> int:
    parser = Parser("apply", "Make the topics of a cluster, Cordwood or Kafka, as a file says.")
    parser.add_argument("file", metavar="FILE", help="the topics, in TOML")
    parser.add_argument(
        "--allow-loss", action="store_true", help="go on even if records would go; else exit 3"
    )
    add_shared_options(parser)
    arguments = parser.parse(argv)
    return run(lambda: _apply(arguments))


def _apply(arguments: argparse.Namespace) -> int:
    file = TopicsFile(arguments.file)
    with either_admin(arguments) as admin:
        deployment = Deployment(admin)
        changes, report = planned(deployment, file, prune=arguments.prune, may_write=True)
        text, is_refused = report.pop("text"), bool(report["records_lost"]) and not arguments.allow_loss
        if not arguments.json:
            print(text, flush=True)
        for done, change in enumerate(() if is_refused else changes):
            try:
                deployment.make(change)
            except (CordwoodError, KeyboardInterrupt):
                notice(
                    f"Stopped at topic {change.topic}, after {done:,} of {len(changes):,} topics. "
                    "Running this again does the rest."
                )
                raise
    if arguments.json:
        print_json(report | {"applied": not is_refused})
    elif changes and not is_refused:
        print("Applied.")
    if is_refused:
        notice("Nothing was changed, since records would be lost. To accept that, add --allow-loss.")
    return WOULD_LOSE_DATA if is_refused else 0
