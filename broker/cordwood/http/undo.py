"""Routes for undo."""

from aiohttp import web

from cordwood.http.bodies import query_fields, read_fields, reply
from cordwood.http.context import principal_of, service_of

routes = web.RouteTableDef()


@routes.get("/v1/undo")
async def listing(request: web.Request) -> web.Response:
    topic = query_fields(request, "topic").get("topic")
    return reply(request, await service_of(request).undo.listing(principal_of(request), topic))


@routes.post("/v1/undo")
async def take_back(request: web.Request) -> web.Response:
    fields = await read_fields(request, "topic", "id")
    topic, undo_id = fields.get("topic", str, None), fields.get("id", str, None)
    return reply(request, await service_of(request).undo.take_back(principal_of(request), topic, undo_id))


@routes.post("/v1/undo/discard")
async def discard(request: web.Request) -> web.Response:
    topic = (await read_fields(request, "topic")).get("topic", str, None)
    return reply(request, await service_of(request).undo.discard(principal_of(request), topic))
