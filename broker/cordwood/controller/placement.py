"""Where new partitions go."""

from collections import Counter
from collections.abc import Iterable, Sequence


def place(
    count: int, replication_factor: int, brokers: Sequence[int], existing: Iterable[Sequence[int]]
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
        followers = sorted(others[: replication_factor - 1], key=lambda node: pairs[leader, node])
        for node in followers:
            follows[node] -= 1
        pairs.update((leader, node) for node in followers[:1])
        placed.append((leader, *followers))
    return tuple(placed)
