"""Matches the folders on disk with the partitions that the metadata gives this broker. All of it blocks."""

import logging
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from cordwood.cleaner import PartitionId
from cordwood.config import TopicConfig
from cordwood.metadata.keys import LEDGER_CREATED
from cordwood.platform import BrokerClock
from cordwood.storage import DataDirectory, Ledger, Log, open_log
from cordwood_client.errors import StorageError

logger = logging.getLogger(__name__)

_LOST = "lost"


class LogRequest(NamedTuple):
    partition: PartitionId
    topic: str
    config: TopicConfig
    start_offset: int
    has_other_copies: bool


class Opened(NamedTuple):
    log: Log
    damaged: bool
    lost: bool
    """The folder was found gone, and the cluster has not been told."""


class LogManager:
    """The ledger notes each folder once it is durable, which tells a lost one from one never made."""

    def __init__(self, directory: DataDirectory, ledger: Ledger, clock: BrokerClock) -> None:
        self._directory = directory
        self._ledger = ledger
        self._clock = clock
        self.set_aside_changes = 0
        """Rises whenever what is set aside may have changed."""

    def open(self, wanted: Sequence[LogRequest]) -> dict[PartitionId, Opened | str]:
        """Each partition's log, or why it cannot be had."""
        known = self._ledger.values()
        results: dict[PartitionId, Opened | str] = {}
        for each in wanted:
            try:
                results[each.partition] = self._open(each, known.get(_created_key(each.partition)))
            except (OSError, StorageError) as error:
                results[each.partition] = f"{each.topic}-{each.partition.partition} is offline: {error}"
        opened = [partition for partition, result in results.items() if isinstance(result, Opened)]
        new = {_created_key(partition): True for partition in opened if _created_key(partition) not in known}
        if opened:
            try:
                self._directory.sync()  # Also for a folder that the ledger knows: it may be a new copy.
                if new:
                    self._ledger.commit(new)
            except BaseException:
                for result in results.values():
                    if isinstance(result, Opened):
                        result.log.close("Its folder could not be recorded.")
                raise
        return results

    def sweep(
        self,
        live: Mapping[str, str],
        deleted: Collection[str],
        elsewhere: Collection[PartitionId] = (),
        retired: Collection[PartitionId] = (),
    ) -> None:
        """Remove the folders of `deleted` topics and `retired` copies.

        Set aside those of topics that nobody knows, and of other partitions that belong `elsewhere`.
        The rest get the name that `live` has for their topic's id.
        """
        misnamed, names_elsewhere = [], {(live.get(topic_id), index) for topic_id, index in elsewhere}
        for stray in self._directory.strays() if deleted or retired else ():
            if stray.topic_id in deleted:
                self._directory.discard(stray, "its topic was deleted")
            elif (stray.topic_id, stray.partition) in retired:
                self._directory.discard(stray, "its partition has moved to other brokers")
        for folder in self._directory.folders():
            if folder.topic_id in deleted or (folder.topic_id, folder.partition) in retired:
                self._directory.delete(folder.path)
            elif (folder.topic_id, folder.partition) in elsewhere:
                self._directory.set_aside(folder.path, "the metadata gives its partition to other brokers")
            elif (folder.topic, folder.partition) in names_elsewhere and self._directory.is_half_made(folder):
                self._directory.delete(folder.path)
            elif folder.topic_id is not None and folder.topic_id not in live:
                self._directory.set_aside(folder.path, "the metadata has no topic with its id")
            elif folder.topic_id is not None and folder.topic != live[folder.topic_id]:
                misnamed.append((live[folder.topic_id], folder))
        # A deleted topic's name has its id in it. Those go first, and leave their old names to others.
        for name, folder in sorted(misnamed, key=lambda pair: str(pair[1].topic_id) not in pair[0]):
            self._directory.rename(folder, name)
        if misnamed:
            self._directory.sync()
        self.set_aside_changes += 1
        moved = set(map(_created_key, elsewhere))
        gone = [
            key
            for key in self._ledger.values()
            if key.startswith(LEDGER_CREATED) and (key in moved or key.split("/")[1] not in live)
        ]
        if gone:
            self._ledger.commit(dict.fromkeys(gone))

    def forget_losses(self, partitions: Collection[PartitionId]) -> None:
        known = self._ledger.values()
        if told := {key: True for key in map(_created_key, partitions) if known.get(key) == _LOST}:
            self._ledger.commit(told)

    def set_aside(self, log: Log, why: str) -> None:
        self._directory.set_aside(log.directory.path, why)
        self.set_aside_changes += 1

    def _open(self, wanted: LogRequest, noted: object) -> Opened:
        topic_id, index = wanted.partition
        folder = self._directory.find(wanted.topic, index)
        if folder and folder.topic_id not in (None, topic_id):
            raise StorageError(
                f"{folder.path} belongs to another topic. "
                "On this file system names may not differ by case alone."
            )
        lost = noted == _LOST or (noted is not None and folder is None)
        if lost and not wanted.has_other_copies:
            raise StorageError(
                f"its folder is missing from {self._directory.path}. "
                "Restore the folder and restart, or delete the topic."
            )
        if lost:
            # Before the folder is made again, or a crash would leave an empty log that looks complete.
            self._ledger.commit({_created_key(wanted.partition): _LOST})
        directory = self._directory.log_directory(
            wanted.topic, index, topic_id, internal=wanted.config.internal
        )
        log, damage = open_log(directory, wanted.config, self._clock, wanted.start_offset)
        return Opened(log, bool(damage), lost)


def _created_key(partition: PartitionId) -> str:
    return f"{LEDGER_CREATED}{partition.topic_id}/{partition.partition}"
