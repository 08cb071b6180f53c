"""What a follower asks of its leader, and the answers. They travel as msgpack lists."""

from enum import IntEnum
from typing import NamedTuple

REPLICATE = "replicate"
NOT_FIT_TO_JOIN = -1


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


class Answer(IntEnum):
    """The first item of each partition's answer. The rest are named below."""

    RECORDS = 0
    """The high watermark, batches (perhaps none), and the leader's epochs."""
    DIVERGED = 1
    """The leader's greatest epoch that is not above the follower's last, and where it ends."""
    RESTART = 2
    """The offset to start again from, the producers as of there, and the leader's epochs."""
    LATER = 3
    """Why this broker cannot answer now."""
