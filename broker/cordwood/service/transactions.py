"""Transactions, for every door. A broker answers for the ids whose partition it leads."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from enum import Enum, auto
from functools import partial
from typing import TypeVar

from cordwood.controller.topics import NewTopic
from cordwood.coordinator.machine import Partition, ProducerIdAndEpoch, Step
from cordwood.coordinator.runtime import CoordinatorRuntime, segment_size
from cordwood.coordinator.shard import LogPoint
from cordwood.groups.coordinator import Refusals, no_partition
from cordwood.groups.messages import Commit, MemberIdentity
from cordwood.metadata.cache import OFFSETS_TOPIC, TRANSACTIONS_TOPIC, BrokerAddress
from cordwood.node.node import Node
from cordwood.peers.calls import ADD_TO_TRANSACTION, LIST_TRANSACTIONS, VERIFY_TRANSACTION, VerifyRequest
from cordwood.records import HEADER_SIZE, Buffer, read_header
from cordwood.service.access import (
    CLUSTER,
    AclOperation,
    Principal,
    Resource,
    authorize,
    is_authorized,
    may_see,
    refusal,
    require_sign_in,
)
from cordwood.service.groups import Groups, readable_part
from cordwood.service.produce import Produced, Writes
from cordwood.storage import ProducerState
from cordwood.transactions.coordinator import TransactionCoordinator
from cordwood.transactions.deferral import CommitDeferral
from cordwood.transactions.markers import MarkerWriter
from cordwood.transactions.state import LAST_EPOCH, TransactionListing, TransactionMetadata, TransactionState
from cordwood.transactions.verifier import TransactionVerifiers
from cordwood_client.errors import (
    ConcurrentTransactions,
    CoordinatorNotAvailable,
    CordwoodError,
    InvalidProducerEpoch,
    InvalidTopic,
    InvalidTxnState,
    NotCoordinator,
    NotEnoughReplicas,
    NotLeaderOrFollower,
    OperationNotAttempted,
    ProducerFenced,
    TransactionAbortable,
)

T = TypeVar("T")

_VERIFY_SECONDS = 5
_LIST_SECONDS = 10
_MARKER_PATIENCE_SECONDS = 2
"""Markers mostly land sooner than a client that was turned away would come back."""


class Unlisted(Enum):
    """What becomes of a write to a partition that is not in the producer's open transaction (KIP-890)."""

    REFUSED = auto()
    ABORTABLE = auto()
    """Refused with an error that tells the producer to abort."""
    ADDED = auto()


