"""Produce. It is read by hand, and so is a reply without errors written, since it is the busiest request."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from operator import attrgetter
from struct import Struct
from typing import TypeAlias

from cordwood.kafka.api import Api, Later, Reply, error_text, register
from cordwood.kafka.leader_hints import LeaderHints
from cordwood.kafka.session import Session
from cordwood.protocol.codec import Message, id_bytes, read_id
from cordwood.protocol.messages import layout_of
from cordwood.protocol.wire import FLEXIBLE, INT32, LEGACY, BadRequest, Encoding, Reader
from cordwood.records import Buffer
from cordwood.service import Service
from cordwood.service.access import Principal
from cordwood.service.produce import Produced
from cordwood.service.quotas import PRODUCE
from cordwood.service.transactions import Unlisted
from cordwood_client.errors import (
    CordwoodError,
    NotLeaderOrFollower,
    StorageError,
    UnknownTopicId,
    UnknownTopicOrPartition,
)

_VERSIONS = range(3, 14)
_STORAGE_ERROR_SINCE = 4
_LOG_START_SINCE = 5
_MESSAGE_SINCE = 8
_FLEXIBLE_SINCE = 9
_UNLISTED_SINCE = {11: Unlisted.ABORTABLE, 12: Unlisted.ADDED, 13: Unlisted.ADDED}
IDS_SINCE = 13

KEY_BYTES = 2
_MAX_PIPELINED_ITEMS = 256
"""A request with more holds up the next, so that the replies owed to one connection stay small."""
_terms_of = attrgetter("terms", "version", "client_id")

_OPTIONS = Struct(">hi")
_OLD_RESULT = Struct(">ihqq")
_RESULT = Struct(">ihqqq")
_UNKNOWN = "?"
"""Goes before the id of a topic that has no name here."""

Batches: TypeAlias = list[tuple[str, list[tuple[int, memoryview | None]]]]
Outcome: TypeAlias = Produced | asyncio.Task[Produced] | CordwoodError
"""A task is a batch that waits for its transaction's coordinator."""
Results: TypeAlias = list[tuple[str, list[tuple[int, Outcome]]]]
Terms: TypeAlias = tuple[str | None, int, int]
"""The transactional id, acks and timeout."""


@dataclass(slots=True)
class ProduceRequest:
    correlation_id: int
    version: int
    pipelined: bool
    """The next produce request need not wait for this one's reply."""
    terms: Terms
    batches: Batches
    client_id: str = ""
    ids: dict[str, str] | None = None
    """By the name of each topic, if the client gave ids."""
    throttle_ms: int = 0


register(Api("produce", key=0, versions=_VERSIONS, start=None))


def is_produce(frame: bytearray | memoryview) -> bool:
    return len(frame) >= KEY_BYTES and frame[0] == frame[1] == 0


def with_names(request: ProduceRequest, service: Service) -> ProduceRequest:
    """In place of the ids of its topics."""
    request.ids = {}
    for at, (topic_id, partitions) in enumerate(request.batches):
        try:
            name = service.topics.name_of(topic_id)
        except UnknownTopicId:
            name = _UNKNOWN + topic_id
        request.batches[at], request.ids[name] = (name, partitions), topic_id
    return request


def early_partitions(service: Service, request: ProduceRequest) -> list[tuple[str, int]]:
    """Those for which the request must first await this broker's leadership, or room on its disk."""
    is_early = service.writes.is_early
    return [
        (topic, index)
        for topic, partitions in request.batches
        for index, _ in partitions
        if is_early(topic, index)
    ]


