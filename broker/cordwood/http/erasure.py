"""Routes for erasing keys, and for rehearsing the requests that destroy records."""

from aiohttp import web

from cordwood.http.bodies import INT64, partition_of, read_fields, reply
from cordwood.http.context import principal_of, service_of
from cordwood.service.erasure import ErasureRequest
from cordwood_client.errors import InvalidRequest

routes = web.RouteTableDef()


@routes.post("/v1/erase")
async def erase(request: web.Request) -> web.Response:
    wanted = await _erasure_in(request)
    return reply(request, await service_of(request).erasures.erase(principal_of(request), wanted))


@routes.post("/v1/erase/dry-run")
async def dry_run_erase(request: web.Request) -> web.Response:
    wanted = await _erasure_in(request)
    return reply(request, await service_of(request).erasures.dry_run(principal_of(request), wanted))


@routes.post("/v1/topics/{topic}/delete/dry-run")
async def dry_run_delete_topic(request: web.Request) -> web.Response:
    await read_fields(request)
    topics = service_of(request).topics
    return reply(request, await topics.dry_run_delete(principal_of(request), request.match_info["topic"]))


@routes.post("/v1/topics/{topic}/partitions/{partition}/records/delete/dry-run")
async def dry_run_delete_records(request: web.Request) -> web.Response:
    service, before = (
        service_of(request),
        (await read_fields(request, "before")).number("before", within=INT64),
    )
    await service.topics.await_open([partition_of(request)])
    report = await service.removals.dry_run_delete_records(
        principal_of(request), *partition_of(request), before
    )
    return reply(request, report)


async def _erasure_in(request: web.Request) -> ErasureRequest:
    """The keys are in the body, and no error quotes one: both a URL and an error may be logged."""
    fields = await read_fields(request, "topic", "all_topics", "keys", "keys_hex", "tombstone", "verify")
    topic = fields.get("topic", str, None)
    if (topic is None) != fields.get("all_topics", bool, False):
        raise InvalidRequest("Give either topic, or all_topics as true.")
    try:
        keys = [each.encode() for each in fields.list_of("keys", str) or ()]
        keys += map(bytes.fromhex, fields.list_of("keys_hex", str) or ())
    except ValueError:
        raise InvalidRequest(
            "Give keys as valid Unicode, and keys_hex as pairs of hexadecimal digits."
        ) from None
    return ErasureRequest(
        topic, keys, fields.get("tombstone", bool, False), fields.get("verify", bool, False)
    )
