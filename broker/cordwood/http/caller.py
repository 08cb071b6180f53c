"""Notes who sent a request that may enter the history."""

from urllib.parse import unquote

from aiohttp import web
from aiohttp.typedefs import Handler

from cordwood.service.caller import note_caller


@web.middleware
async def noting_caller(request: web.Request, handler: Handler) -> web.StreamResponse:
    if request.method in ("PATCH", "DELETE"):
        product, client_id = user_agent_of(request)
        note_caller(client_id or product, request.remote)
    return await handler(request)


def user_agent_of(request: web.Request) -> tuple[str, str | None]:
    """The product, and the client id if it is our client, which sends `cordwood-client/VERSION CLIENT_ID`."""
    product, _, rest = request.headers.get("User-Agent", "").partition(" ")
    name = product.partition("/")[0]
    return product, (unquote(rest) or name) if name == "cordwood-client" else None
