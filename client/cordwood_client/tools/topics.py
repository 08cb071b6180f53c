"""`cordwood topics`: create, list, describe, grow and delete topics."""

import argparse
import contextlib
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from cordwood_client.errors import (
    ClusterAuthorizationFailed,
    CordwoodError,
    InvalidPartitions,
    InvalidRequest,
    TopicAlreadyExists,
    UnknownTopicId,
    UnknownTopicOrPartition,
)
from cordwood_client.model import ConfigEntry, Partition, Reassignment, Topic, TopicPartition
from cordwood_client.tools import connect
from cordwood_client.tools.arguments import Parser, key_value, notice, with_plain_numbers
from cordwood_client.tools.idle import add_idle_flags
from cordwood_client.tools.losses import tell_of_deletion, tell_of_undo
from cordwood_client.tools.patterns import topic_pattern
from cordwood_client.tools.reports import WOULD_LOSE_DATA, add_json_option, print_dry_runs, print_json
from cordwood_client.tools.runner import run

if TYPE_CHECKING:
    from cordwood_client.blocking import Admin

_COLLISION_WARNING = (
    "WARNING: Due to limitations in metric names, topics with a period ('.') or underscore ('_') could "
    "collide. To avoid issues it is best to use either, but not both."
)
_PARTITION_FILTERS = {
    "under-replicated-partitions": "that have a replica out of sync",
    "unavailable-partitions": "that have no leader",
    "under-min-isr-partitions": "with fewer replicas in sync than min.insync.replicas",
    "at-min-isr-partitions": "with exactly min.insync.replicas in sync",
}
_ACTIONS_OF_FLAG = {
    "partitions": ("create", "alter"),
    "replication-factor": ("create",),
    "replica-assignment": ("create", "alter"),
    "config": ("create", "alter"),
    "delete-config": ("alter",),
    "if-not-exists": ("create",),
    "if-exists": ("alter", "delete", "describe"),
    "dry-run": ("delete",),
    "topic-id": ("describe",),
    "topics-with-overrides": ("describe",),
    **dict.fromkeys(_PARTITION_FILTERS, ("describe",)),
}


def main(argv: list[str]) -> int:
    arguments = _parse(argv)
    return run(lambda: _execute(arguments))


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = Parser("topics", "Create, list, describe, grow or delete topics.")
    parser.add_connection_options()
    add = parser.add_argument
    add("--create", action="store_true", help="create a topic")
    add("--list", action="store_true", help="list the topics")
    add("--describe", action="store_true", help="show partitions, replicas and settings")
    add("--alter", action="store_true", help="add partitions")
    add("--delete", action="store_true", help="delete topics")
    add("--topic", help="the name; except with --create, a regular expression")
    add("--topic-id", metavar="ID", help="describe the topic that has this id")
    add("--partitions", type=int, metavar="N", help="the total number of partitions")
    add("--replication-factor", type=int, metavar="N", help="copies of each partition")
    add("--replica-assignment", type=_assignment, metavar="1:2,2:3", help="the brokers of each partition")
    add("--config", type=_setting, action="append", metavar="KEY=VALUE", help="a setting; may be repeated")
    add("--delete-config", action="append", help=argparse.SUPPRESS)
    add("--if-exists", action="store_true", help="do nothing if the topic does not exist")
    add("--if-not-exists", action="store_true", help="do nothing if the topic exists")
    add("--dry-run", action="store_true", help="say what --delete would lose; exit 3 if any records")
    add("--exclude-internal", action="store_true", help="leave out internal topics")
    add("--topics-with-overrides", action="store_true", help="describe only topics that have settings")
    for flag, which in _PARTITION_FILTERS.items():
        add(f"--{flag}", action="store_true", help=f"describe only partitions {which}")
    add_json_option(parser)
    add("--partition-size-limit-per-response", type=int, help=argparse.SUPPRESS)
    add_idle_flags(parser, "--disable-rack-aware", "--force")
    arguments = parser.parse(argv)
    if problem := _usage_problem(arguments):
        parser.error(problem)
    return arguments


def _setting(text: str) -> tuple[str, str]:
    key, value = key_value(text)
    if not value.strip():  # Most often a shell variable that is not set.
        raise argparse.ArgumentTypeError(f"{text!r} has no value. For an empty list, write {key}=[]")
    return key, value


def _config(arguments: argparse.Namespace) -> dict[str, str]:
    config = with_plain_numbers(arguments.config or ())
    return {key: value.removeprefix("[").removesuffix("]") for key, value in config.items()}


