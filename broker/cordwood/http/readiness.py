"""The route by which a load balancer or a supervisor learns whether to send clients here."""

from aiohttp import web

from cordwood.http.bodies import reply
from cordwood.http.context import service_of
from cordwood_client.errors import BrokerNotAvailable

routes = web.RouteTableDef()


@routes.get("/v1/ready")
async def ready(request: web.Request) -> web.Response:
    node = service_of(request).node
    if reason := node.unready_because:
        raise BrokerNotAvailable(f"Broker {node.node_id} is not ready. {reason} Its log has the details.")
    return reply(request, {"status": "ready", "node_id": node.node_id})
