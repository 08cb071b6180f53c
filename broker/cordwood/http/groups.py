"""Routes for consumer groups. Subscriptions and assignments are lists here, and Kafka's bytes inside."""

from collections.abc import Iterable

from aiohttp import web

from cordwood.controller.topics import check_name
from cordwood.coordinator.machine import Partition
from cordwood.groups import consumer_protocol
from cordwood.groups.consumer_protocol import CONSUMER
from cordwood.groups.coordinator import Refusals
from cordwood.groups.messages import (
    NO_GENERATION,
    Commit,
    ConsumerGroupView,
    GroupType,
    GroupView,
    HeartbeatRequest,
    IdOffer,
    JoinRequest,
    MemberIdentity,
    MemberView,
    SyncRequest,
)
from cordwood.http.bodies import INT64, Fields, error_fields, read_fields, reply
from cordwood.http.context import LISTENER, principal_of, service_of, user_agent_of
from cordwood.http.fields import PRODUCER, partition_in, partitions_in, producer_in, transactional_id_in
from cordwood_client.errors import InvalidRequest, InvalidTopic

routes = web.RouteTableDef()

_GROUP = "/v1/groups/{group:[^/]*}"  # By default a part of a route may not hold braces, and a group id may.
_CALLER = ("member_id", "generation", "instance_id")
_MEMBER_FIELDS = ("member_id", "instance_id", "client_id", "client_host", "topics", "regex", "epoch", "type")
_OFFSETS = range(INT64.stop)
_TIMEOUTS = range(1, 1 << 31)


@routes.get("/v1/groups")
async def list_groups(request: web.Request) -> web.Response:
    groups = await service_of(request).groups.list_all(principal_of(request))
    return reply(request, {"groups": [each._asdict() for each in groups]})


@routes.get(f"{_GROUP}/coordinator")
async def find_coordinator(request: web.Request) -> web.Response:
    return reply(request, await _coordinator(request))


@routes.get(_GROUP)
async def describe_group(request: web.Request) -> web.Response:
    group = await service_of(request).groups.describe(principal_of(request), _group_id(request))
    fields = (
        _consumer_group(request, group) if isinstance(group, ConsumerGroupView) else _classic_group(group)
    )
    body = {"group_id": _group_id(request), "state": group.state, "coordinator": await _coordinator(request)}
    return reply(request, body | fields)


def _consumer_group(request: web.Request, group: ConsumerGroupView) -> dict[str, object]:
    by_name = service_of(request).groups.by_name
    members = [
        {
            **{name: getattr(each, name) for name in _MEMBER_FIELDS},
            "partitions": _named(by_name(each.assignment)),
            "target": _named(by_name(each.target)),
        }
        for each in group.members
    ]
    return {
        "type": GroupType.CONSUMER,
        "protocol_type": CONSUMER,
        "strategy": group.assignor,
        "generation": group.epoch,
        "assignment_epoch": group.assignment_epoch,
        "members": members,
    }


def _classic_group(group: GroupView) -> dict[str, object]:
    readable = group.protocol_type == CONSUMER
    members = [
        {
            **_subscriber(member if readable else member._replace(metadata=b"")),
            "client_id": member.client_id,
            "client_host": member.client_host,
            "partitions": _assigned(member.assignment if readable else b""),
        }
        for member in group.members
    ]
    return {
        "type": GroupType.CLASSIC,
        "protocol_type": group.protocol_type,
        "strategy": group.protocol,
        "generation": group.generation,
        "members": members,
    }


@routes.delete(_GROUP)
async def delete_group(request: web.Request) -> web.Response:
    await service_of(request).groups.delete(principal_of(request), _group_id(request))
    return reply(request, {})


@routes.get(f"{_GROUP}/offsets")
async def fetch_offsets(request: web.Request) -> web.Response:
    offsets, unstable = await service_of(request).groups.offsets_and_unstable(
        principal_of(request), _group_id(request)
    )
    entries = [
        {"topic": topic, "partition": index, **committed._asdict()}
        for (topic, index), committed in sorted(offsets.items())
    ]
    return reply(request, {"offsets": entries, "unstable": _named(sorted(unstable))})


@routes.post(f"{_GROUP}/offsets")
async def commit_offsets(request: web.Request) -> web.Response:
    fields = await read_fields(request, "offsets", *_CALLER, "transactional_id", *PRODUCER)
    offsets = {}
    for item in fields.get("offsets", list):
        entry = Fields(item, ("topic", "partition", "offset", "leader_epoch", "metadata"), "an offset")
        offsets[partition_in(entry)] = Commit(
            entry.number("offset", within=_OFFSETS),
            entry.number("leader_epoch", -1),
            entry.get("metadata", str, ""),
        )
    service, commit = service_of(request), (_group_id(request), _caller(fields), offsets)
    if (name := transactional_id_in(fields)) is not None:
        refusals = await service.transactions.commit_offsets(
            principal_of(request), name, producer_in(fields), *commit
        )
    elif any(fields.values.get(each) is not None for each in PRODUCER):
        raise InvalidRequest("A producer commits offsets only in a transaction. Give transactional_id too.")
    else:
        refusals = await service.groups.commit(principal_of(request), *commit)
    return reply(request, _outcomes(offsets, refusals))


@routes.post(f"{_GROUP}/offsets/delete")
async def delete_offsets(request: web.Request) -> web.Response:
    partitions = partitions_in(await read_fields(request, "partitions"))
    refusals = await service_of(request).groups.delete_offsets(
        principal_of(request), _group_id(request), partitions
    )
    return reply(request, _outcomes(partitions, refusals))


