"""What `consumer-groups --list` and `--describe` print."""

import shlex
from collections.abc import Callable, Collection, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from cordwood_client.errors import LeaderNotAvailable, UnknownTopicOrPartition
from cordwood_client.model import Group, GroupListing, TopicPartition
from cordwood_client.tools.arguments import notice
from cordwood_client.tools.tables import Column, print_table, printable

if TYPE_CHECKING:
    from cordwood_client.blocking import Admin

GROUP, TOPIC, PARTITION = Column("GROUP", grows=True), Column("TOPIC", grows=True), Column("PARTITION", 10)
_CONSUMER_ID, _HOST = Column("CONSUMER-ID", grows=True), Column("HOST", grows=True)


def print_listing(groups: Sequence[GroupListing], *, with_state: bool, with_type: bool) -> None:
    if not (with_state or with_type):
        print(*(f"{printable(group.group_id)}\n" for group in groups), sep="", end="")
        return
    longest = max((len(group.group_id) for group in groups), default=0)
    columns = [Column("GROUP", max(15, longest) + 10)]
    columns += [Column("TYPE", 20)] * with_type + [Column("STATE", 20)] * with_state
    print_table(
        columns,
        ([each.group_id, *[each.type.title()] * with_type, *[each.state] * with_state] for each in groups),
    )


def note_state(group: Group) -> None:
    if group.state == "Empty":
        notice(f"\nConsumer group '{printable(group.group_id)}' has no active members.")
    elif group.state != "Stable":
        notice(f"\nWarning: Consumer group '{printable(group.group_id)}' is rebalancing.")


def print_offsets(admin: "Admin", group: Group, connection: Callable[[], str], *, verbose: bool) -> None:
    """`connection` gives the flags by which a suggested command reaches the same broker."""
    stored = admin.group_offsets(group.group_id)
    owners = {partition: member for member in group.members for partition in member.partitions}
    rows: list[list[object]] = []
    for partition in sorted(stored.keys() | owners.keys()):
        offset, owner = stored.get(partition), owners.get(partition)
        end, lag = _end_and_lag(admin, group, partition, offset, connection)
        who = (owner.member_id, owner.client_host, owner.client_id) if owner else (None, None, None)
        rows.append([group.group_id, *partition, *[None] * verbose, offset, end, lag, *who])
    columns = [GROUP, TOPIC, PARTITION, *[Column("LEADER-EPOCH")] * verbose]
    columns += [*map(Column, ("CURRENT-OFFSET", "LOG-END-OFFSET", "LAG")), _CONSUMER_ID, _HOST]
    if rows:
        print()
        print_table([*columns, Column("CLIENT-ID", 0)], rows)


def print_members(group: Group, *, verbose: bool) -> None:
    static = any(member.instance_id for member in group.members)
    columns = [GROUP, _CONSUMER_ID, *[Column("GROUP-INSTANCE-ID", 17, grows=True)] * static, _HOST]
    columns += [Column("CLIENT-ID", grows=True), Column("#PARTITIONS", 15 if verbose else 16)]
    if verbose:
        columns += [Column("CURRENT-EPOCH"), Column("CURRENT-ASSIGNMENT", 20, grows=True)]
        columns += [Column("TARGET-EPOCH"), Column("TARGET-ASSIGNMENT", 20, grows=True)]
    is_changing = verbose and len({member.type for member in group.members}) > 1
    columns += [Column("UPGRADED", 8)] * is_changing
    rows = [
        [
            *(group.group_id, member.member_id, *[member.instance_id or " "] * static),
            *(member.client_host, member.client_id, len(member.partitions)),
            *[member.epoch, _assignment_text(member.partitions)] * verbose,
            *[group.assignment_epoch, _assignment_text(member.target or ())] * verbose,
            *[str(member.type == "consumer").lower()] * is_changing,
        ]
        for member in group.members
    ]
    print()
    print_table(columns, rows)


def print_state(group: Group, *, verbose: bool) -> None:
    coordinator = f"{group.coordinator.host}:{group.coordinator.port}  ({group.coordinator.id})"
    columns = [GROUP, Column("COORDINATOR (ID)", 25, grows=True), Column("ASSIGNMENT-STRATEGY", 20)]
    columns += [
        Column("STATE", 20),
        *[Column("GROUP-EPOCH"), Column("TARGET-ASSIGNMENT-EPOCH", 25)] * verbose,
    ]
    row = [
        group.group_id,
        coordinator,
        group.strategy,
        group.state,
        *[group.generation if group.type == "consumer" else None, group.assignment_epoch] * verbose,
        len(group.members),
    ]
    print()
    print_table([*columns, Column("#MEMBERS", 0)], [row])


def _end_and_lag(
    admin: "Admin", group: Group, partition: TopicPartition, offset: int | None, connection: Callable[[], str]
) -> tuple[int | None, int | None]:
    """Kafka counts as lag even offsets that are gone. Only topics in `kafka` mode follow it in that."""
    try:
        if admin.describe_topic(partition.topic).partitions[partition.partition].leader is None:
            return None, None
        end = admin.offset(*partition, "latest")
        if offset is None or end is None:
            return end, None
        start = admin.offset(*partition, "earliest") or 0
        if offset >= start:
            return end, end - offset
        as_kafka = admin.topic_config(partition.topic).get("cordwood.mode", "kafka") == "kafka"
    except (UnknownTopicOrPartition, LeaderNotAvailable, IndexError):
        return None, None
    notice(
        f"Note: {start - offset} offset(s) of {partition} expired unread "
        f"by group '{printable(group.group_id)}'"
        f"{', and LAG includes them' if as_kafka else ''}. "
        f"See why with: cordwood explain --topic={shlex.quote(partition.topic)}{connection()}"
    )
    return end, end - (offset if as_kafka else start)


def _assignment_text(partitions: Collection[TopicPartition]) -> str:
    return ";".join(
        f"{topic}:{','.join(str(each.partition) for each in run)}"
        for topic, run in groupby(sorted(partitions), key=lambda each: each.topic)
    )
