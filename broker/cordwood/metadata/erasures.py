"""An erasure, as it is stored from the request until every broker has carried it out."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cordwood.cleaner import PartitionId
from cordwood.records import Eraser, HashedKeys


@dataclass(frozen=True)
class Erasure:
    keys: HashedKeys
    ends: Mapping[str, Sequence[Sequence[int]]]
    """By topic id: for each partition, the leader epoch and the offset at which its log ended."""
    topic: str | None
    """None for all. It picks the set-aside folders, which may be of a topic that no longer has an id."""
    nodes: Sequence[int] = ()
    """The brokers that must report."""
    history_key: str = ""

    @staticmethod
    def of(stored: Mapping[str, Any]) -> "Erasure":
        hashed = HashedKeys(base64.b64decode(stored["salt"]), base64.b64decode(stored["digests"]))
        return Erasure(hashed, stored["ends"], stored["topic"], stored["nodes"], stored["history_key"])

    def stored(self) -> dict[str, Any]:
        return {
            "salt": base64.b64encode(self.keys.salt).decode(),
            "digests": base64.b64encode(self.keys.digests).decode(),
            "ends": {topic_id: list(map(list, ends)) for topic_id, ends in self.ends.items()},
            "topic": self.topic,
            "nodes": list(self.nodes),
            "history_key": self.history_key,
        }

    def eraser(self, partition: PartitionId) -> Eraser | None:
        ends = self.ends.get(partition.topic_id, ())
        return Eraser(self.keys, *ends[partition.partition]) if partition.partition < len(ends) else None
