"""Removing records on request: delete-records, and running the cleaner now."""

from collections.abc import Callable
from functools import partial

from cordwood.cleaner import Removal
from cordwood.cleaner.planner.verdicts import Remove, Requested
from cordwood.node.cleaning import Cleaning
from cordwood.node.node import Node
from cordwood.peers.calls import ReplicaCleaned
from cordwood.replica.replica import Replica
from cordwood.service.access import AclOperation, Principal, Resource, authorize
from cordwood.storage import LogView, StaleView
from cordwood_client.errors import (
    InvalidTopic,
    OffsetNotAvailable,
    OffsetOutOfRange,
    PolicyViolation,
    RequestTimedOut,
)

EVERYTHING = -1
_ATTEMPTS = 20


class Removals:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._cleaning = Cleaning(node)

    async def delete_records(self, principal: Principal, topic: str, partition: int, before: int) -> int:
        """Move the start of the log up to `before`, durably, and return where it then is."""
        authorize(principal, AclOperation.DELETE, Resource.topic(topic))
        node = self._node
        for _ in range(_ATTEMPTS):
            if node.metadata.topic(topic).internal:
                raise InvalidTopic(f"Cannot delete records of internal topic {topic}.")
            replica = node.replicas.leader(node.metadata.partition(topic, partition))
            if not replica.knows_its_end:
                raise OffsetNotAvailable(
                    f"{replica.log.name} has a new leader that is catching up. Try again."
                )
            try:
                if removal := await replica.examine(partial(_requested, replica, before)):
                    await node.recorder.commit_moves([removal], principal.description)
                    replica.offered_starts.clear()
                    node.cleaner.wake(replica.cleaner_state)
                return replica.log.start_offset
            except StaleView:
                continue
        raise RequestTimedOut(f"The start of {topic}-{partition} kept moving. Try again.")

    async def clean(
        self, principal: Principal, topic: str, warn: Callable[[str], None] = lambda _: None
    ) -> list[ReplicaCleaned]:
        """Roll each replica and apply its policy now, whatever the dirty ratio. Lags and horizons hold."""
        authorize(principal, AclOperation.DELETE, Resource.topic(topic))
        return await self._cleaning.clean(topic, warn)


def _requested(replica: Replica, before: int, view: LogView) -> Removal | None:
    name, config = replica.log.name, replica.log.config
    if config.compact and not config.delete:
        raise PolicyViolation(
            f"Records of partition {name} can not be deleted due to the configured policy. Add delete to its "
            "cleanup.policy, or write tombstones."
        )
    if not EVERYTHING <= before <= view.high_watermark:
        raise OffsetOutOfRange(
            f"Cannot delete the records of {name} before offset {before}. Give an offset from 0 to "
            f"{view.high_watermark}, or -1 for all of them."
        )
    end = min(view.high_watermark if before == EVERYTHING else before, view.stable_offset)
    if end <= view.start_offset:
        return None
    return Removal.of(replica.partition, Remove(view.start_offset, end, Requested()), view, config)
