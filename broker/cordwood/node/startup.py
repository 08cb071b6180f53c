"""Opens the data directory and the metadata, and makes sure that the two belong together."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from cordwood.config import BrokerLayers, resolve_broker
from cordwood.metadata import keys
from cordwood.metadata.cache import MetadataCache
from cordwood.metadata.etcd.errors import EtcdRefused, EtcdUnavailable
from cordwood.metadata.store import LedgerStore
from cordwood.node.membership import BrokerRegistration, agree_on_cluster, check_fits, require_remembered
from cordwood.node.rebuilding import Joining, Rebuilder
from cordwood.node.restore_guard import RestoreGuard, check_store
from cordwood.platform import Environment
from cordwood.platform.tasks import RETRY_SECONDS, BackgroundTasks
from cordwood.storage import DataDirectory, Ledger, MetaProperties
from cordwood_client.errors import CordwoodError, InvalidConfig

logger = logging.getLogger(__name__)

T = TypeVar("T")

_ETCD_PATIENCE_SECONDS = 15
_LAST_STAMP_SECONDS = 1
_UNSYNCED_ACKS = "unsynced-acks"
"""In the ledger while a member of a cluster runs that acknowledges writes before it syncs them."""


@dataclass
class NodeStorage:
    env: Environment
    directory: DataDirectory
    ledger: Ledger
    identity: MetaProperties
    metadata: MetadataCache
    membership: BrokerRegistration
    guard: RestoreGuard | None = None
    """A lone broker has none: its metadata and its logs are copied together."""
    may_have_lost_writes: bool = False
    _losses_reported: bool = False

    async def note_running(self) -> None:
        """Call it once the cluster knows of any loss, and before the first write."""
        self._losses_reported = True
        unsynced = not self.metadata.broker_config.ack_fsync
        await self.env.threads.run(self.ledger.commit, {_UNSYNCED_ACKS: unsynced or None})
        if self.guard:
            await retry_while_etcd_is_down(self.guard.begin_stamps)

    async def note_stop(self, *, logs_saved: bool) -> None:
        """Call it last, once every log is closed."""
        if self.guard:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LAST_STAMP_SECONDS):
                    await self.guard.stamp()
        if self._losses_reported and logs_saved:
            await self.env.threads.run(self.ledger.commit, {_UNSYNCED_ACKS: None})


async def open_storage(
    env: Environment,
    path: Path,
    static: Mapping[str, str],
    halt: Callable[[CordwoodError], None],
    cleanup: contextlib.AsyncExitStack,
    joining: Joining,
) -> NodeStorage:
    """The directory is written to only after everything that could refuse it has passed."""
    config = resolve_broker(BrokerLayers(static))
    if (joining.adopt or joining.recover) and not config.etcd_endpoints:
        raise InvalidConfig("--adopt and --recover fill the etcd of a cluster. Name it with --etcd URL.")
    directory = await env.threads.run(partial(DataDirectory, env.fs, path, must_exist=joining.adopt))
    cleanup.push_async_callback(env.threads.run, directory.release)
    if directory.identity:
        check_fits(directory.identity, config, path, adopt=joining.adopt)
    if not config.etcd_endpoints:
        identity = directory.identity or MetaProperties(
            config.cluster_id or env.new_id(), config.node_id, env.new_id(), clustered=False
        )
        ledger = await env.threads.run(directory.open_ledger, identity)
        metadata = MetadataCache(LedgerStore(ledger, env.threads), config.node_id, env.new_id(), static)
        return NodeStorage(env, directory, ledger, identity, metadata, BrokerRegistration(metadata, halt))

    from cordwood.metadata.etcd.store import EtcdStore  # Only here, so that a lone broker starts sooner.

    store = EtcdStore(config, env, halt)
    cleanup.push_async_callback(store.close)
    await retry_while_etcd_is_down(store.open)
    remembered = await env.threads.run(directory.ledger_values) if directory.identity else {}
    rebuilder = Rebuilder(store, directory, remembered, config.node_id, joining, env)
    await retry_while_etcd_is_down(rebuilder.run)
    cluster_id = await retry_while_etcd_is_down(
        lambda: agree_on_cluster(store, directory.identity, path, config.cluster_id or env.new_id())
    )
    while (
        keys.REBUILDING in store.entries
    ):  # It began just now. Once the counter is set, that stops a broker.
        await retry_while_etcd_is_down(rebuilder.run)
    check_store(store, remembered)
    identity = directory.identity or MetaProperties(cluster_id, config.node_id, env.new_id(), clustered=True)
    require_remembered(store, identity)
    store.own_counter = keys.commits(identity.directory_id)
    metadata = MetadataCache(store, config.node_id, env.new_id(), static)
    membership = BrokerRegistration(metadata, halt)
    await retry_while_etcd_is_down(membership.claim)
    ledger = await env.threads.run(directory.open_ledger, identity)
    guard, tasks = RestoreGuard(store, ledger, env.threads, halt), BackgroundTasks()
    cleanup.push_async_callback(tasks.cancel)
    tasks.start(guard.reconciler.run())
    await guard.start()
    lost = membership.has_new_disk(identity) or _UNSYNCED_ACKS in remembered
    return NodeStorage(env, directory, ledger, identity, metadata, membership, guard, lost)


async def retry_while_etcd_is_down(step: Callable[[], Awaitable[T]]) -> T:
    """Repeat a step of the start while etcd is away. It is often starting at the same moment."""
    loop, deadline = asyncio.get_running_loop(), None
    while True:
        try:
            return await step()
        except EtcdUnavailable as error:
            if isinstance(error, EtcdRefused) or (deadline and loop.time() > deadline):
                raise
            if deadline is None:
                deadline = loop.time() + _ETCD_PATIENCE_SECONDS
                logger.warning("%s Trying for %d s", error, _ETCD_PATIENCE_SECONDS)
            await asyncio.sleep(RETRY_SECONDS)
