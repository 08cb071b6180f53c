"""Routes for transactions. Here each transaction has an epoch of its own."""

from aiohttp import web

from cordwood.coordinator.machine import ProducerIdAndEpoch
from cordwood.http.bodies import Fields, partition_of, read_fields, reply
from cordwood.http.context import LISTENER, principal_of, service_of
from cordwood.http.fields import PRODUCER, partitions_in, producer_in
from cordwood_client.errors import OperationNotAttempted

routes = web.RouteTableDef()

_ID = "/v1/transactions/{name}"
_DEFAULT_TIMEOUT_MS = 60_000


@routes.get("/v1/transactions")
async def list_transactions(request: web.Request) -> web.Response:
    known = await service_of(request).transactions.list_all(principal_of(request))
    return reply(request, {"transactions": [each._asdict() for each in known]})


@routes.get(f"{_ID}/coordinator")
async def find_coordinator(request: web.Request) -> web.Response:
    node_id, address = await service_of(request).transactions.coordinator(
        principal_of(request), _name(request), request.app[LISTENER]
    )
    return reply(request, {"id": node_id, **address._asdict()})


@routes.get(_ID)
async def describe_transaction(request: web.Request) -> web.Response:
    known = await service_of(request).transactions.describe(principal_of(request), _name(request))
    body = {
        "transactional_id": _name(request),
        **_producer_fields(known.producer),
        "state": known.state,
        "timeout_ms": known.timeout_ms,
        "started_ms": known.started_ms,
        "partitions": [{"topic": topic, "partition": index} for topic, index in sorted(known.partitions)],
    }
    return reply(request, body)


@routes.get("/v1/topics/{topic}/partitions/{partition}/producers")
async def describe_producers(request: web.Request) -> web.Response:
    await service_of(request).topics.await_open([partition := partition_of(request)])
    known = service_of(request).transactions.producers(principal_of(request), *partition)
    return reply(request, {"producers": [each.described(key) for key, each in known.items()]})


@routes.post("/v1/topics/{topic}/partitions/{partition}/producers/abort")
async def abort_by_hand(request: web.Request) -> web.Response:
    producer = producer_in(await read_fields(request, *PRODUCER))
    await service_of(request).transactions.abort_by_hand(
        principal_of(request), partition_of(request), producer
    )
    return reply(request, {})


@routes.post(f"{_ID}/init")
async def init(request: web.Request) -> web.Response:
    fields = await read_fields(request, "timeout_ms", *PRODUCER)
    timeout_ms = fields.number("timeout_ms", _DEFAULT_TIMEOUT_MS)
    producer = await service_of(request).transactions.init(
        principal_of(request), _name(request), timeout_ms, _claimed(fields)
    )
    return reply(request, _producer_fields(producer))


@routes.post(f"{_ID}/partitions")
async def add_partitions(request: web.Request) -> web.Response:
    fields = await read_fields(request, "partitions", *PRODUCER)
    transactions = service_of(request).transactions
    refusals = await transactions.add_partitions(
        principal_of(request), _name(request), producer_in(fields), partitions_in(fields)
    )
    for refusal in refusals.values():
        if not isinstance(refusal, OperationNotAttempted):
            raise refusal
    return reply(request, {})


@routes.post(f"{_ID}/groups")
async def add_group(request: web.Request) -> web.Response:
    fields = await read_fields(request, "group_id", *PRODUCER)
    transactions = service_of(request).transactions
    await transactions.add_group(
        principal_of(request), _name(request), producer_in(fields), fields.get("group_id", str)
    )
    return reply(request, {})


@routes.post(f"{_ID}/commit")
async def commit(request: web.Request) -> web.Response:
    return await _end(request, commit=True)


@routes.post(f"{_ID}/abort")
async def abort(request: web.Request) -> web.Response:
    return await _end(request, commit=False)


async def _end(request: web.Request, *, commit: bool) -> web.Response:
    producer = producer_in(await read_fields(request, *PRODUCER))
    producer = await service_of(request).transactions.end(
        principal_of(request), _name(request), producer, commit=commit, new_epoch=True
    )
    return reply(request, _producer_fields(producer))


def _name(request: web.Request) -> str:
    return request.match_info["name"]


def _claimed(fields: Fields) -> ProducerIdAndEpoch | None:
    return producer_in(fields) if any(fields.values.get(name) is not None for name in PRODUCER) else None


def _producer_fields(producer: ProducerIdAndEpoch) -> dict[str, int]:
    return dict(zip(PRODUCER, producer, strict=True))
