"""The values that the client hands to its user."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Reply = Mapping[str, Any]
T = TypeVar("T", bound="DataclassInstance")


class TopicPartition(NamedTuple):
    topic: str
    partition: int

    def __str__(self) -> str:
        return f"{self.topic}-{self.partition}"


class Record(NamedTuple):
    """A record that was read. After the topic and partition, the fields are in the order of the protocol."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: tuple[tuple[str, bytes | None], ...]
    timestamp_type: int
    """0 for CreateTime, 1 for LogAppendTime."""
    leader_epoch: int


class RecordMetadata(NamedTuple):
    """Where a record was written."""

    topic: str
    partition: int
    offset: int
    timestamp: int


class GroupMetadata(NamedTuple):
    """For whom a producer commits offsets. With the group's id alone, no membership is checked."""

    group_id: str
    member_id: str = ""
    generation: int = -1
    instance_id: str | None = None


@dataclass(frozen=True, slots=True)
class Broker:
    id: int
    host: str
    port: int
    rack: str | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class Reassignment:
    """`replicas` are the target, and then those that it is `removing`."""

    replicas: tuple[int, ...]
    adding: tuple[int, ...]
    removing: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Partition:
    partition: int
    leader: int | None
    leader_epoch: int
    replicas: tuple[int, ...]
    isr: tuple[int, ...]
    eligible: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Topic:
    name: str
    id: str
    internal: bool
    partitions: tuple[Partition, ...]

    @classmethod
    def from_reply(cls, reply: Reply) -> Self:
        entries = sorted(reply["partitions"], key=lambda entry: entry["partition"])
        partitions = tuple(from_fields(Partition, entry) for entry in entries)
        return cls(reply["name"], reply["id"], reply["internal"], partitions)

    def topic_partitions(self) -> list[TopicPartition]:
        return [TopicPartition(self.name, each.partition) for each in self.partitions]


@dataclass(frozen=True, slots=True)
class ConfigSynonym:
    name: str
    value: str | None
    source: str


@dataclass(frozen=True, slots=True)
class ConfigEntry:
    """A setting's value, and where it comes from. `synonyms` lists its other sources, strongest first."""

    name: str
    value: str | None
    type: str
    source: str
    read_only: bool
    sensitive: bool
    synonyms: tuple[ConfigSynonym, ...]

    @classmethod
    def from_reply(cls, reply: Reply) -> Self:
        synonyms = tuple(from_fields(ConfigSynonym, entry) for entry in reply["synonyms"])
        return from_fields(cls, {**reply, "synonyms": synonyms})

    @property
    def typed_value(self) -> str | int | float | bool | None:
        """The value as a number or boolean, if it is one. A list stays a string with commas."""
        if self.value is None:
            return None
        if self.type in ("int", "long"):
            return int(self.value)
        if self.type == "double":
            return float(self.value)
        return self.value.lower() == "true" if self.type == "boolean" else self.value


@dataclass(frozen=True, slots=True)
class LogDir:
    """A broker's data directory, with the bytes that each partition takes in it."""

    node_id: int
    path: str
    sizes: Mapping[TopicPartition, int]
    set_aside: Mapping[str, int] = field(default_factory=dict, compare=False)
    """The bytes in each folder or file that is part of no log, by its path."""
    total_bytes: int | None = field(default=None, compare=False)
    usable_bytes: int | None = field(default=None, compare=False)
    """These two are of the file system."""
    budget_bytes: int | None = field(default=None, compare=False)
    used_bytes: int | None = field(default=None, compare=False)
    """These two are None without `cordwood.disk.budget`."""


@dataclass(frozen=True, slots=True)
class CleanResult:
    """What one broker removed from one partition."""

    partition: int
    node_id: int
    records_removed: int
    bytes_removed: int
    log_start_offset: int
    log_end_offset: int


@dataclass(frozen=True, slots=True)
class GroupListing:
    group_id: str
    protocol_type: str
    """`consumer`, or empty for a group that only stores offsets. Other programs bring types of their own."""
    state: str
    type: str = "classic"
    """Its protocol: `classic` or `consumer`."""


@dataclass(frozen=True, slots=True)
class GroupMember:
    member_id: str
    instance_id: str | None
    client_id: str
    client_host: str
    topics: tuple[str, ...]
    partitions: tuple[TopicPartition, ...]
    type: str = "classic"
    epoch: int | None = None
    target: tuple[TopicPartition, ...] | None = None
    """What it is to read once the group has settled. This and `epoch` are None in a classic group."""


@dataclass(frozen=True, slots=True)
class Group:
    """A classic one shows its strategy, and its members' topics and partitions, only while it is stable."""

    group_id: str
    protocol_type: str
    state: str
    """`Empty`, `PreparingRebalance`, `CompletingRebalance`, `Assigning`, `Reconciling` or `Stable`."""
    strategy: str | None
    generation: int
    coordinator: Broker
    members: tuple[GroupMember, ...]
    type: str = "classic"
    assignment_epoch: int | None = None


def from_fields(cls: type[T], reply: Reply) -> T:
    """Build a dataclass from a reply, leaving out any fields that a newer broker added."""
    return cls(**{each.name: reply[each.name] for each in fields(cls) if each.name in reply})
