"""What a group coordinator needs to know of topics."""

from cordwood.cleaner import PartitionId
from cordwood.coordinator.machine import Partition
from cordwood.metadata.cache import MetadataCache


class TopicCatalog:
    def __init__(self, metadata: MetadataCache) -> None:
        self._metadata = metadata

    def topic_id(self, partition: Partition) -> str | None:
        topic = self._metadata.topics.get(partition[0])
        return topic.id if topic and 0 <= partition[1] < len(topic.assignment) else None

    def may_come_back(self, topic_id: str) -> bool:
        topic = self._metadata.topics_by_id.get(topic_id)
        return bool(topic and topic.former_name)

    def is_held_by(self, group_id: str, topic_id: str) -> bool:
        metadata = self._metadata
        return (
            topic_id in metadata.topics_by_id and group_id in metadata.config(topic_id).retention_hold_groups
        )

    def start_offset(self, topic_id: str, index: int) -> int:
        return self._metadata.kept_from(PartitionId(topic_id, index))
