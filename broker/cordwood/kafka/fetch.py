"""Fetch, read and written by hand so that records go from the log to the socket without a copy.

A fetch session (KIP-227) belongs to its connection, which has at most one.
"""

from collections.abc import Sequence
from itertools import groupby
from struct import Struct
from typing import NamedTuple

from cordwood.kafka.api import Api, Call, FileRecords, Later, Reply, register
from cordwood.kafka.leader_hints import LeaderHints
from cordwood.protocol.codec import Field, id_bytes, read_id, structure
from cordwood.protocol.wire import FLEXIBLE, INT32, LEGACY, Encoding, Reader
from cordwood.service.fetched import Fetched, FetchResult, FetchTarget
from cordwood.service.quotas import BURST_SECONDS, CONSUME
from cordwood_client.errors import CordwoodError, NotLeaderOrFollower, StorageError

READ_COMMITTED = 1

_VERSIONS = range(4, 19)
_LOG_START_SINCE = 5
_STORAGE_ERROR_SINCE = 6
_SESSIONS_SINCE = 7
_LEADER_EPOCH_SINCE = 9
_READ_REPLICA_SINCE = 11
_FLEXIBLE_SINCE = 12
_IDS_SINCE = 13
_NO_REPLICA_ID_SINCE = 15
_HINTS_SINCE = 16

_NO_SESSION_EPOCH, _NEW_SESSION_EPOCH = -1, 0
_FETCH_SESSION_ID_NOT_FOUND, _INVALID_FETCH_SESSION_EPOCH, _FETCH_SESSION_TOPIC_ID_ERROR = 70, 71, 106

# The padding skips what only Kafka's own followers fill in.
_OLD_OPTIONS, _OPTIONS = Struct(">4xiiib"), Struct(">iiib")
_SESSION = Struct(">ii")
_TARGETS = {
    4: Struct(">iqi"),
    **dict.fromkeys((5, 6, 7, 8), Struct(">iq8xi")),
    **dict.fromkeys((9, 10, 11), Struct(">iiq8xi")),
    **dict.fromkeys(range(_FLEXIBLE_SINCE, _VERSIONS.stop), Struct(">iiq12xi")),
}
_ERROR_AND_SESSION = Struct(">hi")
_OLD_MARKS = Struct(">ihqq")
_MARKS = Struct(">ihqqq")
_ABORTED = Struct(">qq")
_NO_READ_REPLICA = INT32.pack(-1)
_FAILED = Fetched(memoryview(b""), -1, -1, -1, -1, -1, (), has_more=False)
_LEADER = [Field("leader_id", "int32"), Field("leader_epoch", "int32")]
_ENDPOINT = [
    Field("node_id", "int32"),
    Field("host", "string"),
    Field("port", "int32"),
    Field("rack", "string", nullable=True),
]
_write_partition_tags = structure([Field("leader", _LEADER, tag=1)], 0, FLEXIBLE).write
_write_reply_tags = structure([Field("endpoints", _ENDPOINT, is_array=True, tag=0)], 0, FLEXIBLE).write


class FetchRequest(NamedTuple):
    version: int
    targets: list[FetchTarget]
    wait_ms: int
    min_bytes: int
    max_bytes: int
    read_committed: bool
    session_id: int
    session_epoch: int
    forgotten: list[tuple[str, int]]


class ReplyHead(NamedTuple):
    session_id: int = 0
    error_code: int = 0
    throttle_ms: int = 0


def fetch(call: Call, reader: Reader) -> Reply | Later:
    request, service, session = read_request(reader, call.version), call.service, call.session
    if error_code := _follow_session(call, request):
        return write_reply(request, [], ReplyHead(error_code=error_code))
    max_bytes, fetches = request.max_bytes, session.fetches if request.session_epoch >= 0 else None
    if service.quotas.rates:
        max_bytes = int(min(max_bytes, service.quotas.rate_of(call.principal, CONSUME) * BURST_SECONDS))

    async def when_fetched() -> Reply:
        terms = max_bytes, request.min_bytes, request.wait_ms, request.read_committed
        targets, results = await service.reads.fetch_in(fetches, call.principal, request.targets, *terms)
        told = fetches.changes(targets, results) if fetches else list(zip(targets, results, strict=True))
        head = ReplyHead(fetches.id if fetches else 0)
        if service.quotas.rates:
            size = sum(len(each.data) for each in results if isinstance(each, Fetched))
            head = head._replace(throttle_ms=session.throttle(service, call.client_id, CONSUME, size))
        return write_reply(request, told, head, call)

    return when_fetched


register(Api("fetch", key=1, versions=_VERSIONS, start=fetch, long_poll=True))


