"""The store's keys, read as topics, partitions, brokers and settings."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from cordwood.cleaner import PartitionId
from cordwood.config import NEVER, BrokerLayers, TopicConfig, resolve_broker, resolve_topic
from cordwood.metadata import keys
from cordwood.metadata.erasures import Erasure
from cordwood.metadata.partition_state import PartitionState
from cordwood.metadata.similar_names import SimilarNames
from cordwood.metadata.store import MetadataStore
from cordwood.metadata.undoables import Undoable
from cordwood.platform.waiting import Waiter, Watchers
from cordwood_client.errors import PolicyViolation, UnknownTopicId, UnknownTopicOrPartition

GROUP_VERSION = "group.version"
FEATURES = {GROUP_VERSION: 1, "transaction.version": 2}
"""The highest levels that this release has, by Kafka's names (KIP-584)."""
OFFSETS_TOPIC = "__consumer_offsets"
TRANSACTIONS_TOPIC = "__transaction_state"
INTERNAL_TOPICS = frozenset((OFFSETS_TOPIC, TRANSACTIONS_TOPIC))
_MAX_QUOTED = 260


@dataclass(frozen=True, slots=True)
class TopicMetadata:
    name: str
    id: str
    assignment: tuple[tuple[int, ...], ...]
    """The replicas that each partition was made with. Its `PartitionState` has today's."""
    overrides: Mapping[str, str]
    former_name: str | None = None
    """Set while it is hidden from clients: deleted and kept for `undo`, or being restored."""
    first_offsets: Sequence[int] = ()
    """Only while it is being restored: where each partition begins."""
    first_destruction: int = 0
    """The history's erasures with a lower number came before the topic was created."""

    @property
    def internal(self) -> bool:
        return self.name in INTERNAL_TOPICS

    @property
    def partitions(self) -> list[PartitionId]:
        return [PartitionId(self.id, index) for index in range(len(self.assignment))]

    def stored(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "assignment": [list(each) for each in self.assignment],
            "config": dict(self.overrides),
            **({"former_name": self.former_name} if self.former_name else {}),
            **({"first_offsets": list(self.first_offsets)} if self.first_offsets else {}),
            **({"first_destruction": self.first_destruction} if self.first_destruction else {}),
        }


