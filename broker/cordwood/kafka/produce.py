"""Produce. It is read and written by hand, since it is the busiest request."""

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
from cordwood.platform import Clock
from cordwood.protocol.wire import FLEXIBLE, INT32, LEGACY, BadRequest, Encoding, Reader
from cordwood.records import Buffer
from cordwood.service import Service
from cordwood.service.access import Principal
from cordwood.service.produce import Produced
from cordwood_client.errors import (
    CordwoodError,
    NotLeaderOrFollower,
    StorageError,
    UnknownTopicOrPartition,
)

_VERSIONS = range(3, 10)
_STORAGE_ERROR_SINCE = 4
_LOG_START_SINCE = 5
_MESSAGE_SINCE = 8
_FLEXIBLE_SINCE = 9

KEY_BYTES = 2
_MAX_PIPELINED_ITEMS = 256
"""A request with more holds up the next, so that the replies owed to one connection stay small."""
_terms_of = attrgetter("terms")

_OPTIONS = Struct(">hi")
_OLD_RESULT = Struct(">ihqq")
_RESULT = Struct(">ihqqq")
_NOT_THROTTLED = INT32.pack(0)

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


register(Api("produce", key=0, versions=_VERSIONS, start=None))


def is_produce(frame: bytearray | memoryview) -> bool:
    return len(frame) >= KEY_BYTES and frame[0] == frame[1] == 0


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
    service: Service, principal: Principal, requests: list[ProduceRequest]
) -> Iterator[tuple[ProduceRequest, Reply | Later]]:
    """Write requests that arrived together, so that the batches for one partition can share the work."""
    for terms, run in groupby(requests, _terms_of):
        alike = list(run)
        waiting: defaultdict[tuple[str, int], list[Buffer]] = defaultdict(list)
        for request in alike:
            for topic, partitions in request.batches:
                for index, batch in partitions:
                    waiting[topic, index].append(batch or b"")
        outcomes = {
            where: iter(_append(service, principal, *where, batches, terms))
            for where, batches in waiting.items()
        }
        for request in alike:
            yield request, _answer(request, outcomes, service.env.clock)


def _append(
    service: Service, principal: Principal, topic: str, index: int, batches: list[Buffer], terms: Terms
) -> Sequence[Outcome]:
    transactional_id, acks, _ = terms
    if transactional_id is None:
        return service.writes.append_all(principal, topic, index, batches, acks)
    outcomes: list[Outcome] = []
    for batch in batches:
        try:
            outcomes.append(
                service.transactions.append(principal, transactional_id, topic, index, batch, acks)
            )
        except CordwoodError as error:
            # The traceback would keep the whole frame alive for as long as the reply is owed.
            outcomes.append(error.with_traceback(None))
    return outcomes


def _answer(
    request: ProduceRequest, outcomes: Mapping[tuple[str, int], Iterator[Outcome]], clock: Clock
) -> Reply | Later:
    version, (_, acks, timeout_ms) = request.version, request.terms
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
    if must_wait:
        return partial(_when_committed, results, version, clock, clock.monotonic() + timeout_ms / 1000)
    return write_reply(results, version)


async def _when_committed(results: Results, version: int, clock: Clock, deadline: float) -> Reply:
    for _, outcomes in results:
        for position, (index, outcome) in enumerate(outcomes):
            try:
                if isinstance(outcome, asyncio.Task):
                    outcomes[position] = index, (outcome := await outcome)
                if isinstance(outcome, Produced):
                    await outcome.acknowledged(max(0, round((deadline - clock.monotonic()) * 1000)))
            except CordwoodError as error:
                outcomes[position] = index, error
    return write_reply(results, version)


def read_request(reader: Reader, version: int, correlation_id: int) -> ProduceRequest:
    """All is read first, so a bad request writes nothing."""
    reader.flexible = version >= _FLEXIBLE_SINCE
    reader.skip_tags()
    transactional_id = reader.nullable_string()
    acks, timeout_ms = reader.unpack(_OPTIONS)
    batches: Batches = []
    for _ in range(reader.count()):
        topic, partitions = reader.string(), []
        for _ in range(reader.count()):
            partitions.append((reader.unpack(INT32)[0], reader.nullable_bytes()))
            reader.skip_tags()
        reader.skip_tags()
        batches.append((topic, partitions))
    reader.skip_tags()
    pipelined = reader.items <= _MAX_PIPELINED_ITEMS
    return ProduceRequest(correlation_id, version, pipelined, (transactional_id, acks, timeout_ms), batches)


def write_reply(results: Results, version: int) -> Reply:
    encoding, pack, no_error = _REPLY_FORMS[version]
    parts = [encoding.end, encoding.length(len(results))]
    for topic, outcomes in results:
        parts += encoding.string(topic), encoding.length(len(outcomes))
        for index, outcome in outcomes:
            if isinstance(outcome, Produced):
                append_time = -1 if outcome.log_append_time is None else outcome.log_append_time
                parts += pack(index, 0, outcome.base_offset, append_time, outcome.log_start_offset), no_error
            else:
                assert isinstance(outcome, CordwoodError)
                parts.append(pack(index, _code(outcome, version), -1, -1, -1))
                parts.append(_explanation(encoding, version, _message(outcome)))
        parts.append(encoding.end)
    parts += _NOT_THROTTLED, encoding.end
    return [b"".join(parts)]


def _reply_form(version: int) -> tuple[Encoding, Callable[[int, int, int, int, int], bytes], bytes]:
    """The encoding, what packs a partition's numbers, and what follows them if there is no error."""
    encoding = FLEXIBLE if version >= _FLEXIBLE_SINCE else LEGACY
    pack = _RESULT.pack if version >= _LOG_START_SINCE else lambda *fields: _OLD_RESULT.pack(*fields[:-1])
    return encoding, pack, _explanation(encoding, version, None)


def _explanation(encoding: Encoding, version: int, message: str | None) -> bytes:
    """An empty list of errors in single records, then the message."""
    return encoding.length(0) + encoding.string(message) + encoding.end if version >= _MESSAGE_SINCE else b""


_REPLY_FORMS = {version: _reply_form(version) for version in _VERSIONS}


def _message(error: CordwoodError) -> str | None:
    # Clients answer this one by asking for metadata, and its text takes a search for a similar name.
    return None if isinstance(error, UnknownTopicOrPartition) else error_text(error)


def _code(error: CordwoodError, version: int) -> int:
    too_old = isinstance(error, StorageError) and version < _STORAGE_ERROR_SINCE
    return NotLeaderOrFollower.code if too_old else error.code
