"""Writing a client's batch to a partition."""

import asyncio
from collections.abc import Sequence

from cordwood.cleaner import PartitionId
from cordwood.config import resolve_topic
from cordwood.controller.topics import NewTopic, check_name
from cordwood.metadata.cache import INTERNAL_TOPICS, MetadataDelta
from cordwood.node.node import Node
from cordwood.node.topics import ensure_topic
from cordwood.platform import BrokerClock
from cordwood.records import HEADER_SIZE, Buffer, Writable, admit, read_header, shift_timestamps
from cordwood.records.header import CHECKSUMMED_FROM, TRANSACTIONAL
from cordwood.replica.replica import Replica
from cordwood.replica.room import take_room
from cordwood.service.access import (
    CLUSTER,
    AclOperation,
    Principal,
    Resource,
    authorize,
    authorize_auto_creation,
)
from cordwood.service.monitoring.traffic import Traffic
from cordwood.storage import admission_rules
from cordwood.storage.producers import skips_sequence
from cordwood.storage.writable_log import Appended
from cordwood_client.errors import (
    CordwoodError,
    InvalidRequiredAcks,
    InvalidTopic,
    NotEnoughReplicas,
    NotLeaderOrFollower,
    RequestTimedOut,
    TransactionalIdAuthorizationFailed,
)

ACKS_ALL = -1
_WALL_TIME_WINDOW_MS = 60_000
_FLAGS_AT = CHECKSUMMED_FROM + 1
"""The low byte of a batch's attributes."""


class _SequenceGap(NotEnoughReplicas):
    """Kafka has no retriable error for it. This one has clients send their batches again, in order."""


class Produced:
    def __init__(
        self,
        base_offset: int,
        log_append_time: int | None,
        log_start_offset: int,
        commit: asyncio.Future[None] | None,
    ) -> None:
        self.base_offset = base_offset
        self.log_append_time = log_append_time
        self.log_start_offset = log_start_offset
        self.commit = commit
        """Still to be waited for."""

    async def acknowledged(self, timeout_ms: int) -> None:
        if (commit := self.commit) is not None:
            timer = commit.get_loop().call_later(timeout_ms / 1000, self.time_out, timeout_ms)
            try:
                await commit
            finally:
                timer.cancel()

    def time_out(self, timeout_ms: int) -> None:
        if self.commit is not None and not self.commit.done():
            self.commit.set_exception(
                RequestTimedOut(
                    f"The batch was written, but was not durable on every in-sync replica within "
                    f"{timeout_ms} ms. It may still become so: retry with idempotence on."
                )
            )


