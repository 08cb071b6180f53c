"""What every handler needs from its request."""

from aiohttp import web

from cordwood.http.bodies import parse_number
from cordwood.service import Service

SERVICE = web.AppKey("service", Service)
LISTENER = web.AppKey("listener", str)


def service_of(request: web.Request) -> Service:
    return request.app[SERVICE]


def partition_of(request: web.Request) -> tuple[str, int]:
    return request.match_info["topic"], parse_number("The partition", request.match_info["partition"])
