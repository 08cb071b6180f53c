"""Writing a client's batch to a partition."""

import asyncio
import time
from typing import NamedTuple

from cordwood.cluster import Node, Replica
from cordwood.cluster.catalog import ensure_topic
from cordwood.cluster.metadata import INTERNAL_TOPICS
from cordwood.cluster.topics import NewTopic, check_name
from cordwood.config import resolve_topic
from cordwood.platform import BrokerClock
from cordwood.records import HEADER_SIZE, Buffer, admit, read_header, shift_timestamps
from cordwood.records.header import CHECKSUMMED_FROM, TRANSACTIONAL
from cordwood.service.access import Role, require
from cordwood.service.monitor_traffic import Traffic
from cordwood.storage import admission_rules
from cordwood_client.errors import (
    InvalidRequiredAcks,
    InvalidTopic,
    NotLeaderOrFollower,
    RequestTimedOut,
    TopicAuthorizationFailed,
    TransactionalIdAuthorizationFailed,
)

ACKS_ALL = -1
_WALL_TIME_WINDOW_MS = 60_000
_FLAGS_AT = CHECKSUMMED_FROM + 1
"""The low byte of a batch's attributes."""


class Produced(NamedTuple):
    base_offset: int
    log_append_time: int | None
    log_start_offset: int
    commit: asyncio.Future[None] | None
    """Still to be waited for, with `acknowledged`."""

    async def acknowledged(self, timeout_ms: int) -> None:
        if (commit := self.commit) is None:
            return None
        if commit.done():  # One sync commits many batches.
            return commit.result()
        timer = commit.get_loop().call_later(timeout_ms / 1000, _time_out, commit, timeout_ms)
        try:
            await commit
        finally:
            timer.cancel()


def _time_out(commit: asyncio.Future[None], timeout_ms: int) -> None:
    if not commit.done():
        commit.set_exception(
            RequestTimedOut(
                f"The batch was written, but was not durable on every in-sync replica within "
                f"{timeout_ms} ms. It may still become so: retry with idempotence on."
            )
        )


class Writes:
    def __init__(self, node: Node) -> None:
        self._node = node
        self.traffic = Traffic(node.metadata)
        """Counts records."""

    def append(
        self, topic: str, partition: int, batch: Buffer, acks: int, in_transaction: bool = False
    ) -> Produced:
        """Check and write one batch at once, so that batches land in the order of the calls."""
        node, traffic = self._node, self.traffic
        began = traffic.latency.wants_sample and time.perf_counter()
        _check_request(topic, acks)
        replica = node.replicas.leader(node.metadata.partition(topic, partition))
        log = replica.log
        if acks != ACKS_ALL and not node.metadata.store.has_lease:
            raise NotLeaderOrFollower(
                f"Broker {node.node_id} has lost touch with etcd, so it may no longer lead {log.name}. "
                "Until etcd is back, only acks=all is accepted."
            )
        if node.clock.offset_ms:
            batch = _in_broker_time(batch, node.clock)
        admitted = admit(batch, log.admission_rules, node.clock.now_ms())
        if admitted[_FLAGS_AT] & TRANSACTIONAL and not in_transaction:
            raise TransactionalIdAuthorizationFailed(
                f"The batch for {log.name} is transactional, but its request has no transactional id."
            )
        appended = replica.append(admitted, needs_quorum=acks == ACKS_ALL)
        commit = replica.committed(appended.next_offset) if acks == ACKS_ALL else None
        append_time = appended.max_timestamp if log.config.log_append_time else None
        volume = traffic.by_topic_id[replica.partition.topic_id]
        volume.count += appended.next_offset - appended.base_offset
        volume.size_bytes += len(admitted)
        if began:
            traffic.latency.sample(began, commit)
        return Produced(appended.base_offset, append_time, log.start_offset, commit)

    def leader(self, topic: str, partition: int, acks: int) -> Replica:
        """Where `append` would write. Raises as it does."""
        _check_request(topic, acks)
        return self._node.replicas.leader(self._node.metadata.partition(topic, partition))

    async def create_if_missing(self, topic: str, partition: int, batch: Buffer, acks: int) -> None:
        """Auto-create the topic, but not for a write that it would then refuse."""
        metadata = self._node.metadata
        broker = metadata.broker_config
        if topic in metadata.topics:
            return
        check_name(topic)
        _check_request(topic, acks)
        if broker.auto_create_topics_enable and 0 <= partition < broker.num_partitions:
            rules = admission_rules(f"{topic}-{partition}", resolve_topic({}, metadata.layers))
            admit(bytes(batch), rules, self._node.clock.now_ms())
            await ensure_topic(self._node, NewTopic(topic))

    async def new_producer_id(self) -> int:
        require(Role.READ_WRITE, "write to a topic")
        return await self._node.new_producer_id()


def _check_request(topic: str, acks: int) -> None:
    require(Role.READ_WRITE, "write to a topic", TopicAuthorizationFailed)
    if acks not in (ACKS_ALL, 0, 1):
        raise InvalidRequiredAcks(f"acks must be 0, 1 or all (-1), not {acks}.")
    if topic in INTERNAL_TOPICS:
        raise InvalidTopic(f"Cannot append to internal topic {topic}. Only the broker writes there.")


def _in_broker_time(batch: Buffer, clock: BrokerClock) -> Buffer:
    """Clients stamp records with wall time, so after a jump of the clock new ones would expire on arrival."""
    if len(batch) < HEADER_SIZE:
        return batch
    header, wall_ms = read_header(batch), clock.wall.now_ms()
    for timestamp in (header.base_timestamp, header.max_timestamp):
        distance = abs(timestamp - wall_ms)
        if distance > _WALL_TIME_WINDOW_MS or distance >= abs(timestamp - wall_ms - clock.offset_ms):
            return batch
    shifted = bytearray(batch)
    shift_timestamps(shifted, clock.offset_ms)
    return shifted
