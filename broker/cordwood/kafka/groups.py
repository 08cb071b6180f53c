"""The APIs of groups: finding, listing and deleting them, and the classic protocol."""

from cordwood.groups.messages import (
    NO_GENERATION,
    ConsumerGroupView,
    IdOffer,
    JoinRequest,
    MemberIdentity,
    SyncRequest,
)
from cordwood.kafka.api import Call, error_fields, handles, outcome_of
from cordwood.protocol.codec import Message
from cordwood.service.access import AclOperation, Resource
from cordwood_client.errors import (
    CordwoodError,
    GroupIdNotFound,
    InconsistentGroupProtocol,
    InvalidRequest,
    MemberIdRequired,
    UnknownMemberId,
)

_GROUP_KEY_TYPE, _TRANSACTION_KEY_TYPE = 0, 1
_ID_FIRST_SINCE, _SKIP_ASSIGNMENT_SINCE, _NOT_FOUND_SINCE = 4, 9, 6
_GROUP_OPERATIONS = [each for each in AclOperation if each is not AclOperation.WRITE]


@handles("find_coordinator", key=10, versions=(0, 6))
async def find_coordinator(call: Call, request: Message) -> Message:
    kind = request.get("key_type", _GROUP_KEY_TYPE)
    if "key" in request:
        return await _coordinator(call, kind, request["key"])
    keys = call.service.yielding(request["coordinator_keys"])
    return {"coordinators": [{"key": each, **await _coordinator(call, kind, each)} async for each in keys]}


async def _coordinator(call: Call, kind: int, key: str) -> Message:
    service = call.service
    try:
        if kind not in (_GROUP_KEY_TYPE, _TRANSACTION_KEY_TYPE):
            raise InvalidRequest("This broker coordinates only consumer groups and transactions.")
        find = service.groups.coordinator if kind == _GROUP_KEY_TYPE else service.transactions.coordinator
        node_id, address = await find(call.principal, key, call.session.listener)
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
    return await outcome_of(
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
    outcomes = [
        {**each, "error_code": error.code if error else 0}
        for each, error in zip(members, errors, strict=True)
    ]
    return {"members": outcomes} if "members" in request else outcomes[0]


@handles("describe_groups", key=15, versions=(0, 6))
async def describe_groups(call: Call, request: Message) -> Message:
    groups = [{"group_id": each, **await _described(call, each)} for each in request["groups"]]
    return {"groups": with_operations(call, request, groups)}


def with_operations(call: Call, request: Message, groups: list[Message]) -> list[Message]:
    for group in groups if request.get("include_authorized_operations") else ():
        if not group.get("error_code"):
            group["authorized_operations"] = call.authorized(
                Resource.group(group["group_id"]), _GROUP_OPERATIONS
            )
    return groups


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
        {**each._asdict(), "group_state": each.state.value, "group_type": each.type.value}
        for each in groups
        if (not states or each.state.lower() in states) and (not types or each.type in types)
    ]
    return {"groups": listed}


@handles("delete_groups", key=42, versions=(0, 2))
async def delete_groups(call: Call, request: Message) -> Message:
    delete, names = call.service.groups.delete, dict.fromkeys(request["groups_names"])
    return {
        "results": [{"group_id": each, **await outcome_of(delete(call.principal, each))} for each in names]
    }


async def _described(call: Call, group_id: str) -> Message:
    try:
        group = await call.service.groups.describe(call.principal, group_id)
        if isinstance(group, ConsumerGroupView):
            raise GroupIdNotFound(f"Group {group_id[:200]} is not a classic group.")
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


def caller_of(fields: Message) -> MemberIdentity:
    return MemberIdentity(
        fields["member_id"], fields.get("generation_id", NO_GENERATION), fields.get("group_instance_id")
    )
