"""Routes for broker time."""

from aiohttp import web

from cordwood.http.bodies import INT64, read_fields, reply
from cordwood.http.context import principal_of, service_of, watch_connection

routes = web.RouteTableDef()


@routes.get("/v1/clock")
async def read_clock(request: web.Request) -> web.Response:
    return reply(request, service_of(request).clock.now(principal_of(request))._asdict())


@routes.post("/v1/clock/advance")
async def advance_clock(request: web.Request) -> web.Response:
    duration_ms = (await read_fields(request, "duration_ms")).number("duration_ms", within=INT64)
    watch_connection(request)
    warnings: list[str] = []
    reading = await service_of(request).clock.advance(principal_of(request), duration_ms, warnings.append)
    return reply(request, reading._asdict() | ({"warnings": warnings} if warnings else {}))
