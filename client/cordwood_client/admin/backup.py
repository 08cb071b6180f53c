"""The requests of `cordwood backup` and `cordwood restore`. docs/http.md has their fields."""

from abc import ABC
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from cordwood_client.admin.insight import InsightOperations
from cordwood_client.errors import CordwoodError, LeaderNotAvailable
from cordwood_client.model import Reply, TopicPartition
from cordwood_client.settings import Properties
from cordwood_client.transport.http import Request


class BackupOperations(InsightOperations, ABC):
    async def snapshot_topics(self, topics: Iterable[str] | None = None) -> dict[str, Any]:
        """Settings, positions and each partition's `marks`, at a moment that splits no transaction."""
        request = Request("POST", "/v1/backups", {"topics": None if topics is None else list(topics)})
        return dict(await self._cluster.retry(lambda: self._cluster.send_to_any(request)))

    async def read_batches(self, topic: str, marks: Reply, offset: int, end_offset: int) -> Reply:
        """The next committed batches of that range, as they are stored."""
        return await self._ask_for_backup(
            topic, "read", {"marks": marks, "offset": offset, "end_offset": end_offset}
        )

    async def compare_batches(self, topic: str, marks: Reply, held: Reply) -> bool:
        """Whether a range that was read earlier is still the same."""
        return bool((await self._ask_for_backup(topic, "compare", {"marks": marks, "held": held}))["same"])

    async def begin_restore(
        self,
        topic: str,
        first_offsets: Sequence[int],
        replication_factor: int,
        config: Properties,
        *,
        validate_only: bool = False,
    ) -> dict[str, Any]:
        """Make a topic that stays hidden until `finish_restore`. The reply has its `id` and `config`."""
        body = {"name": topic, "first_offsets": first_offsets, "replication_factor": replication_factor}
        return await self._report(
            "POST", "/v1/restores", {**body, "config": dict(config), "validate_only": validate_only}
        )

    async def restore_batches(
        self, topic_id: str, partition: int, data: bytes | memoryview, end_offset: int
    ) -> None:
        """Store batches at their own offsets, and have the partition end no sooner than `end_offset`."""
        path = f"/v1/restores/{topic_id}"
        request = Request(
            "POST", f"{path}/partitions/{partition:d}", {"data": data, "end_offset": end_offset}
        )

        async def attempt() -> None:
            leaders = (await self._cluster.send_to_any(Request("GET", path)))["leaders"]
            if (leader := leaders[partition]) is None:
                raise LeaderNotAvailable(f"Partition {partition} has no leader. Start one of its brokers.")
            try:
                await self._cluster.send_to_broker(leader, request)
            except CordwoodError:
                await self._cluster.refresh([])
                raise

        await self._cluster.retry(attempt)

    async def finish_restore(self, topic_id: str, start_offsets: Sequence[int]) -> None:
        request = Request("POST", f"/v1/restores/{topic_id}/finish", {"start_offsets": start_offsets})
        await self._cluster.retry(lambda: self._cluster.send_to_any(request))

    async def abort_restore(self, topic_id: str) -> None:
        await self._report("DELETE", f"/v1/restores/{topic_id}")

    async def _ask_for_backup(self, topic: str, what: str, body: Mapping[str, Any]) -> Reply:
        partition, request = (
            TopicPartition(topic, body["marks"]["partition"]),
            Request("POST", f"/v1/backups/{what}", body),
        )
        return await self._cluster.retry(lambda: self._cluster.send_to_leader(partition, request))
