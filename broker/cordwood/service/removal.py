"""Removing records on request: delete-records, and running the cleaner now."""

from collections.abc import Callable
from functools import partial

from cordwood import forecast
from cordwood.cleaner import Removal
from cordwood.cleaner.planner.verdicts import Remove, Requested
from cordwood.forecast import Reply
from cordwood.node.cleaning import Cleaning
from cordwood.node.group_positions import group_positions
from cordwood.node.node import Node
from cordwood.node.topics import require_removable
from cordwood.peers.calls import ReplicaCleaned
from cordwood.replica.replica import Replica
from cordwood.service.access import AclOperation, Principal, Resource, authorize
from cordwood.storage import LogView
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
            replica = self._leader(topic, partition)
            if removal := await replica.examine(partial(_requested, replica, before)):
                if not await node.recorder.commit_moves([removal], principal.description):
                    continue
                replica.offered_starts.clear()
            return replica.log.start_offset
        raise RequestTimedOut(f"The start of {topic}-{partition} kept moving. Try again.")

    async def dry_run_delete_records(
        self, principal: Principal, topic: str, partition: int, before: int
    ) -> Reply:
        authorize(principal, AclOperation.DESCRIBE, Resource.topic(topic))
        node, replica = self._node, self._leader(topic, partition)
        found = await group_positions(node.metadata, node.peers, topic)
        positions = {group: each[partition] for group, each in found.by_group().items() if partition in each}

        def rehearse(view: LogView) -> Reply:
            removal = _requested(replica, before, view)
            start, end = view.start_offset, removal.verdict.end if removal else view.start_offset
            unread = {group: view.count_records(max(at, start), end) for group, at in positions.items()}
            lost = (removal.records, removal.size_bytes) if removal else (0, 0)
            report = forecast.deletion_dry_run(
                replica.log.name, f"it would start at offset {end}", *lost, unread, all_groups=found.complete
            )
            return {"topic": topic, "partition": partition, "new_start_offset": end, **report}

        return await replica.examine(rehearse)

    async def clean(
        self, principal: Principal, topic: str, warn: Callable[[str], None] = lambda _: None
    ) -> list[ReplicaCleaned]:
        """Roll each replica and apply its policy now, whatever the dirty ratio. Lags and horizons hold."""
        authorize(principal, AclOperation.DELETE, Resource.topic(topic))
        cleaned, metadata = await self._cleaning.clean(topic, warn), self._node.metadata
        if known := metadata.topics.get(topic):
            if metadata.config(known.id).removal_paused:
                warn(f"Removal is paused for {topic}, so nothing was removed.")
            elif metadata.keeping(known.id):
                warn(
                    f"A change to {topic} can still be undone, so it is not compacted, and its files keep "
                    "what was removed. `cordwood undo --discard` ends that."
                )
        return cleaned

    def _leader(self, topic: str, partition: int) -> Replica:
        node = self._node
        if node.metadata.topic(topic).internal:
            raise InvalidTopic(f"Cannot delete records of internal topic {topic}.")
        replica = node.replicas.leader(node.metadata.partition(topic, partition))
        if not replica.knows_its_end:
            raise OffsetNotAvailable(f"{replica.log.name} has a new leader that is catching up. Try again.")
        return replica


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
    require_removable(name.rpartition("-")[0], config)
    return Removal.of(replica.partition, Remove(view.start_offset, end, Requested()), view, config)
