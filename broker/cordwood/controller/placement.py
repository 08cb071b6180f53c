"""Where new partitions go."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

Racks: TypeAlias = Mapping[int, str | None]
"""By broker. One without a rack shares it with nobody."""


def rack_mates(node: int, others: Iterable[int], racks: Racks) -> int:
    rack = racks.get(node)
    return sum(racks.get(other) == rack for other in others) if rack else 0


def place(
    count: int,
    replication_factor: int,
    brokers: Sequence[int],
    existing: Iterable[Sequence[int]],
    racks: Racks | None = None,
) -> tuple[tuple[int, ...], ...]:
    """Spread leaders and copies evenly, within the new partitions first and then over the `existing` ones."""
    leads: Counter[int] = Counter()
    holds: Counter[int] = Counter()
    for replicas in existing:
        leads[replicas[0]] += 1
        holds.update(replicas)
    wake = sorted(brokers, key=lambda node: (leads[node], holds[node], node))
    # Each broker's share is fixed first. Choosing greedily could leave the last partitions only full brokers.
    share, extra = divmod(count * replication_factor, len(wake))
    leaders = [wake[index % len(wake)] for index in range(count)]
    follows = {node: share + (at < extra) - leaders.count(node) for at, node in enumerate(wake)}
    still_leads = Counter(leaders)
    pairs: Counter[tuple[int, int]] = Counter()
    placed = []
    for leader in leaders:
        still_leads[leader] -= 1
        others = [node for node in wake if node != leader]
        # Varying the second replica spreads a dead broker's partitions over all the others.
        others.sort(
            key=lambda node: (follows[node] <= 0, -follows[node] - still_leads[node], pairs[leader, node])
        )
        chosen = [leader]
        while len(chosen) < replication_factor:
            chosen.append(min(others, key=lambda node: rack_mates(node, chosen, racks or {})))
            others.remove(chosen[-1])
        followers = sorted(chosen[1:], key=lambda node: pairs[leader, node])
        for node in followers:
            follows[node] -= 1
        pairs.update((leader, node) for node in followers[:1])
        placed.append((leader, *followers))
    return tuple(placed)
