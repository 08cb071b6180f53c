"""The subscriptions and assignments that consumers pass each other through the coordinator.

Later versions only add fields at the end, so the fields of version 0 can be read from any of them.
"""

from collections.abc import Iterable

from cordwood.protocol import records as wire

CONSUMER = "consumer"
"""The protocol type of a group that speaks this."""


def encode_subscription(topics: Iterable[str]) -> bytes:
    return wire.int16(0) + wire.array([wire.string(topic) for topic in sorted(set(topics))]) + wire.blob(None)


def subscribed_topics(subscription: bytes) -> list[str] | None:
    """None if the bytes are no subscription."""
    reader = wire.RecordReader(subscription)
    try:
        reader.int16()
        return sorted(reader.string() for _ in reader.items())
    except ValueError:
        return None


def encode_assignment(partitions: Iterable[tuple[str, int]]) -> bytes:
    by_topic: dict[str, list[bytes]] = {}
    for topic, partition in sorted(set(partitions)):
        by_topic.setdefault(topic, []).append(wire.int32(partition))
    topics = [wire.string(topic) + wire.array(indexes) for topic, indexes in by_topic.items()]
    return wire.int16(0) + wire.array(topics) + wire.blob(None)


def assigned_partitions(assignment: bytes) -> list[tuple[str, int]]:
    """Empty if the bytes are no assignment."""
    reader = wire.RecordReader(assignment)
    partitions = []
    try:
        reader.int16()
        for _ in reader.items():
            topic = reader.string()
            partitions += [(topic, reader.int32()) for _ in reader.items()]
    except ValueError:
        return []
    return sorted(partitions)
