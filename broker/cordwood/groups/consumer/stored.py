"""A group's records in `__consumer_offsets`, as Kafka 4 writes them, with two tagged fields of our own."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from cordwood.groups.consumer.member import Assignment, ClassicTerms, Member, Progress, Terms
from cordwood.groups.messages import PartitionById, by_topic
from cordwood.protocol import stored
from cordwood.protocol.codec import Field, Message
from cordwood.protocol.stored import (
    CURRENT_KEY,
    EPOCH_KEY,
    MEMBER_KEY,
    TARGET_EPOCH_KEY,
    TARGET_KEY,
    Versioned,
)

Write: TypeAlias = tuple[bytes, bytes | None]

_OWN_TAG = 10_000  # Far from Kafka's. Its readers pass over tags that they do not know.
_VALUES = dict(stored.CONSUMER_GROUP_RECORDS) | {
    EPOCH_KEY: Versioned(range(1), [*stored.EPOCH_VALUE.fields, Field("changed", "int64", tag=_OWN_TAG)], 0),
    MEMBER_KEY: Versioned(
        range(1), [*stored.MEMBER_VALUE.fields, Field("matched", "string", True, tag=_OWN_TAG)], 0
    ),
}


@dataclass(slots=True)
class Saved:
    epoch: int = 1
    assignment_epoch: int = 1
    topics_hash: int = 0
    changed_ms: int = -1
    members: dict[str, Member] = field(default_factory=dict)


def epoch(group_id: str, number: int, topics_hash: int, changed_ms: int) -> Write:
    return _write(
        EPOCH_KEY, group_id, "", {"epoch": number, "metadataHash": topics_hash, "changed": changed_ms}
    )


def assignment_epoch(group_id: str, number: int, now_ms: int) -> Write:
    return _write(TARGET_EPOCH_KEY, group_id, "", {"assignmentEpoch": number, "assignmentTimestamp": now_ms})


def terms(group_id: str, member: Member) -> Write:
    own, classic = member.terms, None
    if own.classic:
        protocols = [{"name": name, "metadata": data} for name, data in own.classic.protocols.items()]
        classic = {"sessionTimeoutMs": own.classic.session_timeout_ms, "supportedProtocols": protocols}
    values = (
        *own[:4],
        sorted(own.topics),
        own.regex,
        own.rebalance_timeout_ms,
        own.assignor,
        classic,
        sorted(own.matched) or None,
    )
    fields = zip((each.name for each in _VALUES[MEMBER_KEY].fields), values, strict=True)
    return _write(MEMBER_KEY, group_id, member.id, dict(fields))


def target(group_id: str, member: Member) -> Write:
    topics = [{"topicId": topic, "partitions": each} for topic, each in by_topic(member.target).items()]
    return _write(TARGET_KEY, group_id, member.id, {"topicPartitions": topics})


def current(group_id: str, member: Member) -> Write:
    own = member.current
    values = (
        own.epoch,
        own.previous_epoch,
        own.progress,
        _with_epochs(own.assigned),
        _with_epochs(own.revoking),
    )
    fields = zip((each.name for each in stored.CURRENT_VALUE.fields), values, strict=True)
    return _write(CURRENT_KEY, group_id, member.id, dict(fields))


def without_member(group_id: str, member_id: str) -> list[Write]:
    return [_write(kind, group_id, member_id, None) for kind in (CURRENT_KEY, TARGET_KEY, MEMBER_KEY)]


def without_group(group_id: str) -> list[Write]:
    return [_write(kind, group_id, "", None) for kind in (TARGET_EPOCH_KEY, EPOCH_KEY)]


def read_into(groups: dict[str, Saved], key: bytes, value: bytes) -> None:
    """Passes over a record of any other kind."""
    if (kind := next((each for each in _VALUES if each.is_type_of(key)), None)) is None:
        return
    names, fields = kind.decode(key)[1], _VALUES[kind].decode(value)[1]
    group = groups.setdefault(names["groupId"], Saved())
    if kind is EPOCH_KEY:
        group.epoch, group.topics_hash = fields["epoch"], fields.get("metadataHash", 0)
        group.changed_ms = fields.get("changed", -1)
    elif kind is TARGET_EPOCH_KEY:
        group.assignment_epoch = fields["assignmentEpoch"]
    else:
        member = group.members.setdefault(names["memberId"], Member(names["memberId"]))
        if kind is MEMBER_KEY:
            member.terms = _terms(fields)
        elif kind is TARGET_KEY:
            member.target = _epochs(fields["topicPartitions"], 0).keys()
        else:
            number, previous, state, assigned, revoking = fields.values()
            # From a state that a later release added, the next heartbeat works out the right one.
            progress = Progress(state) if state in list(Progress) else Progress.AWAITING
            member.current = Assignment(
                number, previous, progress, _epochs(assigned, number), _epochs(revoking, number)
            )


def _write(kind: Versioned, group_id: str, member_id: str, fields: Message | None) -> Write:
    key = kind.encode(kind.versions[0], {"groupId": group_id, "memberId": member_id})
    return key, None if fields is None else _VALUES[kind].encode(0, fields)


def _with_epochs(epochs: Mapping[PartitionById, int]) -> list[Message]:
    return [
        {
            "topicId": topic,
            "partitions": indexes,
            "assignmentEpochs": [epochs[topic, each] for each in indexes],
        }
        for topic, indexes in by_topic(epochs).items()
    ]


def _epochs(topics: Iterable[Message], default: int) -> dict[PartitionById, int]:
    return {
        (each["topicId"], index): number
        for each in topics
        for index, number in zip(
            each["partitions"],
            each.get("assignmentEpochs") or [default] * len(each["partitions"]),
            strict=False,
        )
    }


def _terms(fields: Message) -> Terms:
    if classic := fields.get("classicMemberMetadata"):
        protocols = {each["name"]: each["metadata"] for each in classic["supportedProtocols"]}
        classic = ClassicTerms(classic["sessionTimeoutMs"], protocols)
    instance_id, rack_id, client_id, host, topics, regex, timeout_ms, assignor, *_ = fields.values()
    matched = frozenset(fields.get("matched", ()))
    return Terms(
        instance_id,
        rack_id,
        client_id,
        host,
        frozenset(topics),
        regex,
        timeout_ms,
        assignor,
        matched,
        classic,
    )
