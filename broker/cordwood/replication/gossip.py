"""A broker that is cut off from etcd learns the metadata from the other brokers.

Otherwise it would go on naming itself the leader, and clients that ask it would never find the new one.
"""

import asyncio
import contextlib

from cordwood.metadata.cache import MetadataCache
from cordwood.metadata.shared_store import SharedStore
from cordwood.metadata.store import Entry
from cordwood.peers.calls import MIRROR
from cordwood.peers.dispatch import Peers
from cordwood_client.errors import CordwoodError

_PAUSE_SECONDS = 0.5
_CALL_SECONDS = 2


class MetadataGossip:
    def __init__(self, metadata: MetadataCache, peers: Peers) -> None:
        assert isinstance(metadata.store, SharedStore)
        self._store = metadata.store
        self._metadata = metadata
        self._peers = peers
        peers.serve(MIRROR, self._tell)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_PAUSE_SECONDS)
            if not self._store.has_lease:
                await asyncio.gather(*map(self._ask, self._metadata.known_nodes))

    async def _ask(self, node_id: int) -> None:
        store = self._store
        with contextlib.suppress(CordwoodError):
            if news := await self._peers.call(
                node_id, MIRROR, store.mirrored_revision, seconds=_CALL_SECONDS
            ):
                await store.adopt(*news)

    async def _tell(self, known_revision: int) -> tuple[int, dict[str, Entry]] | None:
        store = self._store
        is_news = store.mirrored_revision > known_revision
        return (store.mirrored_revision, dict(store.entries)) if is_news else None
