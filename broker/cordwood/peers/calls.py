"""Every call that one broker makes to another, with the types of its request and its reply.

They travel as msgpack, a named tuple as a list. Brokers of two releases call each other during an upgrade,
so a call keeps its name and shape for good. A new need gets a new call.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Generic, NamedTuple, TypeAlias, TypedDict, TypeVar, cast, get_args

from msgspec import DecodeError
from msgspec.msgpack import Decoder

from cordwood.cleaner.erasure import Found
from cordwood.cleaner.planner.oldest import Oldest
from cordwood.metadata.store import Entry
from cordwood_client.errors import InvalidRequest

Q = TypeVar("Q")
R = TypeVar("R")

Pair: TypeAlias = tuple[int, int]
Failure: TypeAlias = tuple[str, str]
"""An error's name and message."""

NOT_FIT_TO_JOIN = -1


@dataclass
class PeerCall(Generic[Q, R]):
    name: str

    def read_request(self, data: bytes) -> Q:
        return cast(Q, self._read(data, 0))

    def read_reply(self, data: bytes) -> R:
        return cast(R, self._read(data, 1))

    @functools.cached_property
    def _decoders(self) -> list[Decoder[Any]]:
        return [Decoder(each) for each in get_args(vars(self)["__orig_class__"])]

    def _read(self, data: bytes, side: int) -> object:
        try:
            return self._decoders[side].decode(data)
        except DecodeError as error:
            raise InvalidRequest(f"A broker's {self.name} message is malformed: {error}.") from None


class FetchPosition(NamedTuple):
    """Where one follower's copy of one partition stands."""

    topic_id: str
    partition: int
    leader_epoch: int
    end_offset: int
    last_epoch: int
    """Of the last batch that it holds."""
    durable_offset: int
    high_watermark: int
    state_revision: int
    """Of the partition's key as the follower sees it, or `NOT_FIT_TO_JOIN`."""
    wants_restart: bool


class ReplicaFetch(TypedDict):
    node: int
    incarnation: int
    wait_ms: float
    positions: list[FetchPosition]


class Answer(IntEnum):
    """The first item of a leader's answer for one partition. The rest are named below."""

    RECORDS = 0
    """The high watermark, batches (perhaps none), and the leader's epochs."""
    DIVERGED = 1
    """The leader's greatest epoch that is not above the follower's last, and where it ends (KIP-279)."""
    RESTART = 2
    """The offset to start again from, the producers as of there, and the leader's epochs."""
    LATER = 3
    """Why this broker cannot answer now."""


class CleanRequest(NamedTuple):
    topic: str
    work: list[Pair]
    """Each partition, and the offset that must be committed first: -1 for the end of its log."""


class ReplicaCleaned(NamedTuple):
    partition: int
    node_id: int
    records_removed: int
    bytes_removed: int
    log_start_offset: int
    log_end_offset: int


class ForecastRequest(NamedTuple):
    topic: str
    question: str
    about: Any
    partitions: list[tuple[int, dict[str, int]]]
    """Each with the committed offset of each group."""


class PositionsRequest(NamedTuple):
    topic: str | None
    """None for all."""
    shards: list[int] | None = None
    """The partitions of `__consumer_offsets` to ask. The first release names none: all led there."""


class GroupPosition(NamedTuple):
    group: str
    topic: str
    partition: int
    offset: int


class CommitsRequest(NamedTuple):
    topic: str
    topic_id: str
    partitions: int
    groups: list[str]


class Commits(NamedTuple):
    """One group's, for each partition of a topic. Both are 0 where it has none."""

    offsets: list[int]
    committed_ms: list[int]


class TopicUsage(NamedTuple):
    size_bytes: int = 0
    """Of what is readable."""
    held_bytes: int = 0
    bytes_per_second: float = 0


class VerifyRequest(NamedTuple):
    transactional_id: str
    producer: Pair
    partition: tuple[str, int]


class MarkersRequest(NamedTuple):
    producer: Pair
    commit: bool
    decided_at: Pair
    targets: list[tuple[str, int, int]]
    """Topic, partition and leader epoch."""


class OldestRequest(NamedTuple):
    topic_id: str
    starts: list[Pair]
    """The offset from which a partition counts, where that is not its start."""
    wanted_bytes: int
    stride: int
    by_arrival: bool
    held_from: list[Pair] | None
    """What may not go from each partition, if anything. None is what its own hold keeps."""


class BudgetProposal(NamedTuple):
    """The live settings as they would be. None is as they are."""

    cluster: dict[str, str] | None
    broker: dict[str, str] | None


class TombstonesRequest(NamedTuple):
    keys: list[bytes]
    partitions: list[tuple[str, int]]
    """By topic id. Each gets a tombstone for the keys that it holds."""
    by_hash: bool
    """And for those that the default partitioner sends there."""


class SearchResult(NamedTuple):
    in_logs: dict[str, Found]
    """By `topic-partition`."""
    set_aside: Found
    failures: list[str]


