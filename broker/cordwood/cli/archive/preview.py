"""What retention would remove from a topic as soon as it was restored. The cleaner's own planner says."""

from collections.abc import Mapping
from dataclasses import replace

from cordwood import forecast
from cordwood.cleaner.planner import CheckIntervals, CompactionState
from cordwood.cli.archive.directory import BackupDirectory, TopicCopy
from cordwood.cli.inspect.kafka_directory import scan_files
from cordwood.config import BrokerLayers, resolve_broker, resolve_topic
from cordwood.forecast import PartitionSnapshot
from cordwood.storage import ProducerStates


def retention_loss(
    directory: BackupDirectory, name: str, topic: TopicCopy, settings: Mapping[str, str], now_ms: int
) -> tuple[int, int]:
    """The most records and bytes: in mode kafka, the rest of a segment may keep some a while longer."""
    layers = BrokerLayers({})
    config = replace(resolve_topic({**settings, "cordwood.mode": "exact"}, layers), compact=False)
    if config.removal_paused or not (config.has_limit or config.retention_consumed_ms is not None):
        return 0, 0
    broker, records, size_bytes = resolve_broker(layers), 0, 0
    for index, partition in enumerate(topic.partitions):
        files = [
            (each.base_offset, directory.path_of(each.file)) for each in partition.ranges if each.size_bytes
        ]
        if files:
            snapshot = PartitionSnapshot(
                name,
                index,
                scan_files(files, partition.start_offset, now_ms),
                replace(config, delete=False),
                ProducerStates(),
                CompactionState(0, last_round_ms=0),
                CheckIntervals(None, broker),
                now_ms,
                partition.groups,
            )
            loss = forecast.partition_loss(snapshot, config, broker)
            records, size_bytes = records + loss["records_lost"], size_bytes + loss["bytes_lost"]
    all_records, all_bytes = (
        sum(getattr(each, field) for each in topic.ranges) for field in ("records", "size_bytes")
    )
    if config.topic_cap is not None and all_bytes - config.topic_cap > size_bytes:
        size_bytes = all_bytes - config.topic_cap
        records = max(records, -(-all_records * size_bytes // all_bytes))  # Going by their mean size.
    return records, size_bytes
