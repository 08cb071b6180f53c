"""`cordwood brokers`: list the brokers, retire one, or even them out."""

import argparse
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from cordwood_client.errors import InvalidRequest
from cordwood_client.tools import connect
from cordwood_client.tools.arguments import Parser, notice, size_bytes
from cordwood_client.tools.progress import ProgressBar
from cordwood_client.tools.reports import add_json_option, connection_options, print_json
from cordwood_client.tools.runner import run
from cordwood_client.tools.tables import Column, print_table
from cordwood_client.tools.throttles import clear_throttles, set_throttle
from cordwood_client.units import format_size

if TYPE_CHECKING:
    from cordwood_client.blocking import Admin

_POLL_SECONDS = 0.3
_SHOWN_MOVES = 20
_TITLES = ("ID", "STATE", "ADDRESS", "RACK", "REPLICAS", "IN-SYNC", "LEADERS", "DATA", "WRITES", "DISK-FREE")


def main(argv: list[str]) -> int:
    parser = Parser(
        "brokers", "List the brokers with their load and disk use, or move replicas between them."
    )
    parser.add_connection_options()
    action = parser.add_mutually_exclusive_group().add_argument
    action(
        "--drain",
        type=int,
        metavar="N",
        help="move everything off that broker, running or not, and forget it",
    )
    action("--balance", action="store_true", help="even out replicas and leaders")
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--dry-run", action="store_true", help="only show what would move")
    instead("--cancel", action="store_true", help="with --drain: keep the broker after all")
    instead(
        "--throttle", type=size_bytes, metavar="SIZE", help="what each broker may copy a second, such as 50MB"
    )
    add_json_option(parser)
    arguments = parser.parse(argv)
    if arguments.drain is None and arguments.cancel:
        parser.error("--cancel goes with --drain")
    if arguments.drain is None and not arguments.balance and (arguments.dry_run or arguments.throttle):
        parser.error("--dry-run and --throttle go with --drain or --balance")
    return run(lambda: _run(arguments))


def _run(arguments: argparse.Namespace) -> None:
    result: dict[str, Any] = {}
    with connect.admin(arguments) as admin:
        if arguments.cancel:
            admin.cancel_drain(arguments.drain)
        elif arguments.dry_run:
            result["moves"] = _start(admin, arguments, dry_run=True)
        elif arguments.drain is not None or arguments.balance:
            result["moves"] = _carry_out(admin, arguments)
        listing = admin.describe_brokers()
    if arguments.json:
        print_json(listing | result)
    elif arguments.dry_run:
        print("Dry run: nothing was changed.", _summary(result["moves"], "would be"), sep="\n")
        _print_moves(result["moves"])
    else:
        if "moves" in result:
            print(_summary(result["moves"], "were"))
        if arguments.drain is not None:
            print(f"Broker {arguments.drain} {'stays' if arguments.cancel else 'has left the cluster'}.")
        _print_brokers(listing)


def _start(admin: "Admin", arguments: argparse.Namespace, *, dry_run: bool) -> Sequence[Mapping[str, Any]]:
    reply = (
        admin.balance_brokers(dry_run=dry_run)
        if arguments.balance
        else admin.drain_broker(arguments.drain, dry_run=dry_run)
    )
    return list(reply["moves"])


def _carry_out(admin: "Admin", arguments: argparse.Namespace) -> Sequence[Mapping[str, Any]]:
    if arguments.throttle:
        _start(admin, arguments, dry_run=True)  # A refusal must not leave the throttle behind.
        set_throttle(admin, arguments.throttle)
    moves = _start(admin, arguments, dry_run=False)
    try:
        _await_moves(admin, arguments.drain)
    except KeyboardInterrupt:
        notice(f"The moves go on. To follow them:\n  $ cordwood brokers{connection_options(arguments)}")
        raise
    if arguments.throttle:
        clear_throttles(admin)
    if arguments.balance:
        admin.elect_leaders()
    return moves


def _await_moves(admin: "Admin", leaving: int | None) -> None:
    bar, most_bytes, most_moves, told = ProgressBar("Moved"), 0, 0, set[int]()
    try:
        while True:
            listing = admin.describe_brokers()
            moves = [each for each in listing["moves"] if leaving is None or leaving in each["replicas"]]
            brokers = {each["id"]: each for each in listing["brokers"]}
            if leaving in brokers and not brokers[leaving]["draining"]:
                raise InvalidRequest(f"Somebody has cancelled the drain of broker {leaving}.")
            left = sum(max(0, each["size_bytes"] - each["copied_bytes"]) for each in moves)
            most_bytes = max(most_bytes, sum(each["size_bytes"] for each in moves))
            if most_moves := max(most_moves, len(moves)):
                share = 1 - left / most_bytes if most_bytes else 1 - len(moves) / most_moves
                bar.show(share, f"of {format_size(most_bytes)}, {len(moves):,} partition(s) to go")
            if not moves and leaving not in brokers:
                return
            for node in {node for each in moves for node in each["adding"] if not brokers[node]["up"]} - told:
                bar.finish()
                notice(f"Broker {node} is down, and the moves to it wait. Start it, or drain it.")
                told.add(node)
            time.sleep(_POLL_SECONDS)
    finally:
        bar.finish()


def _summary(moves: Sequence[Mapping[str, Any]], verb: str) -> str:
    copies = sum(len(set(each["target"]).difference(each["replicas"])) for each in moves)
    return f"{len(moves):,} partition(s) {verb} reassigned, and {copies:,} replica(s) copied."


def _print_moves(moves: Sequence[Mapping[str, Any]]) -> None:
    for each in moves[:_SHOWN_MOVES]:
        before, after = (",".join(map(str, each[name])) for name in ("replicas", "target"))
        print(f"  {each['topic']}-{each['partition']}: {before} -> {after}")
    if len(moves) > _SHOWN_MOVES:
        print(f"  and {len(moves) - _SHOWN_MOVES:,} more, which --json lists")


def _print_brokers(listing: Mapping[str, Any]) -> None:
    print_table(
        [Column(title, len(title) + 1, grows=True) for title in _TITLES], map(_row, listing["brokers"])
    )
    if moves := listing["moves"]:
        copied, size = (
            format_size(sum(each[name] for each in moves)) for name in ("copied_bytes", "size_bytes")
        )
        print(f"{len(moves):,} partition(s) are moving: {copied} of {size} copied.")


def _row(broker: Mapping[str, Any]) -> list[object]:
    state = ["up" if broker["up"] else "down", *(name for name in ("controller", "draining") if broker[name])]
    row = [
        broker["id"],
        ",".join(state),
        *(broker[name] for name in ("address", "rack", "replicas", "in_sync", "leaders")),
    ]
    if broker["size_bytes"] is None:
        return [*row, None, None, None]
    free = broker["usable_bytes"]
    if broker["budget_bytes"] is not None:
        free = max(0, min(free, broker["budget_bytes"] - broker["used_bytes"]))
    return [
        *row,
        format_size(broker["size_bytes"]),
        f"{format_size(broker['bytes_per_second'])}/s",
        format_size(free),
    ]
