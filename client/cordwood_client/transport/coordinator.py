"""Requests about one group or transactional id, sent to whichever broker coordinates it now."""

from collections.abc import Mapping
from urllib.parse import quote

from cordwood_client.errors import CordwoodError
from cordwood_client.model import Broker, Reply, from_fields
from cordwood_client.transport.cluster import Cluster
from cordwood_client.transport.http import PROBE_TIMEOUT_MS, Request

Body = Mapping[str, object]

_LOOKUP_TIMEOUT_MS = 2 * PROBE_TIMEOUT_MS
"""The first lookup in a cluster has a topic created."""


def path_of(collection: str, name: str) -> str:
    """Dots are escaped too, or a proxy would take the names "." and ".." for steps in the path."""
    return f"/v1/{collection}/" + quote(name, safe="", errors="replace").replace(".", "%2E")


class CoordinatorLink:
    def __init__(self, cluster: Cluster, collection: str, name: str) -> None:
        self._cluster = cluster
        self._path = path_of(collection, name)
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
