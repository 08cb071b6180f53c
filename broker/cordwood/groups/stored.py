"""The records of `__consumer_offsets`, byte for byte as Kafka 4 writes them."""

import base64
import logging
from collections.abc import Mapping
from typing import NamedTuple

from cordwood.coordinator.machine import Partition
from cordwood.groups.messages import Committed, GroupState, GroupView, MemberView
from cordwood.protocol import records as wire

logger = logging.getLogger(__name__)

_OFFSET_KEY, _GROUP_KEY = 1, 2
_OFFSET_VERSION, _GROUP_VERSION = 4, 3
_TOPIC_ID_TAG = 0


class StoredGroups(NamedTuple):
    groups: dict[str, GroupView]
    offsets: dict[str, dict[Partition, Committed]]


def offset_key(group_id: str, partition: Partition) -> bytes:
    topic, index = partition
    return wire.int16(_OFFSET_KEY) + wire.string(group_id) + wire.string(topic) + wire.int32(index)


def offset_value(committed: Committed) -> bytes:
    topic_id = base64.urlsafe_b64decode(committed.topic_id + "==")
    return b"".join(
        (
            wire.int16(_OFFSET_VERSION),
            wire.int64(committed.offset),
            wire.int32(committed.leader_epoch),
            wire.compact_string(committed.metadata),
            wire.int64(committed.committed_ms),
            wire.tags({_TOPIC_ID_TAG: topic_id}),
        )
    )


def group_key(group_id: str) -> bytes:
    return wire.int16(_GROUP_KEY) + wire.string(group_id)


def group_value(group: GroupView) -> bytes:
    return b"".join(
        (
            wire.int16(_GROUP_VERSION),
            wire.string(group.protocol_type),
            wire.int32(group.generation),
            wire.string(group.protocol),
            wire.string(group.leader),
            wire.int64(group.changed_ms),
            wire.array([_member_bytes(member) for member in group.members]),
        )
    )


def read_all(records: Mapping[bytes, bytes]) -> StoredGroups:
    """Like Kafka, pass over kinds of record that a later release may add."""
    stored = StoredGroups({}, {})
    for key_bytes, value_bytes in records.items():
        key, value = wire.RecordReader(key_bytes), wire.RecordReader(value_bytes)
        try:
            kind = key.int16()
            if kind == _OFFSET_KEY:
                group_id, partition, committed = key.string(), (key.string(), key.int32()), _offset(value)
                stored.offsets.setdefault(group_id, {})[partition] = committed
            elif kind == _GROUP_KEY:
                stored.groups[key.string()] = _group(value)
        except ValueError as error:
            logger.error("Ignoring the group record with key %r, since %s.", key_bytes[:200], error)
    return stored


def _member_bytes(member: MemberView) -> bytes:
    names = (member.member_id, member.instance_id, member.client_id, member.client_host)
    timeouts = wire.int32(member.rebalance_timeout_ms) + wire.int32(member.session_timeout_ms)
    return b"".join(
        (*map(wire.string, names), timeouts, *map(wire.blob, (member.metadata, member.assignment)))
    )


def _offset(value: wire.RecordReader) -> Committed:
    value.expect_version(_OFFSET_VERSION)
    fields = value.int64(), value.int32(), value.compact_string(), value.int64()
    tagged = value.tags()
    return Committed(*fields, base64.urlsafe_b64encode(tagged.get(_TOPIC_ID_TAG, b"")).decode().rstrip("="))


def _group(value: wire.RecordReader) -> GroupView:
    value.expect_version(_GROUP_VERSION)
    fields = value.string(), value.int32(), value.nullable_string(), value.nullable_string(), value.int64()
    members = tuple(_member(value) for _ in value.items())
    return GroupView(GroupState.STABLE if members else GroupState.EMPTY, *fields, members)


def _member(value: wire.RecordReader) -> MemberView:
    names = value.string(), value.nullable_string(), value.string(), value.string()
    return MemberView(*names, value.int32(), value.int32(), value.blob(), value.blob())
