"""One broker's share of the cluster. A lone broker is a cluster of one whose metadata is in its ledger."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from cordwood.cleaner import Cleaner, PartitionId
from cordwood.config import BrokerLayers, check_topic, resolve_broker
from cordwood.controller.controller import Controller
from cordwood.metadata import history, keys
from cordwood.metadata.cache import BrokerAddress, MetadataCache, MetadataDelta, TopicMetadata
from cordwood.metadata.store import Changes
from cordwood.node.arrivals import ArrivalKeeper
from cordwood.node.disk_budget import BudgetKeeper, BudgetLevels
from cordwood.node.disk_monitor import DiskMonitor
from cordwood.node.erasing import Erasing
from cordwood.node.holds import HoldKeeper
from cordwood.node.reassignment import Reassigner
from cordwood.node.rebuilding import Joining
from cordwood.node.recorder import MetadataRecorder
from cordwood.node.scrub import Scrubber
from cordwood.node.set_aside import SetAsideKeeper
from cordwood.node.shared_limits import SharedLimits
from cordwood.node.startup import NodeStorage, open_storage, retry_while_etcd_is_down
from cordwood.node.topic_caps import TopicCaps
from cordwood.node.undo_keeper import UndoKeeper
from cordwood.peers.dispatch import Peers
from cordwood.platform import BrokerClock, Environment
from cordwood.platform.tasks import BackgroundTasks
from cordwood.replica.folders import LogManager
from cordwood.replica.group_commit import GroupCommit
from cordwood.replica.manager import ReplicaManager
from cordwood.replica.outdated import OutdatedReplicas
from cordwood.replica.replica import Replica
from cordwood.storage import MetaProperties
from cordwood_client.errors import CordwoodError, InvalidConfig, LeaderNotAvailable, RequestTimedOut

if TYPE_CHECKING:
    from cordwood.replication import Replication

_AMEND_ATTEMPTS = 100
_PRODUCER_ID_BLOCK = 1000
_REFRESH_SECONDS = 1
_HAND_OVER_SECONDS = 3


class Node:
    metadata: MetadataCache
    replicas: ReplicaManager
    cleaner: Cleaner
    recorder: MetadataRecorder
    identity: MetaProperties
    peers: Peers
    disk: DiskMonitor
    budget: BudgetKeeper
    topic_caps: TopicCaps
    set_aside: SetAsideKeeper
    controller: Controller
    reassigner: Reassigner
    holds: HoldKeeper
    arrivals: ArrivalKeeper
    undo: UndoKeeper
    _storage: NodeStorage
    _replication: "Replication | None" = None

    def __init__(self, static: Mapping[str, str], env: Environment, *, simulated_clock: bool) -> None:
        self.env = env
        self.clock = BrokerClock(env.clock)
        self.started_at = env.clock.monotonic()
        self.simulated_clock = simulated_clock
        self._advancing = asyncio.Lock()
        self.tasks = BackgroundTasks()
        self.static_config = resolve_broker(BrokerLayers(static))
        self.node_id = self.static_config.node_id
        self.path = Path(self.static_config.log_dir).expanduser().absolute()
        self.halted: asyncio.Future[CordwoodError] = asyncio.get_running_loop().create_future()
        """Gets the reason, if the broker finds that it must not go on."""
        self.hands_over = True
        """False if the whole cluster stops at once."""
        self._static = static
        self._cleanup = contextlib.AsyncExitStack()
        self._admin_lock = asyncio.Lock()
        self._producer_ids = iter(range(0))

    @property
    def unready_because(self) -> str | None:
        """Why clients should be sent elsewhere, if they should. It names no address: anybody may ask."""
        store = self.metadata.store
        if not store.has_lease:
            return "It is out of touch with etcd."
        if store.is_full:
            return "etcd is full."
        if store.get(keys.ready(self.node_id)) != self.metadata.process_id:
            return "It is joining or leaving the cluster."
        return None

    async def start(self, advertised: Mapping[str, BrokerAddress], joining: Joining | None = None) -> None:
        """Open the data directory and join the cluster. After a failure, call `stop` all the same."""
        env, cleanup = self.env, self._cleanup
        storage = self._storage = await open_storage(
            env, self.path, self._static, self._halt, cleanup, joining or Joining()
        )
        self.identity, self.metadata = storage.identity, storage.metadata
        self._check_metadata()
        self.clock.offset_ms = self.metadata.store.get(keys.CLOCK_OFFSET, 0)
        self.peers = Peers(self.metadata, env)
        self.recorder = MetadataRecorder(
            self.metadata,
            self.peers,
            env.threads,
            self.clock,
            self.tasks,
            self._replica,
            self._note_compaction,
            lambda topic_ids, seconds: self.holds.confirm(topic_ids, seconds),
        )
        self.cleaner = Cleaner(self.clock, env.threads, self.metadata.broker_config, self.recorder)
        directory = storage.directory
        disk_bytes = await env.threads.run(env.fs.total_bytes_at, self.path)
        levels = BudgetLevels(self.metadata, directory, disk_bytes)
        if directory.budget.levels:
            await levels.measure(env.threads)
        folders = LogManager(storage.directory, storage.ledger, self.clock)
        group_commit = GroupCommit(directory, env.threads)
        self.replicas = ReplicaManager(
            self.metadata, folders, self.clock, env.threads, self.cleaner, group_commit
        )
        self.controller = Controller(self.metadata, env.clock)
        self.reassigner = Reassigner(self.metadata, self.amend)
        self._keep_disk(levels)
        self.metadata.listeners.append(self._note)
        cleanup.push_async_callback(self._close_logs)
        cleanup.push_async_callback(self.peers.close)
        cleanup.push_async_callback(self.tasks.cancel)
        cleanup.push_async_callback(env.threads.run, self.cleaner.stop)

        self.tasks.start(self.replicas.reconciler.run())
        self.tasks.start(group_commit.reconciler.run())
        self.tasks.start(self._erasing.run())
        if self.identity.clustered:
            await self._prepare_replication()
            await self._catch_up_with_erasures()  # Before it can be elected.
        await retry_while_etcd_is_down(lambda: storage.membership.announce(self.identity, advertised))
        self.tasks.start(storage.membership.reconciler.run())
        self.tasks.start(self.controller.run())
        self.tasks.start(self.disk.run())
        self.tasks.start(self.set_aside.run())
        await self.settled()
        await self._catch_up_with_erasures()
        await self.set_aside.reconciler.done()
        self.cleaner.start()
        for keeper in (self.holds, self.arrivals, self.undo, self.topic_caps, self.budget):
            self.tasks.start(keeper.run())
        self.tasks.start(Scrubber(self.metadata, self.replicas, storage.ledger, env).run())
        if self.identity.clustered:
            self.tasks.start(self.reassigner.run())
        if self.metadata.undoables:  # One may have been cut short, or have ended meanwhile.
            await self.undo.reconciler.done()

    async def hand_over(self) -> None:
        """Let other brokers take over what this one leads. Call it while the listeners still answer."""
        if not (self.hands_over and self.identity.clustered and self.metadata.store.has_lease):
            return
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_HAND_OVER_SECONDS):
                await self._storage.membership.leave()
                await self.metadata.until(
                    lambda: not any(map(self._is_counted_on, self.metadata.all_partitions()))
                )

    async def stop(self) -> None:
        await self._cleanup.aclose()

    async def report_compaction(self) -> None:
        """Return once the other replicas can know how far this broker has compacted."""
        if self._replication:
            await self._replication.reports.reconciler.done()

    async def settled(self) -> None:
        """Wait until this broker has acted on the metadata as it is now."""
        await self.controller.reconciler.done()
        await self.replicas.reconciler.done()

    async def catch_up_with_clock(self) -> None:
        """Return once this broker's cleaner has done all that the stored clock offset makes due."""
        await self.metadata.store.catch_up()
        await self._advance_clock()
        await self.apply_shared_limits()
        await self.set_aside.reconciler.done()
        await self.report_compaction()

    async def apply_shared_limits(self) -> None:
        """Return once the caps on topics and the disk budget have removed what they must here."""
        await self.holds.refresh()
        await self.topic_caps.applied()
        await self.budget.applied()

    async def refresh(self) -> bool:
        """Try to learn of changes that were just made through other brokers. Returns whether it did."""
        with contextlib.suppress(CordwoodError, TimeoutError):
            if self.metadata.store.has_lease:
                async with asyncio.timeout(_REFRESH_SECONDS):
                    await self.metadata.store.catch_up()
                return True
        return False

    async def refreshed_topic(self, name: str) -> TopicMetadata:
        """Says that a topic does not exist only if the store has confirmed it: clients give up on that."""
        if not await self.refresh() and name not in self.metadata.topics:
            raise LeaderNotAvailable(
                f"Broker {self.node_id} knows no such topic, but cannot reach etcd, so it may be new. "
                "Try again, or ask another broker."
            )
        return self.metadata.topic(name)

    async def amend(self, decide: Callable[[], Changes], *, of_replicas: bool = False) -> None:
        """Change topics or settings. `decide` sees current metadata, and runs again if it loses a race.

        A change `of_replicas` also races with elections, and with brokers that come and go.
        """
        store = self.metadata.store
        await store.catch_up()
        async with self._admin_lock:
            for _ in range(_AMEND_ATTEMPTS):
                changes = decide()
                if not changes:
                    return
                fenced = [*changes, *map(keys.ready, self.metadata.known_nodes)] if of_replicas else []
                expect = store.unchanged(keys.ADMIN, *fenced)
                if await store.commit({**changes, keys.ADMIN: self.node_id}, expect):
                    for entry in history.entries_in(changes):
                        self.recorder.announce(entry)
                    return
        raise RequestTimedOut("Other changes to the cluster kept coming first. Try again.")

    async def new_producer_id(self) -> int:
        while (producer_id := next(self._producer_ids, None)) is None:
            await self._claim_producer_ids()
        return producer_id

    async def skip_producer_ids(self, below: int) -> None:
        """Producers from before the data was wiped may still use those."""
        while next(self._producer_ids, -1) < below:
            await self._claim_producer_ids(below)

    async def _claim_producer_ids(self, least: int = 0) -> None:
        store = self.metadata.store
        first = max(least, store.get(keys.NEXT_PRODUCER_ID, 0))
        block = {keys.NEXT_PRODUCER_ID: first + _PRODUCER_ID_BLOCK}
        if await store.commit(block, store.unchanged(keys.NEXT_PRODUCER_ID)):
            self._producer_ids = iter(range(first, first + _PRODUCER_ID_BLOCK))

    def _keep_disk(self, levels: BudgetLevels) -> None:
        """Build all that decides what the data directory keeps, beyond each log's own limits."""
        metadata, directory, threads = self.metadata, self._storage.directory, self.env.threads
        replicas, peers = self.replicas, self.peers
        limits = SharedLimits(self.cleaner, self.recorder, threads, self.clock)
        self.topic_caps = TopicCaps(metadata, replicas, peers, limits)
        self.holds = HoldKeeper(metadata, replicas, peers, threads, self.clock, self.tasks)
        self.arrivals = ArrivalKeeper(metadata, replicas, threads, self.clock)
        self.undo = UndoKeeper(metadata, replicas, directory.reserve, self.clock, self.amend)
        self.budget = BudgetKeeper(metadata, directory, levels, replicas, peers, limits, self.undo)
        self.disk = DiskMonitor(metadata, directory, self.budget, threads, clustered=self.identity.clustered)
        self.set_aside = SetAsideKeeper(metadata, directory, replicas, peers, threads, self.clock)
        self._erasing = Erasing(
            metadata,
            directory,
            replicas,
            self.set_aside,
            self.cleaner,
            peers,
            threads,
            self.recorder.announce,
        )

    async def _catch_up_with_erasures(self) -> None:
        """If one fails the broker starts all the same, and leaves those records out of what it serves."""
        if self.metadata.erasures:
            self.cleaner.start()
            await self._erasing.reconciler.done()

    async def _prepare_replication(self) -> None:
        """Open the logs, and report any that may have lost records before this broker can be elected."""
        # Only here, so that a lone broker starts sooner.
        from cordwood.replication import Replication

        await retry_while_etcd_is_down(self.peers.agree_on_secret)
        guard, outdated = (
            self._storage.guard,
            OutdatedReplicas(self._storage.ledger, self.env.threads, self.metadata, self.replicas),
        )
        assert guard is not None
        self._replication = Replication(
            self.metadata, self.replicas, outdated, self.peers, self.tasks, self.env.clock
        )
        await self.replicas.reconciler.done()  # Copies that have moved away go before anything else.
        while not self.replicas.all_tried:
            await retry_while_etcd_is_down(self.metadata.store.catch_up)
            await self.replicas.reconciler.done()
        for replica in self.replicas.held.values():
            if replica.log.epochs.latest > max(replica.state.epoch, 0):
                raise InvalidConfig(
                    f"{replica.log.name} was written in leader epoch {replica.log.epochs.latest}, but etcd "
                    f"knows only {replica.state.epoch}: it was restored from an old copy. "
                    "Bring back etcd's data, or start the brokers with --recover."
                )
        await outdated.find(whole_directory=guard.is_old_copy)
        if self._storage.may_have_lost_writes:
            self.replicas.lost.update(self.replicas.held, self.replicas.offline)
        await retry_while_etcd_is_down(self._replication.reports.send)
        await self._storage.note_running()
        # Claimed now, so that new producers can start while etcd is away.
        await retry_while_etcd_is_down(self.new_producer_id)
        self._replication.start()
        self.tasks.start(guard.keep_stamping(self._log_ends))

    def _replica(self, partition: PartitionId) -> Replica | None:
        return self.replicas.held.get(partition)

    async def _advance_clock(self) -> None:
        """The end of a window for undo is a deadline too, since compaction waits for it."""
        async with self._advancing:
            offset_ms, wall, ended_ms = self.metadata.store.get(keys.CLOCK_OFFSET, 0), self.clock.wall, -1
            while (end_ms := self.undo.next_end_ms) and ended_ms < end_ms <= wall.now_ms() + offset_ms:
                await asyncio.wrap_future(self.cleaner.advance_clock(end_ms - wall.now_ms()))
                await self.undo.reconciler.done()
                await self.settled()
                ended_ms = end_ms
            await asyncio.wrap_future(self.cleaner.advance_clock(offset_ms))
            await self.replicas.group_commit.drain()

    def _note_compaction(self) -> None:
        if self._replication and len(self.metadata.known_nodes) > 1:
            self._replication.reports.reconciler.request()

    def _log_ends(self) -> list[int]:
        return [replica.log.end_offset for replica in self.replicas.held.values()]

    async def _close_logs(self) -> None:
        await self._storage.note_stop(logs_saved=await self.replicas.close())

    def _is_counted_on(self, partition: PartitionId) -> bool:
        state = self.metadata.state(partition)
        return state.leader is not None and self.node_id in state.isr

    def _halt(self, reason: CordwoodError) -> None:
        if not self.halted.done():
            self.halted.set_result(reason)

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

    def _note(self, change: MetadataDelta) -> None:
        if keys.SETTINGS in change.kinds:
            self.cleaner.reconfigure(self.metadata.broker_config)
        if keys.CLOCK_OFFSET in change.kinds and self.simulated_clock:
            self.tasks.start(self._advance_clock())
        elif keys.CLOCK_OFFSET in change.kinds:
            self._halt(
                InvalidConfig("Another broker advanced the cluster's clock. Start with --simulated-clock.")
            )
