"""Reads every log now and then, slowly, so that a copy which nobody reads cannot rot unseen."""

import logging

from cordwood.cleaner import PartitionId
from cordwood.metadata import keys
from cordwood.metadata.cache import MetadataCache, MetadataDelta
from cordwood.platform import Environment
from cordwood.platform.tasks import Reconciler
from cordwood.replica.check import is_sound
from cordwood.replica.manager import ReplicaManager
from cordwood.storage import Ledger
from cordwood_client.errors import StorageError

logger = logging.getLogger(__name__)

_KEY = "scrub"
"""In the ledger: when the last pass ended, and the last log of one that is under way."""
_FIRST_PASS_MS = 3_600_000
_LOOK_SECONDS = 600
_NOTED_BYTES = 256 << 20


class Scrubber:
    def __init__(
        self, metadata: MetadataCache, replicas: ReplicaManager, ledger: Ledger, env: Environment
    ) -> None:
        self._metadata, self._replicas, self._ledger, self._env = metadata, replicas, ledger, env
        self._started_ms = env.clock.now_ms()
        noted = ledger.values().get(_KEY, {})
        self._ended_ms: int | None = noted.get("ended_ms")
        self._after = PartitionId(*noted["after"]) if "after" in noted else None
        self._reconciler = Reconciler("Scrubbing the logs", self._scrub)
        metadata.listeners.append(self._note)

    async def run(self) -> None:
        await self._reconciler.run(self._seconds_until_due)

    def _note(self, change: MetadataDelta) -> None:
        if keys.SETTINGS in change.kinds:
            self._reconciler.request()

    def _seconds_until_due(self) -> float:
        interval_ms, now_ms = self._metadata.broker_config.scrub_interval_ms, self._env.clock.now_ms()
        if interval_ms < 0:
            return _LOOK_SECONDS
        due_ms = self._started_ms + min(interval_ms, _FIRST_PASS_MS)
        if self._ended_ms is not None:
            self._ended_ms = min(self._ended_ms, now_ms)  # The clock may have gone back.
            due_ms = self._ended_ms + max(interval_ms, 1000)
        return 0 if self._after else min(max(0, due_ms - now_ms) / 1000, _LOOK_SECONDS)

    async def _scrub(self) -> None:
        if self._seconds_until_due():
            return
        unnoted_bytes = checked = flawed = 0
        for partition in sorted(
            each for each in self._replicas.held if not self._after or each > self._after
        ):
            config, replica = self._metadata.broker_config, self._replicas.held.get(partition)
            if config.scrub_interval_ms < 0:
                return
            if replica and not replica.log.failure:
                try:
                    await is_sound(replica, config.scrub_bytes_per_second)
                except StorageError as error:
                    logger.error("The scrub skips a log: %s", error)
                checked, flawed = checked + 1, flawed + replica.damaged
                unnoted_bytes += replica.log.disk_bytes
            self._after = partition
            if unnoted_bytes >= _NOTED_BYTES:
                unnoted_bytes = 0
                await self._save({"after": partition})
        self._ended_ms, self._after = self._env.clock.now_ms(), None
        logger.info("The scrub has read %d log(s), of which %d are damaged", checked, flawed)
        await self._save({"ended_ms": self._ended_ms})

    async def _save(self, progress: dict[str, object]) -> None:
        await self._env.threads.run(self._ledger.commit, {_KEY: progress})
