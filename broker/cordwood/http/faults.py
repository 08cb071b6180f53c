"""Routes that set faults, and the middleware that lets them strike the twins of Kafka's APIs."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

import msgpack
from aiohttp import web
from aiohttp.typedefs import Handler

from cordwood.http.bodies import BODY, query_fields, read_bytes, read_fields, reply
from cordwood.http.context import principal_of, service_of, user_agent_of
from cordwood.http.decoding import decode_body
from cordwood.service.faults import Fault, Faults, Kind, SeenRequest, without_bytes
from cordwood_client.errors import CordwoodError, PolicyViolation
from cordwood_client.version import TEST_KIT

routes = web.RouteTableDef()

_MAX_KEPT_BYTES = 4096
_NOT_KEPT = ("records", "set")
"""Large, or with passwords."""
_TOPIC, _GROUP, _ID = "/topics/{topic}", "/groups/{group}", "/transactions/{name}"
_PARTITION = _TOPIC + "/partitions/{partition}"
_CONFIGS = [f"{each}/config" for each in (_TOPIC, _GROUP, "/brokers/{broker}")]
_TWINS = {
    "Produce": [f"POST {_PARTITION}/records"],
    "Fetch": [f"GET {_PARTITION}/records", "POST /fetch"],
    "ListOffsets": [f"GET {_PARTITION}/offset"],
    "Metadata": ["POST /metadata", "GET /topics", f"GET {_TOPIC}"],
    "OffsetCommit": [f"POST {_GROUP}/offsets"],
    "OffsetFetch": [f"GET {_GROUP}/offsets"],
    "OffsetDelete": [f"POST {_GROUP}/offsets/delete"],
    "FindCoordinator": [f"GET {_GROUP}/coordinator", f"GET {_ID}/coordinator"],
    "JoinGroup": [f"POST {_GROUP}/join"],
    "SyncGroup": [f"POST {_GROUP}/sync"],
    "Heartbeat": [f"POST {_GROUP}/heartbeat"],
    "LeaveGroup": [f"POST {_GROUP}/leave"],
    "ConsumerGroupHeartbeat": [f"POST {_GROUP}/consumer-heartbeat"],
    "DescribeGroups": [f"GET {_GROUP}"],
    "ListGroups": ["GET /groups"],
    "DeleteGroups": [f"DELETE {_GROUP}"],
    "ApiVersions": ["GET /api-versions"],
    "CreateTopics": ["POST /topics"],
    "DeleteTopics": [f"DELETE {_TOPIC}"],
    "CreatePartitions": [f"POST {_TOPIC}/partitions"],
    "DeleteRecords": [f"DELETE {_PARTITION}/records"],
    "InitProducerId": ["POST /producers", f"POST {_ID}/init"],
    "AddPartitionsToTxn": [f"POST {_ID}/partitions"],
    "AddOffsetsToTxn": [f"POST {_ID}/groups"],
    "EndTxn": [f"POST {_ID}/commit", f"POST {_ID}/abort"],
    "WriteTxnMarkers": [f"POST {_PARTITION}/producers/abort"],
    "DescribeProducers": [f"GET {_PARTITION}/producers"],
    "DescribeTransactions": [f"GET {_ID}"],
    "ListTransactions": ["GET /transactions"],
    "DescribeConfigs": [f"GET {each}" for each in _CONFIGS],
    "IncrementalAlterConfigs": [f"PATCH {each}" for each in _CONFIGS],
    "ListConfigResources": ["GET /group-configs"],
    "DescribeLogDirs": ["GET /log-dirs"],
    "ElectLeaders": ["POST /elections"],
    "AlterPartitionReassignments": ["POST /reassignments"],
    "ListPartitionReassignments": ["GET /reassignments"],
    "DescribeAcls": ["GET /acls"],
    "CreateAcls": ["POST /acls"],
    "DeleteAcls": ["POST /acls/delete"],
    "DescribeUserScramCredentials": ["GET /users"],
    "AlterUserScramCredentials": ["PATCH /users/{user}"],
    "DescribeClientQuotas": ["GET /quotas"],
    "AlterClientQuotas": ["PATCH /quotas"],
}
API_OF_ROUTE = {route.replace(" ", " /v1"): api for api, twins in _TWINS.items() for route in twins}


@routes.post("/v1/faults")
async def add_fault(request: web.Request) -> web.Response:
    fields = await read_fields(request, *Fault._fields)
    asked = Fault(
        fields.get("id", str, ""),
        fields.get("kind", str),
        fields.get("api", str, None),
        fields.get("error", str, None),
        fields.get("duration_ms", int, None),
        fields.number("times", 1),
        fields.get("topic", str, None),
    )
    return reply(request, {"fault": (await _faults(request).add(principal_of(request), asked))._asdict()})


@routes.get("/v1/faults")
async def list_faults(request: web.Request) -> web.Response:
    return _listed(request, _faults(request).listing(principal_of(request)))


@routes.delete("/v1/faults")
async def clear_faults(request: web.Request) -> web.Response:
    fault_id = query_fields(request, "id").get("id")
    return _listed(request, await _faults(request).clear(principal_of(request), fault_id))


@routes.get("/v1/requests")
async def list_requests(request: web.Request) -> web.Response:
    seen = _faults(request).requests(principal_of(request))
    return reply(request, {"requests": [each._asdict() for each in seen]})


@web.middleware
async def with_faults(request: web.Request, handler: Handler) -> web.StreamResponse:
    resource = request.match_info.route.resource
    api = resource and API_OF_ROUTE.get(f"{request.method} {resource.canonical}")
    if not api or user_agent_of(request)[0] == TEST_KIT:
        return await handler(request)
    request[BODY] = data = await read_bytes(request)
    if (fault := _faults(request).meet(_seen(request, api, data))) is None:
        return await handler(request)
    if fault.kind == Kind.ERROR:
        raise fault.as_error()
    try:
        return await handler(request)
    finally:
        await asyncio.sleep((fault.duration_ms or 0) / 1000)
        if fault.kind == Kind.DROP_REPLY and request.transport:
            request.transport.close()


def _seen(request: web.Request, api: str, data: bytes) -> SeenRequest:
    body, principal = {}, principal_of(request)
    with suppress(CordwoodError):  # The route will say what is wrong.
        body = found if data and isinstance(found := decode_body(data, request.content_type), dict) else {}
    if api == "OffsetCommit" and body.get("transactional_id") is not None:
        api = "TxnOffsetCommit"
    named = [request.match_info.get("topic"), body.get("name")]
    for items in (body.get(each) for each in ("topics", "partitions", "offsets")):
        if isinstance(items, list):
            named += (each.get("topic") if isinstance(each, dict) else each for each in items)
    topics = sorted({each for each in named if isinstance(each, str) and each.isascii()})
    fields = {**request.query, **{name: each for name, each in body.items() if name not in _NOT_KEPT}}
    kept = {}
    with suppress(ValueError, OverflowError):  # JSON can hold what a reply in msgpack could not.
        if len(msgpack.packb(fields)) <= _MAX_KEPT_BYTES:
            kept = {str(name): without_bytes(each) for name, each in fields.items()}
    user = principal.account.name if principal.account else None
    return SeenRequest(
        api, None, principal.client_id or "", user, topics, request.match_info.get("group"), kept
    )


def _faults(request: web.Request) -> Faults:
    if (faults := service_of(request).faults) is None:
        raise PolicyViolation("This broker allows no faults. For tests, start one with --allow-faults.")
    return faults


def _listed(request: web.Request, faults: Iterable[tuple[Fault, int]]) -> web.Response:
    return reply(request, {"faults": [{**each._asdict(), "struck": count} for each, count in faults]})
