"""The data directory: its lock, its identity, its ledger and one folder for each partition."""

import contextlib
import errno
import itertools
import logging
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from cordwood.platform import FileSystem
from cordwood.platform.metering import MeteredFileSystem
from cordwood.records import Eraser
from cordwood.storage.budget import DiskBudget
from cordwood.storage.checkpoint import STATE_FILE, SYNCED_FILE
from cordwood.storage.durable import DRAFT_SUFFIX, Synced, SyncedMark, read_file, replace_file
from cordwood.storage.index import IndexCache
from cordwood.storage.journal import Journal, replay, unreplayed
from cordwood.storage.ledger import Ledger, read_ledger, replace_ledger, salvage_ledger
from cordwood.storage.loose_files import base_offset_of, batch_files, erase_in_file, may_hold
from cordwood.storage.reserve import Reserve
from cordwood.storage.segment import DAMAGED_SUFFIX, LOG_SUFFIX, OVERLAP_SUFFIX, LogDirectory, SyncCount
from cordwood_client.errors import StorageError

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2
_META_FILE = "meta.properties"
_LOCK_FILE = ".lock"
_LEDGER_FILE = "ledger"
_RESERVE_FILE = "reserve"
_PARTITION_FILE = "partition.metadata"
_DELETED_SUFFIX = "-delete"
_STRAY_SUFFIX = "-stray"
_PARTITION_FOLDER = re.compile(r"([A-Za-z0-9._-]+)-(\d+)")
_DELETED_FOLDER = re.compile(rf".+\.[0-9a-f]{{32}}{_DELETED_SUFFIX}")
_STRAY_FOLDER = re.compile(rf"(.+?)(?:-(\d+))?\.[0-9a-f]{{32}}{_STRAY_SUFFIX}")
"""A long name is cut short, and then lacks its partition."""
_MAX_NAME_BYTES = 255
_NOT_OURS_TO_SYNC = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EINVAL, errno.ENOTSUP)


class MetaProperties(NamedTuple):
    cluster_id: str
    node_id: int
    directory_id: str
    clustered: bool
    """Whether the metadata is in etcd rather than in the ledger."""


class Folder(NamedTuple):
    path: Path
    topic: str
    partition: int
    topic_id: str | None


class SetAside(NamedTuple):
    """A folder, or a file in a partition's folder, that holds records and is part of no log."""

    path: Path
    topic: str
    partition: int | None
    topic_id: str | None
    files: list[Path]
    size_bytes: int

    @property
    def is_folder(self) -> bool:
        return self.path.name.endswith(_STRAY_SUFFIX)

    @property
    def first_offset(self) -> int:
        return min(map(base_offset_of, self.files), default=0)

    def may_be_of(self, topic: str) -> bool:
        return self.topic == topic or (self.partition is None and topic.startswith(self.topic.rstrip("-")))


