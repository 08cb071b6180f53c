"""The brokers and their load, and moving replicas between them."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from cordwood.cleaner import PartitionId
from cordwood.controller.rebalance import Replicas, balanced, confined
from cordwood.controller.topics import plan_reassignment
from cordwood.coordinator.machine import Partition
from cordwood.metadata import keys
from cordwood.metadata.partition_state import PartitionState
from cordwood.metadata.store import Changes
from cordwood.node.node import Node
from cordwood.node.reassignment import plan_drain
from cordwood.peers.calls import BROKER_USAGE, BrokerUsage
from cordwood.service.access import CLUSTER, AclOperation, Principal, Resource, authorize, may_see
from cordwood_client.errors import (
    CordwoodError,
    InvalidReplicaAssignment,
    InvalidReplicationFactor,
    InvalidRequest,
    ReassignmentInProgress,
)

_PEER_SECONDS = 2


class Move(NamedTuple):
    """One that is planned."""

    topic: str
    partition: int
    replicas: Replicas
    target: Replicas


class Brokers:
    def __init__(self, node: Node) -> None:
        self._node, self._metadata = node, node.metadata
        node.peers.serve(BROKER_USAGE, self._usage_here)

    async def listing(self, principal: Principal, listener: str) -> dict[str, Any]:
        """The figures of a broker that does not answer are None."""
        authorize(principal, AclOperation.DESCRIBE, CLUSTER)
        await self._node.refresh()
        metadata = self._metadata
        asked = sorted({metadata.node_id, *metadata.running_nodes})
        usage = dict(zip(asked, await asyncio.gather(*map(self._usage_on, asked)), strict=True))
        states = {each: metadata.state(each) for each in metadata.all_partitions()}
        holds = Counter(node for state in states.values() for node in state.replicas)
        in_sync = Counter(node for state in states.values() for node in state.isr)
        leads = Counter(state.leader for state in states.values())
        brokers = [
            {
                "id": node,
                "address": (address := metadata.address(node, listener)) and str(address),
                "rack": metadata.rack(node),
                "up": usage.get(node) is not None or (node in metadata.old_nodes and node in asked),
                "controller": node == metadata.controller_id,
                "draining": node in metadata.draining_nodes,
                "replicas": holds[node],
                "in_sync": in_sync[node],
                "leaders": leads[node],
                **{name: getattr(usage.get(node), name, None) for name in BrokerUsage._fields[:-1]},
            }
            for node in metadata.known_nodes
        ]
        sizes = {
            (node, PartitionId(topic_id, index)): size
            for node, reply in usage.items()
            for topic_id, index, size in (reply.moving if reply else ())
        }
        moves = [
            self._progress(each, state, sizes)
            for each, state in states.items()
            if state.target and may_see(principal, Resource.topic(self._name(each)))
        ]
        return {"brokers": brokers, "moves": moves}

    async def reassignments(self, principal: Principal) -> dict[Partition, PartitionState]:
        authorize(principal, AclOperation.DESCRIBE, CLUSTER)
        await self._node.refresh()
        metadata = self._metadata
        return {
            (name, each.partition): state
            for name, topic in sorted(metadata.topics.items())
            for each in topic.partitions
            if (state := metadata.state(each)).target
        }

    async def reassign(
        self,
        principal: Principal,
        targets: Mapping[Partition, Sequence[int] | None],
        *,
        may_resize: bool = True,
    ) -> dict[Partition, CordwoodError | None]:
        """Start to move each partition to those brokers. None cancels its move."""
        await self._prepare(principal)
        metadata, named = self._metadata, {}
        outcomes: dict[Partition, CordwoodError | None] = dict.fromkeys(targets)
        for each in targets:
            try:
                named[metadata.partition(*each)] = each
            except CordwoodError as error:
                outcomes[each] = error

        def target_of(partition: PartitionId) -> Replicas | None:
            name = named[partition]
            outcomes[name] = None
            try:
                return plan_reassignment(
                    metadata.state(partition), targets[name], metadata, may_resize=may_resize
                )
            except CordwoodError as error:
                outcomes[name] = error
            return None

        await self._node.reassigner.start(named, target_of)
        return outcomes

    async def propose(
        self, principal: Principal, topics: Collection[str], nodes: Collection[int], *, by_rack: bool
    ) -> list[Move]:
        """For every partition of those topics, replicas on those brokers alone. Nothing changes."""
        authorize(principal, AclOperation.DESCRIBE, CLUSTER)
        metadata = self._metadata
        for name in topics:
            authorize(principal, AclOperation.DESCRIBE, Resource.topic(name))
        await self._node.refresh()
        if not nodes or not metadata.assignable_nodes.keys() >= set(nodes):
            raise InvalidReplicaAssignment(f"Choose brokers from {list(metadata.assignable_nodes)}.")
        partitions = [each for name in sorted(set(topics)) for each in metadata.topic(name).partitions]
        before = {each: metadata.state(each).intended for each in partitions}
        racks = {node: metadata.rack(node) if by_rack else None for node in nodes}
        self._require_room(before, len(racks))
        factors = {each: len(replicas) for each, replicas in before.items()}
        plan = await self._node.env.threads.run(
            lambda: balanced(confined(before, factors, racks, racks), racks)
        )
        return self._moves(plan, before)

    async def drain(self, principal: Principal, node: int, *, dry_run: bool = False) -> list[Move]:
        """From now on the controller moves all replicas off that broker, and then forgets it."""
        await self._prepare(principal, dry_run=dry_run)
        metadata, moves = self._metadata, list[Move]()

        def decide() -> Changes:
            self._check_drain(node)
            moves[:] = self._moves(plan_drain(metadata, [node]), metadata.assignments())
            return {} if dry_run else {keys.draining(node): True}

        await self._node.amend(decide)
        return moves

    async def cancel_drain(self, principal: Principal, node: int) -> None:
        """What has moved stays where it is."""
        await self._prepare(principal)
        metadata = self._metadata
        if node not in metadata.draining_nodes:
            raise InvalidRequest(f"Broker {node} is not being drained. `cordwood brokers` shows which are.")
        await self._node.amend(lambda: {keys.draining(node): None})

        def target_of(partition: PartitionId) -> Replicas | None:
            state = metadata.state(partition)
            return state.original if node in state.removing else None

        await self._node.reassigner.start(
            [each for each in metadata.all_partitions() if target_of(each)], target_of
        )

    async def balance(self, principal: Principal, *, dry_run: bool = False) -> list[Move]:
        await self._prepare(principal, dry_run=dry_run)
        metadata = self._metadata
        racks, before = metadata.assignable_nodes, metadata.assignments()
        if metadata.draining_nodes:
            raise ReassignmentInProgress(
                f"Broker {metadata.draining_nodes[0]} is being drained. Wait for that."
            )
        if down := [node for node in racks if node not in metadata.incarnations]:
            raise InvalidReplicaAssignment(
                f"Broker {down[0]} is down. Start it, or give it up with: cordwood brokers --drain {down[0]}"
            )
        plan = await self._node.env.threads.run(balanced, before, racks)
        plan = {each: replicas for each, replicas in plan.items() if replicas != before[each]}
        moves = self._moves(plan, before)
        if not dry_run:
            await self._node.reassigner.carry_out(plan, before)
        return moves

    async def _prepare(self, principal: Principal, *, dry_run: bool = False) -> None:
        authorize(principal, AclOperation.ALTER, CLUSTER)
        await self._metadata.store.catch_up()
        if not dry_run:
            self._metadata.require_upgraded("Moving replicas")

    def _check_drain(self, node: int) -> None:
        metadata = self._metadata
        if node not in metadata.known_nodes:
            raise InvalidRequest(f"There is no broker {node}. The ids are {metadata.known_nodes}.")
        if not (others := metadata.assignable_nodes.keys() - {node}):
            raise InvalidReplicationFactor(f"Broker {node} is the last one. Start another first.")
        on_it = {each: replicas for each, replicas in metadata.assignments().items() if node in replicas}
        self._require_room(
            {each: on_it[each] for each in on_it if not metadata.topics_by_id[each.topic_id].internal},
            len(others),
        )
        for partition in on_it if node not in metadata.incarnations else ():
            if (state := metadata.state(partition)).leader is None and set(state.trusted) <= {node}:
                raise InvalidReplicaAssignment(
                    f"Only broker {node} has all of {metadata.label(partition)}, and it is down. Start it. "
                    "If its disk is gone, start it with an empty one, which gives those records up."
                )

    def _require_room(self, assignments: Mapping[PartitionId, Replicas], brokers: int) -> None:
        for partition, replicas in assignments.items():
            if len(replicas) > brokers:
                raise InvalidReplicationFactor(
                    f"Topic {self._name(partition)!r} has {len(replicas)} replicas, and only {brokers} "
                    "broker(s) would be left for it. Add a broker, or give it fewer with reassign-partitions."
                )

    def _name(self, partition: PartitionId) -> str:
        return self._metadata.topics_by_id[partition.topic_id].name

    def _moves(
        self, plan: Mapping[PartitionId, Replicas], before: Mapping[PartitionId, Replicas]
    ) -> list[Move]:
        known = filter(self._metadata.exists, plan)
        return sorted(Move(self._name(each), each.partition, before[each], plan[each]) for each in known)

    def _progress(
        self, partition: PartitionId, state: PartitionState, sizes: Mapping[tuple[int, PartitionId], int]
    ) -> dict[str, Any]:
        size = max(sizes.get((node, partition), 0) for node in state.replicas)
        copied = (size if node in state.isr else sizes.get((node, partition), 0) for node in state.adding)
        return {
            "topic": self._name(partition),
            "partition": partition.partition,
            "replicas": state.replicas,
            "adding": state.adding,
            "removing": state.removing,
            "size_bytes": size * len(state.adding),
            "copied_bytes": sum(copied),
        }

    async def _usage_on(self, node: int) -> BrokerUsage | None:
        with contextlib.suppress(CordwoodError):
            return await self._node.peers.call(node, BROKER_USAGE, None, seconds=_PEER_SECONDS)
        return None

    async def _usage_here(self, _: None) -> BrokerUsage:
        disk, now_ms = await self._node.disk.read(), self._node.clock.now_ms()
        held = list(self._node.replicas.held.values())
        return BrokerUsage(
            sum(each.log.disk_bytes for each in held),
            round(sum(each.log.written.bytes_per_second(now_ms) for each in held)),
            *disk,
            [(*each.partition, each.log.disk_bytes) for each in held if each.state.target],
        )
