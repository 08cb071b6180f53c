"""A producer's side of its transactions: where it stands, and what it tells the coordinators."""

import asyncio
from enum import Enum

from cordwood_client.errors import (
    BrokerNotAvailable,
    CordwoodError,
    InvalidProducerEpoch,
    InvalidProducerIdMapping,
    ProducerFenced,
)
from cordwood_client.local_errors import IllegalState
from cordwood_client.model import GroupMetadata, Reply, TopicPartition
from cordwood_client.settings import MAX_EPOCH, ProducerSettings
from cordwood_client.transport.cluster import Cluster
from cordwood_client.transport.coordinator import CoordinatorLink
from cordwood_client.transport.group_coordinator import GroupCoordinatorLink, Offsets


class Phase(Enum):
    """Each with what the user can do in it."""

    NEW = "This producer has a transactional.id. Call init_transactions first."
    READY = "No transaction is open. Call begin_transaction."
    OPEN = "A transaction is open. Commit or abort it."
    FAILED = "The transaction has failed. Call abort_transaction."
    COMMITTING = "The transaction's commit has no outcome yet. Call commit_transaction again."
    ABORTING = "The transaction's abort has no outcome yet. Call abort_transaction again."
    FENCED = "This producer has lost its transactional.id. Close it."


class TransactionManager:
    """Every transaction has an epoch of its own, so no late request can fall into the next one."""

    def __init__(self, cluster: Cluster, settings: ProducerSettings) -> None:
        self.id = settings.transactional_id
        self.phase = Phase.NEW
        self.failure: CordwoodError | None = None
        """The first loss of something that belonged to the present transaction."""
        self._cluster = cluster
        self._settings = settings
        self._link = CoordinatorLink(cluster, "transactions", self.id)
        self._producer: dict[str, int] = {}
        self._partitions: set[TopicPartition] = set()
        self._groups: dict[str, GroupCoordinatorLink] = {}
        self._is_announced = False
        """Whether the coordinator may have heard of the present transaction."""
        self._renewing = asyncio.Lock()

    def require(self, *phases: Phase) -> None:
        if self.phase not in phases:
            raise IllegalState(self.phase.value)

    async def initialize(self) -> None:
        await self._take_id()
        self.phase = Phase.READY

    def note_failure(self, error: CordwoodError) -> None:
        self.failure = self.failure or error

    async def enlist(self, partition: TopicPartition) -> tuple[int, int]:
        """Try once to have the partition in the transaction. Returns the id and epoch to write with."""
        if self.failure:
            raise IllegalState(f"Not sent, since the transaction cannot be committed. {self.failure}")
        if partition not in self._partitions:
            try:
                body = {**await self._announce(), "partitions": [partition._asdict()]}
                await self._link.send("POST", "/partitions", body)
            except CordwoodError as error:
                # No record has left, so a failure that may pass must not use up a retry.
                raise BrokerNotAvailable(str(error)) if error.retriable else error from None
            self._partitions.add(partition)
        return self._producer["producer_id"], self._producer["producer_epoch"]

    async def send_offsets(self, offsets: Offsets, group: GroupMetadata) -> None:
        name, patience_ms = group.group_id, self._settings.max_block_ms
        if name not in self._groups:
            self._groups[name] = GroupCoordinatorLink(self._cluster, name)
        member = {key: value for key, value in group._asdict().items() if key != "group_id"}
        try:
            producer = await self._announce()
            await self._call("/groups", {**producer, "group_id": name})
            caller = {**member, **producer, "transactional_id": self.id}
            await self._groups[name].commit(offsets, caller, patience_ms)
        except BaseException as error:  # Also after a cancellation, the offsets may or may not be in.
            self.note_failure(error if isinstance(error, CordwoodError) else IllegalState(Phase.FAILED.value))
            raise

    async def end(self, *, commit: bool) -> None:
        """If the outcome stays unknown, the phase stays too, and only the same call may follow."""
        self.phase = Phase.COMMITTING if commit else Phase.ABORTING
        try:
            if self._is_announced:
                self._adopt(await self._call("/commit" if commit else "/abort", self._producer))
        except (ProducerFenced, InvalidProducerIdMapping, InvalidProducerEpoch):
            self.phase = Phase.FENCED
            raise
        except CordwoodError as error:
            if commit and not error.retriable:
                self.phase = Phase.FAILED
            raise
        self.phase, self.failure, self._is_announced = Phase.READY, None, False
        self._partitions.clear()

    async def _announce(self) -> dict[str, int]:
        async with self._renewing:
            if self._producer["producer_epoch"] == MAX_EPOCH:
                await self._take_id()
        self._is_announced = True
        return self._producer

    async def _take_id(self) -> None:
        body = {**self._producer, "timeout_ms": self._settings.transaction_timeout_ms}
        self._adopt(await self._call("/init", body))

    def _adopt(self, reply: Reply) -> None:
        self._producer = {name: reply[name] for name in ("producer_id", "producer_epoch")}

    async def _call(self, path: str, body: Reply) -> Reply:
        return await self._cluster.retry(
            lambda: self._link.send("POST", path, body), self._settings.max_block_ms
        )
