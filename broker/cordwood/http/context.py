"""What every handler needs from its request."""

from aiohttp import web

from cordwood.service import Service

SERVICE = web.AppKey("service", Service)
LISTENER = web.AppKey("listener", str)


def service_of(request: web.Request) -> Service:
    return request.app[SERVICE]
