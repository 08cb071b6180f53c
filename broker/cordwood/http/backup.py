"""Routes for `cordwood backup` and `cordwood restore`. Those that carry batches take only msgpack."""

from typing import TypeVar

import msgspec
from aiohttp import web

from cordwood.cleaner import PartitionId
from cordwood.controller.topics import NewTopic
from cordwood.http.bodies import Fields, parse_number, read_fields, reply
from cordwood.http.context import principal_of, service_of
from cordwood.http.decoding import MSGPACK
from cordwood.http.settings import setting_texts
from cordwood.peers.calls import LogMarks
from cordwood.records.header import MAX_BASE_OFFSET
from cordwood.service.backup import Held
from cordwood_client.errors import InvalidRequest

T = TypeVar("T", LogMarks, Held)

routes = web.RouteTableDef()

_OFFSETS = range(MAX_BASE_OFFSET)


@routes.post("/v1/backups")
async def snapshot(request: web.Request) -> web.Response:
    names = (await read_fields(request, "topics")).list_of("topics", str)
    return reply(request, await service_of(request).backups.snapshot(principal_of(request), names))


@routes.post("/v1/backups/read")
async def read(request: web.Request) -> web.Response:
    fields = await read_fields(request, "marks", "offset", "end_offset")
    marks, offsets = (
        _row(fields, "marks", LogMarks),
        (fields.number(each, within=_OFFSETS) for each in ("offset", "end_offset")),
    )
    found = await service_of(request).backups.read(principal_of(request), marks, *offsets)
    return web.Response(body=msgspec.msgpack.encode(found), content_type=MSGPACK)


@routes.post("/v1/backups/compare")
async def compare(request: web.Request) -> web.Response:
    fields = await read_fields(request, "marks", "held")
    marks, held = _row(fields, "marks", LogMarks), _row(fields, "held", Held)
    return reply(
        request, {"same": await service_of(request).backups.compare(principal_of(request), marks, held)}
    )


@routes.post("/v1/restores")
async def begin(request: web.Request) -> web.Response:
    fields = await read_fields(
        request, "name", "replication_factor", "config", "first_offsets", "validate_only"
    )
    wanted = NewTopic(
        fields.get("name", str),
        replication_factor=fields.number("replication_factor", 1),
        config=setting_texts(fields, "config"),
    )
    begun = await service_of(request).restores.begin(
        principal_of(request),
        wanted,
        _offsets(fields, "first_offsets"),
        validate_only=fields.get("validate_only", bool, False),
    )
    return reply(request, begun)


@routes.get("/v1/restores/{id}")
async def leaders(request: web.Request) -> web.Response:
    found = await service_of(request).restores.leaders(principal_of(request), request.match_info["id"])
    return reply(request, {"leaders": found})


@routes.post("/v1/restores/{id}/partitions/{partition}")
async def append(request: web.Request) -> web.Response:
    fields, named = await read_fields(request, "data", "end_offset"), request.match_info
    partition = PartitionId(named["id"], parse_number("The partition", named["partition"]))
    data, end_offset = fields.get("data", bytes, b""), fields.number("end_offset", 0, within=_OFFSETS)
    await service_of(request).restores.append(principal_of(request), partition, data, end_offset)
    return reply(request, {})


@routes.post("/v1/restores/{id}/finish")
async def finish(request: web.Request) -> web.Response:
    starts = _offsets(await read_fields(request, "start_offsets"), "start_offsets")
    await service_of(request).restores.finish(principal_of(request), request.match_info["id"], starts)
    return reply(request, {})


@routes.delete("/v1/restores/{id}")
async def abort(request: web.Request) -> web.Response:
    await service_of(request).restores.abort(principal_of(request), request.match_info["id"])
    return reply(request, {})


def _offsets(fields: Fields, name: str) -> list[int]:
    offsets = fields.list_of(name, int) or []
    if not all(each in _OFFSETS for each in offsets):
        raise InvalidRequest(f"Each item of {name!r} must be an offset, from 0 to {_OFFSETS[-1]}.")
    return offsets


def _row(fields: Fields, name: str, kind: type[T]) -> T:
    given = Fields(fields.get(name, dict), kind._fields, name)
    try:
        row = msgspec.convert([given.values.get(each) for each in kind._fields], kind)
    except msgspec.ValidationError as error:
        raise InvalidRequest(f"The field {name!r} is malformed: {error}.") from None
    if not all(each in _OFFSETS for each in row if isinstance(each, int)):
        raise InvalidRequest(f"The numbers in {name!r} must be from 0 to {_OFFSETS[-1]}.")
    return row
