"""The private route by which brokers call each other. It is no part of the public protocol."""

import contextlib

from aiohttp import WSMsgType, web

from cordwood.http.bodies import read_bytes
from cordwood.http.context import service_of, watch_connection
from cordwood.http.decoding import MSGPACK
from cordwood.peers.dispatch import PEER_ROUTE, EncodedHandler

routes = web.RouteTableDef()


@routes.get(PEER_ROUTE)
@routes.post(PEER_ROUTE)
async def peer_call(request: web.Request) -> web.StreamResponse:
    handler = service_of(request).peer_handler(
        request.match_info["operation"], request.headers.get("Authorization", "")
    )
    if request.method == "POST":
        watch_connection(request)
        return web.Response(body=await handler(await read_bytes(request)), content_type=MSGPACK)
    return await _serve_websocket(request, handler)


async def _serve_websocket(request: web.Request, handler: EncodedHandler) -> web.StreamResponse:
    """Answer each message of a WebSocket, until the other broker hangs up or falls silent."""
    socket = web.WebSocketResponse(
        timeout=0,
        receive_timeout=service_of(request).config.idle_seconds,
        compress=False,
        max_msg_size=request.client_max_size,
    )
    with contextlib.suppress(ConnectionError, TimeoutError):
        await socket.prepare(request)
        while (message := await socket.receive()).type is WSMsgType.BINARY:
            await socket.send_bytes(await handler(message.data))
    return socket if socket.prepared else web.Response()
