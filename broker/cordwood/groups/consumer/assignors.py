"""Who is to read which partition. Pure functions."""

import heapq
from collections.abc import Callable, Iterable, Mapping, Set
from itertools import chain
from typing import NamedTuple, TypeAlias

from cordwood.groups.messages import PartitionById

Topics: TypeAlias = Mapping[str, tuple[str, int]]
"""By name: the id, and the number of partitions."""
Targets: TypeAlias = dict[str, set[PartitionById]]

_MAX_PASSES = 10


class Subscriber(NamedTuple):
    member_id: str
    instance_id: str | None
    topics: frozenset[str]
    target: Set[PartitionById]
    """What it was to read until now."""


def assign_ranges(members: Iterable[Subscriber], topics: Topics) -> Targets:
    """Neighbouring partitions of each topic, so that topics of one size are split alike, as a join needs."""
    members = sorted(members, key=lambda each: (each.instance_id is None, each.instance_id or each.member_id))
    targets: Targets = {each.member_id: set() for each in members}
    for readers, pool in _pools(members, topics):
        for topic_id, count in pool:
            (share, extra), start = divmod(count, len(readers)), 0
            for place, reader in enumerate(readers[:count]):
                end = start + share + (place < extra)
                targets[reader.member_id].update((topic_id, index) for index in range(start, end))
                start = end
    return targets


def assign_uniformly(members: Iterable[Subscriber], topics: Topics) -> Targets:
    """As many partitions for each member as can be, with as few moves as can be."""
    members = list(members)
    loads = {each.member_id: 0 for each in members}
    shares, unassigned = [], []
    for readers, pool in _pools(members, topics):
        free = {(topic_id, index) for topic_id, count in pool for index in range(count)}
        share = {each.member_id: sorted(free & each.target, key=_across_topics) for each in readers}
        for member_id, kept in share.items():
            loads[member_id] += len(kept)
            free.difference_update(kept)
        shares.append(share)
        unassigned.append(sorted(free))
    for share, partitions in zip(shares, unassigned, strict=True):
        _deal(partitions, share, loads)
    for _ in range(_MAX_PASSES):
        if not sum(_even_out(share, loads) for share in shares) or len(shares) == 1:
            break
    targets: Targets = {member_id: set() for member_id in loads}
    for member_id, partitions in chain.from_iterable(share.items() for share in shares):
        targets[member_id].update(partitions)
    return targets


ASSIGNORS: dict[str, Callable[[Iterable[Subscriber], Topics], Targets]] = {
    "uniform": assign_uniformly,
    "range": assign_ranges,
}


def offered(configured: Iterable[str]) -> list[str]:
    """Those of ours that are listed, by name or by Kafka's class. All of them if none is."""
    names = (each.rpartition(".")[2].lower().removesuffix("assignor") for each in configured)
    return [each for each in names if each in ASSIGNORS] or list(ASSIGNORS)


def _pools(members: list[Subscriber], topics: Topics) -> list[tuple[list[Subscriber], list[tuple[str, int]]]]:
    """The topics, gathered by who reads them. Those with the fewest readers come first."""
    subscriptions = list(dict.fromkeys(each.topics for each in members))
    wanted_by: dict[str, list[int]] = {}
    for number, names in enumerate(subscriptions):
        for name in names & topics.keys():
            wanted_by.setdefault(name, []).append(number)
    gathered: dict[tuple[int, ...], list[tuple[str, int]]] = {}
    for name, numbers in sorted(wanted_by.items()):
        gathered.setdefault(tuple(numbers), []).append(topics[name])
    pools = []
    for key, pool in gathered.items():
        alike = {subscriptions[each] for each in key}
        pools.append(([each for each in members if each.topics in alike], pool))
    return sorted(pools, key=lambda each: len(each[0]))


def _deal(
    partitions: list[PartitionById], share: dict[str, list[PartitionById]], loads: dict[str, int]
) -> None:
    lightest = sorted((loads[each], place, each) for place, each in enumerate(share)) if partitions else []
    for partition in partitions:
        load, place, member_id = lightest[0]
        heapq.heapreplace(lightest, (load + 1, place, member_id))
        share[member_id].append(partition)
        loads[member_id] += 1


def _even_out(share: dict[str, list[PartitionById]], loads: dict[str, int]) -> int:
    """Move partitions from the busiest to the idlest while that helps. Returns how many."""
    lightest = sorted((loads[each], each) for each in share)
    heaviest = sorted((-loads[each], each) for each in share if share[each])
    moves = 0
    while heaviest and loads[heaviest[0][1]] > loads[lightest[0][1]] + 1:
        giver, taker = heapq.heappop(heaviest)[1], lightest[0][1]
        share[taker].append(share[giver].pop())
        loads[giver], loads[taker], moves = loads[giver] - 1, loads[taker] + 1, moves + 1
        heapq.heapreplace(lightest, (loads[taker], taker))
        if share[giver]:
            heapq.heappush(heaviest, (-loads[giver], giver))
    return moves


def _across_topics(partition: PartitionById) -> tuple[int, str]:
    """So that a member gives up a little of each topic, not all of one."""
    return partition[1], partition[0]
