"""Produce. It is read by hand, and so is a reply without errors written, since it is the busiest request."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from struct import Struct
from typing import Any, TypeAlias

from cordwood.kafka.api import Api, Reply, error_text, register
from cordwood.kafka.leader_hints import LeaderHints
from cordwood.kafka.session import Session
from cordwood.protocol.codec import Message, id_bytes, read_id
from cordwood.protocol.messages import layout_of
from cordwood.protocol.wire import FLEXIBLE, INT32, LEGACY, BadRequest, Encoding, Reader
from cordwood.records import Buffer
from cordwood.service import Service
from cordwood.service.access import Principal
from cordwood.service.produce import Produced, Writes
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

_OPTIONS = Struct(">hi")
_OLD_RESULT = Struct(">ihqq")
_RESULT = Struct(">ihqqq")
_UNKNOWN = "?"
"""Goes before the id of a topic that has no name here."""

Batches: TypeAlias = list[tuple[str, list[tuple[int, memoryview | None]]]]
Outcome: TypeAlias = Produced | asyncio.Task[Produced] | CordwoodError
"""A task is a batch that waits for its transaction's coordinator."""
Outcomes: TypeAlias = dict[tuple[str, int], Iterator[Outcome]]
"""Of each partition's batches, in the order of their requests."""
Results: TypeAlias = list[tuple[str, list[tuple[int, Outcome]]]]
Terms: TypeAlias = tuple[str | None, int, int]
"""The transactional id, acks and timeout."""


class ProduceRequest:
    def __init__(
        self, correlation_id: int, version: int, client_id: str, terms: Terms, batches: Batches
    ) -> None:
        self.correlation_id = correlation_id
        self.version = version
        self.client_id = client_id
        self.terms = terms
        self.batches = batches
        self.pipelined = True
        """The next produce request need not wait for this one's reply."""
        self.ids: dict[str, str] | None = None
        """By the name of each topic, if the client gave ids."""
        self.throttle_ms = 0


class PendingReply:
    """To a request whose batches are not all committed. It is polled, since a task would cost far more."""

    def __init__(self, request: ProduceRequest, results: Results, service: Service, session: Session) -> None:
        self._request, self._results, self._service, self._session = request, results, service, session
        self.deadline = asyncio.get_running_loop().time() + request.terms[2] / 1000
        """In the event loop's time. From then on, `time_out` is due."""
        self._topic = self._place = 0
        """The outcomes before this one are final."""
        self._has_failed = False

    def awaited(self) -> asyncio.Future[Any] | None:
        """What it waits for now. None once `reply` can be called."""
        while self._topic < len(self._results):
            outcomes = self._results[self._topic][1]
            while self._place < len(outcomes):
                index, outcome = outcomes[self._place]
                try:
                    if not isinstance(outcome, (Produced, CordwoodError)):
                        if not outcome.done():
                            return outcome
                        outcomes[self._place] = index, (outcome := outcome.result())
                    if not isinstance(outcome, Produced):
                        self._has_failed = True
                    elif (commit := outcome.commit) is not None:
                        if not commit.done():
                            return commit
                        commit.result()
                except CordwoodError as error:
                    outcomes[self._place], self._has_failed = (index, error), True
                self._place += 1
            self._topic, self._place = self._topic + 1, 0
        return None

    def time_out(self) -> None:
        """Fail all that still wait to be committed. One that waits for its coordinator has its own limit."""
        for _, outcomes in self._results[self._topic :]:
            for _, outcome in outcomes:
                if isinstance(outcome, Produced):
                    outcome.time_out(self._request.terms[2])

    def reply(self) -> Reply:
        if self._has_failed:
            return write_failures(self._request, self._results, LeaderHints(self._service, self._session))
        return write_reply(self._request, self._results)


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


def early_partitions(writes: Writes, request: ProduceRequest) -> list[tuple[str, int]]:
    """Those for which the request must first await this broker's leadership, or room on its disk."""
    early = []
    for topic, partitions in request.batches:
        for index, _ in partitions:
            if writes.is_early(topic, index):
                early.append((topic, index))
    return early


