"""Routes for reading records, and for offsets and removal."""

import contextlib
from typing import Any

import msgpack
from aiohttp import web

from cordwood.http.bodies import (
    INT64,
    Fields,
    error_fields,
    parse_number,
    partition_of,
    query_fields,
    read_fields,
    reply,
    wants_msgpack,
)
from cordwood.http.context import principal_of, service_of, watch_connection
from cordwood.http.decoding import MSGPACK
from cordwood.service.fetch import Mark
from cordwood.service.fetched import Fetched, FetchResult, FetchTarget
from cordwood.service.quotas import BURST_SECONDS, CONSUME
from cordwood_client.errors import CordwoodError, InvalidRequest

routes = web.RouteTableDef()

_ROW_FIELDS = ("offset", "timestamp", "key", "value", "headers", "timestamp_type", "leader_epoch")
_MARKS = {"earliest": Mark.EARLIEST, "latest": Mark.LATEST, "max-timestamp": Mark.MAX_TIMESTAMP}
_PARTITION_BYTES = 1 << 20
_FETCH_BYTES = 50 << 20
_MAX_DECODED_BYTES = 4 << 20
"""Of stored batches in one reply. Decoding makes a Python object of every field, and holds the event loop."""
_NATURAL = range(1 << 31)


@routes.get("/v1/topics/{topic}/partitions/{partition}/records")
async def read_partition(request: web.Request) -> web.Response:
    service = service_of(request)
    reads, (topic, partition) = service.reads, partition_of(request)
    query = query_fields(request, "offset", "max_bytes", "wait_ms", "isolation_level")
    max_bytes = parse_number("max_bytes", query.get("max_bytes", str(_PARTITION_BYTES)), _NATURAL)
    wait_ms = parse_number("wait_ms", query.get("wait_ms", "0"), _NATURAL)
    if "offset" in query:
        offset = parse_number("offset", query["offset"], INT64)
    else:
        await service.topics.await_open([(topic, partition)])
        offset = reads.earliest(principal_of(request), topic, partition).offset
    target = FetchTarget(topic, partition, offset, max_bytes)
    (result,) = await _fetch(
        request,
        [target],
        max_bytes=_MAX_DECODED_BYTES,
        min_bytes=1,
        wait_ms=wait_ms,
        read_committed=_read_committed(query.get("isolation_level")),
    )
    if isinstance(result, CordwoodError):
        raise result
    body = _decoded(result)
    return reply(
        request, body | {"records": [dict(zip(_ROW_FIELDS, row, strict=True)) for row in body["records"]]}
    )


@routes.post("/v1/fetch")
async def fetch(request: web.Request) -> web.Response:
    fields = await read_fields(request, "partitions", "max_bytes", "min_bytes", "wait_ms", "isolation_level")
    targets = [_target(each) for each in fields.get("partitions", list)]
    service = service_of(request)
    results = await _fetch(
        request,
        targets,
        max_bytes=min(fields.number("max_bytes", _FETCH_BYTES, _NATURAL), _MAX_DECODED_BYTES),
        min_bytes=fields.number("min_bytes", 1, _NATURAL),
        wait_ms=fields.number("wait_ms", 0, _NATURAL),
        read_committed=_read_committed(fields.get("isolation_level", str, None)),
    )
    partitions, packed = [], wants_msgpack(request)
    size = sum(len(each.data) for each in results if isinstance(each, Fetched))
    async with service.buffers.decoding(size) if size and len(targets) > 1 else contextlib.nullcontext():
        async for target, result in service_of(request).yielding(zip(targets, results, strict=True)):
            body = error_fields(result) if isinstance(result, CordwoodError) else _decoded(result, packed)
            partitions.append({"topic": target.topic, "partition": target.partition, **body})
    if packed:
        return web.Response(body=_packed_reply(partitions), content_type=MSGPACK)
    return reply(request, {"partitions": partitions})


