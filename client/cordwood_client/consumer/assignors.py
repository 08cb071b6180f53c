"""The ways in which a group's leader shares out partitions. Each gives the same result as Kafka's own."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from cordwood_client.model import TopicPartition


class Subscriber(NamedTuple):
    member_id: str
    instance_id: str | None
    topics: Collection[str]


Shares = dict[str, list[TopicPartition]]
"""By member id."""
Assignor = Callable[[Sequence[Subscriber], Mapping[str, int]], Shares]
"""Takes the members, and how many partitions each topic has."""


def by_range(members: Sequence[Subscriber], counts: Mapping[str, int]) -> Shares:
    """Each topic is cut into runs, so a member gets the same numbers of topics that have the same size."""
    shares: Shares = {member.member_id: [] for member in members}
    for topic, count in sorted(counts.items()):
        readers = [member for member in _in_order(members) if topic in member.topics]
        start = 0
        for place, member in enumerate(readers):
            size = count // len(readers) + (place < count % len(readers))
            shares[member.member_id] += [TopicPartition(topic, each) for each in range(start, start + size)]
            start += size
    return shares


def by_round_robin(members: Sequence[Subscriber], counts: Mapping[str, int]) -> Shares:
    """All partitions are dealt in turn, passing over a member that does not read the topic."""
    shares: Shares = {member.member_id: [] for member in members}
    circle, turn = _in_order(members), 0
    for topic, count in sorted(counts.items()):
        for partition in range(count if any(topic in member.topics for member in circle) else 0):
            while topic not in circle[turn % len(circle)].topics:
                turn += 1
            shares[circle[turn % len(circle)].member_id].append(TopicPartition(topic, partition))
            turn += 1
    return shares


ASSIGNORS: Mapping[str, Assignor] = {"range": by_range, "roundrobin": by_round_robin}


def _in_order(members: Sequence[Subscriber]) -> list[Subscriber]:
    """Static members come first, by instance id, so that a restart does not move their partitions."""
    return sorted(members, key=lambda each: (each.instance_id is None, each.instance_id or each.member_id))
