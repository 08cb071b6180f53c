"""The part of the admin client that erases keys, and rehearses deletions. docs/erasure.md has the replies."""

from abc import ABC
from collections.abc import Iterable
from typing import Any

from cordwood_client.admin.insight import InsightOperations
from cordwood_client.model import TopicPartition
from cordwood_client.transport.http import topic_path


class ErasureOperations(InsightOperations, ABC):
    async def erase(
        self,
        topic: str | None,
        keys: bytes | str | Iterable[bytes | str],
        *,
        all_topics: bool = False,
        tombstone: bool = False,
        dry_run: bool = False,
        verify: bool = False,
    ) -> dict[str, Any]:
        """Remove every record of these keys from every file, and return the receipt. It cannot be undone.

        For all topics, give None and `all_topics=True`. Until `complete` is true, some broker still has to.
        """
        listed = [keys] if isinstance(keys, bytes | str) else keys
        raw = (each.encode(errors="surrogateescape") if isinstance(each, str) else each for each in listed)
        body = {
            "topic": topic,
            "all_topics": all_topics,
            "keys_hex": [each.hex() for each in raw],
            "tombstone": tombstone,
            "verify": verify,
        }
        return await self._report("POST", "/v1/erase/dry-run" if dry_run else "/v1/erase", body)

    async def dry_run_delete_topic(self, topic: str) -> dict[str, Any]:
        """What `delete_topic` would lose. Nothing changes."""
        return await self._report("POST", f"{topic_path(topic)}/delete/dry-run", {})

    async def dry_run_delete_records(self, topic: str, partition: int, before: int) -> dict[str, Any]:
        """What `delete_records` would lose. Nothing changes."""
        where, path = TopicPartition(topic, partition), "/records/delete/dry-run"
        return dict(await self._cluster.call_leader(where, "POST", path, {"before": before}))
