"""`cordwood transactions`: list and describe transactions, and find and abort those that hang."""

import argparse
import time
from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from cordwood_client.errors import InvalidRequest
from cordwood_client.model import TopicPartition
from cordwood_client.tools import connect
from cordwood_client.tools.arguments import Parser, duration_ms
from cordwood_client.tools.patterns import compiled
from cordwood_client.tools.reports import add_json_option, print_json
from cordwood_client.tools.runner import run
from cordwood_client.tools.tables import print_tabbed

if TYPE_CHECKING:
    from cordwood_client.blocking import Admin

Rows = Iterator[Sequence[object]]

_MINUTE_MS = 60_000
_ENDED = ("Empty", "CompleteCommit", "CompleteAbort")


def main(argv: list[str]) -> int:
    parser = Parser("transactions", "List and describe transactions, and find and abort those that hang.")
    parser.add_connection_options()
    add = parser.add_argument
    add("command", choices=_COMMANDS)
    add(
        "--transactional-id",
        "--transactionalId",
        metavar="ID",
        help="for describe and forceTerminateTransaction",
    )
    add("--duration-filter", type=duration_ms, metavar="MS", help="list only those that began longer ago")
    add("--transactional-id-pattern", metavar="REGEX", help="list only the ids that match")
    add("--topic")
    add("--partition", type=int, metavar="P")
    add("--broker-id", type=int, metavar="N", help="find-hanging: only partitions that it has a replica of")
    add(
        "--max-transaction-timeout",
        type=int,
        default=15,
        metavar="MINUTES",
        help="find-hanging: the least age",
    )
    add("--start-offset", type=int, metavar="N", help="abort: where the transaction began")
    add("--producer-id", type=int, metavar="N", help="abort: in place of --start-offset")
    add("--producer-epoch", type=int, metavar="N")
    add("--coordinator-epoch", type=int, help=argparse.SUPPRESS)
    add_json_option(parser)
    arguments = parser.parse(argv)
    action, titles, *needs = _COMMANDS[arguments.command]
    if missing := [each for each in needs if getattr(arguments, each) is None]:
        parser.error(f"{arguments.command} needs --{missing[0].replace('_', '-')}")

    def act() -> None:
        with connect.admin(arguments) as admin:
            rows = list(action(admin, arguments) or ())
        if arguments.json:
            print_json([dict(zip(titles.split(), row, strict=True)) for row in rows])
        elif titles:
            print_tabbed(titles.split(), rows)

    return run(act)


def _now_ms() -> int:
    return time.time_ns() // 1_000_000


def _list(admin: "Admin", arguments: argparse.Namespace) -> Rows:
    matches = compiled(arguments.transactional_id_pattern or "(?s).*").fullmatch
    for each in admin.list_transactions():
        name, least_ms = each["transactional_id"], arguments.duration_filter
        if matches(name) and (least_ms is None or _now_ms() - each["started_ms"] > least_ms):
            yield name, admin.describe_transaction(name)["coordinator"], each["producer_id"], each["state"]


def _describe(admin: "Admin", arguments: argparse.Namespace) -> Rows:
    known = admin.describe_transaction(arguments.transactional_id)
    started_ms = known["started_ms"] if known["started_ms"] >= 0 else None
    names = ("coordinator", "transactional_id", "producer_id", "producer_epoch", "state", "timeout_ms")
    partitions = ",".join(map(str, _partitions(known)))
    yield *(known[each] for each in names), started_ms, started_ms and _now_ms() - started_ms, partitions


def _describe_producers(admin: "Admin", arguments: argparse.Namespace) -> Rows:
    for each in admin.describe_producers(arguments.topic, arguments.partition):
        names = ("producer_id", "producer_epoch", "coordinator_epoch", "last_sequence", "last_timestamp")
        start = each["current_txn_start_offset"]
        yield *(each[name] for name in names), start if start >= 0 else None


def _find_hanging(admin: "Admin", arguments: argparse.Namespace) -> Rows:
    """Open in a partition for longer than any may be, while no coordinator is going to end it."""
    names = {each["producer_id"]: each["transactional_id"] for each in admin.list_transactions()}
    describe = cache(admin.describe_transaction)
    for topic in (
        admin.describe_topics() if arguments.topic is None else [admin.describe_topic(arguments.topic)]
    ):
        for index, partition in enumerate(topic.partitions):
            if arguments.partition not in (None, index) or arguments.broker_id not in (
                None,
                *partition.replicas,
            ):
                continue
            for each in admin.describe_producers(topic.name, index):
                age_ms, start = _now_ms() - each["last_timestamp"], each["current_txn_start_offset"]
                if start >= 0 and age_ms >= arguments.max_transaction_timeout * _MINUTE_MS:
                    known = describe(name) if (name := names.get(each["producer_id"])) else None
                    if not known or known["state"] in _ENDED or (topic.name, index) not in _partitions(known):
                        producer = each["producer_id"], each["producer_epoch"], each["coordinator_epoch"]
                        yield (
                            topic.name,
                            index,
                            *producer,
                            start,
                            each["last_timestamp"],
                            age_ms // _MINUTE_MS,
                        )


def _abort(admin: "Admin", arguments: argparse.Namespace) -> None:
    where, producer = (
        (arguments.topic, arguments.partition),
        (arguments.producer_id, arguments.producer_epoch),
    )
    if arguments.start_offset is not None:
        begun = {each["current_txn_start_offset"]: each for each in admin.describe_producers(*where)}
        if arguments.start_offset < 0 or (found := begun.get(arguments.start_offset)) is None:
            raise InvalidRequest(
                f"Could not find any open transactions starting at offset {arguments.start_offset} on "
                f"partition {TopicPartition(*where)}. See describe-producers."
            )
        producer = found["producer_id"], found["producer_epoch"]
    if None in producer:
        raise InvalidRequest(
            "Name the transaction with --start-offset, or --producer-id and --producer-epoch."
        )
    admin.abort_transaction(*where, *producer)


def _terminate(admin: "Admin", arguments: argparse.Namespace) -> None:
    admin.terminate_transaction(arguments.transactional_id)


def _partitions(transaction: dict[str, Any]) -> list[TopicPartition]:
    return [TopicPartition(each["topic"], each["partition"]) for each in transaction["partitions"]]


# What does it, the titles of its table, and the flags that it needs.
_COMMANDS: dict[str, tuple[Any, ...]] = {
    "list": (_list, "TransactionalId Coordinator ProducerId TransactionState"),
    "describe": (
        _describe,
        "CoordinatorId TransactionalId ProducerId ProducerEpoch TransactionState TransactionTimeoutMs "
        "CurrentTransactionStartTimeMs TransactionDurationMs TopicPartitions",
        "transactional_id",
    ),
    "describe-producers": (
        _describe_producers,
        "ProducerId ProducerEpoch LatestCoordinatorEpoch LastSequence LastTimestamp "
        "CurrentTransactionStartOffset",
        "topic",
        "partition",
    ),
    "find-hanging": (
        _find_hanging,
        "Topic Partition ProducerId ProducerEpoch CoordinatorEpoch StartOffset LastTimestamp Duration(min)",
    ),
    "abort": (_abort, "", "topic", "partition"),
    "forceTerminateTransaction": (_terminate, "", "transactional_id"),
}
