"""Fetch, read and written by hand so that records go from the log to the socket without a copy.

Fetch sessions (KIP-227) are declined, with session id 0. Clients then name every partition each time.
"""

from collections.abc import Sequence
from itertools import groupby
from struct import Struct
from typing import NamedTuple

from cordwood.kafka.api import Api, Call, FileRecords, Later, Reply, register
from cordwood.protocol.wire import FLEXIBLE, INT32, LEGACY, Encoding, Reader
from cordwood.service.fetch import Fetched, FetchTarget
from cordwood_client.errors import CordwoodError, NotLeaderOrFollower, StorageError

READ_COMMITTED = 1

_LOG_START_SINCE = 5
_STORAGE_ERROR_SINCE = 6
_SESSIONS_SINCE = 7
_LEADER_EPOCH_SINCE = 9
_READ_REPLICA_SINCE = 11
_FLEXIBLE_SINCE = 12

_FULL_FETCH_EPOCHS = (-1, 0)
_FETCH_SESSION_ID_NOT_FOUND = 70

# The padding skips what only Kafka's own followers fill in.
_OPTIONS = Struct(">4xiiib")
_SESSION_EPOCH = Struct(">4xi")
_TARGETS = {
    4: Struct(">iqi"),
    **dict.fromkeys((5, 6, 7, 8), Struct(">iq8xi")),
    **dict.fromkeys((9, 10, 11), Struct(">iiq8xi")),
    12: Struct(">iiq12xi"),
}
_ERROR_WITHOUT_SESSION = Struct(">h4x")
_OLD_MARKS = Struct(">ihqq")
_MARKS = Struct(">ihqqq")
_ABORTED = Struct(">qq")
_NOT_THROTTLED = INT32.pack(0)
_NO_READ_REPLICA = INT32.pack(-1)
_FAILED = Fetched(memoryview(b""), -1, -1, -1, -1, -1, (), has_more=False)


class FetchRequest(NamedTuple):
    targets: list[FetchTarget]
    wait_ms: int
    min_bytes: int
    max_bytes: int
    read_committed: bool
    continues_session: bool


def fetch(call: Call, reader: Reader) -> Reply | Later:
    request = read_request(reader, call.version)
    if request.continues_session:
        return write_reply(request._replace(targets=[]), [], call.version, _FETCH_SESSION_ID_NOT_FOUND)

    async def when_fetched() -> Reply:
        results = await call.service.reads.fetch(
            call.principal,
            request.targets,
            max_bytes=request.max_bytes,
            min_bytes=request.min_bytes,
            wait_ms=request.wait_ms,
            read_committed=request.read_committed,
        )
        return write_reply(request, results, call.version)

    return when_fetched


register(Api("fetch", key=1, versions=range(4, 13), start=fetch, long_poll=True))


def read_request(reader: Reader, version: int) -> FetchRequest:
    """What follows the topics concerns only sessions and racks, and is left unread."""
    reader.flexible = version >= _FLEXIBLE_SINCE
    reader.skip_tags()
    wait_ms, min_bytes, max_bytes, isolation_level = reader.unpack(_OPTIONS)
    in_session = version >= _SESSIONS_SINCE and reader.unpack(_SESSION_EPOCH)[0] not in _FULL_FETCH_EPOCHS
    layout, targets = _TARGETS[version], []
    for _ in range(reader.count()):
        topic = reader.string()
        for _ in range(reader.count()):
            if version >= _LEADER_EPOCH_SINCE:
                index, leader_epoch, offset, limit = reader.unpack(layout)
            else:
                (index, offset, limit), leader_epoch = reader.unpack(layout), -1
            targets.append(FetchTarget(topic, index, offset, limit, leader_epoch))
            reader.skip_tags()
        reader.skip_tags()
    return FetchRequest(targets, wait_ms, min_bytes, max_bytes, isolation_level == READ_COMMITTED, in_session)


def write_reply(
    request: FetchRequest, results: Sequence[Fetched | CordwoodError], version: int, error_code: int = 0
) -> Reply:
    encoding = FLEXIBLE if version >= _FLEXIBLE_SINCE else LEGACY
    pairs = zip(request.targets, results, strict=True)
    topics = [(topic, list(run)) for topic, run in groupby(pairs, key=lambda pair: pair[0].topic)]
    reply: Reply = []
    parts = [encoding.end, _NOT_THROTTLED]
    if version >= _SESSIONS_SINCE:
        parts.append(_ERROR_WITHOUT_SESSION.pack(error_code))
    parts.append(encoding.length(len(topics)))
    for topic, partitions in topics:
        parts += encoding.string(topic), encoding.length(len(partitions))
        for target, result in partitions:
            fetched, code = (result, 0) if isinstance(result, Fetched) else (_FAILED, _code(result, version))
            marks = target.partition, code, fetched.high_watermark, fetched.last_stable_offset
            parts += (
                _MARKS.pack(*marks, fetched.log_start_offset)
                if version >= _LOG_START_SINCE
                else _OLD_MARKS.pack(*marks),
                _aborted(fetched, encoding) if request.read_committed else encoding.length(-1),
                _NO_READ_REPLICA if version >= _READ_REPLICA_SINCE else b"",
                encoding.length(len(fetched.data)),
            )
            if fetched.data:
                reply += (
                    b"".join(parts),
                    FileRecords(fetched.data, fetched.source) if fetched.source else fetched.data,
                )
                parts = []
            parts.append(encoding.end)
        parts.append(encoding.end)
    if tail := b"".join(parts) + encoding.end:
        reply.append(tail)
    return reply


def _aborted(fetched: Fetched, encoding: Encoding) -> bytes:
    entries = [_ABORTED.pack(each.producer_id, each.first_offset) + encoding.end for each in fetched.aborted]
    return encoding.length(len(entries)) + b"".join(entries)


def _code(error: CordwoodError, version: int) -> int:
    too_old = isinstance(error, StorageError) and version < _STORAGE_ERROR_SINCE
    return NotLeaderOrFollower.code if too_old else error.code
