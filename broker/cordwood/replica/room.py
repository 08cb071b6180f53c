"""How much more may be written before the records that groups hold outgrow a size limit."""

from collections.abc import Sequence
from dataclasses import dataclass

from cordwood_client.errors import StorageError


@dataclass(slots=True)
class Room:
    setting: str
    limit_bytes: int
    held_bytes: int
    """Raised by each write, and measured again as the groups commit."""
    refused_by: str | None = None
    """In the partition's room: the limit that has refused a write since then."""


def take_room(rooms: Sequence[Room], size: int, name: str, slowest: str | None) -> None:
    """As under the limit itself, one batch always fits."""
    for room in rooms:
        if room.held_bytes > 0 and room.held_bytes + size > room.limit_bytes:
            rooms[0].refused_by = room.setting
            reader = "a holding group" if slowest is None else f"group {slowest!r}"
            raise StorageError(
                f"Cannot write to {name}: the records that {reader} has yet to read have reached "
                f"{room.setting}={room.limit_bytes}. Retry once it has read on, raise the limit, or set "
                "cordwood.retention.hold.overflow=drop."
            )
    for room in rooms:
        room.held_bytes += size
