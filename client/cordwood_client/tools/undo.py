"""`cordwood undo`: take back a change of settings, a delete-records or a deleted topic."""

import argparse

from cordwood_client.tools import connect
from cordwood_client.tools.arguments import Parser
from cordwood_client.tools.reports import add_json_option, print_report
from cordwood_client.tools.runner import run


def main(argv: list[str]) -> int:
    parser = Parser(
        "undo", "Take back the latest change of settings or deletion, within its cordwood.undo.window.ms."
    )
    parser.add_connection_options()
    parser.add_argument("--topic", help="only this topic's changes; its name, not a pattern")
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--list", action="store_true", help="show what can be undone, and until when")
    instead("--discard", action="store_true", help="give all that up, and free its disk space")
    add_json_option(parser)
    arguments = parser.parse(argv)
    return run(lambda: _undo(arguments))


def _undo(arguments: argparse.Namespace) -> None:
    with connect.admin(arguments) as admin:
        act = (
            admin.list_undoable
            if arguments.list
            else admin.discard_undoable
            if arguments.discard
            else admin.undo
        )
        print_report(act(arguments.topic), arguments)
