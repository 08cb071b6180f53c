"""The part of `Admin` that looks at transactions, and ends those that hang. Replies are plain maps."""

from typing import Any

from cordwood_client.client import Client
from cordwood_client.model import TopicPartition
from cordwood_client.transport.coordinator import CoordinatorLink
from cordwood_client.transport.http import Request, topic_path


class TransactionAdmin(Client):
    async def list_transactions(self) -> list[dict[str, Any]]:
        reply = await self._cluster.retry(
            lambda: self._cluster.send_to_any(Request("GET", "/v1/transactions"))
        )
        return list(reply["transactions"])

    async def describe_transaction(self, transactional_id: str) -> dict[str, Any]:
        link = CoordinatorLink(self._cluster, "transactions", transactional_id)
        return {**await link.call("GET", ""), "coordinator": (await link.call("GET", "/coordinator"))["id"]}

    async def terminate_transaction(self, transactional_id: str) -> None:
        """Abort any transaction that the id has open, and fence its producer."""
        link = CoordinatorLink(self._cluster, "transactions", transactional_id)
        await link.call("POST", "/init", {"timeout_ms": (await link.call("GET", ""))["timeout_ms"]})

    async def describe_producers(self, topic: str, partition: int) -> list[dict[str, int]]:
        """Those that the partition remembers."""
        return list((await self._ask_leader(topic, partition, "GET", "", None))["producers"])

    async def abort_transaction(
        self, topic: str, partition: int, producer_id: int, producer_epoch: int
    ) -> None:
        """In one partition alone, for a transaction that its coordinator has forgotten."""
        await self._ask_leader(
            topic, partition, "POST", "/abort", {"producer_id": producer_id, "producer_epoch": producer_epoch}
        )

    async def _ask_leader(
        self, topic: str, index: int, method: str, path: str, body: dict[str, Any] | None
    ) -> Any:
        request = Request(method, f"{topic_path(topic)}/partitions/{int(index)}/producers{path}", body)
        return await self._cluster.retry(
            lambda: self._cluster.send_to_leader(TopicPartition(topic, index), request)
        )
