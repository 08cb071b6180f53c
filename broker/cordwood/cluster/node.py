"""One broker's share of the cluster. A lone broker is a cluster of one whose metadata is in its ledger."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

from cordwood.cleaner import Cleaner, PartitionId
from cordwood.cluster import keys
from cordwood.cluster.background import Tasks
from cordwood.cluster.controller import Controller
from cordwood.cluster.folders import Folders
from cordwood.cluster.metadata import Address, Change, Metadata
from cordwood.cluster.peers import Peers
from cordwood.cluster.recorder import MetadataRecorder
from cordwood.cluster.replicas import Replicas
from cordwood.cluster.store import Changes, LedgerStore
from cordwood.config import BrokerLayers, check_topic, resolve_broker
from cordwood.platform import BrokerClock, Clock, FileSystem
from cordwood.storage import DataDirectory, Identity, new_id
from cordwood_client.errors import CordwoodError, InvalidConfig, RequestTimedOut

_AMEND_ATTEMPTS = 100
_PRODUCER_ID_BLOCK = 1000
_REFRESH_SECONDS = 1


class Node:
    metadata: Metadata
    replicas: Replicas
    cleaner: Cleaner
    identity: Identity
    peers: Peers

    def __init__(
        self, static: Mapping[str, str], fs: FileSystem, wall: Clock, *, simulated_clock: bool
    ) -> None:
        self.clock = BrokerClock(wall)
        self.simulated_clock = simulated_clock
        self.tasks = Tasks()
        self.recorder = MetadataRecorder(self)
        self.static_config = resolve_broker(BrokerLayers(static))
        self.node_id = self.static_config.node_id
        self.path = Path(self.static_config.log_dir).expanduser().absolute()
        self.halted: asyncio.Future[CordwoodError] = asyncio.get_running_loop().create_future()
        """Gets the reason, if the broker finds that it must not go on."""
        self.clock_listeners: list[Callable[[], Awaitable[None]]] = []
        """Awaited after a jump of the simulated clock, to do the work that the cleaner does not."""
        self._static = static
        self._fs = fs
        self._cleanup = contextlib.AsyncExitStack()
        self._admin_turn = asyncio.Lock()
        self._producer_ids = iter(range(0))

    async def start(self, advertised: Mapping[str, Address]) -> None:
        """Open the data directory and join the cluster. After a failure, call `stop` all the same."""
        directory = await asyncio.to_thread(DataDirectory, self._fs, self.path)
        self._cleanup.callback(directory.release)
        self.identity = directory.identity or Identity(new_id(), self.node_id, new_id(), clustered=False)
        ledger = await asyncio.to_thread(directory.open_ledger, self.identity)
        store = LedgerStore(ledger)
        self.metadata = Metadata(store, self.node_id, self._static)
        self._check_metadata()
        self.peers = Peers(self.metadata, self.identity.cluster_id)
        self._cleanup.push_async_callback(self.peers.close)
        self.clock.offset_ms = store.get(keys.CLOCK_OFFSET, 0)
        self.cleaner = Cleaner(self.clock, self.metadata.broker_config, self.recorder)
        self.replicas = Replicas(
            self.metadata, Folders(directory, ledger, self.clock), self.clock, self.cleaner
        )
        self._cleanup.push_async_callback(self.replicas.close)
        self._cleanup.push_async_callback(self.tasks.cancel)
        self._cleanup.push_async_callback(asyncio.to_thread, self.cleaner.stop)
        self.metadata.listeners.append(self._note)
        self._controller = Controller(self.metadata)
        peer = self.static_config.inter_broker_listener_name or next(iter(advertised))
        record = {
            "listeners": {name: list(address) for name, address in advertised.items()},
            "peer_listener": peer,
        }
        joined = {
            keys.node(self.node_id): record,
            keys.claim(self.node_id): True,
            keys.ready(self.node_id): True,
        }
        await store.commit(joined, {}, leased=True)
        self.metadata.own_incarnations.add(store.revision(keys.ready(self.node_id)))
        self.tasks.start(self._controller.run())
        self.tasks.start(self.replicas.chore.run())
        await self.settled()
        self.cleaner.start()

    async def hand_over(self) -> None:
        """Let other brokers take over what this one leads. Call it while the listeners still answer."""

    async def stop(self) -> None:
        await self._cleanup.aclose()

    def note_compaction(self, partition: PartitionId) -> None:
        pass

    async def settled(self) -> None:
        """Wait until this broker has acted on the metadata as it is now."""
        await self._controller.chore.done()
        await self.replicas.chore.done()

    async def catch_up_with_clock(self) -> None:
        """Return once this broker has done all that the stored clock offset makes due."""
        await self.metadata.store.catch_up()
        await asyncio.wrap_future(self.cleaner.advance_clock(self.metadata.store.get(keys.CLOCK_OFFSET, 0)))
        for listener in self.clock_listeners:
            await listener()

    async def refresh(self) -> None:
        """Try to learn of changes that were just made through other brokers."""
        with contextlib.suppress(CordwoodError, TimeoutError):
            if self.metadata.store.has_lease:
                async with asyncio.timeout(_REFRESH_SECONDS):
                    await self.metadata.store.catch_up()

    async def amend(self, decide: Callable[[], Changes]) -> None:
        """Change topics or settings. `decide` sees current metadata, and runs again if another change wins."""
        store = self.metadata.store
        async with self._admin_turn:
            await store.catch_up()
            for _ in range(_AMEND_ATTEMPTS):
                changes = decide()
                if not changes:
                    return
                if await store.commit({**changes, keys.ADMIN: self.node_id}, store.unchanged(keys.ADMIN)):
                    return
        raise RequestTimedOut("Other changes to the cluster kept coming first. Try again.")

    async def new_producer_id(self) -> int:
        store = self.metadata.store
        while (producer_id := next(self._producer_ids, None)) is None:
            first = store.get(keys.NEXT_PRODUCER_ID, 0)
            block = {keys.NEXT_PRODUCER_ID: first + _PRODUCER_ID_BLOCK}
            if await store.commit(block, store.unchanged(keys.NEXT_PRODUCER_ID)):
                self._producer_ids = iter(range(first, first + _PRODUCER_ID_BLOCK))
        return producer_id

    def _check_metadata(self) -> None:
        if self.metadata.store.get(keys.CLOCK_OFFSET) and not self.simulated_clock:
            raise InvalidConfig(
                f"The clock of {self.path} has been advanced, so its records are dated in the future. "
                "Start with --simulated-clock, or use another data directory."
            )
        for topic in self.metadata.topics.values():
            try:
                check_topic(topic.overrides, self.metadata.layers, internal=topic.internal)
            except InvalidConfig as error:
                raise InvalidConfig(
                    f"Topic {topic.name!r} does not fit the broker's new settings: {error} Start with the "
                    "old settings, and alter the topic first."
                ) from None

    def _note(self, change: Change) -> None:
        if keys.SETTINGS in change.kinds:
            self.cleaner.reconfigure(self.metadata.broker_config)
        if keys.CLOCK_OFFSET in change.kinds:
            self.cleaner.advance_clock(self.metadata.store.get(keys.CLOCK_OFFSET, 0))
