"""What a group coordinator needs to know of topics."""

from collections.abc import Callable
from functools import lru_cache

from cordwood.cleaner import PartitionId
from cordwood.config.groups import GroupConfig
from cordwood.coordinator.machine import Partition
from cordwood.groups.patterns import compile_pattern
from cordwood.metadata import keys
from cordwood.metadata.cache import MetadataCache, MetadataDelta
from cordwood.service.access import Principal, Resource, may_see
from cordwood.service.group_settings import GroupSettings

_MAX_PATTERNS = 200
_MAX_NAMES = 20_000


class TopicCatalog:
    def __init__(self, metadata: MetadataCache, settings: GroupSettings) -> None:
        self.version = 0
        self._metadata, self._settings = metadata, settings
        self._patterns: dict[str, Callable[[str], bool]] = {}
        self._matches: dict[tuple[object, ...], frozenset[str]] = {}
        metadata.listeners.append(self._note)

    def config(self, group_id: str) -> GroupConfig:
        return self._settings.of(group_id)

    def find(self, name: str) -> tuple[str, int] | None:
        topic = self._metadata.topics.get(name)
        return (topic.id, len(topic.assignment)) if topic else None

    def name_of(self, topic_id: str) -> str | None:
        topic = self._metadata.topics_by_id.get(topic_id)
        return topic.name if topic and not topic.former_name else None

    def matching(self, principal: Principal, regex: str) -> frozenset[str]:
        """The topics that fit the pattern, of those that the caller may see."""
        key = regex, principal.account and principal.account.name, principal.host
        if (found := self._matches.get(key)) is None:
            if len(self._matches) >= _MAX_PATTERNS or len(self._patterns) >= _MAX_PATTERNS:
                self._matches, self._patterns = {}, {}
            if regex not in self._patterns:  # It remembers each name, so that a new topic costs one match.
                fullmatch = compile_pattern(regex).fullmatch
                self._patterns[regex] = lru_cache(_MAX_NAMES)(lambda name: bool(fullmatch(name)))
            fitting = filter(self._patterns[regex], self._metadata.topics)
            found = frozenset(each for each in fitting if may_see(principal, Resource.topic(each)))
            self._matches[key] = found
        return found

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

    def _note(self, change: MetadataDelta) -> None:
        self.version += keys.TOPICS in change.kinds
        if change.kinds & {keys.TOPICS, keys.ACLS}:
            self._matches.clear()
