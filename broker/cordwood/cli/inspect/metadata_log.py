"""Reads topics and settings from Kafka's `__cluster_metadata` log: its newest snapshot, and all after it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from struct import Struct

from cordwood.cli.inspect.kafka_directory import METADATA_TOPIC, KafkaPartitionFolder, scan_file, scan_folder
from cordwood.protocol.codec import read_id
from cordwood.protocol.wire import BadRequest, Reader
from cordwood.records import decode_batches, read_header
from cordwood.storage import LogView
from cordwood_client.errors import CorruptMessage

_SNAPSHOT = re.compile(r"([0-9]{20})-[0-9]{10}\.checkpoint")
_FRAME = Struct(">BBB")  # The frame's version, and the record's type and version: varints, all under 128.
_RESOURCE_TYPE = Struct(">b")
_TOPIC_RESOURCE, _BROKER_RESOURCE = 2, 4


class _Type(IntEnum):
    TOPIC = 2
    CONFIG = 4
    REMOVE_TOPIC = 9
    BEGIN_TRANSACTION = 23
    END_TRANSACTION = 24
    ABORT_TRANSACTION = 25


@dataclass
class ClusterMetadata:
    topic_names: dict[str | None, str] = field(default_factory=dict)
    """By id."""
    topic_settings: dict[str, dict[str, str]] = field(default_factory=dict)
    broker_settings: dict[str, dict[str, str]] = field(default_factory=dict)
    """By id. The empty one holds the defaults for all brokers."""

    def apply(self, kind: int, fields: Reader) -> None:
        if kind == _Type.TOPIC:
            name = fields.string()
            self.topic_names[read_id(fields)] = name
        elif kind == _Type.REMOVE_TOPIC:
            self.topic_settings.pop(self.topic_names.pop(read_id(fields), ""), None)
        elif kind == _Type.CONFIG:
            (resource,) = fields.unpack(_RESOURCE_TYPE)
            owner, name, value = fields.string(), fields.string(), fields.nullable_string()
            owners = {_TOPIC_RESOURCE: self.topic_settings, _BROKER_RESOURCE: self.broker_settings}
            settings = owners.get(resource, {}).setdefault(owner, {})
            if value is None:
                settings.pop(name, None)
            else:
                settings[name] = value


def read_metadata(path: Path) -> ClusterMetadata:
    """Raises `CorruptMessage` unless all of it can be read: a part may give outdated settings."""
    metadata = ClusterMetadata()
    transaction: list[tuple[int, Reader]] | None = None
    try:
        for value in _values(path):
            fields = Reader(memoryview(value))
            fields.flexible = True
            frame_version, kind, version = fields.unpack(_FRAME)
            if frame_version != 1 or (version and kind in (_Type.TOPIC, _Type.CONFIG, _Type.REMOVE_TOPIC)):
                raise BadRequest("it is of a version that Cordwood does not know")
            if kind == _Type.END_TRANSACTION:
                for record in transaction or ():
                    metadata.apply(*record)
            if kind in (_Type.BEGIN_TRANSACTION, _Type.END_TRANSACTION, _Type.ABORT_TRANSACTION):
                transaction = [] if kind == _Type.BEGIN_TRANSACTION else None
            elif transaction is None:
                metadata.apply(kind, fields)
            else:
                transaction.append((kind, fields))
    except BadRequest as error:
        raise CorruptMessage(f"A record in {path} cannot be read: {error}.") from None
    return metadata


def _values(path: Path) -> Iterator[bytes]:
    snapshots = {int(match[1]): each for each in path.iterdir() if (match := _SNAPSHOT.fullmatch(each.name))}
    offset = start = max(snapshots, default=0)
    log = scan_folder(KafkaPartitionFolder(METADATA_TOPIC, 0, path))
    if log.end_offset < start:
        raise CorruptMessage(f"{path} lacks the log that follows its newest snapshot. Copy it again.")
    for segment in log.segments:
        if segment.base_offset > offset:
            raise CorruptMessage(f"{path} lacks the records from offset {offset} on. Copy it again.")
        offset = max(offset, segment.summary.next_offset)
    # The one at offset 0 only holds what the cluster was formatted with, which the log repeats.
    if start:
        snapshot = scan_file(snapshots[start])
        footer = (
            snapshot.read(snapshot.end_offset - 1, snapshot.end_offset, 1)
            if snapshot.end_offset > 1
            else None
        )
        if footer is None or not read_header(footer.data).is_control:
            raise CorruptMessage(f"{snapshots[start]} is cut short. Copy it again.")
        yield from _values_from(snapshot, 0)
    yield from _values_from(log, start)


def _values_from(view: LogView, offset: int) -> Iterator[bytes]:
    while offset < view.end_offset and (chunk := view.read(offset, view.end_offset, 1 << 20)):
        rows, offset = decode_batches(chunk.data, offset)
        yield from (row[3] or b"" for row in rows)