@routes.post(f"{_GROUP}/join")
async def join(request: web.Request) -> web.Response:
    fields = await read_fields(
        request,
        *("topics", "strategies", "member_id", "instance_id", "id_first"),
        *("session_timeout_ms", "rebalance_timeout_ms"),
    )
    if (topics := fields.list_of("topics", str)) is None:
        raise InvalidRequest("The field 'topics' is missing. Give a list of the topics to read.")
    for topic in topics:
        check_name(topic)
    subscription = consumer_protocol.encode_subscription(topics)
    terms = JoinRequest(
        fields.get("member_id", str, ""),
        fields.get("instance_id", str, None),
        _client_id(request),
        f"/{request.remote}",
        fields.number("session_timeout_ms", 45_000),
        fields.number("rebalance_timeout_ms", 300_000, _TIMEOUTS),
        CONSUMER,
        dict.fromkeys(fields.list_of("strategies", str) or ["range"], subscription),
        wants_id_first=fields.get("id_first", bool, False),
        can_skip_assignment=True,
    )
    joined = await service_of(request).groups.join(principal_of(request), _group_id(request), terms)
    if isinstance(joined, IdOffer):
        return reply(request, {"member_id": joined.member_id, "generation": NO_GENERATION})
    body = {
        "member_id": joined.member_id,
        "generation": joined.generation,
        "strategy": joined.protocol,
        "leader": joined.leader,
        "members": [_subscriber(member) for member in joined.members],
        "skip_assignment": joined.skip_assignment,
    }
    return reply(request, body)


@routes.post(f"{_GROUP}/sync")
async def sync(request: web.Request) -> web.Response:
    fields = await read_fields(request, "assignments", *_CALLER)
    assignments = {}
    for item in fields.get("assignments", list, ()):
        entry = Fields(item, ("member_id", "partitions"), "an assignment")
        for topic, _ in (partitions := partitions_in(entry)):
            check_name(topic)  # Kafka's clients send these bytes ready made.
        assignments[entry.get("member_id", str)] = consumer_protocol.encode_assignment(partitions)
    synced = await service_of(request).groups.sync(
        principal_of(request), _group_id(request), SyncRequest(_caller(fields), assignments)
    )
    return reply(request, {"partitions": _assigned(synced.assignment)})


@routes.post(f"{_GROUP}/heartbeat")
async def heartbeat(request: web.Request) -> web.Response:
    caller = _caller(await read_fields(request, *_CALLER))
    await service_of(request).groups.heartbeat(principal_of(request), _group_id(request), caller)
    return reply(request, {})


@routes.post(f"{_GROUP}/consumer-heartbeat")
async def consumer_heartbeat(request: web.Request) -> web.Response:
    fields = await read_fields(
        request, *_CALLER, "topics", "regex", "assignor", "partitions", "rebalance_timeout_ms"
    )
    groups, caller, topics = service_of(request).groups, _caller(fields), fields.list_of("topics", str)
    for topic in topics or ():
        check_name(topic)
    heartbeat = HeartbeatRequest(
        caller.member_id,
        fields.number("generation"),
        _client_id(request),
        f"/{request.remote}",
        caller.instance_id,
        rebalance_timeout_ms=fields.number("rebalance_timeout_ms", 300_000, _TIMEOUTS),
        topics=topics,
        regex=fields.get("regex", str, None),
        assignor=fields.get("assignor", str, None),
        owned=groups.by_id(partitions_in(fields)),
    )
    result = await groups.consumer_heartbeat(principal_of(request), _group_id(request), heartbeat)
    partitions = _named(groups.by_name(result.assignment or ()))
    return reply(
        request, {"generation": result.epoch, "interval_ms": result.interval_ms, "partitions": partitions}
    )


@routes.post(f"{_GROUP}/leave")
async def leave(request: web.Request) -> web.Response:
    caller = _caller(await read_fields(request, *_CALLER))
    [error] = await service_of(request).groups.leave(principal_of(request), _group_id(request), [caller])
    if error:
        raise error
    return reply(request, {})


def _group_id(request: web.Request) -> str:
    return request.match_info["group"]


def _client_id(request: web.Request) -> str:
    """Other clients than the bundled one go by their product's name."""
    product, client_id = user_agent_of(request)
    return client_id or product.partition("/")[0] or "http"


async def _coordinator(request: web.Request) -> dict[str, object]:
    node_id, address = await service_of(request).groups.coordinator(
        principal_of(request), _group_id(request), request.app[LISTENER]
    )
    return {"id": node_id, **address._asdict()}


def _caller(fields: Fields) -> MemberIdentity:
    return MemberIdentity(
        fields.get("member_id", str, ""),
        fields.number("generation", NO_GENERATION),
        fields.get("instance_id", str, None),
    )


def _subscriber(member: MemberView) -> dict[str, object]:
    topics = consumer_protocol.subscribed_topics(member.metadata) or []
    return {"member_id": member.member_id, "instance_id": member.instance_id, "topics": topics}


def _assigned(assignment: bytes) -> list[dict[str, object]]:
    return _named(consumer_protocol.assigned_partitions(assignment))


def _named(partitions: Iterable[Partition]) -> list[dict[str, object]]:
    return [{"topic": topic, "partition": index} for topic, index in partitions]


def _outcomes(partitions: Iterable[Partition], refusals: Refusals) -> dict[str, object]:
    for refusal in refusals.values():
        if isinstance(refusal, InvalidTopic):  # Such a name may not even be text that a reply can repeat.
            raise refusal
    return {
        "partitions": [
            {
                "topic": each[0],
                "partition": each[1],
                **(error_fields(refusals[each]) if each in refusals else {}),
            }
            for each in partitions
        ]
    }