def _follow_session(call: Call, request: FetchRequest) -> int:
    """Returns an error code. Where there is no room for a session, the client goes on without."""
    session, by_id = call.session, request.version >= _IDS_SINCE
    is_ours = session.fetches is not None and session.fetches.id == request.session_id
    if request.session_epoch == _NO_SESSION_EPOCH:
        if is_ours:
            session.end_fetches()
        return 0
    if is_new := request.session_epoch == _NEW_SESSION_EPOCH:
        session.end_fetches()
        session.fetches = call.service.reads.new_session(by_id=by_id) if request.targets else None
    if not (session.fetches and (is_ours or is_new)):
        return 0 if is_new else _FETCH_SESSION_ID_NOT_FOUND
    if session.fetches.epoch != request.session_epoch:
        return _INVALID_FETCH_SESSION_EPOCH
    if session.fetches.by_id != by_id:
        return _FETCH_SESSION_TOPIC_ID_ERROR
    if session.fetches.update(request.targets, () if is_new else request.forgotten):
        return 0
    session.end_fetches()
    return 0 if is_new else _FETCH_SESSION_ID_NOT_FOUND


def read_request(reader: Reader, version: int) -> FetchRequest:
    """The rack at its end is left unread."""
    reader.flexible, by_id = version >= _FLEXIBLE_SINCE, version >= _IDS_SINCE
    reader.skip_tags()
    wait_ms, min_bytes, max_bytes, isolation = reader.unpack(
        _OPTIONS if version >= _NO_REPLICA_ID_SINCE else _OLD_OPTIONS
    )
    session_id, epoch = reader.unpack(_SESSION) if version >= _SESSIONS_SINCE else (0, _NO_SESSION_EPOCH)
    layout, targets, forgotten = _TARGETS[version], [], list[tuple[str, int]]()
    for _ in range(reader.count()):
        topic = read_id(reader) or "" if by_id else reader.string()
        for _ in range(reader.count()):
            if version >= _LEADER_EPOCH_SINCE:
                index, leader_epoch, offset, limit = reader.unpack(layout)
            else:
                (index, offset, limit), leader_epoch = reader.unpack(layout), -1
            targets.append(FetchTarget(topic, index, offset, limit, leader_epoch, by_id))
            reader.skip_tags()
        reader.skip_tags()
    for _ in range(reader.count() if version >= _SESSIONS_SINCE else 0):
        topic = read_id(reader) or "" if by_id else reader.string()
        forgotten += ((topic, reader.unpack(INT32)[0]) for _ in range(reader.count()))
        reader.skip_tags()
    read_committed = isolation == READ_COMMITTED
    return FetchRequest(
        version, targets, wait_ms, min_bytes, max_bytes, read_committed, session_id, epoch, forgotten
    )


def write_reply(
    request: FetchRequest,
    told: Sequence[tuple[FetchTarget, FetchResult]],
    head: ReplyHead,
    call: Call | None = None,
) -> Reply:
    version, hints = request.version, None
    encoding = FLEXIBLE if version >= _FLEXIBLE_SINCE else LEGACY
    topics = [(topic, list(run)) for topic, run in groupby(told, key=lambda pair: pair[0].topic)]
    reply: Reply = []
    parts = [encoding.end, INT32.pack(head.throttle_ms)]
    if version >= _SESSIONS_SINCE:
        parts.append(_ERROR_AND_SESSION.pack(head.error_code, head.session_id))
    parts.append(encoding.length(len(topics)))
    for topic, partitions in topics:
        parts += (
            id_bytes(topic) if version >= _IDS_SINCE else encoding.string(topic),
            encoding.length(len(partitions)),
        )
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
            if call and isinstance(result, CordwoodError) and version >= _HINTS_SINCE:
                hints = hints or LeaderHints(call.service, call.session)
                leader = hints.current_leader(topic, target.partition, result, by_id=True)
                parts.append(_write_partition_tags({"leader": leader}))
            else:
                parts.append(encoding.end)
        parts.append(encoding.end)
    parts.append(_write_reply_tags({"endpoints": hints.node_endpoints}) if hints else encoding.end)
    if tail := b"".join(parts):
        reply.append(tail)
    return reply


def _aborted(fetched: Fetched, encoding: Encoding) -> bytes:
    entries = [_ABORTED.pack(each.producer_id, each.first_offset) + encoding.end for each in fetched.aborted]
    return encoding.length(len(entries)) + b"".join(entries)


def _code(error: CordwoodError, version: int) -> int:
    too_old = isinstance(error, StorageError) and version < _STORAGE_ERROR_SINCE
    return NotLeaderOrFollower.code if too_old else error.code
