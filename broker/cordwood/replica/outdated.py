"""Replicas that were found in an older copy of the data directory.

Such a replica lacks acknowledged records, and may hold keys whose tombstones the others have since dropped.
Catching up would not mend that. So it copies nothing and is never counted on: it is replaced by a new copy of
the leader's, unless it is itself elected because no better one is left.
"""

import logging
from collections.abc import Callable

from cordwood.cleaner import PartitionId
from cordwood.metadata import keys
from cordwood.metadata.cache import MetadataCache
from cordwood.platform import Threads
from cordwood.replica.manager import ReplicaManager
from cordwood.storage import Ledger

logger = logging.getLogger(__name__)

_OUTDATED = "outdated/"


class OutdatedReplicas:
    """The ledger lists them, since the evidence is gone once the broker has joined."""

    def __init__(
        self, ledger: Ledger, threads: Threads, metadata: MetadataCache, replicas: ReplicaManager
    ) -> None:
        self._threads = threads
        self._ledger = ledger
        self._metadata = metadata
        self._replicas = replicas
        noted = (key.split("/") for key in ledger.values() if key.startswith(_OUTDATED))
        self.partitions = {PartitionId(topic_id, int(index)) for _, topic_id, index in noted}
        self.listeners: list[Callable[[], None]] = []
        """Called when one is outdated no longer."""

    async def find(self, *, whole_directory: bool) -> None:
        """Call it once the logs are open, and before the cluster is told anything about them."""
        replicas, store, node = self._replicas, self._metadata.store, self._metadata.node_id
        found = {*replicas.held, *replicas.offline} if whole_directory else set()
        # This shows a single folder too. A log cannot have been compacted beyond its end.
        found.update(
            partition
            for partition, replica in replicas.held.items()
            if replica.log.end_offset < store.get(keys.cleaned(partition, node), 0)
            and partition not in replicas.lost
        )
        if found:
            await self._threads.run(self._ledger.commit, dict.fromkeys(map(_key, found), True))
            logger.error(
                "%d replica(s) here are an older copy of what this broker had. Each is copied afresh from "
                "its leader, or else is used once all its brokers are running and none has more",
                len(found),
            )
        self.partitions |= found
        replicas.lost.update(filter(replicas.is_ours, self.partitions))

    async def forget(self, partition: PartitionId) -> None:
        await self._threads.run(self._ledger.commit, {_key(partition): None})
        self.partitions.discard(partition)
        for listener in self.listeners:
            listener()


def _key(partition: PartitionId) -> str:
    return f"{_OUTDATED}{partition.topic_id}/{partition.partition}"
