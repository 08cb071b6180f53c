"""Matches this broker's copies with their leaders, and checks a copy before it is counted on."""

import logging
from collections import defaultdict
from functools import partial

from cordwood.cleaner.worker import COMPACTION
from cordwood.metadata import keys
from cordwood.metadata.cache import Change, Metadata
from cordwood.peers.dispatch import Peers
from cordwood.platform.tasks import Chore, Tasks
from cordwood.replica.manager import Replicas
from cordwood.replica.outdated import Outdated
from cordwood.replica.replica import Replica
from cordwood.replication.fetcher import Puller
from cordwood.replication.follower import Copier
from cordwood.storage import DamagedLog, LogView
from cordwood_client.errors import StorageError

logger = logging.getLogger(__name__)

_CHECK_BYTES = 64 << 20
_SUSPICION_SECONDS = 2


class Followers:
    def __init__(
        self, metadata: Metadata, replicas: Replicas, outdated: Outdated, peers: Peers, tasks: Tasks
    ) -> None:
        self._metadata = metadata
        self._replicas = replicas
        self._outdated = outdated
        self._peers = peers
        self._tasks = tasks
        self._copiers: dict[Replica, Copier] = {}
        self._pullers: dict[int, Puller] = {}
        self._assigning = Chore("Following leaders", self._assign)
        self._checking = Chore("Checking logs", self._check_logs)

    def start(self) -> None:
        self._replicas.listeners.append(self._assigning.request)
        self._outdated.listeners.append(self._assigning.request)
        self._metadata.listeners.append(self._note)
        self._tasks.start(self._assigning.run())
        self._tasks.start(self._checking.run(lambda: _SUSPICION_SECONDS))
        self._assigning.request()

    def _note(self, change: Change) -> None:
        if change.kinds & {keys.PARTITIONS, keys.CLEANED, keys.READY}:
            self._assigning.request()

    async def _assign(self) -> None:
        self._copiers = {
            replica: self._copiers.get(replica) or Copier(replica, self._metadata)
            for replica in self._replicas.held.values()
            if len(replica.state.replicas) > 1 and replica.partition not in self._outdated.partitions
        }
        by_leader: dict[int, list[Copier]] = defaultdict(list)
        for copier in self._copiers.values():
            if (leader := copier.leader) is not None:
                by_leader[leader].append(copier)
        for leader in by_leader.keys() - self._pullers.keys():
            self._pullers[leader] = Puller(leader, self._metadata, self._peers, self._tasks)
        for leader, puller in self._pullers.items():
            puller.assign(by_leader[leader])
        self._checking.request()

    async def _check_logs(self) -> None:
        """Recovery reads only a log's tail. Before a copy is counted on again, all of it is read.

        So is one that the cleaner fails on: no client reads a follower, and it would hold tombstones back.
        """
        unreported_bytes = None
        try:
            for replica, copier in list(self._copiers.items()):
                setback = replica.ward.setbacks.get(COMPACTION)
                suspicion = setback.message if setback else None
                counted_on = copier.checked or self._metadata.node_id in replica.state.isr
                if replica.damaged or (counted_on and suspicion in (None, copier.cleared_of)):
                    continue
                # A report costs both sides time for every partition, so small logs share one.
                if unreported_bytes is not None and unreported_bytes + replica.log.size >= _CHECK_BYTES:
                    self._assigning.request()
                    unreported_bytes = None
                if await _is_sound(replica):
                    copier.checked, copier.cleared_of = True, suspicion
                    unreported_bytes = (unreported_bytes or 0) + replica.log.size
        finally:
            if unreported_bytes is not None:
                self._assigning.request()


async def _is_sound(replica: Replica) -> bool:
    try:
        offset: int | None = 0
        while offset is not None:
            offset = await replica.examine(partial(_check_from, offset))
    except DamagedLog as error:
        logger.error("%s", error)
    except StorageError:
        if not replica.log.failure:
            raise
    else:
        return True
    return False


def _check_from(offset: int, view: LogView) -> int | None:
    """Verify a bounded stretch of the log, and return where to go on, if anywhere."""
    size = 0
    for chunk in view.batches(max(offset, view.start_offset), view.end_offset):
        size += len(chunk.data)
        if size >= _CHECK_BYTES:
            return chunk.next_offset
    return None
