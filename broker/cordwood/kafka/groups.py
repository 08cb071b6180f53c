"""The APIs of consumer groups."""

from collections.abc import Awaitable

from cordwood.coordinator.machine import Partition
from cordwood.groups.coordinator import Refusals
from cordwood.groups.messages import NO_GENERATION, Commit, IdOffer, JoinRequest, MemberIdentity, SyncRequest
from cordwood.kafka.api import Call, error_fields, handles
from cordwood.protocol.codec import Message
from cordwood.service.access import AclOperation, Resource
from cordwood_client.errors import (
    CordwoodError,
    GroupIdNotFound,
    InconsistentGroupProtocol,
    InvalidRequest,
    InvalidTopic,
    MemberIdRequired,
    UnknownMemberId,
    UnknownTopicOrPartition,
    UnstableOffsetCommit,
)

_GROUP_KEY_TYPE, _TRANSACTION_KEY_TYPE = 0, 1
_ID_FIRST_SINCE, _SKIP_ASSIGNMENT_SINCE, _NOT_FOUND_SINCE = 4, 9, 6
_GROUP_OPERATIONS = AclOperation.READ, AclOperation.DELETE, AclOperation.DESCRIBE
_CLASSIC = "classic"


@handles("find_coordinator", key=10, versions=(0, 3))
async def find_coordinator(call: Call, request: Message) -> Message:
    service, kind = call.service, request.get("key_type", _GROUP_KEY_TYPE)
    try:
        if kind not in (_GROUP_KEY_TYPE, _TRANSACTION_KEY_TYPE):
            raise InvalidRequest("This broker coordinates only consumer groups and transactions.")
        find = service.groups.coordinator if kind == _GROUP_KEY_TYPE else service.transactions.coordinator
        node_id, address = await find(call.principal, request["key"], call.session.listener)
    except CordwoodError as error:
        return {**error_fields(error), "node_id": -1, "port": -1}
    return {"node_id": node_id, **address._asdict()}


@handles("join_group", key=11, versions=(0, 9), long_poll=True)
async def join_group(call: Call, request: Message) -> Message:
    """A new member is first given its id (KIP-394). A static member keeps its place (KIP-345, KIP-814)."""
    terms = JoinRequest(
        request["member_id"],
        request.get("group_instance_id"),
        call.client_id,
        f"/{call.session.host}",
        request["session_timeout"],
        request["rebalance_timeout" if call.version else "session_timeout"],
        request["protocol_type"],
        {each["name"]: each["metadata"] for each in request["protocols"]},
        wants_id_first=call.version >= _ID_FIRST_SINCE,
        can_skip_assignment=call.version >= _SKIP_ASSIGNMENT_SINCE,
    )
    try:
        joined = await call.service.groups.join(call.principal, request["group_id"], terms)
    except CordwoodError as error:
        return {"error_code": error.code, "member_id": terms.member_id}
    if isinstance(joined, IdOffer):
        return {"error_code": MemberIdRequired.code, "member_id": joined.member_id}
    return {
        "generation_id": joined.generation,
        "protocol_type": joined.protocol_type,
        "protocol_name": joined.protocol,
        "leader": joined.leader,
        "skip_assignment": joined.skip_assignment,
        "member_id": joined.member_id,
        "members": [
            {"member_id": each.member_id, "group_instance_id": each.instance_id, "metadata": each.metadata}
            for each in joined.members
        ],
    }


@handles("sync_group", key=14, versions=(0, 5), long_poll=True)
async def sync_group(call: Call, request: Message) -> Message:
    assignments = {each["member_id"]: each["assignment"] for each in request["assignments"]}
    sync = SyncRequest(
        caller_of(request), assignments, request.get("protocol_type"), request.get("protocol_name")
    )
    if "protocol_type" in request and None in (sync.protocol_type, sync.protocol):
        return {"error_code": InconsistentGroupProtocol.code}
    try:
        synced = await call.service.groups.sync(call.principal, request["group_id"], sync)
    except CordwoodError as error:
        return {"error_code": error.code}
    return {**synced._asdict(), "protocol_name": synced.protocol}


@handles("heartbeat", key=12, versions=(0, 4))
async def heartbeat(call: Call, request: Message) -> Message:
    return await _outcome(
        call.service.groups.heartbeat(call.principal, request["group_id"], caller_of(request))
    )


@handles("leave_group", key=13, versions=(0, 5))
async def leave_group(call: Call, request: Message) -> Message:
    members = request.get("members", [request])  # Old versions name one member, in the request itself.
    try:
        errors = await call.service.groups.leave(
            call.principal, request["group_id"], [caller_of(each) for each in members]
        )
    except UnknownMemberId as error:
        errors = [error] * len(members)
    except CordwoodError as error:
        return {"error_code": error.code}
    outcomes = [{**each, "error_code": _code(error)} for each, error in zip(members, errors, strict=True)]
    return {"members": outcomes} if "members" in request else outcomes[0]


@handles("offset_commit", key=8, versions=(2, 8))
async def offset_commit(call: Call, request: Message) -> Message:
    offsets = commits_of(request)
    caller = caller_of(request)._replace(generation=request["generation_id_or_member_epoch"])
    try:
        refusals = await call.service.groups.commit(call.principal, request["group_id"], caller, offsets)
    except CordwoodError as error:
        refusals = dict.fromkeys(offsets, error)
    return partition_codes(request, refusals)


