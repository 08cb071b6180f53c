"""The APIs that commit, fetch and delete a group's offsets."""

from cordwood.coordinator.machine import Partition
from cordwood.groups.coordinator import GroupIsGone, Refusals
from cordwood.groups.messages import NO_GENERATION, Commit, MemberIdentity, by_topic
from cordwood.kafka.api import Call, handles
from cordwood.kafka.groups import caller_of
from cordwood.protocol.codec import Message
from cordwood.service.access import Resource, may_see
from cordwood_client.errors import (
    CordwoodError,
    GroupIdNotFound,
    InvalidTopic,
    TopicAuthorizationFailed,
    UnknownTopicId,
    UnknownTopicOrPartition,
    UnstableOffsetCommit,
)

_NOT_FOUND_SINCE, _IDS_SINCE = 9, 10


@handles("offset_commit", key=8, versions=(2, 10))
async def offset_commit(call: Call, request: Message) -> Message:
    await _name_topics(call, request["topics"])
    offsets = commits_of(request)
    caller = caller_of(request)._replace(generation=request["generation_id_or_member_epoch"])
    try:
        refusals = await call.service.groups.commit(call.principal, request["group_id"], caller, offsets)
    except CordwoodError as error:
        is_gone = isinstance(error, GroupIsGone) and call.version >= _NOT_FOUND_SINCE
        refusals = dict.fromkeys(offsets, GroupIdNotFound() if is_gone else error)
    return partition_codes(request, refusals)


@handles("offset_fetch", key=9, versions=(1, 10))
async def offset_fetch(call: Call, request: Message) -> Message:
    """`require_stable` holds back an offset that an open transaction may yet change (KIP-447)."""
    stable = request.get("require_stable", False)
    if "groups" not in request:
        return await _offsets_of(call, request, stable)
    groups = [
        await _offsets_of(call, each, stable) async for each in call.service.yielding(request["groups"])
    ]
    return {"groups": [{**each, "topics": []} if each["error_code"] else each for each in groups]}


@handles("offset_delete", key=47, versions=(0, 0))
async def offset_delete(call: Call, request: Message) -> Message:
    """Refused for topics that the group is subscribed to (KIP-496)."""
    try:
        refusals = await call.service.groups.delete_offsets(
            call.principal, request["group_id"], _by_partition(request)
        )
    except CordwoodError as error:
        return {"error_code": error.code}
    return partition_codes(request, refusals)


async def _offsets_of(call: Call, group: Message, stable: bool) -> Message:
    groups, topics, code = call.service.groups, group["topics"], 0
    caller = MemberIdentity(group.get("member_id") or "", group.get("member_epoch", NO_GENERATION))
    try:
        offsets, unstable = await groups.offsets_and_unstable(call.principal, group["group_id"], caller)
    except CordwoodError as error:
        offsets, unstable, code = {}, set(), error.code
    if topics is None:
        ids = {name: committed.topic_id for (name, _), committed in offsets.items()}
        topics = [
            {"name": name, "topic_id": ids[name], "partition_indexes": each}
            for name, each in by_topic(offsets).items()
        ]
    else:
        await _name_topics(call, topics)

    def entry(name: str | None, index: int) -> Message:
        own, commit = code, Commit(-1)
        if name is None or not (code or may_see(call.principal, Resource.topic(name))):
            own = UnknownTopicId.code if name is None else TopicAuthorizationFailed.code
        elif stable and (name, index) in unstable:
            own = UnstableOffsetCommit.code
        elif committed := offsets.get((name, index)):
            commit = Commit(*committed[:3])
        fields = {"committed_offset": commit.offset, "committed_leader_epoch": commit.leader_epoch}
        return {"partition_index": index, **fields, "metadata": commit.metadata, "error_code": own}

    topics = [
        {**each, "partitions": [entry(each["name"], at) for at in each["partition_indexes"]]}
        for each in topics
    ]
    return {"group_id": group["group_id"], "topics": topics, "error_code": code}


async def _name_topics(call: Call, topics: list[Message]) -> None:
    """Where they are given by id. One that is unknown gets the name None."""
    if call.version >= _IDS_SINCE:
        names = await call.service.groups.topic_names([each["topic_id"] for each in topics])
        for topic in topics:
            topic["name"] = names.get(topic["topic_id"])


def _code(error: CordwoodError | None) -> int:
    """To Kafka, an illegal name in a commit is just an unknown topic."""
    return UnknownTopicOrPartition.code if isinstance(error, InvalidTopic) else error.code if error else 0


def commits_of(request: Message) -> dict[Partition, Commit]:
    return {
        partition: Commit(
            each["committed_offset"], each.get("committed_leader_epoch", -1), each["committed_metadata"] or ""
        )
        for partition, each in _by_partition(request).items()
    }


def _by_partition(request: Message) -> dict[Partition, Message]:
    return {
        (topic["name"], each["partition_index"]): each
        for topic in request["topics"]
        if topic["name"] is not None
        for each in topic["partitions"]
    }


def partition_codes(request: Message, refusals: Refusals) -> Message:
    def entry(name: str | None, index: int) -> Message:
        code = UnknownTopicId.code if name is None else _code(refusals.get((name, index)))
        return {"partition_index": index, "error_code": code}

    topics = [
        {
            **topic,
            "partitions": [entry(topic["name"], each["partition_index"]) for each in topic["partitions"]],
        }
        for topic in request["topics"]
    ]
    return {"topics": topics}
