"""The APIs of transactions. The older versions keep one epoch across them: see docs/transactions.md."""

from collections.abc import Awaitable, Mapping

from cordwood.coordinator.machine import Partition, ProducerIdAndEpoch
from cordwood.groups.coordinator import Refusals
from cordwood.groups.patterns import compile_pattern
from cordwood.kafka.api import Call, error_fields, handles
from cordwood.kafka.group_offsets import commits_of, partition_codes
from cordwood.kafka.groups import caller_of
from cordwood.metadata.cache import INTERNAL_TOPICS
from cordwood.protocol.codec import Message
from cordwood.service.access import CLUSTER, AclOperation, is_authorized
from cordwood.service.transactions import Unlisted
from cordwood.transactions.state import TransactionState
from cordwood_client.errors import (
    ClusterAuthorizationFailed,
    CordwoodError,
    InvalidProducerEpoch,
    InvalidRequest,
    InvalidTopic,
    ProducerFenced,
    UnknownTopicOrPartition,
)

_FENCED_SINCE, _INIT_FENCED_SINCE = 2, 4
_ABORTABLE_SINCE, _V2_SINCE = 4, 5
_STATE_NAMES = {*TransactionState, "Dead", "PrepareEpochFence"}


@handles("init_producer_id", key=22, versions=(0, 5))
async def init_producer_id(call: Call, request: Message) -> Message:
    """With its present id and epoch, a producer gets the next epoch without being fenced (KIP-360)."""
    claimed = ProducerIdAndEpoch(request.get("producer_id", -1), request.get("producer_epoch", -1))
    try:
        if (claimed.producer_id == -1) != (claimed.epoch == -1):
            raise InvalidRequest("Give both a producer id and its epoch, or neither.")
        if (name := request["transactional_id"]) is None:
            producer = ProducerIdAndEpoch(await call.service.writes.new_producer_id(call.principal), 0)
        else:
            producer = await call.service.transactions.init(
                call.principal, name, request["transaction_timeout"], None if claimed.epoch == -1 else claimed
            )
    except CordwoodError as error:
        return {"error_code": _code(error, call.version >= _INIT_FENCED_SINCE), "producer_epoch": -1}
    return {"producer_id": producer.producer_id, "producer_epoch": producer.epoch}


@handles("add_partitions_to_txn", key=24, versions=(0, 5))
async def add_partitions_to_txn(call: Call, request: Message) -> Message:
    if "transactions" in request:
        return await _as_a_leader(call, request["transactions"])
    request = {name.removeprefix("v3_and_below_"): value for name, value in request.items()}
    partitions = [(topic["name"], index) for topic in request["topics"] for index in topic["partitions"]]
    try:
        refusals = await call.service.transactions.add_partitions(
            call.principal, *_sender(request), partitions
        )
    except CordwoodError as error:
        refusals = dict.fromkeys(partitions, error)
    codes = {each: _code(refusal, call.version >= _FENCED_SINCE) for each, refusal in refusals.items()}
    for each, refusal in refusals.items():
        if isinstance(refusal, InvalidTopic) and each[0] not in INTERNAL_TOPICS:
            codes[each] = UnknownTopicOrPartition.code  # As Kafka answers an illegal name here.
    return {"results_by_topic_v3_and_below": _by_topic(request, codes)}


async def _as_a_leader(call: Call, transactions: list[Message]) -> Message:
    """From version 4 on, only Kafka's brokers send it."""
    if not is_authorized(call.principal, AclOperation.CLUSTER_ACTION, CLUSTER):
        return {"error_code": ClusterAuthorizationFailed.code}
    results = []
    async for each in call.service.yielding(transactions):
        codes = {}
        for where in ((topic["name"], index) for topic in each["topics"] for index in topic["partitions"]):
            work = call.service.transactions.enlist(
                call.principal, *_sender(each), where, add=not each["verify_only"]
            )
            codes[where] = (await _outcome(call, work)).get("error_code", 0)
        results.append({**each, "topic_results": _by_topic(each, codes)})
    return {"results_by_transaction": results}


def _by_topic(request: Message, codes: Mapping[Partition, int]) -> list[Message]:
    return [
        {
            "name": topic["name"],
            "results_by_partition": [
                {"partition_index": index, "partition_error_code": codes.get((topic["name"], index), 0)}
                for index in topic["partitions"]
            ],
        }
        for topic in request["topics"]
    ]


@handles("add_offsets_to_txn", key=25, versions=(0, 4))
async def add_offsets_to_txn(call: Call, request: Message) -> Message:
    return await _outcome(
        call, call.service.transactions.add_group(call.principal, *_sender(request), request["group_id"])
    )


@handles("end_txn", key=26, versions=(0, 5))
async def end_txn(call: Call, request: Message) -> Message:
    is_v2 = call.version >= _V2_SINCE
    try:
        successor = await call.service.transactions.end(
            call.principal, *_sender(request), commit=request["committed"], new_epoch=is_v2, renews_id=is_v2
        )
    except CordwoodError as error:
        return {"error_code": _code(error, call.version >= _FENCED_SINCE)}
    return {"producer_id": successor.producer_id, "producer_epoch": successor.epoch}


