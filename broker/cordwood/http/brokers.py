"""Routes that list the brokers, and move replicas between them."""

from aiohttp import web

from cordwood.http.bodies import Fields, error_fields, parse_number, read_fields, reply
from cordwood.http.context import LISTENER, principal_of, service_of
from cordwood.http.fields import checked_partition_in
from cordwood.service.brokers import Move

routes = web.RouteTableDef()


@routes.get("/v1/brokers")
async def list_brokers(request: web.Request) -> web.Response:
    brokers = service_of(request).brokers
    return reply(request, await brokers.listing(principal_of(request), request.app[LISTENER]))


@routes.post("/v1/brokers/{broker}/drain")
async def drain(request: web.Request) -> web.Response:
    dry_run = (await read_fields(request, "dry_run")).get("dry_run", bool, False)
    brokers = service_of(request).brokers
    return _planned(request, await brokers.drain(principal_of(request), _broker(request), dry_run=dry_run))


@routes.delete("/v1/brokers/{broker}/drain")
async def cancel_drain(request: web.Request) -> web.Response:
    await service_of(request).brokers.cancel_drain(principal_of(request), _broker(request))
    return reply(request, {})


@routes.post("/v1/brokers/balance")
async def balance(request: web.Request) -> web.Response:
    dry_run = (await read_fields(request, "dry_run")).get("dry_run", bool, False)
    return _planned(
        request, await service_of(request).brokers.balance(principal_of(request), dry_run=dry_run)
    )


@routes.get("/v1/reassignments")
async def list_reassignments(request: web.Request) -> web.Response:
    states = await service_of(request).brokers.reassignments(principal_of(request))
    partitions = [
        {
            "topic": topic,
            "partition": index,
            "replicas": each.replicas,
            "adding": each.adding,
            "removing": each.removing,
        }
        for (topic, index), each in states.items()
    ]
    return reply(request, {"partitions": partitions})


@routes.post("/v1/reassignments")
async def reassign(request: web.Request) -> web.Response:
    fields = await read_fields(request, "partitions", "allow_replication_factor_change")
    items = (
        Fields(each, ("topic", "partition", "replicas"), "a partition")
        for each in fields.get("partitions", list)
    )
    outcomes = await service_of(request).brokers.reassign(
        principal_of(request),
        {checked_partition_in(each): each.list_of("replicas", int) for each in items},
        may_resize=fields.get("allow_replication_factor_change", bool, True),
    )
    partitions = [
        {"topic": topic, "partition": index, **(error_fields(error) if error else {})}
        for (topic, index), error in outcomes.items()
    ]
    return reply(request, {"partitions": partitions})


@routes.post("/v1/reassignments/proposal")
async def propose(request: web.Request) -> web.Response:
    fields = await read_fields(request, "topics", "brokers", "rack_aware")
    moves = await service_of(request).brokers.propose(
        principal_of(request),
        fields.list_of("topics", str) or (),
        fields.list_of("brokers", int) or (),
        by_rack=fields.get("rack_aware", bool, True),
    )
    return _planned(request, moves)


def _broker(request: web.Request) -> int:
    return parse_number("The broker's id", request.match_info["broker"])


def _planned(request: web.Request, moves: list[Move]) -> web.Response:
    return reply(request, {"moves": [each._asdict() for each in moves]})
