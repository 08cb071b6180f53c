"""Routes for writing records."""

import base64
from typing import Any

from aiohttp import web

from cordwood.http.bodies import INT64, Fields, partition_of, read_fields, reply
from cordwood.http.context import principal_of, service_of
from cordwood.http.decoding import JSON
from cordwood.http.fields import transactional_id_in
from cordwood.records import Codec, encode_batch
from cordwood.service.produce import ACKS_ALL, Produced
from cordwood.service.quotas import PRODUCE
from cordwood_client.errors import InvalidRecord, InvalidRequest

routes = web.RouteTableDef()

_RECORD_FIELDS = ("key", "value", "timestamp", "headers")
_PRODUCER_FIELDS = ("producer_id", "producer_epoch", "sequence")
_DEFAULT_TIMEOUT_MS = 30_000


@routes.post("/v1/producers")
async def new_producer(request: web.Request) -> web.Response:
    await read_fields(request)
    return reply(
        request,
        {
            "producer_id": await service_of(request).writes.new_producer_id(principal_of(request)),
            "producer_epoch": 0,
        },
    )


@routes.post("/v1/topics/{topic}/partitions/{partition}/records")
async def produce(request: web.Request) -> web.Response:
    service, principal = service_of(request), principal_of(request)
    topic, partition = partition_of(request)
    fields = await read_fields(
        request,
        "records",
        "acks",
        "timeout_ms",
        "compression",
        "transactional_id",
        "keep_timestamps",
        *_PRODUCER_FIELDS,
    )
    acks = ACKS_ALL if fields.values.get("acks") == "all" else fields.number("acks", ACKS_ALL)
    timeout_ms = fields.number("timeout_ms", _DEFAULT_TIMEOUT_MS, range(1 << 31))
    batch = _batch(fields, service.writes.now_ms(), from_json=request.content_type == JSON)
    if service.quotas.rates:
        await service.quotas.await_turn(principal, PRODUCE)
        service.quotas.charge(principal, PRODUCE, len(batch))
    if service.writes.is_early(topic, partition):
        await service.writes.await_readiness([(topic, partition)])
    if "transactional_id" in fields.values and (name := transactional_id_in(fields)) is not None:
        entered = service.transactions.append(principal, name, topic, partition, batch, acks)
        produced = entered if isinstance(entered, Produced) else await entered
    else:
        await service.writes.create_if_missing(principal, topic, partition, batch, acks)
        keep = fields.get("keep_timestamps", bool, False)
        produced = service.writes.append(principal, topic, partition, batch, acks, keep_timestamps=keep)
    await produced.acknowledged(timeout_ms)
    return reply(
        request,
        {
            "base_offset": produced.base_offset,
            "log_append_time": produced.log_append_time,
            "log_start_offset": produced.log_start_offset,
        },
    )


def _batch(fields: Fields, now_ms: int, *, from_json: bool) -> bytearray:
    given = [fields.values.get(name) is not None for name in _PRODUCER_FIELDS]
    if any(given) and not all(given):
        raise InvalidRequest(f"Give all of {', '.join(_PRODUCER_FIELDS)}, or none of them.")
    records = fields.get("records", list)

    def encode(rows: list[Any]) -> bytearray:
        return encode_batch(
            rows,
            now_ms=now_ms,
            codec=Codec.named(fields.get("compression", str, "none")),
            producer_id=fields.number("producer_id", -1, range(-1, INT64.stop)),
            producer_epoch=fields.number("producer_epoch", -1, range(-1, 1 << 15)),
            base_sequence=fields.number("sequence", -1, range(-1, 1 << 31)),
            transactional=fields.values.get("transactional_id") is not None,
        )

    if records and type(records[0]) is list and not from_json:
        try:
            return encode(records)  # The bundled client's form needs no pass in Python.
        except InvalidRecord:
            pass
    return encode([_row(record, index) for index, record in enumerate(records)])


def _row(record: object, index: int) -> object:
    """A record in the one form that the kernel takes. What cannot be put in it is the kernel's to refuse."""
    if isinstance(record, dict):
        values = Fields(record, _RECORD_FIELDS, f"record {index}").values
        record = [values.get(name) for name in _RECORD_FIELDS]
    if not isinstance(record, list) or len(record) != len(_RECORD_FIELDS):
        return record
    key, value, timestamp, headers = record
    if isinstance(headers, dict):
        headers = [list(pair) for pair in headers.items()]
    if isinstance(headers, list):
        headers = [
            [*pair[:-1], _bytes(pair[-1], index)] if isinstance(pair, list) and pair else pair
            for pair in headers
        ]
    return _bytes(key, index), _bytes(value, index), timestamp, headers


def _bytes(value: object, index: int) -> object:
    if not (isinstance(value, dict) and value.keys() == {"base64"}):
        return value
    try:
        return base64.b64decode(value["base64"], validate=True)
    except (ValueError, TypeError):
        raise InvalidRecord(f"Record {index} has a base64 field that is not valid base64.") from None