@routes.get("/v1/topics/{topic}/partitions/{partition}/offset")
async def offset_at(request: web.Request) -> web.Response:
    query = query_fields(request, "at", "isolation_level")
    at, read_committed = query.get("at", "latest"), _read_committed(query.get("isolation_level"))
    if at not in _MARKS and not at.isdecimal():
        raise InvalidRequest(f"at must be {', '.join(_MARKS)} or milliseconds since 1970, not {at[:40]!r}.")
    when = _MARKS[at] if at in _MARKS else parse_number("at", at, INT64)
    await service_of(request).topics.await_open([partition_of(request)])
    found = await service_of(request).reads.offset_at(
        principal_of(request), *partition_of(request), when, read_committed=read_committed
    )
    timestamp = found.timestamp if found and found.timestamp >= 0 else None
    return reply(request, {"offset": found and found.offset, "timestamp": timestamp})


@routes.delete("/v1/topics/{topic}/partitions/{partition}/records")
async def delete_records(request: web.Request) -> web.Response:
    before = query_fields(request, "before").get("before")
    if before is None:
        raise InvalidRequest(
            "Say which records to delete with ?before=OFFSET, or ?before=-1 for all of them."
        )
    removals = service_of(request).removals
    await service_of(request).topics.await_open([partition_of(request)])
    start = await removals.delete_records(
        principal_of(request), *partition_of(request), parse_number("before", before, INT64)
    )
    return reply(request, {"log_start_offset": start})


@routes.post("/v1/topics/{topic}/clean")
async def clean(request: web.Request) -> web.Response:
    await read_fields(request)
    watch_connection(request)
    warnings: list[str] = []
    results = await service_of(request).removals.clean(
        principal_of(request), request.match_info["topic"], warnings.append
    )
    partitions = [result._asdict() for result in results]
    return reply(request, {"partitions": partitions, **({"warnings": warnings} if warnings else {})})


async def _fetch(
    request: web.Request, targets: list[FetchTarget], *, max_bytes: int, **terms: Any
) -> list[FetchResult]:
    service, principal = service_of(request), principal_of(request)
    if not service.quotas.rates:
        return await service.reads.fetch(principal, targets, max_bytes=max_bytes, **terms)
    await service.quotas.await_turn(principal, CONSUME)
    max_bytes = int(min(max_bytes, service.quotas.rate_of(principal, CONSUME) * BURST_SECONDS))
    results = await service.reads.fetch(principal, targets, max_bytes=max_bytes, **terms)
    service.quotas.charge(
        principal, CONSUME, sum(len(each.data) for each in results if isinstance(each, Fetched))
    )
    return results


def _read_committed(level: str | None) -> bool:
    if level is not None and level not in ("read_committed", "read_uncommitted"):
        raise InvalidRequest(
            f"isolation_level must be read_committed or read_uncommitted, not {level[:40]!r}."
        )
    return level == "read_committed"


def _target(value: object) -> FetchTarget:
    fields = Fields(value, ("topic", "partition", "offset", "max_bytes"), "each of the partitions")
    return FetchTarget(
        fields.get("topic", str),
        fields.number("partition"),
        fields.number("offset", within=INT64),
        fields.number("max_bytes", _PARTITION_BYTES, _NATURAL),
    )


def _packed_reply(partitions: list[dict[str, Any]]) -> bytes:
    """The records are in msgpack already."""
    packer = msgpack.Packer()
    parts = [packer.pack_map_header(1), packer.pack("partitions"), packer.pack_array_header(len(partitions))]
    for fields in partitions:
        parts.append(packer.pack_map_header(len(fields)))
        for name, value in fields.items():
            parts += packer.pack(name), value if name == "records" else packer.pack(value)
    return b"".join(parts)


def _decoded(fetched: Fetched, packed: bool = False) -> dict[str, Any]:
    rows, next_offset = fetched.pack() if packed else fetched.decode()
    return {
        "records": rows,
        "next_offset": next_offset if len(fetched.data) else fetched.next_offset,
        "log_start_offset": fetched.log_start_offset,
        "high_watermark": fetched.high_watermark,
        "last_stable_offset": fetched.last_stable_offset,
    }
