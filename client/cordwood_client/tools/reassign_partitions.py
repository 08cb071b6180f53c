"""`cordwood reassign-partitions`: move chosen replicas, with the flags and output of Kafka's tool."""

import argparse
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from cordwood_client.errors import CordwoodError, InvalidRequest, ReassignmentInProgress, error_named
from cordwood_client.model import TopicPartition
from cordwood_client.properties import read_text
from cordwood_client.tools import connect
from cordwood_client.tools.arguments import Parser, broker_ids, notice, size_bytes
from cordwood_client.tools.partition_files import (
    ASSIGNMENTS_EXAMPLE,
    TOPICS_EXAMPLE,
    parse_assignments,
    parse_topics,
)
from cordwood_client.tools.reports import add_json_option, print_json
from cordwood_client.tools.runner import run
from cordwood_client.tools.throttles import clear_throttles, set_throttle

if TYPE_CHECKING:
    from cordwood_client.blocking import Admin

Assignments = Mapping[TopicPartition, Sequence[int]]


class _Result(NamedTuple):
    lines: list[str]
    fields: dict[str, Any]


def main(argv: list[str]) -> int:
    parser = Parser(
        "reassign-partitions", "Move partitions to other brokers, or change how many replicas they have."
    )
    parser.add_connection_options()
    actions, add = parser.add_mutually_exclusive_group(required=True), parser.add_argument
    for flag, act, summary in (
        ("--generate", _generate, "propose an assignment; nothing changes"),
        ("--execute", _execute, "start to move replicas as the file says"),
        ("--verify", _verify, "show whether that has ended, and if all has, clear the throttle"),
        ("--cancel", _cancel, "take back the file's moves that are under way"),
        ("--list", _list, "show all moves that are under way"),
    ):
        actions.add_argument(flag, dest="act", action="store_const", const=act, help=summary)
    add("--reassignment-json-file", metavar="FILE", help=f"holds {ASSIGNMENTS_EXAMPLE}")
    add("--topics-to-move-json-file", metavar="FILE", help=f"for --generate; holds {TOPICS_EXAMPLE}")
    add("--broker-list", type=broker_ids, metavar="1,2,3", help="for --generate: the brokers to use")
    add("--disable-rack-aware", action="store_true", help="for --generate: ignore broker.rack")
    add("--throttle", type=size_bytes, default=-1, metavar="SIZE", help="what each broker may copy a second")
    add("--additional", action="store_true", help="start although other moves are under way")
    add("--preserve-throttles", action="store_true", help="with --verify or --cancel: leave the throttle")
    add("--disallow-replication-factor-change", action="store_true")
    add("--bootstrap-controller", help=argparse.SUPPRESS)
    for flag in ("--replica-alter-log-dirs-throttle", "--timeout"):  # A broker has one data directory.
        add(flag, dest="for_log_dirs", help=argparse.SUPPRESS)
    add_json_option(parser)
    arguments = parser.parse(argv)
    if arguments.act is _generate and not (arguments.topics_to_move_json_file and arguments.broker_list):
        parser.error("--generate needs --topics-to-move-json-file and --broker-list")
    if arguments.act not in (_generate, _list) and not arguments.reassignment_json_file:
        parser.error('Missing required argument "[reassignment-json-file]"')
    if arguments.for_log_dirs:
        notice("Note: a broker has one data directory, so the flags for moves between those have no effect.")
    return run(lambda: _run(arguments))


def _run(arguments: argparse.Namespace) -> None:
    with connect.admin(arguments) as admin:
        lines, fields = arguments.act(admin, arguments)
    if arguments.json:
        print_json(fields)
    else:
        print(*lines, sep="\n")


def _generate(admin: "Admin", arguments: argparse.Namespace) -> _Result:
    topics = parse_topics(read_text(path := arguments.topics_to_move_json_file), path)
    moves = admin.propose_reassignment(
        topics, arguments.broker_list, rack_aware=not arguments.disable_rack_aware
    )["moves"]
    current, proposed = (
        _document({TopicPartition(each["topic"], each["partition"]): each[name] for each in moves})
        for name in ("replicas", "target")
    )
    lines = ["Current partition replica assignment", _compact(current), ""]
    lines += ["Proposed partition reassignment configuration", _compact(proposed)]
    return _Result(lines, {"current": current, "proposed": proposed})


