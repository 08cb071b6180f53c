"""A change that `undo` can take back, as it is stored until its window ends."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any

from msgspec import Struct, to_builtins


class UndoKind(StrEnum):
    CONFIG = "config"
    RECORDS = "delete-records"
    TOPIC = "topic-deleted"


class Undoable(Struct, frozen=True, omit_defaults=True):
    id: str
    kind: str
    at_ms: int
    until_ms: int
    client: str | None = None
    number: int = 0
    """A later one has a higher number."""
    topic: str | None = None
    topic_id: str | None = None
    broker: str | None = None
    """For a change of broker settings: the broker's id, or `default`."""
    changes: Mapping[str, Sequence[str | None]] = {}
    """Each setting's override before and after. None is no override."""
    keeps: Sequence[str] = ()
    """The ids of the topics whose removed records stay in their files for it."""
    is_undone: bool = False
    """It was taken back, and the starts of some logs have yet to follow."""

    def stored(self) -> dict[str, Any]:
        stored: dict[str, Any] = to_builtins(self)
        return stored

    @staticmethod
    def of(stored: Mapping[str, Any]) -> "Undoable":
        return Undoable(**{name: stored[name] for name in stored.keys() & Undoable.__struct_fields__})

    def concerns(self, topic_id: str) -> bool:
        return topic_id == self.topic_id or topic_id in self.keeps
