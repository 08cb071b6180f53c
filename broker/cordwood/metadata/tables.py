"""Rows that an operator keeps in the metadata: access lists, users, quotas and the settings of groups."""

import hashlib
import json
from collections.abc import Callable
from typing import Any

from cordwood.metadata.cache import MetadataCache, MetadataDelta
from cordwood_client.errors import PolicyViolation


class Table:
    """The values under one kind of key. Names may be any text, so a key holds only their digest."""

    def __init__(
        self,
        metadata: MetadataCache,
        kind: str,
        limit: int,
        on_change: Callable[[Any, Any], None] = lambda old, new: None,
    ) -> None:
        """`on_change` gets each row's old and new value, at first for all that are there."""
        self.rows: dict[str, Any] = {}
        self._metadata, self._kind, self._limit, self._on_change = metadata, kind, limit, on_change
        metadata.listeners.append(self._note)
        self._note(MetadataDelta(kinds={kind}, keys=list(metadata.store.entries)))

    def key(self, identity: object) -> str:
        return f"{self._kind}/{hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]}"

    def get(self, identity: object) -> Any:
        return self.rows.get(self.key(identity)) if self.rows else None

    def changing(self, rows: dict[str, Any]) -> dict[str, Any]:
        """Those of these rows that differ from what is stored. None removes one."""
        changes = {key: value for key, value in rows.items() if value != self.rows.get(key)}
        if added := [key for key in changes if key not in self.rows]:
            self._metadata.require_upgraded(f"Keeping {self._kind} in the cluster")
            if len(self.rows) + len(added) > self._limit:
                raise PolicyViolation(
                    f"A cluster keeps at most {self._limit:,} {self._kind}. Remove some first."
                )
        return changes

    def _note(self, change: MetadataDelta) -> None:
        for key in change.keys if self._kind in change.kinds else ():
            if key.startswith(f"{self._kind}/"):
                old, new = self.rows.pop(key, None), self._metadata.store.get(key)
                if new is not None:
                    self.rows[key] = new
                if old != new:
                    self._on_change(old, new)
