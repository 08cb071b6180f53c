"""What the page asks beyond the routes under `/v1`."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from aiohttp import web

from cordwood.forecast import RecordQuery
from cordwood.service import Service
from cordwood.service.access import Principal
from cordwood_client.errors import InvalidRequest

Question: TypeAlias = Callable[[Service, Principal, web.Request], Awaitable[dict[str, Any]]]

_RECORDS_SHOWN = 50


async def _overview(service: Service, principal: Principal, _: web.Request) -> dict[str, Any]:
    return await service.monitor.overview(principal)


async def _survey(service: Service, principal: Principal, request: web.Request) -> dict[str, Any]:
    report = await service.survey.audit(principal, topic=request.query.get("topic"), with_notes=False)
    return report | {"text": None}


async def _members(service: Service, principal: Principal, request: web.Request) -> dict[str, Any]:
    return await service.members.of_group(principal, request.query.get("group", ""))


async def _records(service: Service, principal: Principal, request: web.Request) -> dict[str, Any]:
    def number(name: str) -> int | None:
        text = request.query.get(name)
        if text is not None and not (text.isascii() and text.isdecimal() and len(text) <= 18):
            raise InvalidRequest(f"The {name} must be a whole number, 0 or more, of at most 18 digits.")
        return None if text is None else int(text)

    try:  # In a header, since a key may be personal and addresses are logged.
        key = bytes.fromhex(request.headers["Key-Hex"]) if "Key-Hex" in request.headers else None
    except ValueError:
        raise InvalidRequest("A key in hex must be pairs of hexadecimal digits.") from None
    query = RecordQuery(_RECORDS_SHOWN, number("offset"), number("time"), number("before"), key)
    return await service.survey.records(principal, request.query.get("topic", ""), number("partition"), query)


BY_NAME: dict[str, Question] = {
    "overview": _overview,
    "survey": _survey,
    "members": _members,
    "records": _records,
}
