"""The one interface to metadata: a mirrored map with compare-and-swap. A ledger or etcd stands behind it."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, TypeAlias

from cordwood.metadata.keys import LEDGER_METADATA
from cordwood.platform import Threads
from cordwood.storage import Ledger

Changes: TypeAlias = Mapping[str, Any]
"""New values by key. None removes a key."""

ABSENT = 0
"""The revision of a key that does not exist."""


class Entry(NamedTuple):
    value: Any
    revision: int


class MetadataStore(ABC):
    max_operations: int
    """How many changes, and how many expectations, one commit may hold."""
    max_bytes: int
    """How large the values of one commit may be together, as JSON."""
    is_full = False
    """Whether the store is known to refuse commits for want of space."""

    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self.mirrored_revision = 0
        self.on_change: Callable[[Collection[str]], None] = lambda keys: None

    def get(self, key: str, default: Any = None) -> Any:
        entry = self.entries.get(key)
        return default if entry is None else entry.value

    def revision(self, key: str) -> int:
        entry = self.entries.get(key)
        return ABSENT if entry is None else entry.revision

    def unchanged(self, *keys: str) -> dict[str, int]:
        """Expectations that these keys are as the mirror has them now."""
        return {key: self.revision(key) for key in keys}

    @property
    @abstractmethod
    def has_lease(self) -> bool:
        """Whether this broker's leased keys are sure to exist still."""

    @abstractmethod
    async def commit(self, changes: Changes, expect: Mapping[str, int], *, leased: bool = False) -> bool:
        """Apply all the changes if each expected key has that revision, and say whether it did.

        Either way the mirror is up to date on return. After an error the changes may or may not land.
        Leased keys vanish when this broker does.
        """

    @abstractmethod
    async def catch_up(self) -> None:
        """Return once the mirror holds all that was committed before the call."""

    @abstractmethod
    async def is_kept_alive(self, key: str) -> bool:
        """Whether the owner of a leased key still runs. It may take a lease's length to tell."""

    def _apply(self, entries: Mapping[str, Entry | None]) -> None:
        for key, entry in entries.items():
            if entry is None:
                self.entries.pop(key, None)
            else:
                self.entries[key] = entry
        self.on_change(entries.keys())


class LedgerStore(MetadataStore):
    """A lone broker's metadata, in its own data directory."""

    max_operations = max_bytes = 1 << 30
    # The same at each start: with nobody to diverge from, a restart need not look like a new broker.
    _LEASED_REVISION = 1

    def __init__(self, ledger: Ledger, threads: Threads) -> None:
        super().__init__()
        self._threads = threads
        self._ledger = ledger
        self.mirrored_revision = self._LEASED_REVISION
        self._lock = asyncio.Lock()
        for key, value in ledger.values().items():
            if key.startswith(LEDGER_METADATA):
                self.entries[key.removeprefix(LEDGER_METADATA)] = Entry(value, self.mirrored_revision)

    @property
    def has_lease(self) -> bool:
        return True

    async def commit(self, changes: Changes, expect: Mapping[str, int], *, leased: bool = False) -> bool:
        # Shielded, since what reaches the ledger must reach the mirror even if the caller has gone.
        return await asyncio.shield(self._commit(changes, expect, leased))

    async def catch_up(self) -> None:
        """The mirror is never behind."""

    async def is_kept_alive(self, key: str) -> bool:
        return key in self.entries

    async def _commit(self, changes: Changes, expect: Mapping[str, int], leased: bool) -> bool:
        async with self._lock:
            if self.unchanged(*expect) != expect:
                return False
            if not leased:
                await self._threads.run(
                    self._ledger.commit, {LEDGER_METADATA + key: value for key, value in changes.items()}
                )
            self.mirrored_revision += 1
            revision = self._LEASED_REVISION if leased else self.mirrored_revision
            self._apply(
                {key: None if value is None else Entry(value, revision) for key, value in changes.items()}
            )
            return True
