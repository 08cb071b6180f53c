"""A broker's place in the cluster: whose it is, that its id is its own, and that it is ready for work."""

from collections.abc import Callable, Mapping
from pathlib import Path

from cordwood.config import BrokerConfig
from cordwood.metadata import keys
from cordwood.metadata.cache import FEATURES, BrokerAddress, MetadataCache, MetadataDelta
from cordwood.metadata.store import ABSENT, MetadataStore
from cordwood.platform.tasks import Reconciler
from cordwood.storage import MetaProperties
from cordwood.storage.data_directory import FORMAT_VERSION
from cordwood_client.errors import CordwoodError, InvalidConfig


class BrokerForgotten(InvalidConfig):
    def __init__(self, node_id: int) -> None:
        super().__init__(
            f"Broker {node_id} was drained, and the cluster has forgotten it. Its data directory can be "
            "deleted. To bring the machine back, start it with an empty one."
        )


def require_remembered(store: MetadataStore, identity: MetaProperties) -> None:
    if keys.forgotten(identity.directory_id) in store.entries:
        raise BrokerForgotten(identity.node_id)


def check_fits(identity: MetaProperties, config: BrokerConfig, path: Path, *, adopt: bool) -> None:
    """Refuse a data directory that was made for another broker, or for another way of running."""
    if identity.node_id != config.node_id:
        raise InvalidConfig(
            f"{path} belongs to broker {identity.node_id}, not {config.node_id}. Start it with --node-id "
            f"{identity.node_id}, or choose another --data-dir. Nothing was changed."
        )
    if identity.clustered and not config.etcd_endpoints:
        raise InvalidConfig(
            f"{path} belongs to a member of a cluster. Start it with --etcd, or choose another --data-dir. "
            "Nothing was changed."
        )
    if config.etcd_endpoints and not (identity.clustered or adopt):
        raise InvalidConfig(
            f"{path} belongs to a lone broker. Start it without --etcd, or add --adopt to make it the first "
            "member of a new cluster. Nothing was changed."
        )


async def agree_on_cluster(
    store: MetadataStore, identity: MetaProperties | None, path: Path, new_id: str
) -> str:
    """The id of the cluster in etcd, founding one if neither etcd nor this broker has been part of any."""
    if identity is None and store.get(keys.CLUSTER_ID) is None:
        await store.commit({keys.CLUSTER_ID: new_id}, {keys.CLUSTER_ID: ABSENT})
    cluster_id: str = store.get(keys.CLUSTER_ID)
    if identity and identity.cluster_id != cluster_id:
        held = f"cluster {cluster_id}" if cluster_id else "no cluster"
        other = (
            "choose another --data-dir" if cluster_id else "rebuild it by starting the brokers with --recover"
        )
        raise InvalidConfig(
            f"{path} belongs to cluster {identity.cluster_id}, but etcd holds {held}. Point --etcd at the "
            f"right one, or {other}. Nothing was changed."
        )
    return cluster_id


class BrokerRegistration:
    """Two leased keys. One reserves the node id; the other says that the broker may lead and be in sync."""

    def __init__(self, metadata: MetadataCache, halt: Callable[[CordwoodError], None]) -> None:
        self._metadata = metadata
        self._store = metadata.store
        self._halt = halt
        self._claim, self._ready = keys.claim(metadata.node_id), keys.ready(metadata.node_id)
        self._leaving = False
        self._identity: MetaProperties | None = None
        self.reconciler = Reconciler("Joining the cluster", self._rejoin)
        metadata.listeners.append(self._note)

    async def claim(self) -> None:
        """A broker that was killed leaves its claim behind until its lease runs out, so wait for that."""
        while not await self._hold(self._claim):
            if await self._store.is_kept_alive(self._claim):
                raise self._duplicate()

    def has_new_disk(self, identity: MetaProperties) -> bool:
        known = self._store.get(keys.node(identity.node_id))
        return known is not None and known["directory_id"] != identity.directory_id

    async def announce(self, identity: MetaProperties, advertised: Mapping[str, BrokerAddress]) -> None:
        record = {
            "directory_id": identity.directory_id,
            "format": FORMAT_VERSION,
            "features": FEATURES,
            "rack": self._metadata.broker_config.broker_rack or None,
            "listeners": {name: list(address) for name, address in advertised.items()},
            "peer_listener": self._metadata.broker_config.inter_broker_listener_name
            or next(iter(advertised)),
        }
        store, changes = self._store, {keys.node(identity.node_id): record}
        while True:
            await self.claim()  # It may have been lost while the logs were being opened.
            require_remembered(store, identity)
            expect = store.unchanged(self._claim, keys.forgotten(identity.directory_id))
            # A lone broker's address may change at each start, and nobody else needs to remember it.
            if await store.commit(changes, expect, leased=not identity.clustered):
                break
        self._identity = identity
        await self._rejoin()

    async def leave(self) -> None:
        self._leaving = True
        await self.reconciler.done()

    def _note(self, change: MetadataDelta) -> None:
        if change.kinds & {keys.CLAIMS, keys.READY, keys.CONTROLLER, keys.FORGOTTEN}:
            self.reconciler.request()

    async def _rejoin(self) -> None:
        store = self._store
        if self._leaving:
            if store.get(self._ready) == self._metadata.process_id:
                await store.commit({self._ready: None}, store.unchanged(self._ready))
        elif self._identity and keys.forgotten(self._identity.directory_id) in store.entries:
            self._halt(BrokerForgotten(self._identity.node_id))
        elif not await self._hold(self._claim):
            self._halt(self._duplicate())
        elif self._identity and self.has_new_disk(self._identity):
            # The cluster would count on this disk for what the other one acknowledged.
            self._halt(
                InvalidConfig(
                    f"While broker {self._identity.node_id} was out of touch, another data directory took "
                    "its id. Start only one of the two again."
                )
            )
        elif not await self._hold(self._ready):
            self._halt(self._duplicate())

    async def _hold(self, key: str) -> bool:
        """Create the key unless it exists, and say whether it is this process's."""
        while self._store.get(key) is None:
            await self._store.commit({key: self._metadata.process_id}, {key: ABSENT}, leased=True)
        return bool(self._store.get(key) == self._metadata.process_id)

    def _duplicate(self) -> InvalidConfig:
        node_id = self._metadata.node_id
        where = self._metadata.address(node_id, None)
        return InvalidConfig(
            f"Another broker with id {node_id} is running{f' at {where}' if where else ''}. "
            "Stop that one, or choose another --node-id. Nothing was changed."
        )
