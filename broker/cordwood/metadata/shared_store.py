"""A store that several brokers share: how its mirror advances, and how it shows that it has lost commits.

Every commit rewrites `tip` and `commits/<the writer's directory id>`. The revisions of those keys count the
cluster's own commits, with one counter for each writer. No other user of the store moves them, and no broker
moves another's, so in a restored store some counter stays below what the brokers remember.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeAlias

from cordwood.metadata import keys
from cordwood.metadata.store import ABSENT, Entry, MetadataStore
from cordwood.platform.waiting import Watchers
from cordwood_client.errors import CordwoodError, InvalidConfig

Counters: TypeAlias = Mapping[str, int]
"""The revision of each key that counts commits."""


class StoreRegressed(InvalidConfig):
    def __init__(self, evidence: str) -> None:
        super().__init__(
            f"etcd was emptied, or restored from an old copy: {evidence}. The broker will not serve under "
            "it, and no log was changed. Bring back etcd's data, or start the brokers with --recover."
        )


def is_counter(key: str) -> bool:
    return key == keys.TIP or key.startswith(f"{keys.COMMITS}/")


def missing_commits(seen: Counters, found: Counters) -> str | None:
    """The evidence, if a store with the counters `found` lacks a commit that was seen in it."""
    for key, revision in sorted(seen.items()):
        if found.get(key, ABSENT) < revision:
            return f"it lacks the commit that wrote its key {key} at revision {revision}"
    return None


def missing_revisions(seen: int, found: int) -> str | None:
    return f"it is at revision {found}, but this broker has seen revision {seen}" if found < seen else None


def backward_change(entries: Mapping[str, Entry], changes: Mapping[str, Entry | None]) -> str | None:
    """The evidence, if no commit could have made these changes."""
    for key, entry in changes.items():
        if key not in entries:
            continue
        if key == keys.CLUSTER_ID:
            return "the cluster's id is gone from it"
        if (entry.revision < entries[key].revision) if entry else is_counter(key):
            return f"its key {key} is older than this broker has seen"
    return None


class SharedStore(MetadataStore):
    def __init__(self, halt: Callable[[CordwoodError], None]) -> None:
        super().__init__()
        self.counters: dict[str, int] = {}
        self.own_counter: str | None = None
        """The key that counts this broker's commits, once its directory is known to fit the store."""
        self.stamp = 0
        """The value for that key: the latest stamp that is on this broker's disk."""
        self.write_ahead_listeners: list[Callable[[int, Mapping[str, Entry | None]], Awaitable[None]]] = []
        """Awaited with each new revision and its changes, before anything can act on them."""
        self._halt = halt
        self._regressed: StoreRegressed | None = None
        self._advancing = asyncio.Lock()
        self._watchers = Watchers()

    async def adopt(self, revision: int, found: Mapping[str, Entry]) -> None:
        """Become a copy of all that the store held at `revision`, unless the mirror is past that."""
        async with self._advancing:
            if revision >= self.mirrored_revision:
                await self._advance(revision, self._differences(found))

    def _differences(self, found: Mapping[str, Entry]) -> dict[str, Entry | None]:
        gone: dict[str, Entry | None] = dict.fromkeys(self.entries.keys() - found.keys())
        return gone | {key: entry for key, entry in found.items() if entry != self.entries.get(key)}

    def _counting(self) -> tuple[dict[str, Any], Counters]:
        """What each commit must also write, and the least revisions that it must find.

        With the second, a commit to a restored store cannot cover up the loss of this broker's earlier ones.
        """
        key = self.own_counter
        if key is None:
            return {keys.TIP: True}, {}
        return {keys.TIP: True, key: max(self.stamp, self.get(key, 0))}, self.unchanged(key)

    def _require_no_loss(self, evidence: str | None = None) -> None:
        if evidence and not self._regressed:
            self._regressed = StoreRegressed(evidence)
            self._halt(self._regressed)
        if self._regressed:
            raise self._regressed

    async def _advance(self, revision: int, changes: Mapping[str, Entry | None]) -> None:
        """Hold `_advancing`."""
        self._require_no_loss(backward_change(self.entries, changes))
        if self.own_counter and (changes.get(keys.REBUILDING) or keys.RECOVERY in changes):
            self._require_no_loss(
                "another broker has begun a recovery, which this one joins at its next start"
            )
        for listener in self.write_ahead_listeners:
            await listener(revision, changes)
            self._require_no_loss()
        self.mirrored_revision = revision
        self.counters |= counters_in(changes)
        self._apply(changes)
        self._watchers.notify()


def counters_in(entries: Mapping[str, Entry | None]) -> dict[str, int]:
    return {key: entry.revision for key, entry in entries.items() if entry and is_counter(key)}