def start_all(
    service: Service, session: Session, requests: list[ProduceRequest]
) -> Iterator[tuple[ProduceRequest, Reply | Later]]:
    """Write requests that arrived together, so that the batches for one partition can share the work."""
    for (terms, version, client_id), run in groupby(requests, _terms_of):
        alike, principal = list(run), session.principal(client_id)
        waiting: defaultdict[tuple[str, int], list[Buffer]] = defaultdict(list)
        for request in alike:
            for topic, partitions in request.batches:
                for index, batch in partitions:
                    waiting[topic, index].append(batch or b"")
        outcomes = {
            where: iter(_append(service, principal, *where, batches, terms, version))
            for where, batches in waiting.items()
        }
        for request in alike:
            if service.quotas.rates:
                size = sum(len(batch or b"") for _, each in request.batches for _, batch in each)
                request.throttle_ms = session.throttle(service, client_id, PRODUCE, size)
            yield request, _answer(request, outcomes, service, session)


def _append(
    service: Service,
    principal: Principal,
    topic: str,
    index: int,
    batches: list[Buffer],
    terms: Terms,
    version: int,
) -> Sequence[Outcome]:
    transactional_id, acks, _ = terms
    if transactional_id is None:
        return service.writes.append_all(principal, topic, index, batches, acks)
    outcomes: list[Outcome] = []
    for batch in batches:
        try:
            outcomes.append(
                service.transactions.append(
                    principal,
                    transactional_id,
                    topic,
                    index,
                    batch,
                    acks,
                    _UNLISTED_SINCE.get(version, Unlisted.REFUSED),
                )
            )
        except CordwoodError as error:
            # The traceback would keep the whole frame alive for as long as the reply is owed.
            outcomes.append(error.with_traceback(None))
    return outcomes


def _answer(
    request: ProduceRequest,
    outcomes: Mapping[tuple[str, int], Iterator[Outcome]],
    service: Service,
    session: Session,
) -> Reply | Later:
    _, acks, timeout_ms = request.terms
    results: Results = []
    failure, must_wait = None, False
    for topic, partitions in request.batches:
        of_topic: list[tuple[int, Outcome]] = []
        for index, _ in partitions:
            of_topic.append((index, outcome := next(outcomes[topic, index])))
            if isinstance(outcome, CordwoodError):
                failure = outcome
            elif not isinstance(outcome, Produced) or outcome.commit is not None:
                must_wait = True
        results.append((topic, of_topic))
    if acks == 0:
        if failure:
            # Closing is the only way to tell this producer that it should look at the metadata again.
            raise BadRequest(f"a write with acks=0 failed with {failure.name}: {str(failure).rstrip('.')}")
        return []
    request.batches = []  # They point into the frame.
    if must_wait:
        deadline = service.env.clock.monotonic() + timeout_ms / 1000
        return partial(_when_committed, request, results, service, session, deadline)
    return (
        write_failures(request, results, LeaderHints(service, session))
        if failure
        else write_reply(request, results)
    )


async def _when_committed(
    request: ProduceRequest, results: Results, service: Service, session: Session, deadline: float
) -> Reply:
    clock, has_failed = service.env.clock, False
    for _, outcomes in results:
        for position, (index, outcome) in enumerate(outcomes):
            try:
                if isinstance(outcome, asyncio.Task):
                    outcomes[position] = index, (outcome := await outcome)
                if isinstance(outcome, Produced):
                    await outcome.acknowledged(max(0, round((deadline - clock.monotonic()) * 1000)))
                else:
                    has_failed = True
            except CordwoodError as error:
                outcomes[position], has_failed = (index, error), True
    return (
        write_failures(request, results, LeaderHints(service, session))
        if has_failed
        else write_reply(request, results)
    )


