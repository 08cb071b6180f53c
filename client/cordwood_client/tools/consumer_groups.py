"""`cordwood consumer-groups`: list, describe, reset and delete consumer groups."""

import argparse
import csv
import sys
from typing import TYPE_CHECKING

from cordwood_client.errors import (
    GroupIdNotFound,
    GroupSubscribedToTopic,
    NonEmptyGroup,
    UnknownTopicOrPartition,
)
from cordwood_client.model import GroupListing
from cordwood_client.settings import AdminSettings
from cordwood_client.tools import connect, group_reports
from cordwood_client.tools.arguments import Parser, client_properties, duration_ms, notice
from cordwood_client.tools.group_reports import GROUP, PARTITION, TOPIC
from cordwood_client.tools.idle import add_idle_flags
from cordwood_client.tools.offset_reset import (
    SCENARIOS,
    add_scenarios,
    partitions_named,
    plan_reset,
    topic_argument,
)
from cordwood_client.tools.reports import connection_options
from cordwood_client.tools.runner import run
from cordwood_client.tools.tables import Column, print_table, printable

if TYPE_CHECKING:
    from cordwood_client.blocking import Admin

_STATES = ("Empty", "PreparingRebalance", "CompletingRebalance", "Stable", "Dead", "Assigning", "Reconciling")
_TYPES = ("Classic", "Consumer")


def main(argv: list[str]) -> int:
    arguments = _parse(argv)
    if arguments.validate_regex is not None:
        return run(lambda: _validate(arguments.validate_regex))

    def act() -> int:
        properties: dict[str, object] = {**client_properties(arguments)}
        if arguments.timeout is not None:
            properties["default.api.timeout.ms"] = arguments.timeout
        with connect.admin_beside(connect.target(arguments, AdminSettings, properties)) as admin:
            return 0 if arguments.action(admin, arguments) else 1

    return run(act)


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = Parser("consumer-groups", "List, describe, reset and delete consumer groups.")
    parser.add_connection_options()
    actions = parser.add_mutually_exclusive_group(required=True)
    for flag, action, summary in (
        ("--list", _list, "list the groups"),
        ("--describe", _describe, "show offsets and lag, or --members, or --state"),
        ("--delete", _delete, "delete groups that have no members"),
        ("--reset-offsets", _reset, "move the offsets of groups that have no members"),
        ("--delete-offsets", _delete_offsets, "forget a group's offsets in some topics"),
    ):
        actions.add_argument(flag, dest="action", action="store_const", const=action, help=summary)
    actions.add_argument("--validate-regex", metavar="REGEX", help="say whether this is a valid pattern")
    which = parser.add_mutually_exclusive_group().add_argument
    which("--group", action="append", default=[], metavar="ID", help="may be repeated")
    which("--all-groups", action="store_true")
    where = parser.add_mutually_exclusive_group().add_argument
    where(
        "--topic", action="append", default=[], type=topic_argument, metavar="T[:P,P]", help="may be repeated"
    )
    where("--all-topics", action="store_true", help="every partition in which the group has an offset")
    view = parser.add_mutually_exclusive_group().add_argument
    view("--offsets", action="store_true", help="describe offsets and lag, which is the default")
    view("--members", action="store_true", help="describe the members")
    view("--state", nargs="?", const="", metavar="STATES", help="show the state; --list can filter by it")
    add = parser.add_argument
    add("--type", nargs="?", const="", metavar="TYPES", help="with --list, show the type or filter by it")
    add("--verbose", action="store_true", help="describe in more columns")
    add("--timeout", type=duration_ms, metavar="MS", help="how long to keep trying each request")
    add_scenarios(parser)
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--execute", action="store_true", help="carry the reset out")
    mode("--dry-run", action="store_true", help="only show the reset, which is the default")
    add("--export", action="store_true", help="print the reset as CSV")
    add_idle_flags(parser, "--new-consumer")
    arguments = parser.parse(argv)
    if arguments.validate_regex is None:
        _check(parser, arguments)
    return arguments


def _validate(pattern: str) -> None:
    """As the broker would."""
    import re2  # type: ignore[import-untyped]

    options = re2.Options()
    options.log_errors = False
    try:
        re2.compile(pattern, options)
        verdict = "valid"
    except (re2.error, UnicodeError) as error:
        why = error.args[0].decode(errors="replace") if isinstance(error, re2.error) else str(error)
        verdict = f"invalid: {printable(why)}"
    print(f"The regular expression `{printable(pattern)}` is {verdict}.")


def _check(parser: Parser, arguments: argparse.Namespace) -> None:
    action = arguments.action
    has_scenario = any(getattr(arguments, name) is not None for name in SCENARIOS)
    if action is _list:
        for text, known in ((arguments.state, _STATES), (arguments.type, _TYPES)):
            if not _names(text) <= {each.lower() for each in known}:
                parser.error(f"{text!r} must be a list of {', '.join(known)}")
    elif not (arguments.group or arguments.all_groups):
        parser.error("Name the groups with --group or --all-groups")
    if action is _describe and arguments.state:
        parser.error("With --describe, --state takes no value")
    if action is _delete and (arguments.topic or arguments.all_topics):
        parser.error("--delete removes whole groups. For one topic's offsets, use --delete-offsets")
    if action is _delete_offsets and (len(arguments.group) != 1 or not arguments.topic):
        parser.error("--delete-offsets needs one --group, and --topic")
    if action is not _reset and (has_scenario or arguments.dry_run or arguments.execute or arguments.export):
        parser.error("--dry-run, --execute, --export and the new offsets apply only to --reset-offsets")
    if action is _reset and not has_scenario:
        flags = ", ".join(f"--{each}".replace("_", "-") for each in SCENARIOS)
        parser.error(f"Give the new offsets with one of {flags}")
    if action is _reset and not (arguments.topic or arguments.all_topics or arguments.from_file):
        parser.error("Name what to reset with --topic or --all-topics")


