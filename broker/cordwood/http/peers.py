"""The private route by which brokers call each other. It is no part of the public protocol."""

from aiohttp import web

from cordwood.cluster.peers import PEER_ROUTE
from cordwood.http.bodies import read_body, reply
from cordwood.http.context import service_of

routes = web.RouteTableDef()


@routes.post(PEER_ROUTE)
async def peer_call(request: web.Request) -> web.Response:
    peers = service_of(request).node.peers
    handler = peers.handler_for(request.match_info["operation"], request.headers.get("Authorization", ""))
    return reply(request, await handler(await read_body(request)))
