"""Notes in the ledger by which a start can tell that etcd, or the data directory, is an older copy.

The floor is the store's counters as this broker last saw them: a store below it has lost commits.
The stamp is a number that rises in the ledger, then in the store: a directory below it has lost writes.
With the floor goes a copy of the metadata, from which a lost store can be rebuilt.
"""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Mapping
from typing import Any

from cordwood.metadata import keys
from cordwood.metadata.recovery import is_lasting, under
from cordwood.metadata.shared_store import (
    SharedStore,
    StoreRegressed,
    counters_in,
    is_counter,
    missing_commits,
    missing_revisions,
)
from cordwood.metadata.store import Entry
from cordwood.platform import Threads
from cordwood.platform.tasks import Reconciler
from cordwood.storage import Ledger
from cordwood_client.errors import CordwoodError, InvalidConfig

_FLOOR = "floor/"
_REVISION = "etcd-revision"
_STAMP = "stamp"
_STAMP_SECONDS = 1
_DISK_SECONDS = 2


def floor_in(remembered: Mapping[str, Any]) -> dict[str, int]:
    return under(_FLOOR, remembered)


def check_store(store: SharedStore, remembered: Mapping[str, Any]) -> None:
    """Refuse a store that has lost commits. Call it before the first write, which would move a counter."""
    ours, theirs = remembered.get(keys.LEDGER_METADATA + keys.RECOVERY), store.get(keys.RECOVERY)
    if ours != theirs:
        if ours and not (theirs and theirs["number"] > ours["number"]):
            raise StoreRegressed("it lacks the cluster's last recovery")
        return  # The stamp that the recovery left says whether this directory can be trusted.
    # The revision is all that a ledger holds if it was written before there were counters.
    if evidence := missing_commits(floor_in(remembered), store.counters) or missing_revisions(
        remembered.get(_REVISION, 0), store.mirrored_revision
    ):
        raise StoreRegressed(evidence)


class RestoreGuard:
    def __init__(
        self, store: SharedStore, ledger: Ledger, threads: Threads, halt: Callable[[CordwoodError], None]
    ) -> None:
        self._threads = threads
        assert store.own_counter is not None
        self._store, self._ledger, self._halt = store, ledger, halt
        self._key = store.own_counter
        store.stamp = ledger.values().get(_STAMP, 0)
        self.is_old_copy = self._stored_stamp > store.stamp
        """Whether this directory has been used since the state in which it was found."""
        self._is_stamping = False
        self._saw_change = False
        self._unsaved: dict[str, Any] = {}
        self._disk_is_slow = False
        self.reconciler = Reconciler("Noting etcd's commits in the ledger", self._save_floor)

    async def start(self) -> None:
        """Keep the floor from now on. `reconciler` must be running."""
        self._store.write_ahead_listeners.append(self._before_change)
        entries, saved = self._store.entries, self._ledger.values()
        for prefix in (keys.LEDGER_METADATA, _FLOOR):
            self._unsaved |= {prefix + key: None for key in under(prefix, saved) if key not in entries}
        news = {
            key: entry
            for key, entry in entries.items()
            if is_counter(key) or entry.value != saved.get(keys.LEDGER_METADATA + key)
        }
        await self._before_change(self._store.mirrored_revision, news)

    async def begin_stamps(self) -> None:
        """Call it once the cluster knows of any loss, since it wipes out the evidence."""
        # By two, since another copy of the directory may hold a stamp that has not reached the store.
        await self._stamp(max(self._store.stamp, self._stored_stamp) + 2)
        self._is_stamping = True

    async def keep_stamping(self, progress: Callable[[], object]) -> None:
        """Outdate every copy of the directory soon after `progress` or the metadata has changed."""
        stamped = None
        while True:
            await asyncio.sleep(_STAMP_SECONDS)
            now = progress()
            # The stamp also raises this broker's counter past the commits of releases that keep none.
            if now != stamped or self._saw_change:
                stamped, self._saw_change = None, False
                if await self.stamp():
                    stamped = now

    async def stamp(self) -> bool:
        """Outdate every copy made so far, if the disk and the store allow it now."""
        if self._is_stamping and self._store.has_lease:
            with contextlib.suppress(CordwoodError):
                if self._stored_stamp < self._store.stamp:
                    await self._publish()
                await self._stamp(self._store.stamp + 1)
                return True
        return False

    @property
    def _stored_stamp(self) -> int:
        return int(self._store.get(self._key, 0))

    async def _stamp(self, stamp: int) -> None:
        await self._threads.run(self._ledger.commit, {_STAMP: stamp})
        self._store.stamp = stamp
        await self._publish()

    async def _publish(self) -> None:
        await self._store.commit({}, {})  # Every commit carries the stamp.

    async def _before_change(self, revision: int, changes: Mapping[str, Entry | None]) -> None:
        own = changes.get(self._key)
        if self._is_stamping and own and own.value > self._store.stamp:
            self._is_stamping = False
            self._halt(
                InvalidConfig(
                    "While this broker was out of touch, a copy of its data directory ran in its place. "
                    "Start only one of the two again."
                )
            )
        self._unsaved |= {_FLOOR + key: at for key, at in counters_in(changes).items()}
        self._unsaved |= {
            keys.LEDGER_METADATA + key: entry and entry.value
            for key, entry in changes.items()
            if is_lasting(key)
        }
        self._unsaved[_REVISION] = revision
        has_effect = _has_effect(changes)
        self._saw_change |= has_effect
        if has_effect or own:
            await self._await_floor()

    async def _await_floor(self) -> None:
        """A disk that fails or hangs must not stop elections, or the removals that would free it."""
        self.reconciler.request()
        if not self._disk_is_slow:
            try:
                async with asyncio.timeout(_DISK_SECONDS):
                    await self.reconciler.done()
            except TimeoutError:
                self._disk_is_slow = True

    async def _save_floor(self) -> None:
        saving, self._unsaved = self._unsaved, {}
        try:
            if saving:
                await self._threads.run(self._ledger.commit, saving)
        except BaseException:
            self._unsaved = saving | self._unsaved
            raise
        self._disk_is_slow = False


def _has_effect(changed: Collection[str]) -> bool:
    return not all(map(is_counter, changed))
