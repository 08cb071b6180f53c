"""The part of the admin client that moves replicas. docs/operations.md describes the replies."""

from abc import ABC
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from cordwood_client.admin.insight import InsightOperations
from cordwood_client.errors import CordwoodError
from cordwood_client.model import Reassignment, TopicPartition, from_fields
from cordwood_client.transport.group_coordinator import partition_in
from cordwood_client.transport.http import error_in


class BrokerOperations(InsightOperations, ABC):
    async def describe_brokers(self) -> dict[str, Any]:
        """All `brokers`, running or not, with their load and disk use; and the `moves` under way."""
        return await self._report("GET", "/v1/brokers")

    async def drain_broker(self, broker_id: int, *, dry_run: bool = False) -> dict[str, Any]:
        """Start the `moves` that empty a broker. Once they are done, the cluster forgets it."""
        return await self._report("POST", f"/v1/brokers/{broker_id:d}/drain", {"dry_run": dry_run})

    async def cancel_drain(self, broker_id: int) -> None:
        await self._report("DELETE", f"/v1/brokers/{broker_id:d}/drain")

    async def balance_brokers(self, *, dry_run: bool = False) -> dict[str, Any]:
        """Start the `moves` that even out replicas and preferred leaders."""
        return await self._report("POST", "/v1/brokers/balance", {"dry_run": dry_run})

    async def propose_reassignment(
        self, topics: Iterable[str], brokers: Iterable[int], *, rack_aware: bool = True
    ) -> dict[str, Any]:
        """The `moves` that would spread those topics over those brokers alone. Nothing changes."""
        body = {"topics": list(topics), "brokers": list(brokers), "rack_aware": rack_aware}
        return await self._report("POST", "/v1/reassignments/proposal", body)

    async def reassign_partitions(
        self,
        targets: Mapping[TopicPartition, Sequence[int] | None],
        *,
        allow_replication_factor_change: bool = True,
    ) -> dict[TopicPartition, CordwoodError | None]:
        """Start to move each partition to those brokers. None cancels its move."""
        partitions = [{**TopicPartition(*each)._asdict(), "replicas": to} for each, to in targets.items()]
        body = {"partitions": partitions, "allow_replication_factor_change": allow_replication_factor_change}
        reply = await self._report("POST", "/v1/reassignments", body)
        return {partition_in(each): error_in(each) for each in reply["partitions"]}

    async def list_reassignments(self) -> dict[TopicPartition, Reassignment]:
        reply = await self._report("GET", "/v1/reassignments")
        return {partition_in(each): from_fields(Reassignment, each) for each in reply["partitions"]}
