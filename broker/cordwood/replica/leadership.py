"""What a leader knows of its followers in one epoch, and what follows from it. No I/O, and no clock."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from cordwood.config import TopicConfig
from cordwood.metadata.partition_state import PartitionState, with_isr

Credential = tuple[int, int]
"""A follower's incarnation, and the revision of the partition's state under which it reported its log sound.

A fetch may be delayed for any time. It admits its sender only while neither has changed.
"""

RETRY_WINDOW_SECONDS = 10
"""How long after a refusal its batch is expected again."""


@dataclass(slots=True)
class FollowerProgress:
    credential: Credential
    offset: int
    """The follower holds the leader's log up to here, durably. Under one credential it never falls."""
    caught_up_at: float
    """The last time at which it is known to have held the whole log. Never after `fetched_at`."""
    fetched_at: float
    log_end_then: int
    """The leader's end offset at `fetched_at`."""


@dataclass(slots=True)
class Leadership:
    epoch: int
    start_offset: int
    """Where the log ended when the epoch began. An earlier leader may have committed up to here."""
    began_at: float
    followers: dict[int, FollowerProgress] = field(default_factory=dict)
    """Only from fetches of this epoch whose log agreed with ours (KIP-101)."""
    proposed: PartitionState | None = None
    """A change of the in-sync set that may or may not have been stored. At most one at a time (KIP-497)."""
    refused_at: float | None = None
    """When a write was last refused with a retriable error, here or by the leader before."""

    def expects_retries(self, now: float) -> bool:
        if self.refused_at is not None and now >= self.refused_at + RETRY_WINDOW_SECONDS:
            self.refused_at = None
        return self.refused_at is not None

    def note_fetch(self, node: int, credential: Credential, offset: int, log_end: int, now: float) -> None:
        """`offset` is where the follower's durable log ends, and agrees with ours."""
        before = self.followers.get(node)
        if before and before.credential == credential and before.offset > offset:
            return  # It was overtaken by a later one.
        caught_up_at = before.caught_up_at if before else self.began_at
        if offset >= log_end:
            caught_up_at = now
        elif before and offset >= before.log_end_then:
            # Under steady writes a follower is never at the end, only where the end was.
            caught_up_at = before.fetched_at
        self.followers[node] = FollowerProgress(credential, offset, caught_up_at, now, log_end)

    def high_watermark(self, state: PartitionState, own_offset: int, config: TopicConfig) -> int:
        """What may be committed now. 0 if nothing more may."""
        if not state.can_commit(config) or (self.proposed and self.proposed.eligible):
            return 0
        offset = own_offset
        for node in (*state.isr, *self.proposed.isr) if self.proposed else state.isr:
            if node != state.leader:
                offset = min(offset, self.followers[node].offset if node in self.followers else 0)
        return offset

    def wanted(
        self,
        state: PartitionState,
        high_watermark: int,
        credentials: Mapping[int, Credential],
        config: TopicConfig,
        stale_at: float,
    ) -> PartitionState:
        """The state with the in-sync set as it should be. One last caught up before `stale_at` is out."""
        isr = []
        for node in state.replicas:
            progress = self.followers.get(node)
            keeps_up = (progress.caught_up_at if progress else self.began_at) >= stale_at
            may_join = (
                progress is not None
                and progress.credential == credentials.get(node)
                and progress.offset >= max(high_watermark, self.start_offset)
            )
            if node == state.leader or (keeps_up and (node in state.isr or may_join)):
                isr.append(node)
        return with_isr(state, isr, config)
