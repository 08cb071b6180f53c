"""The records of `__consumer_offsets`, byte for byte as Kafka 4 writes them, and one kind of our own."""

import logging
import struct
from collections.abc import Mapping
from typing import NamedTuple

from cordwood.coordinator.machine import Partition
from cordwood.groups.consumer.stored import Saved, read_into
from cordwood.groups.messages import Committed, GroupState, GroupView, MemberView
from cordwood.protocol.stored import GROUP_KEY, GROUP_VALUE, MEMBER_FIELDS, OFFSET_KEY, OFFSET_VALUE
from cordwood.protocol.wire import BadRequest

logger = logging.getLogger(__name__)

_OFFSET_VERSION, _GROUP_VERSION = 4, 3
_OFFSET_FIELDS = ("offset", "leaderEpoch", "metadata", "commitTimestamp", "topicId")
_GROUP_FIELDS = ("protocolType", "generation", "protocol", "leader", "currentStateTimestamp", "members")
_FORMER_KEY = struct.Struct(">h22s")
"""The type of the record and the topic's id. An offset's key follows."""
_FORMER_TYPE = 0x4357  # Far from Kafka's types. Its tools pass over one that they do not know.
_FORMER_VALUE = struct.Struct(">?q")
"""The last two fields of `Former`. An offset's value follows."""


class FormerKey(NamedTuple):
    group_id: str
    partition: Partition
    topic_id: str


class Former(NamedTuple):
    """An offset that has expired, or whose topic is deleted but may be brought back."""

    committed: Committed
    has_expired: bool
    end_offset: int = -1
    """Where the log ended when it expired, once that is known."""


class StoredGroups(NamedTuple):
    groups: dict[str, GroupView]
    offsets: dict[str, dict[Partition, Committed]]
    former: dict[FormerKey, Former]
    consumer_groups: dict[str, Saved]


def former_key(key: FormerKey) -> bytes:
    return _FORMER_KEY.pack(_FORMER_TYPE, key.topic_id.encode()) + offset_key(key.group_id, key.partition)


def former_value(former: Former) -> bytes:
    return _FORMER_VALUE.pack(former.has_expired, former.end_offset) + offset_value(former.committed)


def offset_key(group_id: str, partition: Partition) -> bytes:
    return OFFSET_KEY.encode(1, {"group": group_id, "topic": partition[0], "partition": partition[1]})


def offset_value(committed: Committed) -> bytes:
    return OFFSET_VALUE.encode(_OFFSET_VERSION, dict(zip(_OFFSET_FIELDS, committed, strict=True)))


def group_key(group_id: str) -> bytes:
    return GROUP_KEY.encode(2, {"group": group_id})


def group_value(group: GroupView) -> bytes:
    members = [dict(zip(MEMBER_FIELDS, member, strict=True)) for member in group.members]
    return GROUP_VALUE.encode(_GROUP_VERSION, dict(zip(_GROUP_FIELDS, (*group[1:-1], members), strict=True)))


def read_all(records: Mapping[bytes, bytes]) -> StoredGroups:
    """Like Kafka, pass over kinds of record that a later release may add."""
    stored = StoredGroups({}, {}, {}, {})
    for key, value in records.items():
        try:
            if OFFSET_KEY.is_type_of(key):
                (group_id, topic, index), committed = OFFSET_KEY.decode(key)[1].values(), _offset(value)
                stored.offsets.setdefault(group_id, {})[topic, index] = committed
            elif GROUP_KEY.is_type_of(key):
                stored.groups[GROUP_KEY.decode(key)[1]["group"]] = _group(value)
            elif key.startswith(_FORMER_TYPE.to_bytes(2)):
                group_id, topic, index = OFFSET_KEY.decode(key[_FORMER_KEY.size :])[1].values()
                former = Former(_offset(value[_FORMER_VALUE.size :]), *_FORMER_VALUE.unpack_from(value))
                stored.former[FormerKey(group_id, (topic, index), former.committed.topic_id)] = former
            else:
                read_into(stored.consumer_groups, key, value)
        except BadRequest as error:
            logger.error("Ignoring the group record with key %r, since %s.", key[:200], error)
    return stored


def _offset(value: bytes) -> Committed:
    _, fields = OFFSET_VALUE.decode(value, only=_OFFSET_VERSION)
    return Committed._make((fields | {"topicId": fields.get("topicId") or ""}).values())


def _group(value: bytes) -> GroupView:
    *fields, listed = GROUP_VALUE.decode(value, only=_GROUP_VERSION)[1].values()
    members = tuple(MemberView(*each.values()) for each in listed)
    return GroupView._make((GroupState.STABLE if members else GroupState.EMPTY, *fields, members))