@handles("offset_fetch", key=9, versions=(1, 7))
async def offset_fetch(call: Call, request: Message) -> Message:
    """`require_stable` holds back an offset that an open transaction may yet change (KIP-447)."""
    try:
        (offsets, unstable), code = (
            await call.service.groups.offsets_and_unstable(call.principal, request["group_id"]),
            0,
        )
    except CordwoodError as error:
        offsets, unstable, code = {}, set(), error.code
    asked = [(topic["name"], topic["partition_indexes"]) for topic in request["topics"] or ()]
    if request["topics"] is None:
        indexes_of: dict[str, list[int]] = {}
        for name, index in sorted(offsets):
            indexes_of.setdefault(name, []).append(index)
        asked = list(indexes_of.items())

    def entry(name: str, index: int) -> Message:
        if request.get("require_stable") and (name, index) in unstable:
            return {
                "partition_index": index,
                "committed_offset": -1,
                "metadata": "",
                "error_code": UnstableOffsetCommit.code,
            }
        offset, leader_epoch, metadata, *_ = offsets.get((name, index)) or Commit(-1)
        fields = {"committed_offset": offset, "committed_leader_epoch": leader_epoch, "metadata": metadata}
        return {"partition_index": index, **fields, "error_code": code}

    topics = [
        {"name": name, "partitions": [entry(name, each) for each in indexes]} for name, indexes in asked
    ]
    return {"topics": topics, "error_code": code}


@handles("offset_delete", key=47, versions=(0, 0))
async def offset_delete(call: Call, request: Message) -> Message:
    """Refused for topics that the group is subscribed to (KIP-496)."""
    try:
        refusals = await call.service.groups.delete_offsets(
            call.principal, request["group_id"], _by_partition(request)
        )
    except CordwoodError as error:
        return {"error_code": error.code}
    return partition_codes(request, refusals)


@handles("describe_groups", key=15, versions=(0, 6))
async def describe_groups(call: Call, request: Message) -> Message:
    groups = [{"group_id": each, **await _described(call, each)} for each in request["groups"]]
    for group in groups if request.get("include_authorized_operations") else ():
        group["authorized_operations"] = call.authorized(Resource.group(group["group_id"]), _GROUP_OPERATIONS)
    return {"groups": groups}


@handles("list_groups", key=16, versions=(0, 5))
async def list_groups(call: Call, request: Message) -> Message:
    try:
        groups = await call.service.groups.list_here(call.principal)
    except CordwoodError as error:
        return {"error_code": error.code}
    states, types = (
        {each.strip().lower() for each in request.get(name, ())} for name in ("states_filter", "types_filter")
    )
    listed = [
        {**each._asdict(), "group_state": each.state.value, "group_type": _CLASSIC}
        for each in groups
        if (not states or each.state.lower() in states) and (not types or _CLASSIC in types)
    ]
    return {"groups": listed}


@handles("delete_groups", key=42, versions=(0, 2))
async def delete_groups(call: Call, request: Message) -> Message:
    delete, names = call.service.groups.delete, dict.fromkeys(request["groups_names"])
    return {"results": [{"group_id": each, **await _outcome(delete(call.principal, each))} for each in names]}


async def _described(call: Call, group_id: str) -> Message:
    try:
        group = await call.service.groups.describe(call.principal, group_id)
    except GroupIdNotFound as error:
        return {"group_state": "Dead", **(error_fields(error) if call.version >= _NOT_FOUND_SINCE else {})}
    except CordwoodError as error:
        return error_fields(error)
    members = [
        {
            **each._asdict(),
            "group_instance_id": each.instance_id,
            "member_metadata": each.metadata,
            "member_assignment": each.assignment,
        }
        for each in group.members
    ]
    return {
        "group_state": group.state.value,
        "protocol_type": group.protocol_type,
        "protocol_data": group.protocol,
        "members": members,
    }


async def _outcome(work: Awaitable[None]) -> Message:
    try:
        await work
    except CordwoodError as error:
        return {"error_code": error.code}
    return {}


def caller_of(fields: Message) -> MemberIdentity:
    return MemberIdentity(
        fields["member_id"], fields.get("generation_id", NO_GENERATION), fields.get("group_instance_id")
    )


def _code(error: CordwoodError | None) -> int:
    """To Kafka, an illegal name in a commit is just an unknown topic."""
    return UnknownTopicOrPartition.code if isinstance(error, InvalidTopic) else error.code if error else 0


def commits_of(request: Message) -> dict[Partition, Commit]:
    return {
        partition: Commit(
            each["committed_offset"], each.get("committed_leader_epoch", -1), each["committed_metadata"] or ""
        )
        for partition, each in _by_partition(request).items()
    }


def _by_partition(request: Message) -> dict[Partition, Message]:
    return {
        (topic["name"], each["partition_index"]): each
        for topic in request["topics"]
        for each in topic["partitions"]
    }


def partition_codes(request: Message, refusals: Refusals) -> Message:
    def entry(name: str, index: int) -> Message:
        return {"partition_index": index, "error_code": _code(refusals.get((name, index)))}

    topics = [
        {"name": name, "partitions": [entry(name, each["partition_index"]) for each in topic["partitions"]]}
        for topic in request["topics"]
        for name in [topic["name"]]
    ]
    return {"topics": topics}
