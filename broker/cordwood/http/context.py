"""What every handler needs from its request: the service, and who is calling."""

from urllib.parse import unquote

from aiohttp import web

from cordwood.peers.abandonment import note_connection
from cordwood.service import Service
from cordwood.service.access import Account, Principal

SERVICE = web.AppKey("service", Service)
LISTENER = web.AppKey("listener", str)
ACCOUNT = web.RequestKey[Account | None]("account")
"""Set by the guard. A request without it may do nothing."""


def service_of(request: web.Request) -> Service:
    return request.app[SERVICE]


def principal_of(request: web.Request) -> Principal:
    product, client_id = user_agent_of(request)
    return Principal(request.get(ACCOUNT), request.remote, client_id or product)


def watch_connection(request: web.Request) -> None:
    """For a request that is to be dropped if its caller leaves. aiohttp would carry it out regardless."""
    note_connection(lambda: request.transport is not None and not request.transport.is_closing())


def user_agent_of(request: web.Request) -> tuple[str, str | None]:
    """The product, and the client id if it is our client, which sends `cordwood-client/VERSION CLIENT_ID`."""
    product, _, rest = request.headers.get("User-Agent", "").partition(" ")
    name = product.partition("/")[0]
    return product, (unquote(rest) or name) if name == "cordwood-client" else None