class SetAsideItem(NamedTuple):
    path: str
    topic: str
    size_bytes: int


class BrokerUsage(NamedTuple):
    size_bytes: int
    bytes_per_second: int
    """Of all its replicas: what they hold, and what they took lately."""
    total_bytes: int
    usable_bytes: int
    budget_bytes: int | None
    used_bytes: int | None
    moving: list[tuple[str, int, int]]
    """Topic id, partition and size of each of its replicas that has a reassignment."""


class LogMarks(NamedTuple):
    """Where a partition stands for a backup."""

    topic_id: str
    partition: int
    start_offset: int
    end_offset: int
    open_transactions: list[Pair]
    """Each producer's id, and its first offset."""
    leader: str
    """Differs after any election or restart."""
    size_bytes: int


PING = PeerCall[None, None]("ping")
REPLICATE = PeerCall[ReplicaFetch, list[tuple[int, tuple[Any, ...]]]]("replicate")
"""A follower's long poll. Gives an index into its positions and an `Answer`, for each that has news."""
MIRROR = PeerCall[int, tuple[int, dict[str, Entry]] | None]("mirror")
"""The metadata and its revision, if that is later than the one given."""

CLEAN = PeerCall[CleanRequest, list[ReplicaCleaned]]("clean")
FORECAST = PeerCall[ForecastRequest, list[dict[str, Any]]]("forecast")
FORECAST_MANY = PeerCall[list[ForecastRequest], list[list[dict[str, Any]]]]("forecast-many")
TOPIC_LIMITS = PeerCall[str, dict[str, int]]("topic-limits")
TOPIC_SIZES = PeerCall[None, dict[str, int]]("topic-sizes")
"""The bytes in the partitions that the broker leads, by topic id."""

CAPPED_SIZES = PeerCall[None, dict[str, TopicUsage]]("capped-sizes")
"""For the partitions that the broker leads, by the id of each topic that has a cap."""
OLDEST = PeerCall[OldestRequest, Oldest]("oldest")
BUDGET_CUTS = PeerCall[BudgetProposal, list[tuple[str, int, int]]]("budget-cuts")
"""Where each partition would start, by topic id, if the broker's disk budget changed so."""
SET_ASIDE = PeerCall[None, list[SetAsideItem]]("set-aside")

BROKER_USAGE = PeerCall[None, BrokerUsage]("broker-usage")
LOG_ENDS = PeerCall[list[str], list[tuple[str, int, int, int]]]("log-ends")
"""Topic id, partition, leader epoch and end offset, for what the broker leads of those topics."""
LOG_MARKS = PeerCall[list[str], list[LogMarks]]("log-marks")
"""For what the broker leads of the topics with those ids."""
DEFER_COMMITS = PeerCall[str, list[Pair]]("defer-commits")
"""Under that name, for a few seconds. Gives the shards, with their epochs, in which none is half done."""
RESUME_COMMITS = PeerCall[str, list[Pair]]("resume-commits")
"""Gives the shards that the broker still leads, if no commit has been decided since."""
WRITE_TOMBSTONES = PeerCall[TombstonesRequest, int]("write-tombstones")
SEARCH = PeerCall[dict[str, Any], SearchResult]("search")
"""Reads all of a broker's files that an erasure, in its stored form, would."""

SETTLE = PeerCall[None, None]("settle")
"""Returns once the broker has acted on the metadata as it is now."""
COMMIT_WRITES = PeerCall[None, None]("commit-writes")
CATCH_UP_WITH_CLOCK = PeerCall[None, None]("catch-up-with-clock")
FINISH_CLOCK_JUMP = PeerCall[None, None]("finish-clock-jump")

GROUP_POSITIONS = PeerCall[PositionsRequest, list[GroupPosition | None]]("group-positions")
"""None stands for a shard that did not answer."""
COMMITS = PeerCall[CommitsRequest, list[Commits]]("commits")
"""For groups that the broker coordinates. It fails unless it is sure of all of them."""
LAPSED_GROUPS = PeerCall[str, list[str]]("lapsed-groups")
"""Those whose positions in a topic are only remembered, since their offsets have expired."""
DESCRIBE_GROUP = PeerCall[str, dict[str, Any]]("describe-group")
"""The state and members of a group that the broker coordinates."""
LIST_GROUPS = PeerCall[list[int], Sequence[Sequence[str]]]("list-groups")
LIST_TRANSACTIONS = PeerCall[list[int], Sequence[tuple[str, int, str, int]]]("list-transactions")
VERIFY_TRANSACTION = PeerCall[VerifyRequest, Pair]("verify-transaction")
"""Gives the point in the coordinator's log at which the partition was in the transaction (KIP-890)."""
ADD_TO_TRANSACTION = PeerCall[VerifyRequest, Pair]("add-to-transaction")
"""The same, after adding the partition to it."""
WRITE_MARKERS = PeerCall[MarkersRequest, list[Failure | None]]("write-markers")
