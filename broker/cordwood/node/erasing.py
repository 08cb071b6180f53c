"""Carries out the stored erasures on this broker's files, and ends those that every broker has."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from cordwood.cleaner import Cleaner, PartitionId
from cordwood.cleaner.entries import HistoryEntry, worst_affected
from cordwood.cleaner.erasure import Found, erase_in_log, records_by_topic, search, search_log
from cordwood.metadata import keys
from cordwood.metadata.cache import INTERNAL_TOPICS, MetadataCache, MetadataDelta
from cordwood.metadata.erasures import Erasure
from cordwood.node.set_aside import SetAsideKeeper
from cordwood.peers.calls import SEARCH, SearchResult
from cordwood.peers.dispatch import Peers
from cordwood.platform import Threads
from cordwood.platform.tasks import Reconciler
from cordwood.records import Eraser
from cordwood.replica.manager import ReplicaManager
from cordwood.storage import DamagedLog, DataDirectory, Log, SetAside, StaleView
from cordwood.storage.loose_files import walk_file
from cordwood_client.errors import CordwoodError, RequestTimedOut, StorageError

logger = logging.getLogger(__name__)

T = TypeVar("T")

_RETRY_SECONDS = 5
_ATTEMPTS = 100
_PAUSE_SECONDS = 0.05


@dataclass
class _Progress:
    done: set[PartitionId] = field(default_factory=set)
    records: Counter[str] = field(default_factory=Counter)
    """By `topic-partition`."""


class Erasing:
    def __init__(
        self,
        metadata: MetadataCache,
        directory: DataDirectory,
        replicas: ReplicaManager,
        set_aside: SetAsideKeeper,
        cleaner: Cleaner,
        peers: Peers,
        threads: Threads,
        announce: Callable[[HistoryEntry], None],
    ) -> None:
        self.reconciler = Reconciler("Erasing keys", self._carry_out)
        self._metadata, self._directory, self._replicas = metadata, directory, replicas
        self._set_aside, self._cleaner, self._threads, self._announce = set_aside, cleaner, threads, announce
        self._progress: dict[str, _Progress] = {}
        self._retry_at: dict[str, float] = {}
        metadata.listeners.append(self._note)
        peers.serve(SEARCH, self._search)

    async def run(self) -> None:
        await self.reconciler.run(lambda: _RETRY_SECONDS if self._progress else None)

    def _note(self, change: MetadataDelta) -> None:
        if change.kinds & {keys.ERASURES, keys.ERASED, keys.NODES}:
            self.reconciler.request()

    async def _carry_out(self) -> None:
        metadata, store, loop = self._metadata, self._metadata.store, asyncio.get_running_loop()
        for name, erasure in list(metadata.erasures.items()):
            is_ours = metadata.node_id in erasure.nodes and not metadata.has_erased(name, metadata.node_id)
            if is_ours and loop.time() >= self._retry_at.get(name, 0):
                progress = self._progress.setdefault(name, _Progress())
                failure = await self._erase(erasure, progress)
                report = {"done": not failure, "failure": failure, "records": dict(+progress.records)}
                if failure:
                    self._retry_at[name] = loop.time() + _RETRY_SECONDS / 2
                if report != store.get(key := keys.erased(name, metadata.node_id)):
                    if failure:
                        logger.error("An erasure is not complete here, and will be retried: %s", failure)
                    await store.commit({key: report}, store.unchanged(keys.erasure(name)))
                if not failure:
                    del self._progress[name]
                    self._retry_at.pop(name, None)
            if name in metadata.erasures and all(metadata.has_erased(name, node) for node in erasure.nodes):
                await self._end(name, erasure)

    async def _erase(self, erasure: Erasure, progress: _Progress) -> str | None:
        """Return what stopped it, if anything did. One log's failure does not keep it from the others."""
        await self._replicas.reconciler.done()
        failures = []
        for partition, eraser in self._partitions(erasure):
            if partition not in progress.done:
                label = self._metadata.label(partition)
                count = partial(_add, progress.records, label)
                try:
                    await self._examine(partition, partial(erase_in_log, eraser=eraser, count=count))
                    progress.done.add(partition)
                except (CordwoodError, OSError) as error:
                    failures.append(_failure(label, error))
        await self._replicas.reconciler.done()
        try:
            await self._replicas.group_commit.drain()
        except OSError as error:
            failures.append(_failure("a journal", error))
        if any(each.topic_id in erasure.ends for each in self._replicas.undeleted):
            failures.append("A copy that has moved to another broker is not deleted here yet.")
        # After the logs, any of which may have been set aside before its turn.
        for item in await self._set_aside_of(erasure):
            try:
                await self._threads.run(self._directory.erase_in, item, Eraser(erasure.keys))
            except OSError as error:
                failures.append(_failure(item.path.name, error))
        await self._set_aside.list_again()
        return failures[0] if failures else None

    async def _end(self, name: str, erasure: Erasure) -> None:
        store, key = self._metadata.store, erasure.history_key
        reports = [keys.erased(name, node) for node in erasure.nodes]
        records = records_by_topic(store.get(each, {}).get("records", {}) for each in reports)
        changes: dict[str, Any] = dict.fromkeys((keys.erasure(name), *reports))
        entry = HistoryEntry.of(noted := store.get(key))
        if is_noted := entry.complete is False and noted.get("erasure") == name:
            entry = replace(entry, complete=True, records=records.total(), erased=worst_affected(records))
            changes[key] = {**noted, **entry.stored()}
        if await store.commit(changes, store.unchanged(keys.erasure(name), key)) and is_noted:
            logger.info(
                "The erasure with digest %s is complete: %d record(s) went", entry.digest, entry.records
            )
            self._announce(entry)

    async def _search(self, stored: dict[str, Any]) -> SearchResult:
        erasure, in_logs, loose, failures = Erasure.of(stored), {}, Found(), []
        await self._metadata.store.catch_up()
        await self._replicas.reconciler.done()
        for partition, eraser in self._partitions(erasure):
            label = self._metadata.label(partition)
            try:
                in_logs[label] = await self._examine(partition, partial(search_log, eraser=eraser)) or Found()
            except (CordwoodError, OSError) as error:
                failures.append(_failure(label, error))
        for path in (path for item in await self._set_aside_of(erasure) for path in item.files):
            with contextlib.suppress(FileNotFoundError):
                parts = walk_file(self._directory.fs, path)
                loose = loose.plus(await self._threads.run(search, parts, Eraser(erasure.keys)))
        return SearchResult(in_logs, loose, failures)

    def _partitions(self, erasure: Erasure) -> Iterator[tuple[PartitionId, Eraser]]:
        for topic_id, ends in erasure.ends.items():
            for partition in (PartitionId(topic_id, index) for index in range(len(ends))):
                if self._replicas.is_ours(partition) and (eraser := erasure.eraser(partition)):
                    yield partition, eraser

    async def _set_aside_of(self, erasure: Erasure) -> list[SetAside]:
        return [
            item
            for item in await self._set_aside.list_again()
            if item.topic not in INTERNAL_TOPICS
            and (erasure.topic is None or item.may_be_of(erasure.topic) or item.topic_id in erasure.ends)
        ]

    async def _examine(self, partition: PartitionId, job: Callable[[Log, Callable[[], None]], T]) -> T | None:
        """None if the topic is deleted meanwhile. A log that is cut, or copied afresh, is begun again."""
        for _ in range(_ATTEMPTS):
            if failure := self._replicas.offline.get(partition):
                raise StorageError(failure)
            if not self._replicas.is_ours(partition):
                await self._replicas.reconciler.done()
                return None
            if replica := self._replicas.held.get(partition):
                try:
                    work = self._cleaner.examine(replica.cleaner_state, partial(job, replica.log))
                    return await asyncio.wrap_future(work)
                except StaleView:
                    pass
                except DamagedLog:
                    replica.note_damage()  # In a cluster it is then copied afresh.
                    raise
            await asyncio.sleep(_PAUSE_SECONDS)
        raise RequestTimedOut("Its log kept changing hands.")


def _add(records: Counter[str], label: str, count: int) -> None:
    records[label] += count


def _failure(what: str, error: Exception) -> str:
    if isinstance(error, OSError):
        return f"Cannot rewrite or read {what}: {error.strerror}. Make room, or check the disk."
    return f"{what}: {error}"
