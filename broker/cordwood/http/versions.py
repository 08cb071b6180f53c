"""The route that says what the Kafka door of this broker speaks."""

from collections.abc import Mapping, Sequence

from aiohttp import web

from cordwood.http.bodies import reply
from cordwood.http.context import service_of


def versions_route(apis: Sequence[Mapping[str, object]]) -> web.RouteDef:
    async def api_versions(request: web.Request) -> web.Response:
        return reply(request, {"apis": apis, "features": service_of(request).features})

    return web.get("/v1/api-versions", api_versions)
