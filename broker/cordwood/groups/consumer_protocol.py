"""The subscriptions and assignments that consumers pass each other through the coordinator."""

from collections.abc import Iterable

from cordwood.groups.messages import by_topic
from cordwood.protocol.stored import ASSIGNMENT, SUBSCRIPTION, Versioned
from cordwood.protocol.wire import BadRequest

CONSUMER = "consumer"
"""The protocol type of a group that speaks this."""

# Only the first field is read, so that it does not matter what a client puts after it.
_TOPICS, _PARTITIONS = (Versioned(range(1), each.fields[:1]) for each in (SUBSCRIPTION, ASSIGNMENT))


def encode_subscription(topics: Iterable[str]) -> bytes:
    return SUBSCRIPTION.encode(0, {"topics": sorted(set(topics))})


def subscribed_topics(subscription: bytes) -> list[str] | None:
    """None if the bytes are no subscription."""
    try:
        return sorted(_TOPICS.decode_any(subscription)["topics"])
    except BadRequest:
        return None


def owned_partitions(subscription: bytes) -> list[tuple[str, int]]:
    """What a cooperative consumer kept when it joined again. An eager one has given up all."""
    try:
        topics = SUBSCRIPTION.decode_any(subscription).get("ownedPartitions", ())
    except BadRequest:
        return []
    return [(each["topic"], index) for each in topics for index in each["partitions"]]


def has_user_data(assignment: bytes) -> bool:
    """Only an assignor of the application's own, such as that of Kafka Streams, sends any."""
    try:
        return bool(ASSIGNMENT.decode_any(assignment)["userData"])
    except BadRequest:
        return bool(assignment)


def encode_assignment(partitions: Iterable[tuple[str, int]]) -> bytes:
    topics = [{"topic": topic, "partitions": indexes} for topic, indexes in by_topic(set(partitions)).items()]
    return ASSIGNMENT.encode(0, {"assignedPartitions": topics})


def assigned_partitions(assignment: bytes) -> list[tuple[str, int]]:
    """Empty if the bytes are no assignment."""
    try:
        topics = _PARTITIONS.decode_any(assignment)["assignedPartitions"]
    except BadRequest:
        return []
    return sorted((each["topic"], index) for each in topics for index in each["partitions"])
