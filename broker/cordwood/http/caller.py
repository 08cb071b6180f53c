"""Notes who sent a request that may enter the history, and whether they still wait for it."""

from urllib.parse import unquote

from aiohttp import web
from aiohttp.typedefs import Handler

from cordwood.peers.abandonment import note_connection
from cordwood.service.caller import note_caller


@web.middleware
async def noting_caller(request: web.Request, handler: Handler) -> web.StreamResponse:
    if request.method in ("PATCH", "DELETE"):
        product, client_id = user_agent_of(request)
        note_caller(client_id or product, request.remote)
    return await handler(request)


def watch_connection(request: web.Request) -> None:
    """For a request that is to be dropped if its caller leaves. aiohttp would carry it out regardless."""
    note_connection(lambda: request.transport is not None and not request.transport.is_closing())


def user_agent_of(request: web.Request) -> tuple[str, str | None]:
    """The product, and the client id if it is our client, which sends `cordwood-client/VERSION CLIENT_ID`."""
    product, _, rest = request.headers.get("User-Agent", "").partition(" ")
    name = product.partition("/")[0]
    return product, (unquote(rest) or name) if name == "cordwood-client" else None
