"""`cordwood clock`: show broker time, or advance the simulated clock."""

import argparse
import json
from datetime import UTC, datetime

from cordwood_client.tools import connect
from cordwood_client.tools.arguments import Parser, notice
from cordwood_client.tools.reports import add_json_option
from cordwood_client.tools.runner import run
from cordwood_client.units import parse_duration_ms


def main(argv: list[str]) -> int:
    parser = Parser("clock", "Show broker time, or advance it on a broker started with --simulated-clock.")
    parser.add_connection_options()
    parser.add_argument("words", nargs="*", metavar="advance DURATION", help="such as: advance 7d")
    add_json_option(parser)
    arguments = parser.parse(argv)
    if arguments.words and (arguments.words[0] != "advance" or len(arguments.words) < 2):
        parser.error("Give no arguments to see the time, or 'advance' and a duration, such as 7d")
    return run(lambda: _clock(arguments))


def _clock(arguments: argparse.Namespace) -> None:
    typed = " ".join(arguments.words[1:])
    duration_ms = parse_duration_ms(typed) if arguments.words else None
    if typed.isdecimal():
        notice(f"Note: {typed} has no unit, so it means milliseconds.")
    with connect.admin(arguments) as admin:
        reading = admin.clock() if duration_ms is None else admin.advance_clock(duration_ms)
    if arguments.json:
        print(json.dumps(reading))
        return
    now = datetime.fromtimestamp(reading["now_ms"] // 1000, UTC)
    days, rest = divmod(reading["offset_ms"] // 1000, 86_400)
    parts = {"d": days, "h": rest // 3600, "m": rest // 60 % 60, "s": rest % 60}
    ahead = " ".join(f"{number}{unit}" for unit, number in parts.items() if number) or "0s"
    kind = f"simulated, {ahead} ahead of wall time" if reading["simulated"] else "the real clock"
    print(f"Broker time is {now:%Y-%m-%d %H:%M:%S} UTC ({kind}).")
