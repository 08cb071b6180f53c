"""What a consumer has asked to read."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from cordwood_client.model import Topic, TopicPartition


@dataclass(frozen=True, slots=True)
class Subscription:
    """Named partitions, whole topics, or the topics whose names match a pattern."""

    partitions: tuple[TopicPartition, ...] = ()
    topics: tuple[str, ...] = ()
    pattern: re.Pattern[str] | None = None
    by_hand: bool = False

    def names(self) -> set[str] | None:
        """The topics to watch; None for all."""
        return None if self.pattern else {*self.topics, *(partition.topic for partition in self.partitions)}

    def wanted_topics(self, topics: Mapping[str, Topic]) -> set[str] | None:
        """What to tell a group, given the topics that exist. None if the partitions were chosen by hand."""
        if self.by_hand:
            return None
        return {*self.topics, *(topic.name for topic in topics.values() if self._covers(topic))}

    def select(self, topics: Mapping[str, Topic]) -> dict[TopicPartition, str]:
        """The partitions to read, of those that exist, each with the id of its topic."""
        named = set(self.partitions)
        return {
            partition: topic.id
            for topic in topics.values()
            for whole in [self._covers(topic)]
            for partition in topic.topic_partitions()
            if whole or partition in named
        }

    def _covers(self, topic: Topic) -> bool:
        if self.pattern is None:
            return topic.name in self.topics
        return not topic.internal and self.pattern.fullmatch(topic.name) is not None
