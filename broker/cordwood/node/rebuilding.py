"""Fills etcd before a broker starts on it: from a lone broker's ledger, or from the members' copies.

While the key `rebuilding` exists, no broker serves. Every step can be interrupted and repeated.
"""

import asyncio
import json
import logging
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from cordwood.metadata import keys
from cordwood.metadata.recovery import (
    Knowledge,
    best_informed,
    copy_in,
    is_lasting,
    knowledge_of,
    recovered,
    under,
)
from cordwood.metadata.shared_store import SharedStore, is_counter
from cordwood.metadata.store import ABSENT
from cordwood.node.restore_guard import floor_in
from cordwood.platform import Environment
from cordwood.platform.tasks import RETRY_SECONDS
from cordwood.storage import DataDirectory
from cordwood_client.errors import InvalidConfig

logger = logging.getLogger(__name__)

_NOTHING = Knowledge(-1, {}, [])


class Joining(NamedTuple):
    """What the operator allows at this start."""

    adopt: bool = False
    recover: bool = False
    without: Collection[int] = ()
    """Brokers for which a recovery does not wait."""


class Rebuilder:
    def __init__(
        self,
        store: SharedStore,
        directory: DataDirectory,
        remembered: Mapping[str, Any],
        node_id: int,
        joining: Joining,
        env: Environment,
    ) -> None:
        self._store, self._directory, self._node_id = store, directory, node_id
        self._joining, self._env = joining, env
        self._copy = copy_in(remembered)
        self._own = knowledge_of(self._copy, floor_in(remembered)) if directory.identity else _NOTHING
        self._may_begin = joining.recover
        self._process_id = env.new_id()
        self._said = ""

    async def run(self) -> None:
        """Return once etcd is whole, or is for the usual checks to refuse."""
        store, identity = self._store, self._directory.identity
        while identity and not identity.clustered:
            await self._adopt()
            identity = self._directory.identity
        if identity and store.get(keys.CLUSTER_ID, identity.cluster_id) != identity.cluster_id:
            return
        while (marker := store.get(keys.REBUILDING)) or (self._may_begin and await self._needs_recovery()):
            if marker is None:
                await store.commit({keys.REBUILDING: {"found": self._in_etcd()}}, {keys.REBUILDING: ABSENT})
            elif "adopting" not in marker:
                self._may_begin = False
                if awaited := await self._take_part(marker):
                    await self._wait(awaited)
            elif identity and marker["adopting"] == identity.directory_id:
                await store.commit({keys.REBUILDING: None}, store.unchanged(keys.REBUILDING))
            else:
                await self._wait("A lone broker is becoming this cluster's first member. Waiting for it")
        if keys.recovering(self._node_id) in store.entries:
            await store.commit({keys.recovering(self._node_id): None}, {})

    async def _adopt(self) -> None:
        store, identity = self._store, self._directory.identity
        assert identity
        marker = {"adopting": identity.directory_id}
        if store.get(keys.REBUILDING) != marker:
            founding = {keys.REBUILDING: marker, keys.CLUSTER_ID: identity.cluster_id}
            if (
                not await store.commit(founding, dict.fromkeys(founding, ABSENT))
                and store.get(keys.REBUILDING) != marker
            ):
                raise InvalidConfig(
                    "etcd holds a cluster already, and a lone broker can only be the first member. Use an "
                    "empty etcd or another cordwood.etcd.prefix, and start the other brokers afterwards. "
                    "Nothing was changed."
                )
        # Rewriting it fences the commits of an earlier try that may still be on their way.
        if await store.commit(
            {keys.REBUILDING: marker}, store.unchanged(keys.REBUILDING)
        ) and await self._write(
            {**self._copy, keys.CLUSTER_ID: identity.cluster_id}, store.unchanged(keys.REBUILDING)
        ):
            await self._env.threads.run(self._directory.become_member)
            logger.info("This broker's metadata is now in etcd. From now on, always start it with --etcd")

    async def _needs_recovery(self) -> bool:
        store, found = self._store, self._in_etcd()
        if not (found.nodes and found.covers(self._own)):
            return True
        others = [keys.claim(node) for node in found.nodes if node != self._node_id]
        is_done = self._directory.identity and found.recoveries > self._own.recoveries
        if is_done or any(
            await asyncio.gather(*(store.is_kept_alive(key) for key in others if key in store.entries))
        ):
            logger.info("The cluster needs no recovery. Leave out --recover")
            self._may_begin = False
        return self._may_begin or keys.REBUILDING in store.entries

    async def _take_part(self, marker: Mapping[str, Any]) -> str | None:
        """One step. Returns what it waits for, if anything."""
        store, identity = self._store, self._directory.identity
        own = {
            "cluster_id": identity and identity.cluster_id,
            "directory_id": identity and identity.directory_id,
            "knows": list(self._own),
            "without": list(self._joining.without),
            "process": self._process_id,
        }
        others = {int(node): each for node, each in under(f"{keys.RECOVERING}/", self._values()).items()}
        if identity and any(
            each["cluster_id"] not in (None, identity.cluster_id) for each in others.values()
        ):
            raise InvalidConfig(
                "Brokers of two clusters are recovering into this etcd. Check each one's --etcd."
            )
        if others.get(self._node_id) != own:
            await store.commit(
                {keys.recovering(self._node_id): own}, store.unchanged(keys.REBUILDING), leased=True
            )
            return None
        known = {node: Knowledge(*each["knows"]) for node, each in others.items()}
        found = Knowledge(*marker["found"])
        is_intact = bool(found.nodes) and all(map(found.covers, known.values()))
        if (writer := min(known) if is_intact else best_informed(known)) is None:
            return "Recovery waits for a broker whose data directory has a copy of the metadata"
        best, given_up = (
            found if is_intact else known[writer],
            {n for each in others.values() for n in each["without"]},
        )
        if awaited := [node for node in best.nodes if node not in known and node not in given_up]:
            names = ",".join(map(str, awaited))
            return (
                f"Recovery waits for broker(s) {names}, which may know of later changes. Start "
                "them. To go on "
                "without them, and lose what only they know, restart one broker with --recover "
                f"--without {names}"
            )
        if writer != self._node_id:
            return f"Broker {writer} knows the latest metadata, and is writing it to etcd"
        if is_intact and known.keys() >= set(best.nodes):
            logger.info("etcd has lost nothing that any broker knows, so it stays as it is")
            await store.commit({keys.REBUILDING: None}, store.unchanged(keys.REBUILDING))
        else:
            present = [others[node]["directory_id"] for node, each in known.items() if best.covers(each)]
            await self._rebuild(found if is_intact else _NOTHING, present)
        return None

    async def _rebuild(self, found: Knowledge, present: Collection[str]) -> None:
        """From what was `found` in etcd, or else from this broker's copy."""
        store = self._store
        # This fences any earlier writer, and says that what was found is no longer there.
        marker = {"found": list(found), "writer": self._process_id}
        await store.commit({keys.REBUILDING: marker}, store.unchanged(keys.REBUILDING))
        if store.get(keys.REBUILDING) != marker:
            return
        fence = store.unchanged(keys.REBUILDING)
        values = self._values() if found.nodes else self._copy
        number = max(self._in_etcd().recoveries, self._own.recoveries) + 1
        last = {keys.REBUILDING: None, keys.RECOVERY: {"number": number, "id": self._env.new_id()}}
        if await self._write(await self._env.threads.run(recovered, values, present), fence):
            await store.commit(last, fence)

    async def _write(self, wanted: Mapping[str, Any], fence: Mapping[str, int]) -> bool:
        """Make etcd hold that, in as many commits as it takes."""
        store = self._store
        gone = (key for key in self._values() if key not in wanted and not is_counter(key))
        changes = dict.fromkeys(gone) | {
            key: value for key, value in wanted.items() if value != store.get(key)
        }
        turn, room = dict[str, Any](), store.max_bytes
        for key in (each for each in changes if is_lasting(each) and each != keys.RECOVERY):
            size = len(json.dumps(changes[key]))
            if len(turn) == store.max_operations or (turn and size > room):
                if not await store.commit(turn, fence):
                    return False
                turn, room = {}, store.max_bytes
            turn[key], room = changes[key], room - size
        return await store.commit(turn, fence)

    def _values(self) -> dict[str, Any]:
        return {key: entry.value for key, entry in self._store.entries.items()}

    def _in_etcd(self) -> Knowledge:
        return knowledge_of(self._values(), self._store.counters)

    async def _wait(self, why: str) -> None:
        if why != self._said:
            logger.warning("%s", why)
        self._said = why
        await asyncio.sleep(RETRY_SECONDS)
