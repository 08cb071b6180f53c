"""Reading broker time, and advancing the simulated clock."""

import asyncio
import logging
from collections.abc import Callable
from typing import NamedTuple

from cordwood.metadata import keys
from cordwood.node.node import Node
from cordwood.peers.abandonment import note_connection, require_caller
from cordwood.peers.calls import CATCH_UP_WITH_CLOCK, COMMIT_WRITES, FINISH_CLOCK_JUMP, PeerCall
from cordwood.replica.replica import await_commits
from cordwood.service.access import CLUSTER, AclOperation, Principal, authorize, require_sign_in
from cordwood.service.groups import Groups
from cordwood_client.errors import CordwoodError, InvalidRequest, PolicyViolation, RequestTimedOut

logger = logging.getLogger(__name__)

_COMMIT_SECONDS = 5
_MAX_OFFSET_YEARS = 1000
_MAX_OFFSET_MS = _MAX_OFFSET_YEARS * 365 * 86_400_000


class ClockReading(NamedTuple):
    now_ms: int
    offset_ms: int
    """How far broker time is ahead of wall time."""
    simulated: bool


class ClockControl:
    def __init__(self, node: Node, groups: Groups) -> None:
        self._node = node
        node.peers.serve(COMMIT_WRITES, self._commit_writes)
        node.peers.serve(CATCH_UP_WITH_CLOCK, lambda _: node.catch_up_with_clock())
        node.peers.serve(FINISH_CLOCK_JUMP, lambda _: groups.expire())

    def now(self, principal: Principal) -> ClockReading:
        require_sign_in(principal)
        clock = self._node.clock
        return ClockReading(clock.now_ms(), clock.offset_ms, self._node.simulated_clock)

    async def advance(
        self, principal: Principal, duration_ms: int, warn: Callable[[str], None] = lambda _: None
    ) -> ClockReading:
        """Move broker time on, and return once every broker that answers has done what came due on the way.

        Once the clock has moved nothing is raised, since an error would invite a second jump.
        """
        authorize(principal, AclOperation.ALTER, CLUSTER)
        if not self._node.simulated_clock:
            raise PolicyViolation(
                "This broker runs on the real clock, since advancing it would delete data early. "
                "Start a broker with --simulated-clock, on data that you can lose."
            )
        if duration_ms < 0:
            raise InvalidRequest("The clock only moves forward. Give a duration of 0 or more.")
        failed: dict[int, CordwoodError] = {}
        await self._on_every_broker(COMMIT_WRITES, failed)
        offset_ms = await self._raise_offset(duration_ms)
        logger.info("Advanced the clock by %d ms, to %d ms ahead of wall time", duration_ms, offset_ms)
        note_connection(lambda: True)  # A jump that has begun is finished, whoever waits for it.
        await self._on_every_broker(CATCH_UP_WITH_CLOCK, failed)
        if len(self._node.metadata.known_nodes) > 1:
            # Tombstones that waited for the other replicas to compact can go now.
            await self._on_every_broker(CATCH_UP_WITH_CLOCK, failed)
        # Last, or a group's offsets could expire before another broker's history says what it left unread.
        await self._on_every_broker(FINISH_CLOCK_JUMP, failed)
        for node_id, error in sorted(failed.items()):
            # It reads the offset from the store when it is back.
            warning = f"The clock has moved, but broker {node_id} may have yet to do what came due. {error}"
            logger.warning("%s", warning)
            warn(warning)
        return self.now(principal)

    async def _raise_offset(self, duration_ms: int) -> int:
        store = self._node.metadata.store
        try:
            # A write that is sent to a store which does not answer may land at any later time.
            await store.catch_up()
        except RequestTimedOut as error:
            raise RequestTimedOut(f"The clock has not moved. {error}") from None
        while True:
            offset_ms = store.get(keys.CLOCK_OFFSET, 0) + duration_ms
            if offset_ms > _MAX_OFFSET_MS:
                raise InvalidRequest(
                    f"The clock can be at most {_MAX_OFFSET_YEARS:,} years ahead. Give a shorter duration."
                )
            require_caller()
            try:
                if await store.commit({keys.CLOCK_OFFSET: offset_ms}, store.unchanged(keys.CLOCK_OFFSET)):
                    return int(offset_ms)
            except RequestTimedOut as error:
                raise RequestTimedOut(
                    f"The clock may have moved, or may yet: read it before you advance it again. {error}"
                ) from None

    async def _commit_writes(self, _: None) -> None:
        """What was acknowledged before a jump must age with it, even if it was not yet committed."""
        await await_commits(self._node.replicas.held.values(), _COMMIT_SECONDS)
        await self._node.arrivals.stored()
        await self._node.holds.refresh()

    async def _on_every_broker(
        self, operation: PeerCall[None, None], failed: dict[int, CordwoodError]
    ) -> None:
        """A broker that fails is added to `failed`, and is not waited for again."""
        node = self._node

        async def ask(node_id: int) -> None:
            try:
                await node.peers.call_while_alive(node_id, operation, None)
            except CordwoodError as error:
                failed[node_id] = error

        await asyncio.gather(*map(ask, {node.node_id, *node.metadata.running_nodes} - failed.keys()))
