"""Routes for access lists, for the users that the cluster keeps, and for quotas."""

from aiohttp import web

from cordwood.http.bodies import Fields, query_fields, read_fields, reply
from cordwood.http.context import principal_of, service_of
from cordwood.service.access.scram import ITERATIONS
from cordwood.service.users import Password
from cordwood_client.acl import VOCABULARY, Acl, AclFilter
from cordwood_client.errors import InvalidRequest

routes = web.RouteTableDef()


@routes.get("/v1/acls")
async def list_acls(request: web.Request) -> web.Response:
    wanted = _filter(Fields(dict(query_fields(request, *Acl._fields)), Acl._fields))
    return _acls(request, await service_of(request).acls.describe(principal_of(request), wanted))


@routes.post("/v1/acls")
async def create_acls(request: web.Request) -> web.Response:
    listed = (
        Fields(each, Acl._fields, "an ACL") for each in (await read_fields(request, "acls")).get("acls", list)
    )
    acls = [Acl(**_texts(each, required=Acl._fields[:4])) for each in listed]
    await service_of(request).acls.create(principal_of(request), acls)
    return _acls(request, acls)


@routes.post("/v1/acls/delete")
async def delete_acls(request: web.Request) -> web.Response:
    """The filter has a field of its own, so that an empty body does not remove everything."""
    wanted = _filter(
        Fields((await read_fields(request, "filter")).get("filter", dict), Acl._fields, "the filter")
    )
    return _acls(request, await service_of(request).acls.delete(principal_of(request), wanted))


@routes.get("/v1/users")
async def list_users(request: web.Request) -> web.Response:
    return reply(request, {"users": await service_of(request).users.describe(principal_of(request))})


@routes.patch("/v1/users/{user}")
async def alter_user(request: web.Request) -> web.Response:
    fields = await read_fields(request, "set", "delete")
    changes: dict[str, Password | None] = dict.fromkeys(fields.list_of("delete", str) or ())
    for mechanism, given in fields.get("set", dict, dict[str, object]()).items():
        entry = Fields(given, ("password", "iterations"), "a credential")
        changes[mechanism] = Password(_text(entry, "password"), entry.number("iterations", ITERATIONS))
    await service_of(request).users.alter(principal_of(request), request.match_info["user"], changes)
    return reply(request, {})


@routes.get("/v1/quotas")
async def list_quotas(request: web.Request) -> web.Response:
    quotas = await service_of(request).quotas.describe(principal_of(request))
    return reply(request, {"quotas": [{"entity": entity, "rates": rates} for entity, rates in quotas]})


@routes.patch("/v1/quotas")
async def alter_quotas(request: web.Request) -> web.Response:
    fields = await read_fields(request, "entity", "set", "delete")
    named = Fields(fields.get("entity", dict), ("user", "client-id"), "the entity")
    entity = {kind: None if name is None else _text(named, kind) for kind, name in named.values.items()}
    changes: dict[str, float | None] = dict.fromkeys(fields.list_of("delete", str) or ())
    for name, rate in fields.get("set", dict, dict[str, object]()).items():
        if not isinstance(rate, int | float):
            raise InvalidRequest("A quota is a number of bytes a second.")
        changes[str(name)] = rate
    await service_of(request).quotas.alter(principal_of(request), entity, changes)
    return reply(request, {})


def _filter(fields: Fields) -> AclFilter:
    return AclFilter(**_texts(fields, required=()))


def _texts(fields: Fields, required: tuple[str, ...]) -> dict[str, str]:
    given = [name for name in Acl._fields if name in required or fields.values.get(name) is not None]
    return {
        name: _text(fields, name).upper() if name in VOCABULARY else _text(fields, name) for name in given
    }


def _text(fields: Fields, name: str) -> str:
    text = fields.get(name, str)
    if text != text.encode(errors="replace").decode():
        raise InvalidRequest(f"The field {name!r} is not valid Unicode.")
    return text


def _acls(request: web.Request, acls: list[Acl]) -> web.Response:
    return reply(request, {"acls": [each._asdict() for each in acls]})
