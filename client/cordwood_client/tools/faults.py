"""`cordwood faults`: set, list and clear the faults of a broker that allows them."""

import argparse
from typing import TYPE_CHECKING, Any

from cordwood_client.errors import InvalidRequest
from cordwood_client.tools import connect
from cordwood_client.tools.arguments import Parser, duration_ms, notice
from cordwood_client.tools.reports import add_json_option, print_json
from cordwood_client.tools.runner import run
from cordwood_client.tools.tables import print_tabbed

if TYPE_CHECKING:
    from cordwood_client.blocking import Admin

_KINDS = ("error", "drop-reply", "delay", "disk-full", "pause", "kill")
_FIELDS = ("api", "error", "duration_ms", "times", "topic")
_REQUEST_FIELDS = ("api", "version", "client_id", "user", "topics", "group", "fault")


def main(argv: list[str]) -> int:
    parser = Parser("faults", "Set, list and clear faults on a broker that was started with --allow-faults.")
    parser.add_connection_options()
    action, add = parser.add_mutually_exclusive_group(required=True).add_argument, parser.add_argument
    action("--add", choices=_KINDS, help="set a fault of this kind")
    action("--list", action="store_true", help="show each, and how often it has struck")
    action("--clear", action="store_true", help="remove all; fails if one has struck too seldom")
    action("--requests", action="store_true", help="show the requests that the broker has seen")
    add("--api", metavar="NAME", help="such as Produce")
    add("--error", metavar="NAME", help="such as NOT_ENOUGH_REPLICAS")
    add("--duration", dest="duration_ms", type=duration_ms, metavar="TIME", help="of a delay or a pause")
    add("--times", type=int, metavar="N", help="default: 1")
    add("--topic", help="strike only requests that name it")
    add("--broker", type=int, metavar="ID", help="needed in a cluster")
    add_json_option(parser)
    arguments = parser.parse(argv)
    if not arguments.add and any(getattr(arguments, each) is not None for each in _FIELDS):
        parser.error("--api, --error, --duration, --times and --topic go with --add")

    def act() -> int:
        with connect.admin(arguments) as admin:
            rows = _rows(admin, arguments)
        if arguments.json:
            print_json({"requests" if arguments.requests else "faults": rows})
        else:
            titles = _REQUEST_FIELDS if arguments.requests else ("kind", *_FIELDS, "struck")
            print_tabbed(
                [each.upper() for each in titles], [[_text(row[each]) for each in titles] for row in rows]
            )
        if missed := sum(row["struck"] < row["times"] for row in rows if arguments.clear):
            notice(
                f"Error: {missed} fault(s) did not strike as often as asked. See --requests before --clear."
            )
        return bool(missed)

    return run(act)


def _rows(admin: "Admin", arguments: argparse.Namespace) -> list[dict[str, Any]]:
    ids = [each.id for each in admin.brokers()] if arguments.broker is None else [arguments.broker]
    if len(ids) != 1:
        raise InvalidRequest(f"Each broker has its own faults. Give --broker, with one of {sorted(ids)}.")
    if arguments.add:
        fields = {each: getattr(arguments, each) for each in _FIELDS}
        return [{**admin.add_fault(ids[0], arguments.add, **fields), "struck": 0}]
    ask = admin.list_faults if arguments.list else admin.list_requests
    return admin.clear_faults(ids[0]) if arguments.clear else ask(ids[0])


def _text(value: object) -> str:
    return (",".join(value) if isinstance(value, list) else "" if value is None else str(value)) or "-"
