"""Where existing replicas should go, with as few of them copied as will do. All of it is pure."""

from collections import Counter, deque
from collections.abc import Collection, Iterable, Mapping
from typing import TypeAlias

from cordwood.cleaner import PartitionId
from cordwood.controller.placement import Racks, rack_mates

Replicas: TypeAlias = tuple[int, ...]
Assignments: TypeAlias = Mapping[PartitionId, Replicas]


def confined(
    assignments: Assignments, factors: Mapping[PartitionId, int], racks: Racks, live: Collection[int]
) -> dict[PartitionId, Replicas]:
    """New replicas for the partitions in `factors`: that many, and only on the brokers in `racks`."""
    holds, found = _holds(assignments.values()), {}
    for partition, factor in factors.items():
        before = assignments[partition]
        kept = [node for node in before if node in racks]
        added: list[int] = []
        while len(chosen := [*kept, *added]) < min(factor, len(racks)):
            spare = (node for node in racks if node not in chosen)
            added.append(
                min(spare, key=lambda node: (node not in live, rack_mates(node, chosen, racks), holds[node]))
            )
            holds[added[-1]] += 1
        # Each takes the place of one that goes, and so also its turn to lead.
        in_place = [node if node in racks else added.pop(0) if added else None for node in before]
        found[partition] = (*(node for node in in_place if node is not None), *added)
    return found


def balanced(assignments: Assignments, racks: Racks) -> dict[PartitionId, Replicas]:
    """Spread over racks first, then even in replicas, then in leaders. Other brokers keep theirs."""
    sizes = Counter(partition.topic_id for partition in assignments)
    # In this order each topic gives up its share, so that a new broker does not get only one topic's.
    order = sorted(assignments, key=lambda each: ((each.partition + 0.5) / sizes[each.topic_id], each))
    plan = {each: list(assignments[each]) for each in order}
    holds = _holds(plan.values())
    _spread_over_racks(plan.values(), holds, racks)
    for quotas in (_quotas(holds, racks), None):  # Racks may put the quotas out of reach.
        while _move(plan.values(), holds, racks, quotas):
            pass
    _even_out_leaders(list(plan.values()), racks)
    return {each: tuple(replicas) for each, replicas in plan.items()}


def _holds(assignments: Iterable[Iterable[int]]) -> Counter[int]:
    return Counter(node for replicas in assignments for node in replicas)


def _quotas(holds: Counter[int], racks: Racks) -> dict[int, int]:
    """What does not divide evenly stays with those that have the most."""
    share, extra = divmod(sum(holds[node] for node in racks), len(racks))
    return {
        node: share + (at < extra) for at, node in enumerate(sorted(racks, key=lambda node: -holds[node]))
    }


def _crowding(replicas: list[int], source: int, target: int, racks: Racks) -> int:
    """How many more of the replicas would share a rack."""
    others = [node for node in replicas if node != source]
    return rack_mates(target, others, racks) - rack_mates(source, others, racks)


def _swaps(replicas: list[int], racks: Racks) -> Iterable[tuple[int, int]]:
    return [(old, new) for old in replicas if old in racks for new in racks if new not in replicas]


def _swap(replicas: list[int], source: int, target: int, holds: Counter[int]) -> None:
    replicas[replicas.index(source)] = target
    holds.update({source: -1, target: 1})


def _spread_over_racks(plan: Iterable[list[int]], holds: Counter[int], racks: Racks) -> None:
    for replicas in plan if any(racks.values()) else ():
        while better := [each for each in _swaps(replicas, racks) if _crowding(replicas, *each, racks) < 0]:
            _swap(replicas, *min(better, key=lambda each: holds[each[1]] - holds[each[0]]), holds)


def _move(
    plan: Iterable[list[int]], holds: Counter[int], racks: Racks, quotas: Mapping[int, int] | None
) -> bool:
    """At most one replica of each partition, from a fuller broker to an emptier. Returns whether any."""
    has_moved = False
    for replicas in plan:
        useful = [
            (source, target)
            for source, target in _swaps(replicas, racks)
            if holds[source] > holds[target] + 1
            and (quotas is None or (holds[source] > quotas[source] and holds[target] < quotas[target]))
            and _crowding(replicas, source, target, racks) <= 0
        ]
        if useful:
            _swap(replicas, *min(useful, key=lambda each: holds[each[1]] - holds[each[0]]), holds)
            has_moved = True
    return has_moved


def _even_out_leaders(plan: list[list[int]], racks: Racks) -> None:
    """This copies nothing. A lead may have to be passed along a chain of brokers that share partitions."""
    led: dict[int, dict[int, list[int]]] = {node: {} for node in racks}
    for index, replicas in enumerate(plan):
        if replicas[0] in led:
            led[replicas[0]][index] = replicas
    while chain := next(
        filter(None, (_chain(node, led) for node in sorted(led, key=lambda n: -len(led[n])))), None
    ):
        for index, leader in chain:
            replicas = led[leader][index] = led[plan[index][0]].pop(index)
            replicas.insert(0, replicas.pop(replicas.index(leader)))


def _chain(first: int, led: Mapping[int, Mapping[int, list[int]]]) -> list[tuple[int, int]]:
    """Partitions and their new leaders, by which a lead gets from `first` to a broker with far fewer."""
    chains: dict[int, list[tuple[int, int]]] = {first: []}
    wanting = {node for node in led if len(led[node]) < len(led[first]) - 1}
    reached = deque([first] if wanting else [])
    while reached:
        leader = reached.popleft()
        for index, replicas in led[leader].items():
            for node in (each for each in replicas if each in led and each not in chains):
                chains[node] = [*chains[leader], (index, node)]
                if node in wanting:
                    return chains[node]
                reached.append(node)
    return []