def start_all(
    service: Service, session: Session, requests: list[ProduceRequest]
) -> Iterator[tuple[ProduceRequest, Reply | PendingReply]]:
    """Write requests that arrived together, so that the batches for one partition can share the work."""
    for alike in _runs_of_alike(requests):
        outcomes = _append_all(service, session, alike)
        for request in alike:
            yield request, _answer(request, outcomes, service, session)


def _runs_of_alike(requests: list[ProduceRequest]) -> list[list[ProduceRequest]]:
    runs: list[list[ProduceRequest]] = []
    last = None
    for each in requests:
        if last is None or (each.terms, each.version, each.client_id) != (
            last.terms,
            last.version,
            last.client_id,
        ):
            runs.append([])
        runs[-1].append(last := each)
    return runs


def _append_all(service: Service, session: Session, alike: list[ProduceRequest]) -> Outcomes:
    waiting: dict[tuple[str, int], list[Buffer]] = {}
    for request in alike:
        for topic, partitions in request.batches:
            for index, batch in partitions:
                waiting.setdefault((topic, index), []).append(b"" if batch is None else batch)
    principal, outcomes = session.principal(request.client_id), {}
    for (topic, index), batches in waiting.items():
        outcomes[topic, index] = iter(_append(service, principal, topic, index, batches, request))
    return outcomes


def _append(
    service: Service,
    principal: Principal,
    topic: str,
    index: int,
    batches: list[Buffer],
    request: ProduceRequest,
) -> Sequence[Outcome]:
    (transactional_id, acks, _), writes = request.terms, service.writes
    if transactional_id is None:
        return writes.append_all(principal, topic, index, batches, acks, pipelined=True)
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
                    _UNLISTED_SINCE.get(request.version, Unlisted.REFUSED),
                )
            )
        except CordwoodError as error:
            # The traceback would keep the whole frame alive for as long as the reply is owed.
            outcomes.append(error.with_traceback(None))
    return outcomes


def _answer(
    request: ProduceRequest,
    outcomes: Outcomes,
    service: Service,
    session: Session,
) -> Reply | PendingReply:
    results: Results = []
    failure, must_wait, size = None, False, 0
    for topic, partitions in request.batches:
        of_topic: list[tuple[int, Outcome]] = []
        for index, batch in partitions:
            of_topic.append((index, outcome := next(outcomes[topic, index])))
            size += 0 if batch is None else len(batch)
            if isinstance(outcome, Produced):
                must_wait |= outcome.commit is not None
            elif isinstance(outcome, CordwoodError):
                failure = outcome
            else:
                must_wait = True
        results.append((topic, of_topic))
    if service.quotas.rates:
        request.throttle_ms = session.throttle(service, request.client_id, PRODUCE, size)
    if request.terms[1] == 0:
        if failure:
            # Closing is the only way to tell this producer that it should look at the metadata again.
            raise BadRequest(f"a write with acks=0 failed with {failure.name}: {str(failure).rstrip('.')}")
        return []
    request.batches = []  # They point into the frame.
    if must_wait:
        return PendingReply(request, results, service, session)
    if failure:
        return write_failures(request, results, LeaderHints(service, session))
    return write_reply(request, results)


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
    request = ProduceRequest(
        correlation_id, version, client_id, (transactional_id, acks, timeout_ms), batches
    )
    request.pipelined = reader.items <= _MAX_PIPELINED_ITEMS
    return request


def write_reply(request: ProduceRequest, results: Results) -> Reply:
    """For one in which all was written."""
    (encoding, pack, no_error), ids = _REPLY_FORMS[request.version], request.ids
    parts = [encoding.end, encoding.length(len(results))]
    for topic, outcomes in results:
        parts.append(id_bytes(ids[topic]) if ids else encoding.string(topic))
        parts.append(encoding.length(len(outcomes)))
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