class Transactions:
    def __init__(self, node: Node, writes: Writes, groups: Groups) -> None:
        self._node = node
        self._writes = writes
        self._groups = groups
        self._verifiers = TransactionVerifiers()
        self._markers = MarkerWriter(node, self._verifiers, groups.end_transaction)
        config = node.metadata.broker_config
        settings = {
            "cleanup.policy": "compact",
            "compression.type": "uncompressed",
            "min.insync.replicas": str(config.transaction_state_log_min_isr),
            **segment_size(config.transaction_state_log_segment_bytes),
            "unclean.leader.election.enable": "false",
        }
        topic = NewTopic(
            TRANSACTIONS_TOPIC,
            config.transaction_state_log_num_partitions,
            config.transaction_state_log_replication_factor,
            config=settings,
        )
        self._shards = CoordinatorRuntime(
            node,
            topic,
            lambda contents: TransactionCoordinator(contents.latest, config),
            commit_timeout_ms=config.offsets_commit_timeout_ms,
            job=self._markers.finish,
        )
        self._deferral = CommitDeferral(node, self._shards)
        node.replicas.listeners.append(self._verifiers.drop_unused)
        node.peers.serve(VERIFY_TRANSACTION, self._verify_here)
        node.peers.serve(ADD_TO_TRANSACTION, partial(self._verify_here, add=True))
        node.peers.serve(LIST_TRANSACTIONS, self._list_of)

    def stop_waiting(self) -> None:
        self._shards.stop()

    async def coordinator(self, principal: Principal, name: str, listener: str) -> tuple[int, BrokerAddress]:
        """The broker that answers for a transactional id, and where a client of that listener reaches it."""
        authorize(principal, AclOperation.DESCRIBE, Resource.transactional_id(name))
        return await self._shards.locate(name, listener)

    async def init(
        self, principal: Principal, name: str, timeout_ms: int, claimed: ProducerIdAndEpoch | None = None
    ) -> ProducerIdAndEpoch:
        """Take over a transactional id, aborting any transaction that it has open."""
        authorize(principal, AclOperation.WRITE, Resource.transactional_id(name))
        await self._shards.serving(name)
        spare_id = await self._spare_id()
        return await self._change(
            name, lambda machine, step: machine.init(step, name, timeout_ms, claimed, spare_id)
        )

    async def add_partitions(
        self, principal: Principal, name: str, producer: ProducerIdAndEpoch, partitions: Collection[Partition]
    ) -> Refusals:
        """Add all of them, or else none and return why for each."""
        authorize(principal, AclOperation.WRITE, Resource.transactional_id(name))
        if self._refusals(principal, partitions):
            await self._node.refresh()  # The topic may just have been made through another broker.
        if refusals := self._refusals(principal, partitions):
            skipped = OperationNotAttempted(
                "Another partition of the request was refused, so none was added."
            )
            return {each: refusals.get(each, skipped) for each in partitions}
        await self._change(name, lambda machine, step: machine.add(step, name, producer, partitions))
        return {}

    async def add_group(
        self, principal: Principal, name: str, producer: ProducerIdAndEpoch, group_id: str
    ) -> None:
        """Let the transaction commit offsets of this group."""
        authorize(principal, AclOperation.WRITE, Resource.transactional_id(name))
        authorize(principal, AclOperation.READ, Resource.group(group_id))
        partition = OFFSETS_TOPIC, await self._groups.partition_of(group_id)
        await self._change(name, lambda machine, step: machine.add(step, name, producer, [partition]))

    async def end(
        self,
        principal: Principal,
        name: str,
        producer: ProducerIdAndEpoch,
        *,
        commit: bool,
        new_epoch: bool,
        renews_id: bool = False,
    ) -> ProducerIdAndEpoch:
        """Returns once the outcome is durable and, unless a partition is slow, visible to readers.

        With `renews_id`, a producer whose epochs are used up is given another id.
        """
        authorize(principal, AclOperation.WRITE, Resource.transactional_id(name))
        shard = await self._shards.serving(name)
        spare_id = await self._spare_id() if renews_id and producer.epoch + 1 >= LAST_EPOCH else None

        def decide(machine: TransactionCoordinator, step: Step) -> ProducerIdAndEpoch:
            if commit:
                self._deferral.require_ended()
            return machine.end(step, name, producer, commit=commit, new_epoch=new_epoch, spare_id=spare_id)

        await self._deferral.await_end()
        successor = await self._change(name, decide)
        await shard.await_job(name, _MARKER_PATIENCE_SECONDS)
        return successor

    def append(
        self,
        principal: Principal,
        name: str,
        topic: str,
        partition: int,
        batch: Buffer,
        acks: int,
        unlisted: Unlisted = Unlisted.REFUSED,
    ) -> Produced | asyncio.Task[Produced]:
        """Like `Writes.append`, but a transaction's first batch in a partition has to wait for its turn."""
        authorize(principal, AclOperation.WRITE, Resource.transactional_id(name))
        header = read_header(batch) if len(batch) >= HEADER_SIZE else None
        if header is None or not header.is_transactional or header.producer_id < 0:
            return self._writes.append(principal, topic, partition, batch, acks)
        verifier = self._verifiers.of(self._writes.leader(principal, topic, partition, acks))
        producer = ProducerIdAndEpoch(header.producer_id, header.producer_epoch)
        if verifier.is_open_to(producer):
            return self._writes.append(principal, topic, partition, batch, acks, in_transaction=True)
        # Kafka's producers know the errors of a coordinator only from requests that they send to one.
        verify = partial(self._verify, name, producer, (topic, partition), NotEnoughReplicas, unlisted)
        write = partial(
            self._writes.append, principal, topic, partition, bytearray(batch), acks, in_transaction=True
        )
        return verifier.enter(producer, header.base_sequence, verify, write)

    async def commit_offsets(
        self,
        principal: Principal,
        name: str,
        producer: ProducerIdAndEpoch,
        group_id: str,
        caller: MemberIdentity,
        offsets: Mapping[Partition, Commit],
        unlisted: Unlisted = Unlisted.REFUSED,
    ) -> Refusals:
        """Like `Groups.commit`, but the offsets count only once the transaction commits."""
        authorize(principal, AclOperation.WRITE, Resource.transactional_id(name))
        authorize(principal, AclOperation.READ, Resource.group(group_id))
        offsets, forbidden = readable_part(principal, offsets)
        if forbidden and not offsets:
            return forbidden
        shard = await self._groups.shard_for_commit(group_id, offsets)
        partition = OFFSETS_TOPIC, shard.replica.partition.partition
        verify = partial(self._verify, name, producer, partition, CoordinatorNotAvailable, unlisted)
        write = partial(
            shard.begin, lambda groups, step: groups.commit(step, group_id, caller, offsets, producer)
        )
        try:
            refusals, committed = await self._verifiers.of(shard.replica).enter(producer, -1, verify, write)
        except NotLeaderOrFollower as error:
            raise NotCoordinator(str(error)) from None
        await committed()
        return refusals | forbidden

    async def describe(self, principal: Principal, name: str) -> TransactionMetadata:
        authorize(principal, AclOperation.DESCRIBE, Resource.transactional_id(name))
        known = await (await self._shards.serving(name)).decide(lambda machine, _: machine.describe(name))
        visible = (each for each in known.partitions if may_see(principal, Resource.topic(each[0])))
        return known._replace(partitions=frozenset(visible))

    async def list_here(self, principal: Principal) -> list[TransactionListing]:
        """The transactional ids that this broker coordinates."""
        require_sign_in(principal)
        rows = await self._list_of(self._shards.led_here())
        return [each for each in rows if may_see(principal, Resource.transactional_id(each.transactional_id))]

    async def list_all(self, principal: Principal) -> list[TransactionListing]:
        require_sign_in(principal)
        rows = await self._shards.ask_leaders(LIST_TRANSACTIONS, _LIST_SECONDS)
        return sorted(
            TransactionListing(name, key, TransactionState(state), started)
            for name, key, state, started in rows
            if may_see(principal, Resource.transactional_id(name))
        )

    def producers(self, principal: Principal, topic: str, partition: int) -> dict[int, ProducerState]:
        """Those that the partition remembers, by id."""
        authorize(principal, AclOperation.READ, Resource.topic(topic))
        replica = self._node.replicas.leader(self._node.metadata.partition(topic, partition))
        return dict(replica.log.producers.by_id)

    async def abort_by_hand(
        self, principal: Principal, partition: Partition, producer: ProducerIdAndEpoch
    ) -> None:
        if not is_authorized(principal, AclOperation.CLUSTER_ACTION, CLUSTER):
            authorize(principal, AclOperation.ALTER, CLUSTER)
        await self._markers.abort_by_hand(partition, producer)

    async def enlist(
        self,
        principal: Principal,
        name: str,
        producer: ProducerIdAndEpoch,
        partition: Partition,
        *,
        add: bool,
    ) -> None:
        """What a leader asks of a coordinator, for a caller that acts as one."""
        authorize(principal, AclOperation.CLUSTER_ACTION, CLUSTER)
        if add and (refused := self._refusals(principal, [partition])):
            raise refused[partition]
        await self._verify_here(VerifyRequest(name, producer, partition), add=add)

    async def _spare_id(self) -> int:
        try:
            return await self._node.new_producer_id()
        except CordwoodError as error:
            raise CoordinatorNotAvailable(str(error)) from None

    async def _change(self, name: str, event: Callable[[TransactionCoordinator, Step], T]) -> T:
        shard = await self._shards.serving(name)
        shard.require_quorum()
        try:
            return await shard.decide(event)
        except ConcurrentTransactions:
            await shard.await_job(name, _MARKER_PATIENCE_SECONDS)
        return await shard.decide(event)

    def _refusals(self, principal: Principal, partitions: Collection[Partition]) -> Refusals:
        metadata = self._node.metadata
        refusals: Refusals = {}
        for topic, index in partitions:
            if not is_authorized(principal, AclOperation.WRITE, Resource.topic(topic)):
                refusals[topic, index] = refusal(principal, AclOperation.WRITE, Resource.topic(topic))
            elif topic in (OFFSETS_TOPIC, TRANSACTIONS_TOPIC):
                refusals[topic, index] = InvalidTopic(f"Only the broker writes to {topic}. Leave it out.")
            elif not (known := metadata.topics.get(topic)) or not 0 <= index < len(known.assignment):
                refusals[topic, index] = no_partition((topic, index))
        return refusals

    async def _verify(
        self,
        name: str,
        producer: ProducerIdAndEpoch,
        partition: Partition,
        unavailable: type[CordwoodError],
        unlisted: Unlisted,
    ) -> LogPoint:
        try:
            owner, request = await self._shards.owner(name), VerifyRequest(name, producer, partition)
            call = ADD_TO_TRANSACTION if unlisted is Unlisted.ADDED else VERIFY_TRANSACTION
            return LogPoint(*await self._node.peers.call(owner, call, request, seconds=_VERIFY_SECONDS))
        except ProducerFenced as error:
            raise InvalidProducerEpoch(str(error)) from None
        except CordwoodError as error:
            if isinstance(error, InvalidTxnState) and unlisted is not Unlisted.REFUSED:
                raise TransactionAbortable(str(error)) from None
            if error.retriable:
                raise unavailable(f"Could not check the write with its coordinator. {error}") from None
            raise

    async def _verify_here(self, request: VerifyRequest, *, add: bool = False) -> LogPoint:
        name, producer, partition = request
        if add:
            await self._change(
                name,
                lambda machine, step: machine.add(step, name, ProducerIdAndEpoch(*producer), [partition]),
            )
        shard = await self._shards.serving(name)

        def verify(machine: TransactionCoordinator, _: Step) -> LogPoint:
            machine.verify(name, ProducerIdAndEpoch(*producer), partition)
            return shard.point

        return await shard.decide(verify)

    async def _list_of(self, indexes: list[int]) -> list[TransactionListing]:
        return await self._shards.collect(indexes, TransactionCoordinator.listing)
