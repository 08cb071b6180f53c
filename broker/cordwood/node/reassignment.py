"""Starts reassignments: on request, off brokers that are drained, and for internal topics that lack replicas.

Leaders copy and admit the new replicas as they do any other, and the controller ends each reassignment.
"""

import logging
from collections.abc import Callable, Collection, Mapping
from functools import partial
from itertools import islice
from typing import Any, Protocol

from cordwood.cleaner import PartitionId
from cordwood.controller.rebalance import Replicas, confined
from cordwood.metadata import keys
from cordwood.metadata.cache import OFFSETS_TOPIC, TRANSACTIONS_TOPIC, MetadataCache, MetadataDelta
from cordwood.metadata.partition_state import reassigned, reassigning
from cordwood.metadata.store import Changes
from cordwood.platform.tasks import Reconciler

logger = logging.getLogger(__name__)

_RELEVANT = {keys.CONTROLLER, keys.READY, keys.NODES, keys.DRAINING, keys.TOPICS}


class Amend(Protocol):
    async def __call__(self, decide: Callable[[], Changes], *, of_replicas: bool = False) -> None: ...


def plan_drain(metadata: MetadataCache, nodes: Collection[int]) -> dict[PartitionId, Replicas]:
    """New replicas for what is on those brokers. Only an internal topic makes do with fewer."""
    assignments = metadata.assignments()
    racks = {node: rack for node, rack in metadata.assignable_nodes.items() if node not in nodes}
    factors = {
        partition: len(replicas)
        for partition, replicas in assignments.items()
        if racks
        and any(node in nodes for node in replicas)
        and (len(replicas) <= len(racks) or metadata.topics_by_id[partition.topic_id].internal)
    }
    return confined(assignments, factors, racks, metadata.incarnations)


def plan_internal_growth(metadata: MetadataCache) -> dict[PartitionId, Replicas]:
    config, racks = metadata.broker_config, metadata.assignable_nodes
    live = racks.keys() & metadata.incarnations.keys()
    factors = {}
    for name, wanted in (
        (OFFSETS_TOPIC, config.offsets_topic_replication_factor),
        (TRANSACTIONS_TOPIC, config.transaction_state_log_replication_factor),
    ):
        for partition in metadata.topics[name].partitions if name in metadata.topics else ():
            replicas = metadata.state(partition).intended
            if len(replicas) < (factor := min(wanted, len(live.union(replicas)))):
                factors[partition] = factor
    return confined(metadata.assignments(), factors, racks, live) if factors else {}


class Reassigner:
    def __init__(self, metadata: MetadataCache, amend: Amend) -> None:
        self.reconciler = Reconciler("Moving replicas", self._keep)
        self._metadata, self._amend = metadata, amend
        metadata.listeners.append(self._note)

    async def run(self) -> None:
        self.reconciler.request()
        await self.reconciler.run()

    async def start(
        self, partitions: Collection[PartitionId], target_of: Callable[[PartitionId], Replicas | None]
    ) -> None:
        """`target_of` is asked with current metadata, perhaps more than once. None leaves one as it is."""
        metadata, waiting = self._metadata, iter(partitions)

        def decide() -> Changes:
            changes, live = {}, metadata.incarnations
            for partition in filter(metadata.exists, turn):
                state, config = metadata.state(partition), metadata.config(partition.topic_id)
                if (target := target_of(partition)) is not None and target != state.intended:
                    changes[keys.partition(partition)] = reassigned(
                        reassigning(state, target), live, config
                    ).stored()
            return changes

        while turn := list(
            islice(waiting, max(1, metadata.store.max_operations - len(metadata.known_nodes) - 1))
        ):
            await self._amend(decide, of_replicas=True)

    async def carry_out(
        self, plan: Mapping[PartitionId, Replicas], before: Mapping[PartitionId, Replicas]
    ) -> None:
        """Start what still fits of a plan that was made for the assignments `before`."""
        metadata = self._metadata

        def target_of(partition: PartitionId) -> Replicas | None:
            new = set(plan[partition]).difference(before[partition])
            fits = metadata.state(partition).intended == before[partition]
            return plan[partition] if fits and new <= metadata.assignable_nodes.keys() else None

        await self.start(plan, target_of)

    def _note(self, change: MetadataDelta) -> None:
        awaits_moves = keys.PARTITIONS in change.kinds and self._metadata.draining_nodes
        if change.kinds & _RELEVANT or awaits_moves:
            self.reconciler.request()

    async def _keep(self) -> None:
        metadata = self._metadata
        if metadata.controller_id != metadata.node_id or metadata.old_nodes or not metadata.store.has_lease:
            return
        draining = metadata.draining_nodes
        if plan := (draining and plan_drain(metadata, draining)) or plan_internal_growth(metadata):
            logger.info("Moving the replicas of %d partition(s)", len(plan))
            await self.carry_out(plan, metadata.assignments())
            self.reconciler.request()
        for node in draining:
            if self._forgetting(node):
                await self._amend(partial(self._forgetting, node), of_replicas=True)

    def _forgetting(self, node: int) -> dict[str, Any]:
        """Empty while the broker is a replica, or runs and has yet to delete a copy."""
        metadata = self._metadata
        states, is_live = map(metadata.state, metadata.all_partitions()), node in metadata.incarnations
        if node not in metadata.draining_nodes or any(
            node in state.replicas or (is_live and node in state.retired) for state in states
        ):
            return {}
        directory_id = metadata.store.get(keys.node(node))["directory_id"]
        own = keys.node(node), keys.draining(node), keys.settings(node), keys.full(node)
        return {**dict.fromkeys(own), keys.forgotten(directory_id): node}
