"""Routes for the settings of topics, brokers and groups."""

from aiohttp import web

from cordwood.config import Checked, ConfigChange, ConfigDescription, Operation
from cordwood.http.bodies import Fields, parse_number, read_fields, reply
from cordwood.http.context import principal_of, service_of
from cordwood_client.errors import InvalidRequest

routes = web.RouteTableDef()

_OPERATIONS = {"set": Operation.SET, "append": Operation.APPEND, "subtract": Operation.SUBTRACT}
EDIT_FIELDS = (*_OPERATIONS, "delete")
_ALTER_FIELDS = (*EDIT_FIELDS, "validate_only")


@routes.get("/v1/topics/{topic}/config")
async def describe_topic(request: web.Request) -> web.Response:
    return _described(
        request,
        await service_of(request).settings.describe_topic(principal_of(request), request.match_info["topic"]),
    )


@routes.patch("/v1/topics/{topic}/config")
async def alter_topic(request: web.Request) -> web.Response:
    fields = await read_fields(request, *_ALTER_FIELDS)
    checked = await service_of(request).settings.alter_topic(
        principal_of(request),
        request.match_info["topic"],
        changes_in(fields),
        validate_only=fields.get("validate_only", bool, False),
    )
    return _altered(request, checked)


@routes.get("/v1/brokers/{broker}/config")
async def describe_broker(request: web.Request) -> web.Response:
    return _described(
        request, await service_of(request).settings.describe_broker(principal_of(request), broker_of(request))
    )


@routes.patch("/v1/brokers/{broker}/config")
async def alter_broker(request: web.Request) -> web.Response:
    fields = await read_fields(request, *_ALTER_FIELDS)
    checked = await service_of(request).settings.alter_broker(
        principal_of(request),
        broker_of(request),
        changes_in(fields),
        validate_only=fields.get("validate_only", bool, False),
    )
    return _altered(request, checked)


@routes.get("/v1/group-configs")
async def list_groups_with_settings(request: web.Request) -> web.Response:
    return reply(request, {"groups": await service_of(request).groups.settings.names(principal_of(request))})


@routes.get("/v1/groups/{group}/config")
async def describe_group(request: web.Request) -> web.Response:
    settings = service_of(request).groups.settings
    return _described(request, await settings.describe(principal_of(request), request.match_info["group"]))


@routes.patch("/v1/groups/{group}/config")
async def alter_group(request: web.Request) -> web.Response:
    fields = await read_fields(request, *_ALTER_FIELDS)
    overrides = await service_of(request).groups.settings.alter(
        principal_of(request),
        request.match_info["group"],
        changes_in(fields),
        validate_only=fields.get("validate_only", bool, False),
    )
    return _altered(request, Checked(overrides, ()))


def changes_in(fields: Fields) -> list[ConfigChange]:
    changes = [ConfigChange(key, Operation.DELETE) for key in fields.list_of("delete", str) or ()]
    for name, operation in _OPERATIONS.items():
        changes += (ConfigChange(key, operation, text) for key, text in setting_texts(fields, name).items())
    return changes


def setting_texts(fields: Fields, name: str) -> dict[str, str | None]:
    """A map of settings, with each value as it would be written in a properties file."""
    return {
        str(key): _text(str(key), value) for key, value in fields.get(name, dict, dict[str, object]()).items()
    }


def _text(key: str, value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool | int | float):
        return str(value).lower()
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return ",".join(value)
    raise InvalidRequest(
        f"The value of {key[:80]!r} must be a string, a number, a boolean or a list of strings."
    )


def broker_of(request: web.Request) -> int | None:
    text = request.match_info["broker"]
    return None if text == "default" else parse_number("The broker id", text)


def _described(request: web.Request, entries: list[ConfigDescription]) -> web.Response:
    config = [
        {
            "name": entry.name,
            "value": entry.value,
            "type": str(entry.type),
            "source": entry.source.name,
            "read_only": entry.read_only,
            "sensitive": entry.sensitive,
            "synonyms": [
                {"name": each.name, "value": each.value, "source": each.source.name}
                for each in entry.synonyms
            ],
        }
        for entry in entries
    ]
    return reply(request, {"config": config})


def _altered(request: web.Request, checked: Checked) -> web.Response:
    return reply(request, {"overrides": checked.values, "warnings": checked.warnings})