class Writes:
    def __init__(self, node: Node) -> None:
        self._node, self._clock, self._budget = node, node.clock, node.budget
        self.traffic = Traffic(node.metadata, node.env.clock)
        """Counts records."""
        self._led: dict[tuple[str, int], Replica] = {}
        """Those that were written to since the metadata last changed, by their topic's name."""
        node.metadata.listeners.append(self._forget_led)

    def append(
        self,
        principal: Principal,
        topic: str,
        partition: int,
        batch: Buffer,
        acks: int,
        in_transaction: bool = False,
        keep_timestamps: bool = False,
    ) -> Produced:
        """Check and write one batch at once, so that batches land in the order of the calls."""
        (outcome,) = self.append_all(
            principal, topic, partition, [batch], acks, False, in_transaction, keep_timestamps
        )
        if isinstance(outcome, CordwoodError):
            raise outcome
        return outcome

    def append_all(
        self,
        principal: Principal,
        topic: str,
        partition: int,
        batches: Sequence[Buffer],
        acks: int,
        pipelined: bool = False,
        in_transaction: bool = False,
        keep_timestamps: bool = False,
    ) -> list[Produced | CordwoodError]:
        """What `append` would return or raise for each in turn, for less work. They share one `commit`.

        The errors have no traceback, which would keep a request's bytes alive while its reply is owed.
        `pipelined` says that the producer may send a batch before the one before it is answered.
        """
        try:
            replica = self.leader(principal, topic, partition, acks)
        except CordwoodError as error:
            return [error.with_traceback(None)] * len(batches)
        clock, rules = self._clock, replica.log.admission_rules
        began = self.traffic.latency.wants_sample and clock.monotonic()
        admitted: list[Writable] = []
        refused, now_ms = {}, clock.now_ms()
        shifts = clock.offset_ms and not keep_timestamps
        leadership = replica.leadership
        assert leadership
        expects_retries = leadership.refused_at is not None and leadership.expects_retries(clock.monotonic())
        for place, batch in enumerate(batches):
            try:
                checked = admit(_in_broker_time(batch, clock) if shifts else batch, rules, now_ms)
                if checked[_FLAGS_AT] & TRANSACTIONAL and not in_transaction:
                    raise TransactionalIdAuthorizationFailed(
                        f"The batch for {rules.partition} is transactional, "
                        "but its request has no transactional id."
                    )
                if expects_retries and pipelined:
                    _require_no_gap(replica, admitted, checked)
                if replica.rooms:
                    take_room(replica.rooms, len(checked), replica.log.name, replica.log.hold.slowest)
                admitted.append(checked)
            except CordwoodError as error:
                refused[place] = error.with_traceback(None)
                expects_retries |= error.retriable
        try:
            outcomes = self._write(replica, admitted, acks, began) if admitted else []
        except CordwoodError as error:
            outcomes = [error.with_traceback(None)] * len(admitted)
        if refused:
            written = iter(outcomes)
            outcomes = [refused.get(place) or next(written) for place in range(len(batches))]
        for outcome in outcomes:
            if not isinstance(outcome, (Produced, _SequenceGap)) and outcome.retriable:
                leadership.refused_at = clock.monotonic()
        return outcomes

    def leader(self, principal: Principal, topic: str, partition: int, acks: int) -> Replica:
        """Where `append` would write. Raises as it does."""
        _check_request(principal, topic, acks)
        node = self._node
        replica = self._led.get((topic, partition))
        if replica is None or replica.leadership is None:
            replica = node.replicas.leader(node.metadata.partition(topic, partition))
            self._led[topic, partition] = replica
        if acks != ACKS_ALL and not node.metadata.store.has_lease:
            raise NotLeaderOrFollower(
                f"Broker {node.node_id} has lost touch with etcd, so it may no longer lead "
                f"{replica.log.name}. Until etcd is back, only acks=all is accepted."
            )
        return replica

    def now_ms(self) -> int:
        """The timestamp for a record that comes without one."""
        return self._node.clock.now_ms()

    def is_early(self, topic: str, partition: int) -> bool:
        """Whether a write would be refused, although leadership or room under the budget is on its way.

        Then call `await_readiness` first. A refused write is sent again behind those that followed it, so
        without idempotence they would be stored out of order.
        """
        node = self._node
        if (replica := self._led.get((topic, partition))) is None or replica.leadership is None:
            known = node.metadata.topics.get(topic)
            place = PartitionId(known.id if known else "", partition)
            if (replica := node.replicas.held.get(place)) is None or replica.leadership is None:
                return node.identity.clustered or node.replicas.is_opening(place)
        return self._budget.is_worth_waiting_for

    async def await_readiness(self, partitions: Sequence[tuple[str, int]]) -> None:
        """Act on any election that another broker can have told of, and wait for room that is being made."""
        node = self._node
        held = [node.replicas.held.get(each) for each in node.metadata.known(partitions)]
        if len(held) < len(partitions) or not all(each and each.leadership for each in held):
            await node.refresh()
            await node.replicas.await_open(node.metadata.known(partitions))
        await node.budget.await_room()

    async def create_if_missing(
        self, principal: Principal, topic: str, partition: int, batch: Buffer, acks: int
    ) -> None:
        """Auto-create the topic, but not for a write that it would then refuse."""
        metadata = self._node.metadata
        broker = metadata.broker_config
        if topic in metadata.topics:
            return
        check_name(topic)
        _check_request(principal, topic, acks)
        if broker.auto_create_topics_enable and 0 <= partition < broker.num_partitions:
            authorize_auto_creation(principal, topic)
            rules = admission_rules(f"{topic}-{partition}", resolve_topic({}, metadata.layers))
            admit(bytes(batch), rules, self._node.clock.now_ms())
            await ensure_topic(self._node, NewTopic(topic))

    async def new_producer_id(self, principal: Principal) -> int:
        authorize(principal, AclOperation.IDEMPOTENT_WRITE, CLUSTER)
        return await self._node.new_producer_id()

    def _forget_led(self, _: MetadataDelta) -> None:
        self._led.clear()

    def _write(
        self, replica: Replica, batches: list[Writable], acks: int, began: float
    ) -> list[Produced | CordwoodError]:
        log, appended = replica.log, replica.append_all(batches, acks == ACKS_ALL)
        end_offset = count = size = 0
        for at, each in enumerate(appended):
            if isinstance(each, Appended):
                done = each
                end_offset = max(end_offset, done.next_offset)
                count += done.next_offset - done.base_offset
                size += len(batches[at])
        volume = self.traffic.by_topic_id[replica.partition.topic_id]
        volume.count += count
        volume.size_bytes += size
        commit = replica.committed(end_offset) if acks == ACKS_ALL and end_offset else None
        if began and end_offset:
            self.traffic.latency.sample(began, commit)
        outcomes: list[Produced | CordwoodError] = []
        for each in appended:
            if isinstance(each, Appended):
                done = each
                append_time = done.max_timestamp if log.config.log_append_time else None
                outcomes.append(Produced(done.base_offset, append_time, log.start_offset, commit))
            else:
                outcomes.append(each)
        return outcomes


def _check_request(principal: Principal, topic: str, acks: int) -> None:
    authorize(principal, AclOperation.WRITE, Resource.topic(topic))
    if acks not in (ACKS_ALL, 0, 1):
        raise InvalidRequiredAcks(f"acks must be 0, 1 or all (-1), not {acks}.")
    if topic in INTERNAL_TOPICS:
        raise InvalidTopic(f"Cannot append to internal topic {topic}. Only the broker writes there.")


def _require_no_gap(replica: Replica, admitted: list[Writable], batch: Writable) -> None:
    """Make a batch wait that has overtaken the retry of an earlier one.

    The log would call it out of order, upon which librdkafka renumbers all its batches, and so doubles those
    that other partitions hold unanswered. Or, from a new producer, the log would take it first.
    """
    header, previous = read_header(batch), read_header(admitted[-1]) if admitted else None
    if skips_sequence(replica.log.producers.by_id.get(header.producer_id), previous, header):
        raise _SequenceGap(
            f"{replica.log.name} still lacks the batch that producer {header.producer_id} sent before "
            f"sequence number {header.base_sequence}. Send that one again, and then this one."
        )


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