@handles("txn_offset_commit", key=28, versions=(0, 5))
async def txn_offset_commit(call: Call, request: Message) -> Message:
    """The member's generation fences a producer whose consumer has lost the partitions (KIP-447)."""
    offsets, caller = commits_of(request), caller_of({"member_id": "", **request})
    unlisted = {_ABORTABLE_SINCE: Unlisted.ABORTABLE, _V2_SINCE: Unlisted.ADDED}.get(
        call.version, Unlisted.REFUSED
    )
    try:
        refusals: Refusals = await call.service.transactions.commit_offsets(
            call.principal, *_sender(request), request["group_id"], caller, offsets, unlisted
        )
    except CordwoodError as error:
        refusals = dict.fromkeys(offsets, error)
    return partition_codes(request, refusals)


@handles("write_txn_markers", key=27, versions=(1, 2))
async def write_txn_markers(call: Call, request: Message) -> Message:
    """Serves `kafka-transactions abort`. Brokers send each other their markers by another route."""

    async def abort(marker: Message, topic: str, index: int) -> Message:
        if marker["transaction_result"]:
            return {"partition_index": index, "error_code": InvalidRequest.code}
        aborting = call.service.transactions.abort_by_hand(call.principal, (topic, index), _producer(marker))
        return {"partition_index": index, **await _outcome(call, aborting)}

    async def in_topic(marker: Message, topic: Message) -> Message:
        indexes = call.service.yielding(topic["partition_indexes"])
        return {**topic, "partitions": [await abort(marker, topic["name"], each) async for each in indexes]}

    markers = []
    for marker in request["markers"]:
        markers.append({**marker, "topics": [await in_topic(marker, topic) for topic in marker["topics"]]})
    return {"markers": markers}


@handles("describe_transactions", key=65, versions=(0, 0))
async def describe_transactions(call: Call, request: Message) -> Message:
    names = call.service.yielding(request["transactional_ids"])
    return {
        "transaction_states": [
            {"transactional_id": each, **await _described(call, each)} async for each in names
        ]
    }


@handles("list_transactions", key=66, versions=(0, 2))
async def list_transactions(call: Call, request: Message) -> Message:
    try:
        pattern = compile_pattern(request.get("transactional_id_pattern") or "(?s).*")
        known = await call.service.transactions.list_here(call.principal)
    except CordwoodError as error:
        return {"error_code": error.code}
    states, producer_ids = set(request["state_filters"]), set(request["producer_id_filters"])
    duration_ms, wall_ms = request.get("duration_filter", -1), call.service.env.clock.now_ms()
    listed = [
        {**each._asdict(), "transaction_state": each.state.value}
        for each in known
        if (not states or each.state in states)
        and (not producer_ids or each.producer_id in producer_ids)
        and pattern.fullmatch(each.transactional_id)
        and (duration_ms < 0 or wall_ms - each.started_ms > duration_ms)
    ]
    return {"transaction_states": listed, "unknown_state_filters": sorted(states - _STATE_NAMES)}


@handles("describe_producers", key=61, versions=(0, 0))
async def describe_producers(call: Call, request: Message) -> Message:
    def entry(topic: str, index: int) -> Message:
        try:
            producers = call.service.transactions.producers(call.principal, topic, index)
        except CordwoodError as error:
            return {"partition_index": index, **error_fields(error)}
        return {
            "partition_index": index,
            "active_producers": [each.described(key) for key, each in producers.items()],
        }

    topics = []
    for topic in request["topics"]:
        await call.service.topics.await_open((topic["name"], each) for each in topic["partition_indexes"])
        indexes = call.service.yielding(dict.fromkeys(topic["partition_indexes"]))
        topics.append({**topic, "partitions": [entry(topic["name"], each) async for each in indexes]})
    return {"topics": topics}


async def _described(call: Call, name: str) -> Message:
    try:
        known = await call.service.transactions.describe(call.principal, name)
    except CordwoodError as error:
        return {"error_code": error.code}
    return {
        "transaction_state": known.state.value,
        "transaction_timeout": known.timeout_ms,
        "transaction_start_time": known.started_ms,
        "producer_id": known.producer.producer_id,
        "producer_epoch": known.producer.epoch,
        "topics": [{"topic": topic, "partitions": each} for topic, each in known.indexes_by_topic.items()],
    }


async def _outcome(call: Call, work: Awaitable[object]) -> Message:
    try:
        await work
    except CordwoodError as error:
        return {"error_code": _code(error, call.version >= _FENCED_SINCE)}
    return {}


def _code(error: CordwoodError, knows_fencing: bool) -> int:
    return (
        InvalidProducerEpoch.code if isinstance(error, ProducerFenced) and not knows_fencing else error.code
    )


def _producer(fields: Message) -> ProducerIdAndEpoch:
    return ProducerIdAndEpoch(fields["producer_id"], fields["producer_epoch"])


def _sender(request: Message) -> tuple[str, ProducerIdAndEpoch]:
    return request["transactional_id"], _producer(request)
