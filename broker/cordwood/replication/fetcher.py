"""The long polls by which this broker copies from one leader.

A request costs both sides time for each partition that it names. So the busy partitions have a poll of their
own, and a write does not pay for a thousand idle ones. A partition that changes sides is briefly in both.
The other poll waits the longer the more it names, which delays nothing, since any write ends the wait.
"""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeAlias

from cordwood.config import BrokerConfig
from cordwood.metadata import keys
from cordwood.metadata.cache import MetadataCache
from cordwood.peers.calls import REPLICATE, ReplicaFetch
from cordwood.peers.client import PeerConnection
from cordwood.peers.dispatch import Peers
from cordwood.platform import Clock
from cordwood.platform.tasks import RETRY_SECONDS, BackgroundTasks
from cordwood.replication.follower import Follower
from cordwood_client.errors import CordwoodError

logger = logging.getLogger(__name__)

_CALL_SECONDS = 5
_BUSY_SECONDS = 5
_BRIEF_WAIT_SECONDS = 0.02
_PARTITIONS_PER_WAIT = 25
_POLLS_PER_LAG = 6


def poll_seconds(partitions: int, config: BrokerConfig) -> float:
    """How long a poll for that many partitions, all in sync, may wait. They must never seem to lag."""
    usual_ms = config.replica_fetch_wait_max_ms
    longer_ms = min(
        usual_ms * partitions / _PARTITIONS_PER_WAIT, config.replica_lag_time_max_ms / _POLLS_PER_LAG
    )
    return max(usual_ms, longer_ms) / 1000


class FetchSets:
    """Which poll names a partition. One lets it go only once the other has taken it on."""

    def __init__(self) -> None:
        self._busy: set[Follower] = set()
        self._quiet: set[Follower] = set()

    def choose_busy(self, followers: list[Follower], now: float) -> list[Follower]:
        since, only_here = now - _BUSY_SECONDS, self._busy - self._quiet
        chosen = [follower for follower in followers if follower.appended_at > since or follower in only_here]
        self._busy = set(chosen)
        return chosen

    def choose_quiet(self, followers: list[Follower], now: float) -> list[Follower]:
        since = now - _BUSY_SECONDS
        chosen = [
            follower for follower in followers if follower.appended_at <= since or follower not in self._busy
        ]
        self._quiet = set(chosen)
        return chosen


_Choice: TypeAlias = Callable[[list[Follower], float], list[Follower]]


class ReplicaFetcher:
    def __init__(
        self, leader: int, metadata: MetadataCache, peers: Peers, tasks: BackgroundTasks, clock: Clock
    ) -> None:
        self._clock = clock
        self._leader = leader
        self._metadata = metadata
        self._peers = peers
        self._followers: list[Follower] = []
        self._terms: set[object] = set()
        self._waits: dict[asyncio.Timeout, None] = {}
        self._is_failing = False
        sides = FetchSets()
        for choose in (sides.choose_busy, sides.choose_quiet):
            tasks.start(self._run(choose))

    def assign(self, followers: list[Follower]) -> None:
        """Cut the current waits short if the next requests would say something new."""
        incarnation = self._metadata.store.revision(keys.ready(self._metadata.node_id))
        terms: set[object] = {(each, each.replica.state, each.checked, incarnation) for each in followers}
        if terms != self._terms:
            self._terms, self._followers = terms, followers
            for wait in self._waits:
                if not wait.expired():
                    wait.reschedule(0)

    async def _run(self, choose: _Choice) -> None:
        connection = self._peers.connection(self._leader, REPLICATE)
        try:
            await self._fetch_forever(connection, choose)
        finally:
            await connection.close()

    async def _fetch_forever(self, connection: PeerConnection[ReplicaFetch, Any], choose: _Choice) -> None:
        turn = 0
        while True:
            try:
                chosen = choose(self._followers, self._clock.monotonic())
                # A reply has limited room, so the partitions take turns to be first.
                turn = (turn + 1) % max(1, len(chosen))
                await self._fetch(connection, chosen[turn:] + chosen[:turn])
            except Exception as error:
                if not self._is_failing:
                    expected = isinstance(error, CordwoodError)
                    logger.warning(
                        "Cannot copy from broker %d: %s", self._leader, error, exc_info=not expected
                    )
                self._is_failing = True
                async with self._interruptible():
                    await asyncio.sleep(RETRY_SECONDS)

    @contextlib.asynccontextmanager
    async def _interruptible(self) -> AsyncIterator[None]:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None) as wait:
                self._waits[wait] = None
                try:
                    yield
                finally:
                    del self._waits[wait]

    async def _fetch(self, connection: PeerConnection[ReplicaFetch, Any], chosen: list[Follower]) -> None:
        metadata, now = self._metadata, self._clock.monotonic()
        pauses = {each: each.pause_seconds(now) for each in chosen if each.leader == self._leader}
        followers = [follower for follower, seconds in pauses.items() if seconds <= 0]
        paused = [seconds for seconds in pauses.values() if seconds > 0]
        may_rest = all(metadata.node_id in follower.replica.state.isr for follower in followers)
        seconds = min([poll_seconds(len(followers) if may_rest else 0, metadata.broker_config), *paused])
        positions = [follower.position() for follower in followers]
        if any(position.durable_offset < position.end_offset for position in positions):
            seconds = min(seconds, _BRIEF_WAIT_SECONDS)  # The leader awaits word of the sync.
        request: ReplicaFetch = {
            "node": metadata.node_id,
            "incarnation": metadata.store.revision(keys.ready(metadata.node_id)),
            "wait_ms": seconds * 1000,
            "positions": positions,
        }
        answers, erasures_ended = [], metadata.erasures_ended
        async with self._interruptible():
            if followers:
                answers = await connection.call(request, seconds=seconds + _CALL_SECONDS)
                self._is_failing = False
            else:
                await connection.close()
                await asyncio.sleep(max(seconds, _BRIEF_WAIT_SECONDS))
        for index, answer in answers:
            await followers[index].apply(positions[index], answer, erasures_ended)
        # The next request is the acknowledgement, so it waits for the disk.
        for index, _ in answers:
            await followers[index].replica.flusher.caught_up()
