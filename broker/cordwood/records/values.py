"""The values that the compiled kernel and its Python twin both take and return."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from cordwood.records.codecs import Codec

MAX_KEYS = 2**30
"""The most keys that one key map holds."""
MAX_OFFSET_SPAN = 2**32
"""A key map stores offsets in 32 bits, counted from that of its first key."""
DIGEST_BYTES = 16
"""Of a key's hash, and of the secret that goes into it."""
HASH_COUNT = 2**62
"""Each key has a hash below this, by which a key map can be told to take only some."""
MAX_VERSION_DIGITS = 18
NO_VERSION = -(2**63)
"""Of a record that lacks the header, or has something else than a number in it."""


class Ranking(NamedTuple):
    """What makes a record the latest of its key, before its offset does."""

    header: bytes | None
    """The one that holds a version. None is the record's timestamp."""


class Fault(StrEnum):
    LENGTH = "length under the minimum"
    MAGIC = "wrong magic byte"
    CHECKSUM = "checksum mismatch"
    COUNT = "negative offset delta or record count"
    OFFSET = "wrong base offset"
    EPOCH = "wrong leader epoch"


class Verified(NamedTuple):
    size: int
    """Bytes of whole, sound batches at the start of the data."""
    next_offset: int
    fault: str | None
    """What is wrong with the batch at `size`. None if the data ends there, or holds only part of it."""


class SegmentSummary(NamedTuple):
    """What appending to a segment must remember. Timestamps and their offset are -1 until there is one."""

    size: int
    next_offset: int
    records: int
    """Control records are not counted."""
    first_timestamp: int
    """The first batch's max timestamp."""
    max_timestamp: int
    max_timestamp_offset: int
    """The last offset of the first batch that reached `max_timestamp`."""
    earliest_horizon: int
    unindexed_bytes: int
    sparse_entries: int
    """Offset entries that the index interval called for."""
    indexed_timestamp: int
    """The last one put in the time index."""
    gaps: int
    """Batches that do not start where the one before ended. Each has an offset entry."""
    untimed: int
    """Batches whose max timestamp is negative, which means that they have none."""

    @classmethod
    def empty(cls, base_offset: int) -> "SegmentSummary":
        return cls(0, base_offset, 0, -1, -1, -1, -1, 0, 0, -1, 0, 0)


@dataclass(frozen=True, slots=True)
class AdmissionRules:
    partition: str
    """A label for messages, such as "orders-0"."""
    max_message_bytes: int
    require_keys: bool
    log_append_time: bool
    before_max_ms: int
    after_max_ms: int
    codec: Codec | None = None
    """None keeps the producer's."""
    level: int | None = None

    def timely(self, now_ms: int) -> tuple[int, int]:
        """The earliest and the latest timestamp that a record may bear."""
        return max(now_ms - self.before_max_ms, -(2**63)), min(now_ms + self.after_max_ms, 2**63 - 1)


class Flaw(Enum):
    """Why a client's batch is refused, in the order in which Kafka looks."""

    MAGIC = auto()
    LENGTH = auto()
    NOT_ONE_BATCH = auto()
    BASE_OFFSET = auto()
    SIZE = auto()
    CHECKSUM = auto()
    EMPTY = auto()
    COUNT = auto()
    CONTROL = auto()
    SEQUENCE = auto()
    NO_PRODUCER = auto()
    RECORDS = auto()
    APPEND_TIME = auto()
    TIMESTAMP = auto()
    KEY = auto()


class Ruling(NamedTuple):
    flaw: Flaw | None = None
    timestamp: int = -1
    """That of the record at fault, or else the newest."""
    place: int = -1
    """The index of the first record at fault."""


@dataclass(frozen=True, slots=True)
class CompactionRules:
    end_offset: int
    """Records at or past it are untouched."""
    now_ms: int
    horizon_ms: int
    """The delete horizon for a batch that keeps a tombstone, has none yet, and ends below `end_offset`."""
    removable_below: int
    """An expired tombstone or marker goes only if its batch ends below this offset."""
    drop_keyless: bool
    keep_headers: frozenset[int]
    """Last offsets of the batches whose header must stay even without records."""
    erases: bool = False
    """Every header stays, and no tombstone gets a horizon."""


def segment_overflow() -> ValueError:
    return ValueError("A segment's positions and relative offsets must fit in 31 bits.")