def _names(text: str | None) -> set[str]:
    return {each.strip().lower() for each in text.split(",")} if text else set()


def _consumer_groups(admin: "Admin") -> list[GroupListing]:
    return [group for group in admin.list_groups() if group.protocol_type in ("consumer", "")]


def _group_ids(admin: "Admin", arguments: argparse.Namespace) -> list[str]:
    return sorted(set(arguments.group)) or [group.group_id for group in _consumer_groups(admin)]


def _list(admin: "Admin", arguments: argparse.Namespace) -> bool:
    states, types = _names(arguments.state), _names(arguments.type)
    groups = [group for group in _consumer_groups(admin) if not states or group.state.lower() in states]
    group_reports.print_listing(
        [group for group in groups if not types or group.type in types],
        with_state=arguments.state is not None,
        with_type=arguments.type is not None,
    )
    return True


def _describe(admin: "Admin", arguments: argparse.Namespace) -> bool:
    found_all = True
    for group_id in _group_ids(admin, arguments):
        try:
            group = admin.describe_group(group_id)
        except GroupIdNotFound:
            print(f"\nError: Consumer group '{printable(group_id)}' does not exist.")
            found_all = False
            continue
        group_reports.note_state(group)
        if arguments.members:
            group_reports.print_members(group, verbose=arguments.verbose)
        elif arguments.state is not None:
            group_reports.print_state(group, verbose=arguments.verbose)
        else:
            group_reports.print_offsets(
                admin, group, lambda: connection_options(arguments), verbose=arguments.verbose
            )
    return found_all


def _delete(admin: "Admin", arguments: argparse.Namespace) -> bool:
    deleted, failures = [], []
    for group_id in _group_ids(admin, arguments):
        try:
            admin.delete_group(group_id)
            deleted.append(f"'{printable(group_id)}'")
        except (GroupIdNotFound, NonEmptyGroup) as error:
            failures.append(f"* Group '{printable(group_id)}' could not be deleted due to: {error}")
    if not failures:
        print(f"Deletion of requested consumer groups ({', '.join(deleted)}) was successful.")
        return True
    print("\nError: Deletion of some consumer groups failed:", *failures, sep="\n")
    if deleted:
        print(f"\nThese consumer groups were deleted successfully: {', '.join(deleted)}")
    return False


def _reset(admin: "Admin", arguments: argparse.Namespace) -> bool:
    if not (arguments.execute or arguments.dry_run):
        notice("Note: this is a dry run. Add --execute to carry it out.")
    states = {group.group_id: group.state for group in admin.list_groups()}
    group_ids, plans = _group_ids(admin, arguments), {}
    for group_id in group_ids:
        if (state := states.get(group_id, "Empty")) == "Empty":
            plans[group_id] = plan_reset(admin, group_id, arguments)
        else:
            print(
                f"\nError: Assignments can only be reset if the group '{printable(group_id)}' is inactive, "
                f"but the current state is {state}."
            )
    for group_id, plan in plans.items() if arguments.execute else ():
        admin.alter_group_offsets(group_id, plan)
    rows = [(group_id, *partition, at) for group_id, plan in plans.items() for partition, at in plan.items()]
    if arguments.export:
        several = len(arguments.group) != 1
        csv.writer(sys.stdout, lineterminator="\n").writerows(row if several else row[1:] for row in rows)
        print()
    else:
        print()
        print_table([GROUP, TOPIC, PARTITION, Column("NEW-OFFSET", 0)], rows)
    return len(plans) == len(group_ids)


def _delete_offsets(admin: "Admin", arguments: argparse.Namespace) -> bool:
    [group_id] = arguments.group
    failures: dict[tuple[str, int | None], Exception | None] = {}
    for topic, indexes in arguments.topic:
        try:
            partitions = partitions_named(admin, topic, indexes)
        except UnknownTopicOrPartition as error:
            failures[topic, None], partitions = error, []
        for partition in partitions:
            try:
                admin.delete_group_offsets(group_id, [partition])
                failures[partition] = None
            except (GroupSubscribedToTopic, UnknownTopicOrPartition) as error:
                failures[partition] = error
    if any(failures.values()):
        print("\nError: Encountered some partition-level error, see the follow-up details.\n")
    else:
        print(f"Request succeeded for deleting offsets from group {printable(group_id)}.\n")
    rows = [(*where, f"Error: {error}" if error else "Successful") for where, error in failures.items()]
    print_table([TOPIC, PARTITION, Column("STATUS")], rows)
    return not any(failures.values())
