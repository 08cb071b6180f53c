"""The rules by which lost metadata is rebuilt from the copies in the brokers' ledgers. All of it is pure.

A broker saves each change before it acts on it. So all copies are moments of one history, and the latest
holds everything on which any of those brokers has acted.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from cordwood.cleaner import PartitionId
from cordwood.metadata import keys
from cordwood.metadata.partition_state import Offer, PartitionState
from cordwood.metadata.shared_store import Counters, missing_commits

PAUSED = "cordwood.removal.paused"
RESUME_COMMAND = f"cordwood configs --alter --broker-defaults --delete-config {PAUSED}"

_PASSING = {keys.TIP, keys.CONTROLLER, keys.CLAIMS, keys.READY, keys.REBUILDING, keys.RECOVERING}
# Each is more than a broker that is away, or whose disk hung, can have used without the others knowing.
_SKIPPED_EPOCHS = 1000
_SKIPPED_PRODUCER_IDS = 10**9
_SKIPPED_STAMPS = 10**12


class Knowledge(NamedTuple):
    """What one broker, or etcd, knows."""

    recoveries: int
    """How many the cluster had been through. Counters of different ones cannot be compared."""
    counters: Counters
    nodes: Collection[int]
    """Empty without a copy."""

    def covers(self, other: "Knowledge") -> bool:
        if self.recoveries != other.recoveries:
            return self.recoveries > other.recoveries
        return missing_commits(other.counters, self.counters) is None


def is_lasting(key: str) -> bool:
    return key.partition("/")[0] not in _PASSING


def copy_in(ledger_values: Mapping[str, Any]) -> dict[str, Any]:
    return under(keys.LEDGER_METADATA, ledger_values)


def under(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {key.removeprefix(prefix): value for key, value in values.items() if key.startswith(prefix)}


def knowledge_of(values: Mapping[str, Any], counters: Counters) -> Knowledge:
    nodes = sorted(map(int, under(f"{keys.NODES}/", values)))
    return Knowledge(values.get(keys.RECOVERY, {}).get("number", 0), counters, nodes)


def best_informed(known: Mapping[int, Knowledge]) -> int | None:
    """If a broker ran on a restored etcd, the histories part. Then the one that more brokers wrote wins."""
    copies = {node: each for node, each in known.items() if each.nodes}
    latest = max((each.recoveries for each in copies.values()), default=0)
    rivals = {node: each.counters for node, each in copies.items() if each.recoveries == latest}

    def rank(node: int) -> tuple[int, int, int]:
        own = rivals[node]
        ahead = (key for key in own if all(own[key] >= other.get(key, 0) for other in rivals.values()))
        return sum(key != keys.TIP for key in ahead), own.get(keys.TIP, 0), -node

    return max(rivals, key=rank, default=None)


def recovered(values: Mapping[str, Any], present: Collection[str]) -> dict[str, Any]:
    """The metadata to go on with. Only the data directories in `present` are sure to know no better."""
    nodes = {int(node): each["directory_id"] for node, each in under(f"{keys.NODES}/", values).items()}
    absent = {node for node, directory_id in nodes.items() if directory_id not in present}
    result = salvaged(values)
    result.pop(keys.PEER_SECRET, None)  # It shuts out a broker that still runs as before.
    for key in (keys.commits(nodes[node]) for node in absent):
        result[key] = result.get(key, 0) + _SKIPPED_STAMPS  # Its directory then counts as an old copy.
    for topic in under(f"{keys.TOPICS}/", values).values():
        for index, replicas in enumerate(topic["assignment"]):
            key = keys.partition(PartitionId(topic["id"], index))
            result[key] = _leaderless(PartitionState.of(tuple(replicas), values.get(key)), absent).stored()
    return result


def salvaged(values: Mapping[str, Any]) -> dict[str, Any]:
    """For metadata whose last changes may be lost: no producer id comes twice, and nothing is removed."""
    result = {key: _following_default(key, value) for key, value in values.items()}
    result[keys.settings(None)] = {**result.get(keys.settings(None), {}), PAUSED: "true"}
    result[keys.NEXT_PRODUCER_ID] = values.get(keys.NEXT_PRODUCER_ID, 0) + _SKIPPED_PRODUCER_IDS
    return result


def _following_default(key: str, value: Any) -> Any:
    def without_exemption(settings: Mapping[str, str]) -> dict[str, str]:
        return {name: text for name, text in settings.items() if (name, text) != (PAUSED, "false")}

    kind = key.partition("/")[0]
    if kind == keys.TOPICS:
        return {**value, "config": without_exemption(value["config"])}
    return without_exemption(value) if kind == keys.SETTINGS else value


def _leaderless(state: PartitionState, absent: Collection[int]) -> PartitionState:
    state = replace(state, leader=None, incarnation=0, epoch=state.epoch + _SKIPPED_EPOCHS)
    here = [node for node in state.trusted if node not in absent]
    if not here or len(here) == len(state.trusted):
        return state
    # An absent broker may have led, and dropped some of these from the in-sync set. So the fullest log wins.
    offers = (*map(Offer.awaited, here), *(Offer(-1, 0, node) for node in state.replicas if node in absent))
    return replace(state, isr=(), eligible=(), offers=offers)