def read_request(reader: Reader, version: int, correlation_id: int, client_id: str = "") -> ProduceRequest:
    """All is read first, so a bad request writes nothing."""
    reader.flexible = version >= _FLEXIBLE_SINCE
    reader.skip_tags()
    transactional_id = reader.nullable_string()
    acks, timeout_ms = reader.unpack(_OPTIONS)
    batches: Batches = []
    for _ in range(reader.count()):
        topic, partitions = reader.string() if version < IDS_SINCE else read_id(reader) or "", []
        for _ in range(reader.count()):
            partitions.append((reader.unpack(INT32)[0], reader.nullable_bytes()))
            reader.skip_tags()
        reader.skip_tags()
        batches.append((topic, partitions))
    reader.skip_tags()
    pipelined = reader.items <= _MAX_PIPELINED_ITEMS
    return ProduceRequest(
        correlation_id, version, pipelined, (transactional_id, acks, timeout_ms), batches, client_id
    )


def write_reply(request: ProduceRequest, results: Results) -> Reply:
    """For one in which all was written."""
    (encoding, pack, no_error), ids = _REPLY_FORMS[request.version], request.ids
    parts = [encoding.end, encoding.length(len(results))]
    for topic, outcomes in results:
        parts += id_bytes(ids[topic]) if ids else encoding.string(topic), encoding.length(len(outcomes))
        for index, outcome in outcomes:
            assert isinstance(outcome, Produced)
            append_time = -1 if outcome.log_append_time is None else outcome.log_append_time
            parts += pack(index, 0, outcome.base_offset, append_time, outcome.log_start_offset), no_error
        parts.append(encoding.end)
    parts += INT32.pack(request.throttle_ms), encoding.end
    return [b"".join(parts)]


def write_failures(request: ProduceRequest, results: Results, hints: LeaderHints) -> Reply:
    def fields(topic: str, index: int, outcome: Outcome) -> Message:
        if isinstance(outcome, Produced):
            append_time = -1 if outcome.log_append_time is None else outcome.log_append_time
            offsets = {"base_offset": outcome.base_offset, "log_start_offset": outcome.log_start_offset}
            return {"index": index, "log_append_time": append_time, **offsets}
        assert isinstance(outcome, CordwoodError)
        is_unknown = request.ids and topic.startswith(_UNKNOWN)
        return {
            "index": index,
            "error_code": UnknownTopicId.code if is_unknown else _code(outcome, request.version),
            "base_offset": -1,
            "log_append_time": -1,
            "record_errors": [
                {"batch_index": place, "batch_index_error_message": flaw}
                for place, flaw in outcome.record_errors
            ],
            "error_message": None if is_unknown else _message(outcome),
            "current_leader": hints.current_leader(topic, index, outcome),
        }

    topics = [
        {
            "name": topic,
            "topic_id": request.ids and request.ids[topic],
            "partition_responses": [fields(topic, *each) for each in outcomes],
        }
        for topic, outcomes in results
    ]
    reply = {
        "responses": topics,
        "throttle_time": request.throttle_ms,
        "node_endpoints": hints.node_endpoints,
    }
    return [_REPLY_FORMS[request.version][0].end + layout_of("produce", request.version).write_reply(reply)]


def _reply_form(version: int) -> tuple[Encoding, Callable[[int, int, int, int, int], bytes], bytes]:
    """The encoding, what packs a partition's numbers, and what follows them: no record errors, no message."""
    encoding = FLEXIBLE if version >= _FLEXIBLE_SINCE else LEGACY
    pack = _RESULT.pack if version >= _LOG_START_SINCE else lambda *fields: _OLD_RESULT.pack(*fields[:-1])
    no_error = encoding.length(0) + encoding.string(None) + encoding.end
    return encoding, pack, no_error if version >= _MESSAGE_SINCE else b""


_REPLY_FORMS = {version: _reply_form(version) for version in _VERSIONS}


def _message(error: CordwoodError) -> str | None:
    # Clients answer this one by asking for metadata, and its text takes a search for a similar name.
    return None if isinstance(error, UnknownTopicOrPartition) else error_text(error)


def _code(error: CordwoodError, version: int) -> int:
    too_old = isinstance(error, StorageError) and version < _STORAGE_ERROR_SINCE
    return NotLeaderOrFollower.code if too_old else error.code
