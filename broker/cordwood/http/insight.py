"""Routes for explain, dry run and history."""

import contextlib

from aiohttp import web

from cordwood.forecast import addressed
from cordwood.forecast.formatting import printable
from cordwood.http.bodies import INT64, parse_number, query_fields, read_fields, reply
from cordwood.http.context import principal_of, service_of
from cordwood.http.settings import EDIT_FIELDS, broker_of, changes_in
from cordwood.metadata.cache import BrokerAddress
from cordwood.service.insight import HISTORY_LIMIT
from cordwood_client.errors import InvalidRequest

routes = web.RouteTableDef()


@routes.get("/v1/topics/{topic}/explain")
async def explain(request: web.Request) -> web.Response:
    query = query_fields(request, "partition", "offset", "key", "key_hex", "group")
    report = await service_of(request).insight.explain(
        principal_of(request),
        request.match_info["topic"],
        parse_number("The partition", query["partition"]) if "partition" in query else None,
        parse_number("The offset", query["offset"], INT64) if "offset" in query else None,
        _key(query.get("key"), query.get("key_hex")),
        query.get("group"),
    )
    return reply(request, addressed(report, _address_used(request)))


@routes.get("/v1/explain")
async def audit(request: web.Request) -> web.Response:
    group = query_fields(request, "group").get("group")
    report = await service_of(request).survey.audit(principal_of(request), group=group)
    return reply(request, addressed(report, _address_used(request)))


@routes.post("/v1/topics/{topic}/config/dry-run")
async def dry_run_topic(request: web.Request) -> web.Response:
    insight, changes = service_of(request).insight, changes_in(await read_fields(request, *EDIT_FIELDS))
    rehearse = insight.quick_dry_run if "quick" in request.query else insight.dry_run_topic
    return reply(request, await rehearse(principal_of(request), request.match_info["topic"], changes))


@routes.post("/v1/brokers/{broker}/config/dry-run")
async def dry_run_broker(request: web.Request) -> web.Response:
    insight, changes = service_of(request).insight, changes_in(await read_fields(request, *EDIT_FIELDS))
    rehearse = insight.quick_dry_run if "quick" in request.query else insight.dry_run_broker
    return reply(request, await rehearse(principal_of(request), broker_of(request), changes))


@routes.get("/v1/history")
async def history(request: web.Request) -> web.Response:
    query = query_fields(request, "topic", "limit")
    limit = parse_number("The limit", query["limit"]) if "limit" in query else HISTORY_LIMIT
    return reply(
        request, await service_of(request).insight.history(principal_of(request), query.get("topic"), limit)
    )


def _address_used(request: web.Request) -> str:
    """What the client reached this broker by. The advertised address may lead elsewhere from where it is."""
    host, port, *_ = request.get_extra_info("sockname") or ("", 0)  # The client may have left.
    with contextlib.suppress(ValueError):
        if "Host" in request.headers and request.url.raw_host and request.url.port:
            host, port = request.url.raw_host, request.url.port
    return printable(str(BrokerAddress(host, port)))


def _key(text: str | None, in_hex: str | None) -> bytes | None:
    if in_hex is None:
        return None if text is None else text.encode(errors="surrogateescape")
    if text is not None:
        raise InvalidRequest("Give key or key_hex, not both.")
    try:
        return bytes.fromhex(in_hex)
    except ValueError:
        raise InvalidRequest("key_hex must be pairs of hexadecimal digits.") from None
