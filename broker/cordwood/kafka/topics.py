"""Creating, growing and deleting topics."""

from collections import Counter
from collections.abc import Awaitable, Callable

from cordwood.controller.topics import NewTopic
from cordwood.kafka.api import Call, error_fields, handles
from cordwood.kafka.configs import entry_fields
from cordwood.protocol.codec import Message
from cordwood.service.access import AclOperation, Resource, is_authorized, may_see
from cordwood_client.errors import (
    CordwoodError,
    InvalidReplicaAssignment,
    InvalidRequest,
    TopicAuthorizationFailed,
)

_AWAITED_LOGS = 10
"""So few open in a moment, and whoever made them then finds their folders and metrics."""


@handles("create_topics", key=19, versions=(2, 7))
async def create_topics(call: Call, request: Message) -> Message:
    """As in Kafka, the reply does not wait for many logs to open. Requests that need one do."""
    topics, validate_only = call.service.topics, request["validate_only"]
    made: dict[str, int] = {}

    async def create(asked: Message) -> Message:
        wanted = NewTopic(
            asked["name"],
            asked["num_partitions"],
            asked["replication_factor"],
            _assignment(asked["assignments"]),
            {each["name"]: each["value"] for each in asked["configs"]},
        )
        topic = (await topics.create(call.principal, wanted, validate_only=validate_only, wait=False)).topic
        made[topic.name] = len(topic.assignment)
        if not is_authorized(call.principal, AclOperation.DESCRIBE_CONFIGS, Resource.topic(topic.name)):
            return {
                "topic_id": topic.id,
                "topic_config_error_code": TopicAuthorizationFailed.code,
                "configs": [],
            }
        return {
            "topic_id": topic.id,
            "num_partitions": len(topic.assignment),
            "replication_factor": len(topic.assignment[0]),
            "configs": [entry_fields(entry) for entry in call.service.settings.entries_of(topic)],
        }

    results = await _each_topic(call, request["topics"], create)
    await topics.await_leaders(made)
    if sum(made.values()) <= _AWAITED_LOGS:
        await topics.await_open((name, index) for name, count in made.items() for index in range(count))
    return {"topics": results}


@handles("create_partitions", key=37, versions=(0, 3))
async def create_partitions(call: Call, request: Message) -> Message:
    async def grow(asked: Message) -> Message:
        given = asked["assignments"]
        assignment = None if given is None else [each["broker_ids"] for each in given]
        await call.service.topics.add_partitions(
            call.principal, asked["name"], asked["count"], assignment, validate_only=request["validate_only"]
        )
        return {}

    return {"results": await _each_topic(call, request["topics"], grow)}


@handles("delete_topics", key=20, versions=(1, 6))
async def delete_topics(call: Call, request: Message) -> Message:
    topics = call.service.topics

    async def delete(asked: Message) -> Message:
        name, topic_id = asked["name"], asked.get("topic_id")
        if name is None and topic_id is None:
            raise InvalidRequest("Neither topic name nor id were specified.")
        if name is not None and topic_id is not None:
            raise InvalidRequest("You may not specify both topic name and topic id.")
        name = topics.name_of(topic_id) if topic_id else name
        if topic_id and not may_see(call.principal, Resource.topic(name)):
            raise TopicAuthorizationFailed("This caller may not describe or delete the topic with that id.")
        return {"name": name, "topic_id": await topics.delete(call.principal, name)}

    asked = request["topics"] if "topics" in request else [{"name": name} for name in request["topic_names"]]
    return {"responses": await _each_topic(call, asked, delete)}


async def _each_topic(
    call: Call, topics: list[Message], act: Callable[[Message], Awaitable[Message]]
) -> list[Message]:
    """One result for each topic. One that is named twice is refused, since the two may disagree."""
    keys = [(each["name"], each.get("topic_id")) for each in topics]
    mentions, results = Counter(keys), []
    async for (name, topic_id), asked in call.service.yielding(dict(zip(keys, topics, strict=True)).items()):
        try:
            if mentions[name, topic_id] > 1:
                raise InvalidRequest("Duplicate topic name." if topic_id is None else "Duplicate topic id.")
            fields = await act(asked)
        except CordwoodError as error:
            fields = error_fields(error)
        results.append({"name": name, "topic_id": topic_id, **fields})
    return results


def _assignment(assignments: list[Message]) -> list[list[int]]:
    replicas = {each["partition_index"]: each["broker_ids"] for each in assignments}
    if replicas.keys() != set(range(len(assignments))):
        raise InvalidReplicaAssignment("partitions should be a consecutive 0-based integer sequence")
    return [replicas[index] for index in range(len(assignments))]
