"""Asks the group coordinators of the cluster what their groups have committed."""

import asyncio
import contextlib
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from cordwood.metadata.cache import OFFSETS_TOPIC, MetadataCache
from cordwood.peers.calls import GROUP_POSITIONS, GroupPosition, PositionsRequest
from cordwood.peers.dispatch import Peers
from cordwood_client.errors import CordwoodError

POSITIONS_SECONDS = 2

Positions: TypeAlias = Mapping[str, Mapping[int, int]]
"""For each group, its committed offset in each partition of one topic."""


class GroupPositions(NamedTuple):
    rows: list[GroupPosition]
    complete: bool
    """Whether every coordinator answered."""

    def by_group(self) -> Positions:
        """For the positions in one topic."""
        found: dict[str, dict[int, int]] = {}
        for group, _, index, offset in self.rows:
            offsets = found.setdefault(group, {})
            if offset >= 0:
                offsets[index] = offset
        return found


async def group_positions(metadata: MetadataCache, peers: Peers, topic: str | None) -> GroupPositions:
    """In one topic, or in all."""
    led: dict[int | None, list[int]] = {}
    for index, leader in enumerate(metadata.leaders(OFFSETS_TOPIC)):
        led.setdefault(leader, []).append(index)

    async def ask(node_id: int | None) -> list[GroupPosition | None]:
        with contextlib.suppress(CordwoodError):
            if node_id is not None:
                request = PositionsRequest(topic, led[node_id])
                return await peers.call(node_id, GROUP_POSITIONS, request, seconds=POSITIONS_SECONDS)
        return [None]

    rows = [row for rows in await asyncio.gather(*map(ask, led)) for row in rows]
    return GroupPositions(list(filter(None, rows)), None not in rows)
