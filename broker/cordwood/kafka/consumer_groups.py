"""The two APIs of the consumer protocol (KIP-848)."""

from collections.abc import Iterable

from cordwood.groups.messages import (
    JOINING,
    ConsumerGroupView,
    GroupType,
    HeartbeatRequest,
    PartitionById,
    by_topic,
)
from cordwood.kafka.api import Call, error_fields, handles
from cordwood.kafka.groups import with_operations
from cordwood.protocol.codec import Message
from cordwood_client.errors import CordwoodError, GroupIdNotFound

_OWN_ID_SINCE = 1


@handles("consumer_group_heartbeat", key=68, versions=(0, 1))
async def consumer_group_heartbeat(call: Call, request: Message) -> Message:
    member_id, owned = request["member_id"], request["topic_partitions"]
    if not member_id and request["member_epoch"] == JOINING and call.version < _OWN_ID_SINCE:
        member_id = call.service.env.new_id()
    heartbeat = HeartbeatRequest(
        member_id,
        request["member_epoch"],
        call.client_id,
        f"/{call.session.host}",
        request["instance_id"],
        request["rack_id"],
        request["rebalance_timeout"],
        request["subscribed_topic_names"],
        request.get("subscribed_topic_regex"),
        request["server_assignor"],
        None
        if owned is None
        else {(each["topic_id"], index) for each in owned for index in each["partitions"]},
    )
    try:
        result = await call.service.groups.consumer_heartbeat(call.principal, request["group_id"], heartbeat)
    except CordwoodError as error:
        return error_fields(error)
    return {
        "member_id": result.member_id,
        "member_epoch": result.epoch,
        "heartbeat_interval": result.interval_ms,
        "assignment": None if result.assignment is None else _assignment(result.assignment),
    }


@handles("consumer_group_describe", key=69, versions=(0, 1))
async def consumer_group_describe(call: Call, request: Message) -> Message:
    groups = [
        {"group_id": each, **await _described(call, each)}
        async for each in call.service.yielding(request["group_ids"])
    ]
    return {"groups": with_operations(call, request, groups)}


async def _described(call: Call, group_id: str) -> Message:
    try:
        group = await call.service.groups.describe(call.principal, group_id)
        if not isinstance(group, ConsumerGroupView):
            raise GroupIdNotFound(f"Group {group_id[:200]} is not a consumer group.")
    except CordwoodError as error:
        return error_fields(error)

    def named(partitions: Iterable[PartitionById]) -> Message:
        topics = _assignment(partitions)["topic_partitions"]
        names = (call.service.groups.by_name([(each["topic_id"], 0)]) for each in topics)
        return {
            "topic_partitions": [
                {**each, "topic_name": name[0][0]} for each, name in zip(topics, names, strict=True) if name
            ]
        }

    members = [
        {
            **each._asdict(),
            "member_epoch": each.epoch,
            "subscribed_topic_names": each.topics,
            "subscribed_topic_regex": each.regex or "",
            "assignment": named(each.assignment),
            "target_assignment": named(each.target),
            "member_type": int(each.type is GroupType.CONSUMER),
        }
        async for each in call.service.yielding(group.members)
    ]
    return {
        "group_state": group.state.value,
        "group_epoch": group.epoch,
        "assignment_epoch": group.assignment_epoch,
        "assignor_name": group.assignor,
        "members": members,
    }


def _assignment(partitions: Iterable[PartitionById]) -> Message:
    return {
        "topic_partitions": [
            {"topic_id": topic, "partitions": each} for topic, each in by_topic(partitions).items()
        ]
    }
