"""Routes for broker time."""

from aiohttp import web

from cordwood.http.bodies import INT64, read_fields, reply
from cordwood.http.caller import watch_connection
from cordwood.http.context import service_of

routes = web.RouteTableDef()


@routes.get("/v1/clock")
async def read_clock(request: web.Request) -> web.Response:
    return reply(request, service_of(request).clock.now()._asdict())


@routes.post("/v1/clock/advance")
async def advance_clock(request: web.Request) -> web.Response:
    duration_ms = (await read_fields(request, "duration_ms")).number("duration_ms", within=INT64)
    watch_connection(request)
    warnings: list[str] = []
    reading = await service_of(request).clock.advance(duration_ms, warnings.append)
    return reply(request, reading._asdict() | ({"warnings": warnings} if warnings else {}))
