"""Describing the cluster, its topics and this broker's disk."""

from collections.abc import Collection
from itertools import groupby

from cordwood.kafka.api import Call, handles
from cordwood.metadata.partition_state import PartitionState
from cordwood.protocol.codec import Message
from cordwood.service.access import CLUSTER, Resource, may_see
from cordwood.service.topics import TopicDescription
from cordwood_client.errors import CordwoodError, LeaderNotAvailable, TopicAuthorizationFailed

_BROKER_ENDPOINTS = 1
_MISMATCHED_ENDPOINT_TYPE = 114


@handles("metadata", key=3, versions=(0, 13))
async def metadata(call: Call, request: Message) -> Message:
    asked = request["topics"]
    if asked is None or (call.version == 0 and not asked):
        topics = [_topic(call, each) for each in call.service.topics.all(call.principal)]
    else:
        auto_create = request.get("allow_auto_topic_creation", True)
        distinct = dict.fromkeys((each["name"], each.get("topic_id")) for each in asked)
        topics = [
            await _look_up(call, name, topic_id, auto_create=auto_create)
            async for name, topic_id in call.service.yielding(distinct)
        ]
    if request.get("include_topic_authorized_operations"):
        topics = [_with_operations(call, topic) for topic in topics]
    return {**cluster_fields(call, request, "node_id"), "topics": topics}


@handles("describe_topic_partitions", key=75, versions=(0, 0))
async def describe_topic_partitions(call: Call, request: Message) -> Message:
    """Metadata in pages, with the replicas that are eligible to lead (KIP-966)."""
    cursor = request["cursor"] or {"topic_name": "", "partition_index": 0}
    names = {each["name"] for each in request["topics"]} or {
        each.topic.name for each in call.service.topics.all(call.principal)
    }
    room, topics = max(1, request["response_partition_limit"]), list[Message]()
    async for name in call.service.yielding(sorted(name for name in names if name >= cursor["topic_name"])):
        if room == 0:
            return {"topics": topics, "next_cursor": {"topic_name": name, "partition_index": 0}}
        topic = await _look_up(call, name, None, auto_create=False)
        first = max(0, cursor["partition_index"]) if name == cursor["topic_name"] else 0
        rest = topic["partitions"][first:]
        topics.append({**_with_operations(call, topic), "partitions": rest[:room]})
        if len(rest) > room:
            return {"topics": topics, "next_cursor": {"topic_name": name, "partition_index": first + room}}
        room -= len(rest)
    return {"topics": topics}


@handles("describe_cluster", key=60, versions=(0, 2))
async def describe_cluster(call: Call, request: Message) -> Message:
    if request.get("endpoint_type", _BROKER_ENDPOINTS) != _BROKER_ENDPOINTS:
        message = "Cordwood has no controller endpoints. Use --bootstrap-server, not --bootstrap-controller."
        return {"error_code": _MISMATCHED_ENDPOINT_TYPE, "error_message": message}
    return cluster_fields(call, request, "broker_id")


@handles("describe_log_dirs", key=35, versions=(1, 5))
async def describe_log_dirs(call: Call, request: Message) -> Message:
    try:
        sizes = await call.service.topics.log_sizes(call.principal)
    except CordwoodError as error:
        return {"error_code": error.code}
    if request["topics"] is not None:
        wanted = {(each["topic"], index) for each in request["topics"] for index in each["partitions"]}
        sizes = [size for size in sizes if (size.topic, size.partition) in wanted]
    topics = [
        {
            "name": name,
            "partitions": [{"partition_index": index, "partition_size": size} for _, index, size in run],
        }
        for name, run in groupby(sizes, key=lambda size: size.topic)
    ]
    disk = (await call.service.topics.log_dir(call.principal)).disk
    space = {"total_bytes": disk.total_bytes, "usable_bytes": disk.usable_bytes}
    return {"results": [{"log_dir": str(call.service.log_dir), "topics": topics, **space}]}


def cluster_fields(call: Call, request: Message, id_field: str) -> Message:
    cluster = call.service.topics.cluster(call.session.listener)
    fields = {
        "cluster_id": cluster.cluster_id,
        "controller_id": cluster.controller_id,
        "brokers": [
            {id_field: node_id, "rack": cluster.racks[node_id], **address._asdict()}
            for node_id, address in cluster.brokers.items()
        ],
    }
    if request.get("include_cluster_authorized_operations"):
        operations = call.authorized(CLUSTER) if may_see(call.principal, CLUSTER) else 0
        return {**fields, "cluster_authorized_operations": operations}
    return fields


async def _look_up(call: Call, name: str | None, topic_id: str | None, *, auto_create: bool) -> Message:
    topics = call.service.topics
    try:
        known_as = topics.name_of(topic_id) if topic_id else name or ""
        return _topic(
            call, await topics.describe(call.principal, known_as, auto_create=auto_create and not topic_id)
        )
    except CordwoodError as error:
        return {
            "error_code": error.code,
            "name": None if topic_id else name,
            "topic_id": topic_id,
            "partitions": [],
        }


def _topic(call: Call, description: TopicDescription) -> Message:
    topic, running = description.topic, call.service.topics.cluster(call.session.listener).brokers
    partitions = [_partition(index, state, running) for index, state in enumerate(description.partitions)]
    return {"name": topic.name, "topic_id": topic.id, "is_internal": topic.internal, "partitions": partitions}


def _partition(index: int, state: PartitionState, running: Collection[int]) -> Message:
    led = state.leader in running
    return {
        "error_code": 0 if led else LeaderNotAvailable.code,
        "partition_index": index,
        "leader_id": state.leader if led else -1,
        "leader_epoch": state.epoch,
        "replica_nodes": state.replicas,
        "isr_nodes": state.isr,
        "eligible_leader_replicas": state.eligible,
        "last_known_elr": (),
        "offline_replicas": [node for node in state.replicas if node not in running],
    }


def _with_operations(call: Call, topic: Message) -> Message:
    if topic.get("error_code") == TopicAuthorizationFailed.code:
        return topic
    return {**topic, "topic_authorized_operations": call.authorized(Resource.topic(topic["name"] or ""))}
