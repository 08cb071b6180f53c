"""Requests about one group, sent to whichever broker coordinates it now."""

from collections.abc import Mapping
from urllib.parse import quote

from cordwood_client.cluster import Cluster
from cordwood_client.errors import CordwoodError, OffsetOutOfRange
from cordwood_client.model import Broker, Reply, TopicPartition, from_fields
from cordwood_client.transport import PROBE_TIMEOUT_MS, Request, error_in

Offsets = Mapping[TopicPartition, int] | Mapping[tuple[str, int], int]
Body = Mapping[str, object]

_LOOKUP_TIMEOUT_MS = 2 * PROBE_TIMEOUT_MS
"""The first lookup in a cluster has a topic created."""


class CoordinatorLink:
    def __init__(self, cluster: Cluster, group_id: str) -> None:
        self.group_id = group_id
        self._cluster = cluster
        # Dots are escaped too, or a proxy would take the ids "." and ".." for steps in the path.
        self._path = "/v1/groups/" + quote(group_id, safe="", errors="replace").replace(".", "%2E")
        self._node_id: int | None = None

    async def send(
        self, method: str, path: str, body: Body | None = None, timeout_ms: float | None = None
    ) -> Reply:
        """Try once. After a failure that may pass, the next try looks the coordinator up again."""
        cluster, node_id = self._cluster, self._node_id
        if node_id is None:
            lookup = Request("GET", f"{self._path}/coordinator", timeout_ms=_LOOKUP_TIMEOUT_MS)
            broker = from_fields(Broker, await cluster.send_to_any(lookup))
            if cluster.brokers.get(broker.id) != broker:
                await cluster.refresh([])
            node_id = self._node_id = broker.id
        try:
            return await cluster.send_to_broker(node_id, Request(method, self._path + path, body, timeout_ms))
        except CordwoodError as error:
            if error.retriable:
                self._node_id = None
            raise

    async def call(self, method: str, path: str, body: Body | None = None) -> Reply:
        return await self._cluster.retry(lambda: self.send(method, path, body))

    async def committed(self) -> dict[TopicPartition, int]:
        reply = await self.call("GET", "/offsets")
        return {partition_in(each): each["offset"] for each in reply["offsets"]}

    async def commit(self, offsets: Offsets, caller: Body, timeout_ms: float | None = None) -> None:
        """Keeps trying for about `timeout_ms`; by default for `default.api.timeout.ms`."""
        if negative := [offset for offset in offsets.values() if offset < 0]:
            raise OffsetOutOfRange(f"Cannot commit the offset {negative[0]}: offsets start at 0.")
        entries = [
            {"topic": topic, "partition": index, "offset": at} for (topic, index), at in offsets.items()
        ]
        body = {**caller, "offsets": entries}
        raise_first_refusal(
            await self._cluster.retry(lambda: self.send("POST", "/offsets", body, timeout_ms), timeout_ms)
        )


def partition_in(entry: Reply) -> TopicPartition:
    return TopicPartition(entry["topic"], entry["partition"])


def raise_first_refusal(reply: Reply) -> None:
    for entry in reply["partitions"]:
        if refusal := error_in(entry):
            raise refusal
