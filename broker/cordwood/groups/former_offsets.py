"""Offsets that no client is given, but that are not forgotten.

One that has expired is remembered so that warnings and the history can still name its group. One of a deleted
topic is kept for as long as `undo` can bring that topic back.
"""

from collections.abc import Iterator, Mapping

from cordwood.coordinator.machine import Step
from cordwood.groups import stored
from cordwood.groups.stored import Former, FormerKey


class FormerOffsets:
    def __init__(self, known: Mapping[FormerKey, Former]) -> None:
        self._by_topic: dict[str, dict[FormerKey, Former]] = {}
        for key, former in known.items():
            self._by_topic.setdefault(key.partition[0], {})[key] = former

    def items(self, topic: str | None = None) -> Iterator[tuple[FormerKey, Former]]:
        """Of one topic, or of all. They may be changed meanwhile."""
        for name in list(self._by_topic) if topic is None else [topic]:
            yield from list(self._by_topic.get(name, {}).items())

    def keys_of(self, group_id: str) -> list[FormerKey]:
        return [key for key, _ in self.items() if key.group_id == group_id]

    def put(self, step: Step, key: FormerKey, former: Former) -> None:
        self._by_topic.setdefault(key.partition[0], {})[key] = former
        step.writes.append((stored.former_key(key), stored.former_value(former)))

    def drop(self, step: Step, key: FormerKey) -> None:
        of_topic = self._by_topic[key.partition[0]]
        del of_topic[key]
        if not of_topic:
            del self._by_topic[key.partition[0]]
        step.writes.append((stored.former_key(key), None))