class DataDirectory:
    """Opening takes the lock and reads the identity. Nothing else is touched until `open_ledger`."""

    def __init__(self, fs: FileSystem, path: Path, *, must_exist: bool = False) -> None:
        self.fs = fs = MeteredFileSystem(fs)
        self.budget = DiskBudget(self.fs)
        self.path = path
        self.syncs = SyncCount()
        self._index_cache = IndexCache()
        self.reserve = Reserve(fs)
        self._logs: set[Path] = set()
        self._format_version = FORMAT_VERSION
        self._open = contextlib.ExitStack()
        try:
            if must_exist and not fs.exists(path / _META_FILE):
                raise StorageError(f"{path} has no {_META_FILE}. Name the data directory of a broker.")
            self._make(path)
            self.identity = self._read_identity()
            with self._open:
                self._open.callback(fs.lock(path / _LOCK_FILE))
                # Read again: another broker may have come and gone between the first look and the lock.
                self.identity = self._read_identity()
                self._open = self._open.pop_all()
        except BlockingIOError:
            remedy = "first" if must_exist else "first, or choose another directory with --data-dir"
            raise StorageError(
                f"The data directory {path} is in use by another broker. Stop that one {remedy}."
            ) from None
        except OSError as error:
            remedy = "Check its permissions" if must_exist else "Choose another with --data-dir"
            raise StorageError(
                f"Cannot use {path} as the data directory: {error.strerror}. {remedy}."
            ) from None

    def release(self) -> None:
        """Close the ledger and the reserve, and give up the lock."""
        self._open.close()

    def open_ledger(self, identity: MetaProperties) -> Ledger:
        """Open the ledger, first setting the directory up as `identity` if it is new."""
        ledger = Ledger(self.fs, self.path / _LEDGER_FILE, create=self.identity is None, reserve=self.reserve)
        self._open.callback(ledger.close)
        self._open.callback(self.reserve.close)
        if self.identity is None:
            # All of them: an earlier start may have made some and been killed before it synced them.
            for parent in self.path.parents:
                try:
                    self.fs.sync_directory(parent)
                except OSError as error:
                    if error.errno not in _NOT_OURS_TO_SYNC:
                        raise
            self._write_identity(identity)
        for name in self.fs.names(self.path):
            if _DELETED_FOLDER.fullmatch(name):
                self._remove_folder(self.path / name)
        self.reserve.open(self.path / _RESERVE_FILE)
        self.replay_journals()
        if self._format_version < FORMAT_VERSION:
            # Nothing else has to change. This keeps out a release that knows nothing of holes and erasures.
            self.reserve.spend(lambda: self._write_identity(identity))
        return ledger

    def journal(self, number: int) -> Journal:
        return Journal(self.fs, self.path, number)

    def replay_journals(self) -> None:
        """Give the logs what a crash left only in journals. Call it before any log is opened."""
        paths, tails = unreplayed(self.fs, self.path)
        for name in filter(_PARTITION_FOLDER.fullmatch, tails):
            if self.fs.exists(folder := self.path / name):
                try:
                    self.reserve.spend(partial(replay, self.log_directory_at(folder), tails[name]))
                except OSError as error:
                    raise StorageError(
                        f"Cannot write the newest records of {folder} back from the journal: "
                        f"{error.strerror}. "
                        "Repair the disk or make room, then start again."
                    ) from error
        for path in paths:
            self.fs.remove(path)
        # Even if none was found: the removal of one may so far be only in the page cache.
        self.sync()

    def become_member(self) -> None:
        """From now on the metadata is in etcd, and the ledger's is a copy."""
        assert self.identity
        self._write_identity(self.identity._replace(clustered=True))

    def salvage_ledger(self) -> dict[str, Any]:
        return salvage_ledger(self.fs, self.path / _LEDGER_FILE)

    def replace_ledger(self, values: Mapping[str, Any]) -> Path:
        """Returns where the old one is kept."""
        return replace_ledger(self.fs, self.path / _LEDGER_FILE, values)

    def ledger_values(self) -> dict[str, Any]:
        """What the ledger holds, read without changing it."""
        return read_ledger(self.fs, self.path / _LEDGER_FILE).values

    def folders(self) -> list[Folder]:
        matches = (_PARTITION_FOLDER.fullmatch(name) for name in self.fs.names(self.path))
        return [folder for match in matches if match and (folder := self.find(match[1], int(match[2])))]

    def find(self, topic: str, partition: int) -> Folder | None:
        path = self._folder_path(topic, partition)
        try:
            topic_id = self._topic_id_in(path)
        except NotADirectoryError:
            return None
        return Folder(path, topic, partition, topic_id) if self.fs.exists(path) else None

    def is_half_made(self, folder: Folder) -> bool:
        """Whether `log_directory` was cut short before the folder had its id, and so before any record."""
        return set(self.fs.names(folder.path)) <= {SYNCED_FILE, _PARTITION_FILE + DRAFT_SUFFIX}

    def strays(self) -> list[SetAside]:
        found = []
        for match in filter(None, map(_STRAY_FOLDER.fullmatch, self.fs.names(self.path))):
            path, partition = self.path / match[0], int(match[2]) if match[2] else None
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                size = sum(self.fs.status(path / name).allocated_bytes for name in self.fs.names(path))
                files = batch_files(self.fs, path)
                found.append(SetAside(path, match[1], partition, self._topic_id_in(path), files, size))
        return found

    def all_set_aside(self) -> list[SetAside]:
        found = self.strays()
        for match in filter(None, map(_PARTITION_FOLDER.fullmatch, self.fs.names(self.path))):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                for path in batch_files(self.fs, folder := self.path / match[0]):
                    if path.name.endswith((DAMAGED_SUFFIX, OVERLAP_SUFFIX)):
                        whose = match[1], int(match[2]), self._topic_id_in(folder)
                        found.append(SetAside(path, *whose, [path], self.fs.status(path).allocated_bytes))
        return found

    def erase_in(self, item: SetAside, eraser: Eraser) -> int:
        """Return how many records went."""
        paths = [path for path in item.files if may_hold(self.fs, path, eraser)]
        if paths and item.is_folder:
            # If the folder is ever put back, its log is then read afresh from the files.
            self.fs.remove(item.path / STATE_FILE)
        # A draft that a crash left behind is gone once its file has been rewritten.
        return sum(erase_in_file(self.fs, path, eraser) for path in paths if self.fs.exists(path))

    def discard(self, item: SetAside, why: str) -> None:
        if item.is_folder:
            self.delete(item.path)
        else:
            self.fs.remove(item.path)
        logger.info("Removed %s, which was set aside: %s", item.path, why)

    def log_directory(
        self, topic: str, partition: int, topic_id: str, *, internal: bool = False
    ) -> LogDirectory:
        """The partition's folder, made or completed if need be. Call `sync` before relying on a new one."""
        path = self._folder_path(topic, partition)
        folder = self.find(topic, partition)
        if folder is None or folder.topic_id is None:
            self.reserve.refill()
            self.budget.admit_folder(internal=internal)
        if folder is None:
            self.fs.make_directory(path)
        if folder is None or folder.topic_id is None:
            if not any(name.endswith(LOG_SUFFIX) for name in self.fs.names(path)):
                # Synced, or a torn tail in a young log could not be told from damage.
                with contextlib.closing(SyncedMark(self.fs, path / SYNCED_FILE)) as mark:
                    mark.write(Synced(0, 0), sync=True)
            replace_file(self.fs, path / _PARTITION_FILE, f"version: 0\ntopic_id: {topic_id}\n".encode())
        self._logs.add(path)
        self.reserve.cover(len(self._logs))
        return self.log_directory_at(path)

    def log_directory_at(self, path: Path) -> LogDirectory:
        return LogDirectory(self.fs, path, self._index_cache, self.reserve, self.budget, self.syncs)

    def sync(self) -> None:
        self.fs.sync_directory(self.path)

    def delete(self, path: Path) -> None:
        self._remove_folder(self._rename_aside(path, _DELETED_SUFFIX))

    def rename(self, folder: Folder, topic: str) -> None:
        """Call `sync` afterwards. A folder that has the name already is left for the open to report."""
        if not self.fs.exists(target := self._folder_path(topic, folder.partition)):
            self.reserve.spend(lambda: self.fs.rename(folder.path, target))
            self._logs.discard(folder.path)

    def set_aside(self, path: Path, why: str) -> None:
        """Keep a folder that the metadata does not account for. Only an explicit record deletes data."""
        logger.warning("Moved %s to %s: %s", path, self._rename_aside(path, _STRAY_SUFFIX).name, why)

    def _folder_path(self, topic: str, partition: int) -> Path:
        return self.path / f"{topic}-{partition}"

    def _topic_id_in(self, folder: Path) -> str | None:
        text = read_file(self.fs, folder / _PARTITION_FILE).decode(errors="replace")
        found = re.search(r"^topic_id: ([\w-]{22})$", text, re.MULTILINE)
        return found[1] if found else None

    def _rename_aside(self, path: Path, suffix: str) -> Path:
        endings = (f".{number:032x}{suffix}" for number in itertools.count())  # Kafka has an id there.
        names = (path.with_name(path.name[: _MAX_NAME_BYTES - len(each)] + each) for each in endings)
        target = next(each for each in names if not self.fs.exists(each))
        self.reserve.spend(lambda: self.fs.rename(path, target))
        self._logs.discard(path)
        self.sync()
        return target

    def _remove_folder(self, path: Path) -> None:
        # A file that appears meanwhile only delays this until the next start.
        with contextlib.suppress(OSError):
            for name in self.fs.names(path):
                self.fs.remove(path / name)
            self.fs.remove_directory(path)

    def _make(self, path: Path) -> None:
        if not self.fs.exists(path):
            self._make(path.parent)
            with contextlib.suppress(FileExistsError):
                self.fs.make_directory(path)

    def _write_identity(self, identity: MetaProperties) -> None:
        lines = [
            f"cordwood.format.version={FORMAT_VERSION}",
            f"cordwood.metadata={'etcd' if identity.clustered else 'ledger'}",
            f"cluster.id={identity.cluster_id}",
            f"node.id={identity.node_id}",
            f"directory.id={identity.directory_id}",
        ]
        replace_file(self.fs, self.path / _META_FILE, "\n".join([*lines, ""]).encode())
        self.identity, self._format_version = identity, FORMAT_VERSION

    def _read_identity(self) -> MetaProperties | None:
        meta = self.path / _META_FILE
        if not self.fs.exists(meta):
            self._require_unused()
            return None
        lines = read_file(self.fs, meta).decode(errors="replace").splitlines()
        values = {key.strip(): value.strip() for key, _, value in (line.partition("=") for line in lines)}
        version = values.get("cordwood.format.version", "")
        if not version and "version" in values:
            raise StorageError(
                f"{self.path} is one of Kafka's log directories, and was left untouched. Choose another "
                "with --data-dir."
            )
        if version.isdecimal() and int(version) > FORMAT_VERSION:
            raise StorageError(
                f"{self.path} has format version {version}, but this release reads up to {FORMAT_VERSION}. "
                "Upgrade Cordwood. Nothing was changed."
            )
        try:
            if int(version) < 1:
                raise ValueError
            self._format_version = int(version)
            clustered = {"etcd": True, "ledger": False}[values["cordwood.metadata"]]
            return MetaProperties(
                values["cluster.id"], int(values["node.id"]), values["directory.id"], clustered
            )
        except (KeyError, ValueError):
            raise StorageError(f"{meta} is damaged. Restore it from a backup. Nothing was changed.") from None

    def _require_unused(self) -> None:
        ours = (_LOCK_FILE, _LEDGER_FILE, _META_FILE + DRAFT_SUFFIX, "lost+found", ".")
        others = [name for name in self.fs.names(self.path) if not name.startswith(ours)]
        if used := [
            name for name in others if _PARTITION_FOLDER.fullmatch(name) or _DELETED_FOLDER.fullmatch(name)
        ]:
            raise StorageError(
                f"{self.path} holds {used[0]} but no {_META_FILE}, so it is damaged or is not Cordwood's. "
                "Restore that file, or choose an empty directory with --data-dir. Nothing was changed."
            )