def _assignment(text: str) -> list[list[int]]:
    try:
        return [[int(broker) for broker in replicas.split(":")] for replicas in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of broker ids, such as 1:2,2:3") from None


def _given(arguments: argparse.Namespace, flag: str) -> bool:
    value = getattr(arguments, flag.replace("-", "_"))
    return value is not None and value is not False


def _usage_problem(arguments: argparse.Namespace) -> str | None:
    actions = [action for action in _ACTIONS if _given(arguments, action)]
    if len(actions) != 1:
        return "Command must include exactly one action: --list, --describe, --create, --alter or --delete"
    action = actions[0]
    if action in ("create", "alter", "delete") and arguments.topic is None:
        return f"--{action} needs --topic"
    changes_settings = arguments.delete_config or (action == "alter" and arguments.config)
    if changes_settings and arguments.zookeeper is None:  # Kafka's tool has only ever done it there.
        return (
            "To change settings, use: cordwood configs --bootstrap-server HOST:PORT --alter --topic NAME "
            "--add-config or --delete-config"
        )
    for flag, allowed in _ACTIONS_OF_FLAG.items():
        if _given(arguments, flag) and action not in allowed:
            return f"--{flag} cannot be used with --{action}"
    if action == "alter" and arguments.partitions is None and not changes_settings:
        return "--alter needs --partitions"
    counts = _given(arguments, "partitions") or _given(arguments, "replication-factor")
    if action == "create" and arguments.replica_assignment and counts:
        return "--replica-assignment cannot be used with --partitions or --replication-factor"
    return None


def _execute(arguments: argparse.Namespace) -> int:
    action = next(action for name, action in _ACTIONS.items() if _given(arguments, name))
    admin = connect.admin(arguments)
    try:
        with admin:
            return action(admin, arguments) or 0
    except CordwoodError as error:
        # Kafka's tool puts refusals on stdout. Failures to reach the broker would pass for topic names there.
        if error.retriable or arguments.json:
            raise
        print(f"Error while executing topic command : {error}")
        return 1


def _create(admin: "Admin", arguments: argparse.Namespace) -> None:
    if arguments.partitions is not None and arguments.partitions < 1:
        raise InvalidPartitions("The partitions must be greater than 0")
    config = _config(arguments)
    if "." in arguments.topic or "_" in arguments.topic:
        (notice if arguments.json else print)(_COLLISION_WARNING)
    try:
        admin.create_topic(
            arguments.topic,
            arguments.partitions,
            arguments.replication_factor,
            config=config,
            assignment=arguments.replica_assignment,
        )
    except TopicAlreadyExists:
        if not arguments.if_not_exists:
            raise
    else:
        _say(f"Created topic {arguments.topic}.", arguments)
    if arguments.json:
        _print_as_json(admin, [admin.describe_topic(arguments.topic)])


def _say(line: str, arguments: argparse.Namespace) -> None:
    if not arguments.json:
        print(line)


def _print_as_json(admin: "Admin", topics: list[Topic]) -> None:
    print_json({"topics": [_fields(each, admin.describe_topic_config(each.name)) for each in topics]})


def _fields(topic: Topic, config: list[ConfigEntry]) -> dict[str, object]:
    overrides = {each.name: each.value for each in config if each.source == "DYNAMIC_TOPIC_CONFIG"}
    return asdict(topic) | {"overrides": overrides}


def _list(admin: "Admin", arguments: argparse.Namespace) -> None:
    names = [topic.name for topic in _matching(admin, arguments)]
    if arguments.json:
        print_json({"topics": names})
    _say("\n".join(names), arguments)


def _alter(admin: "Admin", arguments: argparse.Namespace) -> None:
    config, delete = _config(arguments), [key.strip() for key in arguments.delete_config or ()]
    topics = _required(admin, arguments)
    for topic in topics if config or delete else ():
        admin.alter_topic_config(topic.name, config, delete=delete)
        _say(f"Updated config for topic {topic.name}.", arguments)
    for topic in () if arguments.partitions is None else topics:
        new = arguments.replica_assignment and arguments.replica_assignment[len(topic.partitions) :]
        admin.add_partitions(topic.name, arguments.partitions, assignment=new)
    if arguments.json:
        _print_as_json(admin, [admin.describe_topic(each.name) for each in topics])


def _delete(admin: "Admin", arguments: argparse.Namespace) -> int:
    topics = _required(admin, arguments)
    if arguments.dry_run:
        reports = [admin.dry_run_delete_topic(topic.name) for topic in topics]
        if not arguments.json:
            return print_dry_runs(reports)
        print_json({"topics": [{name: each[name] for name in each if name != "text"} for each in reports]})
        return WOULD_LOSE_DATA if any(each["records_lost"] for each in reports) else 0
    for topic in topics:
        admin.delete_topic(topic.name)
        as_pattern = (
            "" if topic.name == arguments.topic else f", which the pattern {arguments.topic!r} matches"
        )
        notice(f"Deleted topic {topic.name}{as_pattern}.")
        if tell_of_deletion(admin, topic.name):
            tell_of_undo(admin, topic.name, "topic-deleted", arguments)
    if arguments.json:
        print_json({"deleted": [each.name for each in topics]})
    return 0


def _describe(admin: "Admin", arguments: argparse.Namespace) -> None:
    filters = [flag for flag in _PARTITION_FILTERS if _given(arguments, flag)]
    topics, moves, described = _required(admin, arguments), {}, []
    with contextlib.suppress(ClusterAuthorizationFailed, InvalidRequest):  # The second is an older broker's.
        moves = admin.list_reassignments()
    for topic in topics:
        config = admin.describe_topic_config(topic.name)
        chosen = [entry for entry in config if entry.source != "DEFAULT_CONFIG"]
        lines, partitions = [], []
        if not filters and (chosen or not arguments.topics_with_overrides):
            lines.append(_topic_line(topic, chosen, moves.get(TopicPartition(topic.name, 0))))
        if not arguments.topics_with_overrides:
            min_isr = next(int(entry.value or 1) for entry in config if entry.name == "min.insync.replicas")
            for partition in topic.partitions:
                move = moves.get(TopicPartition(topic.name, partition.partition))
                if not filters or _conditions(partition, min_isr, move).intersection(filters):
                    lines.append(_partition_line(topic, partition, move))
                    partitions.append(partition)
        if lines:
            described.append(
                _fields(replace(topic, partitions=tuple(partitions) or topic.partitions), config)
            )
            _say("\n".join(lines), arguments)
    if arguments.json:
        print_json({"topics": described})


_ACTIONS: dict[str, Callable[["Admin", argparse.Namespace], int | None]] = {
    "create": _create,
    "list": _list,
    "describe": _describe,
    "alter": _alter,
    "delete": _delete,
}


def _matching(admin: "Admin", arguments: argparse.Namespace) -> list[Topic]:
    pattern = topic_pattern(".*" if arguments.topic is None or arguments.topic_id else arguments.topic)
    return [
        topic
        for topic in admin.describe_topics()
        if pattern.fullmatch(topic.name)
        and arguments.topic_id in (None, topic.id)
        and not (topic.internal and arguments.exclude_internal)
    ]


def _required(admin: "Admin", arguments: argparse.Namespace) -> list[Topic]:
    topics = _matching(admin, arguments)
    if not topics and not arguments.if_exists:
        if arguments.topic_id is not None:
            raise UnknownTopicId(f"TopicId '{arguments.topic_id}' does not exist as expected")
        if arguments.topic is not None:
            raise UnknownTopicOrPartition(f"Topic '{arguments.topic}' does not exist as expected")
    return topics


def _factor(partition: Partition, move: Reassignment | None) -> int:
    return len(set(partition.replicas).difference(move.adding if move else ()))


def _conditions(partition: Partition, min_isr: int, move: Reassignment | None) -> set[str]:
    """The filters that the partition passes."""
    in_sync = len(partition.isr)
    passes = {
        "under-replicated-partitions": in_sync < _factor(partition, move),
        "unavailable-partitions": partition.leader is None,
        "under-min-isr-partitions": partition.leader is None or in_sync < min_isr,
        "at-min-isr-partitions": in_sync == min_isr,
    }
    return {flag for flag, passed in passes.items() if passed}


def _topic_line(topic: Topic, config: list[ConfigEntry], move: Reassignment | None) -> str:
    settings = ",".join(f"{entry.name}={entry.value}" for entry in config)
    return (
        f"Topic: {topic.name}\tTopicId: {topic.id}\tPartitionCount: {len(topic.partitions)}"
        f"\tReplicationFactor: {_factor(topic.partitions[0], move)}\tConfigs: {settings}"
    )


def _partition_line(topic: Topic, partition: Partition, move: Reassignment | None) -> str:
    def ids(brokers: tuple[int, ...]) -> str:
        return ",".join(map(str, brokers))

    moving = f"\tAdding Replicas: {ids(move.adding)}\tRemoving Replicas: {ids(move.removing)}" if move else ""
    return (
        f"\tTopic: {topic.name}\tPartition: {partition.partition}"
        f"\tLeader: {'none' if partition.leader is None else partition.leader}"
        f"\tReplicas: {ids(partition.replicas)}\tIsr: {ids(partition.isr)}{moving}"
        f"\tElr: {ids(partition.eligible)}\tLastKnownElr: "
    )
