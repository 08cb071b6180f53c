"""The private route by which brokers call each other. It is no part of the public protocol."""

import contextlib

import msgpack
from aiohttp import WSMsgType, web

from cordwood.http.bodies import read_body, reply
from cordwood.http.caller import watch_connection
from cordwood.http.context import service_of
from cordwood.peers.dispatch import PEER_ROUTE, Handler

routes = web.RouteTableDef()


@routes.get(PEER_ROUTE)
@routes.post(PEER_ROUTE)
async def peer_call(request: web.Request) -> web.StreamResponse:
    peers = service_of(request).node.peers
    handler = peers.handler_for(request.match_info["operation"], request.headers.get("Authorization", ""))
    if request.method == "POST":
        watch_connection(request)
        return reply(request, await handler(await read_body(request)))
    return await _serve_line(request, handler)


async def _serve_line(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Answer each message of a WebSocket, until the other broker hangs up or falls silent."""
    socket = web.WebSocketResponse(
        timeout=0,
        receive_timeout=service_of(request).node.static_config.idle_seconds,
        compress=False,
        max_msg_size=request.client_max_size,
    )
    with contextlib.suppress(ConnectionError, TimeoutError):
        await socket.prepare(request)
        while (message := await socket.receive()).type is WSMsgType.BINARY:
            await socket.send_bytes(msgpack.packb(await handler(msgpack.unpackb(message.data))))
    return socket if socket.prepared else web.Response()