class BrokerAddress(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(slots=True)
class MetadataDelta:
    partitions: set[PartitionId] = field(default_factory=set)
    """Those whose topic, state or settings changed. Some may no longer exist."""
    starts: list[PartitionId] = field(default_factory=list)
    """Those whose start moved."""
    arrivals: list[PartitionId] = field(default_factory=list)
    kinds: set[str] = field(default_factory=set)
    """The first part of each key that changed."""
    keys: Collection[str] = ()


class _MissingTopic(UnknownTopicOrPartition):
    """Worded on demand: most replies carry only the code, and need no search for a similar name."""

    def __init__(self, shown: str, known: SimilarNames) -> None:
        super().__init__(shown)
        self._shown, self._known = shown, known

    def __str__(self) -> str:
        near = self._known.nearest(self._shown)
        remedy = f"Did you mean {near!r}?" if near else "Create it, or list the topics to find its name."
        return f"Topic {self._shown!r} does not exist. {remedy}"


class MetadataCache:
    def __init__(
        self, store: MetadataStore, node_id: int, process_id: str, static: Mapping[str, str]
    ) -> None:
        self.store = store
        self.node_id = node_id
        self.topics: dict[str, TopicMetadata] = {}
        self.deleted_topics: dict[str, TopicMetadata] = {}
        """Those that `undo` can bring back. They are replicated as before, and `topics_by_id` has them."""
        self.topics_by_id: dict[str, TopicMetadata] = {}
        self.undoables: dict[str, Undoable] = {}
        """By id, oldest first."""
        self.layers = BrokerLayers(static)
        self.broker_config = resolve_broker(self.layers)
        self.listeners: list[Callable[[MetadataDelta], None]] = []
        """Called on the event loop after each change. They must not raise."""
        self.process_id = process_id
        self.own_incarnations: set[int] = set()
        """Those of this process. Being elected under any other is being elected before a restart."""
        self.erasures: dict[str, Erasure] = {}
        """By id, those that some broker has yet to carry out."""
        self.erasures_ended = 0
        self._watchers = Watchers()
        self._topic_names = SimilarNames(())
        self._configs: dict[str, TopicConfig] = {}
        self._keeping: dict[str, list[Undoable]] = {}
        self._states: dict[PartitionId, PartitionState] = {}
        self._members: dict[str, set[int]] = {
            kind: set() for kind in (keys.NODES, keys.CLAIMS, keys.READY, keys.DRAINING)
        }
        store.on_change = self._apply
        self._apply(list(store.entries))

    @property
    def controller_id(self) -> int | None:
        controller: int | None = self.store.get(keys.CONTROLLER)
        return controller

    @property
    def known_nodes(self) -> list[int]:
        """Every broker that has joined, and has not been forgotten."""
        return sorted(self._members[keys.NODES])

    @property
    def draining_nodes(self) -> list[int]:
        return sorted(self._members[keys.DRAINING])

    @property
    def assignable_nodes(self) -> dict[int, str | None]:
        """Those that may be given replicas, each with its rack."""
        return {
            each: self.rack(each) for each in self.known_nodes if each not in self._members[keys.DRAINING]
        }

    @property
    def running_nodes(self) -> list[int]:
        return sorted(self._members[keys.CLAIMS] & self._members[keys.NODES])

    @property
    def incarnations(self) -> dict[int, int]:
        """The brokers that may lead or be in sync, each with a number that changes whenever it rejoins."""
        return {node: self.store.revision(keys.ready(node)) for node in sorted(self._members[keys.READY])}

    @property
    def old_nodes(self) -> list[int]:
        return [each for each in self.known_nodes if self.store.get(keys.node(each)).get("format", 1) < 2]

    def require_upgraded(self, feature: str) -> None:
        """For what a broker of format 1 would not carry out, or could not load."""
        if old := self.old_nodes:
            raise PolicyViolation(
                f"{feature} needs a newer release than broker {old[0]} last ran. Upgrade every broker first."
            )

    @property
    def features(self) -> dict[str, int]:
        """The level of each that every broker has, running or not."""
        nodes = [self.store.get(keys.node(each)).get("features", {}) for each in self.known_nodes]
        return {name: min((most, *(each.get(name, 0) for each in nodes))) for name, most in FEATURES.items()}

    def has_erased(self, erasure_id: str, node_id: int) -> bool:
        """A broker that was forgotten never serves again, so nobody waits for it."""
        is_forgotten = node_id != self.node_id and node_id not in self._members[keys.NODES]
        return is_forgotten or bool(self.store.get(keys.erased(erasure_id, node_id), {}).get("done"))

    def rack(self, node_id: int) -> str | None:
        rack: str | None = self.store.get(keys.node(node_id), {}).get("rack")
        return rack

    def has_full_disk(self, node_id: int) -> bool:
        return bool(self.store.get(keys.full(node_id)))

    def address(self, node_id: int, listener: str | None) -> BrokerAddress | None:
        """Where clients of that listener reach the broker. None is the listener for other brokers."""
        node = self.store.get(keys.node(node_id))
        found = node and node["listeners"].get(listener or node["peer_listener"])
        return BrokerAddress(*found) if found else None

    def topic(self, name: str) -> TopicMetadata:
        if topic := self.topics.get(name):
            return topic
        raise _MissingTopic(name[:_MAX_QUOTED], self._topic_names)

    def name_of(self, topic_id: str) -> str:
        if (topic := self.topics_by_id.get(topic_id)) and not topic.former_name:
            return topic.name
        raise UnknownTopicId(f"No topic has the id {topic_id!r}. It may have been deleted.")

    def partition(self, name: str, index: int) -> PartitionId:
        topic = self.topic(name)
        if not 0 <= index < len(topic.assignment):
            raise UnknownTopicOrPartition(
                f"Topic {name!r} has no partition {index}. Use one from 0 to {len(topic.assignment) - 1}."
            )
        return PartitionId(topic.id, index)

    def known(self, partitions: Iterable[tuple[str, int]]) -> Iterator[PartitionId]:
        """Those that exist, of these pairs of a topic's name and an index."""
        for name, index in partitions:
            if (topic := self.topics.get(name)) and 0 <= index < len(topic.assignment):
                yield PartitionId(topic.id, index)

    def exists(self, partition: PartitionId) -> bool:
        topic = self.topics_by_id.get(partition.topic_id)
        return topic is not None and 0 <= partition.partition < len(topic.assignment)

    def leaders(self, name: str) -> list[int | None]:
        """Of each of a topic's partitions. Empty if there is no such topic."""
        topic = self.topics.get(name)
        return [self.state(each).leader for each in topic.partitions] if topic else []

    def holders(self, topic: TopicMetadata) -> set[int]:
        """The brokers that have a copy of some partition, or may still have."""
        states = map(self.state, topic.partitions)
        return {node for state in states for node in (*state.replicas, *state.retired)}

    def assignments(self) -> dict[PartitionId, tuple[int, ...]]:
        """Every partition's replicas, as they will be once the reassignments under way have ended."""
        return {each: self.state(each).intended for each in self.all_partitions()}

    def all_partitions(self) -> Iterator[PartitionId]:
        return (partition for topic in self.topics_by_id.values() for partition in topic.partitions)

    def label(self, partition: PartitionId) -> str:
        return f"{self.topics_by_id[partition.topic_id].name}-{partition.partition}"

    def state(self, partition: PartitionId) -> PartitionState:
        if (state := self._states.get(partition)) is None:
            replicas = self.topics_by_id[partition.topic_id].assignment[partition.partition]
            stored = self.store.get(keys.partition(partition))
            state = self._states[partition] = PartitionState.of(replicas, stored)
        return state

    def start_offset(self, partition: PartitionId) -> int:
        if (stored := self.store.get(keys.start(partition))) is not None:
            return int(stored)
        topic = self.topics_by_id.get(partition.topic_id)
        return topic.first_offsets[partition.partition] if topic and topic.first_offsets else 0

    def being_restored(self, name: str) -> TopicMetadata | None:
        return next((each for each in self.formerly(name) if each.first_offsets), None)

    def keeping(self, topic_id: str) -> list[Undoable]:
        """The changes for whose sake the topic's removed records stay in its files."""
        return self._keeping.get(topic_id, [])

    def undo_starts(self, partition: PartitionId) -> dict[str, int]:
        """By the id of each of those, where the log started before it, if the start has moved since."""
        stored = self.store.get(keys.kept(partition), {}) if partition.topic_id in self._keeping else {}
        return {each.id: stored[each.id] for each in self.keeping(partition.topic_id) if each.id in stored}

    def kept_from(self, partition: PartitionId) -> int:
        return min((self.start_offset(partition), *self.undo_starts(partition).values()))

    def formerly(self, name: str) -> list[TopicMetadata]:
        return [each for each in self.deleted_topics.values() if each.former_name == name]

    def removable_below(self, partition: PartitionId) -> int:
        """How far every replica, running or not, has compacted. Only tombstones before that may go."""
        replicas = self.state(partition).replicas
        if len(replicas) == 1:
            return NEVER
        return min(int(self.store.get(keys.cleaned(partition, node), 0)) for node in replicas)

    def config(self, topic_id: str) -> TopicConfig:
        if (config := self._configs.get(topic_id)) is None:
            topic = self.topics_by_id[topic_id]
            config = resolve_topic(topic.overrides, self.layers, internal=topic.internal)
            if topic.former_name:
                config = replace(config, removal_paused=True, retention_hold_groups=())
            self._configs[topic_id] = config
        return config

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            with Waiter() as waiter:
                waiter.watch(self._watchers)
                await waiter.wait(None)

    def _apply(self, changed: Collection[str]) -> None:
        change = MetadataDelta(keys=changed)
        per_partition: dict[str, Callable[[PartitionId], None]] = {
            keys.STARTS: change.starts.append,
            keys.ARRIVALS: change.arrivals.append,
            keys.PARTITIONS: change.partitions.add,
            keys.CLEANED: change.partitions.add,
        }
        for key in changed:
            kind, _, rest = key.partition("/")
            change.kinds.add(kind)
            if kind == keys.TOPICS:
                change.partitions.update(self._load_topic(rest))
            elif note := per_partition.get(kind):
                topic_id, index, *_ = rest.split("/")
                note(PartitionId(topic_id, int(index)))
            elif kind == keys.ERASURES:
                self.erasures_ended += self.erasures.pop(rest, None) is not None
                if stored := self.store.get(key):
                    self.erasures[rest] = Erasure.of(stored)
            elif kind in self._members:
                members = self._members[kind]
                (members.add if key in self.store.entries else members.discard)(int(rest))
                if key == keys.ready(self.node_id) and self.store.get(key) == self.process_id:
                    self.own_incarnations.add(self.store.revision(key))
        if keys.UNDO in change.kinds:
            change.partitions.update(self._load_undoables(changed))
        for partition in change.partitions:
            self._states.pop(partition, None)
        if (
            keys.TOPICS in change.kinds and not self.broker_config.authorizer_class_name
        ):  # It would tell names.
            self._topic_names = SimilarNames(self.topics)
        if keys.SETTINGS in change.kinds:
            cluster, broker = (self.store.get(keys.settings(node), {}) for node in (None, self.node_id))
            self.layers = BrokerLayers(self.layers.static, cluster, broker)
            self.broker_config = resolve_broker(self.layers)
            self._configs.clear()
            change.partitions.update(self.all_partitions())
        for listener in list(self.listeners):
            listener(change)
        self._watchers.notify()

    def _load_topic(self, name: str) -> list[PartitionId]:
        touched = []
        if old := self.topics.pop(name, None) or self.deleted_topics.pop(name, None):
            if self.topics_by_id.get(old.id) is old:  # Else its new name has been loaded already.
                del self.topics_by_id[old.id]
            self._configs.pop(old.id, None)
            touched += old.partitions
        if stored := self.store.get(keys.topic(name)):
            assignment = tuple(map(tuple, stored["assignment"]))
            topic = TopicMetadata(
                name,
                stored["id"],
                assignment,
                stored["config"],
                stored.get("former_name"),
                stored.get("first_offsets", ()),
                stored.get("first_destruction", 0),
            )
            (self.deleted_topics if topic.former_name else self.topics)[name] = topic
            self.topics_by_id[topic.id] = topic
            self._configs.pop(topic.id, None)
            touched += topic.partitions
        return touched

    def _load_undoables(self, changed: Collection[str]) -> Iterator[PartitionId]:
        known, before, self._keeping = self.undoables, self._keeping, {}
        for key in (each for each in changed if each.startswith(f"{keys.UNDO}/")):
            known.pop(key.partition("/")[2], None)
            if stored := self.store.get(key):
                known[stored["id"]] = Undoable.of(stored)
        self.undoables = dict(sorted(known.items(), key=lambda pair: pair[1].number))
        for each in self.undoables.values():
            for topic_id in each.keeps:
                self._keeping.setdefault(topic_id, []).append(each)
        for topic_id in {*before, *self._keeping} & self.topics_by_id.keys():
            if before.get(topic_id) != self._keeping.get(topic_id):
                yield from self.topics_by_id[topic_id].partitions
