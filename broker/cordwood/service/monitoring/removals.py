"""Running totals of what this broker, as a leader, has removed since it started."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from cordwood.cleaner.entries import Cause, HistoryEntry
from cordwood.metadata import keys
from cordwood.metadata.cache import MetadataCache, MetadataDelta

CAUSES = (
    Cause.TIME,
    Cause.CONSUMED,
    Cause.SIZE,
    Cause.TOPIC_SIZE,
    Cause.BUDGET,
    Cause.REQUEST,
    Cause.COMPACTION,
    Cause.ERASURE,
)
_MAX_GROUPS = 1000  # For each topic. Groups with throwaway names come and go for ever.


@dataclass(slots=True)
class Removed:
    records: Counter[str] = field(default_factory=Counter)
    size_bytes: Counter[str] = field(default_factory=Counter)
    """Both are by cause."""
    expired_on_arrival: int = 0
    despite_hold: int = 0
    unread: dict[str, int] = field(default_factory=dict)
    """By group, the one that lost records last at the end."""


class RemovalTotals:
    def __init__(self, metadata: MetadataCache) -> None:
        self.by_topic_id: defaultdict[str, Removed] = defaultdict(Removed)
        self._metadata = metadata
        metadata.listeners.append(self._forget_deleted)

    def note(self, entry: HistoryEntry) -> None:
        topics = self._metadata.topics
        for name in entry.erased.keys() & topics.keys():
            self.by_topic_id[topics[name].id].records[Cause.ERASURE] += entry.erased[name]
        topic = topics.get(entry.topic or "")
        if topic is None or entry.reason is None or entry.reason == Cause.ERASURE:
            return
        removed = self.by_topic_id[topic.id]
        removed.records[entry.reason] += entry.records or 0
        removed.size_bytes[entry.reason] += entry.size_bytes or 0
        if entry.on_arrival:
            removed.expired_on_arrival += entry.records or 0
        if entry.broke_hold:
            removed.despite_hold += entry.records or 0
        for group, count in entry.unread.items():
            removed.unread[group] = removed.unread.pop(group, 0) + count
        while len(removed.unread) > _MAX_GROUPS:
            del removed.unread[next(iter(removed.unread))]

    def _forget_deleted(self, change: MetadataDelta) -> None:
        if keys.TOPICS in change.kinds:
            for topic_id in self.by_topic_id.keys() - self._metadata.topics_by_id.keys():
                del self.by_topic_id[topic_id]