def _execute(admin: "Admin", arguments: argparse.Namespace) -> _Result:
    targets = _targets(arguments)
    if not arguments.additional and admin.list_reassignments():
        raise ReassignmentInProgress(
            "Cannot execute because there is an existing partition assignment. Use --additional to start "
            "these as well, or to change the throttle."
        )
    before = _document(_current(admin, targets))
    lines = ["Current partition replica assignment", "", _compact(before), ""]
    lines.append("Save this to use as the --reassignment-json-file option during rollback")
    if arguments.throttle >= 0:
        set_throttle(admin, arguments.throttle)
        lines.append(
            "Warning: You must run --verify periodically, until the reassignment completes, to ensure the "
            "throttle is removed."
        )
        lines.append(f"The inter-broker throttle limit was set to {arguments.throttle} B/s")
    may_resize = not arguments.disallow_replication_factor_change
    _require_success(
        admin.reassign_partitions(targets, allow_replication_factor_change=may_resize), "reassigning"
    )
    lines.append(f"Successfully started partition reassignment{_plural(targets)} for {_joined(targets)}")
    return _Result(lines, {"started": list(map(str, targets)), "rollback": before})


def _verify(admin: "Admin", arguments: argparse.Namespace) -> _Result:
    targets, moving = _targets(arguments), admin.list_reassignments()
    lines, states = ["Status of partition reassignment:"], {}
    for partition, replicas in _current(admin, targets).items():
        if partition in moving:
            states[str(partition)] = "in progress"
            lines.append(f"Reassignment of partition {partition} is still in progress.")
        elif list(replicas) == targets[partition]:
            states[str(partition)] = "completed"
            lines.append(f"Reassignment of partition {partition} is completed.")
        else:
            states[str(partition)] = "differs"
            lines.append(
                f"There is no active reassignment of partition {partition}, but replica set is "
                f"{_joined(replicas)} rather than {_joined(targets[partition])}."
            )
    return _Result([*lines, "", *_unthrottle(admin, arguments, targets)], {"partitions": states})


def _cancel(admin: "Admin", arguments: argparse.Namespace) -> _Result:
    targets, moving = _targets(arguments), admin.list_reassignments()
    line = "None of the specified partition reassignments are active."
    if active := [each for each in targets if each in moving]:
        _require_success(admin.reassign_partitions(dict.fromkeys(active)), "cancelling")
        line = f"Successfully cancelled partition reassignment{_plural(active)} for: {_joined(active)}"
    return _Result([line, *_unthrottle(admin, arguments, targets)], {"cancelled": list(map(str, active))})


def _list(admin: "Admin", _: argparse.Namespace) -> _Result:
    moving = admin.list_reassignments()
    lines = ["Current partition reassignments:" if moving else "No partition reassignments found."]
    rows = []
    for partition, move in moving.items():
        lists = {name: getattr(move, name) for name in ("replicas", "adding", "removing")}
        lines.append(
            f"{partition}:" + "".join(f" {name}: {_joined(ids)}." for name, ids in lists.items() if ids)
        )
        rows.append({**partition._asdict(), **lists})
    return _Result(lines, {"partitions": rows})


def _unthrottle(admin: "Admin", arguments: argparse.Namespace, targets: Assignments) -> list[str]:
    if arguments.preserve_throttles or admin.list_reassignments():
        return []
    topics = sorted({each.topic for each in targets})
    brokers = clear_throttles(admin, topics)
    return [
        f"Clearing broker-level throttles on broker{_plural(brokers)} {_joined(brokers)}",
        f"Clearing topic-level throttles on topic{_plural(topics)} {_joined(topics)}",
    ]


def _targets(arguments: argparse.Namespace) -> dict[TopicPartition, list[int]]:
    if not (targets := parse_assignments(read_text(path := arguments.reassignment_json_file), path)):
        raise InvalidRequest(
            f"Partition reassignment list cannot be empty. Write {path} as {ASSIGNMENTS_EXAMPLE}."
        )
    return dict(sorted(targets.items()))


def _current(admin: "Admin", targets: Assignments) -> Assignments:
    topics = {name: admin.describe_topic(name).partitions for name in {each.topic for each in targets}}
    for each in targets:
        if not 0 <= each.partition < len(topics[each.topic]):
            raise InvalidRequest(
                f"Unable to find partition: {each}. The last is {len(topics[each.topic]) - 1}."
            )
    return {each: topics[each.topic][each.partition].replicas for each in targets}


def _require_success(outcomes: Mapping[TopicPartition, CordwoodError | None], doing: str) -> None:
    if failed := {each: error for each, error in outcomes.items() if error}:
        lines = "".join(f"\n{each}: {error}" for each, error in failed.items())
        rest = f"\nThe other {len(outcomes) - len(failed)} succeeded." if len(failed) < len(outcomes) else ""
        raise error_named(next(iter(failed.values())).name, f"Error {doing} partition(s):{lines}{rest}")


def _document(assignments: Assignments) -> dict[str, Any]:
    partitions = [
        {**each._asdict(), "replicas": list(replicas), "log_dirs": ["any"] * len(replicas)}
        for each, replicas in assignments.items()
    ]
    return {"version": 1, "partitions": partitions}


def _compact(document: object) -> str:
    return json.dumps(document, separators=(",", ":"))


def _joined(items: Iterable[object]) -> str:
    return ",".join(map(str, items))


def _plural(items: Collection[object]) -> str:
    return "" if len(items) == 1 else "s"
