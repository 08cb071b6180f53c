"""Produce. It is read and written by hand, since it is the busiest request."""

import asyncio
import time
from functools import partial
from struct import Struct
from typing import TypeAlias

from cordwood.kafka.api import Api, Call, Later, Reply, error_text, register
from cordwood.kafka.wire import FLEXIBLE, INT32, LEGACY, BadRequest, Reader
from cordwood.service.produce import Produced
from cordwood_client.errors import (
    CordwoodError,
    NotLeaderOrFollower,
    StorageError,
    UnknownTopicOrPartition,
)

_STORAGE_ERROR_SINCE = 4
_LOG_START_SINCE = 5
_MESSAGE_SINCE = 8
_FLEXIBLE_SINCE = 9

_OPTIONS = Struct(">hi")
_OLD_RESULT = Struct(">ihqq")
_RESULT = Struct(">ihqqq")
_NOT_THROTTLED = INT32.pack(0)

Batches: TypeAlias = list[tuple[str, list[tuple[int, memoryview | None]]]]
Outcome: TypeAlias = Produced | asyncio.Task[Produced] | CordwoodError
"""A task is a batch that waits for its transaction's coordinator."""
Results: TypeAlias = list[tuple[str, list[tuple[int, Outcome]]]]


def produce(call: Call, reader: Reader) -> Reply | Later:
    transactional_id, acks, timeout_ms, batches = read_request(reader, call.version)
    service = call.service
    append = (
        service.writes.append
        if transactional_id is None
        else partial(service.transactions.append, transactional_id)
    )
    results: Results = []
    failure, must_wait = None, False
    for topic, partitions in batches:
        outcomes: list[tuple[int, Outcome]] = []
        for index, batch in partitions:
            try:
                produced = append(topic, index, batch or b"", acks)
                must_wait |= not isinstance(produced, Produced) or produced.commit is not None
                outcomes.append((index, produced))
            except CordwoodError as error:
                # The traceback would keep the whole frame alive for as long as the reply is owed.
                outcomes.append((index, failure := error.with_traceback(None)))
        results.append((topic, outcomes))
    if acks == 0:
        if failure:
            # Closing is the only way to tell this producer that it should look at the metadata again.
            raise BadRequest(f"a write with acks=0 failed with {failure.name}: {str(failure).rstrip('.')}")
        return []
    if not must_wait:
        return write_reply(results, call.version)
    deadline = time.monotonic() + timeout_ms / 1000

    async def when_committed() -> Reply:
        await _await_commits(results, deadline)
        return write_reply(results, call.version)

    return when_committed


register(Api("produce", key=0, versions=range(3, 10), start=produce, pipelined=True))


async def _await_commits(results: Results, deadline: float) -> None:
    for _, outcomes in results:
        for position, (index, outcome) in enumerate(outcomes):
            try:
                if isinstance(outcome, asyncio.Task):
                    outcomes[position] = index, (outcome := await outcome)
                if isinstance(outcome, Produced):
                    await outcome.acknowledged(max(0, round((deadline - time.monotonic()) * 1000)))
            except CordwoodError as error:
                outcomes[position] = index, error


def read_request(reader: Reader, version: int) -> tuple[str | None, int, int, Batches]:
    """The transactional id, acks, timeout and batches. All is read first, so a bad request writes nothing."""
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
    return transactional_id, acks, timeout_ms, batches


def write_reply(results: Results, version: int) -> Reply:
    encoding = FLEXIBLE if version >= _FLEXIBLE_SINCE else LEGACY
    no_record_errors = encoding.length(0)
    parts = [encoding.end, encoding.length(len(results))]
    for topic, outcomes in results:
        parts += encoding.string(topic), encoding.length(len(outcomes))
        for index, outcome in outcomes:
            if isinstance(outcome, Produced):
                append_time = -1 if outcome.log_append_time is None else outcome.log_append_time
                fields, message = (index, 0, outcome.base_offset, append_time, outcome.log_start_offset), None
            else:
                assert isinstance(outcome, CordwoodError)
                fields, message = (index, _code(outcome, version), -1, -1, -1), _message(outcome)
            parts.append(
                _RESULT.pack(*fields) if version >= _LOG_START_SINCE else _OLD_RESULT.pack(*fields[:-1])
            )
            if version >= _MESSAGE_SINCE:
                parts += no_record_errors, encoding.string(message), encoding.end
        parts.append(encoding.end)
    parts += _NOT_THROTTLED, encoding.end
    return [b"".join(parts)]


def _message(error: CordwoodError) -> str | None:
    # Clients answer this one by asking for metadata, and its text is costly: it looks for a similar name.
    return None if isinstance(error, UnknownTopicOrPartition) else error_text(error)


def _code(error: CordwoodError, version: int) -> int:
    too_old = isinstance(error, StorageError) and version < _STORAGE_ERROR_SINCE
    return NotLeaderOrFollower.code if too_old else error.code
