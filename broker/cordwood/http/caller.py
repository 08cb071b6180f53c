"""Notes who sent a request that may enter the history."""

from urllib.parse import unquote

from aiohttp import web
from aiohttp.typedefs import Handler

from cordwood.service.caller import note_caller


@web.middleware
async def noting_caller(request: web.Request, handler: Handler) -> web.StreamResponse:
    if request.method in ("PATCH", "DELETE"):
        # Our client sends "cordwood-client/VERSION CLIENT_ID".
        product, _, rest = request.headers.get("User-Agent", "").partition(" ")
        is_ours = product.startswith("cordwood-client/")
        note_caller((unquote(rest) or "cordwood-client") if is_ours else product, request.remote)
    return await handler(request)
